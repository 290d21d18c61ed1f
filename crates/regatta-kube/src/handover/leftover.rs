//! Finds the fields that the release never declared, and that have to go for its own to work.

use regatta_core::object::{items, text};
use regatta_core::path::{FieldPath, Step};
use regatta_core::pod;
use serde_json::Value;

use crate::field_set;

/// The ways in which a probe or a lifecycle hook can act. It has exactly one.
const HANDLERS: [&str; 5] = ["exec", "grpc", "httpGet", "sleep", "tcpSocket"];

/// `ours` is the set of fields that the release owns, and `by_people` are those that people set.
pub fn find(
    live: &Value,
    declared: &Value,
    ours: &Value,
    by_people: impl Iterator<Item = FieldPath>,
) -> Vec<FieldPath> {
    let clashes = |path: &FieldPath| is_in_a_renumbered_port(path, live, declared);
    if declared["apiVersion"] == "v1" && declared["kind"] == "Service" {
        return by_people.filter(clashes).collect();
    }
    let Some(spec) = pod::spec_path(declared) else {
        return Vec::new();
    };
    let mut found = rolling_update(live, declared);
    found.extend(service_account(&FieldPath::of(spec), live, declared, ours));
    let in_pod = by_people.filter(|path| path.starts_with(spec));
    found.extend(in_pod.filter(|path| clashes(path) || is_excluded(path, declared)));
    found
}

/// The server fills in `rollingUpdate`, and then refuses it beside any other strategy.
fn rolling_update(live: &Value, declared: &Value) -> Vec<FieldPath> {
    let stops_rolling = |field: &&str| {
        let strategy = &declared["spec"][field];
        declared["apiVersion"] == "apps/v1"
            && (strategy["type"] == "Recreate" || strategy["type"] == "OnDelete")
            && strategy["rollingUpdate"].is_null()
            && live["spec"][field]["type"] == "RollingUpdate"
    };
    let settings = |field| FieldPath::of(&["spec", field, "rollingUpdate"]).then(Step::Any);
    ["strategy", "updateStrategy"]
        .into_iter()
        .filter(stops_rolling)
        .flat_map(|field| settings(field).matches(live))
        .collect()
}

/// The server copies `serviceAccountName` and its old name `serviceAccount` to each other. The copy
/// would bring back an account that left the source, and overrule a new one under the old name.
fn service_account(
    spec: &FieldPath,
    live: &Value,
    declared: &Value,
    ours: &Value,
) -> Vec<FieldPath> {
    let (name, alias) = (
        spec.field("serviceAccountName"),
        spec.field("serviceAccount"),
    );
    let wanted = |path: &FieldPath| {
        path.get(declared)
            .filter(|account| *account != "" && !account.is_null())
    };
    let is_copied = name.get(live).is_some() && name.get(live) == alias.get(live);
    let is_ours = wanted(&alias).is_some()
        || field_set::owns(ours, &name, live)
        || field_set::owns(ours, &alias, live);
    if is_copied && is_ours && wanted(&name).is_none() && wanted(&alias) != alias.get(live) {
        vec![name, alias]
    } else {
        Vec::new()
    }
}

/// A port's number is its key, so an edit of the number makes it another item. The server refuses
/// that item beside the declared one, whose name it still has.
fn is_in_a_renumbered_port(path: &FieldPath, live: &Value, declared: &Value) -> bool {
    let Some((list, step)) = path
        .walk()
        .find(|(list, _)| list.last_field() == Some("ports"))
    else {
        return false;
    };
    let (Some(wanted), Some(port)) = (list.get(declared), list.then(step.clone()).get(live)) else {
        return false;
    };
    // A container may have many ports with no name, and a Service only one.
    let name = text(&port["name"]);
    let is_unique = !name.is_empty() || port.get("containerPort").is_none();
    is_unique
        && step.get(wanted).is_none()
        && items(wanted)
            .iter()
            .any(|other| text(&other["name"]) == name)
}

/// Whether the field is, or lies in, an alternative to one that is declared, as the `value` of a
/// variable is to its `valueFrom`. The server refuses the two together.
fn is_excluded(path: &FieldPath, declared: &Value) -> bool {
    path.walk().any(|(parent, step)| {
        let (Step::Field(name), Some(Value::Object(siblings))) = (step, parent.get(declared))
        else {
            return false;
        };
        let is_declared = |name: &String| siblings.get(name).is_some_and(|value| !value.is_null());
        let is_choice = |name: &String| is_alternative(&parent, name);
        is_choice(name)
            && !is_declared(name)
            && siblings
                .keys()
                .any(|other| is_choice(other) && is_declared(other))
    })
}

/// Whether `field` is among those of which the map at `parent` may have only one.
fn is_alternative(parent: &FieldPath, field: &str) -> bool {
    match parent.steps() {
        [.., Step::Field(list), Step::Keyed(_)] => {
            ["env", "volumes"].contains(&list.as_str()) && field != "name"
        }
        [.., Step::Field(map)] => map == "valueFrom" || HANDLERS.contains(&field),
        _ => false,
    }
}
