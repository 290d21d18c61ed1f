//! Reads YAML and JSON as kubectl does, remembering the line of every field, and writes YAML.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use regatta_core::origin::{Origin, Place, Trail};
use regatta_core::path::plain;
use regatta_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::scalar;

/// The deepest CRDs in use nest about 40 levels.
const DEEPEST: usize = 100;
/// How much anchors and aliases may copy within one file, in bytes of memory, roughly.
const MOST_COPIED: usize = 128 << 20;
const NODE_WEIGHT: usize = 128;

#[derive(Clone)]
pub struct Document {
    pub value: Value,
    pub origin: Origin,
}

/// The documents of one file, without the empty ones. Remarks that are no errors go to `notes`.
pub fn read(file: &str, bytes: &[u8], notes: &mut Vec<String>) -> Result<Vec<Document>> {
    let file: Arc<str> = file.into();
    let (mut text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text
            .split('\u{fffd}')
            .next()
            .map(|before| before.split('\n').count());
        return Err(
            Error::new(format!("the text is not valid {}", encoding.name()))
                .at(&Place::new(file, line))
                .hint("save the file as UTF-8"),
        );
    }
    // kubectl ends every line, so a block of text at the end of a file ends with a newline too.
    if !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    let mut documents = Vec::new();
    for (lines_before, part) in parts(&text) {
        let mut reader = Reader {
            parser: Parser::new_from_str(part),
            file: Arc::clone(&file),
            lines_before,
            line: lines_before + 1,
            lines: Vec::new(),
            anchors: HashMap::new(),
            weight: 0,
            copied: 0,
            notes,
        };
        reader.documents(&mut documents)?;
    }
    Ok(documents)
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
    while let Some(parsed) = stream.next() {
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
    notes: &'a mut Vec<String>,
}

struct Anchored {
    value: Value,
    weight: usize,
}

impl<'a> Reader<'a> {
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
        self.weight += NODE_WEIGHT;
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

    fn copy(&mut self, weight: usize) -> Result<()> {
        self.copied += weight;
        if self.copied > MOST_COPIED {
            let message = format!(
                "the aliases in this file expand to over {} MiB",
                MOST_COPIED >> 20
            );
            return Err(self
                .error(message)
                .hint("look for aliases of values that hold aliases"));
        }
        Ok(())
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > DEEPEST {
            return Err(self.error(format!("values are nested over {DEEPEST} levels deep")));
        }
        Ok(())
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

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn values(bytes: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
        let documents =
            read("f", bytes.as_ref(), &mut Vec::new()).map_err(|error| error.to_string())?;
        Ok(documents
            .into_iter()
            .map(|document| document.value)
            .collect())
    }

    #[test]
    fn empty_documents_are_dropped() {
        assert_eq!(
            values("---\n# note\n---\na: 1\n---\n"),
            Ok(vec![json!({"a": 1})])
        );
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "a: é\nb: |\n  one\n  two\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(
            values(format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
            values(clean)
        );
        assert_eq!(values(utf16), values(clean));
        assert_eq!(
            values(b"a: 1\nb: caf\xe9\n"),
            Err("f:2: the text is not valid UTF-8".into())
        );
    }

    #[test]
    fn json_objects_may_follow_each_other() {
        let text = "{\n\t\"a\": \"\\ud83d\\ude00\\/\"\n}\n{\"b\": 1}";
        assert_eq!(values(text), Ok(vec![json!({"a": "😀/"}), json!({"b": 1})]));
    }

    #[test]
    fn merged_keys_can_be_overridden() {
        let read = values("a: &a {x: 1, z: 1}\nb:\n  <<: *a\n  x: 2\n").unwrap();
        assert_eq!(read[0]["b"], json!({"x": 2, "z": 1}));
    }

    #[test]
    fn a_missing_separator_is_an_error_and_not_a_lost_object() {
        assert_eq!(
            values("kind: A\nkind: B\n"),
            Err("f:2: `kind` appears twice in one document".into())
        );
    }

    #[test]
    fn a_field_knows_its_line() {
        let documents = read(
            "f",
            b"a: 1\n---\nspec:\n  list:\n  - x: 1\n    z: 2\n",
            &mut Vec::new(),
        )
        .unwrap();
        let place = |path: &str| {
            documents[1]
                .origin
                .within(&path.parse().unwrap())
                .place()
                .to_string()
        };
        assert_eq!(
            [place("spec.list[0].z"), place("spec.list[0].absent")],
            ["f:6", "f:5"]
        );
    }

    #[test]
    fn aliases_that_multiply_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..12 {
            let copies = vec![format!("*a{}", level - 1); 8].join(", ");
            writeln!(bomb, "a{level}: &a{level} [{copies}]").unwrap();
        }
        assert!(
            values(bomb)
                .unwrap_err()
                .contains("aliases in this file expand")
        );
        assert!(
            values("[".repeat(200) + &"]".repeat(200))
                .unwrap_err()
                .contains("nested over")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn written_text_reads_back_as_the_same_text(
            text in "(y|no|On|~|<<|=|0|7|9|_|x|o|b|e|\\.|-|\\+|:| |\t|\n|\r|#|'|\"|é|\u{85}|\u{1b}|[a-z ]{60}){0,5}",
        ) {
            let value = json!({"key": text, "list": [text], "map": {text.clone(): 1}});
            prop_assert_eq!(values(write(&value).unwrap()), Ok(vec![value]));
        }
    }
}
