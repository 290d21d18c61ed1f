//! Generates the pages in docs/reference, and holds the committed ones to that.

mod commands;
mod project;

use std::path::Path;
use std::{env, fs};

const UPDATE: &str = "UPDATE_REFERENCE";
const REGENERATE: &str = "UPDATE_REFERENCE=1 cargo test --bin regatta reference";

#[track_caller]
fn keep_fresh(name: &str, page: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference");
    let page = format!("<!-- Generated. To update it, run: {REGENERATE} -->\n\n{page}");
    if env::var_os(UPDATE).is_some() {
        fs::write(folder.join(name), &page).unwrap();
    }
    let committed = fs::read_to_string(folder.join(name)).unwrap_or_default();
    assert!(
        committed.lines().eq(page.lines()),
        "docs/reference/{name} is stale; run: {REGENERATE}"
    );
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        let cells = cells.map(|cell| cell.replace('|', r"\|").replace('\n', " "));
        format!("| {} |\n", cells.join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    let (header, rule) = (line(header.map(str::to_owned)), "|---".repeat(N));
    format!("\n{header}{rule}|\n{rows}")
}

/// A link to a heading of the same page.
fn link(text: &str, heading: &str) -> String {
    let anchor = heading.to_lowercase().replace(' ', "-").replace('.', "");
    format!("[{text}](#{anchor})")
}

#[test]
fn the_page_of_the_commands_is_up_to_date() {
    keep_fresh("commands.md", &commands::page());
}

#[test]
fn the_page_of_the_project_file_is_up_to_date() {
    keep_fresh("regatta-yaml.md", &project::page());
}
