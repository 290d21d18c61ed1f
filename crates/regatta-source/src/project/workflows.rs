//! Reads `workflows`. The steps stay as they were written, for the crate that knows their kinds.

use std::collections::BTreeMap;

use regatta_core::Error;
use regatta_core::fragment::Fragment;
use regatta_core::names;
use regatta_core::origin::Origin;
use regatta_core::path::FieldPath;
use regatta_core::target::Labels;

use super::findings::{Findings, each};
use super::format;
use super::spelling::Spellings;

/// The name of its record has to fit in a label.
const LONGEST_NAME: usize = 45;

pub struct Workflow {
    pub name: String,
    pub description: Option<String>,
    /// Its parameters, with their defaults.
    pub vars: BTreeMap<String, Option<String>>,
    pub labels: Labels,
    /// Where its runs are recorded, as far as the file says.
    pub state_target: Option<String>,
    pub state_namespace: Option<String>,
    pub steps: Vec<Fragment>,
    pub origin: Origin,
}

pub(super) fn read(
    (name, written): (&String, &format::Workflow),
    spellings: &Spellings,
    findings: &mut Findings,
) -> Workflow {
    let path = FieldPath::of(&["workflows", name]);
    findings.keep(&path, names::check_label(name, "a workflow"));
    if name.len() > LONGEST_NAME {
        let error = Error::new(format!("`{name}` is too long for a workflow"));
        let hint = format!("use up to {LONGEST_NAME} characters");
        findings.error(&path, error.hint(hint));
    }
    let state = written.state.as_ref();
    let state_namespace = state.and_then(|it| it.namespace.clone());
    if let Some(namespace) = &state_namespace {
        let path = path.field("state").field("namespace");
        findings.keep(&path, names::check_label(namespace, "a namespace"));
    }
    if written.steps.is_empty() {
        let error = Error::new(format!("workflow {name} has no steps"));
        findings.error(&path.field("steps"), error.hint("add one, or remove it"));
    }
    let default = |text: &Option<format::Text>| text.as_ref().map(|it| it.0.clone());
    Workflow {
        name: name.clone(),
        description: written.description.clone(),
        vars: (written.vars.iter())
            .map(|(name, text)| (name.clone(), default(text)))
            .collect(),
        labels: format::labels(&written.labels),
        state_target: state.and_then(|it| it.target.clone()),
        state_namespace,
        steps: steps(&written.steps, &path.field("steps"), spellings, findings),
        origin: findings.origin(&path),
    }
}

/// The list of steps at `path`.
pub(super) fn steps(
    written: &[format::Step],
    path: &FieldPath,
    spellings: &Spellings,
    findings: &Findings,
) -> Vec<Fragment> {
    let fragment = |(path, step): (FieldPath, &format::Step)| Fragment {
        written: step.0.clone(),
        typed: spellings.typed(&path).clone(),
        origin: findings.origin(&path),
    };
    each(written, path).map(fragment).collect()
}
