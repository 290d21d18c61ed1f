//! Compares each service with its containers, and says what is to become of them.

use futures::future::try_join_all;
use regatta_core::compose::{self, SERVICE};
use regatta_core::diff::Difference;
use regatta_core::object::{items, text};
use regatta_core::operation::{self, Condition, Fit, Kind, Replica, Step};
use regatta_core::placement::Placed;
use regatta_core::{Error, Result};

use super::{Observer, differences};
use crate::container::{Container, HASH, MODE};
use crate::service::Service;
use crate::swarm::Mesh;

const WITHOUT_A_SWARM: &str = "services reach each other only on their own host, \
    so those that share a network stay on one; --allow-swarm lifts that";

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
    pub fn creates(&self) -> bool {
        self.steps.iter().any(|step| step.kind.creates())
    }

    /// The hook runs for a new version, and not for one more replica of the old one.
    fn add_hook(&mut self, is_as_written: bool) {
        let is_outdated = |replica: &Replica| replica.fit == Fit::Outdated;
        let is_new_version =
            (self.replicas.is_empty() && !is_as_written) || self.replicas.iter().any(is_outdated);
        if is_new_version
            && self.service.spec().get("x-pre_deploy").is_some()
            && let Some(&first) = self.steps.iter().find(|step| step.kind.creates())
        {
            let hook = Step {
                kind: Kind::PreDeploy,
                replica: None,
                ..first
            };
            self.steps.insert(0, hook);
        }
    }
}

impl Observer<'_> {
    /// A service that has no course has an error instead.
    pub(super) async fn courses(
        &self,
        notes: &mut Vec<String>,
        errors: &mut Vec<Error>,
    ) -> Result<Vec<Course>> {
        let placements = self.place()?;
        let compare = self.services.iter().map(async |service| {
            let (live, ending) = (self.replicas_of(service.name()), service.ending());
            (self.release.endings()).insert(service.name().to_owned(), ending);
            let conditions = live.iter().map(|container| {
                container.condition(&self.release.hosts[container.host].engine, ending)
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
            let object = &course.service.object;
            let before = self.written.get(&object.id.handle());
            course.add_hook(before.is_some_and(|before| before.digest() == object.digest()));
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
            notes.push(WITHOUT_A_SWARM.to_owned());
        }
        Ok(courses)
    }

    fn course(
        &self,
        service: &Service,
        placed: Placed,
        live: Vec<Container>,
        conditions: &[Condition],
    ) -> Result<Course> {
        let mode = service.mode();
        if let Some(old) = live
            .iter()
            .map(|container| container.label(MODE))
            .find(|old| !old.is_empty() && *old != mode)
        {
            let error = Error::new(format!("it is {old}, and a service's mode cannot change"));
            return Err(error.hint(
                "give the service another name, or remove it in one apply and add it in the next",
            ));
        }
        for container in live
            .iter()
            .filter(|container| container.anonymous_volumes().next().is_some())
        {
            self.release
                .remember_volumes(service.name(), container.slot(), container);
        }
        let replica = |(container, &condition): (&Container, &Condition)| {
            let (slot, fit) = (container.slot(), self.fit(service, container));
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
            let error = Error::new(
                "it asks for start-first, \
                 but the new container needs the old one's host port or address",
            );
            return Err(error.hint("publish through x-ports instead, or remove the `order`"));
        }
        self.check_names(&course).map(|()| course)
    }

    /// A retired service gives up its container's name in time.
    fn check_names(&self, course: &Course) -> Result<()> {
        let staying = |step: &&Step| ![Kind::Stop, Kind::Remove].contains(&step.kind);
        for step in course.steps.iter().filter(staying) {
            let name = course.service.container_name(self.release.app(), step.slot);
            let holdings = &self.holdings[step.host];
            let is_taken = items(&holdings.listed)
                .iter()
                .any(|listed| listed["Names"][0] == format!("/{name}"));
            let yields_it = |holder: &Container| {
                holder.name() == name
                    && (holder.service() == course.service.name()
                        || self.is_retired(&compose::id(SERVICE, holder.service())))
            };
            if is_taken && !holdings.replicas.iter().any(yields_it) {
                let host = self.host_name(step.host);
                let error = Error::new(format!("{host} already has a container named {name}"));
                return Err(error.hint("remove or rename one of the two"));
            }
        }
        Ok(())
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
        // Docker 20.10 cannot rename a container that is on an overlay network.
        let is_a_rename = |adjustment: &Difference| adjustment.path.starts_with(&["Name"]);
        if container.label(HASH) != hash.to_string()
            || has_lost_companion
            || !service.networks().all(|network| container.is_on(network))
            || adjustments.iter().any(differences::lifts_a_limit)
            || (self.is_meshed(service) && adjustments.iter().any(is_a_rename))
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
}

/// A service that is joined to another, or depends on it with `restart`, is replaced along with it.
fn follow_the_replaced(courses: &mut [Course]) {
    loop {
        // A container that is started again gets new namespaces too.
        let is_renewed = |course: &&Course| {
            !course.live.is_empty()
                && (course.creates() || course.steps.iter().any(|step| step.kind == Kind::Start))
        };
        let replaced: Vec<String> = courses
            .iter()
            .filter(is_renewed)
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

pub fn reason_to_stop_first(service: &Service, old: &Container) -> Option<String> {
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
            "port {port} is closed until the new container is up; \
             publish it through x-ports to avoid the gap"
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
