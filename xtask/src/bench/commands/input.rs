//! The projects that every command is timed on.

use std::fmt;
use std::fs;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use clap::ValueEnum;
use serde_json::{Map, Value, json};

use crate::lab::images::{WEB_1, WEB_2};
use crate::lab::{Host, Lab};
use crate::workload::{OBJECTS_PER_SERVICE, Workload};

/// Of the project, its one app and its namespace.
pub const NAME: &str = "app";
/// Another than the other benchmarks'.
const SEED: u64 = 77;
const FILE_KILOBYTES: usize = 100;

/// Where it is not said, the size is in objects.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Shape {
    Manifests,
    Kustomize,
    Chart,
    Bundle,
    /// A chart with dashboards of this many kilobytes.
    ChartKb,
    /// This many, each with a service.
    Namespaces,
    /// This many, each with an object of its kind.
    Crds,
    /// A small app in a namespace with this many objects of others.
    Crowd,
    /// This many services.
    Compose,
}

#[derive(Clone, Copy)]
pub struct Input {
    pub shape: Shape,
    pub size: usize,
}

impl Input {
    /// At least this many.
    pub fn objects(self) -> usize {
        match self.shape {
            Shape::ChartKb => self.size / FILE_KILOBYTES,
            Shape::Namespaces => self.size * (OBJECTS_PER_SERVICE + 1),
            Shape::Crds => self.size * 2,
            Shape::Crowd => OBJECTS_PER_SERVICE,
            _ => self.size,
        }
    }

    /// Makes what is there before the app.
    pub fn furnish(self, lab: &Lab) -> Result<()> {
        if self.shape == Shape::Compose {
            return Ok(());
        }
        let api = lab.api("c1")?;
        api.create_namespace(NAME)?;
        for number in (0..self.size).filter(|_| self.shape == Shape::Crowd) {
            let object = json!({
                "metadata": {"name": format!("other-{number}")},
                "data": {"key": "dmFsdWVz".repeat(100)},
            });
            let plural = ["configmaps", "secrets"][number % 2];
            api.create(&format!("/api/v1/namespaces/{NAME}/{plural}"), &object)?;
        }
        Ok(())
    }

    /// With `is_changed`, one service in 25 has a new image.
    pub fn write(self, lab: &Lab, folder: &Path, is_changed: bool) -> Result<()> {
        let services = |objects: usize, namespace: &str| {
            let workload = Workload::new(objects.div_ceil(OBJECTS_PER_SERVICE), SEED);
            if is_changed {
                workload.with_new_images()
            } else {
                workload
            }
            .manifests(namespace)
        };
        let mut project = json!({
            "name": NAME,
            "targets": {"only": {"context": "c1"}},
            "apps": {NAME: {"path": NAME, "namespace": NAME}},
        });
        let chart = || {
            (
                "Chart.yaml".to_owned(),
                format!("{{apiVersion: v2, name: {NAME}, version: 1.0.0}}"),
            )
        };
        let file = |name: &str, text: String| (name.to_owned(), text);
        let files = match self.shape {
            Shape::Manifests => vec![file("objects.yaml", services(self.size, NAME))],
            Shape::Crowd => vec![file("objects.yaml", services(10, NAME))],
            Shape::Kustomize => vec![
                file("objects.yaml", services(self.size, NAME)),
                file(
                    "kustomization.yaml",
                    "{resources: [objects.yaml], labels: [{pairs: {team: a}}]}".into(),
                ),
            ],
            Shape::Chart => vec![
                chart(),
                file(
                    "templates/objects.yaml",
                    services(self.size, "{{ .Release.Namespace }}"),
                ),
            ],
            Shape::Bundle => {
                project["apps"].take();
                vec![
                    file("objects.yaml", services(self.size, NAME)),
                    file("fleet.yaml", format!("defaultNamespace: {NAME}")),
                ]
            }
            Shape::ChartKb => {
                let dashboards = (0..self.objects())
                    .map(|number| (format!("boards/board-{number}"), dashboard(number)));
                let templates = [
                    file("templates/boards.yaml", BOARDS.into()),
                    file("templates/objects.yaml", services(1, NAME)),
                ];
                dashboards.chain(templates).chain([chart()]).collect()
            }
            Shape::Namespaces => {
                let one = |number| {
                    let name = format!("team-{number}");
                    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                    (
                        format!("{name}.yaml"),
                        format!("{namespace}\n{}", services(1, &name)),
                    )
                };
                (0..self.size).map(one).collect()
            }
            Shape::Crds => {
                let (definitions, objects): (String, String) =
                    (0..self.size).map(custom_kind).unzip();
                vec![
                    file("definitions.yaml", definitions),
                    file("objects.yaml", objects + &services(1, NAME)),
                ]
            }
            Shape::Compose => {
                project["targets"]["only"] = json!({"hosts": [lab.url(Host::FIRST)]});
                project["apps"][NAME] = json!({"path": NAME});
                vec![file("compose.yaml", compose(self.size, is_changed))]
            }
        };
        for (name, text) in files {
            let path = folder.join(NAME).join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, text)?;
        }
        project
            .as_object_mut()
            .context("no project")?
            .retain(|_, value| !value.is_null());
        Ok(fs::write(folder.join("regatta.yaml"), project.to_string())?)
    }

    /// The commands with which people apply such a source today.
    pub fn peer(self) -> Vec<String> {
        let kubectl = |what: &str| format!("kubectl apply --server-side {what}");
        match self.shape {
            Shape::Manifests | Shape::Crowd | Shape::Bundle => {
                vec![kubectl(&format!("-f {NAME}/objects.yaml"))]
            }
            Shape::Namespaces => vec![kubectl(&format!("-f {NAME}"))],
            Shape::Kustomize => vec![kubectl(&format!("-k {NAME}"))],
            Shape::Crds => ["definitions", "objects"]
                .map(|it| kubectl(&format!("-f {NAME}/{it}.yaml")))
                .into(),
            Shape::Chart | Shape::ChartKb => {
                vec![format!("helm upgrade --install {NAME} ./{NAME} -n {NAME}")]
            }
            Shape::Compose => vec![format!(
                "docker compose --project-directory {NAME} up --wait"
            )],
        }
    }
}

const BOARDS: &str = r#"{{ range $path, $_ := .Files.Glob "boards/*" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ base $path }} }
data:
  board.json: |
{{ $.Files.Get $path | indent 4 }}
{{ end }}"#;

fn dashboard(number: usize) -> String {
    let query = format!("sum(rate(requests_total{{board='{number}'}}[5m]))");
    let panel = |at: usize| json!({"id": at, "title": format!("Panel {at}"), "query": query});
    // A panel takes about 110 bytes.
    format!(
        "{:#}",
        (0..FILE_KILOBYTES * 9).map(panel).collect::<Value>()
    )
}

/// A definition with 40 described fields, and an object of its kind.
fn custom_kind(number: usize) -> (String, String) {
    let (group, kind) = (
        format!("g{}.example.com", number / 10),
        format!("Widget{number}"),
    );
    let plural = format!("widget{number}s");
    let field = |at| {
        (
            format!("field{at}"),
            json!({"type": "string", "description": "What this field is for. ".repeat(8)}),
        )
    };
    let spec = json!({"type": "object", "properties": (0..40).map(field).collect::<Map<_, _>>()});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    let object = json!({
        "apiVersion": format!("{group}/v1"),
        "kind": kind,
        "metadata": {"name": "one", "namespace": NAME},
        "spec": {"field0": "value"},
    });
    (format!("---\n{definition}\n"), format!("---\n{object}\n"))
}

fn compose(services: usize, is_changed: bool) -> String {
    let check = json!({"test": ["CMD", "wget", "-qO/dev/null", "http://127.0.0.1:8080/"], "interval": "2s"});
    let service = |number| {
        let image = if is_changed && number == 0 {
            WEB_2
        } else {
            WEB_1
        };
        (
            format!("svc-{number}"),
            json!({"image": image, "healthcheck": check}),
        )
    };
    json!({"services": (0..services).map(service).collect::<Map<_, _>>()}).to_string()
}

impl FromStr for Input {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (shape, size) = text.split_once(':').context("write it as SHAPE:SIZE")?;
        Ok(Self {
            shape: Shape::from_str(shape, true).map_err(Error::msg)?,
            size: size.parse()?,
        })
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape.to_possible_value().ok_or(fmt::Error)?;
        write!(f, "{}:{}", shape.get_name(), self.size)
    }
}
