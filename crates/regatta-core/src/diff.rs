//! The differences between two values, with list items matched by their keys.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use crate::path::{FieldPath, Step};

/// The fields that identify the items of a list, in the order in which they are tried.
const KEYS: [&[&str]; 14] = [
    &["mountPath"],
    &["devicePath"],
    &["name"],
    &["containerPort", "protocol"],
    &["port", "protocol"],
    &["target"],
    &["topologyKey"],
    &["ip"],
    &["host"],
    &["path"],
    &["key"],
    &["alert"],
    &["record"],
    &["type"],
];

/// Holds raw values, secret ones too. [`crate::field`] turns it into what may be shown.
#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct Difference {
    pub path: FieldPath,
    pub edit: Edit,
}

#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Edit {
    Added(Value),
    Removed(Value),
    Changed(Value, Value),
    /// The items that both lists have, before and after.
    Reordered(Vec<Step>, Vec<Step>),
}

pub fn diff(before: &Value, after: &Value) -> Vec<Difference> {
    let mut differ = Differ::default();
    differ.compare(Some(before), Some(after));
    differ.found
}

/// The parts of `live` that `declared` speaks of.
pub fn project(live: &Value, declared: &Value) -> Value {
    match (live, declared) {
        (Value::Object(live), Value::Object(declared)) => declared
            .iter()
            .filter_map(|(key, inner)| Some((key.clone(), project(live.get(key)?, inner))))
            .collect(),
        (Value::Array(items), Value::Array(wanted)) => match key_of(items, wanted) {
            Some(key) => {
                let wanted: HashMap<_, _> =
                    wanted.iter().map(|item| (label(item, key), item)).collect();
                let declared_part = |item| Some(project(item, wanted.get(&label(item, key))?));
                items.iter().filter_map(declared_part).collect()
            }
            None => live.clone(),
        },
        _ => live.clone(),
    }
}

/// How to name each item of a list: by its key, if the list has one.
pub(crate) fn item_steps(items: &[Value]) -> Option<Vec<Step>> {
    let key = key_of(items, &[])?;
    Some(items.iter().map(|item| keyed(item, key)).collect())
}

fn key_of(before: &[Value], after: &[Value]) -> Option<&'static [&'static str]> {
    let identifies = |key: &[&str], items: &[Value]| {
        let mut seen = HashSet::new();
        let has_key = |item: &Value| item[key[0]].is_string() || item[key[0]].is_number();
        items
            .iter()
            .all(|item| has_key(item) && seen.insert(label(item, key)))
    };
    KEYS.into_iter()
        .find(|key| identifies(key, before) && identifies(key, after))
}

fn key_fields(item: &Value, key: &[&str]) -> Vec<(String, Value)> {
    let field = |&name: &&str| match item.get(name) {
        None if name == "protocol" => (name.to_owned(), "TCP".into()),
        found => (name.to_owned(), found.cloned().unwrap_or_default()),
    };
    key.iter().map(field).collect()
}

fn keyed(item: &Value, key: &[&str]) -> Step {
    Step::Keyed(key_fields(item, key))
}

fn label(item: &Value, key: &[&str]) -> String {
    Value::from_iter(key_fields(item, key)).to_string()
}

#[derive(Default)]
struct Differ {
    path: Vec<Step>,
    found: Vec<Difference>,
}

impl Differ {
    fn compare(&mut self, before: Option<&Value>, after: Option<&Value>) {
        match (before, after) {
            _ if before == after => {}
            (Some(Value::Object(before)), Some(Value::Object(after))) => self.maps(before, after),
            (Some(Value::Array(before)), Some(Value::Array(after)))
                if before.iter().chain(after).all(Value::is_object) =>
            {
                match key_of(before, after) {
                    Some(key) => self.keyed_lists(before, after, key),
                    None => self.plain_lists(before, after),
                }
            }
            (Some(before), Some(after)) => self.note(Edit::Changed(before.clone(), after.clone())),
            (Some(before), None) => self.note(Edit::Removed(before.clone())),
            (None, Some(after)) => self.note(Edit::Added(after.clone())),
            (None, None) => {}
        }
    }

    fn inside(&mut self, step: Step, before: Option<&Value>, after: Option<&Value>) {
        self.path.push(step);
        self.compare(before, after);
        self.path.pop();
    }

    fn note(&mut self, edit: Edit) {
        let path = self.path.iter().cloned().collect();
        self.found.push(Difference { path, edit });
    }

    fn maps(&mut self, before: &Map<String, Value>, after: &Map<String, Value>) {
        let mut keys: Vec<&String> = before.keys().chain(after.keys()).collect();
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            self.inside(Step::Field(key.clone()), before.get(key), after.get(key));
        }
    }

    fn keyed_lists(&mut self, before: &[Value], after: &[Value], key: &[&str]) {
        let by_label = |items: &[Value]| -> HashMap<String, usize> {
            items
                .iter()
                .enumerate()
                .map(|(at, item)| (label(item, key), at))
                .collect()
        };
        let (old, new) = (by_label(before), by_label(after));
        let (mut old_order, mut new_order) = (Vec::new(), Vec::new());
        for item in after {
            let counterpart = old.get(&label(item, key)).map(|&at| &before[at]);
            new_order.extend(counterpart.map(|_| keyed(item, key)));
            self.inside(keyed(item, key), counterpart, Some(item));
        }
        for item in before {
            if new.contains_key(&label(item, key)) {
                old_order.push(keyed(item, key));
            } else {
                self.inside(keyed(item, key), Some(item), None);
            }
        }
        if old_order != new_order {
            self.note(Edit::Reordered(old_order, new_order));
        }
    }

    /// Aligns items that have no key, so that one insertion is one difference.
    fn plain_lists(&mut self, before: &[Value], after: &[Value]) {
        let texts = |items: &[Value]| items.iter().map(Value::to_string).collect::<Vec<_>>();
        for operation in capture_diff_slices(Algorithm::Myers, &texts(before), &texts(after)) {
            let (tag, mut old, mut new) = operation.as_tag_tuple();
            if tag == DiffTag::Equal {
                continue;
            }
            loop {
                let (from, to) = (old.next(), new.next());
                let Some(index) = to.or(from) else { break };
                self.inside(
                    Step::Index(index),
                    from.map(|at| &before[at]),
                    to.map(|at| &after[at]),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn paths(before: &Value, after: &Value) -> Vec<String> {
        diff(before, after)
            .iter()
            .map(|difference| difference.path.to_string())
            .collect()
    }

    #[test]
    fn an_item_inserted_at_the_front_is_one_difference() {
        let before = json!({"env": [{"name": "B", "value": "1"}], "rules": [{"verbs": ["get"]}]});
        let after = json!({
            "env": [{"name": "A", "value": "0"}, {"name": "B", "value": "1"}],
            "rules": [{"verbs": ["list"]}, {"verbs": ["get"]}],
        });
        assert_eq!(paths(&before, &after), ["env[name=A]", "rules[0]"]);
    }

    #[test]
    fn ports_are_told_apart_by_protocol() {
        let ports =
            |target| json!([{"port": 53}, {"port": 53, "protocol": "UDP", "target": target}]);
        assert_eq!(
            paths(&ports(1), &ports(2)),
            ["[port=53,protocol=UDP].target"]
        );
    }

    #[test]
    fn a_new_order_is_a_difference() {
        let found = diff(
            &json!([{"name": "a"}, {"name": "b"}]),
            &json!([{"name": "b"}, {"name": "a"}]),
        );
        assert!(matches!(
            found[..],
            [Difference {
                edit: Edit::Reordered(..),
                ..
            }]
        ));
    }

    #[test]
    fn a_projection_leaves_out_what_others_added() {
        let live = json!({"a": 1, "x": 2, "env": [{"name": "X"}, {"name": "A", "value": "3"}]});
        let declared = json!({"a": 0, "b": 0, "env": [{"name": "A", "value": "0"}]});
        assert_eq!(
            project(&live, &declared),
            json!({"a": 1, "env": [{"name": "A", "value": "3"}]})
        );
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            (0..3).prop_map(Value::from),
            "[ab]".prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 16, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("name|port|x", inner, 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn the_diff_is_empty_exactly_when_the_values_are_equal(a in values(), b in values()) {
            prop_assert_eq!(diff(&a, &b).is_empty(), a == b);
        }
    }
}
