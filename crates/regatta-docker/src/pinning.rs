//! Completes a rendered project with what only the hosts know: the image that each name stands
//! for, and the folders that adopted services already have.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use futures::future::join_all;
use regatta_core::compose::{Blank, DATA_FOLDER, PARENT_FOLDER, SERVICE};
use regatta_core::driver::Driver;
use regatta_core::object::{Object, items, text};
use regatta_core::path::{FieldPath, Step};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::container::Container;
use crate::endpoint::Endpoint;
use crate::files;
use crate::host::Host;
use crate::images::{self, Pin, Platform};
use crate::release::Release;
use crate::service::Service;

/// The images that were just built, by name and platform.
#[derive(Default)]
pub struct Built(HashMap<(String, Platform), Pin>);

impl Built {
    /// A build for another platform alone must not pass for no change.
    fn get(&self, name: &str, platform: &str) -> Result<Option<&Pin>> {
        let pin = self.0.get(&(name.to_owned(), platform.to_owned()));
        match self.0.keys().find(|(built, _)| built == name) {
            Some((_, other)) if pin.is_none() => Err(Error::new(format!(
                "the build made {name} for {other}, and a host needs it for {platform}"
            ))
            .hint("check `build.platforms` and the Dockerfile's FROM, or set `platform`")),
            _ => Ok(pin),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tags {
    /// They keep their images, whatever the file says. That is enough to compare a source.
    Stay,
    /// They move with a newer local build, or `pull_policy: always`.
    AsDeclared,
    Move,
}

impl Release {
    /// The engine that builds: the current Docker context if it answers, else the first host. With
    /// it come the platforms to build for, where `None` is its own, which is last.
    pub async fn builder(&self) -> (Endpoint, Vec<Option<Platform>>) {
        let builder = self.local().await.unwrap_or(&self.hosts[0]);
        let platforms: BTreeSet<_> = self
            .hosts
            .iter()
            .map(|host| Some(host.platform()).filter(|other| *other != builder.platform()))
            .collect();
        (
            builder.engine.endpoint.clone(),
            platforms.into_iter().rev().collect(),
        )
    }

    /// Notes what `names` stand for on the builder now.
    pub async fn note_built(&self, names: &[String], built: &mut Built) -> Result<()> {
        let builder = &self.local().await.unwrap_or(&self.hosts[0]).engine;
        for name in names {
            let image = images::inspect(builder, name)
                .await?
                .ok_or_else(|| builder.refusal(&format!("the build left no image {name}")))?;
            images::keep(builder, &image).await?;
            let pin = Pin::of(&image, name).without_digest();
            built
                .0
                .insert((name.clone(), images::platform_of(&image)), pin);
        }
        Ok(())
    }

    /// A service that cannot be completed is left out, with its error in `errors`.
    pub async fn pin(
        &self,
        objects: Vec<Object>,
        built: &Built,
        tags: Tags,
        errors: &mut Vec<Error>,
    ) -> Result<Vec<Object>> {
        let written = async {
            self.written(
                &self
                    .read_record()
                    .await?
                    .map(|stored| stored.record.inventory)
                    .unwrap_or_default(),
            )
            .await
        };
        let (written, live) = futures::try_join!(written, self.replicas())?;
        let complete = objects.into_iter().map(async |object| {
            if object.id.kind != SERVICE {
                return Ok(object);
            }
            let live = live
                .iter()
                .filter(|container| container.service() == object.id.name)
                .collect();
            let before = written
                .get(&object.id.handle())
                .map_or(&Value::Null, Object::body);
            let pinner = Pinner {
                release: self,
                service: object.into(),
                live,
                before,
            };
            pinner
                .complete(built, tags)
                .await
                .map_err(|error| pinner.service.object.blame(error))
        });
        let results = join_all(complete).await;
        Ok(results
            .into_iter()
            .filter_map(|result| result.map_err(|error| errors.push(error)).ok())
            .collect())
    }
}

struct Pinner<'a> {
    release: &'a Release,
    service: Service,
    live: Vec<&'a Container>,
    /// The service as it was last written, or null.
    before: &'a Value,
}

impl Pinner<'_> {
    async fn complete(&self, built: &Built, tags: Tags) -> Result<Object> {
        let blanks = self.release.settings.circumstances.blanks.iter();
        Error::all(
            blanks
                .filter(|blank| blank.service == self.service.name())
                .filter_map(|blank| self.harm(blank)),
        )?;

        let mut body = self.service.spec().clone();
        let allowed = self.service.allowed(&self.release.hosts)?;
        let hosts = self
            .release
            .hosts
            .iter()
            .zip(allowed)
            .filter(|(_, is_allowed)| *is_allowed);
        for platform in hosts
            .map(|(host, _)| self.service.platform(&host.platform()))
            .collect::<BTreeSet<_>>()
        {
            let pin = self.pin(&platform, built, tags).await;
            let pin = pin.map_err(|error| self.blame_the_key(error))?;
            FieldPath::of(&["pins", &platform]).set(&mut body, json!(pin));
        }
        for mount in body
            .get_mut("volumes")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if let Some(folder) = self.existing_folder(mount) {
                mount["source"] = folder.into();
            }
        }
        Ok(self.service.object.with_body(body))
    }

    /// An image for a platform that no host has is hard to come by, so that key is the suspect.
    fn blame_the_key(&self, error: Error) -> Error {
        let is_native = |host: &Host| self.service.platform(&host.platform()) == host.platform();
        let place_of = |key| self.service.object.place_of(&FieldPath::of(&[key]));
        if self.release.hosts.iter().any(is_native) {
            return error.at(&place_of("image"));
        }
        let platform = text(&self.service.spec()["platform"]);
        error
            .context(format!("`platform` is {platform}"))
            .at(&place_of("platform"))
    }

    async fn pin(&self, platform: &str, built: &Built, tags: Tags) -> Result<Pin> {
        let (spec, name) = (self.service.spec(), text(&self.service.spec()["image"]));
        let held = self.held(name, platform).await?;
        let moves =
            tags == Tags::Move || (tags == Tags::AsDeclared && spec["pull_policy"] == "always");
        let may_pull = spec["pull_policy"] != "never";
        let rebuilt = async |pin: Pin| {
            let newer = self.release.rebuilt(name, platform, &pin, may_pull).await;
            newer.map(|newer| newer.unwrap_or(pin))
        };
        let found = match (built.get(name, platform)?, &held) {
            (Some(built), _) => built.clone(),
            (None, Some(held)) if tags == Tags::Stay => held.clone(),
            (None, Some(held)) if !moves => rebuilt(held.clone()).await?,
            (None, None) if tags == Tags::Stay => Pin::default(),
            (None, _) => {
                let found = self.release.look_up(name, platform, moves, may_pull);
                // A host may have an older build than the local one, which the next plan would take.
                rebuilt(found.await?).await?
            }
        };
        Ok(held.filter(|held| held.is(&found)).unwrap_or(found))
    }

    /// The image that the service has under this name now.
    async fn held(&self, name: &str, platform: &str) -> Result<Option<Pin>> {
        if self.before["image"] == name
            && let Ok(pin) = serde_json::from_value(self.before["pins"][platform].clone())
        {
            return Ok(Some(pin));
        }
        let runs_it = |container: &&&Container| {
            container.body["Config"]["Image"] == name && !container.has_crashed()
        };
        for container in self.live.iter().filter(runs_it) {
            let image = images::inspect(
                &self.release.hosts[container.host].engine,
                text(&container.body["Image"]),
            )
            .await?;
            if let Some(image) = image.filter(|image| images::platform_of(image) == platform) {
                return Ok(Some(Pin::of(&image, name)));
            }
        }
        Ok(None)
    }

    /// Compose gave `./data` a path in the folder that it ran from, and that is where the data is.
    fn existing_folder(&self, mount: &Value) -> Option<String> {
        let wanted = Path::new(
            mount["source"]
                .as_str()
                .filter(|_| mount["relocated"] == true)?,
        );
        let app_folder = Path::new(DATA_FOLDER).join(self.release.app());
        let relative = wanted.strip_prefix(app_folder).ok()?;
        let ending: PathBuf = relative
            .iter()
            .skip_while(|part| *part == PARENT_FOLDER)
            .collect();
        let live = self
            .live
            .iter()
            .flat_map(|container| container.mounts())
            .filter(|old| old["Type"] == "bind" && old["Destination"] == mount["target"]);
        let written = items(&self.before["volumes"])
            .iter()
            .filter(|old| old["relocated"] == true && old["target"] == mount["target"]);
        let mut folders = live
            .map(|old| text(&old["Source"]))
            .chain(written.map(|old| text(&old["source"])));
        let is_the_same = |folder: &&str| {
            !Path::new(folder).starts_with(DATA_FOLDER)
                && !files::holds(folder)
                && Path::new(folder).ends_with(&ending)
        };
        folders.find(is_the_same).map(str::to_owned)
    }

    /// The error, if the blank would change a value that is live.
    fn harm(&self, Blank { path, variable, .. }: &Blank) -> Option<Error> {
        let new = path.get(self.service.spec()).unwrap_or(&Value::Null);
        let changes_it = match path.steps() {
            [Step::Field(section), Step::Field(name)] if section == "environment" => self
                .live
                .iter()
                .filter_map(|container| container.variable(name))
                .any(|value| !value.is_empty() && new != value),
            _ => {
                !self.live.is_empty()
                    && path
                        .get(self.before)
                        .is_some_and(|old| old.to_string().len() > new.to_string().len())
            }
        };
        let error = Error::new(format!(
            "{variable} is not set, which would blank out the live value of `{path}`"
        ));
        changes_it.then(|| {
            error
                .at(&self.service.object.place_of(path))
                .hint("set the variable; if it is meant to be empty, set it to nothing")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_for_another_platform_alone_is_an_error() {
        let key = ("web".to_owned(), "linux/amd64".to_owned());
        let built = Built([(key, Pin::default())].into());
        assert_eq!(built.get("web", "linux/amd64"), Ok(Some(&Pin::default())));
        assert_eq!(built.get("db", "linux/arm64"), Ok(None));
        assert!(built.get("web", "linux/arm64").is_err());
    }
}
