//! Finds the values that have left a release's Secrets, and are still in its other objects.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Mask, Secret, any_text};
use crate::desired::Desired;

impl Mask {
    /// What it hides in the objects of `desired`, and [`Mask::of`] them alone would not.
    pub fn lingering_in(&self, desired: &Desired) -> Vec<Secret> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let present = Self::of(desired);
        let former = Self {
            values: self.values.difference(&present.values).cloned().collect(),
            ..Self::default()
        };
        if former.values.is_empty() {
            return Vec::new();
        }
        let mut found = BTreeSet::new();
        for object in desired.objects.iter().chain(&desired.hooks) {
            any_text(object.body(), &mut |text| {
                let spans = former.spans(text).into_iter();
                found.extend(spans.map(|span| text[span].to_owned()));
                false
            });
        }
        if found.is_empty() {
            return Vec::new();
        }
        // A later revision may copy the value in another spelling than the one that was found.
        let spellings: Value = found.iter().map(String::as_str).collect();
        let originals = (self.originals.difference(&present.originals))
            .filter(|original| Secret::new(*original).is_in([&spellings]));
        found.extend(originals.cloned());
        found.into_iter().map(Secret::new).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::desired::tests::desired;
    use crate::mask::Secret;
    use crate::mask::tests::mask;
    use crate::object::tests::object;

    #[test]
    fn only_a_former_value_that_is_still_declared_lingers() {
        let known = mask(&json!({"a": "first-sesame", "b": "second-sesame", "c": "gone-sesame"}));
        let urls = json!({"old": "pg://me:first-sesame@db", "new": "pg://me:second-sesame@db"});
        let now = desired(vec![
            object(
                "v1",
                "Secret",
                "db",
                json!({"stringData": {"a": "second-sesame"}}),
            ),
            object("v1", "ConfigMap", "urls", json!({"data": urls})),
        ]);
        let found = known.lingering_in(&now);
        assert_eq!(
            found.iter().map(Secret::expose).collect::<Vec<_>>(),
            ["first-sesame"]
        );
    }

    #[test]
    fn a_value_that_lingers_in_another_spelling_is_kept_as_it_was() {
        let known = mask(&json!({"a": "first/sesame"}));
        let urls = json!({"data": {"old": "pg://me:first%2Fsesame@db"}});
        let now = desired(vec![object("v1", "ConfigMap", "urls", urls)]);
        let found = known.lingering_in(&now);
        assert!(found.contains(&Secret::new("first/sesame")));
    }
}
