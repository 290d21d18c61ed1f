//! Moves fields to the release, so that a server-side apply can remove them.
//!
//! An apply removes only what its own manager alone owns. That leaves behind the fields of the tool
//! that made an adopted object, fields that a person's tool owns too, and [`leftover`] ones. A
//! handover rewrites `managedFields` just before the apply. A dry run cannot store that first step,
//! so the plan works out the result here and has the server check it.

mod leftover;

use regatta_core::object::items;
use regatta_core::path::{FieldPath, has_keys};
use serde_json::{Map, Value, json};

use crate::field_set::{self, is_whole};
use crate::marks::{People, is_predecessor};
use crate::metadata::{Managed, Metadata};

pub struct Handover {
    /// The fields that the release owns once they are handed over.
    ours: Value,
    theirs: Value,
    /// The new `managedFields`, if anything has to move.
    pub entries: Option<Value>,
}

pub struct Parties<'a> {
    pub manager: &'a str,
    pub people: &'a People,
    pub adopting: bool,
}

impl Parties<'_> {
    pub fn is_succeeded(&self, entry: &Managed) -> bool {
        self.adopting && entry.subresource.is_empty() && is_predecessor(&entry.manager)
    }
}

impl Handover {
    pub fn new(live: &Value, metadata: &Metadata, declared: &Value, parties: &Parties) -> Self {
        let mut ours = metadata.fields_applied_by(parties.manager);
        let others = || {
            metadata
                .managed_fields
                .iter()
                .filter(|entry| !entry.is_applied_by(parties.manager))
        };
        let is_person = |entry: &Managed| parties.people.include(&entry.manager);

        let mut needed = others().filter(|entry| is_person(entry)).any(|person| {
            let theirs = person.fields();
            let lingers = |path: &FieldPath| {
                path.get(declared).is_none() && field_set::owns(&theirs, path, live)
            };
            field_set::paths(&ours).iter().any(lingers)
        });
        for entry in others().filter(|entry| parties.is_succeeded(entry)) {
            needed = true;
            if declared["apiVersion"] == entry.api_version {
                field_set::add(&mut ours, &entry.fields());
            }
        }
        let by_people = others()
            .filter(|entry| is_person(entry))
            .flat_map(|person| field_set::paths(&person.fields()));
        for path in leftover::find(live, declared, &ours, by_people) {
            needed = true;
            field_set::add(&mut ours, &field_set::of(&path));
        }

        let mut theirs = Value::Null;
        let mut entries = vec![json!({
            "manager": parties.manager, "operation": "Apply", "apiVersion": declared["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": if ours.is_null() { json!({}) } else { ours.clone() },
        })];
        for (entry, raw) in metadata
            .managed_fields
            .iter()
            .zip(items(&live["metadata"]["managedFields"]))
        {
            if entry.is_applied_by(parties.manager) || parties.is_succeeded(entry) {
                continue;
            }
            let mut raw = raw.clone();
            if needed && is_person(entry) && raw.is_object() {
                raw["fieldsV1"] = field_set::subtract(&raw["fieldsV1"], &ours);
            }
            field_set::add(&mut theirs, &raw["fieldsV1"]);
            entries.extend(raw["fieldsV1"].is_object().then_some(raw));
        }
        Self {
            ours,
            theirs,
            entries: needed.then(|| entries.into()),
        }
    }

    /// What applying `declared` makes of `live`, before the server fills in defaults.
    pub fn foresee(&self, live: &Value, declared: &Value) -> Value {
        merge(live, declared, &self.ours, &self.theirs).unwrap_or_default()
    }
}

/// A null in `declared` is a field that is not declared. `None` is a field that goes.
fn merge(live: &Value, declared: &Value, ours: &Value, theirs: &Value) -> Option<Value> {
    if declared.is_null() && (ours.is_null() || is_whole(theirs)) {
        return Some(live.clone());
    }
    if declared.is_null() && theirs.is_null() {
        return None;
    }
    let has_parts = |set: &Value| !set.is_null() && !is_whole(set);
    let atomic = (is_whole(ours) || is_whole(theirs)) && !has_parts(ours) && !has_parts(theirs);
    Some(match (live, declared) {
        (Value::Object(live), Value::Object(_) | Value::Null) if !atomic => {
            let mut merged: Map<String, Value> = declared.as_object().cloned().unwrap_or_default();
            for (name, value) in live {
                let (ours, theirs) = (field_set::field(ours, name), field_set::field(theirs, name));
                match merge(value, &declared[name], ours, theirs) {
                    Some(value) => merged.insert(name.clone(), value),
                    None => merged.remove(name),
                };
            }
            merged.into()
        }
        (Value::Array(live), Value::Array(_) | Value::Null)
            if has_parts(ours) || has_parts(theirs) =>
        {
            merge_lists(live, items(declared), ours, theirs).into()
        }
        _ => declared.clone(),
    })
}

fn merge_lists(live: &[Value], declared: &[Value], ours: &Value, theirs: &Value) -> Vec<Value> {
    let key = field_set::key_names(ours).or_else(|| field_set::key_names(theirs));
    let is_same = |wanted: &Value, found: &Value| match &key {
        Some(names) => {
            // A key that is not declared is one that the server fills in.
            let given = names
                .iter()
                .filter(|name| wanted.get(name).is_some() || *name == "protocol");
            has_keys(
                wanted,
                &given
                    .map(|name| (name.clone(), found[name].clone()))
                    .collect::<Vec<_>>(),
            )
        }
        None => wanted == found,
    };
    let merge_item = |found, wanted| {
        merge(
            found,
            wanted,
            field_set::item(ours, found),
            field_set::item(theirs, found),
        )
    };
    let mut merged: Vec<Value> = (declared.iter())
        .filter_map(
            |wanted| match live.iter().find(|found| is_same(wanted, found)) {
                Some(found) => merge_item(found, wanted),
                None => Some(wanted.clone()),
            },
        )
        .collect();
    for (at, found) in live.iter().enumerate() {
        if !declared.iter().any(|wanted| is_same(wanted, found))
            && let Some(staying) = merge_item(found, &Value::Null)
        {
            merged.insert(at.min(merged.len()), staying);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undeclared_fields_go_unless_someone_else_or_nobody_owns_them() {
        let live = json!({
            "old": 1, "default": 2, "selector": {"a": "1", "b": "2"},
            "env": [{"name": "THEIRS", "value": "t"}, {"name": "OLD"}, {"name": "KEPT", "value": "1"}],
        });
        let item = |name: &str| {
            (
                format!(r#"k:{{"name":"{name}"}}"#),
                json!({".": {}, "f:name": {}, "f:value": {}}),
            )
        };
        let ours = json!({"f:old": {}, "f:selector": {}, "f:env": Value::from_iter([item("OLD"), item("KEPT")])});
        let theirs = json!({"f:env": Value::from_iter([item("THEIRS")])});
        let declared = json!({"selector": {"a": "1"}, "env": [{"name": "KEPT", "valueFrom": {}}]});
        let expected = json!({
            "default": 2, "selector": {"a": "1"},
            "env": [{"name": "THEIRS", "value": "t"}, {"name": "KEPT", "valueFrom": {}}],
        });
        assert_eq!(merge(&live, &declared, &ours, &theirs), Some(expected));
    }
}
