//! The soak of one release: it has to stay healthy for a time, which starts again after a relapse.

use std::time::Duration;

use regatta_core::error::Category;
use regatta_core::record::{Outcome, Record, Revision};
use regatta_core::{Error, Result, span};

use super::{Ending, Run, Seat};
use crate::{Notice, Outline, Planned};

/// A release that loses its health more often than this during one soak has failed.
const MOST_RELAPSES: usize = 2;

impl Run<'_> {
    /// `None` once the release has been healthy for `soak` without a break.
    pub(super) async fn soak(&self, seat: Seat, at: usize, soak: Duration) -> Option<Ending> {
        let Some(Ending::Ran(ran)) = self.tally().endings.get(&at).cloned() else {
            return None;
        };
        let release = &self.rollout.releases[at];
        let outline = release.outline.as_ref().ok()?;
        let mut starts_anew = ran.found_unready && ran.changes.is_empty();
        for relapses in 0.. {
            let watching = self.watch(release, outline, soak, std::mem::take(&mut starts_anew));
            let error = match self.legs[seat.leg].halt.run_until_cancelled(watching).await {
                None => return (self.fleet.caller.cancel.is_cancelled()).then(Ending::interrupted),
                Some(Ok(None)) => break,
                Some(Err(error)) => {
                    return Some(Ending::Failed(error.context("cannot watch its soak")));
                }
                Some(Ok(Some(why))) if relapses == MOST_RELAPSES => {
                    Error::of(Category::Unhealthy, why)
                }
                Some(Ok(Some(why))) => {
                    self.fleet.tell(Notice::HealthLost {
                        release: &release.address,
                        why: &why,
                    });
                    match self.turn(at, Some(seat)).await {
                        Ending::Ran(again) if again.outcome == Outcome::Healthy => continue,
                        Ending::Ran(again) if again.outcome != Outcome::Failed => {
                            return Some(Ending::Ran(again));
                        }
                        Ending::Ran(again) => again.error?,
                        Ending::Failed(error) => Error::of(Category::Unhealthy, why).and(error),
                        other => return Some(other),
                    }
                }
            };
            return Some(ran.failed(error));
        }
        None
    }

    /// Gives the reason if health is lost. The record says so too, for whoever continues the rollout.
    async fn watch(
        &self,
        release: &Planned,
        outline: &Outline,
        soak: Duration,
        starts_anew: bool,
    ) -> Result<Option<String>> {
        let opened = self.reopen(release, outline, false, false).await?;
        let request = self.rollout.order.request(self.fleet, release, &opened);
        let prepared = self.fleet.prepare(&opened, &request, None, None).await?;
        let (engine, now) = (self.fleet.engine(&*opened.driver), opened.driver.now());
        let revision = still_there(prepared.record(), outline)?;
        let since = revision.healthy_since.filter(|_| !starts_anew);
        if since.is_none() {
            engine.note_health(revision.number, None).await?;
        }
        let until = span::end(since.unwrap_or(now), soak);
        if until > now {
            self.fleet.tell(Notice::Soaking {
                release: &release.address,
                until,
            });
        }
        let Some(why) = engine.trouble_before(&prepared.plan, until).await? else {
            let stored = opened.driver.read_record().await?;
            still_there(stored.as_ref().map(|it| &it.record), outline)?;
            if until > now {
                self.fleet.tell(Notice::Soaked(&release.address));
            }
            return Ok(None);
        };
        let why = format!("it lost its health during the soak: {why}");
        engine.note_health(revision.number, Some(&why)).await?;
        Ok(Some(why))
    }
}

/// What another run has put there, such as a rollback, proves nothing about this version.
pub(super) fn still_there<'a>(
    record: Option<&'a Record>,
    outline: &Outline,
) -> Result<&'a Revision> {
    let current = record
        .and_then(Record::current)
        .filter(|it| it.version == outline.version);
    current.ok_or_else(|| Error::of(Category::Stale, "another run has replaced this version"))
}
