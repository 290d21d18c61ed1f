//! Health, with pods that really run.

mod causes;
mod fleet;
mod hooks;
mod jobs;
mod logs;
mod recovery;
mod rights;
mod rollouts;
mod serve;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::running::Running;
use crate::scene::{Ran, Scene};
use crate::stock::deployment;

/// A scene on the real node, which takes its pods away when it ends.
struct Node(Scene);

impl Node {
    fn new() -> Self {
        Self(Scene::on("node"))
    }

    /// Applies the objects and waits for the end.
    fn ship<const N: usize>(&self, objects: [&Value; N], flags: &str) -> Ran {
        self.start(objects, flags).finish()
    }

    /// Holds that they become healthy, and that a second plan is empty.
    #[track_caller]
    fn ship_well<const N: usize>(&self, objects: [&Value; N]) -> Ran {
        let ran = self.ship(objects, "").succeeds().says("is healthy");
        self.has_nothing_to_do("");
        ran
    }

    /// The timeout is longer than a test waits, so a run that ends has ended for a reason.
    fn start<const N: usize>(&self, objects: [&Value; N], flags: &str) -> Running {
        self.declare(objects);
        Running::start(self.prepared(&format!("apply app --yes {flags}")))
    }
}

impl Deref for Node {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kubectl("delete namespace NS --wait=false");
    }
}

fn pod(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]
}

fn container(workload: &mut Value) -> &mut Value {
    &mut pod(workload)["containers"][0]
}

/// A Deployment whose container runs `script`.
fn scripted(name: &str, script: &str) -> Value {
    let mut workload = deployment(name, "1");
    container(&mut workload)["command"] = json!(["sh", "-c", script]);
    workload
}

/// Its pod fails at once and for good, which spares a test the wait for a crash loop.
fn unstartable() -> Value {
    let mut web = deployment("web", "absent");
    container(&mut web)["imagePullPolicy"] = json!("Never");
    web
}
