//! What a look at one precondition of an apply has found.

use serde::Serialize;

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Ok,
    /// An apply works, but says less, or fails with some later change.
    Warning,
    /// It would stop an apply.
    Problem,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub grade: Grade,
    /// The same words on every target that has the same result.
    pub message: String,
    /// What may differ between those targets.
    pub detail: String,
    /// What to do. Empty if all is well.
    pub hint: String,
}

impl Check {
    pub fn ok(message: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            grade: Grade::Ok,
            message: message.into(),
            detail: detail.into(),
            hint: String::new(),
        }
    }

    /// One for each problem of `error`. `hint` is for those that have none.
    pub fn failed(message: &str, error: &Error, hint: &str) -> Vec<Self> {
        let checks = error.problems().iter().map(|problem| Self {
            grade: Grade::Problem,
            message: message.to_owned(),
            detail: problem.to_string(),
            hint: problem.hint.as_deref().unwrap_or(hint).to_owned(),
        });
        checks.collect()
    }

    pub fn is_problem(&self) -> bool {
        self.grade == Grade::Problem
    }
}
