//! Pins each service to an image, and gets pinned images onto hosts.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE;
use docker_credential::DockerCredential;
use regatta_core::error::Category;
use regatta_core::object::{items, text};
use regatta_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::{Engine, Request};
use crate::host::Host;
use crate::release::Release;

/// Engines that store images differently give one image different IDs. There, this repository
/// with the pinned ID as its tag names it.
const ALIAS: &str = "regatta-pinned";
const HUB: &str = "https://index.docker.io/v1/";

/// What an image's name stood for when the revision was planned. At least one is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// `REPOSITORY@sha256:…`, by which a registry serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// Such as `linux/arm64`.
pub type Platform = String;

/// How an image gets onto a host.
#[derive(Clone, Copy)]
pub enum Delivery {
    Pull,
    /// From the host at this position, or from the builder.
    Copy(Option<usize>),
}

impl Pin {
    pub fn of(image: &Value, name: &str) -> Self {
        let digests = || items(&image["RepoDigests"]).iter().map(text);
        let digest = digests()
            .find(|digest| repository(digest) == repository(name))
            .or(digests().next());
        Self {
            id: image["Id"].as_str().map(str::to_owned),
            digest: digest.map(str::to_owned),
        }
    }

    pub fn short(&self) -> &str {
        let hash = self
            .id
            .as_ref()
            .or(self.digest.as_ref())
            .and_then(|name| name.rsplit(':').next());
        hash.and_then(|hash| hash.get(..12)).unwrap_or_default()
    }

    /// Whether both are known to stand for one image.
    pub fn is(&self, other: &Self) -> bool {
        let hash = |pin: &Self| {
            pin.digest
                .as_ref()
                .and_then(|digest| Some(digest.split_once('@')?.1.to_owned()))
        };
        (self.id.is_some() && self.id == other.id)
            || (self.digest.is_some() && hash(self) == hash(other))
    }

    /// The image's ID on this engine, if it has it.
    pub async fn locate(&self, engine: &Engine) -> Result<Option<String>> {
        for name in [self.id.clone(), self.digest.clone(), self.alias()]
            .into_iter()
            .flatten()
        {
            if let Some(image) = inspect(engine, &name).await? {
                return Ok(Some(text(&image["Id"]).to_owned()));
            }
        }
        Ok(None)
    }

    fn alias(&self) -> Option<String> {
        Some(format!("{ALIAS}:{}", self.id.as_ref()?.rsplit(':').next()?))
    }
}

pub fn platform(os: &str, architecture: &str) -> Platform {
    let architecture = match architecture {
        "x86_64" => "amd64",
        "aarch64" | "arm64/v8" => "arm64",
        "armv7l" | "arm/v7" => "arm",
        other => other,
    };
    format!("{os}/{architecture}")
}

pub fn platform_of(image: &Value) -> Platform {
    platform(text(&image["Os"]), text(&image["Architecture"]))
}

/// The name without its tag or digest.
pub fn repository(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    name.rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(name, |(repository, _)| repository)
}

pub async fn inspect(engine: &Engine, name: &str) -> Result<Option<Value>> {
    Ok(engine
        .find(Request::get(&["images", name, "json"]))
        .await?
        .map(|reply| reply.json()))
}

impl Release {
    /// What `name` stands for now. With `moves`, a registry has the last word, unless the image
    /// never came from one.
    pub(crate) async fn look_up(
        &self,
        name: &str,
        platform: &str,
        moves: bool,
        may_pull: bool,
    ) -> Result<Pin> {
        let on = async |host: &Host| {
            let image = inspect(&host.engine, name).await?;
            let fits = |image: &Value| platform_of(image) == platform;
            Ok::<_, Error>(image.filter(fits).map(|image| Pin::of(&image, name)))
        };
        let mut found = None;
        for host in &self.hosts {
            if found.is_none() {
                found = on(host).await?;
            }
        }
        if (moves || found.is_none())
            && let Some(local) = self.local().await
        {
            found = on(local).await?.or(found);
        }
        match found {
            Some(pin) if !moves || !may_pull || pin.digest.is_none() => Ok(pin),
            None if !may_pull => Err(Error::new(format!(
                "no host has the image {name} for {platform}, and it may not be pulled"
            ))
            .hint("load or build it first")),
            _ => self.ask_registry(name).await,
        }
    }

    /// The image that `name` stands for locally, if it was built there after the pinned one.
    pub(crate) async fn rebuilt(
        &self,
        name: &str,
        platform: &str,
        pin: &Pin,
    ) -> Result<Option<Pin>> {
        let Some(local) = self.local().await else {
            return Ok(None);
        };
        let is_a_build = |image: &Value| {
            items(&image["RepoDigests"]).is_empty()
                && platform_of(image) == platform
                && !Pin::of(image, name).is(pin)
        };
        let Some(image) = inspect(&local.engine, name).await?.filter(is_a_build) else {
            return Ok(None);
        };
        let created = |image: &Value| text(&image["Created"]).parse::<jiff::Timestamp>().ok();
        for host in &self.hosts {
            if let Some(id) = pin.locate(&host.engine).await? {
                let pinned = inspect(&host.engine, &id).await?.unwrap_or_default();
                return Ok((created(&image) > created(&pinned)).then(|| Pin::of(&image, name)));
            }
        }
        Ok(None)
    }

    async fn ask_registry(&self, name: &str) -> Result<Pin> {
        let tagged = if repository(name) == name {
            format!("{name}:latest")
        } else {
            name.to_owned()
        };
        let request = authorized(Request::get(&["distribution", &tagged, "json"]), name).await;
        let manifest = self.hosts[0].engine.json(request).await.map_err(|error| {
            if error.is(Category::Unreachable) {
                return error;
            }
            error
                .context(format!("the image {name} cannot be pulled"))
                .hint("check its name, and `docker login` if it is private")
        })?;
        Ok(Pin {
            id: None,
            digest: Some(format!(
                "{}@{}",
                repository(name),
                text(&manifest["Descriptor"]["digest"])
            )),
        })
    }

    /// How `pin` can reach a host that does not have it.
    pub(crate) async fn delivery(&self, name: &str, pin: &Pin) -> Result<Delivery> {
        let mut sources: Vec<_> = self
            .hosts
            .iter()
            .enumerate()
            .map(|(at, host)| (Some(at), host))
            .collect();
        if pin.id.is_some() {
            sources.splice(0..0, self.local().await.map(|local| (None, local)));
        }
        for (at, source) in sources.into_iter().filter(|_| pin.id.is_some()) {
            if pin.locate(&source.engine).await?.is_some() {
                return Ok(Delivery::Copy(at));
            }
        }
        match &pin.digest {
            // A digest alone has just come from the registry, or has been pulled from it before.
            Some(digest) => self.ask_registry(digest).await.map(|_| Delivery::Pull),
            None => Err(Error::new(format!(
                "the image {} that {name} stood for is no longer on any host",
                pin.short()
            ))
            .hint("load it again, or apply with --pull to take what the tag names now")),
        }
    }

    pub(crate) async fn deliver(
        &self,
        host: &Host,
        name: &str,
        platform: &str,
        pin: &Pin,
        delivery: Delivery,
    ) -> Result<()> {
        let engine = &host.engine;
        let source = match delivery {
            Delivery::Pull => None,
            Delivery::Copy(Some(at)) => Some(&self.hosts[at]),
            Delivery::Copy(None) => self.local().await,
        };
        let copy = async |source: &Host| {
            let id = pin.locate(&source.engine).await?.unwrap_or_default();
            let reply = source.engine.hand_over(&id, engine).await?;
            let loaded = reply.stream().find_map(|line| {
                Some(
                    text(&line["stream"])
                        .strip_prefix("Loaded image ID: ")?
                        .trim()
                        .to_owned(),
                )
            });
            match loaded
                .zip(pin.alias())
                .filter(|(loaded, _)| Some(loaded) != pin.id.as_ref())
            {
                Some((loaded, alias)) => tag(engine, &loaded, &alias).await,
                None => Ok(()),
            }
        };
        let pull = async |digest: &str| {
            let request = Request::post(&["images", "create"])
                .query("fromImage", digest)
                .query("platform", platform);
            engine
                .transfer(authorized(request, name).await)
                .await
                .map(drop)
        };
        // A registry is usually nearer to a host than this machine is.
        match (&pin.digest, source) {
            (Some(digest), Some(source)) if pull(digest).await.is_err() => copy(source).await?,
            (Some(_), Some(_)) | (None, None) => {}
            (Some(digest), None) => pull(digest).await?,
            (None, Some(source)) => copy(source).await?,
        }
        let id = pin
            .locate(engine)
            .await?
            .ok_or_else(|| engine.refusal(&format!("the image {name} did not arrive")))?;
        if name.contains('@') {
            Ok(())
        } else {
            tag(engine, &id, name).await
        }
    }
}

/// What to create a container from: the name, so that `docker ps` shows it, if it means the pin.
pub async fn reference(engine: &Engine, name: &str, pin: &Pin) -> Result<String> {
    let (id, named) = futures::try_join!(pin.locate(engine), inspect(engine, name))?;
    let id = id.ok_or_else(|| {
        engine.refusal(&format!("the image {name} has been removed since the plan"))
    })?;
    Ok(if named.is_some_and(|image| image["Id"] == id) {
        name.to_owned()
    } else {
        id
    })
}

async fn tag(engine: &Engine, id: &str, name: &str) -> Result<()> {
    let (repository, tag) = name.split_at(repository(name).len());
    let request = Request::post(&["images", id, "tag"])
        .query("repo", repository)
        .query("tag", tag.trim_start_matches(':'));
    engine.send(request).await.map(drop)
}

/// Adds the login for the image's registry, from the user's Docker configuration and its helpers.
async fn authorized(request: Request, image: &str) -> Request {
    let registry = image
        .split_once('/')
        .map(|(first, _)| first)
        .filter(|first| first.contains(['.', ':']) || *first == "localhost");
    let server = registry
        .filter(|registry| !["docker.io", "index.docker.io"].contains(registry))
        .unwrap_or(HUB)
        .to_owned();
    let login = tokio::task::spawn_blocking(move || {
        match docker_credential::get_credential(&server).ok()? {
            DockerCredential::IdentityToken(token) => {
                Some(json!({"identitytoken": token, "serveraddress": server}))
            }
            DockerCredential::UsernamePassword(name, password) => {
                Some(json!({"username": name, "password": password, "serveraddress": server}))
            }
        }
    });
    match login.await {
        Ok(Some(login)) => {
            request.header("x-registry-auth", BASE64_URL_SAFE.encode(login.to_string()))
        }
        _ => request,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_port_is_no_tag() {
        let names = [
            "host:5000/web",
            "host:5000/web:1",
            "host:5000/web:1@sha256:ab",
        ];
        assert_eq!(names.map(repository), ["host:5000/web"; 3]);
    }
}
