//! Sets aside the expressions that read other objects, which only a target can evaluate.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use regatta_core::expression::{Expression, spliced};
use regatta_core::mask::Secret;
use regatta_core::path::{FieldPath, Step};
use regatta_core::reference::{self, Formula, Hole, OBJECTS, Read, Spot};
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use super::evaluation::{Evaluator, pairs};
use super::{Piece, Reference, Template, Text};

/// Holds formulas while random words stand in for them. No other text can be such a word, and
/// Kustomize carries it wherever a patch takes its field.
#[derive(Default)]
pub(crate) struct Stash {
    formulas: HashMap<String, Formula>,
    chance: RandomState,
}

impl Stash {
    pub fn hide(&mut self, value: &mut Value, formulas: Vec<Formula>) {
        for formula in formulas {
            formula.at.path().set(value, self.keep(formula.clone()));
        }
    }

    /// Puts the text of each formula in place of its word. Gives those that `value` has.
    pub fn recover(&self, value: &mut Value) -> Vec<Formula> {
        let mut found = Vec::new();
        if !self.formulas.is_empty() {
            self.find(value, &FieldPath::default(), &mut found);
        }
        let locate = |(path, formula): (FieldPath, &Formula)| Formula {
            at: Spot::of(&path, value),
            ..formula.clone()
        };
        found.into_iter().map(locate).collect()
    }

    fn keep(&mut self, formula: Formula) -> Value {
        let word = format!("reference-{:x}", self.chance.hash_one(self.formulas.len()));
        self.formulas.insert(word.clone(), formula);
        word.into()
    }

    fn find<'a>(
        &'a self,
        value: &mut Value,
        path: &FieldPath,
        found: &mut Vec<(FieldPath, &'a Formula)>,
    ) {
        match value {
            Value::String(text) => {
                if let Some(formula) = self.formulas.get(text) {
                    *text = formula.text();
                    found.push((path.clone(), formula));
                }
            }
            Value::Array(items) => {
                for (at, item) in items.iter_mut().enumerate() {
                    self.find(item, &path.then(Step::Index(at)), found);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.find(field, &path.field(key), found);
                }
            }
            _ => {}
        }
    }
}

impl Template {
    /// Like [`Self::evaluate`], but a text that reads [`OBJECTS`] becomes a formula.
    pub(crate) fn defer(
        &self,
        variables: &Map<String, Value>,
        secrets: &mut Vec<Secret>,
    ) -> Result<(Value, Vec<Formula>)> {
        let mut evaluator = Evaluator::new(variables, secrets);
        evaluator.stash = Some(Stash::default());
        let mut value = evaluator.node(&self.root);
        Error::all(evaluator.gaps.into_iter().map(|gap| gap.error))?;
        let formulas = evaluator.stash.unwrap_or_default().recover(&mut value);
        Ok((value, formulas))
    }
}

impl Evaluator<'_> {
    pub(super) fn defers(&self, text: &Text) -> bool {
        let is_late = |piece: &Piece| matches!(piece, Piece::Hole(_, it) if reads_objects(it));
        self.stash.is_some() && text.pieces.iter().any(is_late)
    }

    /// The word that stands for `text`.
    pub(super) fn defer(&mut self, text: &Text) -> Result<Value> {
        let piece = |piece: &Piece| match piece {
            Piece::Literal(literal) => Ok(reference::Piece::Text(literal.clone())),
            Piece::Hole(expression, references) if reads_objects(references) => {
                (self.late_hole(expression, references)).map(reference::Piece::Hole)
            }
            Piece::Hole(expression, references) => {
                spliced(&self.hole(expression, references)?).map(reference::Piece::Text)
            }
        };
        let formula = Formula {
            at: Spot::default(),
            pieces: text.pieces.iter().map(piece).collect::<Result<_>>()?,
            place: Some(text.place.clone()),
        };
        Ok(self.stash.get_or_insert_default().keep(formula))
    }

    fn late_hole(&self, expression: &Expression, references: &[Reference]) -> Result<Hole> {
        let mut given = Value::from(Map::new());
        for reference in references.iter().filter(|it| it.variable() != OBJECTS) {
            let absence = reference.absence(self.variables);
            if let Some(error) = absence.clone().filter(|_| !expression.allows_for_absence()) {
                return Err(error);
            }
            let Some((found, value)) = reference.follow(self.variables) else {
                continue;
            };
            let names: Vec<&str> = reference.names[..found]
                .iter()
                .map(String::as_str)
                .collect();
            let path = FieldPath::of(&names);
            // The neighbours of what is missing are not read, and may be secret.
            if absence.is_none() {
                path.set(&mut given, value.clone());
            } else if path.get(&given).is_none() {
                path.set(&mut given, Map::new().into());
            }
        }

        let mut reads = expression.references_given(&pairs(self.variables));
        reads.retain(|names| names[0] == OBJECTS);
        Ok(Hole {
            source: expression.source().to_owned(),
            reads: (reads.iter().map(|names| Read::new(names))).collect::<Result<_>>()?,
            given: given.as_object().cloned().unwrap_or_default(),
            is_secret: self.reads_a_secret(references),
        })
    }
}

fn reads_objects(references: &[Reference]) -> bool {
    references.iter().any(|it| it.variable() == OBJECTS)
}
