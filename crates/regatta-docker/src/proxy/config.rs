//! Writes an app's part of the Caddyfile.
//!
//! Every reload of Caddy loses requests, so the Caddyfile never names a container. It names files,
//! which Caddy reads for each request, and a release only rewrites those. There are more of these
//! slots than replicas, so scaling needs no reload either.

use std::collections::BTreeMap;
use std::fmt::Write;

use regatta_core::object::{items, text};
use regatta_core::{Error, Result};

use super::{APPS, sites};
use crate::service::Service;

/// Replicas share them evenly if there are 1, 2, 3, 4, 6 or 12.
const SLOTS: usize = 12;
/// Nothing listens here. Caddy holds a request and keeps trying until the slot names a container.
const NOWHERE: &str = "127.0.0.1:1";
const TUNING: &str = "{
\t\tlb_try_duration 5s
\t\tlb_try_interval 25ms
\t\trequest_buffers 64KiB
\t\tstream_close_delay 1h
\t\ttransport http {
\t\t\tkeepalive 1s
\t\t}
\t}";
/// No public authority issues a certificate for these.
const PRIVATE_ENDINGS: &str = ".example .home.arpa .internal .invalid .lan .local .localhost .test";

/// One set of slots, and the port of the service that it leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub service: String,
    pub port: u16,
    pub slots: usize,
}

/// What one host's proxy does for one app.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The site of each route, by its key. In that order, a route changes hands without a reload.
    routes: BTreeMap<String, String>,
    /// What comes from `x-caddy`.
    custom: String,
    /// By the name of their files. A route's are named after its address and not its service, so
    /// that a change of port or of service needs no reload.
    pub upstreams: BTreeMap<String, Upstream>,
}

/// The slots of an upstream, as a rollout rewrites them.
#[derive(Clone)]
pub struct Slots {
    pub key: String,
    pub upstream: Upstream,
    /// The port that they lead to before the rollout.
    pub former_port: u16,
}

impl Slots {
    pub fn as_before(&self) -> Self {
        let mut slots = self.clone();
        slots.upstream.port = self.former_port;
        slots
    }
}

impl Upstream {
    /// The name and the content of each slot, for these containers.
    pub fn files(&self, key: &str, containers: &[String]) -> Vec<(String, String)> {
        let mut containers = containers.iter().cycle();
        let file = |slot: usize| {
            let address = match containers.next() {
                Some(name) => format!("{name}:{}", self.port),
                None => NOWHERE.to_owned(),
            };
            (format!("{key}.{slot}"), address)
        };
        (0..self.slots).map(file).collect()
    }
}

impl Config {
    pub fn caddyfile(&self) -> String {
        let parts = self.routes.values().chain([&self.custom]);
        parts.map(String::as_str).collect()
    }

    /// `replicas` says how many of a service the host has.
    pub fn add(
        &mut self,
        app: &str,
        service: &Service,
        replicas: &dyn Fn(&str) -> Option<usize>,
    ) -> Result<()> {
        let name = service.name();
        let routes = items(&service.spec()["x-ports"]).iter().map(text);
        for (scheme, hostname, port) in routes.filter_map(route) {
            let key = format!("{scheme}-{}", hostname.replace('*', "_"));
            if let Some(Upstream { service, .. }) = self.upstreams.get(&key) {
                let message = format!("{scheme}://{hostname} is already routed to {service}");
                return Err(Error::new(message).hint("give each route a hostname of its own"));
            }
            check_wildcards(&format!("{scheme}://{hostname}"))?;
            let slots = self.upstream(app, key.clone(), name, port, replicas(name).unwrap_or(0));
            let site = self.routes.entry(key).or_default();
            let _ = writeln!(site, "{scheme}://{hostname} {{");
            if scheme == "https" && is_private(hostname) {
                *site += "\ttls internal\n";
            }
            let _ = writeln!(site, "\treverse_proxy {slots} {TUNING}\n}}");
        }
        let written = text(&service.spec()["x-caddy"]);
        check_wildcards(written)?;
        for line in written.lines() {
            let expanded = self.expand(app, service, line, replicas)?;
            self.custom += &expanded;
            let line = line.trim();
            if line.starts_with("reverse_proxy") && line.ends_with("}}") {
                let _ = write!(self.custom, " {TUNING}");
            }
            self.custom.push('\n');
        }
        Ok(())
    }

    /// Fills in `{{.Name}}` and `{{upstreams ["SERVICE"] [PORT]}}`.
    fn expand(
        &mut self,
        app: &str,
        service: &Service,
        line: &str,
        replicas: &dyn Fn(&str) -> Option<usize>,
    ) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), line);
        while let Some((before, opened)) = rest.split_once("{{")
            && let Some((inside, after)) = opened.split_once("}}")
        {
            let unknown = || {
                Error::new(format!("`{{{{{inside}}}}}` in `x-caddy` is not supported"))
                    .hint("write {{upstreams PORT}} or {{upstreams \"SERVICE\" PORT}}")
            };
            let words: Vec<&str> = inside.split_whitespace().collect();
            let (name, port) = match words[..] {
                [".Name"] => {
                    expanded.extend([before, service.name()]);
                    rest = after;
                    continue;
                }
                ["upstreams"] => (service.name(), "80"),
                ["upstreams", name] if name.starts_with('"') => (name.trim_matches('"'), "80"),
                ["upstreams", port] => (service.name(), port),
                ["upstreams", name, port] => (name.trim_matches('"'), port),
                _ => return Err(unknown()),
            };
            let port = port.parse().map_err(|_| unknown())?;
            let count = replicas(name).ok_or_else(|| {
                Error::new(format!(
                    "`x-caddy` names {name}, which is not a published service on the same host"
                ))
                .hint("give it x-ports or x-caddy of its own")
            })?;
            expanded.extend([
                before,
                &self.upstream(app, format!("{name}-{port}"), name, port, count),
            ]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn upstream(
        &mut self,
        app: &str,
        key: String,
        service: &str,
        port: u16,
        replicas: usize,
    ) -> String {
        let slots = replicas.max(1).next_multiple_of(SLOTS);
        // Without `tcp/`, Caddy takes the start of the path for a network and adds a port.
        let placeholders: Vec<String> = (0..slots)
            .map(|slot| format!("tcp/{{file.{APPS}/{app}/{key}.{slot}}}"))
            .collect();
        self.upstreams.insert(
            key,
            Upstream {
                service: service.to_owned(),
                port,
                slots,
            },
        );
        placeholders.join(" ")
    }
}

/// The scheme, hostname and port of `HOSTNAME:PORT/SCHEME`.
fn route(written: &str) -> Option<(&str, &str, u16)> {
    let (address, scheme) = written.rsplit_once('/')?;
    let (hostname, port) = address.rsplit_once(':')?;
    Some((scheme, hostname, port.parse().ok()?))
}

/// Only a DNS challenge gets a public wildcard certificate. While Caddy tries in vain, it gets none
/// for the names below, which may be other apps'.
fn check_wildcards(caddyfile: &str) -> Result<()> {
    let mut words = caddyfile.split_whitespace();
    let may_have_one = words.any(|word| ["tls", "import"].contains(&word));
    let sites = sites::of(caddyfile);
    let mut wildcards = sites.iter().filter_map(sites::Site::https_wildcard);
    match wildcards.find(|name| !may_have_one && !is_private(name)) {
        Some(name) => Err(Error::new(format!(
            "Caddy cannot get a certificate for {name} by itself"
        ))
        .hint("name each host, or write the site in `x-caddy` with a `tls` of its own")),
        None => Ok(()),
    }
}

fn is_private(hostname: &str) -> bool {
    let mut endings = PRIVATE_ENDINGS.split(' ');
    !hostname.contains('.') || endings.any(|ending| hostname.ends_with(ending))
}

/// A Caddyfile as a person wants to read it: without the slots and the tuning.
pub fn abridged(caddyfile: &str) -> String {
    let shorten = |line: &str| match line.split_once(&format!("tcp/{{file.{APPS}/")) {
        Some((before, _)) => format!(
            "{before}…{}\n",
            line.rsplit_once('}').map_or("", |(_, after)| after)
        ),
        None => format!("{line}\n"),
    };
    caddyfile
        .replace(&format!(" {TUNING}"), "")
        .replace('\t', "  ")
        .lines()
        .map(shorten)
        .collect()
}

#[cfg(test)]
mod tests {
    use regatta_core::object::Object;
    use regatta_core::origin::Origin;
    use serde_json::{Value, json};

    use super::*;

    fn config(mut spec: Value, replicas: usize) -> Result<Config> {
        (spec["apiVersion"], spec["kind"], spec["metadata"]) = (
            json!("compose/v1"),
            json!("Service"),
            json!({"name": "web"}),
        );
        let service = Service::from(Object::new(spec, Origin::named("test"))?);
        let mut config = Config::default();
        config
            .add("shop", &service, &|name| {
                (name == "web").then_some(replicas)
            })
            .map(|()| config)
    }

    #[test]
    fn neither_scaling_nor_a_new_port_changes_the_caddyfile() {
        let caddyfile = |route: &str, replicas| {
            config(json!({"x-ports": [route]}), replicas)
                .unwrap()
                .caddyfile()
        };
        assert_eq!(
            caddyfile("a.test:80/http", 1),
            caddyfile("a.test:8080/http", 12)
        );
        assert_eq!(
            abridged(&caddyfile("a.test:80/http", 1)),
            "http://a.test {\n  reverse_proxy …\n}\n"
        );
    }

    #[test]
    fn a_wildcard_that_would_get_no_certificate_is_refused() {
        let route = |route: &str| config(json!({"x-ports": [route]}), 1);
        assert!(route("*.example.com:80/https").is_err());
        assert!(route("*.example.com:80/http").is_ok() && route("*.localhost:80/https").is_ok());

        let site = |line| {
            config(
                json!({"x-caddy": format!("*.example.com {{\n{line}\n}}")}),
                1,
            )
        };
        assert!(site("respond hi").is_err() && site("tls internal").is_ok());
    }

    #[test]
    fn a_template_that_is_not_understood_is_refused() {
        let upstreams = |line: &str| {
            config(json!({"x-caddy": line}), 1)
                .map(|config| config.upstreams.into_keys().collect::<Vec<_>>())
        };
        assert_eq!(
            upstreams("reverse_proxy {{ upstreams 8080 }}"),
            Ok(vec!["web-8080".to_owned()])
        );
        assert!(
            upstreams("{{range .Upstreams}}").is_err()
                && upstreams(r#"{{upstreams "db" 1}}"#).is_err()
        );
    }
}
