//! Holds Helm to the bounds. It renders a copy of a chart, and its templates cannot read variables.
//! That leaves a chart's address, and the references in the schema of its values.

use std::path::Path;
use std::process::Command;

use regatta_core::{Error, Result};
use serde_json::Value;

use super::{FOR_A_CLOUD, FOR_THE_NETWORK, are_set};

const SCHEMA: &str = "values.schema.json";
const REFERENCES: [&str; 4] = ["$ref", "$dynamicRef", "$recursiveRef", "$schema"];

pub(crate) fn command() -> Command {
    let own = ["HELM_*", "KUBE*", "DOCKER_CONFIG"];
    super::command("helm", &[FOR_THE_NETWORK, FOR_A_CLOUD, &own])
}

/// A plugin may give any other scheme the meaning of a local file. A repository that the operator
/// has added goes by its name, which has none.
pub(crate) fn check_address(address: &str) -> Result<()> {
    match address.split_once(':') {
        Some((scheme, _)) if are_set() && !["https", "http", "oci"].contains(&scheme) => Err(
            Error::new("the server fetches charts only from https://, http:// and oci://").hint(
                "move the chart into the repository, or have the operator `helm repo add` it",
            ),
        ),
        _ => Ok(()),
    }
}

/// Whether Helm may have this file of a chart. It would read any file that a schema refers to.
pub(crate) fn may_have(file: &Path, content: &[u8]) -> bool {
    if !are_set() || !file.ends_with(SCHEMA) {
        return true;
    }
    let (text, ..) = encoding_rs::UTF_8.decode(content);
    serde_json::from_str(&text).is_ok_and(|schema| is_self_contained(&schema))
}

fn is_self_contained(schema: &Value) -> bool {
    let is_built_in = |address: &str| {
        let draft = address.split_once("://json-schema.org/");
        draft.is_some_and(|(scheme, _)| ["http", "https"].contains(&scheme))
    };
    match schema {
        Value::Array(items) => items.iter().all(is_self_contained),
        Value::Object(fields) => fields.iter().all(|(key, value)| match value {
            Value::String(address) if REFERENCES.contains(&key.as_str()) => {
                address.starts_with('#') || is_built_in(address)
            }
            // References start from the address that a schema gives itself.
            Value::String(address) if key == "$id" || key == "id" => {
                !address.to_lowercase().starts_with("file:")
            }
            _ => is_self_contained(value),
        }),
        _ => true,
    }
}
