//! Packs the files that a service needs into its object, so that they travel with the revision.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_core::compose::{DATA_FOLDER, PARENT_FOLDER};
use regatta_core::object::{entries, items, text};
use regatta_core::origin::Origin;
use regatta_core::path::{FieldPath, plain};
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};
use walkdir::WalkDir;

use super::program::Program;
use super::variables;
use crate::bounds;

const MOST_SHIPPED: u64 = 16 << 20;
const ARCHIVE_HEADER: u64 = 512;
const READ_BY_ALL: u32 = 0o444;

pub(super) struct Shipper<'a> {
    app: &'a str,
    project: &'a Value,
    pub folder: PathBuf,
    is_remote: bool,
    /// The values of the variables that configs and secrets come from.
    variables: Value,
    shipped: u64,
    pub notes: Vec<String>,
}

impl<'a> Shipper<'a> {
    pub fn new(
        app: &'a str,
        program: &Program,
        project: &'a Value,
        is_remote: bool,
    ) -> Result<Self> {
        Ok(Self {
            app,
            project,
            folder: program.files.folder(),
            is_remote,
            variables: variables::granted(program, project)?,
            shipped: 0,
            notes: Vec::new(),
        })
    }

    /// `written` is the service with its paths as they are in the file.
    pub fn ship(&mut self, service: &mut Value, written: &Value, origin: &Origin) -> Result<()> {
        let mut files = Map::new();
        let mut mounts = items(&service["volumes"]).to_vec();
        let at = |key: &str, error: Error| error.at(origin.within(&FieldPath::of(&[key])).place());
        for mount in mounts.iter_mut().filter(|mount| mount["type"] == "bind") {
            let as_written = items(&written["volumes"])
                .iter()
                .find(|other| other["target"] == mount["target"]);
            let source = as_written.map_or("/", |mount| text(&mount["source"]));
            // `${PWD}/data` is as local as `./data`.
            let is_local = !source.starts_with('/')
                || (Path::new(source).starts_with(&self.folder) && self.folder.parent().is_some());
            if self.is_remote && is_local {
                self.relocate(mount, source, &mut files)
                    .map_err(|error| at("volumes", error))?;
            }
        }
        for (section, default_folder) in [("configs", "/"), ("secrets", "/run/secrets/")] {
            for used in items(
                &FieldPath::of(&[section])
                    .remove(service)
                    .unwrap_or_default(),
            ) {
                let target = used["target"].as_str().unwrap_or(text(&used["source"]));
                let target = if target.starts_with('/') {
                    target.to_owned()
                } else {
                    format!("{default_folder}{target}")
                };
                self.grant(section, used, &target, &mut files)
                    .map_err(|error| at(section, error))?;
                mounts.push(json!({"type": "shipped", "target": target, "read_only": true}));
            }
        }
        if !mounts.is_empty() {
            service["volumes"] = mounts.into();
        }
        if !files.is_empty() {
            service["files"] = files.into();
        }
        Ok(())
    }

    /// A path on this machine would be an empty folder on the host.
    fn relocate(
        &mut self,
        mount: &mut Value,
        written: &str,
        files: &mut Map<String, Value>,
    ) -> Result<()> {
        let (local, target) = (
            PathBuf::from(text(&mount["source"])),
            text(&mount["target"]).to_owned(),
        );
        bounds::check(&local)?;
        let read_only = mount["read_only"] == true;
        if local.is_file() || (read_only && !self.is_written(&local)) {
            self.pack(&local, &target, files)?;
            *mount = json!({"type": "shipped", "target": target, "read_only": read_only});
            return Ok(());
        }
        let relative = local
            .strip_prefix(&self.folder)
            .unwrap_or(Path::new(written));
        let parts = relative.components().filter_map(|part| match part {
            Component::Normal(name) => Some(name.to_string_lossy()),
            Component::ParentDir => Some(PARENT_FOLDER.into()),
            _ => None,
        });
        let remote = parts.fold(format!("{DATA_FOLDER}/{}", self.app), |path, part| {
            format!("{path}/{part}")
        });
        let has_content = local
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_some());
        if has_content && !read_only {
            self.notes.push(format!(
                "{written} is writable, so it is {remote} on the host and is not copied there; \
                 mount it with :ro to ship it"
            ));
        }
        (mount["source"], mount["relocated"]) = (remote.into(), true.into());
        FieldPath::of(&["bind", "create_host_path"]).remove(mount);
        Ok(())
    }

    /// Whether some service fills this folder, so that its readers need the host's and not a copy.
    fn is_written(&self, folder: &Path) -> bool {
        let mounts =
            entries(&self.project["services"]).flat_map(|(_, service)| items(&service["volumes"]));
        mounts
            .filter(|mount| mount["type"] == "bind" && mount["read_only"] != true)
            .map(|mount| Path::new(text(&mount["source"])))
            .any(|written| folder == written || (folder.starts_with(written) && !folder.exists()))
    }

    fn grant(
        &mut self,
        section: &str,
        used: &Value,
        target: &str,
        files: &mut Map<String, Value>,
    ) -> Result<()> {
        let name = text(&used["source"]);
        let source = &self.project[section][name];
        let mut granted = Map::new();
        if let Some(key) = ["external", "driver", "template_driver"]
            .into_iter()
            .find(|key| source.get(key).is_some_and(|value| *value != false))
        {
            let error = Error::new(format!("`{section}.{name}.{key}` is not supported"));
            return Err(error.hint("give its value with `file` or `environment`"));
        } else if let Some(file) = source["file"].as_str() {
            self.pack(Path::new(file), target, &mut granted)?;
        } else {
            let content = source
                .get("content")
                .unwrap_or(&self.variables[text(&source["environment"])]);
            granted.insert(
                target.to_owned(),
                json!({"content": BASE64_STANDARD.encode(text(content))}),
            );
        }
        for file in granted
            .values_mut()
            .filter(|file| file.get("content").is_some())
        {
            let mode = used["mode"]
                .as_str()
                .and_then(|octal| u64::from_str_radix(octal, 8).ok())
                .or(used["mode"].as_u64());
            let runnable = file["mode"].as_u64().unwrap_or(0) & 0o111;
            file["mode"] = mode.unwrap_or(u64::from(READ_BY_ALL) | runnable).into();
            for owner in ["uid", "gid"]
                .into_iter()
                .filter(|owner| used.get(owner).is_some())
            {
                let number: u32 = plain(&used[owner])
                    .parse()
                    .map_err(|_| Error::new(format!("`{owner}` of {name} must be a number")))?;
                file[owner] = number.into();
            }
            if section == "secrets" {
                file["secret"] = true.into();
            }
        }
        files.extend(granted);
        Ok(())
    }

    fn pack(&mut self, local: &Path, target: &str, files: &mut Map<String, Value>) -> Result<()> {
        let unreadable = |error: std::io::Error| {
            Error::new(format!("cannot read {}: {error}", local.display()))
                .hint("create it, or correct the path")
        };
        for entry in WalkDir::new(local).follow_links(true) {
            let path = entry
                .as_ref()
                .map_or_else(|it| it.path(), |it| Some(it.path()));
            bounds::check(path.unwrap_or(local))?;
            let entry = entry.map_err(|error| {
                unreadable(
                    error
                        .into_io_error()
                        .unwrap_or_else(|| std::io::Error::other("its links form a loop")),
                )
            })?;
            let metadata = entry.metadata().map_err(|error| unreadable(error.into()))?;
            let content = if metadata.is_file() {
                metadata.len()
            } else {
                0
            };
            self.shipped += ARCHIVE_HEADER + content;
            if self.shipped > MOST_SHIPPED {
                return Err(Error::new(format!(
                    "with {}, the files to ship are over {} MiB",
                    local.display(),
                    MOST_SHIPPED >> 20
                ))
                .hint("put large files into the image, or mount an absolute path on the host"));
            }
            // Only the executable bit is the same in every checkout.
            let is_runnable = metadata.permissions().mode() & 0o100 != 0;
            let mut file = json!({"mode": if is_runnable { 0o755 } else { 0o644 }});
            if metadata.is_file() {
                file["content"] = BASE64_STANDARD
                    .encode(std::fs::read(entry.path()).map_err(unreadable)?)
                    .into();
            } else if !metadata.is_dir() {
                return Err(Error::new(format!(
                    "{} is neither a file nor a folder",
                    entry.path().display()
                ))
                .hint("mount an absolute path on the host"));
            }
            let inside = entry
                .path()
                .strip_prefix(local)
                .unwrap_or(entry.path())
                .display()
                .to_string();
            files.insert(
                format!("{}/{inside}", target.trim_end_matches('/'))
                    .trim_end_matches('/')
                    .to_owned(),
                file,
            );
        }
        Ok(())
    }
}
