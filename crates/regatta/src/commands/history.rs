//! `regatta history`.

use regatta_core::{Error, Result};
use serde_json::json;

use crate::arguments::{self, Output};
use crate::invocation::Invocation;
use crate::subject::Wanted;
use crate::{Exit, json, terminal, view};

pub async fn history(arguments: arguments::History, invocation: &Invocation) -> Result<Exit> {
    let wanted = Wanted::new(&arguments.release, arguments.path.as_deref());
    let subject = invocation.subject(wanted, false).await?;
    let records = subject
        .fleet
        .records(&subject.selection.keys(&subject.fleet.project))
        .await;
    if let [only] = &records[..] {
        only.record.as_ref().map_err(Error::clone)?;
        if only.revisions().is_empty() {
            return Err(only.address.missing());
        }
    }
    let errors = || {
        records
            .iter()
            .filter_map(|it| Some((&it.address, it.record.as_ref().err()?)))
    };
    match (invocation.output, &records[..]) {
        (Output::Json, _) => {
            let rest = json!({"errors": json::errors(errors())});
            terminal::print_json(&json::document(records.iter().map(json::history), rest))?;
        }
        (_, [only]) => terminal::print(&view::history::revisions(&only.address, only.revisions()))?,
        (_, all) => {
            let apps = all.chunk_by(|a, b| a.key.app == b.key.app);
            terminal::print(
                &apps
                    .map(view::history::versions)
                    .collect::<Vec<_>>()
                    .join("\n"),
            )?;
        }
    }
    Ok(Exit::after(errors()))
}
