//! `regatta render`.

use regatta_core::desired::{Desired, Scopes};
use regatta_core::mask::Mask;
use regatta_core::{Error, Result};
use regatta_docker::Endpoint;
use regatta_source::manifests::Manifests;
use regatta_source::yaml;
use serde_json::{Value, json};

use crate::arguments::{self, Output};
use crate::invocation::{Invocation, here_unless, read};
use crate::target::Target;
use crate::{Exit, terminal, view};

pub async fn render(arguments: arguments::Render, invocation: &Invocation) -> Result<Exit> {
    let arguments::Render {
        path,
        offline,
        show_secrets,
        release,
        ..
    } = arguments;
    let path = here_unless(path);
    let (app, manifests, cluster) =
        if let Target::Hosts(Some(files)) = Target::of(&release, Some(&path))? {
            let is_remote = release
                .docker
                .host
                .iter()
                .any(|host| host.parse().is_ok_and(|host: Endpoint| !host.is_local()));
            let project = invocation.project(&release, files, is_remote).await?;
            (project.name, project.manifests, None)
        } else {
            let (app, manifests) = (invocation.app(&release).await?, read(&path).await?);
            let cluster = if offline {
                None
            } else {
                Some(invocation.connect(&app, &release).await?)
            };
            (app, manifests, cluster)
        };
    let Manifests {
        objects,
        mut errors,
        notes,
    } = manifests;
    let scopes = cluster.as_ref().map_or_else(
        || Scopes::built_in(&objects),
        |cluster| cluster.scopes(&objects),
    );

    // With several namespaces named, only an object that names none needs one to be picked.
    let named = scopes.sole_namespace(&objects).unwrap_or_default();
    let fallback = cluster
        .as_ref()
        .map(|cluster| cluster.default_namespace().to_owned());
    let home = release.namespace.or(named).or(fallback).unwrap_or_default();
    let desired = Desired::place(objects, Vec::new(), &scopes, &home, &mut errors);
    Error::all(errors)?;
    for note in &notes {
        terminal::say(&view::note(note));
    }

    let mask = Mask::of(&desired);
    let objects = desired.objects.iter().map(|object| {
        if show_secrets {
            object.placed_body()
        } else {
            mask.object(object)
        }
    });
    match invocation.output {
        Output::Text => {
            let documents = objects.map(|object| Ok(format!("---\n{}", yaml::write(&object)?)));
            terminal::print(&documents.collect::<Result<String>>()?)?;
        }
        Output::Json => {
            let target = cluster.as_ref().map_or("offline", |cluster| cluster.name());
            let mut release = json!({"app": app, "target": target});
            release["objects"] = objects.collect();
            terminal::print_json(&Value::from_iter([("releases", vec![release])]))?;
        }
    }
    Ok(Exit::Done)
}
