//! The position of a computed field, in a form that fits other copies of its object too.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::UNKNOWN;
use crate::object::items;
use crate::path::{FieldPath, Step};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spot(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Part {
    Key(String),
    /// By its name if that tells it from the others, since items move.
    Item {
        at: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
    },
}

impl Spot {
    /// `path` leads into `body` by keys and positions.
    pub fn of(path: &FieldPath, body: &Value) -> Self {
        let part = |(parent, step): (FieldPath, &Step)| {
            if let Step::Field(key) = step {
                return Some(Part::Key(key.clone()));
            }
            let list = items(parent.get(body)?);
            let at = step.position(list)?;
            let is_telling = |name: &&str| {
                !name.contains("${{") && list.iter().filter(|it| it["name"] == *name).count() == 1
            };
            let name = list[at]["name"].as_str().filter(is_telling);
            Some(Part::Item {
                at,
                name: name.map(str::to_owned),
            })
        };
        Self(path.walk().map_while(part).collect())
    }

    pub fn path(&self) -> FieldPath {
        let step = |part: &Part| match part {
            Part::Key(key) => Step::Field(key.clone()),
            Part::Item { at, name: None } => Step::Index(*at),
            Part::Item {
                name: Some(name), ..
            } => Step::Keyed(vec![("name".to_owned(), name.as_str().into())]),
        };
        self.0.iter().map(step).collect()
    }

    /// Whether `path` is this field, a part of it, or something around it.
    pub fn overlaps(&self, path: &FieldPath) -> bool {
        self.follows(path, |own, other| own == other)
    }

    /// The same for a copy in which items may stand elsewhere. In doubt it does.
    pub(crate) fn may_overlap(&self, path: &FieldPath) -> bool {
        self.follows(path, |_, _| true)
    }

    fn follows(&self, path: &FieldPath, is_same_place: fn(usize, usize) -> bool) -> bool {
        self.0.iter().zip(path.steps()).all(|pair| match pair {
            (Part::Key(key), Step::Field(field)) => key == field,
            (Part::Item { at, .. }, Step::Index(index)) => is_same_place(*at, *index),
            (Part::Item { name, .. }, Step::Keyed(keys)) => {
                let other = keys.iter().find(|(key, _)| key == "name");
                (name.as_deref().zip(other)).is_none_or(|(name, (_, other))| other == name)
            }
            _ => true,
        })
    }

    /// Leaves the field without a value. An item stays, so that the next ones keep their places.
    pub(super) fn blank(&self, body: &mut Value) {
        match self.0.last() {
            Some(Part::Item { .. }) => self.path().set(body, UNKNOWN.into()),
            _ => drop(self.path().remove(body)),
        }
    }

    /// Where a Secret keeps this field.
    pub(super) fn folded(mut self) -> Self {
        if let Some(Part::Key(section)) = self.0.first_mut()
            && section == "stringData"
        {
            "data".clone_into(section);
        }
        self
    }
}
