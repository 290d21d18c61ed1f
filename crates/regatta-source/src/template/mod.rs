//! Fills in the CEL expressions that `${{ }}` marks in the strings and keys of a value.

mod deferral;
mod evaluation;

use regatta_core::error::Category;
use regatta_core::expression::Expression;
use regatta_core::mask::Secret;
use regatta_core::object::entries;
use regatta_core::origin::{Origin, Place};
use regatta_core::path::{FieldPath, Step, plain};
use regatta_core::printable::listed;
use regatta_core::reference::{Formula, OBJECTS};
use regatta_core::target::Target;
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

pub(crate) use self::deferral::Stash;
use self::evaluation::Evaluator;

/// The variable for what `--var` gives.
pub const VARS: &str = "vars";
/// The variable whose fields, and all that is computed from them, are secret.
pub const SECRETS: &str = "secrets";
/// The variable for what [`of_target`] gives.
pub const TARGET: &str = "target";

pub(crate) const OPEN: &str = "${{";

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
pub(crate) fn fill(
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

/// What an expression may know of a target.
pub fn of_target(target: &Target) -> Value {
    json!({"name": target.name, "labels": target.labels, "groups": target.groups})
}

/// If `error` is about something that is not set, it gets the `remedies` for the missing secrets.
pub fn with_remedies(error: Error, remedies: impl IntoIterator<Item = String>) -> Error {
    let remedies = Vec::from_iter(remedies);
    if remedies.is_empty() || !error.is(Category::Unset) {
        return error;
    }
    error.hint(remedies.join("; "))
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
            let expression = self.expression(after[..end].trim())?;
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

    fn expression(&self, source: &str) -> Result<Expression> {
        Expression::compile(source, self.known).map_err(|error| {
            let error = Error::new(format!("this expression is not valid: {error}"));
            match dashed_field(source, self.known) {
                Some((parent, name)) => {
                    error.hint(format!("a dash is a minus here; write {parent}['{name}']"))
                }
                None => error,
            }
        })
    }
}

/// CEL reads `vars.db-host` as a subtraction, and its own error does not say so. Gives what leads
/// to such a field, and its name.
fn dashed_field<'a>(source: &'a str, known: &[&str]) -> Option<(&'a str, &'a str)> {
    let mut paths = source.split(|c: char| !(c.is_ascii_alphanumeric() || "._-".contains(c)));
    paths.find_map(|path| {
        let (parent, rest) = path.split_at(path[..path.find('-')?].rfind('.')?);
        let (variable, name) = (parent.split('.').next()?, rest.split('.').nth(1)?);
        known.contains(&variable).then_some((parent, name))
    })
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

#[cfg(test)]
mod tests;
