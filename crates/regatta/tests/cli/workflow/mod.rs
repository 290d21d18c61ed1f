//! Workflows, and the steps of waves, on two API servers.

mod mistakes;
mod order;
mod prometheus;
mod runs;
mod secrets;
mod steps;
mod waves;

use std::ops::Deref;

use serde_json::Value;

use crate::running::Running;
use crate::scene::{Ran, Scene, run};

/// A project with the workflow `flow`, and the targets `east` and `west`. Both have the namespace.
struct Project {
    east: Scene,
}

impl Project {
    /// The first of `steps` is on line 10.
    fn new(steps: &str) -> Self {
        let east = Scene::on("c2");
        east.kubectl("--context c3 create namespace NS").succeeds();
        let project = Self { east };
        project.describe(steps);
        project
    }

    /// `NOTE(name, value)` stands for a `ConfigMap`, and `AT(name)` for the keys that name one.
    fn describe(&self, steps: &str) {
        let head = "name: NS
targets:
  east: {context: c2, labels: {env: prod}}
  west: {context: c3, labels: {env: prod}}
secrets: {token: {env: TOKEN}}
workflows:
  flow:
    vars: {colour: blue}
    steps:";
        let steps = steps.trim().lines().map(|line| format!("\n      {line}"));
        self.write(
            "regatta.yaml",
            &expanded(&format!("{head}{}\n", steps.collect::<String>())),
        );
    }

    /// Replaces a text in the file.
    fn revise(&self, old: &str, new: &str) {
        let file = std::fs::read_to_string(self.folder().join("regatta.yaml")).unwrap();
        assert!(file.contains(old), "{file}");
        self.write("regatta.yaml", &file.replace(old, new));
    }

    fn run(&self, line: &str) -> Ran {
        run(&mut self.bare(line), "")
    }

    fn start(&self, line: &str) -> Running {
        Running::start(self.bare(line))
    }

    /// The value of a note, with `-` for none.
    fn note(&self, context: &str, name: &str) -> String {
        let live = self.live(&format!("configmap/{name} --context {context}"));
        live["data"]["value"].as_str().unwrap_or("-").to_owned()
    }

    fn put(&self, name: &str) {
        self.kubectl(&format!("create configmap {name} --from-literal value=put"))
            .succeeds();
    }

    fn last_run(&self) -> Value {
        let mut listed = self.run("runs flow -o json").succeeds().json();
        listed["runs"]
            .as_array_mut()
            .unwrap()
            .pop()
            .unwrap_or_default()
    }

    /// Such as "first=succeeded second=pending".
    fn states(&self) -> String {
        let run = self.last_run();
        let steps = run["steps"].as_array().into_iter().flatten();
        let words = steps.map(|it| format!("{}={}", it["name"], it["state"]).replace('"', ""));
        words.collect::<Vec<_>>().join(" ")
    }

    /// The workflow's record, unpacked.
    fn stored(&self) -> String {
        use base64::Engine;
        let secret = self.live("secret/regatta.flow.NS.workflow -n default");
        let packed =
            base64::prelude::BASE64_STANDARD.decode(secret["data"]["json.zst"].as_str().unwrap());
        String::from_utf8(zstd::decode_all(&packed.unwrap()[..]).unwrap()).unwrap()
    }
}

fn expanded(text: &str) -> String {
    let expand = |text: String, word: &str, with: &dyn Fn(&str) -> String| {
        let mut parts = text.split(word);
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |text, part| {
            // A value in quotes may have brackets of its own.
            let is_quoted = part.split_once(')').unwrap().0.contains('"');
            let closing = if is_quoted { "\")" } else { ")" };
            let end = part.find(closing).unwrap() + closing.len() - 1;
            text + &with(&part[..end]) + &part[end + 1..]
        })
    };
    let note = |arguments: &str| {
        let (name, value) = arguments.split_once(", ").unwrap_or((arguments, "made"));
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: NS}}, data: {{value: {value}}}}}"
        )
    };
    let at = |name: &str| format!("apiVersion: v1, kind: ConfigMap, namespace: NS, name: {name}");
    expand(expand(text.to_owned(), "NOTE(", &note), "AT(", &at)
}

impl Deref for Project {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.east
    }
}
