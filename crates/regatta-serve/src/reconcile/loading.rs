//! Looks at the source, and reads each new state of it whole before anything acts on it.

use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use regatta_core::digest::{Digest, Digester};
use regatta_core::error::Problem;
use regatta_core::printable::listed;
use regatta_core::target::Access;
use regatta_core::wave::{Amount, Rule};
use regatta_core::{Error, Result};
use regatta_fleet::{Caller, Course, Fleet, Settings, blocking};
use regatta_kube::Contexts;
use regatta_source::project::{App, Project, Surroundings};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Event, Mailbox};
use crate::Options;
use crate::board::Trouble;
use crate::origin::{Origin, Snapshot};

/// One state of the source, ready to be rolled out.
#[derive(Clone)]
pub struct Edition {
    pub fleet: Fleet,
    pub snapshot: Rc<Snapshot>,
    /// For each app.
    pub versions: Rc<[Option<Digest>]>,
    /// Of the project's own file, which has all that changes a release without changing its version.
    pub outline: Digest,
}

/// Never ends. A state that cannot be read is tried again each time, as a chart may have been out of reach.
pub async fn follow(
    mut origin: Origin,
    options: Rc<Options>,
    caller: Caller,
    hurry: Rc<Notify>,
    mailbox: Mailbox,
) {
    let mut unread: Option<Rc<Snapshot>> = None;
    loop {
        let looked = origin
            .look()
            .await
            .map(|found| unread = found.map(Rc::new).or(unread.take()));
        let event = match (looked, unread.take()) {
            (Err(error), snapshot) => {
                unread = snapshot;
                Err(Trouble {
                    commit: None,
                    problems: problems(&error, None),
                })
            }
            (Ok(()), None) => Ok(None),
            (Ok(()), Some(snapshot)) => Box::pin(load(&snapshot, &options, &caller))
                .await
                .map(Some)
                .map_err(|error| {
                    let (commit, problems) =
                        (snapshot.commit.clone(), problems(&error, Some(&snapshot)));
                    unread = Some(snapshot);
                    Trouble { commit, problems }
                }),
        };
        mailbox.post(Event::Looked(event));
        drop(timeout(options.interval, hurry.notified()).await);
    }
}

async fn load(snapshot: &Rc<Snapshot>, options: &Options, caller: &Caller) -> Result<Edition> {
    let (folder, only) = (snapshot.folder.clone(), options.only_target.clone());
    let kubeconfig = options.settings.kubeconfig.clone();
    let read = move || {
        let missing = || {
            Error::new("there is no regatta.yaml")
                .hint("write one with `regatta init`, or check --path")
        };
        let file = Project::find(&folder).ok_or_else(missing)?;
        let contexts = Contexts::load(kubeconfig.as_deref())?;
        let (names, current) = (contexts.names(), contexts.current());
        let around = match &only {
            // Its name may come from a glob over contexts that only others have.
            Some(name) => Surroundings::Only(name.clone()),
            None => Surroundings::Contexts {
                names,
                current: current.clone(),
            },
        };
        let mut project = Project::read(&file, &around)?;
        if let Some(name) = &only {
            reach_from_inside(&mut project, name, current)?;
        }
        let mut outline = Digester::default();
        outline.digest(Digest::of_bytes(&std::fs::read(&file).unwrap_or_default()));
        let outline = (project.targets.iter())
            .fold(&mut outline, |all, it| all.text(&it.name))
            .finish();
        Ok((project, outline))
    };
    let (project, outline) = blocking(read).await?;
    project.check_vars(&options.settings.vars)?;
    Error::all((0..project.apps.len()).filter_map(|app| Course::of(&project, app).err()))?;
    let settings = Settings {
        served: true,
        commit: snapshot.commit_id(),
        ..options.settings.clone()
    };
    let fleet = Fleet::new(project, Arc::default(), settings, caller.clone());
    fleet.check_steps(0..fleet.project.apps.len())?;
    let apps = fleet.project.apps.iter().enumerate();
    let version = async |(app, it): (usize, &App)| match it.targets[..] {
        [] => Ok(None),
        _ => fleet
            .version(app)
            .await
            .map_err(|error| error.context(&it.name)),
    };
    let versions = join_all(apps.map(version)).await;
    Error::all(versions.iter().filter_map(|it| it.clone().err()))?;
    Ok(Edition {
        versions: versions
            .into_iter()
            .map(Result::unwrap_or_default)
            .collect(),
        snapshot: Rc::clone(snapshot),
        fleet,
        outline,
    })
}

/// The target `name` is the cluster that this process has as its current one. Whom a wave's `take`
/// picks depends on contexts that only others have, so such a wave is passed over.
fn reach_from_inside(project: &mut Project, name: &str, current: Option<String>) -> Result<()> {
    let names: Vec<_> = project.targets.iter().map(|it| it.name.clone()).collect();
    let Some(target) = project.targets.iter_mut().find(|it| it.name == name) else {
        return Err(Error::new(format!("there is no target {name}"))
            .hint(format!("the targets are {}", listed(&names))));
    };
    if !matches!(target.access, Access::Hosts(_)) {
        let context =
            current.ok_or_else(|| Error::new("there is no current context, and this is no pod"))?;
        target.access = Access::Cluster(context);
    }
    for app in &mut project.apps {
        let rules = &mut Arc::make_mut(&mut app.strategy).rules;
        let last = rules.pop().map(|rule| Rule {
            take: Amount::ALL,
            ..rule
        });
        rules.retain(|rule| rule.take == Amount::ALL);
        rules.extend(last);
    }
    Ok(())
}

pub fn problems(error: &Error, snapshot: Option<&Snapshot>) -> Vec<String> {
    let line = |problem: &Problem| {
        let hint = problem
            .hint
            .as_ref()
            .map(|hint| format!(" ({hint})"))
            .unwrap_or_default();
        shortened(&format!("{problem}{hint}"), snapshot)
    };
    error.problems().iter().map(line).collect()
}

/// With paths as they are in the repository.
pub fn shortened(text: &str, snapshot: Option<&Snapshot>) -> String {
    match snapshot {
        Some(snapshot) => text.replace(&format!("{}/", snapshot.top().display()), ""),
        None => text.to_owned(),
    }
}
