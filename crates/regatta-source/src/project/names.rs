//! The rules for the names that end up in labels and in the names of objects.

use regatta_core::{Error, Result};

/// `what` is such as "a namespace".
pub fn check_label(name: &str, what: &str) -> Result<()> {
    check(name, what, "-", "dashes")
}

/// Compose allows underscores.
pub(super) fn check_project(name: &str, what: &str) -> Result<()> {
    check(name, what, "-_", "dashes or underscores")
}

/// Helm allows dots. It and Compose each refuse what only the other allows.
pub(super) fn check_release(name: &str, what: &str) -> Result<()> {
    check(name, what, "-_.", "dashes")
}

fn check(name: &str, what: &str, joiners: &str, joiners_in_words: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = name.chars().all(|c| is_plain(c) || joiners.contains(c));
    if is_allowed && name.len() <= 63 && name.starts_with(is_plain) && name.ends_with(is_plain) {
        return Ok(());
    }
    Err(
        Error::new(format!("`{name}` cannot name {what}")).hint(format!(
            "use up to 63 lower-case letters and digits, with {joiners_in_words} between them"
        )),
    )
}
