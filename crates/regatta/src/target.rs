//! Decides whether a command is about a cluster or about Docker hosts, and opens the release there.

use std::path::Path;

use regatta_core::driver::Driver;
use regatta_core::error::Category;
use regatta_core::ignore::Ignore;
use regatta_core::{Error, Result};
use regatta_docker::Tags;
use regatta_kube::{Context, Opening};
use regatta_source::compose::Files;

use crate::arguments::Release;
use crate::invocation::{Invocation, Source};

pub enum Target {
    Cluster,
    /// With the Compose project that was named, or that is in the current folder.
    Hosts(Option<Files>),
}

impl Target {
    pub fn of(release: &Release, path: Option<&Path>) -> Result<Self> {
        let names_hosts = !release.docker.host.is_empty();
        match (path, Files::find(path.unwrap_or(Path::new(".")))) {
            (Some(_), Some(_)) if release.names_cluster() => {
                let hint =
                    "leave out -n, --context and --kubeconfig, or name the folder of the manifests";
                Err(
                    Error::usage("this is a Compose project, which runs on Docker hosts")
                        .hint(hint),
                )
            }
            (Some(path), None) if names_hosts => {
                let error = Error::usage(format!("there is no Compose file at {}", path.display()));
                Err(error.hint("--host needs a Compose file, or a folder with a compose.yaml"))
            }
            (Some(_), None) => Ok(Self::Cluster),
            (None, _) if release.names_cluster() => Ok(Self::Cluster),
            (None, None) if !names_hosts && Context::is_configured() => Ok(Self::Cluster),
            (_, files) => Ok(Self::Hosts(files)),
        }
    }
}

impl Invocation {
    pub async fn open(
        &self,
        release: &Release,
        path: &Path,
        ignore: &[Ignore],
        opening: Opening,
    ) -> Result<(Box<dyn Driver>, Source)> {
        let Target::Hosts(files) = Target::of(release, Some(path))? else {
            let (driver, source) = self
                .open_cluster(release, Some(path), ignore, opening)
                .await?;
            return Ok((Box::new(driver), source));
        };
        if !ignore.is_empty() {
            return Err(Error::usage("--ignore is for Kubernetes objects")
                .hint("leave it out for a Compose file"));
        }
        let tags = match opening {
            Opening::Apply if release.docker.pull => Tags::Move,
            Opening::Apply => Tags::AsDeclared,
            Opening::Read | Opening::Change => Tags::Stay,
        };
        let (driver, source) = Box::pin(self.open_hosts(release, files, tags)).await?;
        Ok((Box::new(driver), source))
    }

    /// For a command that works from the record. A source only tells where that is.
    ///
    /// With `--app` alone the kind of target is a guess, so the other kind is looked at too. A
    /// change does not follow it there: a repeated `destroy` would go on to a namesake.
    pub async fn open_record(
        &self,
        release: &Release,
        path: Option<&Path>,
        opening: Opening,
    ) -> Result<Box<dyn Driver>> {
        let target = Target::of(release, path)?;
        let (other, flag) = match target {
            Target::Cluster => (Target::Hosts(None), "--host URL"),
            Target::Hosts(_) => (Target::Cluster, "--context NAME"),
        };
        let likely = self.open_record_on(target, release, path, opening).await;
        let is_a_guess = path.is_none()
            && release.app.is_some()
            && !release.names_cluster()
            && release.docker.host.is_empty();
        if !is_a_guess
            || likely
                .as_ref()
                .is_err_and(|error| error.is(Category::Usage))
            || has_record(&likely).await
        {
            return likely;
        }
        let address = self.address();
        let elsewhere = self
            .open_record_on(other, release, None, Opening::Read)
            .await;
        if !has_record(&elsewhere).await {
            if let Some(address) = address {
                self.remember(address);
            }
            return likely;
        }
        let driver = elsewhere?;
        if opening == Opening::Read {
            return Ok(driver);
        }
        let address = driver.address();
        let error = Error::usage(format!(
            "the release {} is {}",
            address.app,
            address.whereabouts()
        ));
        Err(error.hint(format!("pass {flag} to say that it is meant")))
    }

    async fn open_record_on(
        &self,
        target: Target,
        release: &Release,
        path: Option<&Path>,
        opening: Opening,
    ) -> Result<Box<dyn Driver>> {
        let Target::Hosts(files) = target else {
            let path = path.filter(|_| release.namespace.is_none());
            let (driver, source) = Box::pin(self.open_cluster(release, path, &[], opening)).await?;
            return source.vouch(Ok(Box::new(driver)));
        };
        let mut release = release.clone();
        if let Some(files) = files.filter(|_| release.app.is_none()) {
            release.app = Some(self.project_name(&release, files).await?);
        }
        Ok(Box::new(
            Box::pin(self.open_hosts(&release, None, Tags::Stay))
                .await?
                .0,
        ))
    }
}

async fn has_record(opened: &Result<Box<dyn Driver>>) -> bool {
    let Ok(driver) = opened else { return false };
    !matches!(driver.read_record().await, Ok(None))
}
