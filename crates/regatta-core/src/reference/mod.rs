//! Fields that are computed from other objects of the same release, on each target anew.
//!
//! A [`Formula`] lies beside its object's body, which only shows it as text. So no text in a body
//! is ever taken for one, wherever that text came from.

mod evaluation;
mod links;
mod spot;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::evaluation::{Computed, Evaluation, Referent, Sight};
pub use self::links::Links;
pub use self::spot::Spot;
use crate::error::{Error, Result};
use crate::object::{Object, ObjectId, drop_server_metadata};
use crate::origin::{Origin, Place};
use crate::path::FieldPath;

/// The variable that holds the live objects, by kind and name.
pub const OBJECTS: &str = "objects";
/// What a plan shows for a value that cannot be computed yet.
pub const UNKNOWN: &str = "(known after apply)";

/// The value of one field. It may hold secret inputs, so it cannot be printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Formula {
    pub at: Spot,
    /// One hole alone gives its value as it is. Anything else gives text.
    pub pieces: Vec<Piece>,
    /// A stored revision has no lines.
    #[serde(skip)]
    pub place: Option<Place>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Piece {
    Text(String),
    Hole(Hole),
}

/// An expression that reads [`OBJECTS`].
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hole {
    pub source: String,
    pub reads: Vec<Read>,
    /// What it reads of the other variables.
    pub given: Map<String, Value>,
    /// Whether there is a secret in `given`.
    pub is_secret: bool,
}

/// An object as an expression names it, and the fields after that as far as they are spelled out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    /// `KIND` or `KIND.GROUP`.
    pub kind: String,
    /// `NAME` or `NAMESPACE/NAME`.
    pub name: String,
    pub fields: Vec<String>,
}

impl Formula {
    /// As it was written, with all filled in that needs no object.
    pub fn text(&self) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Hole(hole) => format!("${{{{ {} }}}}", hole.source),
        };
        self.pieces.iter().map(text).collect()
    }

    fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Hole(hole) => Some(hole),
        })
    }

    fn reads(&self) -> impl Iterator<Item = &Read> {
        self.holes().flat_map(|hole| &hole.reads)
    }

    fn blame(&self, object: &Object, error: Error) -> Error {
        object.blame(error.at(self.place.as_ref().unwrap_or(object.place())))
    }

    /// Why it cannot stand where it does, if its field decides which object this is.
    fn check_identity(&self, origin: &Origin) -> Result<()> {
        let identifying: [&[&str]; 4] = [
            &["apiVersion"],
            &["kind"],
            &["metadata", "name"],
            &["metadata", "namespace"],
        ];
        let mut paths = identifying.map(FieldPath::of).into_iter();
        paths
            .find(|it| self.at.overlaps(it))
            .map_or(Ok(()), |path| {
                Err(Error::new(format!("`{path}` cannot come from another object"))
                .at(self.place.as_ref().unwrap_or(origin.place()))
                .hint("a plan has to name every object; use `vars`, `values` or `target` here"))
            })
    }
}

impl Read {
    /// `names` start with [`OBJECTS`].
    pub fn new(names: &[String]) -> Result<Self> {
        let [_, kind, name, fields @ ..] = names else {
            return Err(
                Error::new("this expression does not say which object it reads").hint(
                    "write objects.KIND.NAME; a name may be computed, but not from another object",
                ),
            );
        };
        Ok(Self {
            kind: kind.clone(),
            name: name.clone(),
            fields: fields.to_vec(),
        })
    }

    fn names(&self, id: &ObjectId) -> bool {
        let is_its_kind = match self.kind.split_once('.') {
            Some((kind, group)) => id.group_kind() == (group, kind),
            None => id.kind == self.kind,
        };
        is_its_kind && (self.name.split_once('/')).is_none_or(|(it, _)| it == id.namespace)
    }

    fn path(&self) -> FieldPath {
        FieldPath::of(&self.fields.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

impl fmt::Display for Read {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Object {
    /// An object whose `body` has the text of each of `formulas` in its place.
    pub fn with_formulas(mut body: Value, formulas: Vec<Formula>, origin: Origin) -> Result<Self> {
        if formulas.is_empty() {
            return Self::new(body, origin);
        }
        Error::all((formulas.iter()).filter_map(|it| it.check_identity(&origin).err()))?;

        let mut object = Self::new(without(&body, &formulas), origin)?;
        if object.id.is_namespace() || object.id.is_definition() {
            let error = Error::new(format!("a {} cannot read other objects", object.id.kind))
                .hint("it is written before them; put the value into another object");
            return Err(formulas[0].blame(&object, error));
        }
        // A Secret's `stringData` can be encoded only once it has its values.
        drop_server_metadata(&mut body);
        object.formulas = formulas.into();
        Ok(object.with_body(body))
    }

    /// None once it has been evaluated.
    pub fn formulas(&self) -> &[Formula] {
        &self.formulas
    }

    /// What its formulas came to. Empty before it has been evaluated.
    pub fn computed(&self) -> &Computed {
        &self.computed
    }

    /// Where `earlier` has a formula of the same text in the same field, that one counts. A chart
    /// may have generated some of its pieces.
    #[must_use]
    pub fn with_formulas_of(mut self, earlier: &Self) -> Self {
        let steady = |own: &Formula| {
            let shown = own.at.path().get(self.body()).and_then(Value::as_str);
            let is_back = |it: &&Formula| it.at == own.at && shown == Some(&it.text());
            let found = earlier.formulas.iter().find(is_back);
            let changed = found.filter(|it| it.text() != own.text());
            changed.unwrap_or(own).clone()
        };
        self.formulas = self.formulas.iter().map(steady).collect();
        self.with_body(self.body().clone())
    }

    /// A Secret with only the values that need no other object. `None` if none of them does.
    pub(crate) fn written_data(&self) -> Option<Self> {
        self.formulas.first()?;
        Self::new(without(self.body(), &self.formulas), self.origin.clone()).ok()
    }
}

fn without(body: &Value, formulas: &[Formula]) -> Value {
    let mut body = body.clone();
    for formula in formulas {
        formula.at.blank(&mut body);
    }
    body
}
