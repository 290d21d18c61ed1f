//! Reads steps one by one, and collects all that is wrong with each by itself.

use std::time::Duration;

use regatta_core::digest::Digest;
use regatta_core::fragment::Fragment;
use regatta_core::origin::{Origin, Place};
use regatta_core::path::{FieldPath, Step as Key};
use regatta_core::{Error, Result};
use regatta_fleet::Selection;
use regatta_source::project::{OneOrMany, Project, conform_fragment};
use regatta_source::template::{Reference, SECRETS, TARGET, Template, VARS};
use serde_json::{Value, json};

use super::format::{self, STEP, Written};
use super::{Action, Owner, Places, Retry, STEPS, Step};
use crate::steps::{self, Check, KINDS, Kind, Registered, condition};

/// What a step's `needs` names.
pub type Needs = Vec<(String, Place)>;

struct Reader<'a> {
    project: &'a Project,
    owner: Owner<'a>,
    known: Vec<&'static str>,
    steps: Vec<Step>,
    needs: Vec<Needs>,
    tasks: usize,
    errors: Vec<Error>,
}

/// What a group passes on to its members.
#[derive(Clone, Default)]
struct Heritage {
    group: Option<usize>,
    targets: Option<Targets>,
    guards: Vec<(String, Template)>,
    retry: Retry,
}

#[derive(Clone)]
struct Targets {
    all: Vec<usize>,
    is_one_name: bool,
}

pub fn read(
    written: &[Fragment],
    project: &Project,
    owner: Owner<'_>,
) -> Result<(Vec<Step>, Vec<Needs>)> {
    let mut reader = Reader {
        project,
        owner,
        known: [&[STEPS, TARGET, VARS, SECRETS], owner.variables()].concat(),
        steps: Vec::new(),
        needs: Vec::new(),
        tasks: 0,
        errors: Vec::new(),
    };
    for fragment in written {
        if let Some(step) = reader.keep(conform_fragment(fragment, &STEP)) {
            reader.step(step, &fragment.origin, Heritage::default());
        }
    }
    Error::all(reader.errors).map(|()| (reader.steps, reader.needs))
}

fn within(origin: &Origin, key: &str) -> Origin {
    origin.within(&FieldPath::of(&[key]))
}

fn place(origin: &Origin, key: &str) -> Place {
    within(origin, key).place().clone()
}

impl Reader<'_> {
    fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }

    fn step(&mut self, value: Value, origin: &Origin, mut heritage: Heritage) {
        let written = serde_json::from_value::<Written>(value);
        let written = written.map_err(|it| Error::new(it.to_string()).at(origin.place()));
        let Some(written) = self.keep(written) else {
            return;
        };
        let named = self.check_name(&written.name);
        self.keep(named.map_err(|error| error.at(&place(origin, "name"))));
        self.inherit(&written, origin, &mut heritage);

        let needs = written.needs.iter().flat_map(|needs| {
            let each = needs.each(&FieldPath::of(&["needs"])).into_iter();
            each.map(|(path, name)| (name.clone(), origin.within(&path).place().clone()))
        });
        self.needs.push(needs.collect());
        let (at, timeout) = (
            self.steps.len(),
            span(origin, "timeout", written.timeout.as_ref()),
        );
        let timeout = self.keep(timeout).flatten();
        self.steps.push(Step {
            name: written.name.clone(),
            origin: origin.clone(),
            group: heritage.group,
            when: written.when.unwrap_or_default(),
            needs: Vec::new(),
            timeout,
            tasks: self.tasks..self.tasks,
            action: None,
        });

        let kinds: Vec<_> =
            (KINDS.iter().filter(|it| written.kinds.contains_key(it.key))).collect();
        match (&kinds[..], &written.steps) {
            ([kind], None) => {
                let action = self.action(kind, &written, origin, heritage);
                let action = self.keep(action.map_err(|it| it.at(&place(origin, kind.key))));
                self.tasks += action.as_ref().map_or(0, |it| it.places.each().len());
                self.steps[at].action = action;
            }
            ([], Some(members)) if !members.is_empty() => {
                heritage.group = Some(at);
                for (position, member) in members.iter().enumerate() {
                    let path = FieldPath::of(&[STEPS]).then(Key::Index(position));
                    self.step(member.clone(), &origin.within(&path), heritage.clone());
                }
            }
            _ => {
                let keys: Vec<_> = KINDS.iter().map(|it| it.key).collect();
                let error = Error::new(format!(
                    "step {} needs exactly one thing to do",
                    written.name
                ));
                let hint = format!("give it one of {}, or `steps`", keys.join(", "));
                self.errors.push(error.at(origin.place()).hint(hint));
            }
        }
        self.steps[at].tasks.end = self.tasks;
    }

    fn check_name(&self, name: &str) -> Result<()> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=63).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(Error::new(format!("`{name}` cannot name a step"))
                .hint("use up to 63 letters, digits, dashes and underscores"));
        }
        match self.steps.iter().find(|step| step.name == name) {
            Some(first) => Err(Error::new(format!("there is a step {name} already")).hint(
                format!("rename this one, or that at {}", first.origin.place()),
            )),
            None => Ok(()),
        }
    }

    /// Adds the step's own keys to what its groups have said.
    fn inherit(&mut self, written: &Written, origin: &Origin, heritage: &mut Heritage) {
        if let Some(words) = &written.target {
            let targets = self.targets(words);
            let targets = self.keep(targets.map_err(|it| it.at(&place(origin, TARGET))));
            // A stand-in spares the step a second error for having no target.
            heritage.targets = Some(targets.unwrap_or(Targets {
                all: Vec::new(),
                is_one_name: false,
            }));
        }
        if let Some(source) = &written.r#if {
            let guard = condition(&source.0, &self.known, &within(origin, "if"));
            let guard = self.keep(guard);
            heritage
                .guards
                .extend(guard.map(|it| (source.0.clone(), it)));
        }
        if let Some(written) = &written.retry {
            let retry = retry(written, &within(origin, "retry"));
            heritage.retry = self.keep(retry).unwrap_or_default();
        }
    }

    fn targets(&self, words: &OneOrMany<String>) -> Result<Targets> {
        let (words, is_one) = match words {
            OneOrMany::One(word) => (std::slice::from_ref(word), true),
            OneOrMany::Many(words) => (&words[..], false),
        };
        if words.is_empty() {
            return Err(Error::new("`target` is empty").hint("name a target, or remove the key"));
        }
        // A bad selector is a mistake in the file here, and no wrong usage.
        let selection = Selection::new(self.project, &[], words).map_err(|error| {
            let hints = error.problems().iter().filter_map(|it| it.hint.clone());
            hints.fold(Error::new(error.to_string()), Error::hint)
        })?;
        let all: Vec<usize> = selection.targets.into_iter().collect();
        let is_named = |only: usize| self.project.targets[only].name == words[0];
        Ok(Targets {
            is_one_name: is_one && matches!(all[..], [only] if is_named(only)),
            all,
        })
    }

    fn action(
        &self,
        kind: &'static Registered,
        step: &Written,
        origin: &Origin,
        heritage: Heritage,
    ) -> Result<Action> {
        let (written, origin) = (step.kinds[kind.key].clone(), within(origin, kind.key));
        let declared = kind.parse(written.clone())?;
        let checked = declared.check(&Check {
            project: self.project,
            origin: &origin,
            is_in_wave: matches!(self.owner, Owner::Wave(_)),
        });
        let (template, mut references) = match self.expressions(kind, &written, &origin) {
            Ok(compiled) => checked.map(|()| compiled)?,
            Err(error) => return Err(checked.err().into_iter().fold(error, Error::and)),
        };
        let (sources, guards): (Vec<_>, Vec<_>) = heritage.guards.into_iter().unzip();
        references.extend(guards.iter().flat_map(Template::references).cloned());
        Error::all(
            references
                .iter()
                .filter_map(|it| self.check_input(it).err()),
        )?;

        let places = self.places(step, &*declared, heritage.targets.as_ref(), &references)?;
        Ok(Action {
            digest: Digest::of(&json!([kind.key, written, sources])),
            picked: heritage.targets.map(|targets| targets.all),
            retry: heritage.retry,
            kind,
            written,
            origin,
            declared,
            template,
            guards,
            references,
            places,
        })
    }

    fn expressions(
        &self,
        kind: &Registered,
        written: &Value,
        origin: &Origin,
    ) -> Result<(Template, Vec<Reference>)> {
        let (mut rest, mut references, mut errors) = (written.clone(), Vec::new(), Vec::new());
        for (key, own) in (kind.conditions)() {
            let source = rest.as_object_mut().and_then(|fields| fields.remove(*key));
            let Some(Value::String(source)) = source else {
                continue;
            };
            match condition(&source, &[&self.known, *own].concat(), &within(origin, key)) {
                Ok(compiled) => references.extend_from_slice(compiled.references()),
                Err(error) => errors.push(error),
            }
        }
        let template = Template::compile(&rest, &self.known, origin);
        Error::all(errors.into_iter().chain(template.as_ref().err().cloned()))?;
        let template = template?;
        references.extend_from_slice(template.references());
        Ok((template, references))
    }

    /// A wave has no preview that would find an undeclared variable before the rollout starts.
    fn check_input(&self, reference: &Reference) -> Result<()> {
        match (self.owner, reference.variable(), reference.field()) {
            (Owner::Wave(_), VARS, Some(name)) if !self.project.declared_vars.contains(name) => {
                Err(Error::new(format!("`{name}` is not under `vars`"))
                    .at(&reference.place)
                    .hint("the steps of a wave see the variables that are declared there"))
            }
            _ => self.project.inputs.check(reference),
        }
    }

    fn places(
        &self,
        step: &Written,
        kind: &dyn Kind,
        targets: Option<&Targets>,
        references: &[Reference],
    ) -> Result<Places> {
        let reader = references.iter().find(|it| it.variable() == TARGET);
        if let Some(reference) = reader.filter(|_| kind.runs_once()) {
            return Err(
                Error::new("this step runs once, and so has no `target` to refer to")
                    .at(&reference.place),
            );
        }
        let wants_one = kind.needs_target() || reader.is_some() || step.target.is_some();
        Ok(match (targets, self.owner) {
            _ if kind.runs_once() || !wants_one => Places::Nowhere,
            (Some(targets), _) if targets.is_one_name => Places::One(targets.all[0]),
            (Some(targets), _) => Places::Each(targets.all.clone()),
            (None, Owner::Wave(targets)) => Places::Each(targets.to_vec()),
            (None, Owner::Workflow) if self.project.targets.len() == 1 => Places::One(0),
            (None, Owner::Workflow) => {
                return Err(
                    Error::new(format!("step {} does not say where it runs", step.name))
                        .hint("add `target`: a name, a glob, a group or a selector"),
                );
            }
        })
    }
}

fn span(origin: &Origin, key: &str, text: Option<&String>) -> Result<Option<Duration>> {
    let parsed = text.map(|text| steps::span(key, text));
    parsed
        .transpose()
        .map_err(|error| error.at(&place(origin, key)))
}

fn retry(written: &format::Retry, origin: &Origin) -> Result<Retry> {
    let default = Retry::default();
    let backoff = written.backoff.unwrap_or(default.backoff);
    let too_low = [
        ("attempts", written.attempts == 0),
        ("backoff", backoff < 1.0),
    ];
    if let Some((key, _)) = too_low.into_iter().find(|(_, is_too_low)| *is_too_low) {
        return Err(Error::new(format!("`{key}` must be at least 1")).at(&place(origin, key)));
    }
    Ok(Retry {
        attempts: written.attempts,
        delay: span(origin, "delay", written.delay.as_ref())?.unwrap_or(default.delay),
        backoff,
    })
}
