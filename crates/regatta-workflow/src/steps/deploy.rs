//! `deploy`: takes apps through their waves, as `regatta apply` does.

use async_trait::async_trait;
use regatta_core::digest::Digest;
use regatta_core::plan::Counts;
use regatta_core::printable::{count, listed};
use regatta_core::{Error, Result};
use regatta_engine::Waiting;
use regatta_fleet::{
    Caller, DEFAULT_TIMEOUT, Fleet, Order, Planned, Rollout, Selection, Severity, Terms,
};
use regatta_source::project::OneOrMany;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Check, Context, Kind, Stop, is_computed};
use crate::event::Event;

/// Rolls apps out through their waves. With a `target`, only to those.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Deploy {
    Named(OneOrMany<String>),
    Long(LongForm),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct LongForm {
    /// Names or globs. Default: every app.
    apps: Option<OneOrMany<String>>,
}

#[async_trait(?Send)]
impl Kind for Deploy {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        if check.is_in_wave {
            return Err(Error::new("`deploy` cannot be a step of a wave")
                .hint("order apps with `dependsOn`"));
        }
        let mut known = self.apps()?.to_vec();
        known.retain(|name| !is_computed(name));
        Selection::new(check.project, &known, &[]).map(drop)
    }

    fn runs_once(&self) -> bool {
        true
    }

    fn stops_by_itself(&self) -> bool {
        true
    }

    /// Each release has its own limit, and a soak takes what it takes.
    fn timeout(&self, _context: &Context<'_>) -> Option<std::time::Duration> {
        None
    }

    async fn inputs(&self, fleet: &Fleet) -> Vec<Digest> {
        let apps = self.apps().unwrap_or_default();
        let selection = Selection::new(&fleet.project, apps, &[]);
        let selection = selection.unwrap_or_else(|_| Selection::everything(&fleet.project));
        let mut versions = Vec::new();
        for app in selection.apps {
            let version = fleet.version_with(app, fleet.vars().clone()).await;
            versions.extend(version.ok().flatten());
        }
        versions
    }

    fn preview(&self) -> String {
        match self.apps().unwrap_or_default() {
            [] => "deploy every app".to_owned(),
            apps => format!("deploy {}", listed(apps)),
        }
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let fleet = context.fleet().called_by(Caller {
            cancel: context.cancel().clone(),
            ..context.fleet().caller().clone()
        });
        let order = Order {
            patience: Some(DEFAULT_TIMEOUT),
            ..Order::default()
        };
        let planning = Box::pin(self.plan(&fleet, order, context));
        let planned = context.cancel().run_until_cancelled(planning).await;
        let rollout = planned.unwrap_or_else(|| Err(Error::new("it was interrupted")))?;
        let terms = Terms {
            waiting: Waiting::ForHealth,
            timeout: None,
            on_failure: None,
            is_old: false,
            gives_way: false,
        };
        let ended = Box::pin(fleet.run(&rollout, terms)).await?;
        let all = || rollout.releases.iter().zip(&ended);
        Error::all(
            all()
                .filter_map(|(it, ended)| Some(ended.ending.error()?.clone().context(&it.address))),
        )?;

        let obstacles = all().filter_map(|(it, ended)| ended.ending.obstacle(&it.address));
        match obstacles.rev().max_by_key(|it| it.severity) {
            Some(it) if it.severity == Severity::Failure => return Err(Error::new(it.why).into()),
            Some(it) => return Err(Stop::Held(it.why)),
            None => {}
        }
        let done: Counts = all().map(|(it, ended)| ended.ending.counts(it)).sum();
        context.progress(&format!(
            "{} in {}",
            count(done.changes(), "change"),
            count(ended.len(), "release")
        ));
        Ok(result(&rollout))
    }

    /// An earlier step may bring what a release lacks now.
    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        let rollout = Box::pin(self.plan(context.fleet(), Order::default(), context)).await?;
        let errors = rollout.errors().chain(rollout.refusals());
        Error::all(errors.map(|(address, error)| error.clone().context(address)))?;
        context
            .has_changes
            .set(rollout.releases.iter().any(Planned::has_changes));
        Ok(Some(result(&rollout)))
    }
}

impl Deploy {
    /// None stands for all.
    fn apps(&self) -> Result<&[String]> {
        match self {
            Self::Named(apps) | Self::Long(LongForm { apps: Some(apps) }) => match apps {
                OneOrMany::One(app) => Ok(std::slice::from_ref(app)),
                OneOrMany::Many(apps) if apps.is_empty() => {
                    Err(Error::new("`deploy` names no app")
                        .hint("name one, or write `deploy: {}` for all"))
                }
                OneOrMany::Many(apps) => Ok(apps),
            },
            Self::Long(LongForm { apps: None }) => Ok(&[]),
        }
    }

    async fn plan<'f>(
        &self,
        fleet: &'f Fleet,
        order: Order,
        context: &Context<'_>,
    ) -> Result<Rollout<'f>> {
        let mut selection = Selection::new(&fleet.project, self.apps()?, &[])?;
        if let Some(targets) = context.picked {
            (selection.targets, selection.names_targets) =
                (targets.iter().copied().collect(), true);
        }
        if selection.keys(&fleet.project).is_empty() {
            return Err(Error::new("there is no release to deploy")
                .hint("check the step's `target`, and each app's `where`"));
        }
        let rollout = fleet.plan(&selection, order).await?;
        context.tell(Event::Planned(fleet, &rollout));
        Ok(rollout)
    }
}

fn result(rollout: &Rollout<'_>) -> Value {
    let versions = (rollout.releases.iter())
        .filter_map(|it| Some((&it.address.app, it.outline.as_ref().ok()?.version.short())));
    json!({"versions": versions.collect::<Value>()})
}
