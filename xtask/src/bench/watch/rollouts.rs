//! Rollouts on a real node that fail or succeed, each in a fresh lab.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::witness::{Running, Sighting, is_rolled_out, seconds_between};
use crate::bench::tool::{Contender, Release};
use crate::lab::{Api, Cluster, Kind, Lab, Layout, images};
use crate::process;

const CONTEXT: &str = "node";
const NAMESPACE: &str = "bench";

/// How long a tool gets to name a cause that the cluster knows.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// How long the cluster gets to notice a cause.
const CLUSTER_LIMIT: Duration = Duration::from_mins(1);

/// A reason for a pod not to run.
pub struct Cause {
    pub name: &'static str,
    /// Breaks a working container.
    plant: fn(&mut Value),
    /// A part of the pod's status, as JSON, that shows that the cluster knows.
    known: &'static str,
    /// What a tool must print, in lower case.
    told: &'static str,
}

pub const CAUSES: [Cause; 4] = [
    Cause {
        name: "crash, with its log",
        plant: |container| container["image"] = images::CRASH.into(),
        known: r#""exitCode":1"#,
        told: images::CRASH_MESSAGE,
    },
    Cause {
        name: "image can't be pulled",
        // Nothing listens on this port of the lab's own loopback.
        plant: |container| container["image"] = "127.0.0.1:1/web:1".into(),
        known: "ImagePull",
        told: "pull",
    },
    Cause {
        name: "missing ConfigMap",
        plant: |container| container["envFrom"] = json!([{"configMapRef": {"name": "forgotten"}}]),
        known: "CreateContainerConfigError",
        told: "forgotten",
    },
    Cause {
        name: "unschedulable",
        plant: |container| container["resources"] = json!({"requests": {"cpu": "10000"}}),
        known: "Unschedulable",
        told: "insufficient cpu",
    },
];

/// The seconds from a pod's status showing the cause to the tool printing it, if it does.
pub fn cause(contender: &Contender, cause: &Cause, timeout: Duration) -> Result<Option<f64>> {
    on_node(contender, |release, api| {
        let mut broken = container(images::WEB_1);
        (cause.plant)(&mut broken);
        release.set_source(&deployment("web", &broken))?;

        let evidence = cause.known;
        let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
        let known = Sighting::in_cluster(api, &pods, move |pod| {
            pod["status"].to_string().contains(evidence)
        })?;
        let (_tool, told) = Running::saying(release.roll_out(timeout)?, cause.told)?;

        let known = known
            .moment(CLUSTER_LIMIT)?
            .context("no pod showed the cause")?;
        Ok(told
            .moment(PATIENCE)?
            .map(|told| seconds_between(known, told)))
    })
}

/// The seconds until the tool gives up on an update to an image that crashes.
pub fn crash_loop(contender: &Contender, timeout: Duration) -> Result<f64> {
    on_node(contender, |release, api| {
        release.set_source(&deployment("web", &container(images::WEB_1)))?;
        process::output(&mut release.roll_out(timeout)?)?;

        release.set_source(&deployment("web", &container(images::CRASH)))?;
        let start = Instant::now();
        let mut command = release.roll_out(timeout)?;
        let status = process::status(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
        let seconds = start.elapsed().as_secs_f64();

        ensure!(!status.success(), "it called a crash loop a success");
        let pods = api.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods"))?;
        let crashed = pods.to_string().contains(r#""exitCode":1"#);
        ensure!(crashed, "it failed before any pod crashed ({status})");
        Ok(seconds)
    })
}

/// The seconds from the last of three Deployments becoming healthy to the tool's exit.
pub fn success(contender: &Contender, timeout: Duration) -> Result<f64> {
    on_node(contender, |release, api| {
        let services = [
            ("api", images::WEB_1),
            ("search", images::SLOW),
            ("web", images::WEB_2),
        ];
        let manifests = services.map(|(name, image)| deployment(name, &container(image)));
        release.set_source(&manifests.concat())?;

        let mut done = BTreeSet::new();
        let deployments = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments");
        let healthy = Sighting::in_cluster(api, &deployments, move |deployment| {
            if is_rolled_out(deployment) {
                done.insert(deployment["metadata"]["name"].to_string());
            }
            done.len() == services.len()
        })?;
        process::output(&mut release.roll_out(timeout)?)?;
        let returned = Instant::now();

        // The tool's watch may be told just before this one, but not by much.
        let healthy = healthy.moment(Duration::from_millis(500))?;
        let healthy = healthy.context("it returned before every Deployment was healthy")?;
        Ok(seconds_between(healthy, returned))
    })
}

fn on_node<T>(contender: &Contender, trial: impl FnOnce(Release, &Api) -> Result<T>) -> Result<T> {
    let lab = Lab::start(&Layout::of([Cluster::new(CONTEXT, Kind::Node)]))?;
    let api = lab.api(CONTEXT)?;
    api.create_namespace(NAMESPACE)?;
    trial(
        Release {
            lab: &lab,
            contender,
            context: CONTEXT,
            name: NAMESPACE,
        },
        &api,
    )
}

fn container(image: &str) -> Value {
    json!({
        "name": "web",
        "image": image,
        "readinessProbe": {"httpGet": {"path": "/", "port": 8080}, "periodSeconds": 1},
    })
}

fn deployment(name: &str, container: &Value) -> String {
    let labels = json!({"app": name});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    });
    format!("---\n{deployment:#}\n")
}
