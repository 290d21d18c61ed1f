//! Works out what is sent for a declared object.

use std::collections::HashMap;

use regatta_core::object::{Object, text};
use regatta_core::path::{FieldPath, Step};
use regatta_core::{Error, Result, pod};
use serde_json::Value;

use crate::discovery::Resource;
use crate::field_set;
use crate::handover::Parties;
use crate::marks::Owner;
use crate::metadata::Metadata;
use crate::store;

/// What charts write where a certificate is injected later: nothing, or a newline in base64.
const PLACEHOLDER_BUNDLES: [&str; 3] = ["", "Cg==", "XG4="];

/// The object with its marks, and without the fields that could never converge.
pub fn declared(
    object: &Object,
    resource: &Resource,
    owner: &Owner,
    notes: &mut Vec<String>,
) -> Result<Value> {
    if store::is_reserved(object, owner) {
        return Err(
            Error::new("it is part of the record of a release").hint("take it out of the source")
        );
    }
    let mut body = object.placed_body();
    owner.mark(&mut body);
    if resource.has_status {
        FieldPath::of(&["status"]).remove(&mut body);
    }
    if object.id.kind == "ClusterRole" && body["aggregationRule"].is_object() {
        FieldPath::of(&["rules"]).remove(&mut body);
    }
    for path in bundle_paths(object).matches(&body) {
        if path
            .get(&body)
            .is_some_and(|bundle| PLACEHOLDER_BUNDLES.contains(&text(bundle).trim()))
        {
            path.remove(&mut body);
        }
    }
    // A custom kind's lists need not have keys, and what a duplicate means there is not known.
    if !object.id.is_custom() {
        drop_duplicates(object, &mut body, notes)?;
    }
    Ok(body)
}

fn bundle_paths(object: &Object) -> FieldPath {
    match object.id.group.as_str() {
        "apiregistration.k8s.io" => FieldPath::of(&["spec", "caBundle"]),
        "apiextensions.k8s.io" => {
            FieldPath::of(&["spec", "conversion", "webhook", "clientConfig", "caBundle"])
        }
        _ => FieldPath::of(&["webhooks"])
            .then(Step::Any)
            .field("clientConfig")
            .field("caBundle"),
    }
}

/// Keeps `rule`'s fields of the live object as they are, whatever `body` says. Returns their paths.
///
/// A field that someone else owns is left out. One that only the release owns is sent with its
/// live value, since leaving it out would remove it.
pub fn leave_alone(
    body: &mut Value,
    rule: &FieldPath,
    live: &Value,
    metadata: &Metadata,
    parties: &Parties,
) -> Vec<FieldPath> {
    let (mut ours, mut theirs) = (Value::Null, Value::Null);
    for entry in &metadata.managed_fields {
        let is_ours = entry.is_applied_by(parties.manager) || parties.is_succeeded(entry);
        field_set::add(
            if is_ours { &mut ours } else { &mut theirs },
            &entry.fields(),
        );
    }
    let mut paths = rule.matches(live);
    // From the back, so that removing a list item does not move the next one.
    for path in rule.matches(body).into_iter().rev() {
        if !paths.contains(&path) && !is_in_a_new_item(&path, body, live) {
            path.remove(body);
            paths.push(path);
        }
    }
    for path in paths.iter().rev() {
        let Some(value) = path.get(live) else {
            continue;
        };
        let is_part_of_a_whole =
            field_set::is_inside_a_whole(&theirs, path, live) && path.parent().get(body).is_some();
        let is_theirs_alone = field_set::owns(&theirs, path, live)
            && !is_part_of_a_whole
            && (!field_set::owns(&ours, path, live) || !(value.is_object() || value.is_array()));
        if is_theirs_alone {
            path.remove(body);
        } else if path.get(body).is_some() || field_set::owns(&ours, path, live) {
            path.set(body, value.clone());
        }
    }
    paths
}

/// A new list item is created like a new object, with its ignored fields: a container needs its
/// image.
fn is_in_a_new_item(path: &FieldPath, body: &Value, live: &Value) -> bool {
    path.parent().walk().any(|(list, step)| {
        list.get(body).is_some_and(Value::is_array) && list.then(step.clone()).get(live).is_none()
    })
}

/// A server-side apply refuses two list items with one key, which `kubectl apply` lets through.
/// Where the pod would be the same without the earlier one, it is dropped.
fn drop_duplicates(object: &Object, body: &mut Value, notes: &mut Vec<String>) -> Result<()> {
    let Some(spec) = pod::spec_path(body).map(FieldPath::of) else {
        return Ok(());
    };
    let containers = pod::CONTAINER_LISTS
        .iter()
        .flat_map(|list| spec.field(list).then(Step::Any).matches(body));
    let mut lists = vec![spec.field("imagePullSecrets")];
    lists.extend(
        containers.flat_map(|container| [container.field("env"), container.field("ports")]),
    );
    for path in lists {
        let list = path.last_field().unwrap_or_default();
        let Some(Value::Array(entries)) = path.get_mut(body) else {
            continue;
        };
        let mut dropped = 0;
        while let Some((earlier, later)) = first_duplicate(list, entries) {
            let place = object.place_of(&path.then(Step::Index(later + dropped)));
            let what = describe(list, &entries[later]);
            if let Some(obstacle) = obstacle(&entries[earlier..=later]) {
                let error = Error::new(format!("{what} is declared twice, and {obstacle}"));
                return Err(error.at(&place).hint("merge the two entries into one"));
            }
            notes.push(format!(
                "{what} is declared twice; the one at {place} counts"
            ));
            entries.remove(earlier);
            dropped += 1;
        }
    }
    Ok(())
}

fn describe(list: &str, entry: &Value) -> String {
    if list == "ports" {
        let protocol = entry["protocol"].as_str().unwrap_or("TCP");
        format!("port {}/{protocol}", entry["containerPort"])
    } else {
        format!("{list} {}", text(&entry["name"]))
    }
}

fn first_duplicate(list: &str, entries: &[Value]) -> Option<(usize, usize)> {
    let mut seen = HashMap::new();
    entries
        .iter()
        .enumerate()
        .find_map(|(at, entry)| Some((seen.insert(describe(list, entry), at)?, at)))
}

/// Why the first of `entries` cannot give way to the last.
fn obstacle(entries: &[Value]) -> Option<&'static str> {
    let (earlier, rest) = entries.split_first()?;
    let later = rest.last()?;
    if earlier.get("containerPort").is_some() {
        let is_covered = earlier
            .as_object()?
            .iter()
            .all(|(key, value)| key == "protocol" || later[key] == *value);
        return (!is_covered).then_some("the two differ");
    }
    let reference = format!("$({})", text(&earlier["name"]));
    let is_used = rest
        .iter()
        .any(|entry| text(&entry["value"]).contains(&reference));
    is_used.then_some("the earlier value is referred to")
}

#[cfg(test)]
mod tests {
    use regatta_core::origin::Origin;
    use serde_json::json;

    use super::*;

    fn container(fields: &Value) -> Result<Value> {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [fields]}});
        let object = Object::new(pod, Origin::named("test"))?;
        let owner = Owner {
            app: "a".into(),
            namespace: "a".into(),
        };
        let body = declared(
            &object,
            &Resource::built_in("v1", "Pod"),
            &owner,
            &mut Vec::new(),
        )?;
        Ok(body["spec"]["containers"][0].clone())
    }

    #[test]
    fn the_later_of_two_variables_counts_unless_the_earlier_is_used() {
        let env =
            |value| json!({"env": [{"name": "A", "value": "1"}, {"name": "A", "value": value}]});
        assert_eq!(
            container(&env("2")),
            Ok(json!({"env": [{"name": "A", "value": "2"}]}))
        );
        assert!(container(&env("$(A):2")).is_err());
    }

    #[test]
    fn one_port_under_two_names_is_refused_but_two_protocols_are_fine() {
        let ports = |second: Value| json!({"ports": [{"containerPort": 53, "name": "a"}, second]});
        assert!(container(&ports(json!({"containerPort": 53, "name": "b"}))).is_err());
        let both = ports(json!({"containerPort": 53, "protocol": "UDP"}));
        assert_eq!(container(&both), Ok(both));
    }
}
