//! Sets of fields, in the form in which `managedFields` records who owns what.
//!
//! A set is a tree. A key is `f:NAME` for a field, `k:{KEYS}` or `v:VALUE` for a list item, and
//! `.` for the parent itself. An empty map is a field that is owned as a whole. Null is no field.

use regatta_core::object::entries;
use regatta_core::path::{FieldPath, Step, has_keys};
use serde_json::{Map, Value, json};

pub fn is_whole(set: &Value) -> bool {
    set.as_object().is_some_and(Map::is_empty)
}

pub fn field<'a>(set: &'a Value, name: &str) -> &'a Value {
    &set[format!("f:{name}")]
}

/// The part of a list's set that is about `item`.
pub fn item<'a>(set: &'a Value, item: &Value) -> &'a Value {
    let is_about = |key: &str| match key.split_at_checked(2) {
        Some(("v:", value)) => {
            serde_json::from_str::<Value>(value).is_ok_and(|value| value == *item)
        }
        _ => keys(key).is_some_and(|keys| has_keys(item, &keys)),
    };
    entries(set)
        .find(|(key, _)| is_about(key))
        .map_or(&Value::Null, |(_, inner)| inner)
}

/// The names of the fields that identify the items of a list, if the set has any such item.
pub fn key_names(set: &Value) -> Option<Vec<String>> {
    let keys = entries(set).find_map(|(key, _)| keys(key))?;
    Some(keys.into_iter().map(|(name, _)| name).collect())
}

/// Whether the set has the field at `path` of `object`, or something around it as a whole.
pub fn owns(set: &Value, path: &FieldPath, object: &Value) -> bool {
    !follow(set, path, object).0.is_null()
}

/// Whether the set has something around the field as a whole, such as an atomic list.
pub fn is_inside_a_whole(set: &Value, path: &FieldPath, object: &Value) -> bool {
    follow(set, path, object).1 < path.steps().len()
}

/// The part of the set where `path` ends or meets a whole, and the steps taken to it.
fn follow<'a>(mut set: &'a Value, path: &FieldPath, mut value: &Value) -> (&'a Value, usize) {
    for (taken, step) in (1..).zip(path.steps()) {
        let inner = step.get(value).unwrap_or(&Value::Null);
        set = match step {
            Step::Field(name) if !value.is_array() => field(set, name),
            _ => item(set, inner),
        };
        if is_whole(set) {
            return (set, taken);
        }
        value = inner;
    }
    (set, path.steps().len())
}

/// Every field that the set owns as a whole. Items of a plain list count as their list.
pub fn paths(set: &Value) -> Vec<FieldPath> {
    fn collect(set: &Value, here: &FieldPath, found: &mut Vec<FieldPath>) {
        if is_whole(set) || entries(set).any(|(key, _)| key.starts_with("v:")) {
            return found.push(here.clone());
        }
        for (key, inner) in entries(set) {
            let named = key
                .strip_prefix("f:")
                .map(|name| Step::Field(name.to_owned()));
            if let Some(step) = named.or_else(|| keys(key).map(Step::Keyed)) {
                collect(inner, &here.then(step), found);
            }
        }
    }
    let mut found = Vec::new();
    if !is_whole(set) {
        collect(set, &FieldPath::default(), &mut found);
    }
    found
}

/// The set of one field and the list items around it. Those must be named by their keys, as
/// [`paths`] names them.
pub fn of(path: &FieldPath) -> Value {
    let wrap = |mut inner: Value, step: &Step| {
        let key = match step {
            Step::Field(name) => format!("f:{name}"),
            Step::Keyed(keys) => {
                inner["."] = json!({});
                format!("k:{}", keys.iter().cloned().collect::<Value>())
            }
            Step::Index(_) | Step::Any => return None,
        };
        Some(json!({key: inner}))
    };
    let set = path.steps().iter().try_rfold(json!({}), wrap);
    set.unwrap_or_default()
}

pub fn add(set: &mut Value, other: &Value) {
    match (set, other) {
        (Value::Object(children), Value::Object(others)) => {
            for (key, inner) in others {
                add(children.entry(key).or_insert(Value::Null), inner);
            }
        }
        (set @ Value::Null, other) => *set = other.clone(),
        _ => {}
    }
}

pub fn subtract(set: &Value, other: &Value) -> Value {
    if other.is_null() {
        return set.clone();
    }
    let rest = entries(set).map(|(key, inner)| (key.clone(), subtract(inner, &other[key])));
    let rest: Map<String, Value> = rest.filter(|(_, inner)| !inner.is_null()).collect();
    // A bare `.` would keep an empty parent alive.
    if rest.keys().all(|key| key == ".") {
        Value::Null
    } else {
        rest.into()
    }
}

fn keys(key: &str) -> Option<Vec<(String, Value)>> {
    let keys: Map<String, Value> = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
    Some(keys.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set() -> Value {
        json!({"f:rules": {}, "f:env": {"k:{\"name\":\"A\"}": {".": {}, "f:value": {}}}})
    }

    #[test]
    fn a_set_owns_its_items_and_all_inside_an_atomic_list() {
        let object = json!({"rules": [], "env": [{"name": "B"}, {"name": "A"}]});
        let owned = |path: &str| owns(&set(), &path.parse().unwrap(), &object);
        assert!(owned("rules[3].verbs") && owned("env[name=A].value") && owned("env[1]"));
        assert!(!owned("env[name=B].value") && !owned("env[name=A].other") && !owned("data"));
    }

    #[test]
    fn subtracting_what_was_added_gives_the_set_back() {
        let other = json!({"f:env": {"k:{\"name\":\"B\"}": {".": {}, "f:value": {}}}});
        let mut both = set();
        add(&mut both, &other);
        assert_eq!(paths(&both).len(), 3);
        assert_eq!(subtract(&both, &other), set());
    }
}
