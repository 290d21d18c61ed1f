//! The runs of a workflow, as its record keeps them. `docs/record.md` describes the format.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;

const RUNS_KEPT: usize = 10;
const LONGEST_LABEL: usize = 63;

/// The name of a workflow's record. No app can have a dot in its name, and projects that share a
/// cluster may well have workflows of one name.
pub fn record_name(project: &str, workflow: &str) -> String {
    let name = |project: &str| format!("{workflow}.{project}.workflow");
    Some(name(project))
        .filter(|name| name.len() <= LONGEST_LABEL)
        .unwrap_or_else(|| name(&Digest::of_bytes(project.as_bytes()).short()))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    /// Oldest first.
    pub runs: Vec<Run>,
    /// What steps keep from one run to the next.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub memory: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub number: u32,
    /// Tells it from a run of the same number whose record was deleted.
    pub nonce: String,
    pub state: RunState,
    /// What `--var` gave, over the workflow's defaults as they were when it started.
    pub vars: BTreeMap<String, String>,
    pub by: String,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub message: String,
    /// One for each step and each of its targets, in the order of the file.
    pub steps: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    Running,
    /// It waits for a person or a schedule.
    Held,
    Interrupted,
    Failed,
    Succeeded,
    /// A person gave it up.
    Ended,
}

/// One step on one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub name: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Of the step as it was written when it ran.
    pub digest: Digest,
    pub state: StepState,
    pub attempts: u32,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Kept>,
    /// It took in or gave secret values, which a resumed run has to get to know again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub met_secrets: bool,
    /// It had its turn after a failure, and has another when that is tried again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_failure: bool,
    /// How often that has happened.
    #[serde(default)]
    pub generation: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepState {
    Pending,
    Running,
    Held,
    Interrupted,
    Failed,
    Succeeded,
    /// Its `if` or its `when` did not hold.
    Skipped,
}

/// As much of a result as later steps refer to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// The fields on these `paths`, and no others.
    pub paths: Vec<Vec<String>>,
    /// With a null for each value that is withheld.
    pub value: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<Withheld>,
}

/// A secret value in a result, which has to be read again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    /// Keys, and positions in lists.
    pub path: Vec<String>,
    /// Salted with the run's nonce. It tells whether what is read then is still the same.
    pub digest: Digest,
}

/// What a person asks of a run, whether or not it is at work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub run: u32,
    #[serde(flatten)]
    pub ask: Ask,
    pub by: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "kebab-case")]
pub enum Ask {
    Pause { reason: String },
    End,
    Approve { step: String },
}

impl Log {
    /// Adds a run, and forgets those past the last ten. Only the last can be resumed, so the
    /// others lose their results.
    pub fn push(&mut self, run: Run) {
        for task in self.runs.iter_mut().flat_map(|run| &mut run.steps) {
            task.result = None;
        }
        self.runs.push(run);
        self.runs.drain(..self.runs.len().saturating_sub(RUNS_KEPT));
    }
}

impl Run {
    pub fn end(&mut self, by: &str, now: Timestamp) {
        (self.state, self.finished) = (RunState::Ended, Some(now));
        self.message = format!("ended by {by}");
    }

    /// For a run whose process is gone, which cannot have said so itself.
    pub fn abandon(&mut self) {
        if self.state == RunState::Running {
            self.state = RunState::Interrupted;
        }
        for task in &mut self.steps {
            if task.state == StepState::Running {
                task.state = StepState::Interrupted;
            }
        }
    }
}

impl RunState {
    /// Whether it stands in the way of a new run.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Running | Self::Held | Self::Interrupted)
    }

    pub fn can_be_resumed(self) -> bool {
        self.is_unfinished() || self == Self::Failed
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Held => "held",
            Self::Interrupted => "interrupted",
            Self::Failed => "failed",
            Self::Succeeded => "succeeded",
            Self::Ended => "ended",
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Some(target) => write!(f, "{} → {target}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = &self.by;
        match &self.ask {
            Ask::Pause { reason } if reason.is_empty() => write!(f, "paused by {by}"),
            Ask::Pause { reason } => write!(f, "paused by {by}: {reason}"),
            Ask::End => write!(f, "ended by {by}"),
            Ask::Approve { step } => write!(f, "{step} approved by {by}"),
        }
    }
}

impl StepState {
    /// Whether a resumed run leaves it be.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Held => "held",
            Self::Interrupted => "interrupted",
            Self::Failed => "failed",
            Self::Succeeded => "succeeded",
            Self::Skipped => "skipped",
        }
    }
}
