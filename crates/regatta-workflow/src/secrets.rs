//! The secret values that a run has come across, and all that was computed from them.

use std::cell::{Ref, RefCell};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_core::Result;
use regatta_core::mask::{Mask, Secret};
use regatta_core::object::{entries, items, text};
use regatta_source::template::{Gap, Template};
use serde_json::{Map, Value};

#[derive(Default)]
pub struct Secrets {
    known: RefCell<Vec<Secret>>,
    mask: RefCell<Mask>,
}

impl Secrets {
    pub fn add(&self, secret: Secret) {
        let mut known = self.known.borrow_mut();
        if !secret.expose().is_empty() && !known.contains(&secret) {
            self.mask.borrow_mut().add(&secret);
            known.push(secret);
        }
    }

    /// Adds the values of every Secret in `value`, both encoded and not.
    pub fn learn(&self, value: &Value) {
        if value["kind"] == "Secret" && value["apiVersion"] == "v1" {
            for (_, encoded) in entries(&value["data"]) {
                let bytes = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
                self.add(Secret::new(String::from_utf8_lossy(&bytes)));
                self.add(Secret::new(text(encoded)));
            }
            for (_, plain) in entries(&value["stringData"]) {
                self.add(Secret::new(text(plain)));
            }
            return;
        }
        let fields = entries(value).map(|(_, field)| field);
        fields.chain(items(value)).for_each(|it| self.learn(it));
    }

    /// Adds every text in `value`.
    pub fn add_all(&self, value: &Value) {
        self.add(Secret::new(text(value)));
        let fields = entries(value).map(|(_, field)| field);
        fields.chain(items(value)).for_each(|it| self.add_all(it));
    }

    pub fn mask(&self) -> Ref<'_, Mask> {
        self.mask.borrow()
    }

    pub fn hide(&self, text: &str) -> String {
        self.mask().text(text).into_owned()
    }

    /// Whether `value` may not be stored. That goes for secrets too short to be masked, too.
    pub fn are_in(&self, value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(|item| self.are_in(item)),
            Value::Object(fields) => fields.values().any(|field| self.are_in(field)),
            Value::String(_) | Value::Number(_) => {
                let text = regatta_core::path::plain(value);
                self.known.borrow().iter().any(|it| it.expose() == text) || self.mask().finds(value)
            }
            Value::Null | Value::Bool(_) => false,
        }
    }

    /// Like [`Template::attempt`]. What it computes from a secret is secret from then on.
    pub fn attempt(
        &self,
        template: &Template,
        variables: &Map<String, Value>,
    ) -> (Value, Vec<Gap>) {
        let mut known = self.known.borrow_mut();
        let before = known.len();
        let attempt = template.attempt(variables, &mut known);
        self.mask.borrow_mut().extend(&known[before..]);
        attempt
    }

    pub fn evaluate(&self, template: &Template, variables: &Map<String, Value>) -> Result<Value> {
        let (value, gaps) = self.attempt(template, variables);
        regatta_core::Error::all(gaps.into_iter().map(|gap| gap.error)).map(|()| value)
    }
}
