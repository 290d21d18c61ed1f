//! Reads YAML and JSON as kubectl does, remembering the line of every field, and writes YAML.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use regatta_core::origin::{Origin, Place, Trail};
use regatta_core::path::plain;
use regatta_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::{scalar, text};

/// The deepest CRDs in use nest about 40 levels.
const DEEPEST: usize = 100;
/// How much anchors and aliases may copy within one file, in bytes of memory, roughly.
const MOST_COPIED: usize = 128 << 20;
const NODE_WEIGHT: usize = 128;
/// Keys and values in one file. Manifests have one in about 20 bytes, and reach the limit on a
/// file's size first; `[0,0,0]` has one in two.
const MOST_NODES: usize = 4_000_000;
/// In bytes. After that, a comment that lacks its space is an error.
const MOST_READ_AGAIN: usize = 16 << 20;

#[derive(Clone)]
pub struct Document {
    pub value: Value,
    pub origin: Origin,
}

/// The documents of one file, without the empty ones. Remarks that are no errors go to `notes`.
pub fn read(file: &str, bytes: &[u8], notes: &mut Vec<String>) -> Result<Vec<Document>> {
    read_text(file, text::decode(file, bytes)?, notes).0
}

/// For a file whose own program has the last word on what is YAML. Only a limit is an error, and
/// after any other mistake there are no documents.
pub(crate) fn preview(file: &str, bytes: &[u8]) -> Result<Vec<Document>> {
    let read = text::decode(file, bytes).map(|text| read_text(file, text, &mut Vec::new()));
    match read {
        Ok((documents @ Ok(_), _) | (documents, Some(Obstacle::Limit))) => documents,
        _ => Ok(Vec::new()),
    }
}

fn read_text(
    file: &str,
    mut text: Cow<str>,
    notes: &mut Vec<String>,
) -> (Result<Vec<Document>>, Option<Obstacle>) {
    // kubectl ends every line, so a block of text at the end of a file ends with a newline too.
    if !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    let mut reader = Reader::new(file);
    let mut documents = reader.all(&text);
    let apart;
    if reader.obstacle == Some(Obstacle::CloseComment) {
        apart = with_comments_apart(&text);
        reader = Reader::new(file);
        documents = reader.all(&apart);
    }
    notes.append(&mut reader.notes);
    let explained = |error| {
        let cause = text::no_break_after_a_key(file, &text);
        cause.into_iter().fold(error, Error::and)
    };
    (documents.map_err(explained), reader.obstacle)
}

/// Puts a space before each comment that lacks one, as in `"x"# note`, which kubectl allows and
/// the parser does not. Only the parser can tell such a comment, and it stops at the first.
pub(crate) fn with_comments_apart(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..(MOST_READ_AGAIN / text.len().max(1)).max(1) {
        let error = Parser::new_from_str(&text).find_map(Result::err);
        let close = error.filter(is_a_close_comment);
        match close.and_then(|error| error.marker().byte_offset()) {
            Some(at) if text.is_char_boundary(at) => text.insert(at, ' '),
            _ => break,
        }
    }
    text
}

fn is_a_close_comment(error: &ScanError) -> bool {
    matches!(error.kind(), ErrorKind::CommentNotSeparated)
}

/// The value that a program has printed, or null for none. `name` stands for it in errors.
pub(crate) fn value(name: &str, printed: &[u8]) -> Result<Value> {
    let last = read(name, printed, &mut Vec::new())?.pop();
    Ok(last.map(|document| document.value).unwrap_or_default())
}

/// One document, which [`read`] and kubectl both read back as the same value.
pub fn write(value: &Value) -> Result<String> {
    serde_saphyr::to_string(value)
        .map_err(|error| Error::new(format!("cannot write YAML: {error}")))
}

/// JSON objects may follow each other with nothing between them, which YAML does not allow.
fn parts(text: &str) -> Vec<(usize, &str)> {
    if !text.trim_start().starts_with('{') {
        return vec![(0, text)];
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut parts, mut start, mut lines) = (Vec::new(), 0, 0);
    // So many are refused once they are read.
    while parts.len() <= MOST_NODES
        && let Some(parsed) = stream.next()
    {
        if parsed.is_err() {
            return vec![(0, text)];
        }
        let part = &text[start..stream.byte_offset()];
        parts.push((lines, part));
        (start, lines) = (stream.byte_offset(), lines + part.matches('\n').count());
    }
    parts
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Arc<str>,
    lines_before: usize,
    /// Of the latest event.
    line: usize,
    lines: Vec<(Trail, usize)>,
    anchors: HashMap<usize, Anchored>,
    /// Of all nodes so far.
    weight: usize,
    copied: usize,
    nodes: usize,
    notes: Vec<String>,
    obstacle: Option<Obstacle>,
}

/// What a reader stopped at, unless it was a plain mistake.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    CloseComment,
    Limit,
}

struct Anchored {
    value: Value,
    weight: usize,
}

impl<'a> Reader<'a> {
    fn new(file: &str) -> Self {
        Self {
            parser: Parser::new_from_str(""),
            file: file.into(),
            lines_before: 0,
            line: 1,
            lines: Vec::new(),
            anchors: HashMap::new(),
            weight: 0,
            copied: 0,
            nodes: 0,
            notes: Vec::new(),
            obstacle: None,
        }
    }

    fn all(&mut self, text: &'a str) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        for (lines_before, part) in parts(text) {
            (self.parser, self.lines_before) = (Parser::new_from_str(part), lines_before);
            self.documents(&mut documents)?;
        }
        Ok(documents)
    }

    fn documents(&mut self, documents: &mut Vec<Document>) -> Result<()> {
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(()),
                Event::DocumentStart { .. } => {
                    let first = self.next()?;
                    let place = self.place();
                    let value = self.node(first, Trail::default(), 0)?;
                    let origin = Origin::new(place, std::mem::take(&mut self.lines));
                    if !value.is_null() {
                        documents.push(Document { value, origin });
                    }
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                self.line = self.lines_before + span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = self.lines_before + error.marker().line();
                // The parser looks ahead, and may reach its own, higher limit first.
                if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
                    self.check_depth(usize::MAX)?;
                }
                self.obstacle = is_a_close_comment(&error).then_some(Obstacle::CloseComment);
                Err(self
                    .error(format!("this is not valid YAML: {}", error.info()))
                    .hint("check the quotes and the indentation, which must be plain spaces"))
            }
            None => Err(self.error("the file ends too early")),
        }
    }

    fn node(&mut self, event: Event<'a>, trail: Trail, depth: usize) -> Result<Value> {
        let (anchor, weight_before) = (event.anchor_id(), self.weight);
        self.check_depth(depth)?;
        self.count_node()?;
        let value = match event {
            Event::Scalar {
                value, style, tag, ..
            } => {
                self.weight += value.len();
                self.scalar(&value, style, tag.as_deref())?
            }
            Event::SequenceStart { .. } => self.sequence(trail, depth)?,
            Event::MappingStart { .. } => self.mapping(trail, depth)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, depth)?,
            _ => return Err(self.error("a value is missing here")),
        };
        if let Some(anchor) = anchor {
            let weight = self.weight - weight_before;
            self.copy(weight)?;
            self.anchors.insert(
                anchor,
                Anchored {
                    value: value.clone(),
                    weight,
                },
            );
        }
        Ok(value)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
        match (tag.map(Tag::suffix), style) {
            (Some("binary"), _) => {
                let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
                let bytes = bytes.map_err(|_| self.error("this `!!binary` value is not base64"))?;
                Ok(String::from_utf8_lossy(&bytes).into())
            }
            (Some("bool" | "float" | "int" | "null"), _) | (None, ScalarStyle::Plain { .. }) => {
                scalar::resolve(text)
                    .map_err(|problem| self.error(problem).hint("put it in quotes"))
            }
            _ => Ok(text.into()),
        }
    }

    fn sequence(&mut self, trail: Trail, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                items.shrink_to_fit();
                return Ok(items.into());
            }
            let trail = trail.then(items.len());
            self.lines.push((trail, self.line));
            items.push(self.node(event, trail, depth + 1)?);
        }
    }

    fn mapping(&mut self, trail: Trail, depth: usize) -> Result<Value> {
        let mut fields = Map::new();
        let mut has_merged = false;
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(fields.into());
            }
            if matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))) {
                self.merge(&mut fields, trail, depth)?;
                has_merged = true;
                continue;
            }
            let line = self.line;
            // To YAML this is the start of a key, which would silently end up in the wrong map.
            if let Some((key, ScalarStyle::Plain { .. })) = event.scalar()
                && let Some(problem) = key.chars().next().and_then(text::wrong_indentation)
            {
                return Err(self.error(problem).hint(text::PLAIN_SPACES));
            }
            let key = match self.node(event, trail, depth + 1)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => plain(&key),
                _ => {
                    return Err(self.error("a key must be text or a number").hint(
                        "if this is a template with `{{ }}`, render it first, or put the value in quotes",
                    ));
                }
            };
            let trail = trail.then(key.as_str());
            self.lines.push((trail, line));
            let event = self.next()?;
            let value = self.node(event, trail, depth + 1)?;
            if !has_merged && fields.get(&key).is_some_and(|earlier| *earlier != value) {
                self.repeated(&key, line, depth)?;
            }
            fields.insert(key, value);
        }
    }

    /// kubectl takes the later value. At the top of a document that would lose a whole object.
    fn repeated(&mut self, key: &str, line: usize, depth: usize) -> Result<()> {
        let place = Place::new(Arc::clone(&self.file), Some(line));
        if depth == 0 {
            let error = Error::new(format!("`{key}` appears twice in one document")).at(&place);
            return Err(error.hint("put a line with `---` between two objects"));
        }
        self.notes.push(format!(
            "{place}: `{key}` appears twice; the later value counts"
        ));
        Ok(())
    }

    /// As in kubectl, `<<` overwrites the keys above it, and the first map of a list wins.
    fn merge(&mut self, fields: &mut Map<String, Value>, trail: Trail, depth: usize) -> Result<()> {
        let event = self.next()?;
        let sources = match self.node(event, trail, depth + 1)? {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err(self.error("`<<` takes a map, or a list of maps"));
            };
            fields.extend(source);
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value> {
        let Some(weight) = self.anchors.get(&anchor).map(|anchored| anchored.weight) else {
            return Err(self.error("this alias refers to a value that contains it"));
        };
        self.copy(weight)?;
        self.weight += weight;
        let value = self.anchors[&anchor].value.clone();
        self.check_depth(depth + height(&value))?;
        Ok(value)
    }

    fn count_node(&mut self) -> Result<()> {
        self.weight += NODE_WEIGHT;
        self.nodes += 1;
        if self.nodes > MOST_NODES {
            let millions = MOST_NODES / 1_000_000;
            let error =
                self.past_a_limit(format!("it has over {millions} million keys and values"));
            return Err(error.hint("split it into several files"));
        }
        Ok(())
    }

    fn copy(&mut self, weight: usize) -> Result<()> {
        self.copied += weight;
        if self.copied > MOST_COPIED {
            let message = format!(
                "the aliases in this file expand to over {} MiB",
                MOST_COPIED >> 20
            );
            return Err(self
                .past_a_limit(message)
                .hint("look for aliases of values that hold aliases"));
        }
        Ok(())
    }

    fn check_depth(&mut self, depth: usize) -> Result<()> {
        if depth > DEEPEST {
            return Err(self.past_a_limit(format!("values are nested over {DEEPEST} levels deep")));
        }
        Ok(())
    }

    fn past_a_limit(&mut self, message: String) -> Error {
        self.obstacle = Some(Obstacle::Limit);
        self.error(message)
    }

    fn place(&self) -> Place {
        Place::new(Arc::clone(&self.file), Some(self.line))
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.place())
    }
}

fn height(value: &Value) -> usize {
    let tallest = match value {
        Value::Array(items) => items.iter().map(height).max(),
        Value::Object(fields) => fields.values().map(height).max(),
        _ => None,
    };
    tallest.map_or(0, |height| height + 1)
}
