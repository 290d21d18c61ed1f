//! `regatta completions` and `regatta manual`: what is installed beside the binary.

use std::{fs, io};

use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use regatta_core::{Error, Result};
use serde_json::json;

use crate::arguments::{self, Cli, Output, Section, sections};
use crate::invocation::Invocation;
use crate::{Exit, terminal};

pub fn completions(arguments: &arguments::Completions) -> Result<Exit> {
    // Given standard output itself, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "regatta", &mut script);
    terminal::print(&String::from_utf8_lossy(&script)).map(|()| Exit::Done)
}

pub fn manual(arguments: &arguments::Manual, invocation: &Invocation) -> Result<Exit> {
    let folder = &arguments.folder;
    let cli = Cli::documented();
    let write = |command: &clap::Command| {
        let (name, page) = page(command)?;
        let file = folder.join(name);
        fs::write(&file, page).map(|()| file.display().to_string())
    };
    let commands = [&cli].into_iter().chain(cli.get_subcommands());
    let files: Vec<String> = fs::create_dir_all(folder)
        .and_then(|()| commands.map(write).collect())
        .map_err(|error| {
            Error::new(format!("cannot write to {}: {error}", folder.display()))
                .hint("name a folder of your own, such as ~/.local/share/man/man1")
        })?;
    match invocation.output {
        Output::Json => terminal::print_json(&json!({"files": files}))?,
        _ => terminal::say(&format!(
            "Wrote {} pages to {}.\n",
            files.len(),
            folder.display()
        )),
    }
    Ok(Exit::Done)
}

/// The name of the page's file, and its text.
fn page(command: &clap::Command) -> io::Result<(String, Vec<u8>)> {
    let man = Man::new(command.clone().after_help(None::<&str>));
    let name = man.get_filename();
    let mut page = Vec::new();
    // An empty date would vanish from the title line, and what follows would take its place.
    man.title(name.trim_end_matches(".1").to_uppercase())
        .date(r"\&")
        .source(concat!("Regatta ", env!("CARGO_PKG_VERSION")))
        .render(&mut page)?;

    // Left to the generator, the examples would run together into one paragraph.
    let mut rest = Roff::new();
    for Section { heading, lines } in sections(command) {
        rest.control("SH", [heading.to_uppercase().as_str()]);
        rest.control("nf", []);
        for line in lines {
            rest.text([roman(line)]);
        }
        rest.control("fi", []);
    }
    rest.to_writer(&mut page)?;
    Ok((name, page))
}
