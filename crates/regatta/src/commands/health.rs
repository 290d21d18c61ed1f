//! `regatta health`.

use regatta_core::health::{self, Verdict};
use regatta_core::object::text;
use regatta_core::printable::line;
use regatta_core::{Error, Result};
use regatta_fleet::blocking;
use regatta_source::manifests;
use regatta_source::yaml::Document;
use serde_json::{Value, json};

use crate::arguments::{self, Output};
use crate::invocation::Invocation;
use crate::{Exit, health_rules, terminal, view};

pub async fn health(arguments: arguments::Health, invocation: &Invocation) -> Result<Exit> {
    let rules = health_rules::read(arguments.health_rules.as_deref())?;
    let documents =
        blocking(move || manifests::documents(&arguments.file, &mut Vec::new())).await?;
    let mut judged: Vec<(Value, Verdict)> = Vec::new();
    for Document { value, origin } in documents.into_iter().flat_map(manifests::unlist) {
        if !value["kind"].is_string() {
            let error =
                Error::new("this is not a Kubernetes object: it has no `kind`").at(origin.place());
            return Err(error.hint("save objects with `kubectl get KIND -o yaml`"));
        }
        let verdict = health::judge(&value, &rules);
        judged.push((value, verdict));
    }
    match invocation.output {
        Output::Text | Output::Markdown => {
            let name = |object: &Value| {
                format!(
                    "{} {}",
                    line(text(&object["kind"])),
                    view::paint(view::BOLD, text(&object["metadata"]["name"]))
                )
            };
            let rows: Vec<_> = judged
                .iter()
                .map(|(object, verdict)| view::status::health_row(name(object), verdict))
                .collect();
            terminal::print(&view::table(&rows))?;
        }
        Output::Json => {
            let entry = |(object, verdict): &(Value, Verdict)| {
                json!({
                    "kind": object["kind"],
                    "name": text(&object["metadata"]["name"]),
                    "health": verdict.health,
                    "reason": verdict.reason,
                    "rollout": verdict.rollout,
                })
            };
            terminal::print_json(&judged.iter().map(entry).collect::<Value>())?;
        }
    }
    Ok(Exit::Done)
}
