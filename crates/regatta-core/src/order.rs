//! Which Kubernetes objects must come before which, read from what they refer to.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::compose;
use crate::graph::Graph;
use crate::object::{Object, ObjectId, items, text};
use crate::pod;
use crate::reference::Links;

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const REGISTRATION: &str = "apiregistration.k8s.io";

/// Where a pod's spec, a container, a volume or a projected source names a `ConfigMap`, a Secret
/// or a claim.
const POD_REFERENCES: [(&str, &str); 8] = [
    ("ConfigMap", "/configMap/name"),
    ("ConfigMap", "/configMapRef/name"),
    ("ConfigMap", "/valueFrom/configMapKeyRef/name"),
    ("Secret", "/secret/secretName"),
    ("Secret", "/secret/name"),
    ("Secret", "/secretRef/name"),
    ("Secret", "/valueFrom/secretKeyRef/name"),
    ("PersistentVolumeClaim", "/persistentVolumeClaim/claimName"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Written,
    /// With `--no-wait` this is the same as `Written`.
    Healthy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub after: ObjectId,
    pub until: Until,
}

/// For each object, what it waits for. `plural` gives a kind's name in URLs and webhook rules.
pub fn edges(objects: &[Arc<Object>], plural: impl Fn(&Object) -> String) -> Vec<Vec<Edge>> {
    linked_edges(objects, &Links::default(), plural)
}

/// The same where objects read others, which `links` gives by their positions in `objects`.
pub fn linked_edges(
    objects: &[Arc<Object>],
    links: &Links,
    plural: impl Fn(&Object) -> String,
) -> Vec<Vec<Edge>> {
    let index = Index::new(objects);
    let mut order = Order {
        objects,
        graph: Graph::default(),
        edges: vec![Vec::new(); objects.len()],
    };
    for _ in objects {
        order.graph.add(());
    }
    for node in 0..objects.len() {
        for (_, first) in links.of(node) {
            order.add(node, *first, Until::Written);
        }
    }
    // A pod can wait for a ConfigMap that reads its workload. The ConfigMap cannot.
    for (node, object) in objects.iter().enumerate() {
        for first in index.prerequisites(object) {
            if links.is_empty() || !order.graph.ancestry(first)[node] {
                order.add(node, first, Until::Written);
            }
        }
    }
    // A webhook or an API service may cover its own server's objects. Those come first all the
    // same, so each edge from here on is left out where it would close a cycle.
    for (node, object) in objects.iter().enumerate() {
        for (first, until) in index.servers(object) {
            if !order.graph.ancestry(first)[node] {
                order.add(node, first, until);
            }
        }
    }
    for (first, handler) in objects
        .iter()
        .enumerate()
        .filter(|(_, object)| is_handler(&object.id))
    {
        let earlier = order.graph.ancestry(first);
        let until = if handler.id.group == REGISTRATION {
            Until::Healthy
        } else {
            Until::Written
        };
        for (node, object) in objects.iter().enumerate() {
            if !earlier[node] && handles(handler, object, &plural) {
                order.add(node, first, until);
            }
        }
    }
    order.edges
}

/// Deletes go in rising rank, so that nothing outlives what it needs in order to go away: a custom
/// resource needs its operator, and an operator needs its rights.
pub(crate) fn deletion_rank(id: &ObjectId) -> u8 {
    match id.group_kind() {
        (compose::GROUP, compose::SERVICE) => 0,
        _ if id.is_custom() => 0,
        _ if is_handler(id) => 1,
        ("apps" | "batch", _) | ("", "Pod") => 2,
        _ if id.is_definition() => 4,
        _ if id.is_namespace() => 5,
        _ => 3,
    }
}

/// The things that only one object in a cluster can have: node ports, addresses and routes.
pub fn exclusive_claims(id: &ObjectId, body: &Value) -> Vec<String> {
    let spec = &body["spec"];
    match id.group_kind() {
        ("", "Service") => {
            let ports = items(&spec["ports"])
                .iter()
                .filter_map(|port| port["nodePort"].as_u64());
            let address = spec["clusterIP"]
                .as_str()
                .filter(|ip| !["", "None"].contains(ip));
            let ports = ports
                .filter(|port| *port != 0)
                .map(|port| format!("node port {port}"));
            ports
                .chain(address.map(|ip| format!("address {ip}")))
                .collect()
        }
        ("networking.k8s.io", "Ingress") => (items(&spec["rules"]).iter())
            .flat_map(|rule| {
                let route =
                    |path: &Value| format!("route {}{}", text(&rule["host"]), text(&path["path"]));
                items(&rule["http"]["paths"])
                    .iter()
                    .map(route)
                    .collect::<Vec<_>>()
            })
            .collect(),
        _ => Vec::new(),
    }
}

struct Order<'a> {
    objects: &'a [Arc<Object>],
    graph: Graph<()>,
    edges: Vec<Vec<Edge>>,
}

impl Order<'_> {
    fn add(&mut self, node: usize, first: usize, until: Until) {
        let edge = Edge {
            after: self.objects[first].id.clone(),
            until,
        };
        if node != first && !self.edges[node].contains(&edge) {
            self.graph.require(node, [first]);
            self.edges[node].push(edge);
        }
    }
}

/// Whether the API server sends requests for other objects through this one.
pub fn is_handler(id: &ObjectId) -> bool {
    id.group == REGISTRATION || (id.group == ADMISSION && id.kind.ends_with("WebhookConfiguration"))
}

fn handles(handler: &Object, object: &Object, plural: impl Fn(&Object) -> String) -> bool {
    let (body, group) = (handler.body(), object.id.group.as_str());
    if handler.id.group == REGISTRATION {
        return body["spec"]["group"] == group && body["spec"]["service"].is_object();
    }
    let lists = |list: &Value, word: &str| {
        items(list)
            .iter()
            .any(|entry| entry == word || entry == "*" || entry == "*/*")
    };
    // The API server keeps webhooks away from their own configuration.
    group != ADMISSION
        && (items(&body["webhooks"]).iter())
            .flat_map(|webhook| items(&webhook["rules"]))
            .any(|rule| {
                lists(&rule["apiGroups"], group) && lists(&rule["resources"], &plural(object))
            })
}

struct Index<'a> {
    objects: &'a [Arc<Object>],
    by_id: HashMap<&'a ObjectId, usize>,
    /// By the group and kind that they define.
    definitions: HashMap<(&'a str, &'a str), usize>,
    /// By the namespace and name of the service account that they bind.
    bindings: HashMap<(&'a str, &'a str), Vec<usize>>,
    /// Quotas and limit ranges, by namespace. They apply only to pods that come after them.
    limits: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Index<'a> {
    fn new(objects: &'a [Arc<Object>]) -> Self {
        let mut index = Self {
            objects,
            by_id: HashMap::new(),
            definitions: HashMap::new(),
            bindings: HashMap::new(),
            limits: HashMap::new(),
        };
        for (node, object) in objects.iter().enumerate() {
            let (id, body) = (&object.id, object.body());
            index.by_id.insert(id, node);
            match id.group_kind() {
                _ if id.is_definition() => {
                    let spec = &body["spec"];
                    index
                        .definitions
                        .insert((text(&spec["group"]), text(&spec["names"]["kind"])), node);
                }
                (RBAC, "RoleBinding" | "ClusterRoleBinding") => {
                    for subject in items(&body["subjects"]) {
                        let namespace = subject["namespace"].as_str().unwrap_or(&id.namespace);
                        index
                            .bindings
                            .entry((namespace, text(&subject["name"])))
                            .or_default()
                            .push(node);
                    }
                }
                ("", "LimitRange" | "ResourceQuota") => {
                    index.limits.entry(&id.namespace).or_default().push(node);
                }
                _ => {}
            }
        }
        index
    }

    fn find(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<usize> {
        self.by_id
            .get(&ObjectId::new(group, kind, namespace, name))
            .copied()
    }

    /// What has to exist for `object` to be accepted and to work.
    fn prerequisites(&self, object: &Object) -> Vec<usize> {
        let (id, body) = (&object.id, object.body());
        let beside = |group, kind, name: &Value| self.find(group, kind, &id.namespace, text(name));
        let above = |group, kind, name: &Value| self.find(group, kind, "", text(name));
        let mut found = Vec::from_iter(self.find("", "Namespace", "", &id.namespace));
        found.extend(self.definitions.get(&id.group_kind()));
        found.extend(match id.group_kind() {
            (RBAC, _) if body["roleRef"]["kind"] == "Role" => {
                beside(RBAC, "Role", &body["roleRef"]["name"])
            }
            (RBAC, _) => above(RBAC, "ClusterRole", &body["roleRef"]["name"]),
            ("", "Secret") => {
                let account =
                    &body["metadata"]["annotations"]["kubernetes.io/service-account.name"];
                beside("", "ServiceAccount", account)
            }
            ("", "PersistentVolumeClaim") => above(
                "storage.k8s.io",
                "StorageClass",
                &body["spec"]["storageClassName"],
            ),
            (ADMISSION, kind) => kind
                .strip_suffix("Binding")
                .and_then(|policy| above(ADMISSION, policy, &body["spec"]["policyName"])),
            _ => None,
        });

        let spec = pod::spec(body);
        if spec.is_null() {
            return found;
        }
        let account = (spec["serviceAccountName"].as_str())
            .or(spec["serviceAccount"].as_str())
            .unwrap_or("default");
        found.extend(self.find("", "ServiceAccount", &id.namespace, account));
        found.extend(
            self.bindings
                .get(&(id.namespace.as_str(), account))
                .into_iter()
                .flatten(),
        );
        found.extend(self.limits.get(id.namespace.as_str()).into_iter().flatten());
        found.extend(above(
            "scheduling.k8s.io",
            "PriorityClass",
            &spec["priorityClassName"],
        ));
        found.extend(above(
            "node.k8s.io",
            "RuntimeClass",
            &spec["runtimeClassName"],
        ));
        for secret in items(&spec["imagePullSecrets"]) {
            found.extend(beside("", "Secret", &secret["name"]));
        }
        let volumes = items(&spec["volumes"]);
        let projected = volumes
            .iter()
            .flat_map(|volume| items(&volume["projected"]["sources"]));
        let settings = pod::containers(spec).flat_map(|container| {
            items(&container["env"])
                .iter()
                .chain(items(&container["envFrom"]))
        });
        for user in volumes.iter().chain(projected).chain(settings) {
            for (kind, pointer) in POD_REFERENCES {
                found.extend(
                    user.pointer(pointer)
                        .and_then(|name| beside("", kind, name)),
                );
            }
        }
        found
    }

    /// The Services that a webhook or an API service calls, and the workloads behind them.
    fn servers(&self, object: &Object) -> Vec<(usize, Until)> {
        if !is_handler(&object.id) {
            return Vec::new();
        }
        let body = object.body();
        let webhooks = items(&body["webhooks"])
            .iter()
            .map(|hook| &hook["clientConfig"]["service"]);
        let services = webhooks
            .chain([&body["spec"]["service"]])
            .filter_map(|service| {
                self.find(
                    "",
                    "Service",
                    text(&service["namespace"]),
                    text(&service["name"]),
                )
            });
        let mut found = Vec::new();
        for service in services {
            found.push((service, Until::Written));
            let service = &self.objects[service];
            let Some(selector) = service.body()["spec"]["selector"].as_object() else {
                continue;
            };
            let serves = |workload: &Object| {
                let labels = pod::labels(workload.body());
                workload.id.namespace == service.id.namespace
                    && workload.id.group != "batch"
                    && !selector.is_empty()
                    && selector.iter().all(|(key, value)| labels[key] == *value)
            };
            let workloads = (0..self.objects.len()).filter(|&node| serves(&self.objects[node]));
            found.extend(workloads.map(|node| (node, Until::Healthy)));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::desired::tests::desired;
    use crate::object::tests::object;

    /// Each edge as "follower < first", with a `!` if it waits for health.
    fn order(objects: Vec<Object>) -> Vec<String> {
        let objects = desired(objects).objects;
        let all = edges(&objects, |object| {
            format!("{}s", object.id.kind.to_lowercase())
        });
        let describe = |object: &Object, edge: &Edge| {
            let mark = if edge.until == Until::Healthy {
                "!"
            } else {
                ""
            };
            format!("{} < {}{mark}", object.id.name, edge.after.name)
        };
        (objects.iter().zip(&all))
            .flat_map(|(object, edges)| edges.iter().map(|edge| describe(object, edge)))
            .collect()
    }

    fn named(kind: &str, name: &str) -> Object {
        object("v1", kind, name, json!({}))
    }

    fn workload(name: &str, spec: &Value) -> Object {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
        object(
            "apps/v1",
            "Deployment",
            name,
            json!({"spec": {"template": template}}),
        )
    }

    #[test]
    fn a_workload_follows_what_it_uses_and_nothing_else() {
        let spec = json!({
            "serviceAccountName": "account",
            "volumes": [{"projected": {"sources": [{"secret": {"name": "key"}}]}}],
            "containers": [{"envFrom": [{"configMapRef": {"name": "flags"}}]}],
        });
        let found = order(vec![
            workload("web", &spec),
            named("ServiceAccount", "account"),
            named("Secret", "key"),
            named("ConfigMap", "flags"),
            named("ConfigMap", "unrelated"),
        ]);
        assert_eq!(found, ["web < account", "web < key", "web < flags"]);
    }

    #[test]
    fn a_custom_resource_follows_its_definition_and_its_namespace() {
        let spec = json!({"spec": {"group": "example.com", "names": {"kind": "Boat"}}});
        let found = order(vec![
            object("example.com/v1", "Boat", "boat", json!({})),
            object(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                "boats",
                spec,
            ),
            named("Namespace", "shop"),
        ]);
        assert_eq!(found, ["boat < shop", "boat < boats"]);
    }

    #[test]
    fn a_webhook_that_covers_its_own_server_follows_it_and_precedes_the_rest() {
        let hook = json!({"webhooks": [{
            "clientConfig": {"service": {"namespace": "shop", "name": "entry"}},
            "rules": [{"apiGroups": ["*"], "resources": ["*"]}],
        }]});
        let found = order(vec![
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                "hook",
                hook,
            ),
            object(
                "v1",
                "Service",
                "entry",
                json!({"spec": {"selector": {"app": "server"}}}),
            ),
            workload("server", &json!({"containers": []})),
            named("ConfigMap", "other"),
        ]);
        assert_eq!(found, ["hook < entry", "hook < server!", "other < hook"]);
    }
}
