//! Cuts Kubernetes' error texts down to what is the same for every pod and every attempt.
//!
//! Matching on text only ever shortens a message here. It decides nothing.

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;

use crate::health::object::Field;

const MAX_CHARS: usize = 400;

/// Errors that come wrapped in addresses and call chains, each with what to say instead.
const NETWORK_ERRORS: &[(&str, &str)] = &[
    ("connection refused", "connection refused"),
    ("connection reset", "connection reset"),
    ("no route to host", "no route to host"),
    ("network is unreachable", "the network is unreachable"),
    ("deadline exceeded", "timed out"),
    ("timeout", "timed out"),
    ("timed out", "timed out"),
];

const PULL_ERRORS: &[(&str, &str)] = &[
    (
        "no match for platform",
        "it is not built for the node's platform",
    ),
    ("toomanyrequests", "the registry limits the rate of pulls"),
    ("too many requests", "the registry limits the rate of pulls"),
    (
        "pull access denied",
        "it does not exist, or access is denied",
    ),
    ("unauthorized", "access is denied"),
    ("forbidden", "access is denied"),
    ("no basic auth credentials", "access is denied"),
    ("not found", "not found"),
    ("manifest unknown", "not found"),
    ("x509", "the registry's certificate is not trusted"),
    ("lookup ", "the registry's name does not resolve"),
];

/// The first line of `text`, without what tells `pod` from its siblings.
pub(super) fn general(text: &str, pod: &Value) -> String {
    let metadata = &pod["metadata"];
    let line = text.trim().lines().next().unwrap_or_default();
    let is_part_of_word = |c: char| c.is_alphanumeric() || matches!(c, '-' | '.' | ':');

    let mut general = String::new();
    for piece in line.split_inclusive(|c| !is_part_of_word(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        general.push_str(&general_word(word, metadata));
        general.push_str(&piece[word.len()..]);
    }
    match general.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &general[..end]),
        None => general,
    }
}

fn general_word(word: &str, metadata: &Value) -> String {
    let is_id = word.len() >= 32
        && word
            .trim_start_matches("pvc")
            .chars()
            .all(|c| c.is_ascii_hexdigit() || c == '-');
    // A `StatefulSet`'s claims end in the name of their pod.
    let before_pod = metadata["name"]
        .as_str()
        .and_then(|name| word.strip_suffix(name))
        .filter(|it| it.is_empty() || it.ends_with('-'));
    // The name of a bare pod is the user's own, and often that of its configuration too.
    let has_siblings = !metadata["ownerReferences"].items().is_empty();

    if word.parse::<IpAddr>().is_ok() || word.parse::<SocketAddr>().is_ok() {
        "<address>".to_owned()
    } else if is_id {
        "<id>".to_owned()
    } else if word.starts_with("kube-api-access-") {
        "kube-api-access".to_owned()
    } else if let Some(prefix) = before_pod.filter(|_| has_siblings) {
        format!("{prefix}<pod>")
    } else {
        word.to_owned()
    }
}

/// An error from the container runtime, without the layers that passed it on.
pub(super) fn innermost(error: &str, pod: &Value) -> String {
    let start = ["exec: ", "desc = "]
        .into_iter()
        .find_map(|marker| Some(error.rfind(marker)? + marker.len()));
    general(
        error[start.unwrap_or(0)..].trim_end_matches(": unknown"),
        pod,
    )
}

pub(super) fn first_sentence(text: &str) -> String {
    general(before(text, ". "), &Value::Null)
}

/// Empty if the text says no more than that the kubelet is backing off.
pub(super) fn pull(error: &str, image: &str) -> String {
    // The name of an image may hold any of the words that are looked for.
    let error = error.replace(image, "");
    known(&error, PULL_ERRORS)
        .or_else(|| known(&error, NETWORK_ERRORS))
        .unwrap_or_else(|| {
            general(
                error.rsplit_once(": ").map_or("", |(_, last)| last),
                &Value::Null,
            )
        })
}

/// From `pods "web-x7k" is forbidden: exceeded quota: small, requested: …, used: …, limited: …`.
pub(super) fn refusal(message: &str) -> String {
    let why = after(
        after(after(message, "Error creating: "), " is forbidden: "),
        " is invalid: ",
    );
    let why = match (why.split_once(", used: "), why.split_once(", limited: ")) {
        (Some((request, _)), Some((_, limit))) => format!("{request}, limited: {limit}"),
        _ => after(why, " failed error: ").to_owned(),
    };
    general(&why, &Value::Null)
}

/// The scheduler goes on to say what else it tried in vain.
pub(super) fn scheduling(message: &str, pod: &Value) -> String {
    let why = before(
        before(message, " preemption: "),
        " no new claims to deallocate",
    );
    general(why.trim_end_matches(['.', ',']), pod)
}

/// From `MountVolume.SetUp failed for volume "config" : configmap "web" not found`.
pub(super) fn mount(message: &str, pod: &Value) -> String {
    let volume_and_error = message
        .split_once(" for volume \"")
        .and_then(|(_, rest)| rest.split_once('"'));
    let text = match volume_and_error {
        Some((volume, error)) => format!(
            "cannot mount volume {volume}: {}",
            error.trim_start_matches([' ', ':'])
        ),
        None => format!("cannot mount its volumes: {message}"),
    };
    general(&text, pod)
}

/// What a probe does, in brackets after a space. A command is left out, as it may hold a password.
pub(super) fn probe_check(probe: &Value) -> String {
    let port = |action: &Value| {
        action["port"]
            .as_str()
            .map_or_else(|| action["port"].to_string(), str::to_owned)
    };
    if let Some(get) = probe.get("httpGet") {
        format!(
            " (GET {} on port {})",
            get["path"].as_str().unwrap_or("/"),
            port(get)
        )
    } else if let Some(action) = probe.get("tcpSocket").or(probe.get("grpc")) {
        format!(" (port {})", port(action))
    } else {
        String::new()
    }
}

/// From `Readiness probe failed: Get "http://10.0.0.7:80/": dial tcp …: connection refused`.
pub(super) fn probe_result(message: &str, pod: &Value) -> String {
    let result = message.split_once(':').map_or("", |(_, result)| result);
    match result.split_once("statuscode: ") {
        Some((_, code)) => format!("HTTP status {}", general(code, pod)),
        None => known(result, NETWORK_ERRORS).unwrap_or_else(|| general(result, pod)),
    }
}

fn known(error: &str, errors: &[(&str, &str)]) -> Option<String> {
    let error = error.to_lowercase();
    errors
        .iter()
        .find(|(sign, _)| error.contains(sign))
        .map(|&(_, meaning)| meaning.to_owned())
}

fn before<'a>(text: &'a str, marker: &str) -> &'a str {
    text.split_once(marker).map_or(text, |(head, _)| head)
}

fn after<'a>(text: &'a str, marker: &str) -> &'a str {
    text.split_once(marker).map_or(text, |(_, tail)| tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_message_is_cut_down_to_a_line() {
        let pod =
            serde_json::json!({"metadata": {"name": "web-5d9-x7k", "generateName": "web-5d9-"}});
        let valid = [
            r#"MountVolume.SetUp failed for volume "a" : secret "b" not found in web-5d9-x7k_shop(1)"#,
            "Readiness probe failed: Get http://10.0.0.1:80/: statuscode: 503",
            r#"pods "web" is forbidden: exceeded quota: a, requested: b, used: c, limited: d. More"#,
        ];
        regatta_fuzz::mutate(&valid, |message| {
            assert!(general(message, &pod).chars().count() <= MAX_CHARS + 1);
            for shorten in [innermost, scheduling, mount, probe_result] {
                shorten(message, &pod);
            }
            pull(message, "web:1");
            refusal(message);
        });
    }
}
