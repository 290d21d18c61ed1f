//! What a step is given: before anything runs, and while it runs on one target.

use std::cell::{Cell, Ref, RefCell};
use std::time::Duration;

use regatta_core::mask::{Mask, Secret};
use regatta_core::objects::{Effect, Mode, Objects, Writer};
use regatta_core::origin::{Origin, Place};
use regatta_core::path::FieldPath;
use regatta_core::run::{Ask, Signal};
use regatta_core::target::Target;
use regatta_core::{Error, Result};
use regatta_engine::CancellationToken;
use regatta_fleet::Fleet;
use regatta_source::project::Project;
use serde_json::{Map, Value};

use super::condition;
use crate::event::{Event, Label};
use crate::session::Session;

/// Whether `text` has an expression, so that its value is known only when the step runs.
pub fn is_computed(text: &str) -> bool {
    text.contains("${{")
}

/// What is known before anything runs.
pub struct Check<'a> {
    pub project: &'a Project,
    /// Of what stands under the kind's key.
    pub origin: &'a Origin,
    /// Whether the step is one of a wave.
    pub is_in_wave: bool,
}

impl Check<'_> {
    /// The line of `key`, for [`Error::at`].
    pub fn place(&self, key: &str) -> Place {
        self.origin.within(&FieldPath::of(&[key])).place().clone()
    }
}

pub struct Context<'a> {
    pub(crate) session: &'a Session<'a>,
    pub(crate) step: &'a str,
    /// Its position among the run's tasks.
    pub(crate) task: usize,
    pub(crate) target: Option<usize>,
    /// What the step's `target` matches, for a kind that runs once.
    pub(crate) picked: Option<&'a [usize]>,
    pub(crate) variables: Map<String, Value>,
    /// Of what stands under the kind's key.
    pub origin: &'a Origin,
    pub(crate) mode: Mode,
    pub(crate) cancel: CancellationToken,
    pub(crate) last_progress: RefCell<String>,
    pub(crate) has_changes: Cell<bool>,
}

impl Context<'_> {
    pub fn fleet(&self) -> &Fleet {
        self.session.fleet
    }

    pub fn target(&self) -> Option<&Target> {
        self.target.map(|at| &self.fleet().project.targets[at])
    }

    /// Connects to the step's target.
    pub async fn objects(&self) -> Result<&dyn Objects> {
        let Some(at) = self.target else {
            return Err(Error::new("this step needs a target").hint("add `target: NAME`"));
        };
        self.session.driver(at).await?.objects().ok_or_else(|| {
            let name = &self.fleet().project.targets[at].name;
            Error::new(format!("{name} is no cluster, and has no objects"))
                .hint("give this step a cluster as its `target`")
        })
    }

    /// The step as the owner of fields, with the workflow's labels and no guard lifted.
    pub fn writer(&self) -> Writer {
        let setting = &self.session.setting;
        Writer {
            project: self.fleet().project.name.clone().unwrap_or_default(),
            workflow: setting.name.clone(),
            step: self.step.to_owned(),
            labels: setting.labels.clone(),
            mode: self.mode,
            ..Writer::default()
        }
    }

    /// The same for every attempt of this step in this run, and for no other. A step that handles
    /// a failure has a new one whenever that is tried again.
    pub fn occasion(&self) -> String {
        let run = self.session.journal.run();
        format!(
            "{}/{}/{}",
            run.nonce, self.step, run.steps[self.task].generation
        )
    }

    /// The value of `source`, which is under `key`, one of [`super::Kind::conditions`].
    pub fn evaluate(&self, key: &str, source: &str, extra: &[(&str, &Value)]) -> Result<Value> {
        let mut variables = self.variables.clone();
        for &(name, value) in extra {
            self.hide_secrets_in(value);
            variables.insert(name.to_owned(), value.clone());
        }
        let known: Vec<&str> = variables.keys().map(String::as_str).collect();
        let template = condition(source, &known, &self.origin.within(&FieldPath::of(&[key])))?;
        self.session.secrets.evaluate(&template, &variables)
    }

    /// Masks `secret` from now on, and keeps it out of the record. Kubernetes Secrets in a step's
    /// keys, effects and result need no such call.
    pub fn hide(&self, secret: Secret) {
        self.session.secrets.add(secret);
        self.note_secrets();
    }

    /// Hides the values of every Kubernetes Secret in `value`.
    pub fn hide_secrets_in(&self, value: &Value) {
        if self.session.secrets.learn(value) {
            self.note_secrets();
        }
    }

    /// For text that is to be cut, which must be masked first. It may not be held across an `await`.
    pub fn mask(&self) -> Ref<'_, Mask> {
        self.session.secrets.mask()
    }

    /// Says what the step is doing or waits for, unless it has just said so. The last such line
    /// is the step's message, and the reason if it runs out of time.
    pub fn progress(&self, text: &str) {
        let text = self.session.secrets.hide(text);
        if self.last_progress.replace(text.clone()) != text {
            self.tell(Event::Progress(&text));
        }
    }

    /// Shows the change that a write made, or would make.
    pub fn show(&self, effect: &Effect) {
        for object in effect.before.iter().chain([&effect.object]) {
            self.hide_secrets_in(object);
        }
        let preview = effect.preview(&self.mask());
        if let Some(preview) = preview {
            self.has_changes.set(true);
            self.tell(Event::Changed(&preview));
        }
    }

    /// What this step last remembered on this target, in this run or an earlier one. The steps of
    /// a wave remember nothing from one rollout to the next.
    pub fn remembered(&self) -> Option<Value> {
        self.session.journal.remembered(&self.memory_key())
    }

    /// Returns once `value` is stored, as it is, so it may have no secret. Null forgets.
    pub async fn remember(&self, value: Value) {
        self.session.journal.remember(self.memory_key(), value);
        self.session.journal.flush().await;
    }

    pub fn cancel(&self) -> &CancellationToken {
        &self.cancel
    }

    /// After a wave: what is left of its soak, which may be nothing.
    pub fn soak_left(&self) -> Option<Duration> {
        self.session.soak_left()
    }

    pub(crate) fn approval(&self) -> Option<Signal> {
        let is_ours = |ask: &Ask| matches!(ask, Ask::Approve { step } if step == self.step);
        self.session.journal.signal(is_ours)
    }

    pub(crate) fn tell(&self, event: Event<'_>) {
        let label = Label {
            step: self.step,
            target: self.target().map(|it| it.name.as_str()),
        };
        self.session.observer.step(label, event);
    }

    fn note_secrets(&self) {
        let journal = &self.session.journal;
        if !journal.run().steps[self.task].met_secrets {
            journal.edit(|run| run.steps[self.task].met_secrets = true);
        }
    }

    fn memory_key(&self) -> String {
        match self.target() {
            Some(target) => format!("{}@{}", self.step, target.name),
            None => self.step.to_owned(),
        }
    }
}
