//! Checks and changes an app's files in the proxy: its Caddyfile, and the slots that it names.

use std::net::Ipv4Addr;
use std::time::Duration;

use regatta_core::compose::ingress_network;
use regatta_core::{Error, Result};

use super::{APPS, CADDYFILE, Config, NAME, Slots, run, sites};
use crate::container::Container;
use crate::engine::Engine;
use crate::files::{self, File};

/// Requests in flight get this long, or the service's grace period if that is longer.
pub const DRAIN: Duration = Duration::from_secs(30);

/// An older Caddy cannot read the slots. It would take the Caddyfile, and serve no request.
pub const CHECK_VERSION: &str = r#"
case $(caddy version) in v2.[0-7].* | 2.[0-7].*)
  echo "it is $(caddy version | cut -d ' ' -f 1), and Regatta needs 2.8 or later"
  exit 1
esac
"#;

/// `$1` is a folder with the app's new files, and `$2` the app. A copy of every app's part is
/// checked with it, so a bad one never gets where a restart would read it. Validating makes
/// certificate authorities, which must not get among the real ones.
const CHECK: &str = r#"
set -e
trap 'rm -rf "$1"' EXIT
cd /config/regatta
for file in Caddyfile apps/*/Caddyfile; do
  [ ! -e "$file" ] || { mkdir -p "$1/$(dirname "$file")"; cp "$file" "$1/$file"; }
done
mkdir -p "$1/apps/$2"
cp "$1/new/Caddyfile" "$1/apps/$2"
XDG_DATA_HOME="$1/data" caddy validate --config "$1/Caddyfile"
"#;

/// Goes on from `CHECK`. Slots come before the Caddyfile that reads them, and leave after it.
const INSTALL: &str = r#"
own="apps/$2"
names=" $(cd "$1/new"; echo *) "
mkdir -p "$own"
mv "$1"/new/*.* "$own" 2>/dev/null || [ "$names" = " Caddyfile " ]
if ! cmp -s "$1/new/Caddyfile" "$own/Caddyfile"; then
  [ ! -e "$own/Caddyfile" ] || cp "$own/Caddyfile" "$1/before"
  mv "$1/new/Caddyfile" "$own"
  if ! caddy reload --config Caddyfile; then
    if [ -e "$1/before" ]; then mv "$1/before" "$own/Caddyfile"; else rm -r "$own"; fi
    exit 1
  fi
fi
for file in "$own"/*; do
  case "$names" in *" ${file##*/} "*) ;; *) rm "$file";; esac
done
[ -s "$own/Caddyfile" ] || rm -r "$own"
"#;

/// `$1` is the app's folder, `$2` an address as `/proc/net/tcp` has it, and `$3` the tenths of a
/// second to wait for its connections to end. The rest are pairs of a slot and its new content.
const SWITCH: &str = r#"
folder=$1 address=$2 patience=$3
shift 3
if [ $# -gt 0 ] && cd "$folder" 2>/dev/null; then
  mkdir -p .next.$$
  while [ $# -gt 0 ]; do printf %s "$2" > ".next.$$/$1" || exit; shift 2; done
  mv .next.$$/* . && rmdir .next.$$ || exit
fi
while [ "$patience" -gt 0 ] && sleep 0.1; do
  grep -qE " $address:[0-9A-F]{4} 0[12] " /proc/net/tcp || break
  patience=$((patience - 1))
done
"#;

/// Prints each app's name and Caddyfile, with a form feed before both.
const PRINT: &str = r#"
cd /config/regatta/apps
for app in *; do
  [ ! -e "$app/Caddyfile" ] || { printf '\f%s\f' "$app"; cat "$app/Caddyfile"; }
done
"#;

/// Has Caddy validate the app's part together with those of the other apps.
pub async fn check(engine: &Engine, app: &str, config: &Config) -> Result<()> {
    let (version, addresses) = futures::join!(
        run(engine, CHECK_VERSION, &[]),
        check_addresses(engine, app, config)
    );
    addresses?;
    let renewal = format!("pull a newer image for the proxy, remove {NAME}, and apply again");
    version.map_err(|error| error.hint(renewal))?;
    let caddyfile = File::plain(CADDYFILE.to_owned(), config.caddyfile());
    let checked = run_on(engine, CHECK, app, "/tmp", vec![caddyfile]).await;
    checked.map_err(|error| error.hint("correct `x-caddy`; no route was changed"))
}

/// Puts the app's part in place, and reloads if its Caddyfile is another one. `serving` gives the
/// containers of a service.
pub async fn install(
    engine: &Engine,
    app: &str,
    config: &Config,
    serving: impl Fn(&str) -> Vec<String>,
) -> Result<()> {
    // Another app may have taken one since the plan was made.
    check_addresses(engine, app, config).await?;
    let files = config
        .upstreams
        .iter()
        .flat_map(|(key, upstream)| upstream.files(key, &serving(&upstream.service)))
        .chain([(CADDYFILE.to_owned(), config.caddyfile())])
        .map(|(name, content)| File::plain(name, content));
    // A move is atomic only within one volume.
    let script = format!("{CHECK}{INSTALL}");
    run_on(engine, &script, app, "/config", files.collect()).await
}

/// Points a service's slots at `serving`, and waits until the proxy has no connection to `leaving`.
pub async fn switch(
    engine: &Engine,
    app: &str,
    slots: &[Slots],
    serving: &[String],
    leaving: Option<(&Container, Duration)>,
) -> Result<()> {
    let draining = leaving.and_then(|(old, patience)| {
        let address = old.address_on(&ingress_network(app)).parse().ok()?;
        Some((address, patience))
    });
    let (address, patience) = draining.unwrap_or((Ipv4Addr::UNSPECIFIED, Duration::ZERO));
    let mut words = vec![
        format!("{APPS}/{app}"),
        format!("{:08X}", u32::from_le_bytes(address.octets())),
        (patience.as_millis() / 100).to_string(),
    ];
    for Slots { key, upstream, .. } in slots {
        let files = upstream.files(key, serving);
        words.extend(files.into_iter().flat_map(<[String; 2]>::from));
    }
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    run(engine, SWITCH, &words).await.map(drop)
}

/// The Caddyfile of each app that has routes, after the app's name.
pub(super) async fn caddyfiles(engine: &Engine) -> Result<Vec<(String, String)>> {
    let printed = run(engine, PRINT, &[]).await?;
    let parts: Vec<&str> = printed.split('\x0c').skip(1).collect();
    let (pairs, _) = parts.as_chunks();
    let owned = |[app, caddyfile]: &[&str; 2]| ((*app).to_owned(), (*caddyfile).to_owned());
    Ok(pairs.iter().map(owned).collect())
}

async fn check_addresses(engine: &Engine, app: &str, config: &Config) -> Result<()> {
    let wanted = sites::of(&config.caddyfile());
    let mut errors = Vec::new();
    for (other, caddyfile) in caddyfiles(engine).await? {
        for site in sites::of(&caddyfile) {
            if other != app && wanted.contains(&site) {
                let error = engine.refusal(&format!("{site} is already routed to the app {other}"));
                errors.push(error.hint("use another hostname, or take it from that app first"));
            }
        }
    }
    Error::all(errors)
}

/// Uploads `files` to a new folder in `parent`, and runs a script that starts as `CHECK` does.
async fn run_on(
    engine: &Engine,
    script: &str,
    app: &str,
    parent: &str,
    mut files: Vec<File>,
) -> Result<()> {
    let folder = format!("regatta-{:016x}", fastrand::u64(..));
    for file in &mut files {
        file.path = format!("{folder}/new/{}", file.path);
    }
    files::upload(engine, NAME, parent, files).await?;
    let folder = format!("{parent}/{folder}");
    run(engine, script, &[&folder, app]).await.map(drop)
}
