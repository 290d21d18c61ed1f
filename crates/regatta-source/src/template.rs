//! Fills in the CEL expressions that `${{ }}` marks in the strings and keys of a value.

mod deferral;

use regatta_core::error::Category;
pub use regatta_core::expression::spliced;
use regatta_core::expression::{Expression, ExpressionError};
use regatta_core::mask::Secret;
use regatta_core::object::entries;
use regatta_core::origin::{Origin, Place};
use regatta_core::path::{FieldPath, Step, plain};
use regatta_core::printable::listed;
use regatta_core::reference::{Formula, OBJECTS};
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

pub use self::deferral::Stash;

/// The variable for what `--var` gives.
pub const VARS: &str = "vars";
/// The variable whose fields, and all that is computed from them, are secret.
pub const SECRETS: &str = "secrets";

pub(crate) const OPEN: &str = "${{";
/// A shorter secret is part of too many texts by chance.
const SHORTEST_PART: usize = 4;

/// A value with expressions in it, ready to be evaluated any number of times.
#[derive(Clone)]
pub struct Template {
    root: Node,
    references: Vec<Reference>,
}

/// Something that an expression may read.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// A variable, and the fields that follow it as far as they are spelled out.
    pub names: Vec<String>,
    pub place: Place,
}

/// A part of a template that has no value.
pub struct Gap {
    pub path: FieldPath,
    pub error: Error,
}

#[derive(Clone)]
enum Node {
    Literal(Value),
    Text(Text),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Clone)]
struct Text {
    pieces: Vec<Piece>,
    path: FieldPath,
    place: Place,
}

#[derive(Clone)]
enum Piece {
    Literal(String),
    Hole(Box<Expression>, Vec<Reference>),
}

/// Compiles and evaluates `value` in one go. Nothing learns of a value that it computes from a
/// secret, so it refuses one in which the secret could no longer be found and masked.
/// Gives the formulas for what reads other objects.
pub fn fill(
    value: &mut Value,
    variables: &Map<String, Value>,
    origin: &Origin,
) -> Result<Vec<Formula>> {
    let known: Vec<&str> = variables
        .keys()
        .map(String::as_str)
        .chain([OBJECTS])
        .collect();
    let given = variables.get(SECRETS).into_iter().flat_map(entries);
    let given: Vec<Secret> = given.map(|(_, it)| Secret::new(plain(it))).collect();
    let mut secrets = given.clone();
    let template = Template::compile(value, &known, origin)?;
    let (filled, formulas) = template.defer(variables, &mut secrets)?;
    let can_be_masked = |it: &Secret| given.iter().any(|own| it.expose().contains(own.expose()));
    if !secrets.iter().all(can_be_masked) {
        return Err(
            Error::new("an expression in this document changes a secret")
                .at(origin.place())
                .hint("compute it under `values`, where the result is masked too"),
        );
    }
    *value = filled;
    Ok(formulas)
}

impl Template {
    /// The expressions may refer to the `known` variables and to no others.
    pub fn compile(value: &Value, known: &[&str], origin: &Origin) -> Result<Self> {
        let mut compiler = Compiler {
            known,
            origin,
            references: Vec::new(),
            errors: Vec::new(),
        };
        let root = compiler.node(value, &FieldPath::default());
        Error::all(compiler.errors)?;
        Ok(Self {
            root,
            references: compiler.references,
        })
    }

    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// `secrets` are the secret texts that may be among the variables, apart from [`SECRETS`].
    /// Each value that is computed from a secret is added to them.
    pub fn evaluate(
        &self,
        variables: &Map<String, Value>,
        secrets: &mut Vec<Secret>,
    ) -> Result<Value> {
        let (value, gaps) = self.attempt(variables, secrets);
        Error::all(gaps.into_iter().map(|gap| gap.error)).map(|()| value)
    }

    /// Like [`Self::evaluate`], with a null for each part that has no value.
    pub fn attempt(
        &self,
        variables: &Map<String, Value>,
        secrets: &mut Vec<Secret>,
    ) -> (Value, Vec<Gap>) {
        let mut evaluator = Evaluator::new(variables, secrets);
        (evaluator.node(&self.root), evaluator.gaps)
    }
}

impl Reference {
    pub fn variable(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    /// `None` if it may read any field of its variable.
    pub fn field(&self) -> Option<&str> {
        self.names.get(1).map(String::as_str)
    }

    pub fn may_read(&self, variable: &str, field: &str) -> bool {
        self.variable() == variable && self.field().is_none_or(|name| name == field)
    }

    /// The last value on its way that exists, and how many names lead there.
    fn follow<'a>(&self, variables: &'a Map<String, Value>) -> Option<(usize, &'a Value)> {
        let mut fields = self.names.iter().skip(1);
        let values = std::iter::successors(variables.get(self.variable()), |value| {
            value.get(fields.next()?)
        });
        (1..).zip(values).last()
    }

    /// Why it leads nowhere, if it does.
    fn absence(&self, variables: &Map<String, Value>) -> Option<Error> {
        let (found, last) = self.follow(variables)?;
        let name = self.names.get(found)?;
        let message = format!("`{}` is not set", self.names[..=found].join("."));
        let parent = self.names[..found].join(".");
        let others: Vec<&String> = last.as_object()?.keys().collect();
        Some(match parent.as_str() {
            VARS => Error::of(Category::Unset, message).hint(format!(
                "pass --var {name}=VALUE, or give it a default under `vars`"
            )),
            // Only the caller knows where a secret comes from.
            SECRETS => Error::of(Category::Unset, message),
            _ if others.is_empty() => Error::new(message).hint(format!("`{parent}` is empty")),
            _ => Error::new(message).hint(format!("`{parent}` has {}", listed(&others))),
        })
    }
}

struct Compiler<'a> {
    known: &'a [&'a str],
    origin: &'a Origin,
    references: Vec<Reference>,
    errors: Vec<Error>,
}

impl Compiler<'_> {
    fn node(&mut self, value: &Value, path: &FieldPath) -> Node {
        match value {
            Value::String(text) => self.text(text, path),
            Value::Array(items) if has_marks(value) => {
                let item = |(at, item)| self.node(item, &path.then(Step::Index(at)));
                Node::List(items.iter().enumerate().map(item).collect())
            }
            Value::Object(fields) if has_marks(value) => {
                let entry = |(key, field): (&String, &Value)| {
                    let path = path.field(key);
                    (self.text(key, &path), self.node(field, &path))
                };
                Node::Map(fields.iter().map(entry).collect())
            }
            _ => Node::Literal(value.clone()),
        }
    }

    fn text(&mut self, text: &str, path: &FieldPath) -> Node {
        if !text.contains(OPEN) {
            return Node::Literal(text.into());
        }
        let place = self.origin.within(path).place().clone();
        let pieces = self.pieces(text, &place).unwrap_or_else(|error| {
            let hint = "to keep `${{` as text, write `$${{`";
            self.errors.push(error.at(&place).hint(hint));
            Vec::new()
        });
        Node::Text(Text {
            pieces,
            path: path.clone(),
            place,
        })
    }

    fn pieces(&mut self, mut text: &str, place: &Place) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once(OPEN) {
            if let Some(before) = before.strip_suffix('$') {
                pieces.push(Piece::Literal([before, OPEN].concat()));
                text = after;
                continue;
            }
            pieces.extend((!before.is_empty()).then(|| Piece::Literal(before.to_owned())));
            let end = closing(after).ok_or_else(|| Error::new("this `${{` has no `}}`"))?;
            let expression = Expression::compile(after[..end].trim(), self.known)
                .map_err(|error| Error::new(format!("this expression is not valid: {error}")))?;
            let locate = |names| Reference {
                names,
                place: place.clone(),
            };
            let references: Vec<_> = expression.references().into_iter().map(locate).collect();
            self.references.extend_from_slice(&references);
            pieces.push(Piece::Hole(Box::new(expression), references));
            text = &after[end + "}}".len()..];
        }
        pieces.extend((!text.is_empty()).then(|| Piece::Literal(text.to_owned())));
        Ok(pieces)
    }
}

fn pairs(variables: &Map<String, Value>) -> Vec<(&str, &Value)> {
    variables.iter().map(|(name, it)| (&**name, it)).collect()
}

fn has_marks(value: &Value) -> bool {
    any_text(value, &|text| text.contains(OPEN))
}

fn any_text(value: &Value, holds: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => holds(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, holds)),
        Value::Object(fields) => (fields.iter()).any(|(key, it)| holds(key) || any_text(it, holds)),
        _ => false,
    }
}

/// The position of the first `}}` that is part of no string and no map.
fn closing(source: &str) -> Option<usize> {
    let bytes = source.as_bytes();
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match &bytes[at..] {
            [] => return None,
            [b'}', b'}', ..] if depth == 0 => return Some(at),
            [b'{', ..] => depth += 1,
            [b'}', ..] => depth = depth.saturating_sub(1),
            [b'\'' | b'"', ..] => {
                let is_raw = matches!(bytes[..at], [.., b'r' | b'R']);
                at += string_length(&bytes[at..], is_raw)? - 1;
            }
            _ => {}
        }
        at += 1;
    }
}

/// Of the CEL string that `bytes` start with, quotes included.
fn string_length(bytes: &[u8], is_raw: bool) -> Option<usize> {
    let is_triple = bytes.starts_with(&[bytes[0]; 3]);
    let quote = &bytes[..if is_triple { 3 } else { 1 }];
    let mut at = quote.len();
    while !bytes.get(at..)?.starts_with(quote) {
        let is_escape = !is_raw && bytes.get(at) == Some(&b'\\');
        at += 1 + usize::from(is_escape);
    }
    Some(at + quote.len())
}

struct Evaluator<'a> {
    variables: &'a Map<String, Value>,
    secrets: &'a mut Vec<Secret>,
    gaps: Vec<Gap>,
    /// Takes the texts that read other objects, where those are deferred.
    stash: Option<Stash>,
}

impl<'a> Evaluator<'a> {
    fn new(variables: &'a Map<String, Value>, secrets: &'a mut Vec<Secret>) -> Self {
        Self {
            variables,
            secrets,
            gaps: Vec::new(),
            stash: None,
        }
    }

    fn node(&mut self, node: &Node) -> Value {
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

    fn hole(&mut self, expression: &Expression, references: &[Reference]) -> Result<Value> {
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

    fn reads_a_secret(&self, references: &[Reference]) -> bool {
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

#[cfg(test)]
mod tests;
