//! What Compose's variables did to a project.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use regatta_core::Result;
use regatta_core::compose::Blank;
use regatta_core::digest::Digest;
use regatta_core::mask::{Mask, Secret, is_secret_name};
use regatta_core::object::{entries, items, text};
use regatta_core::path::FieldPath;
use serde_json::{Map, Value, json};

use super::SPENT;
use super::program::Program;
use crate::bounds;

/// For interpolation. They count before the environment and the project's files of variables.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    /// What is secret in them. Compose quotes a value that it refuses.
    pub secrets: Vec<Secret>,
}

impl Variables {
    pub(super) fn mask(&self) -> Mask {
        let mut mask = Mask::default();
        self.secrets.iter().for_each(|secret| mask.add(secret));
        mask
    }
}

impl Hash for Variables {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.values.hash(state);
    }
}

impl fmt::Debug for Variables {
    /// Tells sets apart without showing a value, which may be secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Variables({})", Digest::of(&json!(self.values)))
    }
}

/// Compose's variables are its environment, where these would steer the program itself.
pub(crate) fn is_reserved(name: &str) -> bool {
    const NAMES: [&str; 5] = [
        "DOCKER_CONFIG",
        "DOCKER_CONTEXT",
        "DOCKER_HOST",
        "HOME",
        "PATH",
    ];
    const STARTS: [&str; 3] = ["COMPOSE_", "DYLD_", "LD_"];
    NAMES.contains(&name)
        || STARTS.iter().any(|start| name.starts_with(start))
        || bounds::compose::reserves(name)
}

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

/// One of Compose's own settings, from the environment or the project's files of variables.
pub(super) fn setting(name: &str, folder: &Path, env_files: &[PathBuf]) -> Option<String> {
    let set_in = |file: &PathBuf| {
        let bytes = bounds::read(file).ok()?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        text.lines().rev().find_map(|line| {
            let (key, value) = line
                .trim()
                .trim_start_matches("export ")
                .split_once(['=', ':'])?;
            let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
            (key.trim() == name).then(|| value.to_owned())
        })
    };
    let default = [folder.join(".env")];
    let files = if env_files.is_empty() {
        &default
    } else {
        env_files
    };
    bounds::variable(name)
        .or_else(|| files.iter().rev().find_map(set_in))
        .filter(|value| !value.is_empty())
}

/// Compose prints a name in any case, which is the folder's unless someone gave one.
pub(super) fn is_a_name(written: &Value, unset: &[String]) -> bool {
    written.as_str().is_some_and(|name| {
        !name.is_empty() && !unset.iter().any(|variable| refers_to(name, variable))
    })
}

/// The variables with a secret's name that a service uses outside its `environment`.
pub(super) fn secrets_in(written: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (key, value) in entries(written) {
        if key == "environment" || SPENT.contains(&key.as_str()) {
            continue;
        }
        let template = value.to_string().replace("$$", "");
        let used = template.split('$').skip(1).filter_map(|rest| {
            let mut words = rest.trim_start_matches('{').split(|c| !is_in_a_name(c));
            words
                .next()
                .filter(|name| !name.starts_with(|c: char| c.is_ascii_digit()))
        });
        names.extend(used.filter(|name| is_secret_name(name)).map(str::to_owned));
    }
    names
}

/// The values of the variables that configs and secrets come from.
pub(super) fn granted(program: &Program, project: &Value) -> Result<Value> {
    let sources = entries(&project["secrets"]).chain(entries(&project["configs"]));
    let wanted = sources.filter_map(|(_, source)| source["environment"].as_str());
    let ask = |name: &str| {
        let template = format!("${{{name}?is needed for a secret or a config}}");
        (name.to_owned(), template.into())
    };
    fill(program, &wanted.map(ask).collect())
}

/// Compose does not print variables, but fills them into a file that asks for them.
pub(super) fn fill(program: &Program, templates: &Map<String, Value>) -> Result<Value> {
    if templates.is_empty() {
        return Ok(Value::Null);
    }
    let file = json!({"x-regatta": templates});
    let (mut project, _) = program.json(&["config"], &[], Some(&file))?;
    let mut values = project["x-regatta"].take();
    unescape(&mut values);
    Ok(values)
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

/// `filled` is the project as it would be with a value in every unset variable, or null.
pub(super) fn blanks(unset: &[String], raw: &Value, settled: &Value, filled: &Value) -> Vec<Blank> {
    let mut blanks = Vec::new();
    let used_in = |written: &Value| {
        let template = written.to_string();
        unset
            .iter()
            .find(|variable| refers_to(&template, variable))
            .cloned()
    };
    for (name, service) in entries(&settled["services"]) {
        let written = &raw["services"][name];
        let mut note = |path: &[&str], variable: Option<String>| {
            blanks.extend(variable.map(|variable| Blank {
                service: name.clone(),
                path: FieldPath::of(path),
                variable,
            }));
        };
        for (key, value) in entries(written).filter(|(key, _)| *key != "environment") {
            note(&[key], used_in(value));
        }
        for config in items(&service["configs"]) {
            let source = text(&config["source"]);
            let target = config["target"]
                .as_str()
                .unwrap_or(source)
                .trim_start_matches('/');
            note(
                &["files", &format!("/{target}"), "content"],
                used_in(&raw["configs"][source]["content"]),
            );
        }
        for (key, value) in entries(&service["environment"]) {
            let is_its_entry = |entry: &&Value| text(entry).split('=').next() == Some(key);
            let listed = items(&written["environment"]).iter().find(is_its_entry);
            let variable = match written["environment"].get(key).or(listed) {
                // A name alone passes a variable through, and Compose does not warn of its absence.
                _ if value.is_null() => Some(key.clone()),
                Some(template) => used_in(template),
                // It comes from an `env_file`, whose text Compose does not show.
                None => {
                    let other = filled["services"][name]["environment"].get(key);
                    let is_affected = other.map_or(value == "", |other| other != value);
                    (is_affected && !unset.is_empty()).then(|| unset.join(" or "))
                }
            };
            note(&["environment", key], variable);
        }
    }
    blanks
}

/// With no default: `$NAME` or `${NAME}`.
fn refers_to(template: &str, variable: &str) -> bool {
    let template = template.replace("$$", "");
    let ends = |rest: &str| !rest.starts_with(is_in_a_name);
    template.contains(&format!("${{{variable}}}"))
        || template.split(&format!("${variable}")).skip(1).any(ends)
}

fn is_in_a_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reference_without_a_default_is_blank() {
        let unset = unset(
            r#"level=warning msg="The \"PW\" variable is not set. Defaulting to a blank string.""#,
        );
        let project = |environment| json!({"services": {"db": {"environment": environment}}});
        let raw = project(json!([
            "URL=pg://me:${PW}@db",
            "A=${PW:-}",
            "B=$$PW",
            "C=$PWD"
        ]));
        let settled = project(json!({"URL": "pg://me:@db", "A": "", "B": "$PW", "C": "/"}));
        let paths: Vec<String> = blanks(&unset, &raw, &settled, &Value::Null)
            .iter()
            .map(|blank| blank.path.to_string())
            .collect();
        assert_eq!(paths, ["environment.URL"]);
    }

    #[test]
    fn any_text_names_only_variables_that_are_in_it() {
        let valid = [
            "a$$B ${DB_PASSWORD:-x} $TOKEN_2",
            r#"msg="The \"KEY\" variable is not set.""#,
            "export A='b' # c",
        ];
        let folder = crate::tree::planted(&[]);
        regatta_fuzz::mutate(&valid, |written| {
            folder.write(".env", written).unwrap();
            let found = setting("A", folder.path(), &[])
                .into_iter()
                .chain(unset(written));
            assert!(found.into_iter().all(|name| written.contains(&name)));
            let names = secrets_in(&json!({"command": written}));
            assert!(names.iter().all(|name| name.chars().all(is_in_a_name)));
        });
    }
}
