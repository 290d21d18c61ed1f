//! Opens releases: connects to each target once, renders the source for it, and picks the driver.

mod chart;
mod cluster;
mod connections;
mod hosts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use regatta_core::desired::{Desired, Provenance};
use regatta_core::driver::Driver;
use regatta_core::plan::Address;
use regatta_core::record::Record;
use regatta_core::target::{Access, Target};
use regatta_core::{Error, Result};
use regatta_engine::Prepared;
use regatta_kube::{Cluster, Foreseen, Opening};
use regatta_source::project::Vars;
use regatta_source::recipe::Recipe;
use regatta_source::render::Renderer;
use tokio::sync::OnceCell;

pub use self::chart::with_fetched_secrets;
pub use self::connections::Connections;
pub use self::hosts::endpoints;
use crate::{Fleet, Key, blocking};

/// Enough that a few dead clusters hold nothing up, and few enough to keep memory flat.
pub const TARGETS_AT_ONCE: usize = 48;
/// Each takes about 100 kB while it is being planned.
const RELEASES_AT_ONCE: usize = 1_000;

/// What has been read and rendered. It never looks at a file twice, so it serves one run.
#[derive(Default)]
pub struct Sources {
    pub(crate) renderer: Renderer,
    composed: hosts::Composed,
    stored: chart::StoredRenders,
}

pub struct Opened {
    pub driver: Box<dyn Driver>,
    /// Empty if only the record was asked for.
    pub source: Source,
    /// While this lives, other releases find the connection.
    _connection: Option<Arc<Cluster>>,
}

#[derive(Default)]
pub struct Source {
    pub desired: Arc<Desired>,
    pub notes: Vec<String>,
    /// What could not be read. It is reported together with what the cluster finds in the rest.
    pub errors: Vec<Error>,
    pub timeout: Option<Duration>,
    pub corrects_drift: bool,
}

/// What a release is opened with.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub opening: Opening,
    pub vars: &'a Vars,
    pub foreseen: &'a [Foreseen],
}

/// Work on one target. Its releases read together until it is dropped.
pub struct Visit<'a> {
    pub fleet: &'a Fleet,
    pub target: usize,
    /// None if each release reads for itself.
    sharers: Option<Vec<String>>,
    /// The connection, and this visit's view of it.
    cluster: OnceCell<Result<(Arc<Cluster>, Arc<Cluster>)>>,
}

impl Fleet {
    /// A driver for a record that is no app's, such as that of a workflow.
    pub async fn open_named(&self, target: usize, name: &str, namespace: &str) -> Result<Opened> {
        let address = Address {
            app: name.to_owned(),
            target: self.project.targets[target].name.clone(),
            namespace: namespace.to_owned(),
        };
        self.call_on(target).open_leftover(&address).await
    }

    /// A visit that shares nothing, and so reads the target as it is now.
    pub(crate) fn call_on(&self, target: usize) -> Visit<'_> {
        Visit {
            fleet: self,
            target,
            sharers: None,
            cluster: OnceCell::new(),
        }
    }

    /// Does `work` on many targets at once, each with its apps among `keys`. `also` adds targets
    /// that may have none. The results are in no order.
    pub(crate) async fn visit<T>(
        &self,
        keys: impl IntoIterator<Item = Key>,
        also: impl IntoIterator<Item = usize>,
        work: impl AsyncFn(&Visit<'_>, &[usize]) -> T,
    ) -> Vec<T> {
        let mut apps: BTreeMap<usize, Vec<usize>> = also
            .into_iter()
            .map(|target| (target, Vec::new()))
            .collect();
        for key in keys {
            apps.entry(key.target).or_default().push(key.app);
        }
        let visit = async |(target, mut apps): (usize, Vec<usize>)| {
            apps.sort_unstable();
            let names = apps.iter().map(|&app| self.project.apps[app].name.clone());
            let mut visit = self.call_on(target);
            visit.sharers = Some(names.collect());
            Box::pin(work(&visit, &apps)).await
        };
        let most_apps = apps.values().map(Vec::len).max().unwrap_or_default().max(1);
        let at_once = (RELEASES_AT_ONCE / most_apps).clamp(4, TARGETS_AT_ONCE);
        let visits = stream::iter(apps).map(visit);
        visits.buffer_unordered(at_once).collect().await
    }

    /// Does `work` for each of `keys`, and gives the results in their order.
    pub(crate) async fn visit_each<T>(
        &self,
        keys: &[Key],
        work: impl AsyncFn(&Visit<'_>, Key) -> T,
    ) -> Vec<T> {
        let each = async |visit: &Visit<'_>, apps: &[usize]| {
            let one = async |key| (key, Box::pin(work(visit, key)).await);
            futures::future::join_all(apps.iter().map(|&app| one(visit.key(app)))).await
        };
        let done = self.visit(keys.iter().copied(), [], each).await;
        let mut done: BTreeMap<Key, T> = done.into_iter().flatten().collect();
        keys.iter().filter_map(|key| done.remove(key)).collect()
    }
}

impl<'a> Visit<'a> {
    pub fn key(&self, app: usize) -> Key {
        let target = self.target;
        Key { target, app }
    }

    pub fn place(&self) -> &'a Target {
        &self.fleet.project.targets[self.target]
    }

    pub async fn open(&self, app: usize, inputs: Inputs<'_>) -> Result<Opened> {
        match &self.place().access {
            Access::Hosts(hosts) => Box::pin(self.open_on_hosts(app, hosts, inputs)).await,
            _ => Box::pin(self.open_on_cluster(app, inputs)).await,
        }
    }

    /// For work from the record. A source only tells where that is.
    pub async fn open_record(&self, app: usize, opening: Opening) -> Result<Opened> {
        let (fleet, place) = (self.fleet, self.place());
        let location =
            (fleet.project.apps[app].definition).location(place, &fleet.settings.vars)?;
        match &place.access {
            Access::Hosts(hosts) => {
                Box::pin(self.record_on_hosts(&location.release_name, hosts)).await
            }
            _ => Box::pin(self.record_on_cluster(app, location.namespace, opening)).await,
        }
    }

    /// A release that the project no longer has.
    pub async fn open_leftover(&self, release: &Address) -> Result<Opened> {
        match &self.place().access {
            Access::Hosts(hosts) => Box::pin(self.record_on_hosts(&release.app, hosts)).await,
            _ => Box::pin(self.leftover_on_cluster(release)).await,
        }
    }

    /// The project's records on this target, as far as they may be listed.
    pub async fn records(&self) -> Result<Vec<(Address, Record)>> {
        let Some(project) = &self.fleet.project.name else {
            return Ok(Vec::new());
        };
        let all = match &self.place().access {
            Access::Hosts(hosts) => self.records_on_hosts(hosts).await?,
            _ => self.cluster().await?.records().await?,
        };
        let ours = (all.into_iter()).filter(|(_, record)| record.project.as_ref() == Some(project));
        let address = |(namespace, record): (String, Record)| {
            let (app, target) = (record.app.clone(), self.place().name.clone());
            (
                Address {
                    app,
                    target,
                    namespace,
                },
                record,
            )
        };
        Ok(ours.map(address).collect())
    }

    /// The recipe of a release, and what its record is to say of it.
    pub async fn recipe(&self, app: usize, vars: &Vars) -> Result<(Arc<Recipe>, Provenance)> {
        let Fleet {
            project, sources, ..
        } = self.fleet;
        let (project, sources) = (Arc::clone(project), Arc::clone(sources));
        let (target, vars, settings) =
            (self.target, vars.clone(), Arc::clone(&self.fleet.settings));
        blocking(move || {
            let (definition, renderer) = (&project.apps[app].definition, &sources.renderer);
            let mut recipe = definition.recipe(&project.targets[target], &vars, renderer)?;
            if !matches!(project.targets[target].access, Access::Hosts(_)) {
                recipe.ignore.extend_from_slice(&settings.ignore);
            }
            let provenance = Provenance {
                version: definition.version(&vars, renderer)?,
                project: project.name.clone(),
                vars: definition.vars(&vars),
                chart: None,
                placement: project
                    .name
                    .as_ref()
                    .map(|_| project.targets[target].placement()),
                served: settings.served,
                commit: settings.commit.clone(),
                has_secrets: !recipe.secrets.is_empty(),
                has_former_secrets: false,
            };
            Ok((Arc::new(recipe), provenance))
        })
        .await
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Some(Ok((_, view))) = self.cluster.get() {
            view.stop_sharing();
        }
    }
}

impl Source {
    /// Adds to `desired`, which has its objects, all else that the recipe gives.
    fn new(desired: Desired, recipe: &Recipe, provenance: Provenance) -> Self {
        Self {
            desired: Arc::new(Desired {
                ignore: recipe.ignore.clone(),
                home: recipe.home.clone(),
                secrets: recipe.secrets.clone(),
                provenance,
                ..desired
            }),
            timeout: recipe.timeout,
            corrects_drift: recipe.correct_drift,
            ..Self::default()
        }
    }

    /// Adds what reading the source gave to what planning it gave.
    pub fn complete(&self, planned: Result<Prepared>) -> Result<Prepared> {
        let mut prepared = self.vouch(planned)?;
        let is_empty = self.desired.objects.is_empty() && prepared.plan.inventory.is_empty();
        // In a project, a target may get nothing of an app whose objects all come from overrides.
        if is_empty && prepared.record().is_none() && self.desired.provenance.project.is_none() {
            return Err(Error::new("the source has no objects").hint(
                "check the path; it needs services, or manifests that end in .yaml, .yml or .json",
            ));
        }
        prepared.plan.notes.extend(self.notes.iter().cloned());
        Ok(prepared)
    }

    /// `result`, unless part of the source could not be read: then all errors together.
    pub fn vouch<T>(&self, result: Result<T>) -> Result<T> {
        match result {
            Ok(value) => Error::all(self.errors.clone()).map(|()| value),
            Err(error) => Err(with(&self.errors, error)),
        }
    }
}

fn with(earlier: &[Error], error: Error) -> Error {
    Error::all(earlier.iter().cloned().chain([error.clone()]))
        .err()
        .unwrap_or(error)
}
