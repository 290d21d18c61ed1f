//! Each kind of step, on two API servers.

mod apply;
mod check;
mod delete;
mod examples;
mod http;
mod patch;
mod read;
mod wait;

use std::fs;
use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use crate::relay::Relay;
use crate::running::Running;
use crate::scene::{Ran, Scene, lab, run};

/// The value of `secrets.token`.
const TOKEN: &str = "correct-horse-battery";
/// The keys that name the `ConfigMap` `flags`.
const FLAGS: &str = "apiVersion: v1, kind: ConfigMap, name: flags";

/// A project with the workflow `flow` and the targets `here` and `there`. The context of each has
/// the namespace of its scene as its default.
struct Flow {
    here: Scene,
    there: Scene,
}

impl Flow {
    fn new() -> Self {
        Self::on("c2")
    }

    fn on(context: &'static str) -> Self {
        let (here, there) = (Scene::on(context), Scene::on("c3"));
        let mut config = read_json(&lab().join("kubeconfig"));
        for context in config["contexts"].as_array_mut().unwrap() {
            let scene = if context["name"] == "c3" {
                &there
            } else {
                &here
            };
            context["context"]["namespace"] = scene.namespace.as_str().into();
        }
        fs::write(here.folder().join("kubeconfig"), config.to_string()).unwrap();
        Self { here, there }
    }

    /// Puts a relay before `here`.
    fn relay(&self) -> Relay {
        let (relay, file) = (Relay::before(self), self.folder().join("kubeconfig"));
        let relayed = read_json(&self.folder().join("relayed"));
        let mut config = read_json(&file);
        let mut clusters = config["clusters"].as_array_mut().unwrap().iter_mut();
        let cluster = clusters.find(|it| it["name"] == self.context).unwrap();
        cluster["cluster"] = relayed["clusters"][0]["cluster"].clone();
        fs::write(file, config.to_string()).unwrap();
        relay
    }

    /// Each step is the inside of a YAML map, on line 11 and those after it. They are named `s1`,
    /// `s2` and so on, and are on `here` unless they say otherwise.
    fn describe(&self, steps: &[&str]) {
        let step = |(number, keys): (usize, &&str)| {
            let target = if keys.starts_with("target") {
                ""
            } else {
                "target: here, "
            };
            let keys = keys.replace('\n', " ").replace("FLAGS", FLAGS);
            format!("      - {{name: s{number}, {target}{keys}}}\n")
        };
        let steps: String = (1..).zip(steps).map(step).collect();
        let here = self.context;
        let file = format!(
            "name: NS\n\
             targets: {{here: {{context: {here}}}, there: {{context: c3}}}}\n\
             secrets: {{token: {{env: TOKEN}}}}\n\
             apps: {{}}\n\
             workflows:\n  flow:\n    \
                 vars: {{blank: ''}}\n    \
                 labels: {{team: data}}\n    \
                 state: {{target: here, namespace: NS}}\n    \
                 steps:\n{steps}"
        );
        self.write("regatta.yaml", &file);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.bare(line);
        command.env("KUBECONFIG", "kubeconfig").env("TOKEN", TOKEN);
        command
    }

    fn run(&self, steps: &[&str]) -> Ran {
        self.describe(steps);
        run(&mut self.command("run flow --yes"), "")
    }

    /// A run that has to fail. It is ended, so that another can start.
    #[track_caller]
    fn fails(&self, steps: &[&str]) -> Ran {
        let ran = self.run(steps).exits(1);
        run(&mut self.command("end flow"), "");
        ran
    }

    fn preview(&self, steps: &[&str]) -> Ran {
        self.describe(steps);
        run(&mut self.command("run flow --dry-run"), "")
    }

    fn start(&self, steps: &[&str]) -> Running {
        self.describe(steps);
        Running::start(self.command("run flow --yes"))
    }

    /// What a later step on the other cluster makes of `expression`, in which `it` is the result.
    #[track_caller]
    fn result(&self, step: &str, expression: &str) -> Value {
        let value = format!("${{{{ [steps.s1.result].map(it, string({expression}))[0] }}}}");
        let out = config_map("out", &json!({"value": value}));
        self.run(&[step, &format!("target: there, apply: {out}")])
            .succeeds();
        self.there.live("configmap/out")["data"]["value"].take()
    }

    /// Of the `ConfigMap` `flags`.
    fn data(&self) -> Value {
        self.live("configmap/flags")["data"].take()
    }
}

impl Deref for Flow {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.here
    }
}

fn read_json(file: &std::path::Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn config_map(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn labelled(mut object: Value, labels: Value) -> Value {
    object["metadata"]["labels"] = labels;
    object
}

/// Of the kind `Boat`, in a group that is the scene's own.
fn definition() -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "boats.NS.example.com"},
        "spec": {
            "group": "NS.example.com",
            "scope": "Namespaced",
            "names": {"plural": "boats", "kind": "Boat"},
            "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
            ],
        },
    })
}

fn boat() -> Value {
    json!({"apiVersion": "NS.example.com/v1", "kind": "Boat", "metadata": {"name": "ark"}, "crew": ["a"]})
}
