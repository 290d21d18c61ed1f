//! Stock manifests, and ways to read back what a run has left in a scene.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::scene::Scene;

/// Objects as one source.
pub fn documents<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    let documents: Vec<String> = objects.into_iter().map(Value::to_string).collect();
    format!("---\n{}\n", documents.join("\n---\n"))
}

pub fn config_map(name: &str, level: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"level": level}})
}

/// A source of one `ConfigMap`, named `flags`.
pub fn flags(level: &str) -> String {
    documents([&config_map("flags", level)])
}

/// A source of `count` objects, named `flags-0` and so on.
pub fn many_flags(count: usize, level: &str) -> String {
    let one = |number| config_map(&format!("flags-{number}"), level);
    documents(&(0..count).map(one).collect::<Vec<_>>())
}

pub fn secret(name: &str, password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": password}})
}

/// One replica of the lab's image with this tag, with a readiness probe.
pub fn deployment(name: &str, tag: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {
                    "terminationGracePeriodSeconds": 1,
                    "containers": [{
                        "name": "web",
                        "image": format!("lab/web:{tag}"),
                        "readinessProbe": {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
                    }],
                },
            },
        },
    })
}

/// The contents of one of the Secrets that hold a release's record and revisions.
pub fn unpacked(secret: &Value) -> Value {
    let packed = BASE64_STANDARD.decode(secret["data"]["json.zst"].as_str().unwrap());
    serde_json::from_slice(&zstd::decode_all(&packed.unwrap()[..]).unwrap()).unwrap()
}

impl Scene {
    pub fn declare<const N: usize>(&self, objects: [&Value; N]) {
        self.source(&documents(objects));
    }

    pub fn record(&self) -> Value {
        unpacked(&self.live("secret/regatta.shop"))
    }

    /// How each revision ended, oldest first.
    pub fn outcomes(&self) -> Vec<Value> {
        let history = self.regatta("history -o json").succeeds().json();
        each(&history["releases"][0]["revisions"], "outcome")
    }

    /// The release, as `status ARGUMENTS` reports it.
    pub fn status(&self, arguments: &str) -> Value {
        let ran = self.regatta(&format!("status {arguments} -o json"));
        ran.succeeds().json()["releases"][0].take()
    }

    /// The value in the `ConfigMap` of [`flags`].
    pub fn level(&self) -> Value {
        self.live("configmap/flags")["data"]["level"].clone()
    }
}

/// One field of each item of a list.
#[track_caller]
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    let items = list.as_array().expect("a list").iter();
    items.map(|item| item[field].clone()).collect()
}
