//! Opens a release on Docker hosts: reads the Compose project, builds, and pins its images.

use std::sync::Arc;

use regatta_core::compose::Circumstances;
use regatta_core::desired::{Desired, Scopes};
use regatta_core::{Error, Result};
use regatta_docker::{Built, Endpoint, Release, Settings, Tags};
use regatta_source::compose::{Files, Options, Project};
use regatta_source::manifests::Manifests;

use crate::arguments::{self, Docker};
use crate::invocation::{Invocation, Source, blocking};
use crate::terminal;

impl Invocation {
    /// Without `files`, the source is empty. With `Tags::Stay` nothing is built.
    pub async fn open_hosts(
        &self,
        release: &arguments::Release,
        files: Option<Files>,
        tags: Tags,
    ) -> Result<(Release, Source)> {
        let endpoints = endpoints(&release.docker).await?;
        let is_remote = endpoints.iter().any(|endpoint| !endpoint.is_local());
        let project = match files {
            Some(files) => Some(self.project(release, files, is_remote).await?),
            None => None,
        };
        let app = match &project {
            Some(project) => project.name.clone(),
            None => self.app(release).await?,
        };
        self.remember(Release::address_of(&app, &endpoints));
        let Docker {
            proxy_image,
            allow_swarm,
            forget_host: forget,
            ..
        } = release.docker.clone();
        let circumstances = project
            .as_ref()
            .map_or_else(Circumstances::default, |project| {
                project.circumstances.clone()
            });
        let settings = Settings {
            proxy_image,
            allow_swarm,
            forget,
            circumstances,
        };
        let driver = Release::connect(&app, endpoints, settings).await?;
        let Some(mut project) = project else {
            return Ok((driver, Source::default()));
        };

        let Manifests {
            objects,
            mut errors,
            notes,
        } = std::mem::take(&mut project.manifests);
        let built = if tags == Tags::Stay || !errors.is_empty() {
            Built::default()
        } else {
            build(&driver, project, tags).await?
        };
        let objects = driver.pin(objects, &built, tags, &mut errors).await?;
        // Without the services that have errors, the others would be placed wrongly.
        Error::all(errors)?;
        let desired = Desired::place(objects, Vec::new(), &Scopes::default(), "", &mut Vec::new());
        let source = Source {
            desired: Arc::new(desired),
            notes,
            errors: Vec::new(),
        };
        Ok((driver, source))
    }

    pub async fn project_name(&self, release: &arguments::Release, files: Files) -> Result<String> {
        Ok(self.project(release, files, false).await?.name)
    }

    /// Asks for a name if the project has none.
    pub async fn project(
        &self,
        release: &arguments::Release,
        files: Files,
        is_remote: bool,
    ) -> Result<Project> {
        let Docker {
            profile: profiles,
            env_file: env_files,
            domain,
            ..
        } = release.docker.clone();
        let mut options = Options {
            app: release.app.clone(),
            profiles,
            env_files,
            domain,
            is_remote,
        };
        loop {
            let (files, given) = (files.clone(), options.clone());
            if let Some(project) = blocking(move || Project::read(files, &given)).await? {
                return Ok(project);
            }
            options.app = Some(self.app(release).await?);
        }
    }
}

async fn endpoints(flags: &Docker) -> Result<Vec<Endpoint>> {
    if flags.host.is_empty() {
        return Ok(vec![blocking(Endpoint::current).await?]);
    }
    let parse = |(number, host): (usize, &String)| {
        // It is not echoed, as it may hold a password.

        host.parse().map_err(|hint: String| {
            Error::usage(format!("--host number {number} is not understood")).hint(hint)
        })
    };
    (1..).zip(&flags.host).map(parse).collect()
}

async fn build(driver: &Release, project: Project, tags: Tags) -> Result<Built> {
    let (services, images): (Vec<_>, Vec<_>) = project.built.iter().cloned().unzip();
    let (mut built, project) = (Built::default(), Arc::new(project));
    if services.is_empty() {
        return Ok(built);
    }
    let (builder, platforms) = driver.builder().await;
    for platform in platforms {
        let (mut variables, project) = (builder.variables(), Arc::clone(&project));
        let target = platform
            .as_ref()
            .map(|platform| format!(" for {platform}"))
            .unwrap_or_default();
        terminal::say(&format!("building {}{target}\n", services.join(", ")));
        variables.extend(platform.map(|platform| ("DOCKER_DEFAULT_PLATFORM", platform)));
        blocking(move || project.build(tags == Tags::Move, &variables)).await?;
        driver.note_built(&images, &mut built).await?;
    }
    Ok(built)
}
