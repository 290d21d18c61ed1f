//! `regatta init` and `regatta schema`.

use std::fs::File;
use std::io::Write;

use regatta_core::{Error, Result};
use regatta_source::project;

use crate::arguments;
use crate::invocation::{Invocation, here_unless};
use crate::subject::surroundings;
use crate::{Exit, terminal};

pub fn init(arguments: arguments::Init, _: &Invocation) -> Result<Exit> {
    let folder = here_unless(arguments.path);
    let file = folder.join("regatta.yaml");
    let text = project::draft(&folder, &surroundings(arguments.kubeconfig.as_deref())?)?;
    File::create_new(&file)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| Error::new(format!("cannot write {}: {error}", file.display())))?;
    terminal::say(&format!(
        "Wrote {}. Look it over, then run `regatta plan`.\n",
        file.display()
    ));
    Ok(Exit::Done)
}

pub fn schema() -> Result<Exit> {
    terminal::print_json(&project::schema()).map(|()| Exit::Done)
}
