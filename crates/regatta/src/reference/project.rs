//! The reference of `regatta.yaml`, from its JSON Schema.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};
use regatta_core::object::entries;
use serde_json::Value;

use super::{link, table};

const INTRODUCTION: &str = "\
# The keys of regatta.yaml

Every key, as `regatta schema` describes it. [regatta.yaml](../project.md), [Workflows](../workflows.md) and
[Steps](../steps.md) explain them with examples. A scalar is text, a number or a boolean.
";

pub fn page() -> String {
    let schema = regatta_workflow::schema();
    let mut mappings = Mappings {
        definitions: &schema["definitions"],
        found: IndexMap::from([(String::from("Project"), &schema)]),
    };
    let mut page = INTRODUCTION.to_owned();
    // The table of one mapping finds the next ones.
    let mut done = 0;
    while let Some((name, &mapping)) = mappings.found.get_index(done) {
        let name = name.clone();
        page += &mappings.chapter(&name, mapping);
        done += 1;
    }
    page
}

/// The mappings with fixed keys, each of which gets a chapter.
struct Mappings<'a> {
    definitions: &'a Value,
    found: IndexMap<String, &'a Value>,
}

impl<'a> Mappings<'a> {
    fn chapter(&mut self, name: &str, mapping: &'a Value) -> String {
        let mut text = format!("\n## {name}\n");
        if let Some(description) = mapping["description"].as_str() {
            let _ = write!(text, "\n{description}\n");
        }
        let is_required = |key: &str| list(&mapping["required"]).iter().any(|it| it == key);
        let mut keys: Vec<_> = entries(&mapping["properties"]).collect();
        keys.sort_by_key(|&(key, _)| (!is_required(key), key));
        let rows = keys.into_iter().map(|(key, value)| {
            let mark = if is_required(key) { " (required)" } else { "" };
            let meaning = value["description"].as_str();
            [
                format!("`{key}`{mark}"),
                self.shape(&format!("{name}.{key}"), value),
                meaning
                    .unwrap_or_else(|| panic!("{name}.{key} has no description"))
                    .to_owned(),
            ]
        });
        text + &table(["key", "value", "meaning"], rows)
    }

    /// What may be written, in words. A mapping that is defined in place is called `name`.
    fn shape(&mut self, name: &str, schema: &'a Value) -> String {
        if let Some(reference) = schema["$ref"].as_str() {
            let name = reference.trim_start_matches("#/definitions/");
            return self.shape(name, &self.definitions[name]);
        }
        if schema["properties"].is_object() {
            self.found.entry(name.to_owned()).or_insert(schema);
            return link(name, name);
        }
        let choices = ["anyOf", "oneOf", "allOf"].map(|key| list(&schema[key]));
        let choices = choices.into_iter().flatten();
        let mut choices: IndexSet<_> = choices.map(|it| self.shape(name, it)).collect();
        let words = list(&schema["enum"]).iter().chain([&schema["const"]]);
        choices.extend(words.filter_map(Value::as_str).map(|it| format!("`{it}`")));
        if !choices.is_empty() {
            // "List of text or text" would read as one list.
            choices.sort_by_key(|it| it.contains(" of "));
            return choices.into_iter().collect::<Vec<_>>().join(" or ");
        }
        let values = &schema["additionalProperties"];
        match &schema["type"] {
            Value::Array(_) => "scalar".to_owned(),
            Value::String(kind) => match kind.as_str() {
                "array" => format!("list of {}", self.shape(name, &schema["items"])),
                "object" if values.is_object() => format!("map of {}", self.shape(name, values)),
                "object" => "map".to_owned(),
                "string" => "text".to_owned(),
                other => other.to_owned(),
            },
            _ => "any".to_owned(),
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
