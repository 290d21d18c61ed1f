//! In a terminal, a summary of what is going on that stays below the lines of what has happened.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regatta_core::printable::line;

use crate::terminal;

const MOST_ROWS: usize = 8;

/// The default shows no summary. Dropping one takes it off the screen.
#[derive(Default)]
pub struct Live(Option<ProgressBar>);

impl Live {
    pub fn start() -> Self {
        let is_capable = std::io::stderr().is_terminal()
            && !std::env::var("TERM").is_ok_and(|term| term == "dumb");
        let style = ProgressStyle::with_template("{spinner:.cyan} {prefix} · {elapsed}{msg}");
        Self(style.ok().filter(|_| is_capable).map(|style| {
            let bar = ProgressBar::new_spinner().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar.with_finish(ProgressFinish::AndClear)
        }))
    }

    pub fn is_shown(&self) -> bool {
        self.0.is_some()
    }

    pub fn say(&self, text: &str) {
        let say = || terminal::say(&format!("{text}\n"));
        match &self.0 {
            Some(bar) => bar.suspend(say),
            None => say(),
        }
    }

    pub fn draw(&self, summary: String, rows: impl ExactSizeIterator<Item = String>) {
        let Some(bar) = &self.0 else { return };
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(3);
        let more = rows.len().saturating_sub(MOST_ROWS);
        let rows = rows
            .take(MOST_ROWS)
            .chain((more > 0).then(|| format!("and {more} more")));
        let rows =
            rows.map(|row| ["\n  ", &console::truncate_str(&line(&row), width, "…")].concat());
        bar.set_prefix(summary);
        bar.set_message(rows.collect::<String>());
    }
}
