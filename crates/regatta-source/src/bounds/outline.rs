//! Reads a YAML file for the paths that another program may find in it.
//!
//! Parsers differ in which of a key's values counts, and in what is text. So this keeps every value
//! of a key, each as it was written.

use std::collections::HashMap;
use std::path::Path;

use granit_parser::{Event, Parser};
use regatta_core::origin::Place;
use regatta_core::{Error, Result};

use crate::{manifests, text, tree, yaml};

#[derive(Clone)]
pub(super) enum Node {
    Text(Text),
    List(Vec<Node>),
    /// Keys and values in turn.
    Map(Vec<Node>),
}

#[derive(Clone)]
pub(super) struct Text {
    pub text: String,
    pub place: Place,
}

/// A list of the file's documents.
pub(super) fn read(file: &Path) -> Result<Node> {
    let (bytes, name) = (tree::read(file)?, manifests::place(file).file);
    // This also limits how deep it is, and how much its aliases copy.
    yaml::read(&name, &bytes, &mut Vec::new())?;
    let unclear = |what: &str, line| {
        Error::new(format!(
            "the server cannot tell which files this names, for {what}"
        ))
        .at(&Place::new(name.clone(), line))
        .hint("write it as plain YAML")
    };
    let text = yaml::with_comments_apart(&text::decode(&name, &bytes)?);
    // Parsers in Go end a line, and so a comment, at these.
    if text.contains(['\u{85}', '\u{2028}', '\u{2029}']) {
        return Err(unclear("it has a line end of Unicode's", None));
    }

    let (mut open, mut anchors) = (Vec::new(), HashMap::new());
    let mut nodes = Vec::new();
    for parsed in Parser::new_from_str(&text) {
        let (event, span) = parsed.map_err(|_| unclear("it is not YAML", None))?;
        let (line, mut anchor) = (Some(span.start.line()), event.anchor_id());
        let node = match &event {
            Event::Scalar { tag: Some(tag), .. } if tag.suffix().ends_with("binary") => {
                return Err(unclear("it has a binary value", line));
            }
            Event::Scalar { value, .. } => Node::Text(Text {
                text: value.to_string(),
                place: Place::new(name.clone(), line),
            }),
            Event::Alias { anchor_id, .. } => (anchors.get(anchor_id).cloned())
                .ok_or_else(|| unclear("this alias has no anchor", line))?,
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                open.push((anchor, std::mem::take(&mut nodes)));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let inner = std::mem::take(&mut nodes);
                (anchor, nodes) = open.pop().unwrap_or_default();
                match event {
                    Event::SequenceEnd { .. } => Node::List(inner),
                    _ => Node::Map(inner),
                }
            }
            _ => continue,
        };
        anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        nodes.push(node);
    }
    Ok(Node::List(nodes))
}

impl Node {
    /// Of a map and all that it merges in, or of every map in a list.
    pub fn entries(&self) -> Vec<(&str, &Self)> {
        match self {
            Self::Text(_) => Vec::new(),
            Self::List(items) => items.iter().flat_map(Self::entries).collect(),
            Self::Map(nodes) => (nodes.chunks(2))
                .flat_map(|pair| match pair {
                    [Self::Text(key), merged] if key.text == "<<" => merged.entries(),
                    [Self::Text(key), value] => vec![(key.text.as_str(), value)],
                    _ => Vec::new(),
                })
                .collect(),
        }
    }

    /// Go fills the fields of a struct from keys in any letter case.
    pub fn get(&self, key: &str) -> impl Iterator<Item = &Self> {
        let key = key.to_uppercase();
        (self.entries().into_iter())
            .filter(move |(found, _)| found.to_uppercase() == key)
            .map(|(_, value)| value)
    }

    /// The items of a list, or else the node itself.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        self.items().iter().filter_map(|item| match item {
            Self::Text(text) => Some(text),
            _ => None,
        })
    }
}
