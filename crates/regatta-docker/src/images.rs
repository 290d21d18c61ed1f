//! Pins each service to an image, and gets pinned images onto hosts.

use regatta_core::object::{items, text};
use regatta_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::{Engine, Request};
use crate::host::Host;
use crate::registry;
use crate::release::Release;

/// Engines that store images differently give one image different IDs. There, this repository
/// with the pinned ID as its tag names it.
const ALIAS: &str = "regatta-pinned";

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
        let all = items(&image["RepoDigests"]).iter().map(text);
        let digests = || all.clone().filter(|digest| repository(digest) != ALIAS);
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

    /// Docker's containerd store takes an image's digest for its ID. It lists that digest for every
    /// tag, also where no registry has ever seen the image.
    fn is_from_containerd(&self) -> bool {
        let both = self.digest.as_ref().zip(self.id.as_ref());
        both.is_some_and(|(digest, id)| digest.ends_with(id))
    }

    /// The image's ID on this engine, if it has it.
    pub async fn locate(&self, engine: &Engine) -> Result<Option<String>> {
        let image = self.find(engine).await?;
        Ok(image.map(|image| text(&image["Id"]).to_owned()))
    }

    /// In the containerd store all platforms of an image share one ID, whichever of them are there.
    pub async fn is_on(&self, engine: &Engine, platform: &str) -> Result<bool> {
        let image = self.find(engine).await?;
        let fits = |image| format!("{platform}/").starts_with(&(platform_of(&image) + "/"));
        Ok(image.is_some_and(fits))
    }

    async fn find(&self, engine: &Engine) -> Result<Option<Value>> {
        let names = [self.id.clone(), self.digest.clone(), self.alias()];
        for name in names.into_iter().flatten() {
            if let Some(image) = inspect(engine, &name).await? {
                return Ok(Some(image));
            }
        }
        Ok(None)
    }

    pub fn without_digest(self) -> Self {
        Self {
            digest: None,
            ..self
        }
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
            _ => Ok(Pin {
                id: None,
                digest: Some(registry::digest(&self.hosts[0].engine, name).await?),
            }),
        }
    }

    /// The image that `name` stands for locally, if it was built there after the pinned one.
    pub(crate) async fn rebuilt(
        &self,
        name: &str,
        platform: &str,
        pin: &Pin,
        may_pull: bool,
    ) -> Result<Option<Pin>> {
        let Some(local) = self.local().await else {
            return Ok(None);
        };
        let image = inspect(&local.engine, name).await?.unwrap_or_default();
        let other = Pin::of(&image, name);
        let was_pulled = other.digest.is_some() && !other.is_from_containerd();
        if platform_of(&image) != platform || other.is(pin) || was_pulled {
            return Ok(None);
        }
        let created = |image: &Value| text(&image["Created"]).parse::<jiff::Timestamp>().ok();
        for host in &self.hosts {
            if let Some(pinned) = pin.find(&host.engine).await? {
                let is_newer = created(&image) > created(&pinned);
                let moves = is_newer && self.is_a_build(&other, name, may_pull).await?;
                return Ok(moves.then(|| other.without_digest()));
            }
        }
        Ok(None)
    }

    /// Whether an engine's image has neither come from a registry nor gone to one.
    async fn is_a_build(&self, pin: &Pin, name: &str, may_pull: bool) -> Result<bool> {
        let Some(digest) = pin.digest.as_ref().filter(|_| pin.is_from_containerd()) else {
            return Ok(pin.digest.is_none());
        };
        let in_doubt = |error: Error| {
            error
                .context(format!("cannot tell whether {name} was built or pulled"))
                .hint("try again when its registry answers, or give it `pull_policy: never`")
        };
        let serves = registry::serves(&self.hosts[0].engine, digest);
        Ok(!may_pull || !serves.await.map_err(in_doubt)?)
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
            Some(digest) => {
                (registry::digest(&self.hosts[0].engine, digest).await).map(|_| Delivery::Pull)
            }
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
        let pull = async |digest: &str| registry::pull(engine, digest, platform).await;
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
    let Some(image) = named.filter(|image| image["Id"] == id) else {
        return Ok(id);
    };
    if pin.id.as_ref() == Some(&id) {
        keep(engine, &image).await?;
    }
    Ok(name.to_owned())
}

/// The containerd store may delete an image whose last tag a build takes. A rollback needs it.
pub async fn keep(engine: &Engine, image: &Value) -> Result<()> {
    let pin = Pin::of(image, "");
    match pin.alias().filter(|_| pin.is_from_containerd()) {
        Some(alias) => tag(engine, text(&image["Id"]), &alias).await,
        None => Ok(()),
    }
}

async fn tag(engine: &Engine, id: &str, name: &str) -> Result<()> {
    let (repository, tag) = name.split_at(repository(name).len());
    let request = Request::post(&["images", id, "tag"])
        .query("repo", repository)
        .query("tag", tag.trim_start_matches(':'));
    engine.send(request).await.map(drop)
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
