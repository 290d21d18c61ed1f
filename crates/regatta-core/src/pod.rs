//! Finds the pod template of a workload, whatever its kind.

use serde_json::Value;

use crate::object::items;

const SPEC_PATHS: [&[&str]; 3] = [
    &["spec", "template", "spec"],
    &["spec", "jobTemplate", "spec", "template", "spec"],
    &["spec"],
];

pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, field| &value[field])
}

/// Where the pod's spec is. Custom kinds that embed a pod template count too.
pub fn spec_path(object: &Value) -> Option<&'static [&'static str]> {
    SPEC_PATHS
        .into_iter()
        .find(|path| at(object, path)["containers"].is_array())
}

/// The pod's spec, or null.
pub fn spec(object: &Value) -> &Value {
    spec_path(object).map_or(&Value::Null, |path| at(object, path))
}

/// The pod's labels, or null.
pub fn labels(object: &Value) -> &Value {
    spec_path(object).map_or(&Value::Null, |path| {
        &at(object, &path[..path.len() - 1])["metadata"]["labels"]
    })
}

/// Whether its containers are started again even after they have succeeded.
pub(crate) fn keeps_running(spec: &Value) -> bool {
    !matches!(spec["restartPolicy"].as_str(), Some("Never" | "OnFailure"))
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| items(&spec[list]))
}
