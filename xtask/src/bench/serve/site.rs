//! A Git repository with a fleet's apps, and the clusters that it is rolled out to.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::server::Server;
use crate::bench::fleet::project::{Format, Project};
use crate::bench::fleet::servers::Servers;
use crate::bench::tool::Contender;
use crate::bench::watch::witness::is_rolled_out;
use crate::lab::Api;
use crate::process;

pub const PATIENCE: Duration = Duration::from_mins(3);

pub struct Site<'a> {
    pub servers: &'a Servers,
    pub regatta: &'a Contender,
    pub project: Project<'a>,
    commits: usize,
}

impl<'a> Site<'a> {
    pub fn create(servers: &'a Servers, regatta: &'a Contender, apps: u16) -> Result<Self> {
        let site = Self {
            servers,
            regatta,
            project: servers.project("app", Format::Manifests, apps)?,
            commits: 0,
        };
        let app_keys = json!({"correctDrift": true});
        site.project.describe(&servers.far, 0, &app_keys)?;
        site.git(&["init", "--initial-branch=main"])?;
        site.commit()?;
        for api in servers.apis.clone() {
            thread::spawn(move || report_deployments_ready(&api));
        }
        Ok(site)
    }

    pub fn serve(&self, name: &str, flags: &[&str]) -> Result<Server> {
        let url = format!("file://{}", self.project.folder().display());
        Server::start(&self.servers.lab, self.regatta, &url, name, flags)
    }

    /// The app that [`Self::commit_next`] will change. They take turns.
    pub fn next_app(&self) -> usize {
        self.commits % self.project.apps.len()
    }

    /// Commits a version that the app has never had.
    pub fn commit_next(&mut self) -> Result<()> {
        let seed = self.project.apps.len() + 1 + self.commits;
        self.project.regenerate(self.next_app(), seed as u64)?;
        self.commits += 1;
        self.commit()
    }

    /// The collection with an app's only `ConfigMap`, which every commit to the app changes.
    pub fn config_maps(&self, app: usize) -> String {
        let namespace = &self.project.apps[app].name;
        format!("/api/v1/namespaces/{namespace}/configmaps")
    }

    /// Waits until the server shows every release ready at the newest commit.
    pub fn await_rollout(&self, server: &Server) -> Result<()> {
        let head = self.git(&["rev-parse", "HEAD"])?;
        let releases = self.project.apps.len() * self.servers.far.len();
        server.await_board("the rollout", |board| {
            board["source"]["commit"]["id"] == head.trim() && ready_releases(board) == releases
        })
    }

    fn commit(&self) -> Result<()> {
        self.git(&["add", "--all"])?;
        self.git(&["commit", "--message=Change an app"]).map(drop)
    }

    fn git(&self, words: &[&str]) -> Result<String> {
        let mut git = Command::new("git");
        git.current_dir(self.project.folder())
            .envs([
                ("GIT_CONFIG_GLOBAL", "/dev/null"),
                ("GIT_CONFIG_NOSYSTEM", "1"),
            ])
            .args([
                "-c",
                "user.name=Bench",
                "-c",
                "user.email=bench@example.com",
            ]);
        process::output(git.args(words))
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn ready_releases(board: &Value) -> usize {
    let ready_in = |app: &Value| {
        let is_ready =
            |cell: &&Value| cell["state"] == "ready" && cell["version"] == app["version"];
        items(&app["cells"]).filter(is_ready).count()
    };
    items(&board["apps"]).map(ready_in).sum()
}

/// A server waits for health, and these clusters have no controllers. Ends with the cluster.
fn report_deployments_ready(api: &Api) {
    while let Ok(events) = api.watch("/apis/apps/v1/deployments") {
        for event in events.filter(|event| !is_rolled_out(&event["object"])) {
            let (metadata, spec) = (&event["object"]["metadata"], &event["object"]["spec"]);
            let [namespace, name] =
                ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
            let mut status = json!({"observedGeneration": metadata["generation"]});
            for count in [
                "replicas",
                "updatedReplicas",
                "readyReplicas",
                "availableReplicas",
            ] {
                status[count] = spec["replicas"].clone();
            }
            let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}/status");
            // If this fails, the wait for the rollout says so.
            drop(api.merge(&path, &json!({"status": status})));
        }
    }
}
