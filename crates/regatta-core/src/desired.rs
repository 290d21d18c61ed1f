//! The desired state of one release: its objects, each in its namespace and each once.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::digest::{Digest, Digester};
use crate::error::{Error, Result};
use crate::hook;
use crate::ignore::Ignore;
use crate::mask::Secret;
use crate::object::{Object, ObjectId, text};
use crate::reference::Links;
use crate::target::Labels;

/// The inventory of a release has to fit into one record.
pub const MOST_OBJECTS: usize = 15_000;

#[derive(Clone, Debug, Default)]
pub struct Desired {
    pub objects: Vec<Arc<Object>>,
    pub ignore: Vec<Ignore>,
    /// A chart's hooks. They run around a new revision, and are not part of the release.
    pub hooks: Vec<Arc<Object>>,
    pub home: HomeMetadata,
    /// Inputs that are masked wherever they end up.
    pub secrets: Vec<Secret>,
    pub provenance: Provenance,
}

/// What a release sets on the namespace of its record, without owning it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HomeMetadata {
    pub labels: Labels,
    pub annotations: Labels,
}

/// What the objects were rendered from. It holds no secret value, and the record keeps it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    /// The version, where the objects alone don't tell it because they differ between targets.
    #[serde(skip)]
    pub version: Option<Digest>,
    /// The name in `regatta.yaml`.
    #[serde(skip)]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartRender>,
    /// A digest of the target's labels and groups, which pick its overrides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Digest>,
    /// Whether the server applied it, as opposed to a person.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub served: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Whether its stored contents have secret inputs, which the target may still show.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_secrets: bool,
    /// Whether its objects hold values that were secret before, which its stored contents list.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_former_secrets: bool,
}

/// How a chart was rendered. It may render differently each time, so equal inputs stand for an
/// equal result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartRender {
    pub release_name: String,
    /// Of the chart, its values and all else that the source gives.
    pub inputs: Digest,
    /// Of what the cluster gives.
    pub facts: Digest,
    pub is_upgrade: bool,
}

impl Desired {
    /// Puts objects that name no namespace into `home`. An object that is declared twice is
    /// reported in `errors` and kept once. So is a reference that leads nowhere.
    pub fn place(
        objects: Vec<Object>,
        ignore: Vec<Ignore>,
        scopes: &Scopes,
        home: &str,
        errors: &mut Vec<Error>,
    ) -> Self {
        let mut placed: Vec<Arc<Object>> = Vec::with_capacity(objects.len());
        let mut seen: HashMap<ObjectId, usize> = HashMap::with_capacity(objects.len());
        for mut object in objects {
            scopes.place(&mut object.id, home);
            match seen.entry(object.id.clone()) {
                Entry::Vacant(slot) => {
                    slot.insert(placed.len());
                    placed.push(Arc::new(object));
                }
                Entry::Occupied(first) => errors.push(duplicate(&placed[*first.get()], &object)),
            }
        }
        errors.extend(Links::new(&placed).err());
        Self {
            objects: placed,
            ignore,
            ..Self::default()
        }
    }

    /// The same for a chart's hooks. Two of them may share a name if they share no event.
    pub fn place_hooks(
        &mut self,
        hooks: Vec<Object>,
        scopes: &Scopes,
        home: &str,
        errors: &mut Vec<Error>,
    ) {
        if hooks.is_empty() {
            return;
        }
        let mut by_id: HashMap<ObjectId, Vec<Object>> = HashMap::new();
        let declared: HashMap<_, _> = self.objects.iter().map(|it| (&it.id, &**it)).collect();
        for mut object in hooks {
            scopes.place(&mut object.id, home);
            let shares_an_event = |other: &&Object| {
                hook::events(other).any(|event| hook::events(&object).any(|own| own == event))
            };
            let namesakes = by_id.entry(object.id.clone()).or_default();
            let rival = namesakes.iter().find(shares_an_event);
            if let Some(first) = rival.or(declared.get(&object.id).copied()) {
                errors.push(duplicate(first, &object));
            } else {
                namesakes.push(object.clone());
                self.hooks.push(Arc::new(object));
            }
        }
    }

    /// What a destroy of these contents has to run, and to mask.
    #[must_use]
    pub fn remains(&self) -> Self {
        let runs = |hook: &&Arc<Object>| hook::events(hook).any(hook::Event::is_delete);
        Self {
            hooks: self.hooks.iter().filter(runs).cloned().collect(),
            secrets: self.secrets.clone(),
            ..Self::default()
        }
    }

    /// A digest of the app's inputs. It is the same on every target.
    pub fn version(&self) -> Digest {
        self.provenance.version.unwrap_or_else(|| self.contents())
    }

    /// A digest of what this target gets. It does not depend on how files are laid out.
    pub fn contents(&self) -> Digest {
        let objects = self.objects.iter().chain(&self.hooks);
        let objects: BTreeSet<Digest> = objects.map(|object| object.digest()).collect();
        let rules: BTreeSet<String> = self.ignore.iter().map(Ignore::to_string).collect();
        let mut digester = Digester::default();
        objects.into_iter().fold(&mut digester, Digester::digest);
        if self.home != HomeMetadata::default() {
            digester.json(&json!(self.home));
        }
        rules
            .iter()
            .fold(&mut digester, |digester, rule| digester.text(rule))
            .finish()
    }
}

fn duplicate(first: &Object, second: &Object) -> Error {
    let error = Error::new(format!("it is also declared at {}", first.place()));
    second.blame(error.hint("remove or rename one of the two"))
}

/// Which kinds belong to no namespace.
#[derive(Debug, Default)]
pub struct Scopes {
    groups_by_kind: HashMap<String, BTreeSet<String>>,
}

impl Scopes {
    /// The kinds that a target reports as cluster-wide, and those that `objects` define so.
    pub fn new<'a>(
        kinds: impl IntoIterator<Item = (&'a str, &'a str)>,
        objects: &[Object],
    ) -> Self {
        let mut scopes = Self::default();
        for (group, kind) in kinds {
            scopes.insert(group, kind);
        }
        for definition in objects.iter().filter(|object| object.id.is_definition()) {
            let spec = &definition.body()["spec"];
            if spec["scope"] == "Cluster" {
                scopes.insert(text(&spec["group"]), text(&spec["names"]["kind"]));
            }
        }
        scopes
    }

    /// What can be known without asking a target: the kinds that Kubernetes comes with.
    pub fn built_in(objects: &[Object]) -> Self {
        let kinds = BUILT_IN_CLUSTER_KINDS
            .iter()
            .flat_map(|(group, kinds)| kinds.split(' ').map(move |kind| (*group, kind)));
        Self::new(kinds, objects)
    }

    /// The one namespace that `objects` name, if any. Several are an error.
    pub fn sole_namespace(&self, objects: &[Object]) -> Result<Option<String>> {
        let named: BTreeSet<&str> = (objects.iter())
            .filter(|object| !object.id.namespace.is_empty() && self.is_namespaced(&object.id))
            .map(|object| object.id.namespace.as_str())
            .collect();
        if named.len() > 1 {
            let list = Vec::from_iter(named).join(", ");
            return Err(
                Error::usage(format!("the objects name several namespaces: {list}"))
                    .hint("pass -n NAMESPACE to say which one holds the release's record"),
            );
        }
        Ok(named.first().map(|&namespace| namespace.to_owned()))
    }

    fn insert(&mut self, group: &str, kind: &str) {
        self.groups_by_kind
            .entry(kind.to_owned())
            .or_default()
            .insert(group.to_owned());
    }

    fn place(&self, id: &mut ObjectId, home: &str) {
        if !self.is_namespaced(id) {
            id.namespace.clear();
        } else if id.namespace.is_empty() {
            home.clone_into(&mut id.namespace);
        }
    }

    pub fn is_namespaced(&self, id: &ObjectId) -> bool {
        self.groups_by_kind
            .get(&id.kind)
            .is_none_or(|groups| !groups.contains(&id.group))
    }
}

const BUILT_IN_CLUSTER_KINDS: [(&str, &str); 12] = [
    ("", "Namespace Node PersistentVolume"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    (
        "certificates.k8s.io",
        "CertificateSigningRequest ClusterTrustBundle",
    ),
    (
        "flowcontrol.apiserver.k8s.io",
        "FlowSchema PriorityLevelConfiguration",
    ),
    ("networking.k8s.io", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    (
        "rbac.authorization.k8s.io",
        "ClusterRole ClusterRoleBinding",
    ),
    ("resource.k8s.io", "DeviceClass ResourceSlice"),
    ("scheduling.k8s.io", "PriorityClass"),
    (
        "storage.k8s.io",
        "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
    ),
];

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::tests::object;

    pub(crate) fn desired(objects: Vec<Object>) -> Desired {
        let (scopes, mut errors) = (Scopes::built_in(&objects), Vec::new());
        let desired = Desired::place(objects, Vec::new(), &scopes, "shop", &mut errors);
        assert_eq!(errors, []);
        desired
    }

    #[test]
    fn two_api_versions_of_one_object_are_a_duplicate() {
        let scaler = |version| object(version, "HorizontalPodAutoscaler", "web", json!({}));
        let objects = vec![scaler("autoscaling/v1"), scaler("autoscaling/v2")];
        let mut errors = Vec::new();
        let desired = Desired::place(objects, Vec::new(), &Scopes::default(), "shop", &mut errors);
        assert_eq!((desired.objects.len(), errors.len()), (1, 1));
    }

    #[test]
    fn a_namespace_written_on_a_cluster_wide_object_is_dropped() {
        let role = object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "a",
            json!({}),
        );
        let objects = vec![role];
        assert_eq!(
            Scopes::built_in(&objects).sole_namespace(&objects),
            Ok(None)
        );
        assert!(
            desired(objects).objects[0].placed_body()["metadata"]
                .get("namespace")
                .is_none()
        );
    }

    #[test]
    fn the_version_does_not_depend_on_the_order_of_objects() {
        let map = |name| object("v1", "ConfigMap", name, json!({}));
        let version = |names: [&'static str; 2]| desired(names.map(map).into()).version();
        assert_eq!(version(["a", "b"]), version(["b", "a"]));
        assert_ne!(version(["a", "b"]), version(["a", "c"]));
    }

    #[test]
    fn a_hook_may_share_its_name_only_with_a_hook_of_other_events() {
        let hook = |name, events: &str| {
            let metadata = json!({"annotations": {"helm.sh/hook": events}});
            object("v1", "Pod", name, json!({"metadata": metadata}))
        };
        let hooks = vec![
            hook("migrate", "pre-install"),
            hook("migrate", "pre-upgrade"),
            hook("migrate", "post-install,pre-upgrade"),
            hook("web", "pre-install"),
        ];
        let mut desired = desired(vec![object("v1", "Pod", "web", json!({}))]);
        let mut errors = Vec::new();
        desired.place_hooks(hooks, &Scopes::default(), "shop", &mut errors);
        assert_eq!((desired.hooks.len(), errors.len()), (2, 2));
    }
}
