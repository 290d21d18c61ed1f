//! Gets a plan: reads the record, has the driver observe, and hands both to the planner.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use regatta_core::binding::Binding;
use regatta_core::desired::{Desired, Provenance};
use regatta_core::driver::{Depth, Stored};
use regatta_core::ignore::Ignore;
use regatta_core::plan::{Plan, Preview, Verb};
use regatta_core::planner::{Permits, Planner};
use regatta_core::record::{Outcome, Purpose, Record, Revision};
use regatta_core::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::{Engine, Event, former_secrets, steps};

const LOCK_POLL: Duration = Duration::from_millis(250);
/// Longer than a lease, so that a dead holder is always outwaited.
const SHORTEST_QUEUE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Intent {
    Apply(Arc<Desired>),
    /// To this revision, or to the previous good one.
    Rollback(Option<u32>),
    /// From a failed revision to the last healthy one.
    Recover,
    Destroy,
}

#[derive(Clone)]
pub struct Request {
    pub intent: Intent,
    pub permits: Permits,
    pub depth: Depth,
    /// For a rollback: rules beside those of the present revision and of the one that it returns to.
    pub ignore: Vec<Ignore>,
}

impl Request {
    pub fn new(intent: Intent, permits: Permits) -> Self {
        Self {
            intent,
            permits,
            depth: Depth::Quick,
            ignore: Vec::new(),
        }
    }

    /// Undoes a failed run. Whatever that run was allowed to do may be undone, however much it is.
    pub fn undoing(failed: &[Preview]) -> Self {
        let replaced = failed
            .iter()
            .filter(|preview| preview.action.verb() == Verb::Replace);
        let replace = replaced.map(|preview| (&preview.id).into()).collect();
        Self::new(
            Intent::Recover,
            Permits {
                mass_delete: true,
                replace,
                ..Permits::default()
            },
        )
    }
}

/// A plan, with the record that it builds on.
pub struct Prepared {
    pub plan: Plan,
    pub stored: Option<Stored>,
}

impl Prepared {
    pub fn record(&self) -> Option<&Record> {
        self.stored.as_ref().map(|stored| &stored.record)
    }

    /// Fixes the plan, so that it can be run later and still do only this.
    pub fn bind(&self) -> Binding {
        Binding::new(&self.plan, self.record(), crate::nonce())
    }
}

impl Engine<'_> {
    /// With `patience`, it first waits that long for another run to free the lock.
    pub async fn plan(&self, request: &Request, patience: Option<Duration>) -> Result<Prepared> {
        let deadline = patience.map(|patience| Instant::now() + patience.max(SHORTEST_QUEUE));
        let mut announced = None;
        loop {
            let stored = self.driver.read_record().await?;
            let holder = stored
                .as_ref()
                .and_then(|stored| stored.record.holder(self.driver.now()));
            let Some((lock, deadline)) = holder.zip(deadline) else {
                return self.plan_on(stored, request).await;
            };
            if Instant::now() > deadline {
                return Err(
                    Error::new(format!("{} is still applying this release", lock.holder))
                        .hint("run again when that is done, or wait longer with --timeout"),
                );
            }
            if announced.replace(lock.nonce.clone()).as_ref() != Some(&lock.nonce) {
                self.report(Event::Queued { behind: lock });
            }
            sleep(LOCK_POLL).await;
        }
    }

    /// Plans again, and refuses unless the result stays within `binding`.
    pub async fn plan_within(
        &self,
        binding: &Binding,
        request: &Request,
        patience: Option<Duration>,
    ) -> Result<Prepared> {
        if binding.identity.is_some() {
            let identity = self.driver.identity().await?;
            binding.check_target(&self.driver.address().target, &identity)?;
        }
        if let Intent::Apply(desired) = &request.intent {
            binding.check_source(desired)?;
        }
        let prepared = self.plan(request, patience).await?;
        binding.check(&prepared.plan, prepared.record())?;
        Ok(prepared)
    }

    async fn plan_on(&self, stored: Option<Stored>, request: &Request) -> Result<Prepared> {
        let record = stored.as_ref().map(|stored| &stored.record);
        let (mut predecessor, mut destroyed) = (None, Desired::default());
        let (purpose, desired) = match &request.intent {
            Intent::Apply(desired) => {
                check_project(record, desired, &request.permits)?;
                if record.and_then(Record::current).is_none() {
                    predecessor = self.driver.predecessor(desired).await?.map(Arc::new);
                }
                (Purpose::Apply, Arc::clone(desired))
            }
            Intent::Destroy => {
                destroyed = self.contents_with_hooks(record).await?;
                (Purpose::Destroy, Arc::new(destroyed.remains()))
            }
            going_back => {
                let revision = self.destination(record, going_back)?;
                let to = revision.number;
                let mut desired = self.restore(to, record, &request.ignore).await?;
                desired.provenance = Provenance {
                    version: Some(revision.version),
                    served: false,
                    ..revision.provenance.clone()
                };
                (Purpose::Rollback { to }, Arc::new(desired))
            }
        };
        let mut recorded = Cow::from(record.map_or(&[][..], |record| &record.inventory));
        if let Some(inherited) = predecessor.as_ref().map(|it| &it.inventory) {
            let recorded = recorded.to_mut();
            let ids: HashSet<_> = inherited.iter().map(|entry| &entry.id).collect();
            recorded.retain(|kept| !ids.contains(&kept.id));
            recorded.extend_from_slice(inherited);
        }
        let observing = self.driver.observe(&desired, &recorded, request.depth);
        let (survey, former) =
            futures::join!(observing, self.with_former_secrets(record, &desired));
        let mut survey = survey?;
        for revision in &former {
            survey.mask.learn_release(revision);
        }
        // A hook may print what the release's Secrets hold.
        for secret in destroyed.objects.iter().filter(|it| it.id.is_secret()) {
            survey.mask.learn(secret.body());
        }
        let desired = former_secrets::handed_on(desired, &survey.mask);
        let planner = Planner {
            address: self.driver.address(),
            purpose,
            desired: Arc::clone(&desired),
            recorded: &recorded,
            permits: &request.permits,
            predecessor,
        };
        let agenda = planner.agenda(record, &survey);
        let mut hooks = Vec::new();
        if let Some(agenda) = agenda.as_ref().filter(|agenda| !agenda.owed.is_empty()) {
            let owed = agenda.hooks(&desired);
            hooks = self.driver.try_hooks(owed, &desired, &recorded).await?;
        }
        let plan = planner.plan(survey, agenda, hooks)?;
        // Changes that wait for each other are an error of the plan, not of its run.
        steps::graph(&plan, true)?;
        Ok(Prepared { plan, stored })
    }

    /// A field that has been left to someone else since is not taken back by a rollback.
    async fn restore(
        &self,
        number: u32,
        record: Option<&Record>,
        extra: &[Ignore],
    ) -> Result<Desired> {
        let current = record
            .and_then(Record::current)
            .map_or(number, |current| current.number);
        let (desired, present) = futures::join!(
            self.driver.load_revision(number),
            self.driver.load_revision(current)
        );
        let mut desired = desired?;
        for rule in present
            .map(|present| present.ignore)
            .unwrap_or_default()
            .iter()
            .chain(extra)
        {
            if !desired.ignore.contains(rule) {
                desired.ignore.push(rule.clone());
            }
        }
        Ok(desired)
    }

    fn destination<'r>(&self, record: Option<&'r Record>, intent: &Intent) -> Result<&'r Revision> {
        let record = record
            .filter(|record| record.current().is_some())
            .ok_or_else(|| self.driver.address().missing())?;
        match intent {
            Intent::Rollback(Some(number)) => record.revision(*number),
            Intent::Recover => record.last_healthy().ok_or_else(|| no_refuge(record)),
            _ => record.previous_good().ok_or_else(|| {
                Error::new("there is no earlier good revision to go back to")
                    .hint("`regatta history` lists the revisions; name one with --to")
            }),
        }
    }
}

/// Two projects with an app of one name would prune each other's objects.
fn check_project(record: Option<&Record>, desired: &Desired, permits: &Permits) -> Result<()> {
    let deployed = record.filter(|record| record.current().is_some());
    let owner = deployed.and_then(|record| record.project.as_ref());
    match owner.zip(desired.provenance.project.as_ref()) {
        Some((owner, ours)) if owner != ours && !permits.take_over => Err(Error::new(format!(
            "the release belongs to the project {owner}, not to {ours}"
        ))
        .hint("give the app another name or namespace; to move it here, pass --take-over")),
        _ => Ok(()),
    }
}

/// Why a failed revision has none to be rolled back to.
fn no_refuge(record: &Record) -> Error {
    let was_healthy = |revision: &Revision| revision.outcome == Outcome::Healthy;
    if record.revisions.iter().any(was_healthy) {
        Error::new("this version is itself the last one that was healthy").hint(
            "look for a cause outside the release, or go further back with `regatta rollback`",
        )
    } else {
        Error::new("no earlier version has been healthy")
            .hint("correct the source and apply it, or remove the release with `regatta destroy`")
    }
}
