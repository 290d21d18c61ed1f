//! Reads the parts that Kubernetes objects share, from untyped JSON of any shape.

use serde_json::Value;

use crate::object::{group_of, items, text};

/// Reads a field as Go's decoder would: what is absent, or of another type, is the zero value.
pub(super) trait Field {
    fn text(&self) -> &str;
    fn count(&self) -> i64;
    fn is_true(&self) -> bool;
    fn items(&self) -> &[Value];
}

impl Field for Value {
    fn text(&self) -> &str {
        text(self)
    }

    /// Counts are 32 bits wide in the API. Clamping them leaves room for any arithmetic.
    fn count(&self) -> i64 {
        self.as_i64()
            .unwrap_or_default()
            .clamp(i32::MIN.into(), i32::MAX.into())
    }

    fn is_true(&self) -> bool {
        self.as_bool().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        items(self)
    }
}

/// The first of `texts` that is not empty.
pub(super) fn first_text<const N: usize>(texts: [&str; N]) -> &str {
    texts
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}

/// The API group, which is empty for the core group, and the kind.
pub(super) fn group_and_kind(object: &Value) -> (&str, &str) {
    (group_of(object["apiVersion"].text()), object["kind"].text())
}

pub(super) fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].text()
}

pub(super) fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["labels"][key].text()
}

pub(super) fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// `spec.replicas`, which defaults to one.
pub(super) fn desired_replicas(object: &Value) -> i64 {
    match &object["spec"]["replicas"] {
        Value::Null => 1,
        replicas => replicas.count(),
    }
}

pub(super) fn generation(object: &Value) -> i64 {
    object["metadata"]["generation"]
        .as_i64()
        .unwrap_or_default()
}

/// The `observedGeneration` of a status or a condition. Some controllers write it as a string.
pub(super) fn observed_generation(report: &Value) -> Option<i64> {
    let observed = &report["observedGeneration"];
    observed.as_i64().or_else(|| observed.text().parse().ok())
}

/// Whether a controller that always reports `observedGeneration` has yet to see this spec.
pub(super) fn is_unobserved(object: &Value) -> bool {
    observed_generation(&object["status"]).unwrap_or_default() < generation(object)
}

/// One entry of a `conditions` list.
#[derive(Clone, Copy, Debug)]
pub(super) struct Condition<'a>(pub &'a Value);

impl<'a> Condition<'a> {
    pub fn all(status: &'a Value) -> impl Iterator<Item = Self> {
        status["conditions"].items().iter().map(Self)
    }

    pub fn find(status: &'a Value, name: &str) -> Option<Self> {
        Self::all(status).find(|condition| condition.name() == name)
    }

    /// The condition called `name`, if it is true.
    pub fn holding(status: &'a Value, name: &str) -> Option<Self> {
        Self::find(status, name).filter(|condition| condition.is_true())
    }

    /// The condition called `name`, if it is false.
    pub fn denied(status: &'a Value, name: &str) -> Option<Self> {
        Self::find(status, name).filter(|condition| condition.is_false())
    }

    pub fn name(self) -> &'a str {
        self.0["type"].text()
    }

    pub fn reason(self) -> &'a str {
        self.0["reason"].text()
    }

    pub fn message(self) -> &'a str {
        self.0["message"].text()
    }

    /// The most telling text that the condition has.
    pub fn explanation(self) -> &'a str {
        first_text([self.message(), self.reason(), self.name()])
    }

    pub fn is_true(self) -> bool {
        self.0["status"] == true || self.0["status"].text().eq_ignore_ascii_case("true")
    }

    pub fn is_false(self) -> bool {
        self.0["status"] == false || self.0["status"].text().eq_ignore_ascii_case("false")
    }

    /// Whether it was written for an earlier spec. Zero means that the controller doesn't say.
    pub fn predates(self, generation: i64) -> bool {
        observed_generation(self.0).is_some_and(|observed| 0 < observed && observed < generation)
    }
}
