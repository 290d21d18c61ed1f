//! `regatta doctor`.

use regatta_core::Result;
use regatta_fleet::Diagnosis;
use serde_json::json;

use crate::arguments::{self, Output};
use crate::invocation::{Invocation, here_unless};
use crate::subject::Wanted;
use crate::{Exit, terminal, view};

pub async fn doctor(arguments: arguments::Doctor, invocation: &Invocation) -> Result<Exit> {
    invocation.fail_as(json!({"ok": false, "checks": []}));
    let path = here_unless(arguments.path);
    let wanted = Wanted::new(&arguments.release, Some(&path));
    let subject = invocation.subject(wanted, false).await?;
    let all = subject.fleet.diagnose(&subject.selection).await?;
    let is_ok = !all.iter().any(|it| it.check.is_problem());

    if invocation.output == Output::Json {
        let checks = all.iter().map(|Diagnosis { target, app, check }| {
            let mut check = json!(check);
            (check["target"], check["app"]) = (json!(target), json!(app));
            check
        });
        let checks: Vec<_> = checks.collect();
        terminal::print_json(&json!({"ok": is_ok, "checks": checks, "errors": []}))?;
    } else {
        terminal::print(&view::doctor::diagnoses(&all))?;
    }
    Ok(if is_ok { Exit::Done } else { Exit::Failed })
}
