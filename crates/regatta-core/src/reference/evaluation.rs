//! Evaluates the formulas of one object, as far as the objects that they read are there.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Formula, Hole, OBJECTS, Piece, Read, Spot, UNKNOWN};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::expression::{Expression, ExpressionError, spliced};
use crate::mask::Mask;
use crate::object::{LAST_APPLIED, Object, entries};
use crate::path::FieldPath;
use crate::printable::listed;

/// An object that a formula reads.
pub struct Referent {
    /// As it is declared, and evaluated.
    object: Arc<Object>,
    body: Value,
    sight: Sight,
}

/// How much the body of a [`Referent`] says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    /// It is live, and stays as it is.
    Live,
    /// It is what a dry run gave. The fields are right, and their values may not be.
    Tried,
    /// It lacks all that the server would add.
    Declared,
}

/// It holds secret values, so it cannot be printed.
#[derive(Clone)]
pub struct Evaluation {
    declared: Arc<Object>,
    /// For each formula.
    fields: Vec<Field>,
    /// Fields that held a secret value when the object was last written.
    formerly_secret: Vec<Spot>,
}

#[derive(Clone)]
struct Field {
    state: State,
    /// For each hole. Once it is known to be secret, it stays so.
    secret: Vec<bool>,
}

#[derive(Clone)]
enum State {
    Known(Value),
    /// It reads an object that is about to change. The guess is good enough for a dry run.
    Coming(Option<Value>),
    /// A controller has yet to fill in what it reads. The text says what that is.
    Awaited(String),
}

/// What an evaluated object remembers of its formulas.
#[derive(Default)]
pub struct Computed {
    /// Each with a digest of its value, if that is known.
    fields: Vec<(Spot, Option<Digest>)>,
    /// The unknown fields for which there is not even a guess.
    pub blank: Vec<Spot>,
    pub secret: Vec<Spot>,
    /// Those that are secret, and those that were when the object was last written.
    pub concealed: Vec<Spot>,
}

impl Referent {
    pub fn new(object: Arc<Object>, mut body: Value, sight: Sight) -> Self {
        // It would let a Secret's values be read as metadata, which is not masked.
        FieldPath::of(&["metadata", "annotations", LAST_APPLIED]).remove(&mut body);
        Self {
            object,
            body,
            sight,
        }
    }

    /// Whether the status is that of an older generation.
    fn lags(&self) -> bool {
        let observed = self.body["status"]["observedGeneration"].as_u64();
        observed.is_some() && observed < self.body["metadata"]["generation"].as_u64()
    }

    fn has_no_guess_for(&self, read: &Read) -> bool {
        let mut blank = self.object.computed().blank.iter();
        self.sight != Sight::Live && blank.any(|spot| spot.overlaps(&read.path()))
    }

    /// Whether a field that is missing may still come. Any other is a mistake in its name.
    fn may_get(&self, read: &Read) -> bool {
        let (declared, path) = (self.object.body(), read.path());
        let filled_in: [&[&str]; 7] = [
            &["status"],
            &["secrets"],
            &["imagePullSecrets"],
            &["metadata", "annotations"],
            &["metadata", "labels"],
            &["spec", "volumeName"],
            &["spec", "nodeName"],
        ];
        // Annotations are how a controller is asked for a token or a certificate.
        let invites_data = entries(&declared["data"]).next().is_none()
            || entries(&declared["metadata"]["annotations"])
                .next()
                .is_some();
        self.sight == Sight::Declared
            || self.object.id.is_custom()
            || filled_in.iter().any(|start| path.starts_with(start))
            || (path.starts_with(&["data"]) && invites_data)
            || (self.sight == Sight::Tried && path.starts_with(&["metadata", "resourceVersion"]))
    }

    fn is_secret(&self, read: &Read, known: &Mask) -> bool {
        let path = read.path();
        let is_public = |it: &Value| !known.finds(it);
        (self.object.id.is_secret() && self.object.hides(&path))
            || (self.object.computed().secret.iter()).any(|it| it.may_overlap(&path))
            || ![&self.body, self.object.body()]
                .into_iter()
                .all(|it| path.get(it).is_none_or(is_public))
    }

    /// Why `read` leads nowhere, if it does.
    fn lack(&self, read: &Read) -> Option<Error> {
        let path = read.path();
        let (found, step) = path.walk().find(|(it, step)| {
            (it.get(&self.body)).is_none_or(|inner| step.get(inner).is_none())
        })?;
        let missing = found.then(step.clone());
        let error = Error::new(format!("{} has no `{missing}`", self.object.id));
        let others: Vec<&String> = entries(found.get(&self.body)?)
            .map(|(key, _)| key)
            .collect();
        Some(match (found.steps(), &others[..]) {
            (_, []) => error,
            ([], _) => error.hint(format!("it has {}", listed(&others))),
            _ => error.hint(format!("`{found}` has {}", listed(&others))),
        })
    }
}

impl Evaluation {
    pub fn new(declared: Arc<Object>, formerly_secret: Vec<Spot>) -> Self {
        let field = |formula: &Formula| Field {
            state: State::Coming(None),
            secret: formula.holes().map(|hole| hole.is_secret).collect(),
        };
        Self {
            fields: declared.formulas().iter().map(field).collect(),
            declared,
            formerly_secret,
        }
    }

    /// Evaluates what is not known yet. A value is secret if it is computed from one that `known`
    /// has, and is then added to `learned`.
    pub fn advance(
        &mut self,
        referents: &[(&Read, &Referent)],
        known: &Mask,
        learned: &mut Mask,
    ) -> Result<()> {
        for (_, referent) in referents.iter().filter(|(_, it)| it.object.id.is_secret()) {
            learned.learn(&referent.body);
        }
        let mut scope = Scope {
            referents,
            known,
            learned,
        };
        let mut errors = Vec::new();
        for (formula, field) in self.declared.formulas().iter().zip(&mut self.fields) {
            if !matches!(field.state, State::Known(_)) {
                match scope.formula(formula, &mut field.secret) {
                    Ok(state) => field.state = state,
                    Err(error) => errors.push(formula.blame(&self.declared, error)),
                }
            }
        }
        Error::all(errors)
    }

    pub fn is_complete(&self) -> bool {
        (self.fields.iter()).all(|field| matches!(field.state, State::Known(_)))
    }

    /// What a controller has yet to fill in, each at the line that reads it.
    pub fn awaited(&self) -> impl Iterator<Item = Error> {
        let fields = self.declared.formulas().iter().zip(&self.fields);
        fields.filter_map(|(formula, field)| match &field.state {
            State::Awaited(lack) => Some(formula.blame(&self.declared, Error::new(lack))),
            _ => None,
        })
    }

    /// The object with its values, and with guesses for those that are unknown. It keeps the
    /// digest of its declaration.
    pub fn object(&self) -> Result<Object> {
        let declared = &self.declared;
        let (mut body, mut computed) = (declared.body().clone(), Computed::default());
        for (formula, Field { state, secret }) in declared.formulas().iter().zip(&self.fields) {
            let mut spot = formula.at.clone();
            if declared.id.is_secret() {
                spot = spot.folded();
            }
            if let State::Known(value) | State::Coming(Some(value)) = state {
                formula.at.path().set(&mut body, value.clone());
            } else {
                formula.at.blank(&mut body);
                computed.blank.push(spot.clone());
            }
            computed
                .secret
                .extend(secret.contains(&true).then(|| spot.clone()));
            computed.fields.push(match state {
                State::Known(value) => (spot, Some(Digest::of(value))),
                _ => (spot, None),
            });
        }
        computed.concealed.clone_from(&computed.secret);
        let former = self.formerly_secret.iter();
        (computed.concealed).extend(former.filter(|it| !computed.secret.contains(it)).cloned());

        let mut object = Object::new(body, declared.origin.clone())?;
        object.id = declared.id.clone();
        object.digest = declared.digest();
        object.computed = computed.into();
        Ok(object)
    }
}

impl Computed {
    /// For each formula, a digest of its value if that is known.
    pub fn digests(&self) -> impl Iterator<Item = Option<Digest>> {
        self.fields.iter().map(|(_, digest)| *digest)
    }

    pub fn spots(&self) -> impl Iterator<Item = &Spot> {
        self.fields.iter().map(|(spot, _)| spot)
    }

    pub fn unknown(&self) -> impl Iterator<Item = &Spot> {
        let unknown = self.fields.iter().filter(|(_, digest)| digest.is_none());
        unknown.map(|(spot, _)| spot)
    }

    pub fn conceals(&self, path: &FieldPath) -> bool {
        self.concealed.iter().any(|spot| spot.may_overlap(path))
    }
}

impl Object {
    /// As a plan shows it: without the guesses.
    #[must_use]
    pub fn with_unknowns_marked(&self) -> Self {
        let mut body = self.body().clone();
        for spot in self.computed.unknown() {
            spot.path().set(&mut body, UNKNOWN.into());
        }
        let mut marked = self.with_body(body);
        marked.digest = self.digest;
        marked
    }
}

struct Scope<'a> {
    referents: &'a [(&'a Read, &'a Referent)],
    known: &'a Mask,
    learned: &'a mut Mask,
}

impl Scope<'_> {
    fn formula(&mut self, formula: &Formula, secret: &mut [bool]) -> Result<State> {
        let (mut values, mut is_guess, mut gap) = (Vec::new(), false, None);
        for (hole, is_secret) in formula.holes().zip(secret) {
            match self.hole(hole, is_secret)? {
                State::Known(value) => values.push(value),
                State::Coming(Some(value)) => {
                    is_guess = true;
                    values.push(value);
                }
                state => gap = gap.or(Some(state)),
            }
        }
        if let Some(state) = gap {
            return Ok(state);
        }

        let mut values = values.into_iter();
        let value = if let [Piece::Hole(_)] = &formula.pieces[..] {
            values.next().unwrap_or_default()
        } else {
            let text = |piece: &Piece| match piece {
                Piece::Text(text) => Ok(text.clone()),
                Piece::Hole(_) => spliced(&values.next().unwrap_or_default()),
            };
            (formula
                .pieces
                .iter()
                .map(text)
                .collect::<Result<String>>()?)
            .into()
        };
        Ok(if is_guess {
            State::Coming(Some(value))
        } else {
            State::Known(value)
        })
    }

    fn hole(&mut self, hole: &Hole, is_secret: &mut bool) -> Result<State> {
        let mut referents = self.referents.to_vec();
        referents.retain(|(read, _)| hole.reads.contains(read));
        *is_secret |= (referents.iter()).any(|(read, it)| it.is_secret(read, self.known));
        let is_live = referents.iter().all(|(_, it)| it.sight == Sight::Live);

        if (referents.iter()).any(|(read, it)| it.has_no_guess_for(read)) {
            return Ok(State::Coming(None));
        }
        let is_behind = |(read, it): &&(&Read, &Referent)| {
            is_live && read.path().starts_with(&["status"]) && it.lags()
        };
        if let Some((_, behind)) = referents.iter().find(is_behind) {
            let id = &behind.object.id;
            return Ok(State::Awaited(format!("{id} has no up-to-date `status`")));
        }

        let error = match evaluate(hole, &referents) {
            Ok(value) => {
                if *is_secret {
                    self.learned.add_all(&value);
                }
                return Ok(if is_live {
                    State::Known(value)
                } else {
                    State::Coming(Some(value))
                });
            }
            Err(error) => error,
        };
        let unexplained = error.explained(*is_secret);
        if !matches!(error, ExpressionError::Missing(_)) {
            return Err(unexplained);
        }

        // An item of a list is picked after the last field that a read spells out.
        let lacks =
            (referents.iter()).filter_map(|&(read, it)| Some((it.may_get(read), it.lack(read)?)));
        let (may_come, lack) = lacks
            .max_by_key(|(may_come, _)| *may_come)
            .unwrap_or_else(|| {
                let may_come = referents.iter().any(|(read, it)| it.may_get(read));
                (may_come, unexplained)
            });
        match (may_come, is_live) {
            (false, _) => Err(lack),
            (true, true) => Ok(State::Awaited(lack.to_string())),
            (true, false) => Ok(State::Coming(None)),
        }
    }
}

fn evaluate(hole: &Hole, referents: &[(&Read, &Referent)]) -> Result<Value, ExpressionError> {
    let mut objects = json!({});
    for (read, referent) in referents {
        objects[&read.kind][&read.name] = referent.body.clone();
    }
    let given = hole.given.iter().map(|(name, it)| (name.as_str(), it));
    let variables: Vec<_> = given.chain([(OBJECTS, &objects)]).collect();
    let known: Vec<&str> = variables.iter().map(|(name, _)| *name).collect();
    Expression::compile(&hole.source, &known)?.evaluate(&variables)
}
