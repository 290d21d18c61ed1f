//! The rules for the names that end up in labels and in the names of objects.

use crate::{Error, Result};

/// For the name of an app or a namespace. Fails with what to write instead.
pub fn dns_label(name: &str) -> Result<String, String> {
    conform(name, "-", "dashes").map(|()| name.to_owned())
}

/// The same as an error. `what` is such as "a namespace".
pub fn check_label(name: &str, what: &str) -> Result<()> {
    check(name, what, "-", "dashes")
}

/// Compose allows underscores.
pub fn check_project(name: &str, what: &str) -> Result<()> {
    check(name, what, "-_", "dashes or underscores")
}

/// Helm allows dots. It and Compose each refuse what only the other allows.
pub fn check_release(name: &str, what: &str) -> Result<()> {
    check(name, what, "-_.", "dashes")
}

fn check(name: &str, what: &str, joiners: &str, joiners_in_words: &str) -> Result<()> {
    conform(name, joiners, joiners_in_words)
        .map_err(|hint| Error::new(format!("`{name}` cannot name {what}")).hint(hint))
}

fn conform(name: &str, joiners: &str, joiners_in_words: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = name.chars().all(|c| is_plain(c) || joiners.contains(c));
    if is_allowed && name.len() <= 63 && name.starts_with(is_plain) && name.ends_with(is_plain) {
        return Ok(());
    }
    Err(format!(
        "use up to 63 lower-case letters and digits, with {joiners_in_words} between them"
    ))
}
