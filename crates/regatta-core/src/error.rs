//! The one error type: what failed, where, why, and what to do next.

use std::fmt;

use serde::Serialize;

use crate::mask::{Mask, Secret};
use crate::object::ObjectId;
use crate::origin::Place;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of trouble it is, where a caller acts on the difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Failed,
    /// The command line is wrong.
    Usage,
    /// A secret or a variable that the source needs has no value here.
    Unset,
    /// The target did not answer.
    Unreachable,
    /// The target no longer looks as it did when the plan was made.
    Stale,
    /// The changes were made, and an object does not work.
    Unhealthy,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub category: Category,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectId>,
    #[serde(flatten)]
    pub place: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// What a container printed. Masking the error moves its end into the message.
    #[serde(skip)]
    log: Option<Secret>,
}

/// One or more problems, so that a person can fix them all before running again.
#[derive(Clone, Debug, PartialEq)]
pub struct Error(Vec<Problem>);

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self::of(Category::Failed, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::of(Category::Usage, message)
    }

    pub fn of(category: Category, message: impl Into<String>) -> Self {
        Self(vec![Problem {
            category,
            message: message.into(),
            object: None,
            place: None,
            hint: None,
            log: None,
        }])
    }

    /// Fails with all of `errors`, if there are any. A problem that repeats is kept once.
    pub fn all(errors: impl IntoIterator<Item = Self>) -> Result<()> {
        let mut problems: Vec<Problem> = errors.into_iter().flat_map(|error| error.0).collect();
        problems.sort_by(|a, b| a.place.cmp(&b.place));
        problems.dedup();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self(problems))
        }
    }

    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Says what to do next, on the problems that don't yet.
    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        let hint = hint.into();
        self.each(|problem| {
            problem.hint.get_or_insert_with(|| hint.clone());
        })
    }

    /// Says how things stand now, before any hint on what to do next.
    #[must_use]
    pub fn leaving(self, state: impl fmt::Display) -> Self {
        self.each(|problem| {
            let next = problem.hint.take().map(|hint| format!("; {hint}"));
            problem.hint = Some(format!("{state}{}", next.unwrap_or_default()));
        })
    }

    #[must_use]
    pub fn about(self, object: &ObjectId) -> Self {
        self.each(|problem| {
            problem.object.get_or_insert_with(|| object.clone());
        })
    }

    #[must_use]
    pub fn at(self, place: &Place) -> Self {
        self.each(|problem| {
            problem.place.get_or_insert_with(|| place.clone());
        })
    }

    /// Puts `doing`, such as "cannot read the record", before each message.
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        self.each(|problem| problem.message = format!("{doing}: {}", problem.message))
    }

    #[must_use]
    pub fn masked(self, mask: &Mask) -> Self {
        self.each(|problem| {
            problem.message = mask.text(&problem.message).into_owned();
            let log = problem.log.take();
            for line in log.iter().flat_map(|log| mask.last_lines(log.expose())) {
                problem.message.extend(["\n│ ", &line]);
            }
        })
    }

    /// Adds a container's log, which is shown only once the error is masked.
    #[must_use]
    pub fn with_log(self, lines: &[String]) -> Self {
        self.each(|problem| problem.log = Some(Secret::new(lines.join("\n"))))
    }

    pub fn problems(&self) -> &[Problem] {
        &self.0
    }

    pub fn is(&self, category: Category) -> bool {
        self.0.iter().any(|problem| problem.category == category)
    }

    /// One line, for a table or a record.
    pub fn summary(&self) -> String {
        const LONGEST: usize = 500;
        let first = self.0.first().map(Problem::to_string).unwrap_or_default();
        let line = first.lines().next().unwrap_or_default();
        let line = &line[..line.floor_char_boundary(LONGEST)];
        match self.0.len() {
            0 | 1 => line.to_owned(),
            count => format!("{line} (and {} more)", count - 1),
        }
    }

    fn each(mut self, edit: impl FnMut(&mut Problem)) -> Self {
        self.0.iter_mut().for_each(edit);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        if let Some(object) = &self.object {
            write!(f, "{object}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Error {}

/// The innermost reason. A library's outer ones mostly say what was being tried.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
