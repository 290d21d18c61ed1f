//! Turns the server's refusal of an object into errors that point at lines of its file.

use regatta_core::Error;
use regatta_core::mask::HIDDEN;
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

/// Whether all that the server objects to may be that a value from another object is missing.
pub fn is_about_unknowns(object: &Object, failure: &Failure) -> bool {
    let Some(status) = failure
        .status()
        .filter(|_| !object.computed().blank.is_empty())
    else {
        return false;
    };
    let is_a_verdict = status.code == 422 || status.is_malformed() || status.is_denial();
    is_a_verdict && by_field(object, status).is_empty()
}

fn by_field(object: &Object, status: &Status) -> Vec<Error> {
    let parse = |path: &str| path.parse::<FieldPath>().unwrap_or_default();
    let at = |path: &str, message: String| Error::new(message).at(&object.place_of(&parse(path)));
    let is_known = |path: &str| {
        let path = parse(path.trim_start_matches("<nil>"));
        !object.computed().blank.iter().any(|it| it.overlaps(&path))
    };
    if status.names_invalid_fields() {
        let causes = status
            .details
            .causes
            .iter()
            .filter(|it| is_known(&it.field));
        let invalid = |field: &str, message: &str| match field {
            "" | "<nil>" => at("", message.to_owned()),
            _ if object.computed().conceals(&parse(field)) => {
                at(field, format!("{field}: {}", without_the_value(message)))
            }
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
    for (path, complaint) in schema_complaints(&status.message).filter(|(path, _)| is_known(path)) {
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

/// A cause reads `KIND: VALUE: REASON`, perhaps without the last part or two.
fn without_the_value(message: &str) -> String {
    match message.split(": ").collect::<Vec<_>>()[..] {
        [kind, _, .., reason] if !reason.ends_with('"') => format!("{kind}: {HIDDEN}: {reason}"),
        [kind, _, ..] => format!("{kind}: {HIDDEN}"),
        _ => message.to_owned(),
    }
}

/// An apply's complaints read `.path: text`, after a preamble or each on a line of its own.
fn schema_complaints(message: &str) -> impl Iterator<Item = (&str, &str)> {
    let list = message.split_once("): ").map_or("", |(_, list)| list);
    list.lines()
        .filter_map(|line| line.trim().strip_prefix('.')?.split_once(": "))
}
