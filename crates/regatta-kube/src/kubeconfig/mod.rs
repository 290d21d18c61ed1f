//! Picks contexts from the kubeconfig, found as kubectl finds it.

mod file;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use kube_client::Config;
use kube_client::config::{KubeConfigOptions, Kubeconfig};
use regatta_core::printable::listed;
use regatta_core::{Error, Result};
use wildmatch::WildMatch;

use crate::api::{Login, Plugins, is_reached_directly};

/// The name of the cluster that this process runs in, where there is no kubeconfig.
pub const IN_CLUSTER: &str = "in-cluster";

/// A cluster and the credentials for it, not yet connected.
pub struct Context {
    pub name: String,
    pub(crate) login: Login,
}

/// The contexts that there are to choose from. In a pod with no kubeconfig, that is its own cluster.
pub struct Contexts {
    kubeconfig: Option<Kubeconfig>,
    plugins: Plugins,
}

impl Contexts {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Ok(Self {
            kubeconfig: load(file)?,
            plugins: Plugins::default(),
        })
    }

    /// Whether there is any cluster to be had.
    pub fn are_configured() -> bool {
        !matches!(load(None), Ok(None)) || Config::incluster().is_ok()
    }

    pub fn names(&self) -> Vec<String> {
        match &self.kubeconfig {
            Some(all) => all.contexts.iter().map(|it| it.name.clone()).collect(),
            None => Vec::from_iter(self.current()),
        }
    }

    pub fn current(&self) -> Option<String> {
        match &self.kubeconfig {
            Some(all) => all.current_context.clone(),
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
        let config = match &self.kubeconfig {
            Some(all) => configure(excerpt(all, name).ok_or_else(missing)?).await,
            None if name == IN_CLUSTER => Config::incluster().map_err(|error| error.to_string()),
            None => return Err(missing()),
        };
        let config = config.map_err(|error| {
            Error::new(format!("cannot use context {name}: {error}"))
                .hint("correct it in the kubeconfig")
        })?;
        Ok(self.named(target, config))
    }

    /// The cluster that this process runs in or, outside a pod, that of the current context.
    pub async fn home(&self) -> Result<Context> {
        if let Ok(config) = Config::incluster() {
            return Ok(self.named(IN_CLUSTER, config));
        }
        let current = self.matching(&[])?.concat();
        self.context(&current, &current).await
    }

    fn named(&self, name: &str, mut config: Config) -> Context {
        // In a request, an empty namespace stands for all of them.
        config.default_namespace = match config.default_namespace.trim() {
            "" => "default".to_owned(),
            namespace => namespace.to_owned(),
        };
        Context {
            name: name.to_owned(),
            login: Login::new(config, &self.plugins),
        }
    }

    fn lacks(&self, problem: &str) -> Error {
        match (&self.kubeconfig, &self.names()[..]) {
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
    let exceptions = ["NO_PROXY", "no_proxy"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|list| !list.is_empty()));
    if !has_own_proxy && is_reached_directly(&config.cluster_url, &exceptions.unwrap_or_default()) {
        config.proxy_url = None;
    }
    Ok(config)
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
        let read = file::read(&file).and_then(|next| Ok(earlier.merge(next)?));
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
