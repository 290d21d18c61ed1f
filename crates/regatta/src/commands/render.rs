//! `regatta render`.

use std::fmt::Write;

use regatta_core::desired::{Desired, HomeMetadata};
use regatta_core::mask::Mask;
use regatta_core::printable::line;
use regatta_core::target::Labels;
use regatta_core::{Error, Result};
use regatta_fleet::Rendering;
use regatta_source::yaml;
use serde_json::{Value, json};

use crate::arguments::{self, Output};
use crate::invocation::{Invocation, here_unless};
use crate::subject::Wanted;
use crate::{Exit, json, terminal, view};

pub async fn render(arguments: arguments::Render, invocation: &Invocation) -> Result<Exit> {
    let arguments::Render {
        path,
        offline,
        label,
        show_secrets,
        release,
    } = arguments;
    let (path, labels) = (here_unless(path), Labels::from_iter(label));
    let is_offline = offline || !labels.is_empty();
    let wanted = Wanted {
        offline: is_offline.then_some(&labels),
        ..Wanted::new(&release, Some(&path))
    };
    let subject = invocation.subject(wanted, false).await?;
    let is_one = subject.fleet.is_one_release();
    let all = subject.fleet.render(&subject.selection, is_offline).await;
    if let (true, [only]) = (is_one, &all[..]) {
        only.result.as_ref().map_err(Error::clone)?;
    }
    let errors = || {
        all.iter()
            .filter_map(|it| Some((&it.address, it.result.as_ref().err()?)))
    };
    let rendered = || {
        all.iter()
            .filter_map(|it| Some((it, it.result.as_ref().ok()?)))
    };
    let notes = view::grouped(rendered().flat_map(|(_, (_, notes))| notes), |note| *note);
    notes
        .keys()
        .for_each(|note| terminal::say(&view::note(note)));

    if invocation.output == Output::Json {
        let releases = rendered().map(|(Rendering { address, .. }, (desired, _))| {
            let mut release = json!({"app": address.app, "target": address.target});
            release["objects"] = objects(desired, show_secrets).collect();
            if desired.home != HomeMetadata::default() {
                release["namespaceLabels"] = json!(desired.home.labels);
                release["namespaceAnnotations"] = json!(desired.home.annotations);
            }
            release
        });
        terminal::print_json(&json::document(
            releases,
            json!({"errors": json::errors(errors())}),
        ))?;
    } else {
        for (Rendering { address, .. }, (desired, _)) in rendered() {
            let mut text = String::new();
            if !is_one {
                let _ = writeln!(text, "# {}", line(&address.to_string()));
            }
            for object in objects(desired, show_secrets) {
                let _ = write!(text, "---\n{}", yaml::write(&object)?);
            }
            terminal::print(&text)?;
        }
    }
    Ok(Exit::after(errors()))
}

fn objects(desired: &Desired, show_secrets: bool) -> impl Iterator<Item = Value> {
    let mask = Mask::of(desired);
    (desired.objects.iter().chain(&desired.hooks)).map(move |object| {
        if show_secrets {
            object.placed_body()
        } else {
            mask.object(object)
        }
    })
}
