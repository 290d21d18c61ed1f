//! One piece of work on the targets: a rollout, the repair of drift, or a rollback.

use std::collections::HashMap;

use regatta_core::Result;
use regatta_core::plan::Address;
use regatta_core::planner::Permits;
use regatta_core::record::Outcome;
use regatta_core::wave::OnFailure;
use regatta_engine::{CancellationToken, Waiting};
use regatta_fleet::{
    Aim, Company, DEFAULT_TIMEOUT, Ended, Ending, Key, Obstacle, Order, Planned, Selection, Terms,
};

use super::loading::{Edition, problems};
use crate::replicas::Claim;

#[derive(Clone, PartialEq)]
pub enum Purpose {
    Rollout(Company),
    Repair,
    Rollback(Aim),
}

pub struct Job {
    pub edition: Edition,
    pub purpose: Purpose,
    pub selection: Selection,
    /// The revision that each release had when the job was decided on.
    pub revisions: HashMap<Key, Option<u32>>,
    pub claims: Vec<Claim>,
    pub cancel: CancellationToken,
}

/// What came of one release.
pub struct Finding {
    pub address: Address,
    pub has_changed: bool,
    pub obstacle: Option<Obstacle>,
    /// Why it failed before anything was written, so that its record does not tell.
    pub error: Option<String>,
}

impl Job {
    /// Empty if the job was overtaken, and has to be decided on afresh.
    pub async fn run(self) -> Result<Vec<Finding>> {
        let revoked = async {
            Claim::any_revoked(&self.claims).await;
            self.cancel.cancel();
            Claim::any_lost(&self.claims).await;
        };
        tokio::select! {
            biased;
            () = revoked => Ok(Vec::new()),
            findings = Box::pin(self.work()) => findings,
        }
    }

    async fn work(&self) -> Result<Vec<Finding>> {
        let (aim, company) = match &self.purpose {
            Purpose::Rollout(company) => (Aim::Apply, *company),
            Purpose::Repair => (Aim::Apply, Company::None),
            Purpose::Rollback(aim) => (aim.clone(), Company::None),
        };
        let order = Order {
            aim,
            company,
            permits: Permits {
                take_over: self.purpose == Purpose::Repair,
                ..Permits::default()
            },
            patience: Some(DEFAULT_TIMEOUT),
            ..Order::default()
        };
        let fleet = &self.edition.fleet;
        let planning = self
            .cancel
            .run_until_cancelled(fleet.plan(&self.selection, order));
        let Some(rollout) = planning.await.transpose()? else {
            return Ok(Vec::new());
        };
        if !rollout
            .releases
            .iter()
            .all(|release| self.still_holds(release))
        {
            return Ok(Vec::new());
        }
        let terms = Terms {
            waiting: Waiting::ForHealth,
            timeout: None,
            on_failure: (self.purpose == Purpose::Repair).then_some(OnFailure::Stop),
            is_old: false,
            gives_way: false,
        };
        let ended = fleet.run(&rollout, terms).await?;
        Ok(rollout.releases.iter().zip(&ended).map(finding).collect())
    }

    /// A person may have applied or rolled back since the job was decided on.
    fn still_holds(&self, release: &Planned) -> bool {
        match (
            release.key().and_then(|key| self.revisions.get(&key)),
            &release.outline,
        ) {
            (Some(&revision), Ok(outline)) => outline.live.map(|(number, _)| number) == revision,
            _ => true,
        }
    }
}

fn finding((release, Ended { ending, .. }): (&Planned, &Ended)) -> Finding {
    Finding {
        address: release.address.clone(),
        has_changed: matches!(ending, Ending::Ran(ran) if ran.outcome == Outcome::Healthy && !ran.changes.is_empty()),
        obstacle: ending.obstacle(&release.address),
        error: match ending {
            Ending::Failed(error) => problems(error, None).into_iter().next(),
            _ => None,
        },
    }
}
