//! Compares the release's networks and volumes with those of the hosts that need them.

use std::collections::HashMap;
use std::sync::Arc;

use regatta_core::compose::{NETWORK, SERVICE, ingress_network};
use regatta_core::digest::Digest;
use regatta_core::object::{Object, ObjectId};
use regatta_core::survey::{Finding, Gap, Observation, Pending};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use super::course::Course;
use super::{Observer, no_field, observation, pending};
use crate::container::HASH;
use crate::resources;
use crate::swarm::overlay_of;
use crate::task::Task;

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

    pub(super) fn held(&self, host: usize, kind: &str) -> &HashMap<String, Value> {
        if kind == NETWORK {
            &self.holdings[host].networks
        } else {
            &self.holdings[host].volumes
        }
    }
}
