//! Finds the pods of a release's workloads, and streams what their containers print.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use regatta_core::error::root_cause;
use regatta_core::logs::{Log, Logs, Mode, Window};
use regatta_core::object::{ObjectId, group_of, items, text};
use regatta_core::plan::Payload;
use regatta_core::{Error, Result};
use serde_json::Value;

use crate::api::{Exchange, Request};
use crate::discovery::Resource;
use crate::release::Release;
use crate::store;

/// A `CronJob` ends the name of each Job with the minutes since 1970.
const DIGITS_OF_A_MINUTE: usize = 8;

#[async_trait]
impl Logs for Release {
    async fn list(&self, workloads: &[ObjectId], mode: Mode) -> Result<Vec<Log>> {
        let namespaces: BTreeSet<&String> = workloads.iter().map(|id| &id.namespace).collect();
        let mut logs = Vec::new();
        for namespace in namespaces.into_iter().filter(|it| !it.is_empty()) {
            let request = Request::get(pods().collection(namespace));
            for pod in self.api().list::<Value>(&request).await?.items {
                if let Some(workload) = workloads.iter().find(|id| is_of(&pod, id)) {
                    logs.extend(logs_of(&pod, workload, mode));
                }
            }
        }
        Ok(logs)
    }

    async fn open(&self, log: &Log, window: Window) -> Result<BoxStream<'_, Result<Vec<u8>>>> {
        let request = log.payload.read::<Request>().cloned();
        let mut request = request.ok_or_else(|| Error::new("this is no log of a pod"))?;
        if let Some(tail) = window.tail {
            request = request.query("tailLines", tail.to_string());
        }
        if let Some(since) = window.since {
            request = request.query("sinceTime", format!("{since:.0}"));
        }
        match self.api().open(&request).await {
            Ok(exchange) => Ok(stream::try_unfold(exchange, next_chunk).boxed()),
            Err(failure) if failure.is(404) => Ok(stream::empty().boxed()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn live_secrets(&self, secrets: &[ObjectId]) -> Result<Vec<Value>> {
        let reads = (secrets.iter()).map(|id| self.api().find(store::secrets().path_of(id)));
        let found = try_join_all(reads).await?.into_iter().flatten();
        found.map(|reply| Ok(reply.json()?)).collect()
    }
}

async fn next_chunk(mut exchange: Exchange) -> Result<Option<(Vec<u8>, Exchange)>> {
    let frame = exchange.response.body_mut().frame().await.transpose();
    let frame = frame.map_err(|error| Error::new(root_cause(&error)))?;
    Ok(frame.map(|frame| (frame.into_data().unwrap_or_default().into(), exchange)))
}

fn pods() -> Resource {
    Resource::built_in("v1", "Pod")
}

/// Told by its owner's name. Selectors may overlap, and following owners would take more rights.
fn is_of(pod: &Value, workload: &ObjectId) -> bool {
    let metadata = &pod["metadata"];
    let is_its_owner = |owner: &Value| {
        let kind = (group_of(text(&owner["apiVersion"])), text(&owner["kind"]));
        let name = text(&owner["name"]);
        let ending = (name.strip_prefix(&workload.name)).and_then(|it| it.strip_prefix('-'));
        let ends_with = |label: &str| ending.is_some_and(|it| metadata["labels"][label] == it);
        match (workload.group_kind(), kind) {
            (("apps", "Deployment"), ("apps", "ReplicaSet")) => ends_with("pod-template-hash"),
            (("argoproj.io", "Rollout"), ("apps", "ReplicaSet")) => {
                ends_with("rollouts-pod-template-hash")
            }
            (("batch", "CronJob"), ("batch", "Job")) => {
                ending.is_some_and(|it| it.len() >= DIGITS_OF_A_MINUTE && it.parse::<u64>().is_ok())
            }
            (wanted, _) => wanted == kind && name == workload.name,
        }
    };
    let is_itself = workload.group_kind() == ("", "Pod") && metadata["name"] == workload.name;
    metadata["namespace"] == workload.namespace
        && (is_itself || items(&metadata["ownerReferences"]).iter().any(is_its_owner))
}

fn logs_of(pod: &Value, workload: &ObjectId, mode: Mode) -> Vec<Log> {
    let (uid, name) = (&pod["metadata"]["uid"], text(&pod["metadata"]["name"]));
    let lists = ["initContainerStatuses", "containerStatuses"];
    let statuses = lists.map(|list| items(&pod["status"][list]));
    let is_alone = statuses.iter().map(|it| it.len()).sum::<usize>() == 1;
    let log = |status: &Value| {
        let run = |state: &str| status[state]["terminated"]["containerID"].as_str();
        // For a container that waits to restart, the kubelet gives the run that has ended.
        let end = match mode {
            Mode::Previous => Some(run("lastState")?),
            _ if status["state"]["running"].is_object() => None,
            _ => Some(run("state").or(run("lastState"))?),
        };
        let container = text(&status["name"]);
        let request = Request::get(format!("{}/log", pods().path(&workload.namespace, name)))
            .query("container", container)
            .query("timestamps", "true")
            .query("previous", (mode == Mode::Previous).to_string())
            .query("follow", (mode == Mode::Follow).to_string())
            .accepting("*/*")
            .patience(std::time::Duration::ZERO)
            .urgent();
        Some(Log {
            id: format!("{uid}/{container}"),
            workload: workload.clone(),
            name: if is_alone {
                name.to_owned()
            } else {
                format!("{name}/{container}")
            },
            end: end.map(str::to_owned),
            payload: Payload::new(request),
        })
    };
    statuses.into_iter().flatten().filter_map(log).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_of_the_workload_that_its_owner_is_named_after_and_of_no_other() {
        let cases = [
            ("apps", "Deployment", "ReplicaSet", "web-5d4f", true),
            ("apps", "Deployment", "ReplicaSet", "web-api-5d4f", false),
            ("apps", "Deployment", "StatefulSet", "web", false),
            ("apps", "StatefulSet", "StatefulSet", "web", true),
            ("batch", "CronJob", "Job", "web-29453760", true),
            ("batch", "CronJob", "Job", "web-2", false),
            ("example.com", "Database", "Database", "web", true),
        ];
        for (group, kind, owner, name, expected) in cases {
            let pod = json!({"metadata": {
                "namespace": "shop",
                "labels": {"pod-template-hash": "5d4f"},
                "ownerReferences": [{"apiVersion": format!("{group}/v1"), "kind": owner, "name": name}],
            }});
            let within = |namespace| is_of(&pod, &ObjectId::new(group, kind, namespace, "web"));
            assert_eq!(
                (within("shop"), within("other")),
                (expected, false),
                "{name}"
            );
        }
    }
}
