//! A stand-in for a node, which needs no root because it runs nothing.
//!
//! It writes the status that a kubelet would write for the lab's images. Pods stay unbound, so
//! the API server deletes them without waiting for anyone, and they have no logs.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Api;
use super::images;

/// The seconds that a kubelet waits before each restart of a crashing container.
const BACK_OFFS: [u64; 7] = [1, 10, 20, 40, 80, 160, 300];

pub fn start(api: Api) {
    thread::spawn(move || {
        loop {
            if let Err(error) = serve(&api) {
                eprintln!("stand-in node: {error:#}");
            }
            thread::sleep(Duration::from_millis(200));
        }
    });
}

fn serve(api: &Api) -> Result<()> {
    for mut event in api.watch("/api/v1/pods")? {
        let pod = Pod(event["object"].take());
        if event["type"] != "ADDED" || pod.0["status"]["phase"] != "Pending" {
            continue;
        }
        // A report fails when its pod is gone, which ends that pod's story.
        if pod.runs(images::CRASH) || pod.runs(images::SLOW) {
            let api = api.clone();
            thread::spawn(move || pod.play(&api));
        } else {
            let _ = pod.play(api);
        }
    }
    Ok(())
}

struct Pod(Value);

impl Pod {
    fn containers(&self) -> impl Iterator<Item = &Value> {
        self.0["spec"]["containers"]
            .as_array()
            .into_iter()
            .flatten()
    }

    fn runs(&self, image: &str) -> bool {
        self.containers().any(|it| it["image"] == image)
    }

    fn play(&self, api: &Api) -> Result<()> {
        if self.runs(images::CRASH) {
            for (restarts, back_off) in BACK_OFFS.into_iter().enumerate() {
                self.report(api, false, |container| {
                    if container["image"] == images::CRASH {
                        crashed(container, restarts, back_off)
                    } else {
                        running(container, true)
                    }
                })?;
                thread::sleep(Duration::from_secs(back_off));
            }
            return Ok(());
        }
        if self.runs(images::SLOW) {
            self.report(api, false, |container| running(container, false))?;
            thread::sleep(Duration::from_secs(images::SLOW_START_SECONDS));
        }
        self.report(api, true, |container| running(container, true))
    }

    fn report(&self, api: &Api, ready: bool, status: impl Fn(&Value) -> Value) -> Result<()> {
        let metadata = &self.0["metadata"];
        let since = &metadata["creationTimestamp"];
        let condition = |kind, holds| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "lastTransitionTime": since})
        };
        let patch = json!({
            // The UID keeps a late report off a new pod of the same name.
            "metadata": {"uid": metadata["uid"]},
            "status": {
                "phase": "Running",
                "startTime": since,
                "conditions": [
                    condition("PodScheduled", true),
                    condition("Initialized", true),
                    condition("ContainersReady", ready),
                    condition("Ready", ready),
                ],
                "containerStatuses": self.containers().map(status).collect::<Value>(),
            },
        });
        let [namespace, name] =
            ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
        api.merge(
            &format!("/api/v1/namespaces/{namespace}/pods/{name}/status"),
            &patch,
        )
    }
}

fn running(container: &Value, ready: bool) -> Value {
    json!({
        "name": container["name"],
        "image": container["image"],
        "ready": ready,
        "started": true,
        "restartCount": 0,
        "state": {"running": {}},
    })
}

fn crashed(container: &Value, restarts: usize, back_off: u64) -> Value {
    json!({
        "name": container["name"],
        "image": container["image"],
        "ready": false,
        "started": false,
        "restartCount": restarts,
        "state": {"waiting": {
            "reason": "CrashLoopBackOff",
            "message": format!("back-off {back_off}s restarting failed container"),
        }},
        "lastState": {"terminated": {
            "exitCode": 1,
            "reason": "Error",
            "message": images::CRASH_MESSAGE,
        }},
    })
}
