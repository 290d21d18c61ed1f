//! Reads the maps of a `fleet.yaml` as Fleet does, in any letter case, and tells which keys were
//! never asked for.

use std::cell::RefCell;
use std::collections::BTreeMap;

use regatta_core::origin::{Origin, Place};
use regatta_core::path::{FieldPath, Step, plain};
use regatta_core::target::Labels;
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

/// The keys that have no effect, each with the places where it was written.
pub(super) type Unused = RefCell<BTreeMap<String, Vec<Place>>>;

/// A map whose keys are taken out one by one. Those that are left when it is dropped are unused.
pub(super) struct Fields<'a> {
    entries: Map<String, Value>,
    origin: Origin,
    /// The keys that lead here, each followed by a dot.
    prefix: String,
    unused: &'a Unused,
}

struct Field {
    value: Value,
    origin: Origin,
    name: String,
}

impl Field {
    fn wrong(&self, expected: &str) -> Error {
        Error::new(format!("`{}` must be {expected}", self.name))
            .at(self.origin.place())
            .hint("check its indentation and its type")
    }

    fn text(&self) -> Result<String> {
        match &self.value {
            Value::Array(_) | Value::Object(_) => Err(self.wrong("text")),
            Value::Null => Ok(String::new()),
            value => Ok(plain(value)),
        }
    }

    fn inner(&self, step: Step, value: Value) -> Self {
        Self {
            value,
            origin: self.origin.within(&FieldPath::default().then(step)),
            name: self.name.clone(),
        }
    }

    fn items(&self) -> Result<Vec<Self>> {
        let items = self.value.as_array().ok_or_else(|| self.wrong("a list"))?;
        let item = |(at, item): (usize, &Value)| self.inner(Step::Index(at), item.clone());
        Ok(items.iter().enumerate().map(item).collect())
    }

    fn entries(&self) -> Result<Map<String, Value>> {
        (self.value.as_object().cloned()).ok_or_else(|| self.wrong("a map"))
    }

    fn fields(self, unused: &Unused) -> Result<Fields<'_>> {
        Ok(Fields {
            entries: self.entries()?,
            // A customization's keys mean what they mean at the top.
            prefix: format!("{}.", self.name).replace("targetCustomizations.", ""),
            origin: self.origin,
            unused,
        })
    }
}

impl<'a> Fields<'a> {
    pub fn new(entries: Map<String, Value>, origin: Origin, unused: &'a Unused) -> Self {
        Self {
            entries,
            origin,
            prefix: String::new(),
            unused,
        }
    }

    pub fn place(&self) -> Place {
        self.origin.place().clone()
    }

    /// The line of a key that has not been taken yet.
    pub fn place_of(&self, key: &str) -> Place {
        let written = self.spelling(key);
        let path = FieldPath::of(&[written.as_deref().unwrap_or(key)]);
        self.origin.within(&path).place().clone()
    }

    /// Counts something that was read, and can have no effect, among the unused keys.
    pub fn pass_over(&self, what: &str) {
        let mut unused = self.unused.borrow_mut();
        let places = unused.entry(format!("{}{what}", self.prefix));
        places.or_default().push(self.place());
    }

    /// `None` also for empty text, which Fleet takes as not set.
    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        let text = self.take(key).map(|field| field.text()).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub fn parsed<T>(
        &mut self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |field: Field| parse(&field.text()?).ok_or_else(|| field.wrong(expected));
        self.take(key).map(parse).transpose()
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        Ok(self.parsed(key, "true or false", |text| text.parse().ok())? == Some(true))
    }

    pub fn texts(&mut self, key: &str) -> Result<Vec<String>> {
        self.items(key)?.iter().map(Field::text).collect()
    }

    /// A map whose keys are the user's own.
    pub fn map(&mut self, key: &str) -> Result<Map<String, Value>> {
        (self.take(key)).map_or(Ok(Map::new()), |field| field.entries())
    }

    pub fn labels(&mut self, key: &str) -> Result<Labels> {
        let Some(field) = self.take(key) else {
            return Ok(Labels::new());
        };
        let label = |(key, value): (String, Value)| {
            Ok((key.clone(), field.inner(Step::Field(key), value).text()?))
        };
        field.entries()?.into_iter().map(label).collect()
    }

    pub fn section(&mut self, key: &str) -> Result<Option<Self>> {
        self.take(key)
            .map(|field| field.fields(self.unused))
            .transpose()
    }

    pub fn sections(&mut self, key: &str) -> Result<Vec<Self>> {
        let items = self.items(key)?.into_iter();
        items.map(|item| item.fields(self.unused)).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.spelling(key)
            .is_some_and(|key| !self.entries[&key].is_null())
    }

    fn items(&mut self, key: &str) -> Result<Vec<Field>> {
        self.take(key).map_or(Ok(Vec::new()), |field| field.items())
    }

    fn spelling(&self, key: &str) -> Option<String> {
        let mut keys = self.entries.keys();
        keys.find(|written| written.eq_ignore_ascii_case(key))
            .cloned()
    }

    fn take(&mut self, key: &str) -> Option<Field> {
        let written = self.spelling(key)?;
        Some(Field {
            value: self
                .entries
                .remove(&written)
                .filter(|value| !value.is_null())?,
            origin: self.origin.within(&FieldPath::of(&[&written])),
            name: format!("{}{key}", self.prefix),
        })
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        let mut unused = self.unused.borrow_mut();
        for key in self.entries.keys() {
            let places = unused.entry(format!("{}{key}", self.prefix));
            places.or_default().push(self.place_of(key));
        }
    }
}

/// Why a key of Fleet's is not needed, or what takes its place.
const REASONS: [(&str, &str); 14] = [
    (
        "correctDrift.force",
        "pass --allow-replace KIND/NAME to replace an object",
    ),
    (
        "diff.comparePatches.",
        "only fields that are removed from a named object or kind are left alone",
    ),
    (
        "helm.atomic",
        "set `rollout.onFailure: rollback` in regatta.yaml",
    ),
    (
        "helm.disableDependencyUpdate",
        "only missing dependencies are fetched",
    ),
    (
        "helm.force",
        "pass --allow-replace KIND/NAME to replace an object",
    ),
    ("helm.maxHistory", "Regatta keeps its own revisions"),
    (
        "helm.takeOwnership",
        "pass --take-over to take objects from another owner",
    ),
    ("helm.waitForJobs", "Jobs are always awaited"),
    ("ignore", "write `health` rules in regatta.yaml"),
    ("imageScan", "Regatta does not write to a repository"),
    (
        "keepResources",
        "a bundle that is removed stays until it is destroyed",
    ),
    (
        "rolloutStrategy.maxUnavailablePartitions",
        "a failed partition stops the rollout",
    ),
    ("serviceAccount", "the kubeconfig's user makes the changes"),
    ("targetRestrictions", "use `overrideTargets`"),
];

/// One note for each key, however many files have it.
pub(super) fn notes(unused: Unused) -> impl Iterator<Item = String> {
    unused.into_inner().into_iter().filter_map(|(key, places)| {
        let is_for_it =
            |(start, _): &&(&str, &str)| key.to_lowercase().starts_with(&start.to_lowercase());
        let reason = REASONS
            .iter()
            .find(is_for_it)
            .map(|(_, reason)| format!("; {reason}"));
        let more = (places.len() > 1).then(|| format!(" and {} more", places.len() - 1));
        Some(format!(
            "{}{}: `{key}` has no effect here{}",
            places.first()?,
            more.unwrap_or_default(),
            reason.unwrap_or_default()
        ))
    })
}
