//! Holds a build of images to the bounds.
//!
//! A build needs the operator's variables to reach hosts and registries. So it is given a project
//! of its own, in which every variable is already filled in and every path has been checked.

use std::path::Path;
use std::process::Command;

use regatta_core::object::{entries, items, text};
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::{FOR_A_CLOUD, FOR_THE_NETWORK};
use crate::program::Scratch;
use crate::tree::{self, Dialect};

/// Contexts that the engine fetches, or has.
const REMOTE: [&str; 4] = ["https://", "http://", "docker-image://", "service:"];

pub(crate) fn command(program: &str) -> Command {
    let own = ["DOCKER_*", "BUILDX_*", "BUILDKIT_*", "COMPOSE_BAKE"];
    super::command(program, &[FOR_THE_NETWORK, FOR_A_CLOUD, &own])
}

/// What a build takes from `settled`, which is a project with its variables filled in. `variables`
/// are those that its secrets name, and `scratch` gets a file for each.
pub(crate) fn project(settled: &Value, variables: &Value, scratch: &Scratch) -> Result<Value> {
    let (mut services, mut secrets) = (Map::new(), Map::new());
    for (name, service) in entries(&settled["services"]) {
        let Some(mut build) = service.get("build").cloned() else {
            continue;
        };
        let about = |error: Error| error.context(format!("service {name}"));
        check(&build).map_err(about)?;
        // An argument without a value would be looked up among the operator's variables.
        if let Some(Value::Object(arguments)) = build.get_mut("args") {
            arguments.retain(|_, value| !value.is_null());
        }
        for used in items(&build["secrets"]) {
            let key = used.as_str().unwrap_or(text(&used["source"]));
            if secrets.contains_key(key) {
                continue;
            }
            let source = &settled["secrets"][key];
            let content = match source["file"].as_str() {
                Some(file) => tree::read(Path::new(file)).map_err(about)?,
                None => text(&variables[text(&source["environment"])]).into(),
            };
            let file = scratch.write(secrets.len().to_string(), content)?;
            secrets.insert(key.to_owned(), json!({"file": file.to_string_lossy()}));
        }
        let mut kept = json!({"build": build});
        for key in ["image", "platform"] {
            if let Some(value) = service.get(key) {
                kept[key] = value.clone();
            }
        }
        services.insert(name.clone(), kept);
    }
    let mut project = json!({"name": settled["name"], "services": services, "secrets": secrets});
    escape(&mut project);
    Ok(project)
}

fn check(build: &Value) -> Result<()> {
    if !items(&build["ssh"]).is_empty() || entries(&build["ssh"]).next().is_some() {
        return Err(
            Error::new("`ssh` would hand the server's keys to the build")
                .hint("pass a token under `secrets`"),
        );
    }
    for cache in [&build["cache_from"], &build["cache_to"]]
        .into_iter()
        .flat_map(items)
    {
        let cache = text(cache).to_lowercase().replace(['"', ' '], "");
        let mut kinds = cache.split(',').filter_map(|it| it.strip_prefix("type="));
        if kinds.any(|kind| !["registry", "inline"].contains(&kind)) {
            return Err(
                Error::new("the server does not build with this kind of cache")
                    .hint("use `type=registry` or `type=inline`"),
            );
        }
    }
    let others = entries(&build["additional_contexts"]).map(|(_, it)| it);
    for context in others.chain([&build["context"]]).map(text) {
        check_context(context)?;
    }
    let recipe = Path::new(build["dockerfile"].as_str().unwrap_or("Dockerfile"));
    let context = Path::new(text(&build["context"]));
    let is_plain = |part: &str| !part.contains(':') && part != "..";
    if context.is_absolute() {
        super::check_for_a_program(&context.join(recipe))
    } else if recipe.is_relative() && recipe.to_string_lossy().split('/').all(is_plain) {
        Ok(())
    } else {
        Err(Error::new("`dockerfile` leads out of a remote context").hint("name a file within it"))
    }
}

/// Docker sends the links in a context as links, so they may lead anywhere.
fn check_context(context: &str) -> Result<()> {
    if REMOTE.iter().any(|start| context.starts_with(start)) {
        return Ok(());
    }
    let folder = Path::new(context);
    if !folder.is_absolute() {
        return Err(
            Error::new("the server does not build from this kind of context")
                .hint("use a folder of the repository, an https:// address or an image"),
        );
    }
    super::check_for_a_program(&folder.join(".dockerignore"))?;
    let files = tree::files(folder, Dialect::Docker)?;
    (files.iter()).try_for_each(|file| super::check_fetched(&folder.join(file)))
}

/// So that Compose finds no variable in it. It looks for none in keys.
fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace('$', "$$"),
        Value::Array(items) => items.iter_mut().for_each(escape),
        Value::Object(fields) => fields.values_mut().for_each(escape),
        _ => {}
    }
}
