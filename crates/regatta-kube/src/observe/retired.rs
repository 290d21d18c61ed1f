//! Finds out what has become of an object that left the source, and whether it may be deleted.

use std::collections::HashSet;
use std::sync::Arc;

use regatta_core::digest::Digest;
use regatta_core::hook::RESOURCE_POLICY;
use regatta_core::object::{ObjectId, text};
use regatta_core::order::exclusive_claims;
use regatta_core::plan::Payload;
use regatta_core::record::{Entry, Role};
use regatta_core::survey::{Fate, Retired};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use super::{Live, Observer, unless_unreachable};
use crate::api::{Failure, Request};
use crate::discovery::Resource;
use crate::marks::Owner;
use crate::metadata::{Metadata, Partial};
use crate::{helm, home, store};

/// From a claim to its `StatefulSet`, to an operator's object, and to that one's owner.
const OWNER_LEVELS: usize = 4;

/// The payload of a delete.
pub struct Removal {
    pub path: String,
    pub uid: String,
    pub resource_version: String,
    pub was_marked_to_keep: bool,
    /// `None` for what was inherited from Helm.
    pub owner: Option<Owner>,
}

impl Observer<'_> {
    /// Also returns the ports and routes that the object holds.
    pub(super) async fn retire(
        &self,
        entry: &Entry,
        listed: Option<&Metadata>,
    ) -> Result<(Retired, Vec<String>)> {
        let mut claims = Vec::new();
        let fate = match entry.role {
            Role::Object | Role::Hook => Box::pin(self.fate(entry, listed, &mut claims)).await,
            Role::Home => Box::pin(home::fate(self.release, self.desired)).await,
            Role::Archive => Box::pin(helm::fate(self.release, entry)).await,
        };
        let fate = unless_unreachable(fate)?.unwrap_or_else(Fate::Refused);
        Ok((
            Retired {
                entry: entry.clone(),
                fate,
            },
            claims,
        ))
    }

    async fn fate(
        &self,
        entry: &Entry,
        listed: Option<&Metadata>,
        claims: &mut Vec<String>,
    ) -> Result<Fate> {
        let id = &entry.id;
        let is_down = || Fate::Unknown(format!("the API service for {} is down", id.group));
        let Some(resource) = self.discovery.closest(&entry.api_version, &id.kind) else {
            return Ok(if self.discovery.is_down(&id.group) {
                is_down()
            } else {
                Fate::Gone
            });
        };
        let path = resource.path_of(id);
        let matters_to_others = ["Secret", "Service", "Ingress"].contains(&id.kind.as_str())
            && !self.desired.objects.is_empty();
        let metadata = match listed.filter(|_| !matters_to_others) {
            Some(metadata) => metadata.clone(),
            None => match Live::read(self.release, path.clone()).await {
                Ok(Some(live)) => {
                    self.learn_secret(id, &live.body);
                    *claims = exclusive_claims(id, &live.body);
                    live.metadata
                }
                Ok(None) => return Ok(Fate::Gone),
                Err(failure) if failure.is(503) => return Ok(is_down()),
                Err(failure) => return Err(failure.into()),
            },
        };
        let owner = &self.release.owner;
        if metadata.owner().as_ref() != Some(owner)
            && !helm::is_inherited(entry, &metadata, &owner.namespace)
        {
            // An entry with no digest was about to be written, and may never have been ours.
            if entry.digest.is_some() {
                self.note(format!(
                    "{id} no longer belongs to this release, and is left alone"
                ));
            }
            return Ok(Fate::Gone);
        }
        // A delete that an earlier run did not see to its end is made, and waited for, again.
        if metadata.is_terminating() && entry.kept {
            return Ok(Fate::Gone);
        }
        let precious = if metadata.is_terminating() {
            None
        } else {
            self.why_precious(id, &metadata).await?
        };
        if precious.is_none() {
            let trial = Request::delete(path.clone(), &json!({"dryRun": ["All"]})).dry_run();
            match self.release.api().send(&trial).await {
                Err(failure) if failure.is(404) => return Ok(Fate::Gone),
                // The webhook may be one that this plan deletes first.
                Err(Failure::Refused(status)) if status.is_unreachable_webhook() => {}
                other => drop(other?),
            }
        }
        let removal = Removal {
            path,
            was_marked_to_keep: keeps_itself(&metadata),
            owner: metadata.owner(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
        };
        Ok(Fate::Present {
            precious,
            operations: Vec::new(),
            basis: Digest::of(&removal.uid.as_str().into()),
            payload: Payload::new(removal),
        })
    }

    pub(super) async fn why_precious(
        &self,
        id: &ObjectId,
        live: &Metadata,
    ) -> Result<Option<String>> {
        let Some(reason) = is_precious(id, live) else {
            return Ok(self.owns_claims(id, live).await?.map(str::to_owned));
        };
        let mut others = Vec::new();
        if id.is_namespace() {
            others = store::apps_in(self.release.api(), &id.name).await?;
            others.retain(|app| {
                *app != self.release.owner.app || id.name != self.release.owner.namespace
            });
        }
        Ok(Some(if others.is_empty() {
            reason.to_owned()
        } else {
            format!("{reason}, the release of {} too", others.join(" and "))
        }))
    }

    pub(super) async fn owns_claims(
        &self,
        id: &ObjectId,
        live: &Metadata,
    ) -> Result<Option<&'static str>> {
        let owners = self
            .claim_owners
            .get(id.namespace.clone(), self.find_claim_owners(&id.namespace))
            .await?;
        Ok(match owners.as_ref() {
            Some(owners) => owners
                .contains(&live.uid)
                .then_some("it owns a volume claim"),
            None => (id.is_custom() || id.kind == "StatefulSet")
                .then_some("it may own a volume claim, and claims cannot be listed"),
        })
    }

    /// The UIDs of all objects whose deletion would take a claim along. `None` without the right.
    async fn find_claim_owners(&self, namespace: &str) -> Result<Arc<Option<HashSet<String>>>> {
        let api = self.release.api();
        let claims =
            Request::get(Resource::built_in("v1", "PersistentVolumeClaim").collection(namespace));
        let mut owned = match api.list::<Partial>(&claims.metadata_only()).await {
            Ok(listing) => listing.items,
            Err(failure) if failure.is(403) => return Ok(Arc::new(None)),
            Err(failure) => return Err(Error::from(failure)),
        };
        let mut owners = HashSet::new();
        for _ in 0..OWNER_LEVELS {
            let mut paths = Vec::new();
            for Partial { metadata } in &owned {
                // A pod's claim is scratch space that goes whenever the pod does.
                let lasting = |owner: &&Value| {
                    owner["kind"] != "Pod" && owners.insert(text(&owner["uid"]).to_owned())
                };
                for owner in metadata.owner_references.iter().filter(lasting) {
                    let resource = self
                        .discovery
                        .closest(text(&owner["apiVersion"]), text(&owner["kind"]));
                    paths.extend(
                        resource.map(|resource| {
                            resource.path(&metadata.namespace, text(&owner["name"]))
                        }),
                    );
                }
            }
            owned.clear();
            for found in
                futures::future::join_all(paths.into_iter().map(|path| api.find(path))).await
            {
                match found {
                    Err(failure) if failure.is(403) => return Ok(Arc::new(None)),
                    found => owned.extend(found?.map(|reply| reply.json()).transpose()?),
                }
            }
        }
        Ok(Arc::new(Some(owners)))
    }
}

/// Why an object stays for what it is, whatever it owns.
pub fn is_precious(id: &ObjectId, live: &Metadata) -> Option<&'static str> {
    Some(match id.group_kind() {
        _ if keeps_itself(live) => "it is marked helm.sh/resource-policy: keep",
        _ if id.is_namespace() => "everything in it would go with it",
        _ if id.is_definition() => "every object of its kind would go with it",
        ("", "PersistentVolumeClaim" | "PersistentVolume") => "it holds data",
        _ => return None,
    })
}

pub fn keeps_itself(live: &Metadata) -> bool {
    live.annotations
        .get(RESOURCE_POLICY)
        .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}
