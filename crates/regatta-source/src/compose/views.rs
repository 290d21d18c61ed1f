//! Asks Compose for the project three times over, as no one output has all of it.

use std::panic::resume_unwind;

use regatta_core::Result;
use regatta_core::compose::{self, Blank, NETWORK, SERVICE, VOLUME};
use regatta_core::object::{ObjectId, entries, text};
use serde_json::{Map, Value};

use super::program::Program;
use super::variables;
use crate::yaml;

pub(super) struct Views {
    /// Exact, but without the `x-` keys of services.
    pub settled: Value,
    /// With those keys, every profile, and paths as they were written.
    pub whole: Value,
    /// With the variables as they were written.
    pub raw: Value,
    /// The variables that have neither a value nor a default.
    pub unset: Vec<String>,
    /// The values of the variables that [`variables::secrets_in`] finds in any service.
    secrets: Value,
}

impl Views {
    pub fn read(program: &Program) -> Result<Self> {
        let (settled, whole, raw) = std::thread::scope(|scope| {
            let whole = scope.spawn(|| whole(program));
            let raw = scope.spawn(|| raw(program));
            (
                program.json(&["config"], &[], None),
                whole.join(),
                raw.join(),
            )
        });
        let (mut settled, warnings) = settled?;
        let mut whole = whole.unwrap_or_else(|panic| resume_unwind(panic))?;
        variables::unescape(&mut settled);
        variables::unescape(&mut whole);
        let raw = raw.unwrap_or_else(|panic| resume_unwind(panic));
        let secrets = entries(&raw["services"])
            .flat_map(|(_, service)| variables::secrets_in(service))
            .map(|name| (name.clone(), format!("${{{name}:-}}").into()));
        Ok(Self {
            secrets: variables::fill(program, &secrets.collect())?,
            settled,
            whole,
            raw,
            unset: variables::unset(&warnings),
        })
    }

    pub fn secrets_of(&self, service: &str) -> Map<String, Value> {
        let names = variables::secrets_in(&self.raw["services"][service]);
        entries(&self.secrets)
            .filter(|(name, value)| names.contains(*name) && *value != "")
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    pub fn blanks(&self, program: &Program) -> Vec<Blank> {
        // A digit is valid in most places where a variable can stand.
        let values: Vec<_> = self
            .unset
            .iter()
            .filter(|name| !variables::is_reserved(name))
            .map(|name| (name.as_str(), "1".to_owned()))
            .collect();
        let mut filled = Value::Null;
        if !values.is_empty()
            && let Ok((project, _)) = program.json(&["config"], &values, None)
        {
            filled = project;
            variables::unescape(&mut filled);
        }
        variables::blanks(&self.unset, &self.raw, &self.settled, &filled)
    }

    pub fn dormant(&self) -> Vec<ObjectId> {
        let mut dormant = Vec::new();
        for (section, kind) in [
            ("services", SERVICE),
            ("networks", NETWORK),
            ("volumes", VOLUME),
        ] {
            let inactive = entries(&self.whole[section])
                .filter(|(key, _)| self.settled[section].get(key).is_none());
            dormant.extend(inactive.map(|(key, body)| {
                compose::id(
                    kind,
                    if kind == SERVICE {
                        key
                    } else {
                        text(&body["name"])
                    },
                )
            }));
        }
        dormant
    }
}

fn whole(program: &Program) -> Result<Value> {
    let program = program.in_its_folder();
    let words = [
        "--profile",
        "*",
        "config",
        "--no-path-resolution",
        "--no-consistency",
    ];
    // The `env_file` of an inactive service need not exist. An older Compose lacks the flag.
    let printed = program
        .run(&[&words[..], &["--no-env-resolution"]].concat(), &[], None)
        .or_else(|_| program.run(&words, &[], None))?;
    yaml::value("Compose's output", &printed.output)
}

/// Null for the valid files that cannot be printed with their variables in them.
fn raw(program: &Program) -> Value {
    let printed = program.json(&["config", "--no-normalize", "--no-interpolate"], &[], None);
    printed.map(|(project, _)| project).unwrap_or_default()
}
