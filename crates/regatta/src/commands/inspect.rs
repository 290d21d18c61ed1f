//! `regatta status`, `history` and `health`, which only read.

use std::io::IsTerminal;

use regatta_core::health::{self, Verdict};
use regatta_core::object::text;
use regatta_core::printable::line;
use regatta_core::{Error, Result};
use regatta_kube::Opening;
use regatta_source::manifests;
use regatta_source::yaml::Document;
use serde_json::{Value, json};

use crate::arguments::{self, Output};
use crate::invocation::{Invocation, blocking, health_rules};
use crate::target::Target;
use crate::{Exit, json, terminal, view};

pub async fn status(arguments: arguments::Status, invocation: &Invocation) -> Result<Exit> {
    let arguments::Status {
        path,
        watch,
        release,
        comparison,
    } = arguments;
    let showing = async {
        // Without --app, a Compose project here is what is meant.
        let is_implied =
            release.app.is_none() && matches!(Target::of(&release, None)?, Target::Hosts(Some(_)));
        let (driver, desired) = match path.or_else(|| is_implied.then(|| ".".into())) {
            Some(path) => {
                let (driver, source) = invocation
                    .open(&release, &path, &comparison.ignore, Opening::Read)
                    .await?;
                (driver, Some(source.vouch(Ok(source.desired.clone()))?))
            }
            None => (
                invocation
                    .open_record(&release, None, Opening::Read)
                    .await?,
                None,
            ),
        };
        let (mut shown, mut printed) = (String::new(), Ok(()));
        let show = |status: regatta_engine::Status| {
            let text = match invocation.output {
                Output::Text => view::status::status(driver.address(), &status),
                // While watching, each state is a document on a line of its own.
                Output::Json => {
                    terminal::json_text(&json::status(driver.address(), &status), !watch)
                }
            };
            if text != shown {
                printed = redraw(
                    &text,
                    watch && invocation.output == Output::Text,
                    shown.is_empty(),
                );
                shown = text;
            }
            watch && printed.is_ok()
        };
        invocation
            .engine(&*driver)
            .status(desired.as_deref(), comparison.depth(), show)
            .await?;
        printed
    };
    match invocation.unless_stopped(showing).await {
        Err(_) if watch && invocation.cancel.is_cancelled() => Ok(Exit::Done),
        shown => shown.map(|()| Exit::Done),
    }
}

fn redraw(text: &str, is_one_of_many: bool, is_first: bool) -> Result<()> {
    if is_one_of_many && std::io::stdout().is_terminal() {
        drop(console::Term::stdout().clear_screen());
    } else if is_one_of_many && !is_first {
        terminal::print("\n")?;
    }
    terminal::print(text)
}

pub async fn history(arguments: arguments::History, invocation: &Invocation) -> Result<Exit> {
    let driver = invocation
        .open_record(&arguments.release, arguments.path.as_deref(), Opening::Read)
        .await?;
    let (address, revisions) = (
        driver.address(),
        invocation.engine(&*driver).history().await?,
    );
    match invocation.output {
        Output::Text => terminal::print(&view::status::history(address, &revisions))?,
        Output::Json => {
            let mut release = json!(address);
            release["revisions"] = json!(revisions);
            terminal::print_json(&json!({"releases": [release]}))?;
        }
    }
    Ok(Exit::Done)
}

pub async fn health(arguments: arguments::Health, invocation: &Invocation) -> Result<Exit> {
    let rules = health_rules(arguments.health_rules.as_deref())?;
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
        Output::Text => {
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
