//! Runs the one Caddy of a host, which all apps on it share.

mod config;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use regatta_core::compose::ingress_network;
use regatta_core::object::text;
use regatta_core::placement::Port;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

pub use self::config::{Config, Upstream, abridged};
use crate::container::{self, Container};
use crate::engine::{Engine, Request};
use crate::files::{self, File};

pub const NAME: &str = "regatta-proxy";
pub const CADDYFILE: &str = "Caddyfile";
const APPS: &str = "/config/regatta/apps";
/// The admin interface is a socket in the container's own files, out of reach of any network.
const MAIN: &str = "{\n\tadmin unix//config/regatta/admin.sock\n\tpersist_config off\n\tskip_install_trust\n\tgrace_period 1m\n}\nimport apps/*/Caddyfile\n";

/// `$1` is a folder with the app's new files, and `$2` the app. A copy of every app's part is
/// checked with it, so a bad one never gets where a restart would read it.
const CHECK: &str = r#"set -e; trap 'rm -rf "$1"' EXIT
cp -r /config/regatta/Caddyfile /config/regatta/apps "$1"; mkdir -p "$1/apps/$2"; cp "$1/new/Caddyfile" "$1/apps/$2"
caddy validate --config "$1/Caddyfile"
"#;
/// Goes on from `CHECK`. Slots come before the Caddyfile that reads them, and leave after it.
const INSTALL: &str = r#"cd /config/regatta; mkdir -p "apps/$2"; names=" $(cd "$1/new"; echo *) "
for file in "$1"/new/*.*; do [ ! -e "$file" ] || mv "$file" "apps/$2"; done
if ! cmp -s "$1/new/Caddyfile" "apps/$2/Caddyfile"; then
  [ ! -e "apps/$2/Caddyfile" ] || cp "apps/$2/Caddyfile" "$1/before"; mv "$1/new/Caddyfile" "apps/$2"
  caddy reload --config Caddyfile || { rm "apps/$2/Caddyfile"; [ ! -e "$1/before" ] || mv "$1/before" "apps/$2/Caddyfile"; exit 1; }
fi
for file in "apps/$2"/*; do case "$names" in *" ${file##*/} "*) ;; *) rm "$file";; esac; done
[ -s "apps/$2/Caddyfile" ] || rm -r "apps/$2"
"#;
/// `$1` is the app's folder, `$2` an address as `/proc/net/tcp` has it, and `$3` the tenths of a
/// second to wait for its connections to end. The rest are pairs of a slot and its new content.
const SWITCH: &str = r#"cd "$1" 2>/dev/null || exit 0; address=$2; patience=$3; shift 3; mkdir -p .next.$$
while [ $# -gt 0 ]; do printf %s "$2" > ".next.$$/$1"; shift 2; done
mv .next.$$/* . 2>/dev/null; rmdir .next.$$ || exit 1
while [ "$patience" -gt 0 ] && sleep 0.1 && grep -qE " $address:[0-9A-F]{4} 0[12] " /proc/net/tcp; do patience=$((patience - 1)); done
"#;

/// A host's proxy, as it is for one app.
#[derive(Clone)]
pub struct Live {
    pub container: Container,
    /// The app's Caddyfile and slots.
    pub files: BTreeMap<String, String>,
}

impl Live {
    pub async fn observe(engine: &Engine, host: usize, app: &str) -> Result<Option<Self>> {
        let Some(container) = Container::inspect(engine, host, NAME).await? else {
            return Ok(None);
        };
        Ok(Some(Self {
            files: files::download(engine, NAME, &format!("{APPS}/{app}")).await?,
            container,
        }))
    }

    pub fn is_running(&self) -> bool {
        self.container.status() == "running"
    }

    pub fn caddyfile(&self) -> &str {
        self.files.get(CADDYFILE).map_or("", String::as_str)
    }
}

pub fn ports() -> [Port; 3] {
    [(80, "tcp"), (443, "tcp"), (443, "udp")].map(|(number, protocol)| Port {
        address: String::new(),
        number,
        protocol: protocol.to_owned(),
    })
}

/// Creates the proxy if the host has none, starts it, and joins it to the app's ingress network.
pub async fn start(engine: &Engine, app: &str, image: Option<&str>) -> Result<()> {
    if let Some(image) = image {
        let bindings: Value = ports()
            .iter()
            .map(|port| {
                (
                    port.to_string(),
                    json!([{"HostPort": port.number.to_string()}]),
                )
            })
            .collect();
        let body = json!({
            "Image": image,
            "Entrypoint": ["caddy"],
            "Cmd": ["run", "--config", "/config/regatta/Caddyfile"],
            "Env": ["XDG_CONFIG_HOME=/config", "XDG_DATA_HOME=/data"],
            "ExposedPorts": ports().iter().map(|port| (port.to_string(), json!({}))).collect::<Value>(),
            "HostConfig": {
                "PortBindings": bindings,
                "Binds": [format!("{NAME}-config:/config"), format!("{NAME}-data:/data")],
                "RestartPolicy": {"Name": "unless-stopped"},
            },
        });
        // Another app's run may be creating it at this moment.
        let reply = engine
            .ask(
                Request::post(&["containers", "create"])
                    .query("name", NAME)
                    .json(&body),
            )
            .await?;
        if !reply.status.is_success() && reply.status != 409 {
            return Err(engine.refusal(&reply.message()));
        }
    }
    let folder = File {
        content: None,
        mode: 0o755,
        ..File::plain("regatta/apps".to_owned(), "")
    };
    files::upload(
        engine,
        NAME,
        "/config",
        vec![folder, File::plain(format!("regatta/{CADDYFILE}"), MAIN)],
    )
    .await?;
    container::command(engine, NAME, "start").await?;
    let network = ingress_network(app);
    if Container::inspect(engine, 0, NAME)
        .await?
        .is_some_and(|proxy| !proxy.is_on(&network))
    {
        engine
            .send(
                Request::post(&["networks", &network, "connect"]).json(&json!({"Container": NAME})),
            )
            .await?;
    }
    let wait = "for _ in $(seq 100); do grep -q admin.sock /proc/net/unix && exit; sleep 0.05; done; echo Caddy did not come up; exit 1";
    run(engine, wait, &[])
        .await
        .map_err(|error| error.hint(format!("see `docker logs {NAME}`")))
}

/// Has Caddy validate the app's part together with those of the other apps.
pub async fn check(engine: &Engine, app: &str, config: &Config) -> Result<()> {
    let folder = stage(
        engine,
        "/tmp",
        vec![File::plain(CADDYFILE.to_owned(), config.caddyfile.as_str())],
    )
    .await?;
    run(engine, CHECK, &[&folder, app]).await
}

/// Puts the app's part in place, and reloads if its Caddyfile is another one. `serving` gives the
/// containers of a service.
pub async fn install(
    engine: &Engine,
    app: &str,
    config: &Config,
    serving: impl Fn(&str) -> Vec<String>,
) -> Result<()> {
    let slots = config
        .upstreams
        .iter()
        .flat_map(|(key, upstream)| slots(key, upstream, &serving(&upstream.service)));
    let files = slots
        .chain([(CADDYFILE.to_owned(), config.caddyfile.clone())])
        .map(|(name, content)| File::plain(name, content));
    // A move is atomic only within one volume.
    let folder = stage(engine, "/config", files.collect()).await?;
    run(engine, &format!("{CHECK}{INSTALL}"), &[&folder, app]).await
}

/// Removes the proxy if no app has routes in it. Its certificates stay, in their volume.
pub async fn remove_if_idle(engine: &Engine) -> Result<()> {
    if files::download(engine, NAME, APPS).await?.is_empty() {
        container::remove(engine, NAME).await?;
        engine
            .find(Request::delete(&["volumes", &format!("{NAME}-config")]))
            .await?;
    }
    Ok(())
}

/// Points a service's slots at `serving`, and waits until the proxy has no connection to `leaving`.
pub async fn switch(
    engine: &Engine,
    app: &str,
    upstreams: &[(String, Upstream)],
    serving: &[String],
    leaving: Option<(&Container, Duration)>,
) -> Result<()> {
    let draining = leaving.and_then(|(old, patience)| {
        Some((
            old.address_on(&ingress_network(app))
                .parse::<Ipv4Addr>()
                .ok()?,
            patience,
        ))
    });
    let (address, patience) = draining.unwrap_or((Ipv4Addr::UNSPECIFIED, Duration::ZERO));
    let mut words = vec![
        format!("{APPS}/{app}"),
        format!("{:08X}", u32::from_le_bytes(address.octets())),
        (patience.as_millis() / 100).to_string(),
    ];
    words.extend(
        upstreams
            .iter()
            .flat_map(|(key, upstream)| slots(key, upstream, serving))
            .flat_map(<[String; 2]>::from),
    );
    run(
        engine,
        SWITCH,
        &words.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await
}

/// Whether the proxy can connect to the container.
pub async fn reaches(engine: &Engine, container: &Container, port: u16) -> Result<bool> {
    Ok(engine
        .exec(
            NAME,
            &[
                "nc",
                "-w",
                "1",
                container.short_id(),
                &port.to_string(),
                "-e",
                "true",
            ],
        )
        .await?
        .0
        == 0)
}

/// Each file of an upstream, with its content.
pub fn slots(key: &str, upstream: &Upstream, containers: &[String]) -> Vec<(String, String)> {
    upstream
        .addresses(containers)
        .into_iter()
        .enumerate()
        .map(|(slot, address)| (format!("{key}.{slot}"), address))
        .collect()
}

async fn stage(engine: &Engine, parent: &str, mut files: Vec<File>) -> Result<String> {
    let folder = format!("regatta-{:016x}", fastrand::u64(..));
    for file in &mut files {
        file.path = format!("{folder}/new/{}", file.path);
    }
    files::upload(engine, NAME, parent, files)
        .await
        .map(|()| format!("{parent}/{folder}"))
}

async fn run(engine: &Engine, script: &str, arguments: &[&str]) -> Result<()> {
    let (code, output) = engine
        .exec(NAME, &[&["sh", "-c", script, "sh"], arguments].concat())
        .await?;
    if code == 0 {
        return Ok(());
    }
    let last = output
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or_default();
    let logged: Value = serde_json::from_str(last).unwrap_or_default();
    let said = if logged.is_object() {
        text(&logged["msg"])
    } else {
        last.trim_start_matches("Error: ")
    };
    Err(Error::new(format!(
        "Caddy on {} says: {said}",
        engine.endpoint.name
    )))
}
