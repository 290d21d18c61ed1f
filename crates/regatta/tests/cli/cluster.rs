//! What tests do to a scene's cluster behind Regatta's back, and what they read from it.

use serde_json::Value;

use crate::scene::{Ran, Scene};

impl Scene {
    /// Sends a strategic merge patch as `manager`.
    #[track_caller]
    pub fn patch_as(&self, manager: &str, object: &str, patch: &Value) {
        self.write("patch.json", &patch.to_string());
        self.kubectl(&format!(
            "patch {object} --field-manager {manager} --patch-file patch.json"
        ))
        .succeeds();
    }

    /// `kubectl apply FLAGS`.
    #[track_caller]
    pub fn by_hand(&self, flags: &str, manifests: &str) {
        self.kubectl_with(&format!("apply {flags} -f -"), manifests)
            .succeeds();
    }

    #[track_caller]
    pub fn plan_of(&self, manifests: &str) -> Ran {
        self.source(manifests);
        self.regatta("plan app").succeeds()
    }

    /// An apply that has to fail.
    #[track_caller]
    pub fn refuses(&self, manifests: &str, flags: &str) -> Ran {
        self.source(manifests);
        self.regatta(&format!("apply app --yes --no-wait {flags}"))
            .exits(1)
    }

    pub fn has(&self, object: &str) -> bool {
        !self.live(object).is_null()
    }

    /// The first container of the Deployment `web`.
    pub fn web_container(&self) -> Value {
        self.live("deployment/web")["spec"]["template"]["spec"]["containers"][0].take()
    }
}

impl Ran {
    /// On standard error, where a run reports its progress.
    #[track_caller]
    pub fn reports_in_order(self, first: &str, second: &str) -> Self {
        let found = self.stderr.find(first).zip(self.stderr.find(second));
        assert!(
            found.is_some_and(|(first, second)| first < second),
            "expected `{first}` before `{second}` in:\n{}",
            self.stderr
        );
        self
    }
}
