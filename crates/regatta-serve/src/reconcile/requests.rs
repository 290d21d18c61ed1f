//! Answers the web server. Each request reads the targets afresh, beside the loop.

use regatta_core::{Error, Result};
use regatta_fleet::{
    Aim, Caller, Company, Destination, Fleet, Gating, Key, Order, Selection, json,
};
use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::Reconciler;
use super::dispatch::Running;
use super::job::Purpose;
use super::stage::Stage;
use crate::desk::{Action, Pick, Reply, Request};

impl Reconciler {
    pub(super) fn answer(&mut self, stage: Option<&Stage>, request: Request, reply: Reply) {
        let answer = match (request, stage) {
            (Request::Refresh, _) => {
                self.hurry.notify_one();
                Ok(json!({}))
            }
            (_, None) => Err(Error::new("the source has not been read yet")),
            (
                Request::Act {
                    action: Action::Rollback,
                    pick,
                    by,
                },
                Some(stage),
            ) => self.roll_back(stage, &pick, by),
            (request, Some(stage)) => {
                let (edition, caller, only) = (
                    stage.edition.clone(),
                    self.caller.clone(),
                    self.options.only_target.clone(),
                );
                spawn_local(Box::pin(async move {
                    // Whoever asked may have gone.
                    drop(
                        reply.send(look_up(&edition.fleet, caller, only.as_deref(), request).await),
                    );
                }));
                return;
            }
        };
        drop(reply.send(answer));
    }

    fn roll_back(&mut self, stage: &Stage, pick: &Pick, by: String) -> Result<Value> {
        let (selection, aim) = rollback_of(
            &stage.edition.fleet,
            pick,
            self.options.only_target.as_deref(),
        )?;
        for &app in &selection.apps {
            let name = &stage.edition.fleet.project.apps[app].name;
            // A second click would take the app back by two versions.
            let is_its = |job: &&Running| job.apps.contains_key(name);
            if self
                .dispatcher
                .running
                .values()
                .filter(is_its)
                .any(|job| matches!(job.purpose, Purpose::Rollback(_)))
            {
                return Err(Error::new(format!("{name} is being rolled back already")));
            }
            self.dispatcher.stop(|job| job.apps.contains_key(name));
        }
        self.start(stage, Purpose::Rollback(aim), selection, Some(by));
        Ok(json!({}))
    }
}

async fn look_up(
    fleet: &Fleet,
    caller: Caller,
    only: Option<&str>,
    request: Request,
) -> Result<Value> {
    match request {
        Request::Refresh => Ok(Value::Null),
        Request::Release { app, target } => {
            let pick = Pick {
                app: Some(app),
                target: Some(target),
                ..Pick::default()
            };
            let selection = select(fleet, &pick, only)?;
            match selection.keys(&fleet.project)[..] {
                [key] => Ok(release(fleet, key, &selection).await),
                _ => Err(Error::usage("there is no such release")),
            }
        }
        Request::History { app } => {
            let selection = select(
                fleet,
                &Pick {
                    app: Some(app),
                    ..Pick::default()
                },
                only,
            )?;
            let records = fleet.records(&selection.keys(&fleet.project)).await;
            let releases: Value = records.iter().map(json::history).collect();
            let failed =
                (records.iter()).filter_map(|it| Some((&it.address, it.record.as_ref().err()?)));
            Ok(json!({"releases": releases, "errors": json::errors(failed)}))
        }
        Request::RollbackPreview(pick) => {
            let (selection, aim) = rollback_of(fleet, &pick, only)?;
            let rollout = fleet
                .plan(
                    &selection,
                    Order {
                        aim,
                        ..Order::default()
                    },
                )
                .await?;
            let releases: Value = rollout
                .releases
                .iter()
                .map(|it| json::planned(it, None))
                .collect();
            let errors = json::errors(rollout.errors().chain(rollout.refusals()));
            Ok(json!({"summary": rollout.counts(), "releases": releases, "errors": errors}))
        }
        Request::Act { action, pick, by } => {
            let gating = match (action, &pick.version) {
                (Action::Approve, None) => {
                    return Err(Error::usage("an approval has to name its version"));
                }
                (Action::Approve, Some(version)) => match destination(version)? {
                    Destination::Version(start) => Gating::Approve(Some(start)),
                    _ => return Err(Error::usage("that is no version")),
                },
                (Action::Pause, _) => Gating::Pause(pick.reason.clone()),
                _ => Gating::Resume,
            };
            let (fleet, selection) = (
                fleet.called_by(Caller {
                    actor: by,
                    ..caller
                }),
                select(fleet, &pick, only)?,
            );
            let all = fleet
                .gate_all(&selection, pick.wave.as_deref(), &gating)
                .await?;
            Error::all(
                all.iter()
                    .filter_map(|it| Some(it.result.clone().err()?.context(&it.address))),
            )?;
            if all.is_empty() {
                return Err(Error::usage("nothing waits for that"));
            }
            Ok(json!({"releases": all.iter().map(|it| &it.address).collect::<Vec<_>>()}))
        }
    }
}

async fn release(fleet: &Fleet, key: Key, selection: &Selection) -> Value {
    let keys = [key];
    let (assessed, graph) = futures::join!(fleet.assess(&keys), fleet.graph(key));
    let Some(assessed) = assessed.first() else {
        return Value::Null;
    };
    let mut release = json::status(assessed);
    let node = |(id, after)| {
        let mut node = json!(id);
        node["after"] = json!(after);
        node
    };
    release["graph"] = graph.unwrap_or_default().into_iter().map(node).collect();
    release["revisions"] = json!(
        assessed
            .record()
            .map_or(&[][..], |record| &record.revisions)
    );
    if assessed.is_behind() {
        let order = Order {
            company: Company::None,
            ..Order::default()
        };
        for planned in fleet
            .plan(selection, order)
            .await
            .iter()
            .flat_map(|it| &it.releases)
        {
            release["changes"] = json::planned(planned, None)["changes"].take();
        }
    }
    release
}

fn select(fleet: &Fleet, pick: &Pick, only: Option<&str>) -> Result<Selection> {
    let mut selection =
        Selection::new(&fleet.project, pick.app.as_slice(), pick.target.as_slice())?;
    selection
        .targets
        .retain(|&at| only.is_none_or(|name| fleet.project.targets[at].name == name));
    Ok(selection)
}

fn rollback_of(fleet: &Fleet, pick: &Pick, only: Option<&str>) -> Result<(Selection, Aim)> {
    let selection = select(fleet, pick, only)?;
    if !selection.names_apps || selection.apps.len() > 1 {
        return Err(Error::usage("a rollback has to name one app"));
    }
    let destination = pick.version.as_deref().map(destination).transpose()?;
    Ok((selection, Aim::Rollback(destination.unwrap_or_default())))
}

fn destination(text: &str) -> Result<Destination> {
    text.parse().map_err(Error::usage)
}
