//! Puts the files that travel with a revision onto a host, in a volume named after their content.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use regatta_core::digest::Digest;
use regatta_core::object::{entries, items, text};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::engine::{Engine, Request, full};
use crate::service::Service;
use crate::{container, scratch};

pub const MOUNT: &str = "/.regatta";
const FILES_OF: &str = "regatta.dev/files-of";
/// The last entry of the archive. If it is there, the rest is.
const COMPLETE: &str = ".regatta-complete";

pub struct File {
    pub path: String,
    /// `None` for a folder.
    pub content: Option<Vec<u8>>,
    pub mode: u64,
    pub owner: (u64, u64),
}

impl File {
    pub fn plain(path: String, content: impl Into<Vec<u8>>) -> Self {
        Self {
            path,
            content: Some(content.into()),
            mode: 0o644,
            owner: (0, 0),
        }
    }
}

/// A volume with some of a service's files, each under its path in the container.
pub struct Bundle {
    pub volume: String,
    /// Where the volume is on the host.
    pub folder: String,
    /// The one file in it, if the service may write to that.
    pub writable: Option<String>,
}

/// The read-only files share a volume. A writable one has its own, which is never swept, so what
/// the service wrote stays until that very file changes in the source, and even then is not lost.
pub async fn place(
    engine: &Engine,
    app: &str,
    service: &Service,
    image: &str,
) -> Result<Vec<Bundle>> {
    let is_writable = |path: &String| {
        let is_it = |mount: &Value| mount["type"] == "shipped" && mount["target"] == *path;
        service
            .mounts()
            .iter()
            .any(|mount| is_it(mount) && mount["read_only"] != true)
    };
    let mut groups: BTreeMap<Option<String>, Value> = BTreeMap::new();
    for (path, file) in entries(&service.spec()["files"]) {
        groups
            .entry(Some(path.clone()).filter(is_writable))
            .or_default()[path] = file.clone();
    }
    let mut bundles = Vec::new();
    for (writable, files) in groups {
        let name = service.name();
        let volume = format!("regatta.{app}.files.{name}.{}", Digest::of(&files).short());
        let labels = writable
            .is_none()
            .then(|| json!({FILES_OF: format!("{app}/{name}")}));
        let request =
            Request::post(&["volumes", "create"]).json(&json!({"Name": volume, "Labels": labels}));
        let folder = text(&engine.json(request).await?["Mountpoint"]).to_owned();

        // Files get into a volume only through a container, which does not have to run.
        let carrier = json!({
            "Image": image,
            "Cmd": ["none"],
            "Labels": scratch::labels(app, name),
            "HostConfig": {"Binds": [format!("{volume}:{MOUNT}")], "NetworkMode": "none"},
        });
        let carrier = container::create(engine, &[], &carrier).await?;
        let filled = fill(engine, &carrier, &files).await;
        container::discard(engine, &carrier).await?;
        filled?;
        bundles.push(Bundle {
            volume,
            folder,
            writable,
        });
    }
    Ok(bundles)
}

async fn fill(engine: &Engine, carrier: &str, files: &Value) -> Result<()> {
    let probe = Request::new(Method::HEAD, &["containers", carrier, "archive"]);
    if engine
        .find(probe.query("path", format!("{MOUNT}/{COMPLETE}")))
        .await?
        .is_some()
    {
        return Ok(());
    }
    let number = |value: &Value| value.as_u64().unwrap_or(0);
    let file = |(path, file): (&String, &Value)| File {
        path: path.trim_start_matches('/').to_owned(),
        content: file["content"]
            .as_str()
            .and_then(|content| BASE64_STANDARD.decode(content).ok()),
        mode: file["mode"].as_u64().unwrap_or(0o644),
        owner: (number(&file["uid"]), number(&file["gid"])),
    };
    let last = File::plain(COMPLETE.to_owned(), "");
    upload(
        engine,
        carrier,
        MOUNT,
        entries(files).map(file).chain([last]).collect(),
    )
    .await
}

/// Whether a path on a host is in a volume of shipped files.
pub fn holds(path: &str) -> bool {
    path.contains("/volumes/regatta.")
}

/// Deletes the service's volumes of files that no container uses. A revision can make them again.
pub async fn sweep(engine: &Engine, app: &str, service: &str) -> Result<()> {
    let filters = json!({"label": [format!("{FILES_OF}={app}/{service}")], "dangling": ["true"]});
    for volume in items(
        &engine
            .json(Request::get(&["volumes"]).filters(&filters))
            .await?["Volumes"],
    ) {
        engine
            .ask(Request::delete(&["volumes", text(&volume["Name"])]))
            .await?;
    }
    Ok(())
}

/// `folder` has to exist. Folders below it are made as needed.
pub async fn upload(
    engine: &Engine,
    container: &str,
    folder: &str,
    files: Vec<File>,
) -> Result<()> {
    let pack = || {
        let mut archive = tar::Builder::new(Vec::new());
        for File {
            path,
            content,
            mode,
            owner,
        } in &files
        {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(if content.is_some() {
                tar::EntryType::Regular
            } else {
                tar::EntryType::Directory
            });
            let content = content.as_deref().unwrap_or_default();
            header.set_size(content.len() as u64);
            header.set_mode(u32::try_from(*mode).unwrap_or(0o644));
            header.set_uid(owner.0);
            header.set_gid(owner.1);
            // Web servers make their cache validators from this.
            header.set_mtime(engine.now().as_second().unsigned_abs());
            archive.append_data(&mut header, path, content)?;
        }
        archive.into_inner()
    };
    let archive = pack().map_err(|error| Error::new(format!("cannot pack the files: {error}")))?;
    let request =
        Request::new(Method::PUT, &["containers", container, "archive"]).query("path", folder);
    engine
        .send(request.archive(full(archive.into())))
        .await
        .map(drop)
}

/// The text files directly in `folder`, by name. None if there is no such folder.
pub async fn download(
    engine: &Engine,
    container: &str,
    folder: &str,
) -> Result<BTreeMap<String, String>> {
    let reply = engine
        .find(Request::get(&["containers", container, "archive"]).query("path", folder))
        .await?;
    let bytes = reply.map(|reply| reply.body).unwrap_or_default();
    let mut archive = tar::Archive::new(&bytes[..]);
    let entries = archive
        .entries()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.header().entry_type().is_file());
    Ok(entries
        .filter_map(|entry| {
            Some((
                entry.path().ok()?.file_name()?.to_str()?.to_owned(),
                std::io::read_to_string(entry).ok()?,
            ))
        })
        .collect())
}
