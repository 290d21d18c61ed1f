//! A step that is no group: its kind, its keys with their expressions, and its targets.

use std::time::Duration;

use regatta_core::digest::Digest;
use regatta_core::fragment::Fragment;
use regatta_core::origin::Origin;
use regatta_core::{Error, Result};
use regatta_source::project::conform_fragment;
use regatta_source::template::{Gap, Reference, Template};
use serde_json::Value;

use super::format::STEP;
use crate::steps::{Kind, Registered};

const LONGEST_DELAY: Duration = Duration::from_mins(5);

pub struct Action {
    pub kind: &'static Registered,
    /// What stands under the kind's key.
    pub written: Value,
    pub origin: Origin,
    /// The same, with its expressions as text.
    pub declared: Box<dyn Kind>,
    /// Of all of it but the kind's conditions.
    pub template: Template,
    /// The `if` of each of its groups, and its own.
    pub guards: Vec<Template>,
    /// Of all of these.
    pub references: Vec<Reference>,
    pub places: Places,
    /// What its `target` or that of a group matches, even if it runs only once.
    pub picked: Option<Vec<usize>>,
    pub retry: Retry,
    pub digest: Digest,
}

/// Where a step runs.
pub enum Places {
    Nowhere,
    /// It is named, so the step has one `result`.
    One(usize),
    Each(Vec<usize>),
}

#[derive(Clone, Copy)]
pub struct Retry {
    pub attempts: u32,
    pub delay: Duration,
    pub backoff: f64,
}

impl Action {
    /// The step, from what its template gave.
    pub fn read(&self, mut evaluated: Value) -> Result<Box<dyn Kind>> {
        for (key, _) in (self.kind.conditions)() {
            if let (Some(fields), Some(source)) = (evaluated.as_object_mut(), self.written.get(key))
            {
                fields.insert((*key).to_owned(), source.clone());
            }
        }
        let schema = &STEP["definitions"]["Step"]["properties"][self.kind.key];
        let fragment = Fragment::computed(evaluated, self.origin.clone());
        self.kind.parse(conform_fragment(&fragment, schema)?)
    }

    /// What it is about to do. The parts that have no value yet stand as they were written.
    pub fn preview(&self, mut evaluated: Value, gaps: &[Gap]) -> String {
        for Gap { path, .. } in gaps {
            let written = path.get(&self.written).cloned().unwrap_or_default();
            if path.steps().is_empty() {
                evaluated = written;
            } else {
                path.set(&mut evaluated, written);
            }
        }
        (self.read(evaluated)).map_or_else(|_| self.declared.preview(), |kind| kind.preview())
    }
}

impl Registered {
    pub fn parse(&self, value: Value) -> Result<Box<dyn Kind>> {
        (self.read)(value).map_err(|it| Error::new(format!("`{}` is not valid: {it}", self.key)))
    }
}

impl Places {
    /// One for each of the step's tasks.
    pub fn each(&self) -> Vec<Option<usize>> {
        match self {
            Self::Nowhere => vec![None],
            Self::One(target) => vec![Some(*target)],
            Self::Each(targets) => targets.iter().copied().map(Some).collect(),
        }
    }
}

impl Retry {
    /// `None` if there is no further attempt.
    pub fn delay_after(self, attempts: u32) -> Option<Duration> {
        let factor = self.backoff.powf(f64::from(attempts.saturating_sub(1)));
        let grown = Duration::try_from_secs_f64(self.delay.as_secs_f64() * factor);
        let longest = LONGEST_DELAY.max(self.delay);
        (attempts < self.attempts).then(|| grown.map_or(longest, |it| it.min(longest)))
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 1,
            delay: Duration::from_secs(1),
            backoff: 2.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_up_to_a_limit_and_end_with_the_attempts() {
        let retry = Retry {
            attempts: 5000,
            ..Retry::default()
        };
        let seconds = [1, 2, 3, 10, 4999, 5000].map(|it| retry.delay_after(it));
        let seconds = seconds.map(|delay| delay.map(|it| it.as_secs()));
        assert_eq!(
            seconds,
            [Some(1), Some(2), Some(4), Some(300), Some(300), None]
        );
    }
}
