//! What Compose's variables did to a project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regatta_core::compose::Blank;
use regatta_core::object::{entries, items, text};
use regatta_core::path::FieldPath;
use serde_json::Value;

const PROJECT_NAME: &str = "COMPOSE_PROJECT_NAME";

/// Compose prints a file that it could read again, with `$$` for each `$`.
pub(super) fn unescape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("$$", "$"),
        Value::Array(items) => items.iter_mut().for_each(unescape),
        Value::Object(fields) => {
            let mut fields_now = std::mem::take(fields);
            fields_now.values_mut().for_each(unescape);
            fields.extend(
                fields_now
                    .into_iter()
                    .map(|(key, value)| (key.replace("$$", "$"), value)),
            );
        }
        _ => {}
    }
}

/// Compose prints a name in any case, which is the folder's unless someone gave one.
pub(super) fn name_the_project(folder: &Path, env_files: &[PathBuf]) -> bool {
    let sets_it = |file: &PathBuf| {
        let bytes = std::fs::read(file).unwrap_or_default();
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        text.lines().any(|line| {
            line.trim_start()
                .trim_start_matches("export ")
                .starts_with(PROJECT_NAME)
        })
    };
    let default = [folder.join(".env")];
    std::env::var(PROJECT_NAME).is_ok_and(|name| !name.is_empty())
        || (if env_files.is_empty() {
            &default
        } else {
            env_files
        })
        .iter()
        .any(sets_it)
}

pub(super) fn unset(warnings: &str) -> Vec<String> {
    let named = warnings.lines().filter_map(|line| {
        line.split_once(" variable is not set")?
            .0
            .rsplit(' ')
            .next()
    });
    let distinct: BTreeSet<&str> = named.map(|name| name.trim_matches(['\\', '"'])).collect();
    distinct.into_iter().map(str::to_owned).collect()
}

pub(super) fn blanks(unset: &[String], raw: &Value, settled: &Value) -> Vec<Blank> {
    let mut blanks = Vec::new();
    let used_in = |written: &Value| {
        unset
            .iter()
            .find(|variable| refers_to(&written.to_string(), variable))
    };
    for (name, service) in entries(&settled["services"]).filter(|_| !unset.is_empty()) {
        let written = &raw["services"][name];
        let mut blank = |path: &[&str], variable: &str| {
            blanks.push(Blank {
                service: name.clone(),
                path: FieldPath::of(path),
                variable: variable.to_owned(),
            });
        };
        for (key, value) in entries(written).filter(|(key, _)| *key != "environment") {
            used_in(value).inspect(|variable| blank(&[key], variable));
        }
        for (key, value) in entries(&service["environment"]) {
            let listed = || {
                items(&written["environment"])
                    .iter()
                    .find(|entry| text(entry).split('=').next() == Some(key))
            };
            match written["environment"].get(key).or_else(listed) {
                Some(template) => drop(
                    used_in(template).inspect(|variable| blank(&["environment", key], variable)),
                ),
                // It comes from an `env_file`, whose text Compose does not show.
                None if value == "" => blank(&["environment", key], &unset.join(" or ")),
                None => {}
            }
        }
    }
    blanks
}

/// With no default: `$NAME` or `${NAME}`.
fn refers_to(template: &str, variable: &str) -> bool {
    let template = template.replace("$$", "");
    let ends =
        |rest: &str| !rest.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_');
    template.contains(&format!("${{{variable}}}"))
        || template.split(&format!("${variable}")).skip(1).any(ends)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_reference_without_a_default_is_blank() {
        let unset = unset(
            r#"level=warning msg="The \"PW\" variable is not set. Defaulting to a blank string.""#,
        );
        let raw = json!({"services": {"db": {"environment": ["URL=pg://me:${PW}@db", "A=${PW:-}", "B=$$PW", "C=$PWD"]}}});
        let settled = json!({"services": {"db": {"environment": {"URL": "pg://me:@db", "A": "", "B": "$PW", "C": "/"}}}});
        let paths: Vec<String> = blanks(&unset, &raw, &settled)
            .iter()
            .map(|blank| blank.path.to_string())
            .collect();
        assert_eq!(paths, ["environment.URL"]);
    }
}
