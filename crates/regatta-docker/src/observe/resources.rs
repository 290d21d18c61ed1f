//! Compares networks and volumes, and finds out what has become of objects that left the source.

use std::collections::HashMap;
use std::sync::Arc;

use regatta_core::compose::{NETWORK, SERVICE, VOLUME, ingress_network};
use regatta_core::digest::Digest;
use regatta_core::object::{Object, ObjectId, items, text};
use regatta_core::operation::{Kind, Operation};
use regatta_core::plan::Payload;
use regatta_core::record::Entry;
use regatta_core::survey::{Fate, Finding, Gap, Observation, Pending, Retired};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use super::services::Course;
use super::{Observer, no_field, observation, pending};
use crate::container::{Container, HASH, PROJECT};
use crate::swarm::overlay_of;
use crate::task::Task;
use crate::{proxy, resources};

impl Observer<'_> {
    pub(super) fn resources(
        &self,
        courses: &[Course],
        swarm: Option<&Observation>,
    ) -> Vec<Observation> {
        let after: Vec<ObjectId> = swarm.iter().map(|swarm| swarm.entry.id.clone()).collect();
        let observe = |object: &Arc<Object>| {
            observation(
                object,
                self.resource(object, courses)
                    .unwrap_or_else(Finding::Refused),
                &after,
            )
        };
        self.desired
            .objects
            .iter()
            .filter(|object| object.id.kind != SERVICE)
            .map(observe)
            .collect()
    }

    pub(super) fn has_overlay(&self, network: &str) -> bool {
        let is_own = |object: &Arc<Object>| {
            object.id.kind == NETWORK
                && object.id.name == network
                && object.body()["external"] != true
        };
        self.mesh.manager().is_some()
            && network != ingress_network(self.release.app())
            && self.desired.objects.iter().any(is_own)
    }

    fn resource(&self, object: &Arc<Object>, courses: &[Course]) -> Result<Finding> {
        let (kind, name) = (object.id.kind.as_str(), &object.id.name);
        let uses = |course: &&Course| match kind {
            NETWORK => course.service.networks().any(|network| network == name),
            _ => course.service.named_volumes().any(|volume| volume == name),
        };
        let is_needed = |host: &usize| {
            courses
                .iter()
                .filter(uses)
                .any(|course| course.placed.replicas[*host] > 0)
        };
        let (has, lacks): (Vec<usize>, Vec<usize>) = (0..self.holdings.len())
            .filter(is_needed)
            .partition(|&host| self.held(host, kind).contains_key(name));

        if object.body()["external"] == true {
            // A worker sees a swarm's network only while a container is on it.
            let is_in_the_swarm = self.mesh.manager().is_some_and(|manager| {
                self.held(manager, kind)
                    .get(name)
                    .is_some_and(|live| live["Scope"] == "swarm")
            });
            if lacks.is_empty() || is_in_the_swarm {
                return Ok(Finding::Same);
            }
            let error = Error::new(format!(
                "it is external, and does not exist on {}",
                self.host_names(lacks)
            ));
            return Err(error.hint(format!(
                "create it there: docker {} create {name}",
                kind.to_lowercase()
            )));
        }
        let is_other = |&host: &usize| {
            self.held(host, kind)[name]["Labels"][HASH]
                .as_str()
                .is_some_and(|hash| hash != resources::hash(object))
        };
        if has.iter().any(is_other) {
            return Err(
                Error::new("it exists with other settings, and Docker cannot change them")
                    .hint("give it another name"),
            );
        }
        let lacks_overlay = |&manager: &usize| {
            kind == NETWORK
                && self.has_overlay(name)
                && !self.holdings[manager]
                    .networks
                    .contains_key(&overlay_of(name))
        };
        let overlay_on = self.mesh.manager().filter(lacks_overlay);
        if lacks.is_empty() && overlay_on.is_none() {
            return Ok(Finding::Same);
        }
        let mut notes = Vec::new();
        if self.holdings.len() > 1 && !lacks.is_empty() {
            notes.push(format!("on {}", self.host_names(lacks.iter().copied())));
        }
        notes.extend(overlay_on.map(|_| "with an overlay network across the hosts".to_owned()));
        let is_anywhere =
            (0..self.holdings.len()).any(|host| self.held(host, kind).contains_key(name));
        let gap = if is_anywhere {
            no_field()
        } else {
            Gap::Missing
        };
        let basis = Digest::of(&json!(lacks));
        let task = Task::Resource {
            object: Arc::clone(object),
            hosts: lacks,
            overlay_on,
        };
        Ok(Finding::Pending(Box::new(Pending {
            basis,
            notes,
            ..pending(gap, task)
        })))
    }

    fn held(&self, host: usize, kind: &str) -> &HashMap<String, Value> {
        if kind == NETWORK {
            &self.holdings[host].networks
        } else {
            &self.holdings[host].volumes
        }
    }

    pub(super) fn is_retired(&self, id: &ObjectId) -> bool {
        self.recorded.iter().any(|entry| entry.id == *id)
            && self.desired.objects.iter().all(|object| object.id != *id)
            && !self.release.settings.circumstances.dormant.contains(id)
    }

    pub(super) fn retired(&self) -> Vec<Retired> {
        let undeclared = self.recorded.iter().filter(|entry| {
            self.desired
                .objects
                .iter()
                .all(|object| object.id != entry.id)
        });
        undeclared
            .map(|entry| Retired {
                entry: entry.clone(),
                fate: self.fate(entry),
            })
            .collect()
    }

    fn fate(&self, Entry { id, .. }: &Entry) -> Fate {
        if !self.is_retired(id) {
            return Fate::Unknown("its profile is not active".to_owned());
        }
        if id.kind == SERVICE {
            let containers = self.replicas_of(&id.name);
            if containers.is_empty() {
                return Fate::Gone;
            }
            let remove = |old: &Container| Operation {
                kind: Kind::Remove,
                container: old.name().to_owned(),
                host: self.host_name(old.host).to_owned(),
            };
            let operations: Vec<Operation> = containers.iter().map(remove).collect();
            let basis = Digest::of(&containers.iter().map(Container::id).collect());
            return Fate::Present {
                precious: None,
                basis,
                operations,
                payload: Payload::new(Task::RemoveService {
                    name: id.name.clone(),
                    containers,
                }),
            };
        }

        let is_ours = |(host, name): &(usize, String)| {
            self.held(*host, &id.kind)
                .get(name)
                .is_some_and(|live| live["Labels"][PROJECT] == self.release.app())
        };
        let is_in_charge = |host: &usize| {
            self.release.hosts[*host].info["Swarm"]["ControlAvailable"] == true
                || self.mesh.manager() == Some(*host)
        };
        let manager = (0..self.holdings.len()).find(is_in_charge);
        let overlay = manager
            .filter(|_| id.kind == NETWORK)
            .map(|host| (host, overlay_of(&id.name)));
        let places: Vec<_> = (0..self.holdings.len())
            .map(|host| (host, id.name.clone()))
            .chain(overlay)
            .filter(is_ours)
            .collect();
        if places.is_empty() {
            return Fate::Gone;
        }
        if let Some(user) = places
            .iter()
            .filter(|_| id.kind == NETWORK)
            .find_map(|(host, name)| self.other_user(*host, name))
        {
            return Fate::Unknown(format!("the container {user} is on it"));
        }
        let precious = (id.kind == VOLUME).then(|| "it holds data".to_owned());
        let (basis, operations) = (Digest::of(&json!(places)), Vec::new());
        Fate::Present {
            precious,
            basis,
            operations,
            payload: Payload::new(Task::RemoveResource {
                kind: id.kind.clone(),
                places,
            }),
        }
    }

    /// A container on the network that is not the release's to move.
    fn other_user(&self, host: usize, network: &str) -> Option<&str> {
        let others = items(&self.holdings[host].listed)
            .iter()
            .filter(|listed| listed["Labels"][PROJECT] != self.release.app());
        let on_it = others.filter(|listed| {
            listed["NetworkSettings"]["Networks"].get(network).is_some()
                && listed["Labels"].get(crate::container::SCRATCH_OF).is_none()
        });
        on_it
            .map(|listed| text(&listed["Names"][0]).trim_start_matches('/'))
            .find(|name| *name != proxy::NAME)
    }
}
