//! Picks a context from the kubeconfig, found as kubectl finds it.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube_client::Config;
use kube_client::config::{KubeConfigOptions, Kubeconfig};
use regatta_core::{Error, Result};
use wildmatch::WildMatch;

const MOST_NAMES_LISTED: usize = 12;

/// A cluster and the credentials for it, not yet connected.
pub struct Context {
    pub name: String,
    pub(crate) config: Config,
}

impl Context {
    /// Whether there is any cluster to be had.
    pub fn is_configured() -> bool {
        !matches!(load(None), Ok(None)) || Config::incluster().is_ok()
    }

    /// The one context that `globs` match; with no glob, `preferred` if there is such a context,
    /// else the current one.
    pub async fn select(
        file: Option<&Path>,
        globs: &[String],
        preferred: Option<&str>,
    ) -> Result<Self> {
        let Some(kubeconfig) = load(file)? else {
            let config = Config::incluster().ok().filter(|_| globs.is_empty());
            let config = config.ok_or_else(|| {
                Error::new("there is no kubeconfig")
                    .hint("pass --kubeconfig FILE, or set KUBECONFIG")
            })?;
            return Ok(Self {
                name: "in-cluster".to_owned(),
                config,
            });
        };
        let is_known = |name: &&str| {
            kubeconfig
                .contexts
                .iter()
                .any(|context| context.name == *name)
        };
        let name = match preferred.filter(is_known) {
            Some(name) if globs.is_empty() => name.to_owned(),
            _ => pick(&kubeconfig, globs)?,
        };
        let options = KubeConfigOptions {
            context: Some(name.clone()),
            ..KubeConfigOptions::default()
        };
        let has_own_proxy = names_a_proxy(&kubeconfig, &name);
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(|error| {
                Error::new(format!("cannot use context {name}: {error}"))
                    .hint("correct it in the kubeconfig")
            })?;
        // The library falls back on `HTTPS_PROXY`, and knows of no exceptions to it.
        let exceptions = env::var("NO_PROXY").or_else(|_| env::var("no_proxy"));
        if !has_own_proxy
            && is_reached_directly(&config.cluster_url, &exceptions.unwrap_or_default())
        {
            config.proxy_url = None;
        }
        Ok(Self { name, config })
    }
}

fn names_a_proxy(kubeconfig: &Kubeconfig, context: &str) -> bool {
    let proxy = || {
        let context = kubeconfig.contexts.iter().find(|it| it.name == context)?;
        let name = &context.context.as_ref()?.cluster;
        let cluster = kubeconfig.clusters.iter().find(|it| it.name == *name)?;
        cluster.cluster.as_ref()?.proxy_url.as_ref()
    };
    proxy().is_some_and(|url| !url.is_empty())
}

/// Whether `HTTPS_PROXY` does not apply. As in kubectl, it never applies to this machine.
fn is_reached_directly(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    // The matcher takes a wildcard for names only, and no entry with a port.
    let with_port = server.authority().map(http::uri::Authority::as_str);
    let mut entries = no_proxy.split(',').map(str::trim);
    let is_named = entries.any(|entry| entry == "*" || Some(entry) == with_port);
    let matcher = Matcher::builder().https("http://proxy").no(no_proxy);
    is_local || is_named || matcher.build_lossy().intercept(server).is_none()
}

fn load(file: Option<&Path>) -> Result<Option<Kubeconfig>> {
    let mut files: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir()
            .map(|home| home.join(".kube/config"))
            .into_iter()
            .collect(),
    };
    files.retain(|file| file.exists());
    if let Some(file) = file {
        files = vec![file.to_owned()];
    }
    let mut merged = None;
    for file in files {
        let earlier: Kubeconfig = merged.unwrap_or_default();
        let read = Kubeconfig::read_from(&file).and_then(|next| earlier.merge(next));
        merged = Some(read.map_err(|error| {
            // The parser quotes the lines around a mistake, and those may hold credentials.
            let error = error.to_string();
            let reason = error.lines().next().unwrap_or_default();
            Error::new(format!(
                "cannot read the kubeconfig {}: {reason}",
                file.display()
            ))
            .hint("check --kubeconfig and KUBECONFIG")
        })?);
    }
    Ok(merged)
}

fn pick(kubeconfig: &Kubeconfig, globs: &[String]) -> Result<String> {
    let names: Vec<&str> = kubeconfig
        .contexts
        .iter()
        .map(|context| context.name.as_str())
        .collect();
    let choices = || format!("pass --context with one of: {}", listed(&names));
    let current = Vec::from_iter(
        kubeconfig
            .current_context
            .clone()
            .filter(|name| !name.is_empty()),
    );
    let mut matched = Vec::new();
    for glob in if globs.is_empty() { &current } else { globs } {
        let pattern = WildMatch::new(glob);
        if !names.iter().any(|name| pattern.matches(name)) {
            return Err(
                Error::new(format!("no context in the kubeconfig matches `{glob}`"))
                    .hint(choices()),
            );
        }
        matched.extend(names.iter().copied().filter(|name| pattern.matches(name)));
    }
    matched.sort_unstable();
    matched.dedup();
    match matched[..] {
        [name] => Ok(name.to_owned()),
        [] => Err(Error::new("the kubeconfig has no current context").hint(choices())),
        _ => Err(Error::usage(format!(
            "--context matches several contexts: {}",
            listed(&matched)
        ))
        .hint("a run has one target; name one of them")),
    }
}

fn listed(names: &[&str]) -> String {
    match names.split_at_checked(MOST_NAMES_LISTED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ if names.is_empty() => "(it has none)".to_owned(),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_of_the_environment_spares_this_machine_and_the_exceptions() {
        let is_direct = |server, no_proxy| is_reached_directly(&Uri::from_static(server), no_proxy);
        assert!(is_direct("https://127.0.0.1:6443", ""));
        assert!(is_direct("https://[::1]:6443", ""));
        assert!(is_direct("https://api.corp.test", "other.test, .corp.test"));
        assert!(is_direct(
            "https://api.corp.test:6443",
            "api.corp.test:6443"
        ));
        assert!(is_direct("https://10.1.2.3:6443", "10.0.0.0/8"));
        assert!(is_direct("https://10.1.2.3:6443", "*"));
        assert!(!is_direct("https://api.corp.test", "other.test"));
        assert!(!is_direct("https://10.1.2.3:6443", ""));
    }
}
