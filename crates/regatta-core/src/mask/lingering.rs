//! Finds the values that have left a release's Secrets, and are still in its other objects.

use std::collections::BTreeSet;

use super::{Mask, Secret, any_text};
use crate::desired::Desired;

impl Mask {
    /// What it hides in the objects of `desired`, and [`Mask::of`] them alone would not.
    pub fn lingering_in(&self, desired: &Desired) -> Vec<Secret> {
        if self.values.is_empty() {
            return Vec::new();
        }
        let present = Self::of(desired).values;
        let former = Self {
            values: self.values.difference(&present).cloned().collect(),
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
}
