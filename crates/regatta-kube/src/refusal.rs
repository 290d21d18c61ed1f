//! Turns the server's refusal of an object into errors that point at lines of its file.

use regatta_core::Error;
use regatta_core::object::Object;
use regatta_core::path::FieldPath;

use crate::api::{Failure, Status};

const CHECK_THE_FIELD: &str =
    "check its spelling and indentation; `kubectl explain` lists the fields of a kind";

pub fn explain(object: &Object, failure: Failure) -> Error {
    let located = failure
        .status()
        .map(|status| by_field(object, status))
        .unwrap_or_default();
    match Error::all(located) {
        Err(error) => error,
        Ok(()) => failure.into(),
    }
}

fn by_field(object: &Object, status: &Status) -> Vec<Error> {
    let at = |path: &str, message: String| {
        let path: FieldPath = path.parse().unwrap_or_default();
        Error::new(message).at(&object.place_of(&path))
    };
    if status.names_invalid_fields() {
        let causes = status.details.causes.iter();
        let invalid = |field: &str, message: &str| match field {
            "" | "<nil>" => at("", message.to_owned()),
            _ => at(field, format!("{field}: {message}")),
        };
        return causes
            .map(|cause| invalid(&cause.field, &cause.message).hint("correct the manifest"))
            .collect();
    }
    if !status.is_malformed() {
        return Vec::new();
    }
    let unknown = |path: &str| at(path, format!("unknown field `{path}`")).hint(CHECK_THE_FIELD);
    let named = status
        .message
        .split("unknown field \"")
        .skip(1)
        .filter_map(|rest| rest.split('"').next());
    let mut errors: Vec<Error> = named.map(unknown).collect();
    for (path, complaint) in schema_complaints(&status.message) {
        errors.push(if complaint.starts_with("field not declared") {
            unknown(path)
        } else if complaint.starts_with("expected string") {
            at(path, format!("`{path}` must be text")).hint("put the value in quotes")
        } else {
            // What follows `got` is a dump of Go values.
            let complaint = complaint.split(", got").next().unwrap_or(complaint);
            at(path, format!("`{path}`: {complaint}")).hint("correct the manifest")
        });
    }
    errors
}

/// An apply's complaints read `.path: text`, after a preamble or each on a line of its own.
fn schema_complaints(message: &str) -> impl Iterator<Item = (&str, &str)> {
    let list = message.split_once("): ").map_or("", |(_, list)| list);
    list.lines()
        .filter_map(|line| line.trim().strip_prefix('.')?.split_once(": "))
}
