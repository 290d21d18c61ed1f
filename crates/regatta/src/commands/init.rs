//! `regatta init` and `regatta schema`.

use std::fs::File;
use std::io::Write;

use regatta_core::{Error, Result};
use regatta_source::project;
use serde_json::json;

use crate::arguments::{self, Output};
use crate::invocation::{Invocation, here_unless};
use crate::subject::surroundings;
use crate::{Exit, terminal};

pub fn init(arguments: arguments::Init, invocation: &Invocation) -> Result<Exit> {
    let folder = here_unless(arguments.path);
    let file = folder.join("regatta.yaml");
    let text = project::draft(&folder, &surroundings(arguments.kubeconfig.as_deref())?)?;
    let shown = file.strip_prefix(".").unwrap_or(&file).display();
    File::create_new(&file)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| {
            Error::new(format!("cannot write {shown}: {error}"))
                .hint("it needs a folder that can be written to, with no file of that name")
        })?;
    match invocation.output {
        Output::Json => terminal::print_json(&json!({"file": shown.to_string()}))?,
        _ => terminal::say(&format!(
            "Wrote {shown}. Look it over, then run `regatta plan` in its folder.\n"
        )),
    }
    Ok(Exit::Done)
}

pub fn schema() -> Result<Exit> {
    terminal::print_json(&regatta_workflow::schema()).map(|()| Exit::Done)
}
