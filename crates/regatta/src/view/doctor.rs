//! The results of `regatta doctor`, each once with all the targets that have it.

use std::fmt::Write;

use indexmap::IndexSet;
use regatta_core::check::{Check, Grade};
use regatta_core::printable::{count, line, listed};
use regatta_fleet::Diagnosis;

use super::{BAD, FAINT, GOOD, WARN, grouped, joined, paint};

const COLUMNS: usize = 80;
const MOST_DETAILS: usize = 3;

/// The worst come last, next to the prompt.
pub fn diagnoses(all: &[Diagnosis]) -> String {
    let mut groups = grouped(all, |Diagnosis { check, .. }| {
        (check.grade, check.message.clone(), check.hint.clone())
    });
    groups.sort_by(|a, _, b, _| a.0.cmp(&b.0));
    let text: String = groups.values().map(|it| group(it)).collect();

    let number = |grade| groups.keys().filter(|key| key.0 == grade).count();
    let verdict = match number(Grade::Problem) {
        0 => paint(GOOD.bold(), "Nothing found that would stop an apply"),
        problems => {
            let problems = count(problems, "problem");
            paint(BAD.bold(), format!("{problems} would stop an apply"))
        }
    };
    let warnings = Some(number(Grade::Warning)).filter(|&it| it > 0);
    let warnings = warnings.map(|it| paint(WARN, count(it, "warning")));
    let targets: IndexSet<_> = all.iter().filter_map(|it| it.target.as_ref()).collect();
    let parts = [
        Some(verdict),
        warnings,
        Some(count(targets.len(), "target")),
    ];
    format!("{text}\n{}\n", joined(parts.into_iter().flatten()))
}

fn group(members: &[&Diagnosis]) -> String {
    let Check {
        grade,
        message,
        hint,
        ..
    } = &members[0].check;
    let names = |name: fn(&Diagnosis) -> &Option<String>| {
        let names: IndexSet<&String> = members.iter().copied().flat_map(name).collect();
        listed(&Vec::from_iter(names))
    };
    let heading = match (names(|it| &it.app), names(|it| &it.target)) {
        (_, targets) if targets.is_empty() => message.clone(),
        (apps, targets) if apps.is_empty() => format!("{message}: {targets}"),
        (apps, targets) => format!("{message}: {apps} → {targets}"),
    };
    let sign = match grade {
        Grade::Ok => return wrapped(&paint(GOOD, "✓"), " ", &heading),
        Grade::Warning => paint(WARN, "!"),
        Grade::Problem => paint(BAD, "✗"),
    };

    let mut text = wrapped(&sign, " ", &heading);
    let (bar, corner) = (paint(FAINT, "  │"), paint(FAINT, "  ╰"));
    let details: IndexSet<&String> = members.iter().map(|it| &it.check.detail).collect();
    for detail in details.iter().take(MOST_DETAILS).flat_map(|it| it.lines()) {
        text += &wrapped(&bar, &bar, detail);
    }
    if details.len() > MOST_DETAILS {
        let more = details.len() - MOST_DETAILS;
        let _ = writeln!(text, "{bar} and {more} more, which -o json lists");
    }
    text + &wrapped(&corner, "   ", hint)
}

/// `text` after `first`, and what does not fit there after `next`. A word is never split.
fn wrapped(first: &str, next: &str, text: &str) -> String {
    let (mut done, mut row) = (String::new(), first.to_owned());
    for (at, word) in line(text).split(' ').enumerate() {
        let width = console::measure_text_width;
        if at > 0 && width(&row) + 1 + width(word) > COLUMNS {
            done.extend([&row, "\n"]);
            next.clone_into(&mut row);
        }
        row.extend([" ", word]);
    }
    done + &row + "\n"
}

#[cfg(test)]
mod tests {
    use regatta_core::Error;

    use super::*;

    #[test]
    fn five_hundred_targets_fit_a_screen() {
        let of = |number: usize| {
            let outage = Error::new(format!("cannot reach https://{number}.test: it is silent"));
            let checks = match number % 5 {
                0 => Check::failed("cannot connect", &outage, "check that it is up"),
                minor => vec![
                    Check::ok(format!("Kubernetes 1.3{minor}"), ""),
                    Check::ok("may plan and apply", ""),
                ],
            };
            checks.into_iter().map(move |check| Diagnosis {
                target: Some(format!("store-{number}")),
                app: None,
                check,
            })
        };
        let text = diagnoses(&(100..600).flat_map(of).collect::<Vec<_>>());
        let text = console::strip_ansi_codes(&text);
        assert!(text.lines().count() <= 24, "{text}");
        assert!(text.lines().all(|it| it.chars().count() <= 80), "{text}");
        assert!(text.contains("and 97 more, which -o json lists"), "{text}");
    }
}
