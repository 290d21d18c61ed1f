//! Exact health rules for single kinds, written in CEL by users or shipped in `builtin.json`.

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::object::{Condition, Field, first_text, generation};
use super::{Health, Outlook, Verdict, convention};
use crate::expression::{Expression, ExpressionError};

const VARIABLES: [&str; 5] = ["conditions", "metadata", "object", "spec", "status"];

static BUILT_IN: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let rules: Vec<Rule> = serde_json::from_str(include_str!("builtin.json"))
        .expect("a test reads the built-in rules");
    rules.into_iter().map(Entry::new).collect()
});

/// How to judge a kind, as a user writes it. The first test that holds decides, in this order:
/// suspended, failed, progressing, degraded, healthy. If none does, the object is progressing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "HealthRule")]
pub struct Rule {
    /// The API group, with no version. Empty for the core group.
    group: String,
    /// A kind, or a list of kinds.
    kind: Kinds,
    /// It waits for a person.
    suspended: Option<Test>,
    /// Waiting can't help.
    failed: Option<Test>,
    /// It is on its way, whatever the tests below would say.
    progressing: Option<Test>,
    /// It is broken, but may recover.
    degraded: Option<Test>,
    /// It works.
    healthy: Test,
    /// An expression for the text to show.
    reason: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`kind` must be a kind or a list of kinds")]
enum Kinds {
    One(String),
    Many(Vec<String>),
}

/// YAML reads an unquoted `true` as a boolean, though it is also good CEL.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a test must be a CEL expression in a string, or true or false"
)]
enum Test {
    Constant(bool),
    Cel(String),
}

impl Test {
    fn source(&self) -> &str {
        match self {
            Self::Constant(true) => "true",
            Self::Constant(false) => "false",
            Self::Cel(source) => source,
        }
    }
}

impl Rule {
    fn kinds(&self) -> &[String] {
        match &self.kind {
            Kinds::One(kind) => std::slice::from_ref(kind),
            Kinds::Many(kinds) => kinds,
        }
    }

    fn covers(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kinds().iter().any(|covered| covered == kind)
    }

    fn tests(&self) -> impl Iterator<Item = (Outcome, &Test)> {
        [
            (Outcome::Suspended, self.suspended.as_ref()),
            (Outcome::Failed, self.failed.as_ref()),
            (Outcome::Progressing, self.progressing.as_ref()),
            (Outcome::Degraded, self.degraded.as_ref()),
            (Outcome::Healthy, Some(&self.healthy)),
        ]
        .into_iter()
        .filter_map(|(outcome, test)| Some((outcome, test?)))
    }

    fn compile(&self) -> Result<Program, RuleError> {
        let compile = |field, source| {
            Expression::compile(source, &VARIABLES).map_err(|error| self.error(field, error))
        };
        Ok(Program {
            tests: self
                .tests()
                .map(|(outcome, test)| Ok((outcome, compile(outcome.field(), test.source())?)))
                .collect::<Result<_, _>>()?,
            reason: self
                .reason
                .as_deref()
                .map(|source| compile("reason", source))
                .transpose()?,
        })
    }

    fn error(&self, field: &'static str, problem: impl fmt::Display) -> RuleError {
        RuleError {
            kinds: self.kinds().join(", "),
            field,
            problem: problem.to_string(),
        }
    }
}

/// A mistake in a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleError {
    kinds: String,
    field: &'static str,
    problem: String,
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = first_text([&self.kinds, "no kind"]);
        write!(
            f,
            "the health rule for {kinds} has a mistake in `{}`: {}",
            self.field, self.problem
        )
    }
}

impl std::error::Error for RuleError {}

/// The rules in force. The default is the built-in ones, each compiled when it is first needed.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    user: Arc<[Entry]>,
}

impl Rules {
    /// The built-in rules under the user's, which are all checked now and not in mid-release.
    pub fn with(user: Vec<Rule>) -> Result<Self, RuleError> {
        let mut entries: Vec<Entry> = Vec::new();
        for rule in user {
            if let Some((group, _)) = rule.group.split_once('/') {
                return Err(rule.error(
                    "group",
                    format!("leave out the version, and write `{group}`"),
                ));
            }
            if rule.kinds().is_empty() || rule.kinds().iter().any(String::is_empty) {
                return Err(rule.error("kind", "it is empty"));
            }
            let is_taken = |kind: &&String| {
                entries
                    .iter()
                    .any(|entry| entry.rule.covers(&rule.group, kind))
            };
            if let Some(kind) = rule.kinds().iter().find(is_taken) {
                return Err(rule.error("kind", format!("an earlier rule already covers {kind}")));
            }

            let entry = Entry::new(rule);
            entry.program()?;
            entries.push(entry);
        }
        Ok(Self {
            user: entries.into(),
        })
    }

    /// Whether a rule judges this kind.
    pub fn covers(&self, group: &str, kind: &str) -> bool {
        self.find(group, kind).is_some()
    }

    pub(super) fn find(&self, group: &str, kind: &str) -> Option<&Entry> {
        self.user
            .iter()
            .chain(BUILT_IN.iter())
            .find(|entry| entry.rule.covers(group, kind))
    }
}

/// A rule, with its compiled form once that has been needed.
#[derive(Debug)]
pub(super) struct Entry {
    rule: Rule,
    program: OnceLock<Result<Program, RuleError>>,
}

#[derive(Debug)]
struct Program {
    tests: Vec<(Outcome, Expression)>,
    reason: Option<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Suspended,
    Failed,
    Progressing,
    Degraded,
    Healthy,
}

impl Outcome {
    fn field(self) -> &'static str {
        match self {
            Self::Suspended => "suspended",
            Self::Failed => "failed",
            Self::Progressing => "progressing",
            Self::Degraded => "degraded",
            Self::Healthy => "healthy",
        }
    }
}

impl Entry {
    fn new(rule: Rule) -> Self {
        Self {
            rule,
            program: OnceLock::new(),
        }
    }

    fn program(&self) -> Result<&Program, RuleError> {
        self.program
            .get_or_init(|| self.rule.compile())
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Whether the rule is `healthy: true` alone, which says not to wait for the kind.
    pub fn always_passes(&self) -> bool {
        self.rule
            .tests()
            .all(|(outcome, test)| outcome == Outcome::Healthy && test.source().trim() == "true")
    }

    pub fn judge(&self, object: &Value) -> Verdict {
        if self.always_passes() {
            return Verdict::healthy("");
        }
        // A gate that is broken stays shut.
        self.apply(object)
            .unwrap_or_else(|error| Verdict::new(Health::Unknown, Outlook::Wait, error.to_string()))
    }

    fn apply(&self, object: &Value) -> Result<Verdict, RuleError> {
        let program = self.program()?;
        let conditions = current_conditions(object);
        let empty = Value::Object(Map::new());
        let section = |key| object.get(key).filter(|it| !it.is_null()).unwrap_or(&empty);
        let variables = VARIABLES.map(|name| match name {
            "conditions" => (name, &conditions),
            "object" => (name, object),
            _ => (name, section(name)),
        });

        let outcome = self.first_that_holds(program, &variables)?;
        // A suspended object's controller may never look at it, so its status stays behind.
        if outcome != Outcome::Suspended && convention::is_stale(object) {
            return Ok(Verdict::unobserved());
        }

        let written = program
            .reason
            .as_ref()
            .and_then(|reason| reason.evaluate(&variables).ok())
            .unwrap_or_default();
        let reason = |fallback| {
            first_text([
                written.text(),
                conditions["Ready"]["message"].text(),
                object["status"]["message"].text(),
                fallback,
            ])
        };
        Ok(match outcome {
            Outcome::Suspended => {
                Verdict::held(first_text([written.text(), "suspended"]), "resume it")
            }
            Outcome::Failed => Verdict::failed(reason("its health rule says that it failed")),
            Outcome::Progressing => Verdict::progressing(reason("its health rule is not met yet")),
            Outcome::Degraded => {
                Verdict::degraded(reason("its health rule says that it is degraded"))
            }
            Outcome::Healthy => Verdict::healthy(reason("")),
        })
    }

    fn first_that_holds(
        &self,
        program: &Program,
        variables: &[(&str, &Value)],
    ) -> Result<Outcome, RuleError> {
        for (outcome, test) in &program.tests {
            match test.evaluate(variables) {
                Ok(Value::Bool(true)) => return Ok(*outcome),
                // A status fills in over time, so a field that is not there yet is no mistake.
                Ok(Value::Bool(false)) | Err(ExpressionError::Missing(_)) => {}
                Ok(_) => {
                    return Err(self
                        .rule
                        .error(outcome.field(), "it must give true or false"));
                }
                Err(error) => return Err(self.rule.error(outcome.field(), error)),
            }
        }
        Ok(Outcome::Progressing)
    }
}

/// The conditions by type, without those written for an earlier spec.
fn current_conditions(object: &Value) -> Value {
    Condition::all(&object["status"])
        .filter(|condition| !condition.predates(generation(object)))
        .map(|condition| (condition.name(), condition.0.clone()))
        .collect()
}
