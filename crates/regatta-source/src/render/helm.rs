//! Runs Helm: pulls a chart, and renders one. Helm 3 and Helm 4 get the same arguments.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use regatta_core::{Error, Result};
use serde::Deserialize;

use super::ClusterAccess;
use crate::bounds;
use crate::prerequisite::Prerequisite;
use crate::program::{self, Scratch, Turn};
use crate::tree::{self, Dialect};
use crate::values::Values;

/// Each of these would point `lookup` at another cluster than the target.
const REDIRECTS: [&str; 8] = [
    "HELM_KUBEAPISERVER",
    "HELM_KUBEASGROUPS",
    "HELM_KUBEASUSER",
    "HELM_KUBECAFILE",
    "HELM_KUBECONTEXT",
    "HELM_KUBEINSECURE_SKIP_TLS_VERIFY",
    "HELM_KUBETLS_SERVER_NAME",
    "HELM_KUBETOKEN",
];

/// A repository from `helm repo add`.
#[derive(Deserialize)]
struct Added {
    name: String,
    url: String,
}

/// One run of `helm template`.
#[derive(Clone, Default)]
pub(crate) struct Template<'a> {
    pub release_name: &'a str,
    pub namespace: &'a str,
    pub values: Values,
    pub set: &'a [String],
    pub kube_version: Option<&'a str>,
    /// Helm adds them to all versions that Kubernetes ever had.
    pub api_versions: BTreeSet<&'a str>,
    pub is_upgrade: bool,
    pub cluster: Option<&'a ClusterAccess>,
    /// `lookup` looks in the cluster. Otherwise it finds nothing.
    pub looks_up: bool,
    /// The cluster tells its APIs, and `api_versions` count for nothing.
    pub discovers: bool,
}

impl Template<'_> {
    /// Documents, each under a comment that names its template.
    pub fn run(self, chart: &Path) -> Result<String> {
        let mut command = helm(&["template", "--include-crds", "--values=-"]);
        if !self.namespace.is_empty() {
            command.arg(format!("--namespace={}", self.namespace));
        }
        command
            .args(self.set.iter().map(|set| format!("--set={set}")))
            .args(self.kube_version.map(|it| format!("--kube-version={it}")))
            .args(
                self.api_versions
                    .iter()
                    .map(|it| format!("--api-versions={it}")),
            )
            .args(self.is_upgrade.then_some("--is-upgrade"));
        let cluster = self.cluster.filter(|_| self.looks_up || self.discovers);
        let folder = cluster.map(|it| connect(&mut command, it)).transpose()?;
        if folder.is_some() {
            command.args(self.looks_up.then_some("--dry-run=server"));
            command.args(self.discovers.then_some("--validate"));
        }
        command.arg("--").arg(self.release_name).arg(chart);

        let printed = run(&mut command, &super::json_for_yaml(&self.values.into()))?;
        let Some(folder) = folder else {
            return Ok(printed);
        };
        let files = tree::files(folder.path(), Dialect::Plain)?.into_iter();
        let read = |file| {
            Ok(String::from_utf8_lossy(&tree::read(&folder.path().join(file))?).into_owned())
        };
        files.map(read).collect()
    }
}

/// Given a cluster, Helm 4 refuses objects that it does not own and kinds that the cluster has yet
/// to get. It checks only what it prints, so it is told to write to the folder that is returned.
fn connect(command: &mut Command, cluster: &ClusterAccess) -> Result<Scratch> {
    let folder = Scratch::new()?;
    command.arg("--output-dir").arg(folder.path());
    if let Some(file) = &cluster.kubeconfig {
        command.arg("--kubeconfig").arg(file);
    }
    command.args(
        cluster
            .context
            .iter()
            .map(|it| format!("--kube-context={it}")),
    );
    Ok(folder)
}

/// Downloads a chart's archive into `folder`.
pub(super) fn pull(
    chart: &str,
    repo: Option<&str>,
    version: Option<&str>,
    folder: &Scratch,
) -> Result<PathBuf> {
    let address = repo.unwrap_or(chart);
    if authority(address).contains('@') {
        return Err(Error::new(
            "a password in a chart's address would show in the list of processes",
        )
        .hint("take it out, and log in with `helm repo add` or `helm registry login`"));
    }
    let cache = Scratch::new()?;
    // The user's own cache of indexes stays as it is.
    let cached = |words: &[&str]| {
        let mut command = helm(words);
        command.arg("--repository-cache").arg(cache.path());
        command
    };
    let added = if address.starts_with("oci://") {
        Vec::new()
    } else {
        added_repositories()
    };
    // For an address, Helm searches the index of every added repository, and none may be missing.
    for Added { name, .. } in &added {
        cache.write(format!("{name}-index.yaml"), "apiVersion: v1")?;
    }
    let (reference, repo) = match repo.map(|repo| (repo, added_name(repo, &added))) {
        Some((repo, _)) if repo.starts_with("oci://") => {
            (format!("{}/{chart}", repo.trim_end_matches('/')), None)
        }
        Some((_, Some(name))) => (format!("{name}/{chart}"), None),
        _ => (chart.to_owned(), repo),
    };
    let owner = match reference.split_once('/').filter(|_| repo.is_none()) {
        Some((name, _)) if !reference.contains("://") => Some(name),
        // Helm takes the login of the repository whose index has the archive.
        Some(_) => (added.iter())
            .find(|it| reference.starts_with(&format!("{}/", it.url.trim_end_matches('/'))))
            .map(|it| it.name.as_str()),
        None => None,
    };
    if let Some(name) = owner {
        run(cached(&["repo", "update"]).args(["--", name]), "")?;
    }
    bounds::helm::check_address(repo.unwrap_or(&reference))?;
    let attempt = |flags: &[&str]| {
        let mut command = cached(&["pull"]);
        command.args(flags).arg("--destination").arg(folder.path());
        command.args(repo.map(|it| format!("--repo={it}")));
        command.args(version.map(|it| format!("--version={it}")));
        run(command.arg("--").arg(&reference), "")
    };
    match attempt(&[]) {
        Err(error)
            if is_a_loopback_registry(&reference) && error.to_string().contains("HTTPS client") =>
        {
            attempt(&["--plain-http"])
        }
        pulled => pulled,
    }?;
    let archive = tree::files(folder.path(), Dialect::Plain)?.pop();
    let archive = archive.ok_or_else(|| Error::new("Helm saved no archive"))?;
    Ok(folder.path().join(archive))
}

/// Helm fails if it has none.
fn added_repositories() -> Vec<Added> {
    let listed = run(&mut helm(&["repo", "list", "--output=json"]), "");
    serde_json::from_str(&listed.unwrap_or_default()).unwrap_or_default()
}

/// Helm uses the login of a repository only if it is called by the name that it was added under.
fn added_name<'a>(repo: &'a str, added: &'a [Added]) -> Option<&'a str> {
    let is_it = |it: &&Added| it.url.trim_end_matches('/') == repo.trim_end_matches('/');
    (repo.strip_prefix('@').or(repo.strip_prefix("alias:")))
        .or_else(|| Some(&added.iter().find(is_it)?.name))
}

fn authority(address: &str) -> &str {
    let rest = address.split_once("://").map_or("", |(_, rest)| rest);
    rest.split('/').next().unwrap_or_default()
}

fn is_a_loopback_registry(address: &str) -> bool {
    let authority = authority(address);
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.starts_with("oci://") && (host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback()))
}

fn helm(words: &[&str]) -> Command {
    let mut command = bounds::helm::command();
    command.args(words).env_remove("HELM_DEBUG");
    for variable in REDIRECTS {
        command.env_remove(variable);
    }
    command
}

fn run(command: &mut Command, input: &str) -> Result<String> {
    let _turn = Turn::wait();
    let Some(ran) = program::run(command, input.as_bytes())? else {
        return Err(Error::new("this needs Helm, which is not installed")
            .hint(Prerequisite::Helm.how_to_install()));
    };
    if !ran.status.success() {
        let words = program::last_words(&String::from_utf8_lossy(&ran.stderr));
        return Err(Error::new(format!("Helm says: {words}")));
    }
    String::from_utf8(ran.stdout).map_err(|_| Error::new("Helm printed text that is not UTF-8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_on_this_machine_may_go_without_tls() {
        for address in [
            "oci://localhost/a",
            "oci://127.0.0.1:5000/a",
            "oci://[::1]:80/a",
        ] {
            assert!(is_a_loopback_registry(address), "{address}");
        }
        for address in [
            "oci://localhost.example/a",
            "oci://10.0.0.1/localhost",
            "https://localhost",
        ] {
            assert!(!is_a_loopback_registry(address), "{address}");
        }
    }
}
