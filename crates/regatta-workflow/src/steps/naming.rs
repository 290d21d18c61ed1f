//! How steps name the objects that they work on: by kind and name, or by labels.

use std::fmt;

use regatta_core::error::Category;
use regatta_core::objects::{Reference, Scope};
use regatta_core::selector::Selector;
use regatta_core::{Error, Result};
use regatta_source::project::{Text, Texts};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Context, is_computed};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sort {
    /// Such as `v1` or `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Default: that of the target's context, and for `list` all.
    pub namespace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Named {
    #[serde(flatten)]
    pub sort: Sort,
    /// The name of the object.
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Labels {
    Selector(String),
    Map(Texts),
}

impl Sort {
    pub fn scope(&self) -> Scope {
        Scope {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespace: self.namespace.clone(),
        }
    }

    pub fn named(&self, name: &str) -> Named {
        Named {
            sort: self.clone(),
            name: name.to_owned(),
        }
    }

    /// Such as "Job objects in shop with app=web".
    pub fn several(&self, labels: Option<&Labels>) -> String {
        let namespace = self.namespace.iter().map(|name| format!(" in {name}"));
        let labels = labels.map(|labels| format!(" with {labels}"));
        format!("{} objects", self.kind) + &namespace.chain(labels).collect::<String>()
    }
}

impl Named {
    pub fn reference(&self) -> Reference {
        Reference {
            scope: self.sort.scope(),
            name: self.name.clone(),
        }
    }

    pub async fn read(&self, context: &Context<'_>) -> Result<Option<Value>> {
        let found = context.objects().await?.read(&self.reference()).await?;
        Ok(found.inspect(|object| context.hide_secrets_in(object)))
    }

    pub fn absence(&self) -> Error {
        Error::new(format!("there is no {self}"))
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sort.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.sort.kind, self.name),
            None => write!(f, "{} {}", self.sort.kind, self.name),
        }
    }
}

impl Labels {
    /// Never blank, and never with a blank value: either is more likely an expression that gave
    /// nothing than a wish for everything.
    pub fn selector(&self) -> Result<String> {
        self.checked(Category::Unset)
    }

    /// `blank` is the category of an error about something empty.
    fn checked(&self, blank: Category) -> Result<String> {
        let selector = self.to_string();
        let packed: String = selector.split_whitespace().collect();
        if packed.is_empty() {
            return Err(
                Error::of(blank, "`labels` is empty, which would match every object")
                    .hint("name at least one label"),
            );
        }
        let gaps = ["=,", "(,", ",,", ",)", "()"];
        if packed.ends_with('=') || gaps.iter().any(|gap| packed.contains(gap)) {
            return Err(
                Error::of(blank, format!("a value is empty in `{selector}`"))
                    .hint("give each label a value"),
            );
        }
        if let Self::Map(labels) = self {
            // Anything else could be read as a part of the selector.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
            let mut words = labels.iter().flat_map(|(key, Text(value))| [key, value]);
            if let Some(word) = words.find(|word| !word.chars().all(is_plain)) {
                return Err(Error::new(format!("`{word}` cannot be part of a label"))
                    .hint("use letters, digits, dashes, dots and underscores"));
            }
        }
        selector.parse::<Selector>().map_err(Error::new)?;
        Ok(selector)
    }

    /// As far as it is known before anything runs.
    pub fn check(&self) -> Result<()> {
        if is_computed(&self.to_string()) {
            return Ok(());
        }
        self.checked(Category::Failed).map(drop)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Selector(selector) => f.write_str(selector),
            Self::Map(labels) => {
                let pair = |(key, Text(value)): (&String, &Text)| format!("{key}={value}");
                f.write_str(&labels.iter().map(pair).collect::<Vec<_>>().join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selector(labels: Value) -> Result<String> {
        serde_json::from_value::<Labels>(labels).unwrap().selector()
    }

    #[test]
    fn a_map_and_a_selector_mean_the_same() {
        assert_eq!(
            selector(json!({"a": "1", "b/c": "2"})),
            Ok("a=1,b/c=2".into())
        );
        assert_eq!(
            selector(json!("a in (1, 2),!b")),
            Ok("a in (1, 2),!b".into())
        );
    }

    #[test]
    fn nothing_blank_becomes_a_selector() {
        for blank in ["", " ", ",", "a!=", "a= ,b", "a notin ()", "a notin (1,)"] {
            assert!(selector(blank.into()).is_err(), "{blank}");
        }
        for map in [
            json!({}),
            json!({"a": ""}),
            json!({"a!": "1"}),
            json!({"a": "1,b"}),
        ] {
            assert!(selector(map.clone()).is_err(), "{map}");
        }
    }
}
