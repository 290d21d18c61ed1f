//! The lab's container images, which are busybox and a line of shell each.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::json;
use tar::{Builder, EntryType, Header};

use super::packages::BUSYBOX;
use crate::{digest, process};

pub const PAUSE: &str = "lab/pause:1";
pub const WEB_1: &str = "lab/web:1";
pub const WEB_2: &str = "lab/web:2";
pub const SLOW: &str = "lab/web:slow";
pub const CRASH: &str = "lab/web:crash";

pub const SLOW_START_SECONDS: u64 = 3;
pub const CRASH_MESSAGE: &str = "cannot reach the database";

/// Process 1 ignores a signal that it has no handler for, and a shell runs one only in `wait`.
fn until_stopped(command: &str) -> String {
    format!("trap 'exit 0' TERM; {command} & wait")
}

fn serve(body: &str) -> String {
    let server = until_stopped("httpd -f -p 8080 -h /www");
    format!("mkdir -p /www; echo {body} >/www/index.html; {server}")
}

/// Every image in the format of `docker save`, which containerd and Docker both load.
pub fn archive() -> Result<Vec<u8>> {
    let scripts = [
        (WEB_1, serve("1")),
        (WEB_2, serve("2")),
        (
            SLOW,
            format!("sleep {SLOW_START_SECONDS}; {}", serve("slow")),
        ),
        (CRASH, format!("echo {CRASH_MESSAGE} >&2; exit 1")),
        (PAUSE, until_stopped("sleep 2147483647")),
    ];

    let layer = busybox_layer()?;
    let layer_id = format!("sha256:{}", digest::sha256(&layer));
    let mut archive = Builder::new(Vec::new());
    add_file(&mut archive, "layer.tar", &layer)?;

    let mut manifest = Vec::new();
    for (index, (name, script)) in scripts.iter().enumerate() {
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", script]},
            "rootfs": {"type": "layers", "diff_ids": [layer_id]},
        });
        let file = format!("{index}.json");
        add_file(&mut archive, &file, &serde_json::to_vec(&config)?)?;
        manifest.push(json!({"Config": file, "RepoTags": [name], "Layers": ["layer.tar"]}));
    }
    add_file(
        &mut archive,
        "manifest.json",
        &serde_json::to_vec(&manifest)?,
    )?;
    Ok(archive.into_inner()?)
}

fn busybox_layer() -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    add_file(&mut layer, "bin/busybox", &fs::read(BUSYBOX)?)?;
    let applets = process::output(Command::new(BUSYBOX).arg("--list"))?;
    for applet in applets.lines().filter(|applet| *applet != "busybox") {
        let mut link = header(EntryType::Symlink, 0);
        layer.append_link(&mut link, format!("bin/{applet}"), "busybox")?;
    }
    Ok(layer.into_inner()?)
}

fn add_file(archive: &mut Builder<Vec<u8>>, path: &str, content: &[u8]) -> Result<()> {
    let mut header = header(EntryType::Regular, content.len() as u64);
    Ok(archive.append_data(&mut header, path, content)?)
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o755);
    header
}
