//! Opens a release on Docker hosts: reads the Compose project, builds, and pins its images.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use regatta_core::desired::{Desired, Scopes};
use regatta_core::record::Record;
use regatta_core::target::Hosts;
use regatta_core::{Error, Result};
use regatta_docker::{Built, Endpoint, Release, Settings, Tags};
use regatta_kube::Opening;
use regatta_source::compose::{Files, Options, Project};
use regatta_source::recipe::{self, Recipe};

use super::{Inputs, Opened, Source, Sources, Visit};
use crate::{Notice, blocking};

type Projects = HashMap<(Files, Options), Option<Arc<Project>>>;

#[derive(Default)]
pub struct Composed {
    projects: Mutex<Projects>,
    /// Builds for two targets would move one tag under each other.
    building: tokio::sync::Mutex<()>,
}

impl Sources {
    /// The project as `hosts` get it. `None` if neither it nor the options give it a name.
    pub async fn compose(
        &self,
        files: &Files,
        options: &Options,
        hosts: &Hosts,
    ) -> Result<Option<Arc<Project>>> {
        let is_remote = endpoints(hosts).await?.iter().any(|it| !it.is_local());
        self.compose_for(files, options, hosts, is_remote).await
    }

    async fn compose_for(
        &self,
        files: &Files,
        options: &Options,
        hosts: &Hosts,
        is_remote: bool,
    ) -> Result<Option<Arc<Project>>> {
        let options = Options {
            is_remote,
            domain: hosts.domain.clone(),
            ..options.clone()
        };
        let projects = || (self.composed.projects.lock()).unwrap_or_else(PoisonError::into_inner);
        let key = (files.clone(), options);
        if let Some(known) = projects().get(&key) {
            return Ok(known.clone());
        }
        let (files, options) = key.clone();
        let project = blocking(move || Project::read(files, &options))
            .await?
            .map(Arc::new);
        projects().insert(key, project.clone());
        Ok(project)
    }
}

impl Visit<'_> {
    pub async fn compose(
        &self,
        recipe: &Recipe,
        hosts: &Hosts,
        is_remote: bool,
    ) -> Result<Arc<Project>> {
        let recipe::Source::Compose(files, options) = &recipe.source else {
            return Err(Error::new("Docker hosts run only Compose projects")
                .hint("leave this target out with `where`"));
        };
        let project = self
            .fleet
            .sources
            .compose_for(files, options, hosts, is_remote);
        project
            .await?
            .ok_or_else(|| Error::usage("the app has no name"))
    }

    pub(super) async fn open_on_hosts(
        &self,
        app: usize,
        hosts: &Hosts,
        inputs: Inputs<'_>,
    ) -> Result<Opened> {
        let (recipe, provenance) = self.recipe(app, inputs.vars).await?;
        let endpoints = endpoints(hosts).await?;
        let is_remote = endpoints.iter().any(|endpoint| !endpoint.is_local());
        let project = self.compose(&recipe, hosts, is_remote).await?;
        let settings = Settings {
            circumstances: project.circumstances.clone(),
            ..self.settings(hosts)
        };
        let driver = self.connect(&project.name, endpoints, settings).await?;
        let tags = match inputs.opening {
            Opening::Apply if self.fleet.settings.pull => Tags::Move,
            Opening::Apply => Tags::AsDeclared,
            Opening::Read | Opening::Change => Tags::Stay,
        };
        let (objects, mut errors) = (
            project.manifests.objects.clone(),
            project.manifests.errors.clone(),
        );
        let built = if tags == Tags::Stay || !errors.is_empty() {
            Built::default()
        } else {
            self.build(&driver, &project, tags).await?
        };
        let objects = driver.pin(objects, &built, tags, &mut errors).await?;
        // Without the services that have errors, the others would be placed wrongly.
        Error::all(errors)?;
        let desired = Desired::place(objects, Vec::new(), &Scopes::default(), "", &mut Vec::new());
        let mut source = Source::new(desired, &recipe, provenance);
        source.notes.clone_from(&project.manifests.notes);
        Ok(opened(driver, source))
    }

    pub(super) async fn record_on_hosts(&self, app: &str, hosts: &Hosts) -> Result<Opened> {
        let driver = self.connect(app, endpoints(hosts).await?, self.settings(hosts));
        Ok(opened(driver.await?, Source::default()))
    }

    pub(super) async fn records_on_hosts(&self, hosts: &Hosts) -> Result<Vec<(String, Record)>> {
        let driver = self.connect("", endpoints(hosts).await?, Settings::default());
        let records = driver.await?.neighbours().await?;
        Ok(records.into_iter().map(|it| (String::new(), it)).collect())
    }

    /// Tries them, also if they have been down.
    pub async fn reach_hosts(&self, hosts: &Hosts) -> Result<Release> {
        Release::connect("", endpoints(hosts).await?, Settings::default()).await
    }

    async fn connect(
        &self,
        app: &str,
        endpoints: Vec<Endpoint>,
        settings: Settings,
    ) -> Result<Release> {
        let connecting = Release::connect(app, endpoints, settings);
        let driver = self
            .fleet
            .connections
            .unless_down(self.target, connecting)
            .await?;
        Ok(driver.on_target(&self.place().name))
    }

    fn settings(&self, hosts: &Hosts) -> Settings {
        let given = &self.fleet.settings;
        Settings {
            proxy_image: hosts.proxy_image.clone().or(given.proxy_image.clone()),
            allow_swarm: given.allow_swarm,
            forget: given.forget_hosts.clone(),
            ..Settings::default()
        }
    }

    async fn build(&self, driver: &Release, project: &Arc<Project>, tags: Tags) -> Result<Built> {
        let (services, images): (Vec<_>, Vec<_>) = project.built.iter().cloned().unzip();
        let mut built = Built::default();
        if services.is_empty() {
            return Ok(built);
        }
        let _alone = self.fleet.sources.composed.building.lock().await;
        let (builder, platforms) = driver.builder().await;
        for platform in platforms {
            let (mut variables, project) = (builder.variables(), Arc::clone(project));
            self.fleet.tell(Notice::Building {
                services: &services,
                platform: platform.as_deref(),
            });
            // Empty is the builder's own, whatever the shell or `.env` has.
            variables.push(("DOCKER_DEFAULT_PLATFORM", platform.unwrap_or_default()));
            blocking(move || project.build(tags == Tags::Move, &variables)).await?;
            driver.note_built(&images, &mut built).await?;
        }
        Ok(built)
    }
}

fn opened(driver: Release, source: Source) -> Opened {
    Opened {
        driver: Box::new(driver),
        source,
        _connection: None,
    }
}

pub async fn endpoints(hosts: &Hosts) -> Result<Vec<Endpoint>> {
    if hosts.urls.is_empty() {
        return Ok(vec![blocking(Endpoint::current).await?]);
    }
    let parse = |(number, host): (usize, &String)| {
        // It is not echoed, as it may hold a password.
        host.parse().map_err(|hint: String| {
            Error::usage(format!("host number {number} is not understood")).hint(hint)
        })
    };
    (1..).zip(&hosts.urls).map(parse).collect()
}
