//! Paths to fields: how people and servers write them, and what they point at.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A key. On a list, it picks the item of that `name`, or at that position.
    Field(String),
    Index(usize),
    /// The list item that has all of these fields.
    Keyed(Vec<(String, Value)>),
    /// Every key or item.
    Any,
}

impl Step {
    /// Where this step leads in a list.
    pub fn position(&self, items: &[Value]) -> Option<usize> {
        match self {
            Self::Index(index) => Some(*index).filter(|index| *index < items.len()),
            Self::Field(name) => items
                .iter()
                .position(|item| item["name"] == name.as_str())
                .or_else(|| Self::Index(name.parse().ok()?).position(items)),
            Self::Keyed(keys) => items.iter().position(|item| has_keys(item, keys)),
            Self::Any => None,
        }
    }

    pub fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match (self, value) {
            (Self::Field(name), Value::Object(fields)) => fields.get(name),
            (_, Value::Array(items)) => items.get(self.position(items)?),
            _ => None,
        }
    }

    fn get_mut<'a>(&self, value: &'a mut Value) -> Option<&'a mut Value> {
        match (self, value) {
            (Self::Field(name), Value::Object(fields)) => fields.get_mut(name),
            (_, Value::Array(items)) => self.position(items).map(|at| &mut items[at]),
            _ => None,
        }
    }
}

/// Whether a list item has these key fields. A port's `protocol` is part of its key, and
/// manifests leave it out when it is TCP.
pub fn has_keys(item: &Value, keys: &[(String, Value)]) -> bool {
    keys.iter().all(|(key, wanted)| match item.get(key) {
        Some(found) => found == wanted,
        None => key == "protocol" && wanted == "TCP",
    })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldPath(Vec<Step>);

impl FieldPath {
    pub fn of(fields: &[&str]) -> Self {
        fields
            .iter()
            .map(|&name| Step::Field(name.to_owned()))
            .collect()
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    #[must_use]
    pub fn then(&self, step: Step) -> Self {
        self.0.iter().cloned().chain([step]).collect()
    }

    #[must_use]
    pub fn field(&self, name: &str) -> Self {
        self.then(Step::Field(name.to_owned()))
    }

    /// Each step, with the path that leads up to it.
    pub fn walk(&self) -> impl Iterator<Item = (Self, &Step)> {
        let steps = self.0.iter().enumerate();
        steps.map(|(at, step)| (Self(self.0[..at].to_vec()), step))
    }

    #[must_use]
    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    pub fn starts_with(&self, fields: &[&str]) -> bool {
        self.0.len() >= fields.len()
            && (self.0.iter().zip(fields))
                .all(|(step, field)| matches!(step, Step::Field(name) if name == field))
    }

    pub fn last_field(&self) -> Option<&str> {
        match self.0.last()? {
            Step::Field(name) => Some(name),
            _ => None,
        }
    }

    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| step.get(value))
    }

    pub fn get_mut<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0
            .iter()
            .try_fold(root, |value, step| step.get_mut(value))
    }

    /// Sets the value, and makes the maps on the way. Does nothing if a list on the way is missing.
    pub fn set(&self, root: &mut Value, new: Value) {
        let mut rest = self.0.as_slice();
        let mut value = root;
        while let Some((step, tail)) = rest.split_first() {
            if (step.get(value)).is_none_or(|it| it.is_null() && !tail.is_empty()) {
                let nested = tail.iter().try_rfold(new, |inner, step| match step {
                    Step::Field(name) => Some(Value::from_iter([(name.clone(), inner)])),
                    _ => None,
                });
                match (step, value, nested) {
                    (Step::Field(name), Value::Object(fields), Some(nested)) => {
                        fields.insert(name.clone(), nested);
                    }
                    (_, Value::Array(items), Some(nested)) if tail.is_empty() => items.push(nested),
                    _ => {}
                }
                return;
            }
            let Some(inner) = step.get_mut(value) else {
                return;
            };
            (value, rest) = (inner, tail);
        }
        *value = new;
    }

    pub fn remove(&self, root: &mut Value) -> Option<Value> {
        let (last, parents) = self.0.split_last()?;
        match (
            last,
            parents
                .iter()
                .try_fold(root, |value, step| step.get_mut(value))?,
        ) {
            (Step::Field(name), Value::Object(fields)) => fields.remove(name),
            (_, Value::Array(items)) => last.position(items).map(|at| items.remove(at)),
            _ => None,
        }
    }

    /// The longest start of this path that exists in `root`, by plain keys and positions.
    #[must_use]
    pub fn written_in(&self, root: &Value) -> Self {
        let (mut found, mut value, mut rest) = (Vec::new(), root, self.0.as_slice());
        while let Some((step, inner, tail)) = descend(rest, value) {
            found.push(
                match value.as_array().and_then(|items| step.position(items)) {
                    Some(index) => Step::Index(index),
                    None => step,
                },
            );
            (value, rest) = (inner, tail);
        }
        Self(found)
    }

    /// Every path in `root` that this one matches. List items are named where they have a name,
    /// so a result also fits another copy of the object whose items stand in another order.
    pub fn matches(&self, root: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        expand(&self.0, root, &Self::default(), &mut found);
        found
    }
}

/// Takes the first step. `annotations.example.com/key` is one key that reads as three steps, so
/// fields are joined again until they name something.
fn descend<'s, 'v>(steps: &'s [Step], value: &'v Value) -> Option<(Step, &'v Value, &'s [Step])> {
    let (first, mut rest) = steps.split_first()?;
    let mut step = first.clone();
    loop {
        if let Some(inner) = step.get(value) {
            return Some((step, inner, rest));
        }
        let (Step::Field(name), [Step::Field(next), tail @ ..]) = (&step, rest) else {
            return None;
        };
        (step, rest) = (Step::Field(format!("{name}.{next}")), tail);
    }
}

fn expand(steps: &[Step], value: &Value, here: &FieldPath, found: &mut Vec<FieldPath>) {
    match (steps, value) {
        ([], _) => found.push(here.clone()),
        ([Step::Any, rest @ ..], Value::Object(fields)) => {
            for (name, inner) in fields {
                expand(rest, inner, &here.field(name), found);
            }
        }
        ([Step::Any, rest @ ..], Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                let step = match item.get("name") {
                    Some(name) => Step::Keyed(vec![("name".to_owned(), name.clone())]),
                    None => Step::Index(index),
                };
                expand(rest, item, &here.then(step), found);
            }
        }
        _ => {
            if let Some((step, inner, rest)) = descend(steps, value) {
                expand(rest, inner, &here.then(step), found);
            }
        }
    }
}

impl FromIterator<Step> for FieldPath {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

/// Reads `spec.containers[name=web].ports[0]`, `labels["a.b"]`, `items[*]`, or a JSON pointer.
impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = |word: &str| match word {
            "" => Err(format!("`{text}` has an empty field name")),
            "*" => Ok(Step::Any),
            _ => Ok(Step::Field(word.to_owned())),
        };
        if let Some(pointer) = text.strip_prefix('/') {
            let unescape = |part: &str| part.replace("~1", "/").replace("~0", "~");
            return pointer
                .split('/')
                .map(|part| word(&unescape(part)))
                .collect();
        }
        let mut steps = Vec::new();
        let mut rest = text;
        while !rest.is_empty() || steps.is_empty() {
            if let Some(opened) = rest.strip_prefix('[') {
                let (step, tail) = if let Some(read) = quoted(opened).or_else(|| keyed(opened)) {
                    read
                } else {
                    let (inside, tail) = opened
                        .split_once(']')
                        .ok_or_else(|| format!("`{text}` has an unclosed `[`"))?;
                    (bracketed(inside).map_or_else(|| word(inside), Ok)?, tail)
                };
                steps.push(step);
                rest = tail;
            } else {
                let field = rest.strip_prefix('.').unwrap_or(rest);
                let (name, tail) = field.split_at(field.find(['.', '[']).unwrap_or(field.len()));
                steps.push(word(name)?);
                rest = tail;
            }
        }
        Ok(Self(steps))
    }
}

fn bracketed(inside: &str) -> Option<Step> {
    if inside.starts_with(['"', '\'']) {
        return Some(Step::Field(inside.trim_matches(['"', '\'']).to_owned()));
    }
    inside.parse().ok().map(Step::Index)
}

/// The text in double quotes that `text` starts with, and what follows it.
fn in_quotes(text: &str) -> Option<(String, &str)> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let found = text.starts_with('"').then(|| stream.next())??.ok()?;
    Some((found, &text[stream.byte_offset()..]))
}

/// `"NAME"]`, and what follows it.
fn quoted(opened: &str) -> Option<(Step, &str)> {
    let (name, rest) = in_quotes(opened)?;
    Some((Step::Field(name), rest.strip_prefix(']')?))
}

/// `KEY=VALUE,KEY=VALUE]`, and what follows it.
fn keyed(mut rest: &str) -> Option<(Step, &str)> {
    let mut keys = Vec::new();
    loop {
        let (key, written) = rest.split_once('=')?;
        if key.contains([',', ']']) || key.starts_with(['"', '\'']) {
            return None;
        }
        let (value, after) = if let Some((text, after)) = in_quotes(written) {
            (text.into(), after)
        } else {
            let (word, after) = written.split_at(written.find([',', ']'])?);
            (bare(word), after)
        };
        keys.push((key.to_owned(), value));
        match after.strip_prefix(',') {
            Some(more) => rest = more,
            None => return Some((Step::Keyed(keys), after.strip_prefix(']')?)),
        }
    }
}

/// What a key's value means without quotes.
fn bare(word: &str) -> Value {
    let typed = serde_json::from_str::<Value>(word).ok();
    let is_exact = |it: &Value| !it.is_string() && plain(it) == word;
    typed.filter(is_exact).unwrap_or_else(|| word.into())
}

/// It reads back as the same path, since rules to ignore are stored so.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name)
                    if name.contains(['.', '[', ' '])
                        || ["", "*"].contains(&name.as_str())
                        || (at == 0 && name.starts_with('/')) =>
                {
                    write!(f, "[{}]", Value::from(name.as_str()))?;
                }
                Step::Field(name) if at == 0 => f.write_str(name)?,
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Any => f.write_str("[*]")?,
                Step::Keyed(keys) => {
                    let pair = |(key, value): &(String, Value)| match plain(value) {
                        word if word.contains([',', ']', '"']) || bare(&word) != *value => {
                            format!("{key}={value}")
                        }
                        word => format!("{key}={word}"),
                    };
                    write!(
                        f,
                        "[{}]",
                        keys.iter().map(pair).collect::<Vec<_>>().join(",")
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// A value as text, with no quotes around a string.
pub fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod() -> Value {
        json!({
            "metadata": {"annotations": {"example.com/a": "1"}},
            "containers": [
                {"name": "web", "image": "w", "ports": [{"port": 80}]},
                {"name": "log", "image": "l"},
            ],
        })
    }

    fn found(path: &str) -> Vec<Value> {
        let pod = pod();
        let paths = path.parse::<FieldPath>().unwrap().matches(&pod);
        paths
            .iter()
            .map(|path| path.get(&pod).unwrap().clone())
            .collect()
    }

    #[test]
    fn every_spelling_of_a_list_item_finds_it() {
        for path in [
            "containers[1].image",
            ".containers[name=log].image",
            r#"containers[name="log"].image"#,
            "containers[log].image",
            "containers.log.image",
            "/containers/1/image",
        ] {
            assert_eq!(found(path), ["l"], "{path}");
        }
        assert_eq!(found("containers[*].image"), ["w", "l"]);
        assert_eq!(
            found(r#"containers[0].ports[port=80,protocol="TCP"].port"#),
            [80]
        );
    }

    #[test]
    fn a_key_with_dots_is_found_with_or_without_quotes() {
        for path in [
            r#"metadata.annotations["example.com/a"]"#,
            "metadata.annotations[example.com/a]",
            "metadata.annotations.example.com/a",
            "/metadata/annotations/example.com~1a",
        ] {
            assert_eq!(found(path), ["1"], "{path}");
        }
    }

    #[test]
    fn malformed_paths_are_refused() {
        for path in ["", ".", "a..b", "a[0", "a[]", "a."] {
            assert!(path.parse::<FieldPath>().is_err(), "{path}");
        }
    }

    #[test]
    fn set_makes_maps_but_not_lists() {
        let mut value = json!({"a": null});
        FieldPath::of(&["a", "b", "c"]).set(&mut value, json!(1));
        "x[0].y"
            .parse::<FieldPath>()
            .unwrap()
            .set(&mut value, json!(2));
        assert_eq!(value, json!({"a": {"b": {"c": 1}}}));
    }

    #[test]
    fn a_path_is_followed_as_far_as_it_was_written() {
        let path: FieldPath = "containers[name=log].resources.limits".parse().unwrap();
        assert_eq!(path.written_in(&pod()).to_string(), "containers[1]");
    }

    #[test]
    fn set_replaces_an_item_that_is_null() {
        let mut value = json!([null, 2]);
        FieldPath::default()
            .then(Step::Index(0))
            .set(&mut value, json!(1));
        assert_eq!(value, json!([1, 2]));
    }
}
