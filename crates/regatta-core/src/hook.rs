//! A chart's hooks: what their annotations say, and which of them a run owes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::desired::Desired;
use crate::digest::{Digest, Digester};
use crate::object::{Object, ObjectId, text};

pub const ANNOTATION: &str = "helm.sh/hook";
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";
const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

/// The order in which Helm installs kinds. Any other kind comes after these.
const KINDS: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange \
    PodSecurityPolicy PodDisruptionBudget ServiceAccount Secret SecretList ConfigMap StorageClass \
    PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleList \
    ClusterRoleBinding ClusterRoleBindingList Role RoleList RoleBinding RoleBindingList Service \
    DaemonSet Pod ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet \
    Job CronJob IngressClass Ingress APIService MutatingWebhookConfiguration \
    ValidatingWebhookConfiguration";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
}

impl Event {
    pub const INSTALL: [Self; 2] = [Self::PreInstall, Self::PostInstall];
    pub const UPGRADE: [Self; 2] = [Self::PreUpgrade, Self::PostUpgrade];
    pub const ROLLBACK: [Self; 2] = [Self::PreRollback, Self::PostRollback];
    pub const DELETE: [Self; 2] = [Self::PreDelete, Self::PostDelete];

    pub fn word(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreRollback => "pre-rollback",
            Self::PostRollback => "post-rollback",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }

    pub(crate) fn is_delete(self) -> bool {
        Self::DELETE.contains(&self)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

/// The events at which a hook runs.
pub fn events(hook: &Object) -> impl Iterator<Item = Event> {
    let all = [
        Event::INSTALL,
        Event::UPGRADE,
        Event::ROLLBACK,
        Event::DELETE,
    ];
    (all.into_iter().flatten()).filter(|event| lists(hook, ANNOTATION, event.word()))
}

/// A Job or a Pod is waited for. Any other hook is done once it is written.
pub fn runs_to_an_end(id: &ObjectId) -> bool {
    id.is_job() || id.group_kind() == ("", "Pod")
}

/// A destroy deletes its own hooks too, except those that may hold data, such as a last backup.
pub fn outlasts_a_destroy(hook: &Object) -> bool {
    let id = &hook.id;
    let is_storage = matches!(
        id.group_kind(),
        ("", "PersistentVolumeClaim" | "PersistentVolume")
    );
    let is_kept = is_storage || lists(hook, RESOURCE_POLICY, "keep");
    id.is_definition()
        || id.is_namespace()
        || (is_kept && !lists(hook, DELETE_POLICY, "hook-succeeded"))
}

/// One hook at one event.
#[derive(Clone, Debug)]
pub struct Hook {
    pub object: Arc<Object>,
    pub event: Event,
}

/// When a hook's object is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub before_creation: bool,
    pub after_success: bool,
    pub after_failure: bool,
}

impl Hook {
    pub fn policy(&self) -> Policy {
        let object = &self.object;
        // Everything of that kind, or in that namespace, would go with it.
        if object.id.is_definition() || object.id.is_namespace() {
            return Policy::default();
        }
        let names = |policy| lists(object, DELETE_POLICY, policy);
        Policy {
            before_creation: names("before-hook-creation")
                || annotation(object, DELETE_POLICY).is_empty(),
            after_success: names("hook-succeeded")
                || (self.event.is_delete() && !outlasts_a_destroy(object)),
            after_failure: names("hook-failed"),
        }
    }

    /// As in Helm, a weight that is not a whole number counts as 0.
    fn rank(&self) -> (i64, &str, usize, &str) {
        let ObjectId { kind, name, .. } = &self.object.id;
        let weight = annotation(&self.object, WEIGHT).parse().unwrap_or(0);
        let known = KINDS.split(' ').position(|known| known == kind);
        (weight, name, known.unwrap_or(usize::MAX), kind)
    }
}

/// The events whose hooks are still owed for some contents. The record keeps it, so that a hook
/// runs once however often those contents are applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agenda {
    contents: Digest,
    pub owed: Vec<Event>,
}

impl Agenda {
    /// What is left of `before` if the contents are the same, and else those of `events` that have
    /// hooks. `None` for a release without hooks.
    pub fn new(desired: &Desired, events: &[Event], before: Option<&Self>) -> Option<Self> {
        if desired.hooks.is_empty() {
            return None;
        }
        let objects = desired.objects.iter().chain(&desired.hooks);
        let mut digests: Vec<Digest> = objects.map(|object| object.digest()).collect();
        digests.sort_unstable();
        let mut digester = Digester::default();
        digester.json(&(events == Event::DELETE).into());
        let contents = (digests.into_iter().fold(&mut digester, Digester::digest)).finish();

        let same = before.filter(|before| before.contents == contents);
        Some(same.cloned().unwrap_or_else(|| {
            let mut owed = events.to_vec();
            owed.retain(|&event| hooks_of(desired, event).next().is_some());
            Self { contents, owed }
        }))
    }

    /// The owed hooks, in the order in which they run.
    pub fn hooks(&self, desired: &Desired) -> Vec<Hook> {
        let in_order = |&event| {
            let mut hooks: Vec<Hook> = hooks_of(desired, event).collect();
            hooks.sort_by(|a, b| a.rank().cmp(&b.rank()));
            hooks
        };
        self.owed.iter().flat_map(in_order).collect()
    }
}

fn hooks_of(desired: &Desired, event: Event) -> impl Iterator<Item = Hook> {
    (desired.hooks.iter())
        .filter(move |hook| events(hook).any(|own| own == event))
        .map(move |object| Hook {
            object: Arc::clone(object),
            event,
        })
}

fn annotation<'a>(hook: &'a Object, key: &str) -> &'a str {
    text(&hook.body()["metadata"]["annotations"][key])
}

fn lists(hook: &Object, key: &str, word: &str) -> bool {
    let mut words = annotation(hook, key).split(',');
    words.any(|listed| listed.trim().eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::desired::Scopes;
    use crate::origin::Origin;

    fn hook(kind: &str, name: &str, annotations: &Value) -> Object {
        let metadata = json!({"name": name, "annotations": annotations});
        let body = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
        Object::new(body, Origin::named("chart")).unwrap()
    }

    fn at(events: &str, name: &str) -> Object {
        hook("Pod", name, &json!({ANNOTATION: events}))
    }

    fn chart(hooks: Vec<Object>) -> (Desired, usize) {
        let (mut desired, mut errors) = (Desired::default(), Vec::new());
        desired.place_hooks(hooks, &Scopes::default(), "shop", &mut errors);
        (desired, errors.len())
    }

    #[test]
    fn hooks_run_by_weight_then_name_then_kind() {
        let weighing = |kind, name, weight| {
            let annotations = json!({ANNOTATION: "post-install, Pre-Install", WEIGHT: weight});
            hook(kind, name, &annotations)
        };
        let (desired, _) = chart(vec![
            weighing("Pod", "a", "10"),
            weighing("Pod", "b", "2"),
            weighing("Pod", "c", "heavy"),
            weighing("ServiceAccount", "d", "0"),
            weighing("ServiceAccount", "c", "0"),
            weighing("Pod", "e", "-1"),
        ]);
        let agenda = Agenda::new(&desired, &[Event::PreInstall], None).unwrap();
        let hooks = agenda.hooks(&desired);
        let order: Vec<String> = hooks.iter().map(|it| it.object.id.handle()).collect();
        assert_eq!(
            order.join(" "),
            "Pod/e ServiceAccount/c Pod/c ServiceAccount/d Pod/b Pod/a"
        );
    }

    #[test]
    fn the_same_contents_owe_only_what_is_unfinished() {
        let events = "pre-install,post-install,pre-upgrade";
        let (first, _) = chart(vec![at(events, "a")]);
        let mut agenda = Agenda::new(&first, &Event::INSTALL, None).unwrap();
        agenda.owed.remove(0);

        let owed = |desired| Agenda::new(desired, &Event::UPGRADE, Some(&agenda)).map(|it| it.owed);
        assert_eq!(owed(&first), Some(vec![Event::PostInstall]));
        let (second, _) = chart(vec![at(events, "b")]);
        assert_eq!(owed(&second), Some(vec![Event::PreUpgrade]));
    }

    #[test]
    fn two_hooks_may_share_a_name_but_not_an_event_too() {
        let errors = |second| chart(vec![at("pre-install", "a"), at(second, "a")]).1;
        assert_eq!(errors("post-install"), 0);
        assert_eq!(errors("post-install,pre-install"), 1);
    }
}
