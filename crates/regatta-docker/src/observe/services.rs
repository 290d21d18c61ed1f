//! Places each service, and compares its containers with it.

use std::collections::HashSet;

use futures::future::try_join_all;
use regatta_core::compose::{self, SERVICE, ingress_network};
use regatta_core::digest::Digest;
use regatta_core::object::{ObjectId, items, text};
use regatta_core::operation::{self, Condition, Fit, Kind, Operation, Replica, Step};
use regatta_core::placement::{self, Demand, Placed, Port};
use regatta_core::survey::{Finding, Gap, Observation, Pending};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use super::ingress::Ingress;
use super::{Observer, differences, observation, pending};
use crate::container::{Container, HASH, MODE, ONE_OFF, PROJECT, SERVICE as SERVICE_LABEL, SLOT};
use crate::rollout::Rollout;
use crate::service::{Service, is_data_path};
use crate::swarm::Mesh;

/// What is to become of one service.
pub struct Course {
    pub service: Service,
    pub placed: Placed,
    pub live: Vec<Container>,
    /// For each of `live`.
    pub replicas: Vec<Replica>,
    pub steps: Vec<Step>,
}

impl Course {
    fn creates(&self) -> bool {
        self.steps.iter().any(|step| step.kind.creates())
    }
}

impl Observer<'_> {
    /// A service that has no course has an error instead.
    pub(super) async fn courses(
        &self,
        notes: &mut Vec<String>,
        errors: &mut Vec<Error>,
    ) -> Result<Vec<Course>> {
        let demands: Vec<Demand> = self
            .services
            .iter()
            .map(|service| {
                self.demand(service)
                    .map_err(|error| service.object.blame(error))
            })
            .collect::<Result<_>>()?;
        let placements = placement::place(
            &demands,
            (0..self.holdings.len())
                .map(|host| self.room(host))
                .collect(),
        );
        let compare = self.services.iter().map(async |service| {
            let live = self.replicas_of(service.name());
            let conditions = live.iter().map(|container| {
                container.condition(
                    &self.release.hosts[container.host].engine,
                    service.may_complete(),
                )
            });
            Ok::<_, Error>((try_join_all(conditions).await?, live))
        });
        let mut courses = Vec::new();
        for ((service, placed), (conditions, live)) in self
            .services
            .iter()
            .zip(placements)
            .zip(try_join_all(compare).await?)
        {
            match placed.and_then(|placed| self.course(service, placed, live, &conditions)) {
                Ok(course) => courses.push(course),
                Err(error) => errors.push(service.object.blame(error)),
            }
        }
        follow_the_replaced(&mut courses);
        for course in &mut courses {
            let is_new_version = course.replicas.is_empty()
                || course
                    .replicas
                    .iter()
                    .any(|replica| replica.fit == Fit::Outdated);
            if let Some(first) = course
                .steps
                .iter()
                .find(|step| step.kind.creates())
                .filter(|_| is_new_version && course.service.spec().get("x-pre_deploy").is_some())
            {
                course.steps.insert(
                    0,
                    Step {
                        kind: Kind::PreDeploy,
                        replica: None,
                        ..*first
                    },
                );
            }
        }

        let on_a_network = |course: &&Course| {
            course.creates()
                && course
                    .placed
                    .tied_by
                    .as_ref()
                    .is_some_and(|tie| tie.starts_with("network"))
        };
        let has_loner = self.services.iter().any(Service::is_global)
            && self.services.len() > 1
            && self.holdings.len() > 1
            && self.mesh == Mesh::No;
        if courses.iter().any(|course| on_a_network(&course))
            || (has_loner && courses.iter().any(Course::creates))
        {
            notes.push("services reach each other only on their own host, so those that share a network stay on one; --allow-swarm lifts that".to_owned());
        }
        Ok(courses)
    }

    fn demand(&self, service: &Service) -> Result<Demand> {
        let live = self.replicas_of(service.name());
        let mut data: Vec<String> = service
            .named_volumes()
            .map(|name| format!("volume {name}"))
            .collect();
        let mut ties = data.clone();
        if (0..self.holdings.len()).any(|host| self.has_own_data(service, host)) {
            data.push(own_data(service));
        }
        ties.extend(
            service
                .companions()
                .into_iter()
                .chain([service.name()])
                .map(|name| format!("container of {name}")),
        );
        let is_local = |network: &&String| {
            self.mesh == Mesh::No && **network != ingress_network(self.release.app())
        };
        ties.extend(
            service
                .networks()
                .filter(is_local)
                .map(|network| format!("network {network}")),
        );
        Ok(Demand {
            name: service.name().to_owned(),
            replicas: service.replicas(),
            allowed: service.allowed(&self.release.hosts)?,
            running: (0..self.holdings.len())
                .map(|host| slots_on(&live, host))
                .collect(),
            data,
            ties,
            ports: service.host_ports(),
            is_exclusive: service.has_fixed_address()
                || service.spec().get("container_name").is_some(),
        })
    }

    /// Whether a single replica has written to a folder or an anonymous volume of this host.
    fn has_own_data(&self, service: &Service, host: usize) -> bool {
        let is_data = |mount: &Value| {
            mount["RW"] == true
                && mount["Type"] == "bind"
                && is_data_path(text(&mount["Source"]))
                && !crate::files::holds(text(&mount["Source"]))
        };
        let mut live = self.holdings[host]
            .replicas
            .iter()
            .filter(|container| container.service() == service.name());
        let is_home = self.release.layout().homes.get(service.name())
            == Some(&self.release.hosts[host].identity());
        service.replicas() == Some(1)
            && (is_home
                || live.any(|container| {
                    container.anonymous_volumes().next().is_some()
                        || container.mounts().iter().any(is_data)
                }))
    }

    /// A folder has no label to be found by, so the record notes where it is.
    pub(super) fn remember_homes(&self, courses: &[Course]) {
        let mut layout = self.release.layout();
        for Course {
            service, placed, ..
        } in courses
            .iter()
            .filter(|course| course.service.replicas() == Some(1))
        {
            let host = placed.replicas.iter().position(|&count| count > 0);
            match host.filter(|_| service.written().any(|mount| mount["type"] == "bind")) {
                Some(host) => layout.homes.insert(
                    service.name().to_owned(),
                    self.release.hosts[host].identity(),
                ),
                None => layout.homes.remove(service.name()),
            };
        }
    }

    fn room(&self, host: usize) -> placement::Host {
        let volumes = self.holdings[host]
            .volumes
            .keys()
            .map(|name| format!("volume {name}"));
        let folders = self
            .services
            .iter()
            .filter(|service| self.has_own_data(service, host))
            .map(own_data);
        placement::Host {
            name: self.host_name(host).to_owned(),
            data: volumes.chain(folders).collect(),
            taken: self.taken_by_others(host),
        }
    }

    /// The ports of running containers that this plan neither replaces nor removes.
    pub(super) fn taken_by_others(&self, host: usize) -> Vec<(Port, String)> {
        let is_in_the_plan = |labels: &Value| {
            let id = compose::id(SERVICE, text(&labels[SERVICE_LABEL]));
            let is_known =
                self.desired.objects.iter().any(|object| object.id == id) || self.is_retired(&id);
            labels[PROJECT] == self.release.app() && labels[ONE_OFF] != "True" && is_known
        };
        let others = items(&self.holdings[host].listed)
            .iter()
            .filter(|listed| !is_in_the_plan(&listed["Labels"]));
        let ports = others.flat_map(|listed| {
            let holder = format!(
                "the container {}",
                text(&listed["Names"][0]).trim_start_matches('/')
            );
            items(&listed["Ports"]).iter().filter_map(move |port| {
                let number = u16::try_from(port["PublicPort"].as_u64()?).ok()?;
                Some((
                    Port {
                        address: text(&port["IP"]).to_owned(),
                        number,
                        protocol: text(&port["Type"]).to_owned(),
                    },
                    holder.clone(),
                ))
            })
        });
        ports.collect()
    }

    fn course(
        &self,
        service: &Service,
        placed: Placed,
        live: Vec<Container>,
        conditions: &[Condition],
    ) -> Result<Course> {
        let mode = if service.is_global() {
            "global"
        } else {
            "replicated"
        };
        if let Some(old) = live
            .iter()
            .map(|container| container.label(MODE))
            .find(|old| !old.is_empty() && *old != mode)
        {
            return Err(Error::new(format!("it is {old}, and a service's mode cannot change"))
                .hint("give the service another name, or remove it in one apply and add it in the next"));
        }
        let replica = |(container, &condition): (&Container, &Condition)| {
            let (slot, fit) = (
                container.label(SLOT).parse().unwrap_or(1),
                self.fit(service, container),
            );
            Replica {
                host: container.host,
                slot,
                fit,
                condition,
                must_stop_first: reason_to_stop_first(service, container).is_some(),
            }
        };
        let replicas: Vec<Replica> = live.iter().zip(conditions).map(replica).collect();
        let steps = operation::steps(&replicas, &placed.replicas);
        let course = Course {
            service: service.clone(),
            placed,
            live,
            replicas,
            steps,
        };

        let is_forced = course
            .steps
            .iter()
            .any(|step| step.kind == Kind::ReplaceStopFirst);
        if is_forced && service.asked_order() == Some(Kind::ReplaceStartFirst) {
            return Err(Error::new("it asks for start-first, but the new container needs the old one's host port or address")
                .hint("publish through x-ports instead, or remove the `order`"));
        }
        for step in course.steps.iter().filter(|step| step.kind == Kind::Run) {
            let name = format!("/{}", service.container_name(self.release.app(), step.slot));
            let has_it = |listed: &Value| {
                listed["Names"][0] == name && course.live.iter().all(|own| listed["Id"] != own.id())
            };
            if items(&self.holdings[step.host].listed).iter().any(has_it) {
                return Err(Error::new(format!(
                    "{} already has a container named {}",
                    self.host_name(step.host),
                    &name[1..]
                ))
                .hint("remove or rename one of the two"));
            }
        }
        Ok(course)
    }

    fn fit(&self, service: &Service, container: &Container) -> Fit {
        let hash = service.hash(
            &self.release.hosts[container.host].platform(),
            self.is_meshed(service),
        );
        let joined = ["NetworkMode", "PidMode", "IpcMode"]
            .into_iter()
            .filter_map(|mode| {
                text(&container.body["HostConfig"][mode]).strip_prefix("container:")
            });
        let exists = |id: &str| {
            items(&self.holdings[container.host].listed)
                .iter()
                .any(|listed| listed["Id"] == id)
        };
        let has_lost_companion =
            !service.companions().is_empty() && joined.clone().any(|id| !exists(id));
        let adjustments = differences::adjustments(service, container, self.release.app());
        if container.label(HASH) != hash.to_string()
            || has_lost_companion
            || !service.networks().all(|network| container.is_on(network))
            || adjustments.iter().any(differences::lifts_a_limit)
        {
            Fit::Outdated
        } else if adjustments.is_empty() {
            Fit::Exact
        } else {
            Fit::Adjustable
        }
    }

    fn is_meshed(&self, service: &Service) -> bool {
        service.networks().any(|network| self.has_overlay(network))
    }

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
        let (displaces, hand_over): (Vec<_>, Vec<_>) = self
            .in_the_way_of(course)
            .into_iter()
            .partition(|id| self.is_retired(id));
        after.extend(hand_over);

        let finding = self.gap(course).map_or(Finding::Same, |gap| {
            let upstreams = ingress
                .iter()
                .map(|host| self.upstreams(host, course))
                .collect();
            let routed = ingress
                .iter()
                .flat_map(|host| host.config.upstreams.values())
                .filter(|upstream| upstream.service == service.name());
            let rollout = Rollout {
                service: service.clone(),
                live: course.live.clone(),
                steps: course.steps.clone(),
                upstreams,
                routed: routed
                    .map(|upstream| upstream.port)
                    .collect::<HashSet<_>>()
                    .into_iter()
                    .collect(),
                meshed: service
                    .networks()
                    .filter(|network| self.has_overlay(network))
                    .cloned()
                    .collect(),
            };
            let operations: Vec<Operation> = course
                .steps
                .iter()
                .map(|step| self.operation(course, step))
                .collect();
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
        let elsewhere = || {
            course
                .live
                .is_empty()
                .then(|| self.data_under_another_name(&course.service))
                .flatten()
        };
        match course
            .placed
            .strands
            .clone()
            .or_else(|| differences::other_data(course))
            .or_else(elsewhere)
        {
            Some(reason) if course.creates() => Some(Gap::OtherData {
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

    /// Under a new project name, the volumes would be new and empty.
    fn data_under_another_name(&self, service: &Service) -> Option<String> {
        let folder = self
            .release
            .settings
            .circumstances
            .folder
            .to_str()
            .filter(|folder| !folder.is_empty())?;
        let is_twin = |listed: &&Value| {
            let labels = &listed["Labels"];
            let has_data = items(&listed["Mounts"]).iter().any(|mount| {
                mount["RW"] == true
                    && (mount["Type"] == "volume" || is_data_path(text(&mount["Source"])))
            });
            labels[crate::container::FOLDER] == folder
                && labels[SERVICE_LABEL] == service.name()
                && labels[PROJECT] != self.release.app()
                && has_data
        };
        let twin = self
            .holdings
            .iter()
            .flat_map(|holdings| items(&holdings.listed))
            .find(is_twin)?;
        let project = text(&twin["Labels"][PROJECT]);
        Some(format!(
            "Compose runs this folder as the project {project}, which has the data; --app {project} adopts it"
        ))
    }

    /// The other services whose containers hold a port that this one needs, and the retired ones
    /// that write to its volumes.
    fn in_the_way_of(&self, course: &Course) -> Vec<ObjectId> {
        let (service, ports) = (&course.service, course.service.host_ports());
        let is_in_the_way = |other: &&Container| {
            let holds_port = other
                .host_ports()
                .iter()
                .any(|held| ports.iter().any(|port| port.clashes_with(held)));
            let is_ours = |mount: &Value| {
                mount["RW"] == true
                    && service.written().any(|own| {
                        own["source"] == mount["Name"] || own["source"] == mount["Source"]
                    })
            };
            let shares_data = self.is_retired(&compose::id(SERVICE, other.service()))
                && other.mounts().iter().any(is_ours);
            other.service() != service.name()
                && other.status() == "running"
                && (holds_port || shares_data)
        };
        let hosts = course
            .steps
            .iter()
            .filter(|step| step.kind.creates())
            .map(|step| &self.holdings[step.host]);
        let ids: std::collections::BTreeSet<_> = hosts
            .flat_map(|holdings| holdings.replicas.iter().filter(is_in_the_way))
            .map(|other| compose::id(SERVICE, other.service()))
            .collect();
        ids.into_iter().collect()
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

/// A service that is joined to another, or depends on it with `restart`, is replaced along with it.
fn follow_the_replaced(courses: &mut [Course]) {
    loop {
        let replaced: Vec<String> = courses
            .iter()
            .filter(|course| course.creates() && !course.live.is_empty())
            .map(|course| course.service.name().to_owned())
            .collect();
        let follows = |course: &&mut Course| {
            let is_tied = |name: &String| {
                course.service.companions().contains(&name.as_str())
                    || course.service.spec()["depends_on"][name]["restart"] == true
            };
            course
                .replicas
                .iter()
                .any(|replica| replica.fit != Fit::Outdated)
                && replaced.iter().any(is_tied)
        };
        let Some(course) = courses.iter_mut().find(follows) else {
            return;
        };
        for replica in &mut course.replicas {
            replica.fit = Fit::Outdated;
        }
        course.steps = operation::steps(&course.replicas, &course.placed.replicas);
    }
}

fn reason_to_stop_first(service: &Service, old: &Container) -> Option<String> {
    let ports = service.host_ports();
    let shares_a_network = ["host", "container:"]
        .iter()
        .any(|mode| text(&old.body["HostConfig"]["NetworkMode"]).starts_with(mode));
    let writes = (service.replicas().is_none_or(|count| count == 1)
        && service.written().next().is_some())
        || old.anonymous_volumes().next().is_some();
    if let Some(port) = old
        .host_ports()
        .iter()
        .find(|held| ports.iter().any(|port| port.clashes_with(held)))
    {
        return Some(format!(
            "port {port} is closed until the new container is up; publish it through x-ports to avoid the gap"
        ));
    }
    let reason = match service.asked_order() {
        _ if service.has_fixed_address() => "it has a fixed address",
        Some(Kind::ReplaceStartFirst) => return None,
        Some(_) => "the file asks for it",
        None if shares_a_network => "it has no network of its own",
        None if writes => "two containers must not write to the same data",
        None => return None,
    };
    Some(format!("stops first, because {reason}"))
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

fn own_data(service: &Service) -> String {
    format!("the data of {}", service.name())
}

/// A container and its unfinished successor are one replica.
fn slots_on(live: &[Container], host: usize) -> usize {
    live.iter()
        .filter(|container| container.host == host)
        .map(|container| container.label(SLOT))
        .collect::<HashSet<_>>()
        .len()
}
