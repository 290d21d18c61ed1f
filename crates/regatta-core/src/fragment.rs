//! A part of a project's file that another crate gives its meaning to, such as a step.

use serde_json::Value;

use crate::origin::Origin;
use crate::path::plain;

/// To YAML 1.1, `no` is false and `1.10` is 1.1. Only the reader of a part knows where that is
/// meant, so both spellings are kept.
#[derive(Clone, Debug)]
pub struct Fragment {
    /// Every scalar is text or null.
    pub written: Value,
    pub typed: Value,
    pub origin: Origin,
}

impl Fragment {
    /// For a value that was computed from what stands at `origin`.
    pub fn computed(typed: Value, origin: Origin) -> Self {
        Self {
            written: spelled(&typed),
            typed,
            origin,
        }
    }
}

fn spelled(value: &Value) -> Value {
    match value {
        Value::Null => Value::Null,
        Value::Array(items) => items.iter().map(spelled).collect(),
        Value::Object(fields) => (fields.iter())
            .map(|(key, field)| (key.clone(), spelled(field)))
            .collect(),
        scalar => plain(scalar).into(),
    }
}
