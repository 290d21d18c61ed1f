//! Checks a custom resource against a definition that the cluster does not have yet.
//!
//! It reports only what the server is certain to refuse: unknown and missing fields, wrong types,
//! and values outside an enumeration. The server checks the rest when the object is written.

use regatta_core::object::{Object, items, text};
use regatta_core::path::{FieldPath, Step, plain};
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use crate::discovery::defined_version;

pub fn check(object: &Object, definition: &Object) -> Result<()> {
    let Some(version) = defined_version(definition, object) else {
        return Ok(());
    };
    let mut checker = Checker {
        object,
        has_status: version["subresources"].get("status").is_some(),
        errors: Vec::new(),
    };
    checker.value(
        object.body(),
        &version["schema"]["openAPIV3Schema"],
        &FieldPath::default(),
    );
    let hint = format!("compare it with the schema at {}", definition.place());
    Error::all(checker.errors).map_err(|error| error.hint(hint))
}

struct Checker<'a> {
    object: &'a Object,
    has_status: bool,
    errors: Vec<Error>,
}

impl Checker<'_> {
    fn value(&mut self, value: &Value, schema: &Value, path: &FieldPath) {
        let (wanted, choices) = (text(&schema["type"]), items(&schema["enum"]));
        let fits = match value {
            Value::Null => return,
            _ if wanted.is_empty() => true,
            Value::Bool(_) => wanted == "boolean",
            Value::Number(number) => {
                wanted == "number" || (wanted == "integer" && !number.is_f64())
            }
            Value::String(_) => wanted == "string",
            Value::Array(_) => wanted == "array",
            Value::Object(_) => wanted == "object",
        };
        if !fits {
            return self.report(path, format!("`{path}` must be of type {wanted}"));
        }
        if !choices.is_empty() && !choices.contains(value) {
            let choices: Vec<String> = choices.iter().map(plain).collect();
            return self.report(
                path,
                format!("`{path}` must be one of {}", choices.join(", ")),
            );
        }
        match value {
            Value::Object(fields) if wanted == "object" => self.fields(fields, schema, path),
            Value::Array(list) => {
                for (index, item) in list.iter().enumerate() {
                    self.value(item, &schema["items"], &path.then(Step::Index(index)));
                }
            }
            _ => {}
        }
    }

    fn fields(&mut self, fields: &Map<String, Value>, schema: &Value, path: &FieldPath) {
        let is_root = path.steps().is_empty();
        let is_resource = is_root || schema["x-kubernetes-embedded-resource"] == true;
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true;
        for (name, value) in fields {
            let is_standard =
                is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str());
            if is_standard || (is_root && self.has_status && name == "status") {
                continue;
            }
            let inner = path.field(name);
            match schema["properties"]
                .get(name)
                .or(schema.get("additionalProperties"))
            {
                Some(schema) => self.value(value, schema, &inner),
                None if is_open => {}
                None => self.report(&inner, format!("unknown field `{inner}`")),
            }
        }
        for name in items(&schema["required"]).iter().map(text) {
            if !fields.contains_key(name) && schema["properties"][name].get("default").is_none() {
                self.report(path, format!("`{}` is missing", path.field(name)));
            }
        }
    }

    fn report(&mut self, path: &FieldPath, message: String) {
        let mut blank = self.object.computed().blank.iter();
        if blank.any(|spot| spot.overlaps(path)) {
            return;
        }
        self.errors
            .push(Error::new(message).at(&self.object.place_of(path)));
    }
}
