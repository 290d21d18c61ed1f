//! A chart's values: read from files, and laid over each other as Helm does.

use std::path::Path;

use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use crate::manifests;
use crate::yaml::{self, Document};

pub type Values = Map<String, Value>;

/// Maps are merged key by key, and anything else replaces what was there. A null is kept, since
/// it has yet to remove the chart's own default.
pub fn merge(base: &mut Values, over: Values) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

pub fn read(file: &Path) -> Result<Values> {
    merged(manifests::documents(file, &mut Vec::new())?)
}

/// `name` stands for the file in errors.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Values> {
    merged(yaml::read(name, bytes, &mut Vec::new())?)
}

fn merged(documents: Vec<Document>) -> Result<Values> {
    let mut values = Values::new();
    for Document { value, origin } in documents {
        let Value::Object(over) = value else {
            return Err(Error::new("this is not a map of keys and values")
                .at(origin.place())
                .hint("write lines such as `replicas: 2`"));
        };
        merge(&mut values, over);
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn maps_merge_while_lists_and_nulls_replace() {
        let text = "a: {b: 1, c: [1], d: {e: 1}}\n---\na: {c: [2], d: null, f: 3}";
        assert_eq!(
            Value::from(parse("values.yaml", text.as_bytes()).unwrap()),
            json!({"a": {"b": 1, "c": [2], "d": null, "f": 3}})
        );
    }

    #[test]
    fn an_empty_file_has_no_values_and_a_list_is_refused() {
        assert!(parse("values.yaml", b"# none\n").unwrap().is_empty());
        let error = parse("values.yaml", b"- a\n").unwrap_err();
        assert!(error.to_string().starts_with("values.yaml:1: "));
    }
}
