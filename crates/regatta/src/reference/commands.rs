//! The reference of the command line, from the definitions that `--help` shows.

use std::fmt::Write;

use clap::{Arg, ArgAction, Command};
use indexmap::IndexMap;

use super::{link, table};
use crate::arguments::{Cli, Section, sections};

const INTRODUCTION: &str = "\
# Commands

`regatta COMMAND --help` and `man regatta-COMMAND` say the same. A flag with `...` can be repeated.
";

/// Flags that commands have under one heading, which are listed once for all of them.
type Shared<'a> = IndexMap<&'a str, Vec<[String; 2]>>;

pub fn page() -> String {
    let cli = Cli::documented();
    let commands = cli.get_subcommands().map(|command| {
        let name = command.get_name();
        let heading = format!("regatta {name}");
        [link(&format!("`{name}`"), &heading), about(command)]
    });
    let mut page = INTRODUCTION.to_owned() + &table(["command", "what it does"], commands);
    let global = cli.get_arguments().filter(|it| it.is_global_set());
    page += &table(["flag of every command", "meaning"], global.map(row));
    page += &below(&cli);

    let mut shared = Shared::new();
    for command in cli.get_subcommands() {
        page += &chapter(command, &mut shared);
    }
    for (heading, rows) in shared {
        let _ = write!(page, "\n## {heading} flags\n");
        page += &table(["flag", "meaning"], rows);
    }
    page
}

fn chapter<'a>(command: &'a Command, shared: &mut Shared<'a>) -> String {
    let mut groups: IndexMap<Option<&str>, Vec<[String; 2]>> = IndexMap::new();
    let is_own = |it: &&Arg| !(it.is_hide_set() || it.is_global_set() || it.get_id() == "help");
    for argument in command.get_arguments().filter(is_own) {
        let group = groups.entry(argument.get_help_heading());
        group.or_default().push(row(argument));
    }
    let (mut own, mut links) = (Vec::new(), Vec::new());
    for (heading, rows) in groups {
        match heading {
            Some(heading) if *shared.entry(heading).or_insert_with(|| rows.clone()) == rows => {
                links.push(link(heading, &format!("{heading} flags")));
            }
            _ => own.extend(rows),
        }
    }

    let usage = command.clone().render_usage().to_string();
    let mut text = format!(
        "\n## regatta {}\n\n{}.\n\n```\n{}\n```\n",
        command.get_name(),
        about(command),
        usage.trim_start_matches("Usage: ")
    );
    if !own.is_empty() {
        text += &table(["argument", "meaning"], own);
    }
    if !links.is_empty() {
        let _ = write!(text, "\nMore flags: {}.\n", links.join(", "));
    }
    text + &below(command)
}

fn about(command: &Command) -> String {
    command.get_about().unwrap().to_string()
}

fn below(command: &Command) -> String {
    let mut text = String::new();
    for Section { heading, lines } in sections(command) {
        let language = if heading == "Examples" { "sh" } else { "" };
        let lines = lines.join("\n");
        let _ = write!(text, "\n{heading}:\n\n```{language}\n{lines}\n```\n");
    }
    text
}

fn row(argument: &Arg) -> [String; 2] {
    let short = argument.get_short().map(|it| format!("-{it}, "));
    let repeats = !argument.is_positional() && matches!(argument.get_action(), ArgAction::Append);
    let more = if repeats { "..." } else { "" };
    let name = format!("`{}{argument}{more}`", short.unwrap_or_default());

    let help = argument.get_help();
    let mut meaning = help
        .unwrap_or_else(|| panic!("{name} has no help"))
        .to_string();
    let mut add = |label: &str, values: Vec<String>| {
        if !values.is_empty() {
            let _ = write!(meaning, " [{label}: `{}`]", values.join("`, `"));
        }
    };
    if argument.get_action().takes_values() {
        let possible = argument.get_possible_values();
        let possible = possible.iter().map(|it| it.get_name().to_owned());
        add("one of", possible.collect());
        let defaults = argument.get_default_values().iter();
        let defaults = defaults.filter(|_| !argument.is_hide_default_value_set());
        add(
            "default",
            defaults.map(|it| it.display().to_string()).collect(),
        );
    }
    let variable = argument.get_env().map(|it| it.display().to_string());
    add("env", variable.into_iter().collect());
    [name, meaning]
}
