//! How an object shows which release owns it, and who else has written to it.

use std::collections::BTreeMap;

use regatta_core::digest::Digester;
use regatta_core::objects::Writer;
use regatta_core::path::FieldPath;
use serde_json::Value;
use wildmatch::WildMatch;

pub const APP: &str = "regatta.dev/app";
pub const NAMESPACE: &str = "regatta.dev/namespace";
const MANAGER_PREFIX: &str = "regatta/";
const STEP_PREFIX: &str = "regatta-workflow/";
const LONGEST_MANAGER: usize = 128;

/// Field managers that stand for a person at a tool. A release takes its fields back from them.
pub const PEOPLE: [&str; 8] = [
    "kubectl*",
    "helm",
    "k9s",
    "before-first-apply",
    "dashboard",
    "headlamp",
    "node-fetch",
    "Mozilla",
];

/// Managers that write whole manifests. When a release adopts an object, it succeeds them.
const PREDECESSORS: [&str; 7] = [
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-last-applied",
    "kubectl-replace",
    "helm",
    "before-first-apply",
];

/// A release, as its objects name it: by its app and the namespace of its record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub app: String,
    pub namespace: String,
}

impl Owner {
    pub fn of(labels: &BTreeMap<String, String>) -> Option<Self> {
        Some(Self {
            app: labels.get(APP)?.clone(),
            namespace: labels.get(NAMESPACE)?.clone(),
        })
    }

    pub fn mark(&self, object: &mut Value) {
        for (label, value) in [(APP, &self.app), (NAMESPACE, &self.namespace)] {
            FieldPath::of(&["metadata", "labels", label]).set(object, value.as_str().into());
        }
    }

    pub fn selector(&self) -> String {
        format!("{APP}={},{NAMESPACE}={}", self.app, self.namespace)
    }

    pub fn manager(&self) -> String {
        let mut manager = format!("{MANAGER_PREFIX}{}/{}", self.namespace, self.app);
        manager.truncate(manager.floor_char_boundary(LONGEST_MANAGER));
        manager
    }
}

pub fn selector_of_any(apps: &[String]) -> String {
    format!("{APP} in ({})", apps.join(","))
}

pub fn is_mark(path: &FieldPath) -> bool {
    [APP, NAMESPACE]
        .iter()
        .any(|label| path.starts_with(&["metadata", "labels", label]))
}

pub fn remove(object: &mut Value) {
    for label in [APP, NAMESPACE] {
        FieldPath::of(&["metadata", "labels", label]).remove(object);
    }
}

/// What the field managers of one workflow's steps start with. It is short enough never to be cut.
pub fn workflow_prefix(
    Writer {
        project, workflow, ..
    }: &Writer,
) -> String {
    let prefix = |project: &str| format!("{STEP_PREFIX}{project}/{workflow}/");
    let digest = Digester::default().text(project).finish();
    Some(prefix(project))
        .filter(|prefix| prefix.len() + digest.to_string().len() <= LONGEST_MANAGER)
        .unwrap_or_else(|| prefix(&digest.short()))
}

pub fn step_manager(writer: &Writer) -> String {
    let mut manager = workflow_prefix(writer) + &writer.step;
    if manager.len() > LONGEST_MANAGER {
        // Two steps with one manager would remove each other's fields.
        let digest = Digester::default().text(&manager).finish().to_string();
        manager.truncate(manager.floor_char_boundary(LONGEST_MANAGER - digest.len()));
        manager.push_str(&digest);
    }
    manager
}

pub fn is_step(manager: &str) -> bool {
    manager.starts_with(STEP_PREFIX)
}

pub fn is_release(manager: &str) -> bool {
    manager.starts_with(MANAGER_PREFIX)
}

pub fn is_predecessor(manager: &str) -> bool {
    PREDECESSORS.contains(&manager) || is_release(manager)
}

pub struct People(Vec<WildMatch>);

impl People {
    pub fn new(globs: &[String]) -> Self {
        Self(globs.iter().map(|glob| WildMatch::new(glob)).collect())
    }

    /// A workflow's step counts as a person: it writes once, and does not fight back.
    pub fn include(&self, manager: &str) -> bool {
        is_step(manager) || self.0.iter().any(|glob| glob.matches(manager))
    }
}
