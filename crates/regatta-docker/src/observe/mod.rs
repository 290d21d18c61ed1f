//! Compares the hosts with the desired state, and works out the operations that close the gap.

mod course;
mod data;
mod differences;
mod images;
mod ingress;
mod placing;
mod resources;
mod retired;
mod services;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::try_join_all;
use regatta_core::compose::{self, API_VERSION, SERVICE, VOLUME};
use regatta_core::desired::Desired;
use regatta_core::digest::Digest;
use regatta_core::mask::Mask;
use regatta_core::object::{Object, ObjectId, items, text};
use regatta_core::order::{Edge, Until};
use regatta_core::origin::Origin;
use regatta_core::plan::Payload;
use regatta_core::record::{Entry, Role};
use regatta_core::survey::{Finding, Gap, Observation, Pending, Survey, Trial};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use self::images::Need;
use crate::container::{self, Container};
use crate::engine::Request;
use crate::host::Host;
use crate::release::Release;
use crate::service::Service;
use crate::swarm::Mesh;
use crate::task::Task;
use crate::{keys, proxy};

/// What one host has.
struct Holdings {
    /// Every container, in the engine's short form.
    listed: Value,
    replicas: Vec<Container>,
    networks: HashMap<String, Value>,
    /// Only those that the release names.
    volumes: HashMap<String, Value>,
    proxy: Option<proxy::Live>,
}

struct Observer<'a> {
    release: &'a Release,
    desired: &'a Desired,
    recorded: &'a [Entry],
    /// What the record lists and the source does not.
    undeclared: HashSet<&'a ObjectId>,
    /// By their handles, the objects as they were last written.
    written: HashMap<String, Object>,
    holdings: Vec<Holdings>,
    mesh: Mesh,
    services: Vec<Service>,
}

pub async fn survey(release: &Release, desired: &Desired, recorded: &[Entry]) -> Result<Survey> {
    let observer = Observer::new(release, desired, recorded).await?;
    let mut survey = Survey {
        mask: Mask::of(desired),
        ..Survey::default()
    };
    for service in observer.written.values() {
        survey.mask.learn_service(service.body());
    }
    let api = release
        .hosts
        .iter()
        .map(|host| host.engine.api())
        .min()
        .unwrap_or(0);
    let checks = desired
        .objects
        .iter()
        .filter_map(|object| Some(object.blame(keys::check(object, api).err()?)));
    let mut errors: Vec<Error> = checks.collect();
    let courses = observer.courses(&mut survey.notes, &mut errors).await?;
    for course in &courses {
        let (service, replicas) = (&course.service.object, &course.placed.replicas);
        for (host, _) in (release.hosts.iter().zip(replicas)).filter(|(_, count)| **count > 0) {
            let checked = keys::check_limits(service, host);
            errors.extend(checked.err().map(|error| service.blame(error)));
        }
    }
    let ingress = observer.ingress(&courses, &mut errors).await?;
    let mut needs: Vec<Need> = courses
        .iter()
        .flat_map(|course| observer.needs(course))
        .collect();
    needs.extend(ingress.iter().filter_map(ingress::Ingress::need));

    let swarm = observer.swarm()?;
    let mut first = observer.images(needs, &mut errors).await?;
    first.extend(observer.resources(&courses, swarm.as_ref()));
    first.splice(0..0, swarm);
    Error::all(errors).map_err(|error| error.masked(&survey.mask))?;

    // Whatever can fail without a container being touched comes before every service.
    let for_trials = pending_ids(&first);
    for host in &ingress {
        first.extend(observer.trial(host, &for_trials)?);
    }
    let mut prepared = pending_ids(&first);
    let (mut proxies, mut routes) = (Vec::new(), Vec::new());
    for host in &ingress {
        let started = observer.proxy(host, &prepared)?;
        routes.extend(observer.routes(host, &courses, started.as_ref())?);
        proxies.extend(started.map(|proxy| (proxy, host.waits_for_ports())));
    }
    prepared.extend(
        proxies
            .iter()
            .filter(|(_, is_late)| !is_late)
            .map(|(proxy, _)| proxy.entry.id.clone()),
    );
    let services: Vec<_> = courses
        .iter()
        .map(|course| observer.service(course, &ingress, &prepared))
        .collect();

    observer.remember_homes(&courses);
    survey.retired = observer.retired();
    survey.declared = first
        .into_iter()
        .chain(proxies.into_iter().map(|(proxy, _)| proxy))
        .chain(services)
        .chain(routes)
        .collect();
    Ok(survey)
}

impl Holdings {
    async fn read(host: &Host, at: usize, app: &str, volumes: &[&str]) -> Result<Self> {
        let engine = &host.engine;
        let containers = async {
            let listed = container::list(engine).await?;
            Ok((Container::replicas(engine, at, &listed, app).await?, listed))
        };
        let volume = async |name: &&str| {
            Ok::<_, Error>(
                engine
                    .find(Request::get(&["volumes", name]))
                    .await?
                    .map(|reply| reply.json()),
            )
        };
        let networks = engine.json(Request::get(&["networks"]));
        let ((replicas, listed), networks, volumes, proxy) = futures::try_join!(
            containers,
            networks,
            try_join_all(volumes.iter().map(volume)),
            proxy::Live::observe(engine, at, app)
        )?;
        let by_name = |thing: Value| (text(&thing["Name"]).to_owned(), thing);
        let networks = items(&networks).iter().cloned().map(by_name).collect();
        Ok(Self {
            listed,
            replicas,
            networks,
            volumes: volumes.into_iter().flatten().map(by_name).collect(),
            proxy,
        })
    }
}

impl<'a> Observer<'a> {
    async fn new(
        release: &'a Release,
        desired: &'a Desired,
        recorded: &'a [Entry],
    ) -> Result<Self> {
        let ids = desired
            .objects
            .iter()
            .map(|object| &object.id)
            .chain(recorded.iter().map(|entry| &entry.id));
        let mut volumes: Vec<&str> = ids
            .filter(|id| id.kind == VOLUME)
            .map(|id| id.name.as_str())
            .collect();
        volumes.sort_unstable();
        volumes.dedup();
        let reads = release
            .hosts
            .iter()
            .enumerate()
            .map(|(at, host)| Holdings::read(host, at, release.app(), &volumes));
        let is_first = !release.has_observed.swap(true, Ordering::Relaxed);
        let mesh = Mesh::observe(&release.hosts, release.settings.allow_swarm, is_first);
        let (holdings, written, mesh) =
            futures::try_join!(try_join_all(reads), release.written(recorded), mesh)?;

        let declared = || {
            desired
                .objects
                .iter()
                .filter(|object| object.id.kind == SERVICE)
        };
        let service = |object: &Arc<Object>| {
            let waits_for_it = |other: &Arc<Object>| {
                other.body()["depends_on"][&object.id.name]["condition"]
                    == "service_completed_successfully"
            };
            Service {
                object: Arc::clone(object),
                must_complete: declared().any(waits_for_it),
            }
        };
        let mut undeclared: HashSet<_> = recorded.iter().map(|entry| &entry.id).collect();
        for object in &desired.objects {
            undeclared.remove(&object.id);
        }
        Ok(Self {
            release,
            desired,
            recorded,
            undeclared,
            written,
            holdings,
            mesh,
            services: declared().map(service).collect(),
        })
    }

    fn replicas_of(&self, service: &str) -> Vec<Container> {
        let all = self.holdings.iter().flat_map(|holdings| &holdings.replicas);
        all.filter(|container| container.service() == service)
            .cloned()
            .collect()
    }

    fn host_name(&self, host: usize) -> &str {
        self.release.hosts[host].name()
    }

    fn host_names(&self, hosts: impl IntoIterator<Item = usize>) -> String {
        hosts
            .into_iter()
            .map(|host| self.host_name(host))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn swarm(&self) -> Result<Option<Observation>> {
        let Mesh::Planned(manager) = self.mesh else {
            return Ok(None);
        };
        let note = format!(
            "turns on Docker's swarm mode on {}, for its overlay networks",
            self.host_names(0..self.holdings.len())
        );
        let pending = Pending {
            notes: vec![note],
            ..pending(Gap::Missing, Task::Swarm { manager })
        };
        chore("Swarm", self.host_name(manager), json!({}), pending, &[]).map(Some)
    }
}

fn pending(gap: Gap, task: impl std::any::Any + Send + Sync) -> Pending {
    Pending {
        gap,
        trial: Trial::Passed,
        basis: Digest::of(&Value::Null),
        displaces: Vec::new(),
        notes: Vec::new(),
        operations: Vec::new(),
        payload: Payload::new(task),
    }
}

/// For a change that a note describes.
fn no_field() -> Gap {
    Gap::Differs {
        divergences: Vec::new(),
        adopted: false,
    }
}

fn observation(object: &Arc<Object>, finding: Finding, after: &[ObjectId]) -> Observation {
    Observation {
        object: Arc::clone(object),
        entry: Entry::of(object, Role::Object),
        finding,
        after: after
            .iter()
            .map(|id| Edge {
                after: id.clone(),
                until: Until::Written,
            })
            .collect(),
        additions: Vec::new(),
        is_chore: false,
    }
}

/// A change that the release needs and that no file declares.
fn chore(
    kind: &str,
    name: &str,
    mut body: Value,
    pending: Pending,
    after: &[ObjectId],
) -> Result<Observation> {
    (body["apiVersion"], body["kind"], body["metadata"]) =
        (API_VERSION.into(), kind.into(), json!({"name": "chore"}));
    let mut object = Object::new(body, Origin::named(name))?;
    object.id = compose::id(kind, name);
    Ok(Observation {
        is_chore: true,
        ..observation(
            &Arc::new(object),
            Finding::Pending(Box::new(pending)),
            after,
        )
    })
}

fn pending_ids(observations: &[Observation]) -> Vec<ObjectId> {
    let changing = observations
        .iter()
        .filter(|seen| !matches!(seen.finding, Finding::Same));
    changing.map(|seen| seen.entry.id.clone()).collect()
}
