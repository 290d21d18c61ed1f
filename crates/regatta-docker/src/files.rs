//! Puts the files that travel with a revision onto a host, in a volume named after their content.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use regatta_core::digest::Digest;
use regatta_core::object::{items, text};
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

/// Gives the volume's name and its folder on the host, if the service has any files.
pub async fn place(
    engine: &Engine,
    app: &str,
    service: &Service,
    image: &str,
) -> Result<Option<(String, String)>> {
    let Some(files) = service.spec()["files"].as_object() else {
        return Ok(None);
    };
    let label = format!("{app}/{}", service.name());
    let name = format!(
        "regatta.{app}.files.{}.{}",
        service.name(),
        Digest::of(&service.spec()["files"]).short()
    );
    let volume = engine
        .json(
            Request::post(&["volumes", "create"])
                .json(&json!({"Name": name, "Labels": {FILES_OF: label}})),
        )
        .await?;

    // Files get into a volume only through a container, which does not have to run.
    let carrier = json!({
        "Image": image,
        "Cmd": ["none"],
        "Labels": scratch::labels(app, service.name()),
        "HostConfig": {"Binds": [format!("{name}:{MOUNT}")], "NetworkMode": "none"},
    });
    let carrier = container::create(engine, None, &carrier).await?;
    let fill = async {
        let probe = Request::new(Method::HEAD, &["containers", &carrier, "archive"])
            .query("path", format!("{MOUNT}/{COMPLETE}"));
        if engine.find(probe).await?.is_some() {
            return Ok(());
        }
        let file = |(path, file): (&String, &Value)| File {
            path: path.trim_start_matches('/').to_owned(),
            content: file["content"]
                .as_str()
                .and_then(|content| BASE64_STANDARD.decode(content).ok()),
            mode: file["mode"].as_u64().unwrap_or(0o644),
            owner: (
                file["uid"].as_u64().unwrap_or(0),
                file["gid"].as_u64().unwrap_or(0),
            ),
        };
        upload(
            engine,
            &carrier,
            MOUNT,
            files
                .iter()
                .map(file)
                .chain([File::plain(COMPLETE.to_owned(), "")])
                .collect(),
        )
        .await
    };
    let filled = fill.await;
    container::discard(engine, &carrier).await?;
    filled.map(|()| Some((name, text(&volume["Mountpoint"]).to_owned())))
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
) -> Result<std::collections::BTreeMap<String, String>> {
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
