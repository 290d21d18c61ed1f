//! Rules that leave a field to someone else.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::object::ObjectId;
use crate::path::{FieldPath, Step};

/// `KIND:PATH`, `KIND/NAME:PATH` or `KIND/NAMESPACE/NAME:PATH`. A `*` stands for any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Ignore {
    kind: String,
    /// None, the name, or the namespace and the name.
    names: Vec<String>,
    path: FieldPath,
}

impl Ignore {
    pub fn covers(&self, id: &ObjectId) -> bool {
        let mut names = self.names.iter().rev().zip([&id.name, &id.namespace]);
        (self.kind == "*" || self.kind.eq_ignore_ascii_case(&id.kind))
            && names.all(|(wanted, found)| wanted == "*" || wanted == found)
    }

    /// The path in an object that the rule covers. A Secret's `stringData` is part of its `data`.
    pub fn path_in(&self, id: &ObjectId) -> FieldPath {
        if !(id.is_secret() && self.path.starts_with(&["stringData"])) {
            return self.path.clone();
        }
        let key = self.path.steps()[1..].iter().cloned();
        [Step::Field("data".to_owned())]
            .into_iter()
            .chain(key)
            .collect()
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (object, path) = text
            .split_once(':')
            .filter(|(object, _)| !object.is_empty())
            .ok_or("write KIND:PATH, such as Deployment:spec.replicas")?;
        let mut parts = object.splitn(3, '/').map(str::to_owned);
        Ok(Self {
            kind: parts.next().unwrap_or_default(),
            names: parts.collect(),
            path: path.parse()?,
        })
    }
}

impl fmt::Display for Ignore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        for name in &self.names {
            write!(f, "/{name}")?;
        }
        write!(f, ":{}", self.path)
    }
}

impl TryFrom<String> for Ignore {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Ignore> for String {
    fn from(rule: Ignore) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_a_kind_or_one_object() {
        let id = ObjectId::new("apps", "Deployment", "shop", "web");
        let covers = |text: &str| text.parse::<Ignore>().unwrap().covers(&id);
        assert!(
            covers("deployment:spec.replicas") && covers("Deployment/web:spec") && covers("*:a")
        );
        assert!(!covers("Deployment/db:spec.replicas") && !covers("Service:spec"));
    }

    #[test]
    fn a_stored_rule_reads_back_the_same() {
        for text in [
            "Job:/metadata/labels/a.b~1c",
            "*:spec.containers[name=web].env[*].value",
        ] {
            let rule: Ignore = text.parse().unwrap();
            assert_eq!(rule.to_string().parse::<Ignore>().unwrap(), rule);
        }
    }
}
