//! Which kinds a cluster serves, and at which paths.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regatta_core::object::{Object, ObjectId, group_of, items, text};
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde::Deserialize;

use crate::api::{Api, Failure, Request};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

/// One version of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub has_status: bool,
    pub namespaced: bool,
}

impl Resource {
    /// A namespaced kind that every cluster has.
    pub fn built_in(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            plural: format!("{}s", kind.to_lowercase()),
            has_status: true,
            namespaced: true,
        }
    }

    /// The resource that `definition` will serve for `object`, if it defines its version.
    pub fn defined_by(definition: &Object, object: &Object) -> Option<Self> {
        let spec = &definition.body()["spec"];
        let version = defined_version(definition, object)?;
        Some(Self {
            api_version: object.api_version().to_owned(),
            kind: object.id.kind.clone(),
            plural: text(&spec["names"]["plural"]).to_owned(),
            has_status: version["subresources"].get("status").is_some(),
            namespaced: spec["scope"] != "Cluster",
        })
    }

    /// With an empty `namespace`, the collection across all of them.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let version: Vec<String> = self.api_version.splitn(2, '/').map(segment).collect();
        let (version, plural) = (version.join("/"), segment(&self.plural));
        if self.namespaced && !namespace.is_empty() {
            format!(
                "/{root}/{version}/namespaces/{}/{plural}",
                segment(namespace)
            )
        } else {
            format!("/{root}/{version}/{plural}")
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), segment(name))
    }

    pub fn path_of(&self, id: &ObjectId) -> String {
        self.path(&id.namespace, &id.name)
    }
}

pub fn namespace_path(name: &str) -> String {
    Resource::built_in("v1", "Namespace").path("", name)
}

/// The entry of `spec.versions` that serves `object`.
pub fn defined_version<'a>(
    definition: &'a Object,
    object: &Object,
) -> Option<&'a serde_json::Value> {
    let (_, name) = object.api_version().split_once('/')?;
    let versions = items(&definition.body()["spec"]["versions"]);
    versions
        .iter()
        .find(|version| version["name"] == name && version["served"] == true)
}

fn segment(name: &str) -> String {
    utf8_percent_encode(name, PATH_SEGMENT).to_string()
}

#[derive(Default)]
pub struct Discovery {
    /// The preferred version of a kind comes first.
    resources: Vec<Arc<Resource>>,
    /// Groups whose API service does not answer. What they hold is unknown, not nothing.
    down: HashSet<String>,
    api_versions: OnceLock<Arc<BTreeSet<String>>>,
}

#[derive(Deserialize)]
struct GroupList {
    items: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    #[serde(rename = "version")]
    name: String,
    freshness: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<Kind>,
    scope: String,
    subresources: Vec<Subresource>,
    verbs: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

#[derive(Deserialize)]
struct Subresource {
    subresource: String,
}

impl Discovery {
    pub async fn fetch(api: &Api) -> Result<Self, Failure> {
        let groups = async |path| {
            api.send(&Request::get(path).accepting(AGGREGATED))
                .await?
                .json::<GroupList>()
        };
        let (core, named) = futures::try_join!(groups("/api"), groups("/apis"))?;
        let (Some(core), Some(named)) = (core.items, named.items) else {
            let error = Error::new("the cluster does not offer aggregated discovery");
            return Err(error.hint("Regatta needs Kubernetes 1.27 or later").into());
        };
        let mut discovery = Self::default();
        for group in core.into_iter().chain(named) {
            for version in group.versions {
                discovery.add(&group.metadata.name, version);
            }
        }
        Ok(discovery)
    }

    fn add(&mut self, group: &str, mut version: Version) {
        if version.freshness == "Stale" {
            self.down.insert(group.to_owned());
            return;
        }
        // A kind may also have a resource that only takes requests, as `Template` has on OpenShift.
        let is_readable = |served: &Served| served.verbs.iter().flatten().any(|verb| verb == "get");
        version.resources.sort_by_key(|served| !is_readable(served));
        let api_version = if group.is_empty() {
            version.name
        } else {
            format!("{group}/{}", version.name)
        };
        self.resources
            .extend(version.resources.into_iter().filter_map(|served| {
                Some(Arc::new(Resource {
                    api_version: api_version.clone(),
                    kind: served.response_kind?.kind,
                    plural: served.resource,
                    has_status: served
                        .subresources
                        .iter()
                        .any(|sub| sub.subresource == "status"),
                    namespaced: served.scope == "Namespaced",
                }))
            }));
    }

    pub fn exactly(&self, api_version: &str, kind: &str) -> Option<Arc<Resource>> {
        self.resources
            .iter()
            .find(|found| found.kind == kind && found.api_version == api_version)
            .cloned()
    }

    /// The kind in this version or, if that is no longer served, in the preferred one.
    pub fn closest(&self, api_version: &str, kind: &str) -> Option<Arc<Resource>> {
        let same = |found: &&Arc<Resource>| {
            found.kind == kind && group_of(&found.api_version) == group_of(api_version)
        };
        self.exactly(api_version, kind)
            .or_else(|| self.resources.iter().find(same).cloned())
    }

    /// Each version, and each kind after its version, as charts ask for them.
    pub fn api_versions(&self) -> Arc<BTreeSet<String>> {
        let names = |resource: &Arc<Resource>| {
            let Resource {
                api_version, kind, ..
            } = &**resource;
            [api_version.clone(), format!("{api_version}/{kind}")]
        };
        let all = || Arc::new(self.resources.iter().flat_map(names).collect());
        Arc::clone(self.api_versions.get_or_init(all))
    }

    pub fn is_down(&self, group: &str) -> bool {
        self.down.contains(group)
    }

    pub fn cluster_wide_kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        let cluster_wide = self
            .resources
            .iter()
            .filter(|resource| !resource.namespaced);
        cluster_wide.map(|resource| (group_of(&resource.api_version), resource.kind.as_str()))
    }

    /// Why `object` has no resource, with the nearest thing that does.
    pub fn unknown_kind(&self, object: &Object) -> Error {
        let (error, field) = self.why_unknown(object.api_version(), &object.id.kind);
        error
            .at(&object.place_of(&FieldPath::of(&[field])))
            .hint("install its CustomResourceDefinition first, or add it to this release")
    }

    /// The error, with a hint unless nothing is near, and the field that is most likely wrong.
    pub fn why_unknown(&self, api_version: &str, kind: &str) -> (Error, &'static str) {
        let group = group_of(api_version);
        if self.is_down(group) {
            let error = Error::new(format!("the API service for {group} is down"))
                .hint("bring it back; `kubectl get apiservices` shows why it is unavailable");
            return (error, "apiVersion");
        }
        let distance = |found: &Resource| {
            strsim::osa_distance(&found.kind.to_lowercase(), &kind.to_lowercase())
        };
        let nearest = (self.resources.iter())
            .filter(|found| distance(found) <= kind.len() / 4)
            .min_by_key(|found| (distance(found), group_of(&found.api_version) != group));
        let error = Error::new(format!("the cluster has no kind {kind} in {api_version}"));
        match nearest {
            Some(found) if found.kind == kind => {
                let hint = format!("it serves {kind} as {}", found.api_version);
                (error.hint(hint), "apiVersion")
            }
            Some(found) => {
                let hint = format!("did you mean {} ({})?", found.kind, found.api_version);
                (error.hint(hint), "kind")
            }
            None => (error, "kind"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_two_resources_with_one_kind_the_one_that_stores_it_is_used() {
        let served = |name, verbs: &[&str]| json!({"resource": name, "responseKind": {"kind": "Template"}, "verbs": verbs});
        let resources = [
            served("processedtemplates", &["create"]),
            served("templates", &["create", "get"]),
        ];
        let version = serde_json::from_value(json!({"version": "v1", "resources": resources}));
        let mut discovery = Discovery::default();
        discovery.add("template.openshift.io", version.unwrap());
        let found = discovery.exactly("template.openshift.io/v1", "Template");
        assert_eq!(found.unwrap().plural, "templates");
    }
}
