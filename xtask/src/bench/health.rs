//! Scores `regatta health` against objects that people have labelled.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Deserialize;
use serde_json::Value;

use super::report::{self, ABSENT, Table};
use crate::{cargo, process};

#[derive(Args)]
pub struct Options {
    /// JSON lines, each with an `object` and the health that is its `want`.
    cases: PathBuf,
    /// Also list each case that was judged wrongly.
    #[arg(long)]
    misses: bool,
    /// Score this executable instead of building one.
    #[arg(long, value_name = "PATH")]
    regatta: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    #[serde(alias = "Healthy")]
    Healthy,
    #[serde(alias = "Progressing")]
    Progressing,
    #[serde(alias = "Degraded")]
    Degraded,
    #[serde(alias = "Suspended")]
    Suspended,
    #[serde(alias = "Unknown")]
    Unknown,
}

const HEALTHS: [(Health, &str); 5] = [
    (Health::Healthy, "healthy"),
    (Health::Progressing, "progressing"),
    (Health::Degraded, "degraded"),
    (Health::Suspended, "suspended"),
    (Health::Unknown, "unknown"),
];

#[derive(Deserialize)]
struct Case {
    #[serde(default)]
    source: String,
    want: Health,
    object: Value,
}

#[derive(Deserialize)]
struct Verdict {
    health: Health,
    #[serde(default)]
    reason: Value,
}

#[derive(Clone, Copy)]
struct Outcome {
    want: Health,
    got: Health,
}

pub fn run(options: &Options) -> Result<()> {
    let cases = read(&options.cases)
        .with_context(|| format!("could not read {}", options.cases.display()))?;
    let regatta = match &options.regatta {
        Some(given) => given.clone(),
        None => cargo::build_regatta("dev")?,
    };
    let verdicts = judge(&regatta, &cases)?;

    let mut outcomes = Vec::new();
    for (Case { source, want, .. }, Verdict { health, reason }) in cases.iter().zip(&verdicts) {
        if options.misses && want != health {
            println!("{source}: {want:?} judged {health:?}: {reason}");
        }
        outcomes.push(Outcome {
            want: *want,
            got: *health,
        });
    }
    println!("\n{} labelled objects.\n", outcomes.len());
    println!("{}", score_table(&outcomes));
    print!("{}", confusion_table(&outcomes));
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Case>> {
    let text = fs::read(path)?;
    let cases = serde_json::Deserializer::from_slice(&text).into_iter();
    let cases: Vec<Case> = cases.collect::<Result<_, _>>()?;
    ensure!(!cases.is_empty(), "it holds no case");
    Ok(cases)
}

/// Regatta sees the objects alone, never their labels.
fn judge(regatta: &Path, cases: &[Case]) -> Result<Vec<Verdict>> {
    let mut file = tempfile::NamedTempFile::with_suffix(".yaml")?;
    for case in cases {
        file.write_all(format!("---\n{}\n", case.object).as_bytes())?;
    }
    let mut command = Command::new(regatta);
    command
        .args(["health", "-o", "json", "-f"])
        .arg(file.path());
    let output = process::finish(process::spawn(command.stdout(Stdio::piped()))?)?;

    let verdicts: Vec<Verdict> = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("`regatta health` gave no verdicts ({})", output.status))?;
    ensure!(
        verdicts.len() == cases.len(),
        "`regatta health` gave {} verdicts on {} objects",
        verdicts.len(),
        cases.len()
    );
    Ok(verdicts)
}

/// The percentages that are exact, unhealthy but called healthy, and healthy and called so.
fn scores(outcomes: &[Outcome]) -> [Option<f64>; 3] {
    let percent = |among: fn(&Outcome) -> bool, counts: fn(&Outcome) -> bool| {
        let (mut part, mut whole) = (0_u32, 0_u32);
        for outcome in outcomes.iter().filter(|it| among(it)) {
            whole += 1;
            part += u32::from(counts(outcome));
        }
        (whole > 0).then(|| 100.0 * f64::from(part) / f64::from(whole))
    };
    let called_healthy = |it: &Outcome| it.got == Health::Healthy;
    [
        percent(|_| true, |it| it.got == it.want),
        percent(|it| it.want != Health::Healthy, called_healthy),
        percent(|it| it.want == Health::Healthy, called_healthy),
    ]
}

fn score_table(outcomes: &[Outcome]) -> Table {
    let [exact, passed, recognised] = scores(outcomes);
    let mut table = Table::new(["figure", "Regatta", "goal"]);
    for (name, score, goal, met) in [
        ("exactly right", exact, "at least 75%", 75.0..=100.0),
        ("unhealthy called healthy", passed, "at most 5%", 0.0..=5.0),
        (
            "healthy recognised",
            recognised,
            "at least 75%",
            75.0..=100.0,
        ),
    ] {
        table.row([
            name.into(),
            score.map_or(ABSENT.into(), |score| format!("{score:.1}%")),
            report::goal(goal, score.map(|score| met.contains(&score))),
        ]);
    }
    table
}

fn confusion_table(outcomes: &[Outcome]) -> Table {
    let names = HEALTHS.map(|(_, name)| name);
    let mut table = Table::new(["label ↓, verdict →"].into_iter().chain(names));
    for (want, name) in HEALTHS {
        let counts = HEALTHS.map(|(got, _)| {
            let matching = outcomes
                .iter()
                .filter(|it| (it.want, it.got) == (want, got));
            matching.count().to_string()
        });
        table.row([name.to_owned()].into_iter().chain(counts));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::Health::{Degraded, Healthy, Progressing, Suspended, Unknown};
    use super::*;

    #[test]
    fn each_score_is_a_share_of_its_own_cases() {
        let outcomes = [
            (Healthy, Healthy),
            (Degraded, Degraded),
            (Degraded, Progressing),
            (Progressing, Unknown),
            (Suspended, Healthy),
        ];
        let outcomes = outcomes.map(|(want, got)| Outcome { want, got });
        assert_eq!(scores(&outcomes), [Some(40.0), Some(25.0), Some(100.0)]);
        assert_eq!(scores(&outcomes[..1]), [Some(100.0), None, Some(100.0)]);
    }
}
