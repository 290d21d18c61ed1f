//! Puts one step of an Argo canary into words.

use serde_json::Value;

use crate::health::object::{Field, first_text};

pub(super) fn describe(step: &Value) -> String {
    let section = |key| step.get(key).filter(|section| section.is_object());

    if let Some(weight) = step.get("setWeight") {
        format!("Set weight: {}%", scalar(weight))
    } else if let Some(pause) = step.get("pause") {
        format!(
            "Pause: {}",
            first_text([&scalar(&pause["duration"]), "until promoted"])
        )
    } else if let Some(analysis) = section("analysis") {
        listing(
            "Analysis",
            &analysis["templates"],
            &["templateName", "clusterTemplateName"],
        )
    } else if let Some(experiment) = section("experiment") {
        let title = listing("Experiment", &experiment["templates"], &["name"]);
        joined(&title, " for ", &scalar(&experiment["duration"]))
    } else if let Some(scale) = section("setCanaryScale") {
        joined("Set canary scale", ": ", &canary_scale(scale))
    } else if let Some(route) = section("setHeaderRoute") {
        header_route(route)
    } else if let Some(route) = section("setMirrorRoute") {
        mirror_route(route)
    } else if let Some(plugin) = section("plugin") {
        format!("Plugin: {}", first_text([plugin["name"].text(), "unnamed"]))
    } else if let Some(key) = step.as_object().and_then(|fields| fields.keys().next()) {
        format!("Unrecognized step: {key}")
    } else {
        "Unknown step".to_owned()
    }
}

fn canary_scale(scale: &Value) -> String {
    if scale["matchTrafficWeight"].is_true() {
        "match traffic weight".to_owned()
    } else if let Some(replicas) = scale.get("replicas") {
        format!("{} replicas", scalar(replicas))
    } else if let Some(weight) = scale.get("weight") {
        format!("{}%", scalar(weight))
    } else {
        String::new()
    }
}

fn header_route(route: &Value) -> String {
    let name = route["name"].text();
    if route["match"].items().is_empty() {
        return joined("Remove header route", ": ", name);
    }
    listing(
        &joined("Header route", " ", name),
        &route["match"],
        &["headerName"],
    )
}

fn mirror_route(route: &Value) -> String {
    let name = route["name"].text();
    if route["match"].items().is_empty() {
        return joined("Remove mirror route", ": ", name);
    }
    let title = joined("Mirror route", " ", name);
    match route.get("percentage") {
        Some(percentage) => format!("{title} ({}%)", scalar(percentage)),
        None => title,
    }
}

/// `title`, then the name of each entry, taken from the first of `keys` that has one.
fn listing(title: &str, entries: &Value, keys: &[&str]) -> String {
    let names: Vec<_> = entries
        .items()
        .iter()
        .filter_map(|entry| {
            keys.iter()
                .map(|&key| entry[key].text())
                .find(|name| !name.is_empty())
        })
        .collect();
    joined(title, ": ", &names.join(", "))
}

fn joined(head: &str, separator: &str, tail: &str) -> String {
    if tail.is_empty() {
        head.to_owned()
    } else {
        format!("{head}{separator}{tail}")
    }
}

/// A number or a string as it was written in the spec.
fn scalar(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other
            .as_f64()
            .map_or_else(|| other.to_string(), |number| number.to_string()),
    }
}
