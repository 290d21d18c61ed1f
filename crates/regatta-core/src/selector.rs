//! Picks targets by their labels, in the syntax of a Kubernetes label selector.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::Deserialize;

use crate::target::{Labels, Target};

const FORMS: &str = "write requirements such as env=prod, tier!=edge, region in (eu, us), \
    gpu or !gpu, with commas between them";

/// All of its requirements must hold, so the default one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq)]
pub enum Requirement {
    In(String, BTreeSet<String>),
    /// Also holds where the key is missing.
    NotIn(String, BTreeSet<String>),
    Exists(String),
    Missing(String),
    /// One of these targets, whatever their labels.
    Named(BTreeSet<String>),
}

impl Selector {
    pub fn matches_labels(&self, labels: &Labels) -> bool {
        self.0
            .iter()
            .all(|rule| rule.holds(None, |key| labels.get(key).into_iter().collect()))
    }

    /// Unless a target has labels with these keys, `name` is its name and `group` each of its groups.
    pub fn matches(&self, target: &Target) -> bool {
        let values = |key: &str| match (target.labels.get(key), key) {
            (Some(value), _) => vec![value],
            (None, "name") => vec![&target.name],
            (None, "group") => target.groups.iter().collect(),
            (None, _) => Vec::new(),
        };
        self.0
            .iter()
            .all(|rule| rule.holds(Some(&target.name), values))
    }
}

impl Requirement {
    fn holds<'a>(&self, name: Option<&str>, values: impl Fn(&str) -> Vec<&'a String>) -> bool {
        let is_in = |key, set: &BTreeSet<String>| values(key).iter().any(|it| set.contains(*it));
        match self {
            Self::In(key, set) => is_in(key, set),
            Self::NotIn(key, set) => !is_in(key, set),
            Self::Exists(key) => !values(key).is_empty(),
            Self::Missing(key) => values(key).is_empty(),
            Self::Named(names) => name.is_some_and(|name| names.contains(name)),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let key = |text| word(text).filter(|key| !key.is_empty());
        if let Some((start, list)) = text.split_once('(') {
            let values = list.trim_end().strip_suffix(')')?.split(',').map(word);
            let values = values.collect::<Option<_>>()?;
            return match start.split_whitespace().collect::<Vec<_>>()[..] {
                [name, "in"] => Some(Self::In(key(name)?, values)),
                [name, "notin"] => Some(Self::NotIn(key(name)?, values)),
                _ => None,
            };
        }
        if let Some((name, value)) = text.split_once("!=") {
            Some(Self::NotIn(key(name)?, [word(value)?].into()))
        } else if let Some((name, value)) = text.split_once("==").or(text.split_once('=')) {
            Some(Self::In(key(name)?, [word(value)?].into()))
        } else if let Some(name) = text.trim_start().strip_prefix('!') {
            key(name).map(Self::Missing)
        } else {
            key(text).map(Self::Exists)
        }
    }
}

/// Wider than Kubernetes allows, since the name of a context may be a value.
fn word(text: &str) -> Option<String> {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_./:@".contains(c);
    Some(text.trim().to_owned()).filter(|word| word.chars().all(is_allowed))
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self(requirements.into_iter().collect())
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut is_in_a_list = false;
        let parts = text.split(|character| {
            is_in_a_list = character == '(' || (is_in_a_list && character != ')');
            character == ',' && !is_in_a_list
        });
        let parse = |part: &str| {
            Requirement::parse(part).ok_or_else(|| format!("`{text}` is no selector; {FORMS}"))
        };
        parts.map(parse).collect()
    }
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Access;

    fn matches(selector: &str) -> bool {
        let mut target = Target::new("eu-1", Access::Imaginary);
        target.labels = [("env", "prod"), ("example.com/tier", "edge")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into();
        target.groups = ["europe", "paying"].map(str::to_owned).into();
        selector.parse::<Selector>().unwrap().matches(&target)
    }

    #[test]
    fn every_requirement_has_to_hold() {
        assert!(matches(
            "env in (staging, prod), example.com/tier==edge,!gpu"
        ));
        assert!(!matches("env in (staging, prod), gpu"));
        assert!(!matches("env notin (prod)"));
    }

    #[test]
    fn a_missing_label_differs_from_every_value() {
        assert!(matches("region!=eu") && matches("region notin (eu,us)"));
        assert!(!matches("region="));
    }

    #[test]
    fn a_target_can_be_picked_by_its_name_and_by_any_of_its_groups() {
        assert!(matches("name=eu-1") && matches("group=europe,group=paying"));
        assert!(!matches("group!=paying"));
    }

    #[test]
    fn what_is_no_selector_is_refused_rather_than_matching_everything() {
        for text in [
            "",
            " ",
            "env=prod,",
            "env: prod",
            "env in prod",
            "a=b=c",
            "a in (b",
            "=b",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
