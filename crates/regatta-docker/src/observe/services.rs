//! Turns a service's course into a change: what the plan shows, and what it has to wait for.

use std::collections::BTreeSet;

use regatta_core::compose::{self, SERVICE};
use regatta_core::digest::Digest;
use regatta_core::object::ObjectId;
use regatta_core::operation::{Kind, Operation, Step};
use regatta_core::survey::{Finding, Gap, Observation, Pending};
use serde_json::{Value, json};

use super::course::{Course, reason_to_stop_first};
use super::ingress::Ingress;
use super::{Observer, differences, observation, pending};
use crate::container::Container;
use crate::rollout::Rollout;

impl Observer<'_> {
    pub(super) fn service(
        &self,
        course: &Course,
        ingress: &[Ingress],
        prepared: &[ObjectId],
    ) -> Observation {
        let service = &course.service;
        let mut after = prepared.to_vec();
        after.extend(
            service
                .dependencies()
                .map(|name| compose::id(SERVICE, name)),
        );
        let (mut displaces, mut yielding) = (Vec::new(), Vec::new());
        for other in self.in_the_way_of(course) {
            let id = compose::id(SERVICE, other.service());
            if !self.is_retired(&id) {
                after.push(id);
            } else if service.spec()["container_name"] == other.name() {
                displaces.push(id);
            } else {
                yielding.push(other.clone());
            }
        }
        let stop = |other: &Container| Operation {
            kind: Kind::Stop,
            container: other.name().to_owned(),
            host: self.host_name(other.host).to_owned(),
        };
        let mut operations: Vec<Operation> = yielding.iter().map(stop).collect();
        operations.extend(course.steps.iter().map(|step| self.operation(course, step)));

        let finding = self.gap(course).map_or(Finding::Same, |gap| {
            let upstreams = ingress
                .iter()
                .map(|host| self.upstreams(host, course))
                .collect();
            // The port may be opened by a service that joins this one, and so starts after it.
            let is_joined = self
                .services
                .iter()
                .any(|other| other.companions().contains(&service.name()));
            let routed = ingress
                .iter()
                .flat_map(|host| host.config.upstreams.values())
                .filter(|upstream| upstream.service == service.name() && !is_joined);
            let rollout = Rollout {
                service: service.clone(),
                live: course.live.clone(),
                steps: course.steps.clone(),
                displaced: yielding,
                upstreams,
                routed: Vec::from_iter(routed.map(|it| it.port).collect::<BTreeSet<_>>()),
                meshed: service
                    .networks()
                    .filter(|network| self.has_overlay(network))
                    .cloned()
                    .collect(),
            };

            let mut containers: Vec<&str> = course.live.iter().map(Container::id).collect();
            containers.sort_unstable();
            let basis = Digest::of(&json!([containers, operations]));
            Finding::Pending(Box::new(Pending {
                basis,
                displaces,
                notes: notes(course),
                operations,
                ..pending(gap, rollout)
            }))
        });
        let mut observation = observation(&service.object, finding, &after);
        observation.entry.watched = service.replicas() != Some(0);
        observation
    }

    fn gap(&self, course: &Course) -> Option<Gap> {
        let before = self.written.get(&course.service.object.id.handle());
        let divergences = differences::of(course, before, self.release.app());
        let adopted = course.live.iter().any(|container| !container.is_ours());
        let was_off = before.is_some_and(|before| {
            before.body()["deploy"]["replicas"] == 0 || before.body()["scale"] == 0
        });
        match self.other_data(course, before) {
            Some(reason) => Some(Gap::OtherData {
                divergences,
                reason,
            }),
            _ if course.steps.is_empty() && divergences.is_empty() => None,
            _ if course.live.is_empty() && course.creates() && !was_off => Some(Gap::Missing),
            _ => Some(Gap::Differs {
                divergences,
                adopted,
            }),
        }
    }

    /// The containers of other services that hold a port that this one needs, and those of retired ones
    /// that write to its volumes or have its `container_name`.
    fn in_the_way_of(&self, course: &Course) -> Vec<&Container> {
        let (service, ports) = (&course.service, course.service.host_ports());
        let is_in_the_way = |other: &&Container| {
            let holds_port = other
                .host_ports()
                .iter()
                .any(|held| ports.iter().any(|port| port.clashes_with(held)));
            let is_ours = |mount: &Value| {
                mount["RW"] == true
                    && service
                        .written()
                        .filter_map(|own| own.get("source"))
                        .any(|source| *source == mount["Name"] || *source == mount["Source"])
            };
            let is_retired = self.is_retired(&compose::id(SERVICE, other.service()));
            let shares_data = is_retired && other.mounts().iter().any(is_ours);
            let has_the_name = is_retired && service.spec()["container_name"] == other.name();
            let is_busy = other.status() == "running" && (holds_port || shares_data);
            other.service() != service.name() && (is_busy || has_the_name)
        };
        let creating = course.steps.iter().filter(|step| step.kind.creates());
        let hosts: BTreeSet<usize> = creating.map(|step| step.host).collect();
        let there = hosts
            .into_iter()
            .flat_map(|host| &self.holdings[host].replicas);
        there.filter(is_in_the_way).collect()
    }

    fn operation(&self, course: &Course, step: &Step) -> Operation {
        let container = match (step.kind, step.replica) {
            (Kind::PreDeploy, _) => String::new(),
            (_, Some(at)) => course.live[at].name().to_owned(),
            (_, None) => course.service.container_name(self.release.app(), step.slot),
        };
        Operation {
            kind: step.kind,
            container,
            host: self.host_name(step.host).to_owned(),
        }
    }
}

fn notes(course: &Course) -> Vec<String> {
    let mut stopping = course
        .steps
        .iter()
        .filter(|step| step.kind == Kind::ReplaceStopFirst)
        .filter_map(|step| step.replica);
    stopping
        .next()
        .and_then(|at| reason_to_stop_first(&course.service, &course.live[at]))
        .into_iter()
        .collect()
}
