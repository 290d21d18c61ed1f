//! The lab's container images: busybox and a few lines of shell each, and one of Caddy.

use std::fs;
use std::io;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::packages::BUSYBOX;
use super::programs;
use crate::{digest, process};

pub const PAUSE: &str = "lab/pause:1";
pub const WEB_1: &str = "lab/web:1";
pub const WEB_2: &str = "lab/web:2";
pub const SLOW: &str = "lab/web:slow";
pub const BUSY: &str = "lab/web:busy";
pub const CRASH: &str = "lab/web:crash";
pub const PROXY: &str = "lab/caddy:2";

pub const SLOW_START_SECONDS: u64 = 3;
pub const CRASH_MESSAGE: &str = "cannot reach the database";

/// Answers a POST with its body. Busybox refuses to take one for a plain file.
pub const ECHO_PATH: &str = "/cgi-bin/echo";

/// Only [`BUSY`] has it.
pub const SLOW_PATH: &str = "/cgi-bin/slow";
pub const SLOW_ANSWER_SECONDS: u64 = 5;

/// conda-forge's Caddy needs no library, but names this loader.
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// Process 1 ignores a signal that it has no handler for, and a shell runs one only in `wait`.
/// Its exit ends every process of the container, so no open connection is finished.
fn until_stopped(command: &str) -> String {
    format!("trap 'exit 0' TERM; {command} & wait")
}

fn serve(body: &str) -> String {
    let echo = page(ECHO_PATH, "body=$(head -c ${CONTENT_LENGTH:-0})");
    let server = until_stopped("httpd -f -p 8080 -h /www");
    format!("{echo}; echo {body} >/www/index.html; {server}")
}

/// Shell that installs a CGI program, which runs `script` and then answers with `$body`.
fn page(path: &str, script: &str) -> String {
    let answer = r#"printf "Content-Type: text/plain\r\n\r\n%s\n" "$body""#;
    format!(
        "mkdir -p /www/cgi-bin; printf '%s\\n' '#!/bin/sh' '{script}' '{answer}' >/www{path}; \
         chmod +x /www{path}"
    )
}

/// The busybox images in the format of `docker save`, which containerd and Docker both load.
pub fn archive() -> Result<Vec<u8>> {
    let mut archive = Archive::new();
    add_scripts(&mut archive)?;
    archive.finish()
}

/// The same and [`PROXY`], which has the paths, variables and command of Caddy's own image.
pub fn archive_with_proxy() -> Result<Vec<u8>> {
    let mut archive = Archive::new();
    let busybox = add_scripts(&mut archive)?;
    let caddy = archive.add_layer(&caddy_layer()?)?;
    let config = json!({
        "Env": [
            "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "XDG_CONFIG_HOME=/config",
            "XDG_DATA_HOME=/data",
        ],
        "Cmd": ["caddy", "run", "--config", "/etc/caddy/Caddyfile", "--adapter", "caddyfile"],
        "WorkingDir": "/srv",
        "ExposedPorts": {"80/tcp": {}, "443/tcp": {}, "443/udp": {}, "2019/tcp": {}},
    });
    archive.add_image(PROXY, &config, &[&busybox, &caddy])?;
    archive.finish()
}

/// Returns the digest of the layer that they share.
fn add_scripts(archive: &mut Archive) -> Result<String> {
    let slow_page = page(
        SLOW_PATH,
        &format!("sleep {SLOW_ANSWER_SECONDS}; body=slow"),
    );
    let scripts = [
        (WEB_1, serve("1")),
        (WEB_2, serve("2")),
        (
            SLOW,
            format!("sleep {SLOW_START_SECONDS}; {}", serve("slow")),
        ),
        (BUSY, format!("{slow_page}; {}", serve("busy"))),
        (CRASH, format!("echo {CRASH_MESSAGE} >&2; exit 1")),
        (PAUSE, until_stopped("sleep 2147483647")),
    ];
    let busybox = archive.add_layer(&busybox_layer()?)?;
    for (name, script) in scripts {
        let config = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", script]});
        archive.add_image(name, &config, &[&busybox])?;
    }
    Ok(busybox)
}

struct Archive {
    files: Builder<Vec<u8>>,
    manifest: Vec<Value>,
}

impl Archive {
    fn new() -> Self {
        Self {
            files: Builder::new(Vec::new()),
            manifest: Vec::new(),
        }
    }

    fn add_layer(&mut self, layer: &[u8]) -> Result<String> {
        let digest = digest::sha256(layer);
        add_file(&mut self.files, &format!("{digest}.tar"), layer)?;
        Ok(digest)
    }

    fn add_image(&mut self, name: &str, config: &Value, layers: &[&str]) -> Result<()> {
        let ids: Vec<_> = layers.iter().map(|it| format!("sha256:{it}")).collect();
        let image = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": ids},
        });
        let file = format!("{}.json", self.manifest.len());
        add_file(&mut self.files, &file, &serde_json::to_vec(&image)?)?;
        let layers: Vec<_> = layers.iter().map(|it| format!("{it}.tar")).collect();
        let entry = json!({"Config": file, "RepoTags": [name], "Layers": layers});
        self.manifest.push(entry);
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<u8>> {
        let manifest = serde_json::to_vec(&self.manifest)?;
        add_file(&mut self.files, "manifest.json", &manifest)?;
        Ok(self.files.into_inner()?)
    }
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

fn caddy_layer() -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for (folder, mode) in [
        ("config/caddy", 0o755),
        ("data/caddy", 0o755),
        ("srv", 0o755),
        ("tmp", 0o1777),
    ] {
        let mut header = header(EntryType::Directory, 0);
        header.set_mode(mode);
        layer.append_data(&mut header, folder, io::empty())?;
    }
    let caddy = fs::read(programs::CADDY.folder()?.join("caddy"))?;
    let caddyfile = b":80 {\n\troot * /usr/share/caddy\n\tfile_server\n}\n";
    add_file(&mut layer, "usr/bin/caddy", &caddy)?;
    add_file(&mut layer, &LOADER[1..], &fs::read(LOADER)?)?;
    add_file(&mut layer, "etc/caddy/Caddyfile", caddyfile)?;
    add_file(&mut layer, "usr/share/caddy/index.html", b"Caddy works!\n")?;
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
