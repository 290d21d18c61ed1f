//! Looks up Warning events by the object that they are about.

use std::cell::OnceCell;
use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::health::object::Field;

pub(super) struct Events<'a> {
    all: &'a [&'a Value],
    /// By UID, since a `StatefulSet`'s new pod has the name of the one it replaced. Most calls look
    /// up nothing, so it is built on demand.
    by_object: OnceCell<HashMap<&'a str, Vec<Event<'a>>>>,
}

impl<'a> Events<'a> {
    pub fn new(all: &'a [&'a Value]) -> Self {
        Self {
            all,
            by_object: OnceCell::new(),
        }
    }

    pub fn about(&self, object: &Value) -> impl Iterator<Item = Event<'a>> {
        let by_object = self.by_object.get_or_init(|| {
            let mut by_object: HashMap<_, Vec<_>> = HashMap::new();
            for &event in self.all {
                if let Some(uid) = event["involvedObject"]["uid"].as_str() {
                    by_object.entry(uid).or_default().push(Event(event));
                }
            }
            by_object
        });
        by_object
            .get(object["metadata"]["uid"].text())
            .into_iter()
            .flatten()
            .copied()
    }

    pub fn latest(&self, object: &Value, wanted: impl Fn(Event) -> bool) -> Option<Event<'a>> {
        self.about(object)
            .filter(|&event| wanted(event))
            .max_by_key(|event| (event.time(), event.message()))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Event<'a>(&'a Value);

impl<'a> Event<'a> {
    pub fn reason(self) -> &'a str {
        self.0["reason"].text()
    }

    pub fn message(self) -> &'a str {
        self.0["message"]
            .text()
            .trim_start_matches("(combined from similar events): ")
    }

    /// The container that it is about, from a path such as `spec.containers{web}`.
    pub fn container(self) -> &'a str {
        let path = self.0["involvedObject"]["fieldPath"].text();
        path.split_once('{')
            .map_or("", |(_, name)| name.trim_end_matches('}'))
    }

    pub fn occurrences(self) -> i64 {
        self.0["count"]
            .count()
            .max(self.0["series"]["count"].count())
            .max(1)
    }

    /// When it last happened. Which field says so depends on the API that recorded it.
    pub fn time(self) -> Option<Timestamp> {
        [
            &self.0["series"]["lastObservedTime"],
            &self.0["lastTimestamp"],
            &self.0["eventTime"],
        ]
        .into_iter()
        .find_map(time)
    }

    /// False if either time is unknown.
    pub fn is_before(self, moment: &Value) -> bool {
        self.time()
            .zip(time(moment))
            .is_some_and(|(happened, moment)| happened < moment)
    }
}

pub(super) fn time(field: &Value) -> Option<Timestamp> {
    field.as_str()?.parse().ok()
}
