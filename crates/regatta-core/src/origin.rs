//! Where in its file an object, and each of its fields, was written.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::path::{FieldPath, Step};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

impl Place {
    pub fn new(file: impl Into<Arc<str>>, line: Option<usize>) -> Self {
        Self {
            file: file.into(),
            line,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// The way from a document's root to one of its nodes, as a hash. It lets a reader note the line
/// of every node without building a second tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trail(u64);

impl Trail {
    #[must_use]
    pub fn then(self, key_or_index: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.0, key_or_index).hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Clone, Debug)]
pub struct Origin {
    place: Place,
    root: Trail,
    lines: Arc<Lines>,
}

#[derive(Debug)]
struct Lines {
    written: Vec<(Trail, usize)>,
    /// Most documents are never asked for a line, but a `List` is for each of its items.
    index: OnceLock<HashMap<Trail, usize>>,
}

impl Lines {
    fn of(&self, trail: Trail) -> Option<usize> {
        let index = (self.index).get_or_init(|| self.written.iter().copied().collect());
        index.get(&trail).copied()
    }
}

impl Origin {
    /// A document that starts at `place`, with the line of each of its nodes.
    pub fn new(place: Place, mut lines: Vec<(Trail, usize)>) -> Self {
        lines.shrink_to_fit();
        Self {
            place,
            root: Trail::default(),
            lines: Arc::new(Lines {
                written: lines,
                index: OnceLock::new(),
            }),
        }
    }

    /// Something that has a name but no lines, such as a stored revision.
    pub fn named(name: &str) -> Self {
        Self::new(Place::new(name, None), Vec::new())
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The origin of the node at `path`, or of its nearest ancestor that was written out.
    #[must_use]
    pub fn within(&self, path: &FieldPath) -> Self {
        let mut inner = self.clone();
        for step in path.steps() {
            inner.root = match step {
                Step::Field(name) => inner.root.then(name.as_str()),
                Step::Index(index) => inner.root.then(index),
                Step::Keyed(_) | Step::Any => break,
            };
            inner.place.line = self.lines.of(inner.root).or(inner.place.line);
        }
        inner
    }
}
