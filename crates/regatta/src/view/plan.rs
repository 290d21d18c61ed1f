//! A plan as a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anstyle::Style;
use regatta_core::field::{Drift, Field, Line, Shown};
use regatta_core::operation::{Kind, Operation};
use regatta_core::plan::{Action, Address, Counts, Preview};
use regatta_core::printable::{self, count, line};
use regatta_core::record::Purpose;
use regatta_fleet::Outline;
use serde_json::Value;

use super::{BAD, FAINT, GOOD, WARN, counts, heading, joined, name, note, paint, verb};

/// Labels up to this long are lined up with each other.
const WIDEST_COLUMN: usize = 24;

/// The whole plan of one release.
pub fn plan(address: &Address, outline: &Outline) -> String {
    let (changes, notes) = (changes(outline), notes(outline));
    let gap = if changes.is_empty() && notes.is_empty() {
        ""
    } else {
        "\n"
    };
    let summary = summary(outline.counts(), outline.kept.len());
    let (heading, operations) = (
        heading(address, &purpose(outline)),
        operation_counts(outline.changes().iter()),
    );
    format!("{heading}\n{changes}{gap}{notes}{summary}\n{operations}")
}

pub fn purpose(outline: &Outline) -> String {
    match outline.purpose {
        Purpose::Apply => String::new(),
        Purpose::Rollback { to } => format!("back to revision {to}"),
        Purpose::Destroy => "destroy".to_owned(),
    }
}

/// The changes, and the objects that are kept.
pub fn changes(outline: &Outline) -> String {
    let mut text: String = outline.changes().iter().map(change_tree).collect();
    for kept in &outline.kept {
        let _ = writeln!(text, "= keep {}", name(&kept.id));
        let remark = format!(
            "{}; --delete-kept {} deletes it",
            kept.reason,
            kept.id.handle()
        );
        text += &tree(&[paint(FAINT, remark)]);
    }
    text
}

pub fn notes(outline: &Outline) -> String {
    let unchecked = unchecked_notes(outline.changes());
    (outline.notes.iter().chain(&unchecked))
        .map(|text| note(text))
        .collect()
}

pub fn summary(total: Counts, kept: usize) -> String {
    let nothing = (total.changes() == 0).then(|| "No changes".to_owned());
    let kept = (kept > 0).then(|| format!("{kept} kept"));
    joined(nothing.into_iter().chain([counts(total, "")]).chain(kept))
}

/// A line for the containers, if there are any.
pub fn operation_counts<'a>(changes: impl Iterator<Item = &'a Preview>) -> String {
    let all: Vec<_> = changes.flat_map(|change| &change.operations).collect();
    let operations = || all.iter();
    let mut counts = BTreeMap::<Kind, usize>::new();
    // What is stopped is counted when it is removed.
    for operation in operations().filter(|operation| operation.kind != Kind::Stop) {
        *counts.entry(operation.kind).or_default() += 1;
    }
    let hosts: BTreeSet<_> = operations().map(|operation| &operation.host).collect();
    let parts = counts
        .into_iter()
        .map(|(kind, count)| paint(colour(kind), format!("{count} {}", kind.words())));
    match hosts.len() {
        0 => String::new(),
        hosts => format!(
            "containers: {}\n",
            joined(parts.chain([format!("across {}", count(hosts, "host"))]))
        ),
    }
}

fn operation(
    Operation {
        kind,
        container,
        host,
    }: &Operation,
) -> String {
    let container = if container.is_empty() {
        String::new()
    } else {
        format!(" {}", line(container))
    };
    format!(
        "{}{container} {}",
        paint(colour(*kind), kind.words()),
        paint(FAINT, format!("on {host}"))
    )
}

fn colour(kind: Kind) -> Style {
    match kind {
        Kind::Run | Kind::Start | Kind::ReplaceStartFirst => GOOD,
        Kind::PreDeploy | Kind::ReplaceStopFirst | Kind::UpdateInPlace => WARN,
        Kind::Stop | Kind::Remove => BAD,
    }
}

/// One note for each reason, so that a new namespace does not add a line to every object in it.
pub(super) fn unchecked_notes(changes: &[Preview]) -> Vec<String> {
    let mut reasons = BTreeMap::<&str, usize>::new();
    for reason in changes
        .iter()
        .filter_map(|change| change.unchecked.as_deref())
    {
        *reasons.entry(reason).or_default() += 1;
    }
    let note = |(reason, changes)| {
        format!(
            "{} marked * can only be fully validated {reason}",
            count(changes, "change")
        )
    };
    reasons.into_iter().map(note).collect()
}

pub fn change_tree(preview: &Preview) -> String {
    let mut rows = Vec::new();
    let remark = match &preview.action {
        Action::Create {
            images,
            fields,
            drift,
        } => {
            let padding = " ".repeat(column(fields).saturating_sub("image".len()));
            let label = paint(FAINT, "image:");
            rows.extend(
                images
                    .iter()
                    .map(|image| format!("{label}{padding}  {}", paint(GOOD, image))),
            );
            rows.extend(field_rows(fields, false));
            drift.then_some("  (drift: deleted)")
        }
        Action::Update { fields, adopted } => {
            rows.extend(field_rows(fields, !adopted));
            adopted.then_some("  (adopted)")
        }
        Action::Replace { fields, reason } => {
            rows.extend(field_rows(fields, true));
            rows.extend((!reason.is_empty()).then(|| paint(FAINT, reason)));
            None
        }
        Action::Delete => None,
    };
    rows.extend(
        preview
            .notes
            .iter()
            .map(|text| note(text).trim_end().to_owned()),
    );
    rows.extend(preview.operations.iter().map(operation));
    let hook = preview.hook.map(|event| format!("  ({event} hook)"));
    let remark = hook.as_deref().or(remark);
    let star = if preview.unchecked.is_some() {
        " *"
    } else {
        ""
    };
    let (verb, name) = (verb(preview.action.verb(), ""), name(&preview.id));
    format!(
        "{verb} {name}{star}{}\n{}",
        paint(WARN, remark.unwrap_or_default()),
        tree(&rows)
    )
}

pub fn tree(rows: &[String]) -> String {
    let mut text = String::new();
    for (at, row) in rows.iter().enumerate() {
        let _ = writeln!(
            text,
            "  {} {row}",
            paint(FAINT, if at + 1 == rows.len() { '╰' } else { '│' })
        );
    }
    text
}

/// An object that is being adopted has not drifted, whoever set its fields.
pub fn field_rows(fields: &[Field], has_drift: bool) -> Vec<String> {
    let column = column(fields);
    let mut rows = Vec::new();
    for field in fields {
        let remark = match &field.drift {
            Some(Drift { by: Some(manager) }) if has_drift => {
                format!("   (drift: set by {manager})")
            }
            Some(Drift { by: Some(manager) }) => format!("   (set by {manager})"),
            Some(Drift { by: None }) => "   (drift)".to_owned(),
            None => String::new(),
        };
        let label = paint(FAINT, format!("{}:", field.label));
        let padding = " ".repeat(column.saturating_sub(width(field)));
        rows.push(format!(
            "{label}{padding}  {}{}",
            edit(field),
            paint(WARN, remark)
        ));
        if let Shown::Lines { lines } = &field.shown {
            rows.extend(lines.iter().map(text_line));
        }
    }
    rows
}

fn width(field: &Field) -> usize {
    console::measure_text_width(&field.label)
}

fn column(fields: &[Field]) -> usize {
    let widths = fields.iter().map(width);
    widths
        .filter(|width| *width <= WIDEST_COLUMN)
        .max()
        .unwrap_or(0)
}

fn edit(field: &Field) -> String {
    let arrow = |before: &str, after: &str| {
        format!(
            "{} {} {}",
            paint(BAD, before),
            paint(FAINT, '→'),
            paint(GOOD, after)
        )
    };
    match &field.shown {
        Shown::Added { after } => paint(GOOD, format!("+ {}", value(after))),
        Shown::Removed { before } => paint(BAD, format!("- {}", value(before))),
        Shown::Hidden => paint(WARN, "(changed)"),
        Shown::Reordered { before, after } => {
            format!("order {}", arrow(&before.join(", "), &after.join(", ")))
        }
        Shown::Changed { before, after } => {
            let (old, new) = (value(before), value(after));
            match (tagged(&old), tagged(&new)) {
                (Some((repository, old)), Some((same, new)))
                    if repository == same && field.path.ends_with("image") =>
                {
                    format!("{}:{}", line(repository), arrow(old, new))
                }
                // Such as 1 and "1".
                _ if old == new => arrow(&before.to_string(), &after.to_string()),
                _ => arrow(&old, &new),
            }
        }
        Shown::Lines { lines } => line_counts(lines),
    }
}

/// Such as "+2 -1 lines".
fn line_counts(lines: &[Line]) -> String {
    let count = |counts: fn(&&Line) -> bool| lines.iter().filter(counts).count();
    let added = count(|line| matches!(line, Line::Added(_)));
    let removed = count(|line| matches!(line, Line::Removed(_)));
    let mut text = String::new();
    for (lines, sign, style) in [(added, '+', GOOD), (removed, '-', BAD)] {
        if lines > 0 {
            text += &paint(style, format!("{sign}{lines}"));
            text.push(' ');
        }
    }
    text + if added + removed == 1 {
        "line"
    } else {
        "lines"
    }
}

fn text_line(shown: &Line) -> String {
    let (style, sign, text) = match shown {
        Line::Same(text) => (FAINT, ' ', text.as_str()),
        Line::Added(text) => (GOOD, '+', text.as_str()),
        Line::Removed(text) => (BAD, '-', text.as_str()),
        Line::Gap => (FAINT, ' ', "⋮"),
    };
    paint(style, format!("  {sign} {text}"))
}

/// The repository and the tag of an image that is not pinned to a digest.
fn tagged(image: &str) -> Option<(&str, &str)> {
    image
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/') && !image.contains('@'))
}

fn value(value: &Value) -> String {
    match value {
        Value::String(text) => printable::value(text).into_owned(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(self::value).collect::<Vec<_>>().join(", ")
        ),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(path: &str, before: impl Into<Value>, after: impl Into<Value>) -> String {
        let shown = Shown::Changed {
            before: before.into(),
            after: after.into(),
        };
        let field = Field {
            path: path.to_owned(),
            label: String::new(),
            shown,
            drift: None,
            unknown: false,
        };
        console::strip_ansi_codes(&edit(&field)).into_owned()
    }

    #[test]
    fn an_image_shows_as_its_tag_only_where_that_is_all_that_changed() {
        assert_eq!(
            changed("image", "host:5000/web:1.4", "host:5000/web:1.5"),
            "host:5000/web:1.4 → 1.5"
        );
        assert_eq!(changed("image", "web:1", "api:1"), "web:1 → api:1");
        assert_eq!(
            changed("image", "host:1/web", "host:2/web"),
            "host:1/web → host:2/web"
        );
        assert_eq!(
            changed("image", "web@sha256:a", "web@sha256:b"),
            "web@sha256:a → web@sha256:b"
        );
    }

    #[test]
    fn values_that_would_look_alike_are_told_apart() {
        assert_eq!(changed("port", 80, "80"), r#"80 → "80""#);
        assert_eq!(changed("a", "", "x\u{1b}[2J"), r#""" → "x\u{1b}[2J""#);
    }
}
