//! `regatta logs`.

use std::collections::HashMap;
use std::fmt::Write;
use std::pin::pin;
use std::time::{Duration, Instant};

use regatta_core::Result;
use regatta_core::logs::{Line, Log, Mode};
use regatta_core::plan::Address;
use regatta_core::printable::line;
use regatta_engine::logs::{Heard, Hearing, Query};
use regatta_fleet::blocking;
use serde_json::json;
use tokio::sync::mpsc;

use crate::arguments::{self, Output};
use crate::invocation::Invocation;
use crate::subject::{Subject, Wanted};
use crate::view::{FAINT, paint};
use crate::{Exit, json, terminal, view};

/// How many batches of lines may wait for a slow reader.
const BACKLOG: usize = 64;
/// While following, trouble that lasts is mentioned again after this long.
const REMINDER: Duration = Duration::from_mins(5);

pub async fn logs(arguments: arguments::Logs, invocation: &Invocation) -> Result<Exit> {
    invocation.fail_as(json!({}));
    let query = Query {
        mode: match (arguments.follow, arguments.previous) {
            (true, _) => Mode::Follow,
            (_, true) => Mode::Previous,
            _ => Mode::Current,
        },
        workloads: arguments.workload,
        tail: arguments.tail,
        since: arguments.since.map(|span| span.0),
    };
    let showing = async {
        let wanted = Wanted::new(&arguments.release, arguments.path.as_deref());
        let Subject { fleet, selection } = invocation.subject(wanted, false).await?;
        let printer = Printer {
            output: invocation.output,
            names_apps: selection.apps.len() > 1,
            shows_time: arguments.timestamps,
            said: HashMap::new(),
            exit: Exit::Done,
        };
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let mut printing = pin!(printer.run(receiver));
        tokio::select! {
            exit = &mut printing => exit,
            read = fleet.logs(&selection, Hearing::new(query, sender)) => read.and(printing.await),
        }
    };
    match invocation.unless_stopped(showing).await {
        Err(_) if arguments.follow && invocation.cancel.is_cancelled() => Ok(Exit::Done),
        shown => shown,
    }
}

struct Printer {
    output: Output,
    names_apps: bool,
    shows_time: bool,
    /// When each note and each error of a target was last said.
    said: HashMap<String, Instant>,
    exit: Exit,
}

impl Printer {
    /// Ends early if nobody reads the output any more.
    async fn run(mut self, mut receiver: mpsc::Receiver<Heard>) -> Result<Exit> {
        let (mut batch, mut is_silent) = (Vec::new(), true);
        while receiver.recv_many(&mut batch, BACKLOG).await > 0 {
            let texts = batch.drain(..).map(|heard| self.text(heard));
            let text: String = texts.collect::<Result<_>>()?;
            is_silent &= text.is_empty();
            // A pager may keep it waiting, and connections must be kept alive meanwhile.
            if !blocking(move || terminal::print_if_read(&text)).await? {
                break;
            }
        }
        if is_silent && self.said.is_empty() {
            terminal::say(&view::note("the containers have printed nothing"));
        }
        Ok(self.exit)
    }

    /// What is for standard output. The rest is said at once.
    fn text(&mut self, heard: Heard) -> Result<String> {
        match heard {
            Heard::Lines(address, log, lines) if self.output == Output::Json => {
                let each = |line| terminal::json_text(&document(&address, &log, line), false);
                return lines.iter().map(each).collect();
            }
            Heard::Lines(address, log, lines) => return Ok(self.prefixed(&address, &log, &lines)),
            Heard::Note(note) if self.is_news(note.clone()) => terminal::say(&view::note(&note)),
            Heard::Trouble(address, error)
                if self.is_news(format!("{} {error}", address.target)) =>
            {
                self.exit = Exit::Failed;
                let failed = || std::iter::once((&address, &error));
                terminal::say(&view::errors(failed()));
                if self.output == Output::Json {
                    return terminal::json_text(&json!({"errors": json::errors(failed())}), false);
                }
            }
            Heard::Note(_) | Heard::Trouble(..) => {}
        }
        Ok(String::new())
    }

    fn prefixed(&self, Address { app, target, .. }: &Address, log: &Log, lines: &[Line]) -> String {
        let prefix = if self.names_apps {
            paint(FAINT, format!("{target} {app} {} │", log.name))
        } else {
            paint(FAINT, format!("{target} {} │", log.name))
        };
        let mut printed = String::new();
        for Line { time, text } in lines {
            if let Some(time) = time.filter(|_| self.shows_time) {
                let _ = write!(printed, "{time:.9} ");
            }
            let _ = writeln!(printed, "{prefix} {}", line(&text.replace('\t', "    ")));
        }
        printed
    }

    fn is_news(&mut self, words: String) -> bool {
        self.said.retain(|_, when| when.elapsed() < REMINDER);
        let is_news = !self.said.contains_key(&words);
        self.said.entry(words).or_insert_with(Instant::now);
        is_news
    }
}

fn document(address: &Address, log: &Log, line: &Line) -> serde_json::Value {
    json!({
        "app": address.app,
        "target": address.target,
        "workload": log.workload.handle(),
        "source": log.name,
        "time": line.time,
        "text": line.text,
    })
}
