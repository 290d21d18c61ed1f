//! Collects what is wrong with a file, each thing with its line, so that one run reports it all.

use std::fmt::Display;
use std::str::FromStr;

use regatta_core::origin::{Origin, Place};
use regatta_core::path::{FieldPath, Step};
use regatta_core::printable::listed;
use regatta_core::{Error, Result};

use super::format::OneOrMany;

pub(super) struct Findings {
    origin: Origin,
    /// Parts that could not be read. Blanks stand in for them, and are not worth a second error.
    flawed: Vec<FieldPath>,
    errors: Vec<Error>,
    pub notes: Vec<String>,
}

impl Findings {
    pub fn new(origin: Origin, notes: Vec<String>) -> Self {
        Self {
            origin,
            flawed: Vec::new(),
            errors: Vec::new(),
            notes,
        }
    }

    pub fn origin(&self, path: &FieldPath) -> Origin {
        self.origin.within(path)
    }

    pub fn place(&self, path: &FieldPath) -> Place {
        self.origin(path).place().clone()
    }

    pub fn error(&mut self, path: &FieldPath, error: Error) {
        let is_above = |flawed: &FieldPath| path.steps().starts_with(flawed.steps());
        if !self.flawed.iter().any(is_above) {
            self.errors.push(error.at(&self.place(path)));
        }
    }

    /// The last error about this part of the file.
    pub fn flaw(&mut self, path: &FieldPath, error: Error) {
        self.error(path, error);
        self.flawed.push(path.clone());
    }

    pub fn note(&mut self, path: &FieldPath, remark: impl Display) {
        let note = format!("{}: {remark}", self.place(path));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn keep<T>(&mut self, path: &FieldPath, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.error(path, error)).ok()
    }

    /// The value of `key` in the map at `parent`, if it has one that can be parsed.
    pub fn parse<T: FromStr<Err = String>>(
        &mut self,
        parent: &FieldPath,
        key: &str,
        text: Option<&String>,
    ) -> Option<T> {
        let parsed = text?.parse();
        let parsed = parsed.map_err(|why| Error::new(format!("`{key}` is not valid: {why}")));
        self.keep(&parent.field(key), parsed)
    }

    /// The notes, if there was no error.
    pub fn finish(self) -> Result<Vec<String>> {
        Error::all(self.errors).map(|()| self.notes)
    }
}

/// Each item of the list at `path`, with its own path.
pub(super) fn each<'a, T>(
    items: &'a [T],
    path: &FieldPath,
) -> impl Iterator<Item = (FieldPath, &'a T)> + use<'a, T> {
    let path = path.clone();
    (items.iter().enumerate()).map(move |(at, item)| (path.then(Step::Index(at)), item))
}

impl<T> OneOrMany<T> {
    pub fn each(&self, path: &FieldPath) -> Vec<(FieldPath, &T)> {
        match self {
            Self::One(item) => vec![(path.clone(), item)],
            Self::Many(items) => each(items, path).collect(),
        }
    }
}

/// The one of `known` that `word` is most likely a slip for.
pub(super) fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let simple = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = simple(word);
    (known.iter())
        .map(|&name| (strsim::osa_distance(&word, &simple(name)), name))
        .filter(|&(distance, _)| distance <= (word.len() / 3).clamp(1, 3))
        .min()
        .map(|(_, name)| name)
}

/// A hint for a `word` that is none of the `known` ones, which are called `plural`.
pub fn suggestion(word: &str, known: &[&str], plural: &str) -> String {
    match closest(word, known) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => format!("the file has no {plural}"),
        None => format!("the {plural} are {}", listed(known)),
    }
}
