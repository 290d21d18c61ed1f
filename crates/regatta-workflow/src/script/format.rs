//! The keys that every step has, and the JSON Schema of a step with every kind in it.

use std::sync::LazyLock;

use regatta_source::project::{self, OneOrMany, Text, schema_of};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::steps::KINDS;

/// That of one step, with the definition that its groups refer to.
pub static STEP: LazyLock<Value> = LazyLock::new(|| {
    let mut step = schema_of::<Written>();
    step["properties"]["steps"]["items"] = json!({"$ref": "#/definitions/Step"});
    for kind in KINDS {
        step["properties"][kind.key] = (kind.schema)();
    }
    json!({"$ref": "#/definitions/Step", "definitions": {"Step": step}})
});

/// The JSON Schema of `regatta.yaml`.
pub fn schema() -> Value {
    let mut schema = project::schema();
    schema["definitions"]["Step"] = STEP["definitions"]["Step"].clone();
    schema
}

/// It has the key of one kind of step, or `steps`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Written {
    /// Later steps refer to it as `steps.NAME`.
    pub name: String,
    /// A name, a glob, a group or a selector. The step runs on each target that matches.
    pub target: Option<OneOrMany<String>>,
    /// Steps that end before it starts, besides those that it refers to.
    pub needs: Option<OneOrMany<String>>,
    /// A CEL condition. If it is false, the step is skipped.
    pub r#if: Option<Text>,
    /// Whether it runs after the success of what it needs, after a failure, or always.
    pub when: Option<When>,
    /// The limit of one attempt, or of a whole group, such as `10m`.
    pub timeout: Option<String>,
    /// Tries again after a failure.
    pub retry: Option<Retry>,
    /// The members of a group.
    pub steps: Option<Vec<Value>>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub kinds: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum When {
    #[default]
    Success,
    Failure,
    Always,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Retry {
    /// How often it is tried in all.
    pub attempts: u32,
    /// The time before the second attempt. Default: `1s`.
    pub delay: Option<String>,
    /// Each further delay is this many times as long, up to 5 minutes. Default: 2.
    pub backoff: Option<f64>,
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use regatta_core::object::entries;

    use super::*;

    #[test]
    fn the_committed_schema_is_up_to_date() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../regatta.schema.json");
        let committed: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        assert!(
            committed == schema(),
            "regatta.schema.json is stale; run: cargo run -q -- schema > regatta.schema.json"
        );
    }

    #[test]
    fn every_kind_and_each_of_its_keys_has_a_description() {
        for (key, kind) in entries(&STEP["definitions"]["Step"]["properties"]) {
            assert!(kind["description"].is_string(), "{key}");
            for (inner, it) in entries(&kind["properties"]) {
                assert!(it["description"].is_string(), "{key}.{inner}");
            }
        }
    }
}
