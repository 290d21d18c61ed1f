//! Reads a file twice: with its words as they were written, and as YAML 1.1 takes them.
//!
//! To YAML 1.1, `no` is false and `1.10` is 1.1. That is right for values and patches, which must
//! mean what they mean to Helm and kubectl, and wrong for every name, label and version.

use std::path::Path;

use granit_parser::{Parser, ScalarStyle};
use regatta_core::origin::Place;
use regatta_core::path::{FieldPath, Step, plain};
use regatta_core::{Error, Result};
use serde_json::Value;

use crate::yaml::{self, Document};
use crate::{manifests, scalar, text, tree};

#[derive(Default)]
pub(super) struct Spellings {
    /// Every scalar is text or null.
    pub written: Value,
    pub typed: Value,
}

impl Spellings {
    /// The document holds a copy of [`Self::written`].
    pub fn read(file: &Path, notes: &mut Vec<String>) -> Result<(Self, Document)> {
        let place = manifests::place(file);
        let typed = only(manifests::documents(file, &mut Vec::new())?, &place)?;
        let bytes = tree::read(file)?;
        let text = quoted(&yaml::with_comments_apart(&text::decode(
            &place.file,
            &bytes,
        )?));
        let name = &typed.origin.place().file;
        let document = only(yaml::read(name, text.as_bytes(), notes)?, &place)?;
        let spellings = Self {
            written: document.value.clone(),
            typed: typed.value,
        };
        Ok((spellings, document))
    }

    pub fn written(&self, path: &FieldPath) -> &Value {
        path.get(&self.written).unwrap_or(&Value::Null)
    }

    /// `path` has its keys as they were written.
    pub fn typed(&self, path: &FieldPath) -> &Value {
        (path.steps().iter()).fold(&self.typed, |value, step| {
            let found = step.get(value).or_else(|| match step {
                Step::Field(key) => value.get(typed_key(key)),
                _ => None,
            });
            found.unwrap_or(&Value::Null)
        })
    }

    /// Each word under `path` that comes out otherwise than it was written, with a remark on it.
    pub fn surprises(&self, path: &FieldPath) -> Vec<(FieldPath, String)> {
        let remark = |path: &FieldPath, written: &str, read: String| {
            let text = format!("`{written}` is read as {read}; put it in quotes if it is text");
            (path.clone(), text)
        };
        let typed = self.typed(path);
        match self.written(path) {
            Value::Object(fields) => (fields.keys())
                .flat_map(|key| {
                    let path = path.field(key);
                    let is_changed = typed.get(key).is_none();
                    let own = is_changed.then(|| remark(&path, key, typed_key(key)));
                    own.into_iter().chain(self.surprises(&path))
                })
                .collect(),
            Value::Array(items) => (0..items.len())
                .flat_map(|at| self.surprises(&path.then(Step::Index(at))))
                .collect(),
            Value::String(word) if !word.eq_ignore_ascii_case(&plain(typed)) => {
                vec![remark(path, word, plain(typed))]
            }
            _ => Vec::new(),
        }
    }
}

pub(super) fn typed_key(written: &str) -> String {
    scalar::resolve(written).map_or_else(|_| written.to_owned(), |key| plain(&key))
}

fn only(documents: Vec<Document>, file: &Place) -> Result<Document> {
    let mut documents = documents.into_iter();
    match (documents.next(), documents.next()) {
        (Some(document), None) => Ok(document),
        (None, _) => Err(Error::new("the file is empty")
            .at(file)
            .hint("remove it, and let `regatta init` write a first one")),
        (_, Some(second)) => Err(Error::new("a project is one YAML document")
            .at(second.origin.place())
            .hint("remove the line with `---`")),
    }
}

/// Puts quotes around each plain number and truth value. Every line stays where it is.
fn quoted(text: &str) -> String {
    let (mut quoted, mut copied) = (String::with_capacity(text.len()), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let Some((word, ScalarStyle::Plain { .. })) = event.scalar() else {
            continue;
        };
        let is_typed = matches!(scalar::resolve(word), Ok(Value::Bool(_) | Value::Number(_)));
        let range = (span.byte_range()).filter(|range| text.get(range.clone()) == Some(word));
        if let Some(range) = range.filter(|_| is_typed) {
            quoted.extend([&text[copied..range.start], "'", word, "'"]);
            copied = range.end;
        }
    }
    quoted + &text[copied..]
}
