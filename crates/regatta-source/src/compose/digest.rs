//! A digest of a Compose project that is the same in every checkout.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use regatta_core::Result;
use regatta_core::digest::{Digest, Digester};
use regatta_core::object::{entries, items, text};
use serde_json::Value;

use super::program::Program;
use super::{Files, Options};
use crate::text::LARGEST_FILE;
use crate::tree::{self, Dialect};
use crate::{bounds, manifests, yaml};

/// Of the project with its variables filled in, the files that it ships, and its build contexts.
pub(crate) fn digest(files: &Files, options: &Options) -> Result<Digest> {
    // Without a name, Compose would take the folder's.
    let app = options.app.clone().or(Some("app".to_owned()));
    let program = Program::new(
        files.clone(),
        &Options {
            app,
            ..options.clone()
        },
    )
    .in_its_folder();
    // Only as YAML does it keep the `x-` keys of services.
    let printed = program.run(&["config", "--no-path-resolution"], &[], None)?;
    let project = yaml::value("Compose's output", &printed.output)?;

    let folder = files.folder();
    let mut digester = Digester::default();
    let checkout = format!("{}/", folder.display());
    digester.text(&project.to_string().replace(&checkout, "./"));
    for path in local_files(&project, &folder) {
        add(&mut digester, &folder.join(path), Dialect::Plain)?;
    }
    for (_, service) in entries(&project["services"]) {
        let build = &service["build"];
        let Some(context) = build["context"]
            .as_str()
            .map(|context| folder.join(context))
        else {
            continue;
        };
        let recipe = context.join(build["dockerfile"].as_str().unwrap_or("Dockerfile"));
        let others = entries(&build["additional_contexts"]).map(|(_, it)| folder.join(text(it)));
        for path in [context, recipe].into_iter().chain(others) {
            add(&mut digester, &path, Dialect::Docker)?;
        }
    }
    Ok(digester.finish())
}

/// A folder that a service writes to holds data, and an absolute path is one on the host.
fn local_files<'a>(project: &'a Value, folder: &Path) -> Vec<&'a str> {
    let services = || entries(&project["services"]).map(|(_, service)| service);
    let mounts = services().flat_map(|service| items(&service["volumes"]));
    let mounts: Vec<&Value> = mounts.filter(|mount| mount["type"] == "bind").collect();
    let is_shipped = |source: &&str| {
        let mut uses = mounts.iter().filter(|mount| mount["source"] == *source);
        let path = folder.join(source);
        path.starts_with(folder) && (path.is_file() || uses.all(|it| it["read_only"] == true))
    };
    let granted = entries(&project["configs"]).chain(entries(&project["secrets"]));
    let routes = services().filter_map(|service| service["x-caddy"].as_str());
    (mounts.iter().map(|mount| text(&mount["source"])))
        .filter(is_shipped)
        .chain(granted.filter_map(|(_, source)| source["file"].as_str()))
        .chain(routes.filter(|text| folder.join(text).is_file()))
        .collect()
}

/// What is not there, such as a context in a repository, is told by its name in the project.
fn add(digester: &mut Digester, path: &Path, dialect: Dialect) -> Result<()> {
    if path.is_file() {
        bounds::check(path)?;
        add_in_parts(digester, path)
            .map_err(|error| manifests::unreadable(&error).at(&manifests::place(path)))?;
    } else if path.is_dir() {
        for file in tree::files(path, dialect)? {
            digester.text(&file.to_string_lossy());
            let file = path.join(file);
            if file.is_file() && bounds::admit(&file) {
                add(digester, &file, dialect)?;
            }
        }
    }
    Ok(())
}

/// A file of a build's context may have any size.
fn add_in_parts(digester: &mut Digester, file: &Path) -> io::Result<()> {
    let file = File::open(file)?;
    loop {
        let part = crate::text::load((&file).take(LARGEST_FILE))?;
        digester.digest(Digest::of_bytes(&part));
        if (part.len() as u64) < LARGEST_FILE {
            return Ok(());
        }
    }
}
