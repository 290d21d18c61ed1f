//! Picks contexts from the kubeconfig, found as kubectl finds it.

use std::collections::BTreeSet;
use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube_client::Config;
use kube_client::config::{KubeConfigOptions, Kubeconfig};
use regatta_core::printable::listed;
use regatta_core::{Error, Result};
use wildmatch::WildMatch;

/// The name of the cluster that this process runs in, where there is no kubeconfig.
pub const IN_CLUSTER: &str = "in-cluster";

/// A cluster and the credentials for it, not yet connected.
pub struct Context {
    pub name: String,
    pub(crate) config: Config,
}

/// The contexts that there are to choose from. In a pod with no kubeconfig, that is its own cluster.
pub struct Contexts(Option<Kubeconfig>);

impl Contexts {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        load(file).map(Self)
    }

    /// Whether there is any cluster to be had.
    pub fn are_configured() -> bool {
        !matches!(load(None), Ok(None)) || Config::incluster().is_ok()
    }

    pub fn names(&self) -> Vec<String> {
        match &self.0 {
            Some(all) => all.contexts.iter().map(|it| it.name.clone()).collect(),
            None => Vec::from_iter(self.current()),
        }
    }

    pub fn current(&self) -> Option<String> {
        match &self.0 {
            Some(all) => all.current_context.clone().filter(|name| !name.is_empty()),
            None => Config::incluster().ok().map(|_| IN_CLUSTER.to_owned()),
        }
    }

    /// The names that `globs` match, in order; with no glob, the current one.
    pub fn matching(&self, globs: &[String]) -> Result<Vec<String>> {
        let (names, current) = (self.names(), Vec::from_iter(self.current()));
        let mut matched = BTreeSet::new();
        for glob in if globs.is_empty() { &current } else { globs } {
            let pattern = WildMatch::new(glob);
            let mut found = names.iter().filter(|name| pattern.matches(name)).peekable();
            if found.peek().is_none() {
                return Err(self.lacks(&format!("no context in the kubeconfig matches `{glob}`")));
            }
            matched.extend(found.cloned());
        }
        if matched.is_empty() {
            return Err(self.lacks("the kubeconfig has no current context"));
        }
        Ok(Vec::from_iter(matched))
    }

    /// The context `name`, for the target that goes by `target`.
    pub async fn context(&self, name: &str, target: &str) -> Result<Context> {
        let missing = || self.lacks(&format!("the kubeconfig has no context {name}"));
        let config = match &self.0 {
            Some(all) => configure(excerpt(all, name).ok_or_else(missing)?).await,
            None if name == IN_CLUSTER => Config::incluster().map_err(|error| error.to_string()),
            None => return Err(missing()),
        };
        let config = config.map_err(|error| {
            Error::new(format!("cannot use context {name}: {error}"))
                .hint("correct it in the kubeconfig")
        })?;
        let name = target.to_owned();
        Ok(Context { name, config })
    }

    /// The cluster that this process runs in or, outside a pod, that of the current context.
    pub async fn home(&self) -> Result<Context> {
        if let Ok(config) = Config::incluster() {
            let name = IN_CLUSTER.to_owned();
            return Ok(Context { name, config });
        }
        let current = self.matching(&[])?.concat();
        self.context(&current, &current).await
    }

    fn lacks(&self, problem: &str) -> Error {
        match (&self.0, &self.names()[..]) {
            (None, _) => Error::new("there is no kubeconfig")
                .hint("pass --kubeconfig FILE, or set KUBECONFIG"),
            (_, []) => Error::new(problem).hint("add a context to it"),
            (_, names) => Error::new(problem).hint(format!("its contexts are {}", listed(names))),
        }
    }
}

/// One context with its cluster and its user. A kubeconfig may have a thousand.
fn excerpt(all: &Kubeconfig, name: &str) -> Option<Kubeconfig> {
    let named = all.contexts.iter().find(|it| it.name == name)?;
    let context = named.context.clone().unwrap_or_default();
    let cluster = all.clusters.iter().find(|it| it.name == context.cluster);
    let user = (all.auth_infos.iter()).find(|it| Some(&it.name) == context.user.as_ref());
    Some(Kubeconfig {
        current_context: Some(name.to_owned()),
        contexts: vec![named.clone()],
        clusters: Vec::from_iter(cluster.cloned()),
        auth_infos: Vec::from_iter(user.cloned()),
        ..Kubeconfig::default()
    })
}

async fn configure(excerpt: Kubeconfig) -> Result<Config, String> {
    let has_own_proxy = (excerpt.clusters.iter())
        .filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref())
        .any(|url| !url.is_empty());
    let mut config = Config::from_custom_kubeconfig(excerpt, &KubeConfigOptions::default())
        .await
        .map_err(|error| error.to_string())?;
    // The library falls back on `HTTPS_PROXY`, and knows of no exceptions to it.
    let exceptions = env::var("NO_PROXY").or_else(|_| env::var("no_proxy"));
    if !has_own_proxy && is_reached_directly(&config.cluster_url, &exceptions.unwrap_or_default()) {
        config.proxy_url = None;
    }
    Ok(config)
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
