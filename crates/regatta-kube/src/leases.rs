//! Stores the Leases by which the replicas of a server split its targets. It decides nothing.
//!
//! Every change is a merge patch. An update would bring back a Lease that has been deleted, and
//! with it a replica that the others have put out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use regatta_core::digest::Digest;
use regatta_core::names::dns_label;
use regatta_core::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::{Api, Failure, Request, Status};
use crate::cluster::Cluster;
use crate::discovery::Resource;
use crate::metadata::Metadata;

const MANAGER: &str = "regatta-serve";
const GROUP: &str = "regatta.dev/replicas-of";
const ROLE: &str = "regatta.dev/lease-of";
const TARGET: &str = "regatta.dev/target";
const WANTS: &str = "regatta.dev/targets-digest";
/// Short enough that a renewal which gets no answer leaves time for another.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

/// Those of one group of replicas.
pub struct Leases {
    api: Arc<Api>,
    namespace: String,
    group: String,
}

/// As they were at one instant.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    /// By identity.
    pub replicas: BTreeMap<String, Replica>,
    /// By target.
    pub holdings: BTreeMap<String, Holding>,
}

#[derive(Clone, Debug)]
pub struct Replica {
    /// Changes with every renewal.
    pub version: String,
    pub lasts: Duration,
    /// A digest of all the targets that it knows of, if there are any.
    pub wants: Option<Digest>,
}

#[derive(Clone, Debug)]
pub struct Holding {
    pub version: String,
    /// The identity of a replica.
    pub holder: String,
}

#[derive(Deserialize)]
struct Lease {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    lease_duration_seconds: u32,
}

impl Leases {
    pub fn new(cluster: &Cluster, namespace: &str, group: &str) -> Result<Self> {
        let label = |name: &str, role: &str| {
            dns_label(name).map_err(|hint| Error::usage(format!("`{name}` {role}")).hint(hint))
        };
        Ok(Self {
            api: Arc::clone(&cluster.api),
            namespace: label(namespace, "cannot be a namespace")?,
            group: label(group, "cannot name a group of replicas")?,
        })
    }

    pub async fn roster(&self) -> Result<Roster> {
        self.list(format!("{GROUP}={}", self.group)).await
    }

    /// Its cost does not grow with the number of targets.
    pub async fn replicas(&self) -> Result<BTreeMap<String, Replica>> {
        let selector = format!("{GROUP}={},{ROLE}=replica", self.group);
        Ok(self.list(selector).await?.replicas)
    }

    /// `identity` must never have been used.
    pub async fn enter(&self, identity: &str, lasts: Duration) -> Result<()> {
        let spec = json!({
            "holderIdentity": identity,
            "leaseDurationSeconds": lasts.as_secs(),
            "renewTime": self.now(),
        });
        let lease = self.lease(&self.replica_name(identity), "replica", &spec);
        self.create(&lease).await.map(drop)
    }

    /// False if the replica has been put out.
    pub async fn renew(&self, identity: &str, wants: Option<Digest>) -> Result<bool> {
        let changes = json!({
            "metadata": {"annotations": {WANTS: wants}},
            "spec": {"renewTime": self.now()},
        });
        self.patch(&self.replica_name(identity), &changes).await
    }

    /// Deletes a replica's Lease, which frees all of its targets. False if it is not at `version`.
    pub async fn put_out(&self, identity: &str, version: Option<&str>) -> Result<bool> {
        self.delete(&self.replica_name(identity), version).await
    }

    /// False if the target's Lease is no longer as it was `seen`.
    pub async fn take(&self, target: &str, identity: &str, seen: Option<&Holding>) -> Result<bool> {
        let name = self.target_name(target);
        let spec = json!({"holderIdentity": identity, "acquireTime": self.now()});
        let mut lease = self.lease(&name, "target", &spec);
        lease["metadata"]["annotations"] = json!({TARGET: target});
        let Some(seen) = seen else {
            return self.create(&lease).await;
        };
        lease["metadata"]["resourceVersion"] = seen.version.as_str().into();
        self.patch(&name, &lease).await
    }

    /// False if the target's Lease is no longer as it was `seen`.
    pub async fn free(&self, target: &str, seen: &Holding) -> Result<bool> {
        self.delete(&self.target_name(target), Some(&seen.version))
            .await
    }

    async fn list(&self, selector: String) -> Result<Roster> {
        let request = Request::get(leases().collection(&self.namespace))
            .query("labelSelector", selector)
            .urgent();
        let listing = self.promptly(self.api.list::<Lease>(&request)).await;
        let listing = listing.map_err(|failure| self.failed("list", failure))?;

        // A copy under another name, such as a backup, counts for nothing.
        let mut roster = Roster::default();
        for Lease { metadata, spec } in listing.items {
            let (version, holder) = (metadata.resource_version, spec.holder_identity);
            if let Some(target) = metadata.annotations.get(TARGET)
                && metadata.name == self.target_name(target)
            {
                let holding = Holding { version, holder };
                roster.holdings.insert(target.clone(), holding);
            } else if metadata.name == self.replica_name(&holder) {
                let wants = metadata.annotations.get(WANTS);
                let replica = Replica {
                    version,
                    lasts: Duration::from_secs(spec.lease_duration_seconds.into()),
                    wants: wants.and_then(|it| serde_json::from_value(it.as_str().into()).ok()),
                };
                roster.replicas.insert(holder, replica);
            }
        }
        Ok(roster)
    }

    async fn create(&self, lease: &Value) -> Result<bool> {
        let collection = leases().collection(&self.namespace);
        self.write("create", Request::create(collection, MANAGER, lease))
            .await
    }

    async fn patch(&self, name: &str, changes: &Value) -> Result<bool> {
        let path = leases().path(&self.namespace, name);
        self.write("change", Request::merge_patch(path, MANAGER, changes))
            .await
    }

    async fn delete(&self, name: &str, version: Option<&str>) -> Result<bool> {
        let path = leases().path(&self.namespace, name);
        let options = json!({"preconditions": {"resourceVersion": version}});
        self.write("delete", Request::delete(path, &options)).await
    }

    /// False if another write came first.
    async fn write(&self, verb: &str, request: Request) -> Result<bool> {
        let has_no_home = |it: &Failure| it.status().is_some_and(Status::is_missing_namespace);
        match self.promptly(self.api.send(&request.urgent())).await {
            Ok(_) => Ok(true),
            Err(failure) if has_no_home(&failure) => Err(self
                .failed(verb, failure)
                .hint("create it, or pass another --replicas-namespace")),
            Err(failure) if failure.is(409) || failure.is(404) => Ok(false),
            Err(failure) => Err(self.failed(verb, failure)),
        }
    }

    async fn promptly<T>(
        &self,
        answer: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        timeout(ANSWER_TIMEOUT, answer).await.unwrap_or_else(|_| {
            Err(Failure::Unanswered {
                server: self.api.server().to_owned(),
                reason: format!("no answer in {} s", ANSWER_TIMEOUT.as_secs()),
            })
        })
    }

    fn failed(&self, verb: &str, failure: Failure) -> Error {
        let namespace = &self.namespace;
        Error::from(failure).context(format!("cannot {verb} Leases in namespace {namespace}"))
    }

    fn lease(&self, name: &str, role: &str, spec: &Value) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "labels": {GROUP: self.group, ROLE: role}},
            "spec": spec,
        })
    }

    fn replica_name(&self, identity: &str) -> String {
        let digest = Digest::of_bytes(identity.as_bytes());
        format!("regatta.{}.replica.{digest}", self.group)
    }

    /// A target may be named after a context, and that may be any text.
    fn target_name(&self, target: &str) -> String {
        let name = dns_label(target)
            .unwrap_or_else(|_| format!("digest.{}", Digest::of_bytes(target.as_bytes())));
        format!("regatta.{}.target.{name}", self.group)
    }

    /// For people to read, and so that each write makes a new version. No replica compares it.
    fn now(&self) -> String {
        format!("{:.6}", self.api.now())
    }
}

fn leases() -> Resource {
    Resource::built_in("coordination.k8s.io/v1", "Lease")
}
