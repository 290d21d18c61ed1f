//! Text for people. Whatever came from a file or a cluster goes through [`paint`] or
//! [`regatta_core::printable`], so it cannot carry control codes.

pub mod doctor;
pub mod ending;
pub mod history;
pub mod markdown;
pub mod overview;
pub mod plan;
pub mod rollout;
pub mod status;
pub mod workflow;

use std::fmt::{Display, Write};
use std::hash::Hash;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use regatta_core::Error;
use regatta_core::object::ObjectId;
use regatta_core::plan::{Address, Counts, Verb};
use regatta_core::printable::{count, line, listed};
use regatta_core::wait::Explanation;

pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
const NOTABLE: Style = AnsiColor::Magenta.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    match line(&text.to_string()) {
        text if text.is_empty() => String::new(),
        text => format!("{style}{text}{style:#}"),
    }
}

pub fn name(id: &ObjectId) -> String {
    let full = id.to_string();
    format!(
        "{} {}",
        line(&id.kind),
        paint(BOLD, &full[id.kind.len() + 1..])
    )
}

pub fn heading(
    Address {
        app,
        target,
        namespace,
    }: &Address,
    remark: &str,
) -> String {
    let namespace = if namespace.is_empty() {
        String::new()
    } else {
        format!("namespace {namespace}")
    };
    let remarks: Vec<&str> = [&namespace, remark]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    let remarks = if remarks.is_empty() {
        String::new()
    } else {
        format!(" ({})", remarks.join(", "))
    };
    format!(
        "{} → {}{}",
        paint(BOLD, app),
        paint(BOLD, target),
        paint(FAINT, remarks)
    )
}

/// The sign and the word, with an `ending` such as "d".
pub fn verb(verb: Verb, ending: &str) -> String {
    let sign = match verb {
        Verb::Create => '+',
        Verb::Update => '~',
        Verb::Replace => '±',
        Verb::Delete => '-',
    };
    paint(colour(verb), format!("{sign} {}{ending}", verb.word()))
}

fn colour(verb: Verb) -> Style {
    match verb {
        Verb::Create => GOOD,
        Verb::Update => WARN,
        Verb::Replace => NOTABLE,
        Verb::Delete => BAD,
    }
}

/// "2 update · 1 delete · 9 unchanged", without what is zero.
pub fn counts(counts: Counts, ending: &str) -> String {
    let changed = Verb::ALL.into_iter().filter(|&verb| counts.of(verb) > 0);
    let changed = changed.map(|verb| {
        paint(
            colour(verb),
            format!("{} {}{ending}", counts.of(verb), verb.word()),
        )
    });
    let unchanged = (counts.unchanged > 0).then(|| format!("{} unchanged", counts.unchanged));
    joined(changed.chain(unchanged))
}

/// "2 updated · 1 deleted".
pub fn made(done: Counts) -> String {
    counts(
        Counts {
            unchanged: 0,
            ..done
        },
        "d",
    )
}

/// How long something took.
pub fn seconds(took: Duration) -> String {
    paint(FAINT, format!("{:.1} s", took.as_secs_f64()))
}

/// The parts that are not empty, with dots between them.
pub fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" · ")
}

pub fn note(note: &str) -> String {
    format!("{} {}\n", paint(WARN, "note:"), line(note))
}

/// The cause, and below it the container's last lines.
pub fn explanation(Explanation { cause, logs }: &Explanation, indent: &str) -> String {
    let pods = if cause.pods > 1 {
        format!(" ({})", count(cause.pods, "pod"))
    } else {
        String::new()
    };
    let mut text = format!("{}{}\n", line(&cause.message), paint(FAINT, pods));
    for log in logs {
        let _ = writeln!(
            text,
            "{indent}{} {}",
            paint(FAINT, "│"),
            line(&log.replace('\t', "    "))
        );
    }
    text
}

pub fn error(error: &Error) -> String {
    problems(&paint(BAD.bold(), "error:"), error)
}

pub fn warning(error: &Error) -> String {
    problems(&paint(WARN.bold(), "warning:"), error)
}

fn problems(lead: &str, error: &Error) -> String {
    let problems = error.problems();
    let mut text = String::new();
    for (at, problem) in problems.iter().enumerate() {
        let lines: Vec<String> = problem
            .to_string()
            .lines()
            .map(|part| line(part).into_owned())
            .collect();
        let _ = writeln!(text, "{lead} {}", lines.join("\n       "));
        // A hint that several errors in a row share stands once, after the last.
        if let Some(hint) = problem.hint.as_ref().filter(|_| {
            problems
                .get(at + 1)
                .is_none_or(|next| next.hint != problem.hint)
        }) {
            let _ = writeln!(
                text,
                "{} {}",
                paint(AnsiColor::Cyan.on_default(), " hint:"),
                line(hint)
            );
        }
    }
    text
}

/// Rows with their columns lined up. Cells may be painted.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter(|row| row.len() > column + 1)
            .map(|row| console::measure_text_width(&row[column]))
            .max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in rows {
        let pad = |(column, cell): (usize, &String)| {
            console::pad_str(
                cell,
                widths.get(column).copied().unwrap_or(0),
                console::Alignment::Left,
                None,
            )
            .into_owned()
        };
        let cells: Vec<String> = row.iter().enumerate().map(pad).collect();
        let _ = writeln!(text, "{}", cells.join("  ").trim_end());
    }
    text
}

pub fn time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system())
        .strftime("%Y-%m-%d %H:%M %Z")
        .to_string()
}

/// Gathers `items` by `key`, in the order in which each key first comes.
pub fn grouped<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups = IndexMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

/// Such as "shop → eu-1, eu-2".
pub fn releases<'a>(all: impl Iterator<Item = &'a Address>) -> String {
    let all: Vec<_> = all.collect();
    let names = |name: fn(&Address) -> &String| {
        let names: IndexSet<_> = all.iter().copied().map(name).collect();
        listed(&Vec::from_iter(names))
    };
    format!("{} → {}", names(|it| &it.app), names(|it| &it.target))
}

/// Each error once, with all the releases that have it.
pub fn errors<'a>(failed: impl Iterator<Item = (&'a Address, &'a Error)>) -> String {
    let groups = grouped(failed, |(_, error)| error.to_string());
    let say = |group: &Vec<(&Address, &Error)>| {
        let lead = format!(
            "{} {}:",
            paint(BAD.bold(), "error:"),
            paint(BOLD, releases(group.iter().map(|it| it.0)))
        );
        problems(&lead, group[0].1)
    };
    groups.values().map(say).collect()
}

pub fn time_of_day(at: Timestamp) -> String {
    let zoned = at.to_zoned_datetime(TimeZone::system());
    zoned.strftime("%H:%M:%S %Z").to_string()
}
