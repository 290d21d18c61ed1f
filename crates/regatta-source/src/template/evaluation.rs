//! Gives a template its value, and notes what it computes from secrets.

use regatta_core::expression::{Expression, ExpressionError, spliced};
use regatta_core::mask::Secret;
use regatta_core::path::plain;
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use super::{Gap, Node, Piece, Reference, SECRETS, Stash, Text, any_text};

/// A shorter secret is part of too many texts by chance.
const SHORTEST_PART: usize = 4;

pub(super) struct Evaluator<'a> {
    pub variables: &'a Map<String, Value>,
    secrets: &'a mut Vec<Secret>,
    pub gaps: Vec<Gap>,
    /// Takes the texts that read other objects, where those are deferred.
    pub stash: Option<Stash>,
}

impl<'a> Evaluator<'a> {
    pub fn new(variables: &'a Map<String, Value>, secrets: &'a mut Vec<Secret>) -> Self {
        Self {
            variables,
            secrets,
            gaps: Vec::new(),
            stash: None,
        }
    }

    pub fn node(&mut self, node: &Node) -> Value {
        match node {
            Node::Literal(value) => value.clone(),
            Node::Text(text) => {
                let value = self.text(text);
                self.settle(text, value).unwrap_or_default()
            }
            Node::List(items) => items.iter().map(|item| self.node(item)).collect(),
            Node::Map(entries) => self.map(entries).into(),
        }
    }

    fn map(&mut self, entries: &[(Node, Node)]) -> Map<String, Value> {
        let mut fields = Map::new();
        // Written keys go first, so that a clash is always found at a computed one.
        for (key, value) in entries {
            if let Node::Literal(key) = key {
                fields.insert(plain(key), self.node(value));
            }
        }
        for (key, value) in entries {
            if let Node::Text(text) = key {
                let key = self.key(text, &fields);
                let value = self.node(value);
                fields.extend(self.settle(text, key).map(|key| (key, value)));
            }
        }
        fields
    }

    fn key(&mut self, text: &Text, taken: &Map<String, Value>) -> Result<String> {
        if self.is_secret(text) {
            return Err(Error::new("a key cannot come from a secret")
                .hint("keys are shown in plans; put the secret in a value"));
        }
        if self.defers(text) {
            return Err(Error::new("a key cannot come from another object")
                .hint("put the reference in a value"));
        }
        let key = spliced(&self.text(text)?)?;
        if taken.contains_key(&key) {
            return Err(Error::new(format!("the key `{key}` is there already")));
        }
        Ok(key)
    }

    fn settle<T>(&mut self, text: &Text, result: Result<T>) -> Option<T> {
        let note = |error: Error| {
            self.gaps.push(Gap {
                path: text.path.clone(),
                error: error.at(&text.place),
            });
        };
        result.map_err(note).ok()
    }

    fn text(&mut self, text: &Text) -> Result<Value> {
        if self.defers(text) {
            return self.defer(text);
        }
        if let [Piece::Hole(expression, references)] = &text.pieces[..] {
            return self.hole(expression, references);
        }
        let mut joined = String::new();
        for piece in &text.pieces {
            match piece {
                Piece::Literal(literal) => joined.push_str(literal),
                Piece::Hole(expression, references) => {
                    joined.push_str(&spliced(&self.hole(expression, references)?)?);
                }
            }
        }
        // A chart may encode a whole URL. A whole file would hide too much, line by line.
        if self.is_secret(text) && !joined.trim_end().contains('\n') {
            self.keep_secret(&joined.as_str().into());
        }
        Ok(joined.into())
    }

    pub fn hole(&mut self, expression: &Expression, references: &[Reference]) -> Result<Value> {
        let variables = self.variables;
        let is_secret = self.reads_a_secret(references);
        let value = expression.evaluate(&pairs(variables)).map_err(|error| {
            let absence = match &error {
                ExpressionError::Missing(what) => {
                    let is_meant = |name: &String| what.contains(&format!("`{name}`"));
                    (references.iter())
                        .filter(|reference| reference.names.iter().any(is_meant))
                        .find_map(|reference| reference.absence(variables))
                }
                _ => None,
            };
            absence.unwrap_or_else(|| error.explained(is_secret))
        })?;

        // The secrets in a mere copy are known already, and the rest of it is not secret.
        let is_its_copy = |reference: &Reference| {
            reference.variable() != SECRETS
                && (reference.follow(variables)).is_some_and(|(_, read)| *read == value)
        };
        if is_secret && !references.iter().any(is_its_copy) {
            self.keep_secret(&value);
        }
        Ok(value)
    }

    fn is_secret(&self, text: &Text) -> bool {
        text.pieces.iter().any(|piece| match piece {
            Piece::Literal(_) => false,
            Piece::Hole(_, references) => self.reads_a_secret(references),
        })
    }

    pub fn reads_a_secret(&self, references: &[Reference]) -> bool {
        let holds_one = |text: &str| {
            let mut secrets = self.secrets.iter().map(Secret::expose);
            secrets.any(|it| text == it || (it.len() >= SHORTEST_PART && text.contains(it)))
        };
        references.iter().any(|reference| {
            reference.variable() == SECRETS
                || (reference.follow(self.variables))
                    .is_some_and(|(_, it)| any_text(it, &holds_one))
        })
    }

    fn keep_secret(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Array(items) => items.iter().for_each(|item| self.keep_secret(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.keep_secret(field)),
            Value::Number(_) | Value::String(_) => {
                let secret = Secret::new(plain(value));
                if !secret.expose().is_empty() && !self.secrets.contains(&secret) {
                    self.secrets.push(secret);
                }
            }
        }
    }
}

pub(super) fn pairs(variables: &Map<String, Value>) -> Vec<(&str, &Value)> {
    variables.iter().map(|(name, it)| (&**name, it)).collect()
}
