//! `regatta serve`.

use std::io::IsTerminal;
use std::path::PathBuf;

use regatta_core::digest::Digest;
use regatta_core::{Error, Result};
use regatta_fleet::Settings;
use regatta_serve::{Follow, Options};
use serde_json::json;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::Exit;
use crate::arguments::{self, Output};
use crate::invocation::Invocation;

pub async fn serve(arguments: arguments::Serve, invocation: &Invocation) -> Result<Exit> {
    start_log(invocation.output == Output::Json || !std::io::stderr().is_terminal());
    let state_dir = match arguments.state_dir.clone() {
        Some(given) => given,
        None => default_state_dir(&arguments)?,
    };
    let options = Options {
        follow: match (arguments.branch, arguments.tag) {
            (Some(branch), _) => Follow::Branch(branch),
            (_, Some(glob)) => Follow::Tag(glob),
            _ => Follow::DefaultBranch,
        },
        location: arguments.location,
        subfolder: arguments.path,
        state_dir,
        listen: arguments.listen,
        interval: arguments.interval.0,
        allowed_variables: arguments.allow_env,
        replicas_namespace: arguments.replicas_namespace,
        only_target: arguments.as_target,
        notify_url: std::env::var("REGATTA_NOTIFY_URL")
            .ok()
            .filter(|url| !url.is_empty()),
        actor: format!("serve@{}", gethostname::gethostname().to_string_lossy()),
        settings: Settings {
            kubeconfig: arguments.kubeconfig,
            people: arguments.people,
            vars: arguments.var.into_iter().collect(),
            ..crate::subject::abilities()
        },
    };
    regatta_serve::run(options, invocation.cancel.clone()).await?;
    Ok(Exit::Done)
}

/// A line of JSON for each event, or for a person a line of text.
fn start_log(as_json: bool) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let lines = if as_json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.boxed()
    };
    // A library's own events may quote a request.
    let own = Targets::new().with_target("regatta", LevelFilter::INFO);
    tracing_subscriber::registry().with(lines).with(own).init();
}

/// One for each thing that is served, so that its tokens last from one start to the next.
fn default_state_dir(arguments: &arguments::Serve) -> Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty());
    let home = || Some(std::env::home_dir()?.join(".local/state"));
    let base = (given.map(PathBuf::from).or_else(home))
        .ok_or_else(|| Error::usage("there is no home folder").hint("pass --state-dir"))?;
    let arguments::Serve {
        location,
        branch,
        tag,
        path,
        as_target,
        ..
    } = arguments;
    let location =
        std::fs::canonicalize(location).map_or(location.clone(), |it| it.display().to_string());
    let path = path.as_ref().map(|it| it.to_string_lossy());
    let name = Digest::of(&json!([location, branch, tag, path, as_target]));
    Ok(base.join("regatta").join(name.short()))
}
