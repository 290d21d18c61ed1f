//! Runs the steps of action.yml as a runner would, in a scene.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use regatta_core::object::entries;
use regatta_source::manifests;
use serde_json::{Value, json};

use super::github::{GitHub, JOB_TOKEN, PULL_REQUEST, REPOSITORY};
use crate::scene::{Ran, Scene, run};

pub const ACTION_REPOSITORY: &str = "someone/regatta";

/// The files in which a step leaves its results.
const RESULTS: [&str; 3] = ["GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"];

pub struct Job {
    pub scene: Scene,
    pub github: GitHub,
    pub event: Value,
    path: Vec<PathBuf>,
}

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn action() -> Value {
    let documents = manifests::documents(&checkout().join("action.yml"), &mut Vec::new());
    documents.unwrap().remove(0).value
}

impl Job {
    /// For a pull request, on a runner that has Regatta.
    pub fn new() -> Self {
        let built = Path::new(env!("CARGO_BIN_EXE_regatta")).parent().unwrap();
        let mut path = vec![built.to_owned()];
        path.extend(env::split_paths(&env::var_os("PATH").unwrap()));
        Self {
            scene: Scene::on("c2"),
            github: GitHub::new(),
            event: json!({"pull_request": {"number": PULL_REQUEST, "head": {"sha": "c0ffee"}}}),
            path,
        }
    }

    /// Takes all other programs off the runner's `PATH`.
    pub fn keep_only(&mut self, programs: &str) {
        let folder = self.scene.folder().join("programs");
        fs::create_dir(&folder).unwrap();
        for program in programs.split(' ') {
            let mut files = self.path.iter().map(|it| it.join(program));
            symlink(files.find(|it| it.exists()).unwrap(), folder.join(program)).unwrap();
        }
        self.path = vec![folder];
    }

    pub fn install(&self) -> Ran {
        self.step(0, &json!({}))
    }

    /// Plans the scene's release. `arguments` are added to those that name it.
    pub fn plan(&self, mut inputs: Value) -> Ran {
        let (namespace, more) = (&self.scene.namespace, inputs["arguments"].take());
        let more = more.as_str().unwrap_or_default();
        inputs["arguments"] = format!("--app shop\n-n {namespace}\n--context=c2\n{more}").into();
        if inputs["path"].is_null() {
            inputs["path"] = "app".into();
        }
        self.plan_with(&inputs)
    }

    pub fn plan_with(&self, inputs: &Value) -> Ran {
        self.step(1, inputs)
    }

    /// What the last step left in one of [`RESULTS`].
    pub fn result(&self, name: &str) -> String {
        fs::read_to_string(self.scene.folder().join(name)).unwrap()
    }

    fn step(&self, index: usize, inputs: &Value) -> Ran {
        let (action, folder) = (action(), self.scene.folder());
        let step = &action["runs"]["steps"][index];
        let mut bash = self.scene.command("bash", "-e -o pipefail -c");
        bash.arg(step["run"].as_str().unwrap());
        for (name, expression) in entries(&step["env"]) {
            bash.env(name, evaluate(&action, inputs, expression));
        }
        for name in RESULTS {
            self.scene.write(name, "");
            bash.env(name, folder.join(name));
        }
        self.scene.write("event.json", &self.event.to_string());
        bash.env("PATH", env::join_paths(&self.path).unwrap())
            .env("GITHUB_ACTION_PATH", checkout())
            .env("GITHUB_EVENT_PATH", folder.join("event.json"))
            .env("RUNNER_TEMP", folder)
            .envs([
                ("GITHUB_API_URL", self.github.url.as_str()),
                ("GITHUB_SERVER_URL", &self.github.url),
                ("GITHUB_REPOSITORY", REPOSITORY),
                ("GITHUB_RUN_ID", "99"),
                ("GITHUB_SHA", "decade"),
                ("RUNNER_OS", "Linux"),
                ("RUNNER_ARCH", "X64"),
                ("no_proxy", "*"),
            ]);
        run(&mut bash, "")
    }
}

fn evaluate(action: &Value, inputs: &Value, text: &Value) -> String {
    let text = text.as_str().unwrap();
    match text
        .strip_prefix("${{ ")
        .and_then(|it| it.strip_suffix(" }}"))
    {
        None => text.to_owned(),
        Some("github.token") => JOB_TOKEN.to_owned(),
        Some("github.action_repository") => ACTION_REPOSITORY.to_owned(),
        Some(other) => {
            let name = other.strip_prefix("inputs.").unwrap();
            let default = || evaluate(action, inputs, &action["inputs"][name]["default"]);
            inputs[name].as_str().map_or_else(default, str::to_owned)
        }
    }
}
