//! A list of steps that has been checked: what each does, where, and after which others.

mod action;
mod edges;
mod format;
mod reader;

use std::ops::Range;
use std::time::Duration;

use regatta_core::Result;
use regatta_core::fragment::Fragment;
use regatta_core::graph::Graph;
use regatta_core::origin::Origin;
use regatta_source::project::Project;

pub use self::action::{Action, Places, Retry};
pub use self::format::{When, schema};

pub const STEPS: &str = "steps";
pub const RESULT: &str = "result";
pub const RESULTS: &str = "results";

pub struct Script {
    /// In the order of the file, each group before its members.
    pub steps: Vec<Step>,
    pub graph: Graph<Node>,
}

/// The members of a group run between its start and its end.
#[derive(Clone, Copy)]
pub enum Node {
    Start(usize),
    End(usize),
}

pub struct Step {
    pub name: String,
    pub origin: Origin,
    pub group: Option<usize>,
    pub when: When,
    /// Named, referred to, or implied by `when`.
    pub needs: Vec<usize>,
    pub timeout: Option<Duration>,
    /// Its positions among the tasks of a run; for a group, those of all its members.
    pub tasks: Range<usize>,
    /// `None` for a group.
    pub action: Option<Action>,
}

/// What the steps belong to.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Workflow,
    /// With the targets that its steps go to unless they name others.
    Wave(&'a [usize]),
}

impl Script {
    /// Fails with all that is wrong in the steps.
    pub fn compile(written: &[Fragment], project: &Project, owner: Owner<'_>) -> Result<Self> {
        let (mut steps, named) = reader::read(written, project, owner)?;
        let graph = edges::connect(&mut steps, &named, project)?;
        Ok(Self { steps, graph })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.name == name)
    }

    pub fn actions(&self) -> impl Iterator<Item = (&Step, &Action)> {
        (self.steps.iter()).filter_map(|step| Some((step, step.action.as_ref()?)))
    }

    /// `step`, and the groups that it is in, from the inside out.
    pub fn lineage(&self, step: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(step), |&inner| self.steps[inner].group)
    }
}

impl Owner<'_> {
    /// The variables that only its steps see.
    pub fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Workflow => &["run"],
            Self::Wave(_) => &["app", "wave", "version"],
        }
    }
}
