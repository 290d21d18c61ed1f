//! The secret values that a run has come across, and all that was computed from them.

use std::cell::{Ref, RefCell};
use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_core::Result;
use regatta_core::mask::{Mask, Secret};
use regatta_core::object::{LAST_APPLIED, entries, items, text};
use regatta_source::template::{Gap, Template};
use serde_json::{Map, Value};

#[derive(Default)]
pub struct Secrets {
    known: RefCell<Vec<Secret>>,
    /// The same, to look one up: a list of Secrets brings thousands.
    texts: RefCell<HashSet<String>>,
    mask: RefCell<Mask>,
}

impl Secrets {
    pub fn add(&self, secret: Secret) {
        let text = secret.expose();
        if !text.is_empty() && self.texts.borrow_mut().insert(text.to_owned()) {
            self.mask.borrow_mut().add(&secret);
            self.known.borrow_mut().push(secret);
        }
    }

    /// Adds the values of every Secret in `value`, both encoded and not. Gives whether there is one.
    pub fn learn(&self, value: &Value) -> bool {
        if value["kind"] == "Secret" && value["apiVersion"] == "v1" {
            for (_, encoded) in entries(&value["data"]) {
                let bytes = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
                self.add(Secret::new(String::from_utf8_lossy(&bytes)));
                self.add(Secret::new(text(encoded)));
            }
            // `kubectl apply` keeps all of the values there too.
            let copy = &value["metadata"]["annotations"][LAST_APPLIED];
            for plain in entries(&value["stringData"])
                .map(|(_, it)| it)
                .chain([copy])
            {
                self.add(Secret::new(text(plain)));
            }
            return true;
        }
        let fields = entries(value).map(|(_, field)| field);
        (fields.chain(items(value))).fold(false, |found, it| self.learn(it) | found)
    }

    /// It only grows.
    pub fn count(&self) -> usize {
        self.known.borrow().len()
    }

    pub fn mask(&self) -> Ref<'_, Mask> {
        self.mask.borrow()
    }

    pub fn hide(&self, text: &str) -> String {
        self.mask().text(text).into_owned()
    }

    /// Whether `value` is one of them, however short. Most values such as `2` are so by chance.
    pub fn include(&self, value: &Value) -> bool {
        let text = regatta_core::path::plain(value);
        self.texts.borrow().contains(&text)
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
        for computed in &known[before..] {
            self.texts.borrow_mut().insert(computed.expose().to_owned());
            self.mask.borrow_mut().add(computed);
        }
        attempt
    }

    pub fn evaluate(&self, template: &Template, variables: &Map<String, Value>) -> Result<Value> {
        let (value, gaps) = self.attempt(template, variables);
        regatta_core::Error::all(gaps.into_iter().map(|gap| gap.error)).map(|()| value)
    }
}
