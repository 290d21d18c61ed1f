//! `regatta status`.

use std::io::IsTerminal;
use std::time::Duration;

use regatta_core::Result;
use regatta_core::driver::Depth;
use regatta_fleet::{Assessed, Key};
use serde_json::json;

use crate::arguments::{self, Output};
use crate::invocation::Invocation;
use crate::subject::{Subject, Wanted};
use crate::{Exit, json, terminal, view};

/// While watching, a fleet is read again this long after each reading.
const REFRESH: Duration = Duration::from_secs(3);

pub async fn status(arguments: arguments::Status, invocation: &Invocation) -> Result<Exit> {
    let arguments::Status {
        path,
        watch,
        release,
        comparison,
    } = arguments;
    let wanted = Wanted {
        ignore: &comparison.ignore,
        ..Wanted::new(&release, path.as_deref())
    };
    let mut screen = Screen {
        output: invocation.output,
        watch,
        expects_a_record: path.is_none() && !watch,
        shown: String::new(),
    };
    let showing = async {
        let subject = invocation.subject(wanted, false).await?;
        match subject.sole().filter(|_| subject.fleet.is_one_release()) {
            Some(key) => screen.follow(&subject, key, comparison.depth()).await,
            None => screen.survey(&subject, comparison.depth()).await,
        }
    };
    match invocation.unless_stopped(showing).await {
        Err(_) if watch && invocation.cancel.is_cancelled() => Ok(Exit::Done),
        shown => shown,
    }
}

struct Screen {
    output: Output,
    watch: bool,
    expects_a_record: bool,
    shown: String,
}

impl Screen {
    async fn follow(&mut self, subject: &Subject, key: Key, depth: Depth) -> Result<Exit> {
        let mut is_read = Ok(true);
        let show = |release: &Assessed| {
            // With no source, a mistyped name would pass for an app that is yet to be deployed.
            if self.expects_a_record && release.status.as_ref().is_ok_and(|it| it.record.is_none())
            {
                terminal::say(&view::warning(&release.address.missing()));
            }
            let text = match self.output {
                Output::Json => {
                    terminal::json_text(&json!({"releases": [json::status(release)]}), !self.watch)
                }
                _ => Ok(view::overview::detail(release)),
            };
            is_read = text.and_then(|text| self.draw(text));
            self.watch && is_read == Ok(true)
        };
        subject.fleet.follow(key, depth, show).await?;
        is_read.map(|_| Exit::Done)
    }

    async fn survey(
        &mut self,
        Subject { fleet, selection }: &Subject,
        depth: Depth,
    ) -> Result<Exit> {
        loop {
            let overview = fleet.status(selection, depth).await?;
            let errors = || {
                (overview.releases.iter())
                    .filter_map(|it| Some((&it.address, it.status.as_ref().err()?)))
            };
            let text = if self.output == Output::Json {
                let obstacles = overview.obstacles.iter().map(|(app, obstacle)| {
                    json!({"app": fleet.project.apps[*app].name, "message": obstacle.why})
                });
                let rest = json!({
                    "obstacles": obstacles.collect::<Vec<_>>(),
                    "leftovers": overview.leftovers,
                    "errors": json::errors(errors()),
                });
                terminal::json_text(
                    &json::document(overview.releases.iter().map(json::status), rest),
                    !self.watch,
                )?
            } else {
                view::overview::overview(&overview)
            };
            if !(self.draw(text)? && self.watch) {
                return Ok(Exit::after(errors()));
            }
            tokio::time::sleep(REFRESH).await;
            fleet.forget_outages();
        }
    }

    /// While watching, each state in JSON is a document on a line of its own. Gives whether anyone
    /// is still reading.
    fn draw(&mut self, text: String) -> Result<bool> {
        if text == self.shown {
            return Ok(true);
        }
        let is_one_of_many = self.watch && self.output == Output::Text;
        if is_one_of_many && std::io::stdout().is_terminal() {
            drop(console::Term::stdout().clear_screen());
        } else if is_one_of_many && !self.shown.is_empty() {
            terminal::print("\n")?;
        }
        self.shown = text;
        terminal::print_if_read(&self.shown)
    }
}
