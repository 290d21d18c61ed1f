//! Turns raw differences into the rows of a plan: short names, masked values, changed lines.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{Algorithm, ChangeTag, capture_diff_slices, group_diff_ops};

use crate::diff::{Difference, Edit, item_steps};
use crate::mask::{HIDDEN, Mask};
use crate::object::{Object, items};
use crate::path::{FieldPath, Step, plain};
use crate::pod;
use crate::reference::UNKNOWN;

/// A list that is longer than this, written out, shows as lines.
const LONGEST_LIST: usize = 60;
/// A text that is longer than this shows as lines.
const LONGEST_TEXT: usize = 100;

/// One changed field, safe to show and to save.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The whole path, as `--ignore` takes it.
    pub path: String,
    /// What a person calls it, such as `env.LOG_LEVEL`.
    pub label: String,
    #[serde(flatten)]
    pub shown: Shown,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    /// Its new value comes from another object, and is known only after that one's change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unknown: bool,
}

impl Field {
    pub fn is_new_image(&self) -> bool {
        self.path.rsplit('.').next() == Some("image") && matches!(self.shown, Shown::Changed { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum Shown {
    Added {
        after: Value,
    },
    Removed {
        before: Value,
    },
    Changed {
        before: Value,
        after: Value,
    },
    /// A secret value changed.
    Hidden,
    Reordered {
        before: Vec<String>,
        after: Vec<String>,
    },
    /// A long text, as its changed lines and their neighbours.
    Lines {
        lines: Vec<Line>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Line {
    Same(String),
    Added(String),
    Removed(String),
    /// Unchanged lines that are left out.
    Gap,
}

/// The live value was not the release's doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// The field manager that set it. None is recorded for a removal.
    pub by: Option<String>,
}

/// The rows for one difference in `object`.
pub fn rows(
    object: &Object,
    difference: &Difference,
    drift: Option<&Drift>,
    mask: &Mask,
) -> Vec<Field> {
    let mut edits = Vec::new();
    let path = &difference.path;
    match &difference.edit {
        // What the server fills in around a new item is no news.
        Edit::Added(value) => {
            let declared = path
                .get(object.body())
                .filter(|_| value.is_object() || value.is_array());
            leaves(path, declared.unwrap_or(value), Edit::Added, &mut edits);
        }
        Edit::Removed(value) => leaves(path, value, Edit::Removed, &mut edits),
        edit => edits.push((path.clone(), edit.clone())),
    }
    let row = |(path, edit): (FieldPath, Edit)| Field {
        label: mask.text(&label(object, &path)).into_owned(),
        shown: show(edit, object.hides(&path), mask),
        path: mask.text(&path.to_string()).into_owned(),
        drift: drift.cloned(),
        unknown: is_unknown(object, &path),
    };
    edits.into_iter().map(row).collect()
}

pub(crate) fn is_unknown(object: &Object, path: &FieldPath) -> bool {
    object.computed().unknown().any(|spot| spot.overlaps(path))
}

/// Splits a new or removed subtree into one edit for each value in it.
fn leaves(
    path: &FieldPath,
    value: &Value,
    edit: fn(Value) -> Edit,
    found: &mut Vec<(FieldPath, Edit)>,
) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let keys = match path.steps().last() {
                Some(Step::Keyed(keys)) => keys.as_slice(),
                _ => &[],
            };
            let in_path = |name: &String| keys.iter().any(|(key, _)| key == name);
            let only_keys = fields.keys().all(in_path);
            for (name, inner) in fields
                .iter()
                .filter(|(name, _)| only_keys || !in_path(name))
            {
                leaves(&path.field(name), inner, edit, found);
            }
        }
        Value::Array(list) if !list.is_empty() && list.iter().all(Value::is_object) => {
            let steps =
                item_steps(list).unwrap_or_else(|| (0..list.len()).map(Step::Index).collect());
            for (step, item) in steps.into_iter().zip(list) {
                leaves(&path.then(step), item, edit, found);
            }
        }
        _ => found.push((path.clone(), edit(value.clone()))),
    }
}

fn show(edit: Edit, secret: bool, mask: &Mask) -> Shown {
    let masked = |mut value: Value| {
        if value == UNKNOWN {
            return value;
        }
        mask.value(&mut value);
        if secret { HIDDEN.into() } else { value }
    };
    let names = |steps: &[Step]| {
        steps
            .iter()
            .map(|step| mask.text(&word(step)).into_owned())
            .collect()
    };
    let (before, after) = match edit {
        Edit::Reordered(before, after) => {
            return Shown::Reordered {
                before: names(&before),
                after: names(&after),
            };
        }
        Edit::Added(after) => (None, Some(masked(after))),
        Edit::Removed(before) => (Some(masked(before)), None),
        Edit::Changed(before, after) => (Some(masked(before)), Some(masked(after))),
    };
    match (before, after) {
        (before, after) if before == after => Shown::Hidden,
        (before, after) if before.iter().chain(&after).any(is_long) => {
            let lines = changed_lines(&lines_of(before.as_ref()), &lines_of(after.as_ref()));
            match (before, after) {
                (Some(before), Some(after)) if lines.is_empty() => Shown::Changed { before, after },
                _ => Shown::Lines { lines },
            }
        }
        (Some(before), Some(after)) if gains_a_secret(&plain(&before), &plain(&after)) => {
            Shown::Hidden
        }
        (Some(before), Some(after)) => Shown::Changed { before, after },
        (Some(before), None) => Shown::Removed { before },
        (None, after) => Shown::Added {
            after: after.unwrap_or_default(),
        },
    }
}

/// What a secret value replaces is likely an earlier one, which no Secret holds any more.
fn gains_a_secret(before: &str, after: &str) -> bool {
    after.matches(HIDDEN).count() > before.matches(HIDDEN).count()
}

fn is_long(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim_end().contains('\n') || text.len() > LONGEST_TEXT,
        Value::Array(_) => value.to_string().len() > LONGEST_LIST,
        _ => false,
    }
}

fn lines_of(value: Option<&Value>) -> Vec<String> {
    match value {
        None => Vec::new(),
        Some(Value::Array(list)) => list.iter().flat_map(|item| lines_of(Some(item))).collect(),
        Some(other) => plain(other)
            .split_terminator('\n')
            .map(str::to_owned)
            .collect(),
    }
}

fn changed_lines(before: &[String], after: &[String]) -> Vec<Line> {
    let mut lines = Vec::new();
    for group in group_diff_ops(capture_diff_slices(Algorithm::Myers, before, after), 1) {
        if !lines.is_empty() {
            lines.push(Line::Gap);
        }
        for operation in group {
            let (old, new) = (
                &before[operation.old_range()],
                &after[operation.new_range()],
            );
            let hides_old = gains_a_secret(&old.concat(), &new.concat());
            let changes = operation.iter_changes(before, after);
            lines.extend(changes.map(|change| match change.tag() {
                ChangeTag::Equal => Line::Same(change.value()),
                ChangeTag::Insert => Line::Added(change.value()),
                ChangeTag::Delete if hides_old => Line::Removed(HIDDEN.to_owned()),
                ChangeTag::Delete => Line::Removed(change.value()),
            }));
        }
    }
    lines
}

/// Drops the parts of a path that every such path has.
pub fn label(object: &Object, path: &FieldPath) -> String {
    let mut steps = path.steps();
    if let Some(spec) = pod::spec_path(object.body()).filter(|spec| path.starts_with(spec)) {
        steps = &steps[spec.len()..];
        let containers = items(&pod::spec(object.body())["containers"]);
        if let [Step::Field(list), container, rest @ ..] = steps
            && list == "containers"
            && !rest.is_empty()
            && containers.len() == 1
            && container.position(containers).is_some()
        {
            steps = rest;
        }
    } else if path.starts_with(&["spec"]) || path.starts_with(&["metadata"]) {
        steps = &steps[1..];
    }
    if let [.., Step::Field(list), Step::Keyed(_), Step::Field(last)] = steps
        && (list.as_str(), last.as_str()) == ("env", "value")
    {
        steps = &steps[..steps.len() - 1];
    }
    if steps.is_empty() {
        return path.to_string();
    }
    let part = |step: &Step| match step {
        Step::Index(index) => format!("[{index}]"),
        _ => format!(".{}", word(step)),
    };
    let label: String = steps.iter().map(part).collect();
    label.strip_prefix('.').unwrap_or(&label).to_owned()
}

fn word(step: &Step) -> String {
    match step {
        Step::Field(name) => name.clone(),
        Step::Index(index) => index.to_string(),
        Step::Any => "*".to_owned(),
        Step::Keyed(keys) => {
            let values = keys.iter().filter(|(_, value)| value != "TCP");
            values
                .map(|(_, value)| plain(value))
                .collect::<Vec<_>>()
                .join("/")
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::diff::diff;
    use crate::mask::tests::mask;
    use crate::object::tests::object;

    fn shown(kind: &str, before: Value, after: Value, mask: &Mask) -> Vec<(String, Shown)> {
        let (before, after) = (
            object("v1", kind, "a", before),
            object("v1", kind, "a", after),
        );
        (diff(before.body(), after.body()).iter())
            .flat_map(|difference| rows(&after, difference, None, mask))
            .map(|field| (field.label, field.shown))
            .collect()
    }

    fn workload(containers: &Value) -> Value {
        json!({"spec": {"template": {"spec": {"containers": containers}}}})
    }

    #[test]
    fn a_container_is_named_only_where_there_are_several() {
        let labels = |before: Value, after: Value| -> Vec<String> {
            let rows = shown(
                "Deployment",
                workload(&before),
                workload(&after),
                &Mask::default(),
            );
            rows.into_iter().map(|(label, _)| label).collect()
        };
        let web = |level| json!({"name": "web", "env": [{"name": "LOG", "value": level}]});
        assert_eq!(labels(json!([web("a")]), json!([web("b")])), ["env.LOG"]);
        let log = json!({"name": "log"});
        assert_eq!(
            labels(json!([web("a"), log]), json!([web("b"), log])),
            ["containers.web.env.LOG"]
        );
    }

    #[test]
    fn secret_data_never_shows_however_short() {
        let data = |data| json!({"stringData": data});
        let rows = shown(
            "Secret",
            data(json!({"a": "1"})),
            data(json!({"a": "2", "b": "3"})),
            &Mask::default(),
        );
        let added = Shown::Added {
            after: HIDDEN.into(),
        };
        assert_eq!(
            rows,
            [
                ("data.a".to_owned(), Shown::Hidden),
                ("data.b".to_owned(), added)
            ]
        );
    }

    #[test]
    fn a_secret_value_is_hidden_in_other_objects() {
        let mask = mask(&json!({"old": "first-password", "new": "second-password"}));
        let url = |password| json!({"data": {"url": format!("pg://me:{password}@db")}});
        let rows = shown(
            "ConfigMap",
            url("first-password"),
            url("second-password"),
            &mask,
        );
        assert_eq!(rows, [("data.url".to_owned(), Shown::Hidden)]);
    }

    #[test]
    fn a_long_text_shows_its_changed_lines() {
        let text = |word| json!({"data": {"f": format!("1\n2\n3\n{word}\n5\n6\n")}});
        let rows = shown("ConfigMap", text("old"), text("new"), &Mask::default());
        let lines = vec![
            Line::Same("3".into()),
            Line::Removed("old".into()),
            Line::Added("new".into()),
            Line::Same("5".into()),
        ];
        assert_eq!(rows, [("data.f".to_owned(), Shown::Lines { lines })]);
    }
}
