//! `regatta serve`, following a real Git repository.

mod api;
mod bounds;
mod browser;
mod delivery;
mod drift;
mod git;
mod kinds;
mod page;
mod replicas;
mod restraint;
mod secrets;

use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::running::Running;
use crate::scene::{run, until};

pub const TOKEN: &str = "token-of-the-operator-0123456789";
pub const READ_TOKEN: &str = "token-of-a-reader-0123456789abcd";
pub const WEBHOOK_SECRET: &str = "secret-of-the-webhook-0123456789";

/// A fleet whose folder is a repository, with a server that follows it.
pub struct Served {
    pub server: Running,
    pub url: String,
    fleet: Fleet,
}

impl Served {
    pub fn start(fleet: Fleet) -> Self {
        Self::start_with(fleet, "", |_| {})
    }

    pub fn start_with(fleet: Fleet, flags: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        Self::start_at("file://", fleet, flags, prepare)
    }

    /// The repository's address is `origin` and then the fleet's folder. It looks for commits only
    /// when [`Self::push`] tells it to, unless `flags` have an `--interval`.
    fn start_at(
        origin: &str,
        fleet: Fleet,
        flags: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> Self {
        if !fleet.folder().join(".git").exists() {
            git(&fleet, "init --quiet --initial-branch main");
            fleet.write(".gitignore", "state\n");
            commit(&fleet, "Start");
        }
        let interval = if flags.contains("--interval") {
            ""
        } else {
            "--interval 1h"
        };
        let source = format!("{origin}{}", fleet.folder().display());
        let mut command = fleet.bare(&format!(
            "serve {source} --listen 127.0.0.1:0 --state-dir state {interval} {flags}"
        ));
        command.envs([
            ("REGATTA_TOKEN", TOKEN),
            ("REGATTA_READ_TOKEN", READ_TOKEN),
            ("REGATTA_WEBHOOK_SECRET", WEBHOOK_SECRET),
        ]);
        prepare(&mut command);
        let mut server = Running::start(command);
        server.says("listening");
        let log = server.so_far().stderr;
        let mut lines = log
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let url = lines
            .find_map(|line| Some(line["url"].as_str()?.to_owned()))
            .unwrap();
        Self { server, url, fleet }
    }

    /// Ends it as Ctrl-C does.
    pub fn stop(self) -> Fleet {
        self.server.interrupt().succeeds();
        self.fleet
    }

    /// Commits all that has changed, and waits until the server has looked at it. Gives its id.
    #[track_caller]
    pub fn push(&self, subject: &str) -> String {
        let id = commit(self, subject);
        self.post("/api/refresh", &json!({}));
        until("the server has seen the commit", || {
            let source = &self.board()["source"];
            source["commit"]["id"] == id || source["trouble"]["commit"]["id"] == id
        });
        id
    }

    /// Pushes another default for the variable `level`.
    #[track_caller]
    pub fn push_level(&self, old: &str, new: &str) -> String {
        self.edit(&format!("level: {old}"), &format!("level: {new}"));
        self.push(&format!("Go to {new}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let request = ureq::get(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {TOKEN}"));
        request
            .call()
            .unwrap()
            .into_body()
            .read_to_string()
            .unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) {
        let request = ureq::post(format!("{}{path}", self.url))
            .header("Authorization", format!("Bearer {TOKEN}"));
        request
            .content_type("application/json")
            .send(body.to_string())
            .unwrap();
    }

    #[track_caller]
    pub fn board(&self) -> Value {
        serde_json::from_str(&self.get("/api/board")).unwrap()
    }

    /// Waits until the cells have these states and no rollout is at work, and gives the board.
    #[track_caller]
    pub fn settles_at(&self, states: &str) -> Value {
        let mut board = Value::Null;
        until(&format!("the states are {states}"), || {
            board = self.board();
            let apps = board["apps"].as_array().unwrap();
            let cells = apps.iter().flat_map(|app| app["cells"].as_array().unwrap());
            let now: Vec<_> = cells.map(|cell| cell["state"].as_str().unwrap()).collect();
            now.join(" ") == states && apps.iter().all(|app| app["isRolling"] == false)
        });
        board
    }
}

#[track_caller]
pub fn git(fleet: &Fleet, line: &str) -> String {
    let mut command = fleet.command(
        "git",
        &format!("-c user.name=Test -c user.email=test@example.com {line}"),
    );
    let ran = run(command.env("GIT_CONFIG_GLOBAL", "/dev/null"), "");
    ran.succeeds().stdout.trim().to_owned()
}

/// Gives the commit's id.
#[track_caller]
pub fn commit(fleet: &Fleet, subject: &str) -> String {
    git(fleet, "add --all");
    fleet.write(".git/subject", subject);
    git(fleet, "commit --quiet --allow-empty --file .git/subject");
    git(fleet, "rev-parse HEAD")
}

impl Deref for Served {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}
