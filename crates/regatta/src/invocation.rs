//! Turns arguments into a release to work on: reads the source, connects, and finds the record.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use futures::future::OptionFuture;
use regatta_core::desired::Desired;
use regatta_core::driver::Driver;
use regatta_core::health::{Rule, Rules};
use regatta_core::ignore::Ignore;
use regatta_core::origin::Place;
use regatta_core::plan::Address;
use regatta_core::{Error, Result};
use regatta_engine::{CancellationToken, Engine, Prepared};
use regatta_kube::{Cluster, Context, Opening, Release, Settings, dns_label};
use regatta_source::manifests::{self, Manifests, STANDARD_INPUT};

use crate::arguments::{self, Output};
use crate::progress::Progress;
use crate::terminal;

/// One run of the program.
pub struct Invocation {
    pub output: Output,
    pub cancel: CancellationToken,
    progress: Progress,
    actor: String,
    /// As far as it is known, for the JSON of a failure.
    address: Mutex<Option<Address>>,
    input_is_source: OnceLock<()>,
}

#[derive(Default)]
pub struct Source {
    pub desired: Arc<Desired>,
    pub notes: Vec<String>,
    /// What could not be read. It is reported together with what the cluster finds in the rest.
    pub errors: Vec<Error>,
}

impl Invocation {
    pub fn new(output: Output) -> Self {
        let user = ["USER", "LOGNAME"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok());
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        Self {
            output,
            cancel: CancellationToken::new(),
            progress: Progress::default(),
            actor: user.map_or(host.clone(), |user| format!("{user}@{host}")),
            address: Mutex::default(),
            input_is_source: OnceLock::new(),
        }
    }

    pub fn engine<'a>(&'a self, driver: &'a dyn Driver) -> Engine<'a> {
        Engine {
            driver,
            reporter: &self.progress,
            actor: &self.actor,
            cancel: &self.cancel,
        }
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn address(&self) -> Option<Address> {
        self.address.lock().ok()?.clone()
    }

    pub fn has_person(&self) -> bool {
        terminal::has_person(self.input_is_source.get().is_some())
    }

    /// For work that writes nothing, and so can be dropped at any point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let finished = self.cancel.run_until_cancelled(Box::pin(work)).await;
        finished.unwrap_or_else(|| Err(Error::new("interrupted; nothing was changed")))
    }

    /// Without a `path`, the source is empty.
    pub async fn open_cluster(
        &self,
        release: &arguments::Release,
        path: Option<&Path>,
        ignore: &[Ignore],
        opening: Opening,
    ) -> Result<(Release, Source)> {
        if path == Some(Path::new(STANDARD_INPUT)) {
            self.input_is_source.get_or_init(|| ());
        }
        let app = self.app(release).await?;
        dns_label(&app).map_err(|hint| {
            Error::usage(format!("`{app}` cannot name an app on a cluster")).hint(hint)
        })?;
        let settings = Settings {
            people: release.people.clone(),
            health_rules: health_rules(release.health_rules.as_deref())?,
        };
        let reading = async { OptionFuture::from(path.map(read)).await.transpose() };
        let (manifests, cluster) = futures::join!(reading, self.connect(&app, release));
        let Manifests {
            objects,
            mut errors,
            notes,
        } = manifests?.unwrap_or_default();

        let located = async {
            let cluster = cluster?;
            let home = match cluster.home(release.namespace.as_deref(), &objects)? {
                Some(home) if release.namespace_is_implied => home.implied(),
                Some(home) => {
                    cluster.check_is_not_elsewhere(&app, &home).await?;
                    home
                }
                // The namespace may be named by just the files that could not be read.
                None if !errors.is_empty() => cluster.find_home(&app, Opening::Read).await?,
                None => cluster.find_home(&app, opening).await?,
            };
            Ok((cluster, home))
        };
        let (cluster, home) = located.await.map_err(|error| with(&errors, error))?;
        let scopes = cluster.scopes(&objects);
        let desired = Arc::new(Desired::place(
            objects,
            ignore.to_vec(),
            &scopes,
            &home.namespace,
            &mut errors,
        ));
        let driver = cluster.release(&app, home, settings);
        self.remember(driver.address().clone());
        Ok((
            driver,
            Source {
                desired,
                notes,
                errors,
            },
        ))
    }

    pub async fn connect(&self, app: &str, release: &arguments::Release) -> Result<Arc<Cluster>> {
        let context = Context::select(
            release.kubeconfig.as_deref(),
            &release.context,
            release.preferred_context.as_deref(),
        )
        .await?;
        let namespace = release.namespace.clone().unwrap_or_default();
        self.remember(Address {
            app: app.to_owned(),
            target: context.name.clone(),
            namespace,
        });
        Cluster::connect(context).await
    }

    /// A name is never guessed from a folder: two projects would prune each other's objects.
    pub async fn app(&self, release: &arguments::Release) -> Result<String> {
        if let Some(app) = &release.app {
            return Ok(app.clone());
        }
        if !self.has_person() {
            return Err(Error::usage("the app has no name")
                .hint("pass --app NAME, the same one on every run"));
        }
        let answer = terminal::ask("Name of the app (pass --app to skip this): ").await?;
        arguments::app_name(&answer).map_err(|hint| {
            Error::usage(format!("`{answer}` cannot be the name of an app")).hint(hint)
        })
    }

    pub fn remember(&self, address: Address) {
        if let Ok(mut known) = self.address.lock() {
            *known = Some(address);
        }
    }
}

impl Source {
    /// Adds what reading the source gave to what planning it gave.
    pub fn complete(&self, planned: Result<Prepared>) -> Result<Prepared> {
        let mut prepared = self.vouch(planned)?;
        if self.desired.objects.is_empty()
            && prepared.plan.inventory.is_empty()
            && prepared.record().is_none()
        {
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

pub fn here_unless(path: Option<PathBuf>) -> PathBuf {
    path.unwrap_or_else(|| ".".into())
}

/// Reads on a thread of its own, beside the connection being made.
pub async fn read(path: &Path) -> Result<Manifests> {
    let path = path.to_owned();
    blocking(move || manifests::read(&path)).await
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(Error::new(format!("reading failed: {error}"))))
}

pub fn health_rules(file: Option<&Path>) -> Result<Rules> {
    let Some(file) = file else {
        return Ok(Rules::default());
    };
    let mut rules = Vec::new();
    let mut place = Place::new(file.display().to_string(), None);
    for document in manifests::documents(file, &mut Vec::new())? {
        place = document.origin.place().clone();
        let read = serde_json::from_value::<Vec<Rule>>(document.value);
        rules.extend(read.map_err(|error| {
            Error::new(format!("this is no list of health rules: {error}")).at(&place)
        })?);
    }
    Rules::with(rules).map_err(|error| {
        Error::new(error.to_string()).at(&Place {
            line: None,
            ..place
        })
    })
}
