//! Finds out whether a service's new containers would see other data than it has now.

use std::path::Path;

use regatta_core::object::{Object, items, text};
use serde_json::Value;

use super::Observer;
use super::course::Course;
use crate::container::{Container, FOLDER, PROJECT, SERVICE, is_anonymous};
use crate::files;
use crate::service::{Service, is_data_path};

/// A volume or a folder that a service writes to.
struct Store<'a> {
    source: &'a str,
    target: &'a str,
}

impl Observer<'_> {
    /// The reason, if so. `before` is the service as it was last written.
    pub(super) fn other_data(&self, course: &Course, before: Option<&Object>) -> Option<String> {
        if !course.creates() {
            return None;
        }
        let service = &course.service;
        if let Some(reason) = &course.placed.strands {
            return Some(reason.clone());
        }
        if course.live.is_empty() {
            // Its data outlasts its containers.
            let before = before.cloned().map(Service::from);
            let mut stores = before.iter().flat_map(Store::declared_by);
            return stores
                .find_map(|store| store.lost_by(service))
                .or_else(|| self.data_under_another_name(service));
        }
        let leaving = course.steps.iter().filter_map(|step| step.replica);
        leaving
            .flat_map(|at| Store::mounted_by(&course.live[at]))
            .find_map(|store| store.lost_by(service))
    }

    /// Under a new project name, the volumes would be new and empty.
    fn data_under_another_name(&self, service: &Service) -> Option<String> {
        let folder = &self.release.settings.circumstances.folder;
        let is_twin = |listed: &&Value| {
            let labels = &listed["Labels"];
            let has_data = items(&listed["Mounts"]).iter().any(|mount| {
                mount["RW"] == true
                    && (mount["Type"] == "volume" || is_data_path(text(&mount["Source"])))
            });
            // Compose notes the folder as it was reached, which may be through a link.
            let is_this_folder = |noted: &str| {
                Path::new(noted)
                    .canonicalize()
                    .is_ok_and(|real| real == *folder)
            };
            labels[SERVICE] == service.name()
                && labels[PROJECT] != self.release.app()
                && has_data
                && is_this_folder(text(&labels[FOLDER]))
        };
        let twin = self
            .holdings
            .iter()
            .flat_map(|holdings| items(&holdings.listed))
            .find(is_twin)?;
        let project = text(&twin["Labels"][PROJECT]);
        Some(format!(
            "Compose runs this folder as the project {project}, which has the data; \
             --app {project} adopts it"
        ))
    }
}

impl<'a> Store<'a> {
    fn mounted_by(container: &'a Container) -> impl Iterator<Item = Self> {
        let is_written = |mount: &&Value| {
            is_written_folder(mount) || (mount["RW"] == true && mount["Type"] == "volume")
        };
        container
            .mounts()
            .iter()
            .filter(is_written)
            .map(|mount| Self {
                source: mount["Name"].as_str().unwrap_or(text(&mount["Source"])),
                target: text(&mount["Destination"]),
            })
    }

    fn declared_by(service: &'a Service) -> impl Iterator<Item = Self> {
        service.written().filter_map(|mount| {
            Some(Self {
                source: mount["source"].as_str()?,
                target: text(&mount["target"]),
            })
        })
    }

    /// How a container of `service` would do without it.
    fn lost_by(&self, service: &Service) -> Option<String> {
        let Self { source, target } = *self;
        let is_it = |mount: &Value| Path::new(text(&mount["source"])) == Path::new(source);
        let is_there = |mount: &&Value| Path::new(text(&mount["target"])) == Path::new(target);
        let had = if is_anonymous(source) {
            "an anonymous volume"
        } else {
            source
        };

        let Some(new) = service.mounts().iter().find(is_there) else {
            let is_kept = is_anonymous(source)
                || service.mounts().iter().any(is_it)
                || service.spec().get("volumes_from").is_some();
            return (!is_kept).then(|| format!("{target} is {had}, and would not be mounted"));
        };
        let instead = match (text(&new["type"]), new["source"].as_str()) {
            _ if is_it(new) => return None,
            ("volume", None) if is_anonymous(source) => return None,
            // A single file is configuration, which few people mark as read-only.
            ("shipped", _) if service.spec()["files"][target]["content"].is_string() => {
                return None;
            }
            ("shipped", _) => "a copy of the local folder",
            (_, other) => other.unwrap_or("empty"),
        };
        Some(format!("{target} is {had}, and would be {instead}"))
    }
}

/// Whether a container's mount is a folder of the host's in which it keeps data.
pub(super) fn is_written_folder(mount: &Value) -> bool {
    let source = text(&mount["Source"]);
    mount["RW"] == true && mount["Type"] == "bind" && is_data_path(source) && !files::holds(source)
}
