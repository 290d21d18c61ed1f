//! How one release stands against its source, read without writing anything.

use jiff::{SignedDuration, Timestamp};
use regatta_core::digest::Digest;
use regatta_core::driver::Depth;
use regatta_core::error::Category;
use regatta_core::gate::{Gate, Hold};
use regatta_core::plan::Address;
use regatta_core::printable::moment;
use regatta_core::record::{AfterSteps, Record, Revision};
use regatta_core::status::State;
use regatta_core::wave::Rule;
use regatta_core::{Error, Result, span};
use regatta_engine::Status;
use regatta_kube::Opening;
use regatta_source::project::Vars;

use crate::open::{Inputs, Opened, Visit};
use crate::{Key, Obstacle};

pub struct Assessed {
    pub key: Key,
    pub address: Address,
    /// As the release stands by itself. Its place in a rollout adds `hold` and `ahead`.
    pub status: Result<Status>,
    /// The version of the source.
    pub version: Option<Digest>,
    pub wave: String,
    pub hold: Option<Hold>,
    /// What it waits for, if it has changes to come.
    pub ahead: Option<Obstacle>,
    /// Whether the steps after its wave have yet to pass for its revision.
    pub owes_steps: bool,
    /// Whether its source lets the server undo drift.
    pub corrects_drift: bool,
    /// How far the target's clock is ahead of ours.
    skew: SignedDuration,
}

/// Which vars fill in for those that were not given.
#[derive(Clone, Copy)]
pub enum Fallback<'a> {
    /// Those that the release was last applied with.
    Recorded,
    These(&'a Vars),
    None,
}

impl Visit<'_> {
    pub async fn assess(&self, app: usize, fallback: Fallback<'_>, depth: Depth) -> Assessed {
        let (fleet, key) = (self.fleet, self.key(app));
        let unread = Err(Error::new("it has not been read"));
        let mut assessed = Assessed::new(key, fleet.address(key), unread);
        let assess = async {
            let mut vars = match fallback {
                Fallback::Recorded if fleet.project.name.is_some() => {
                    self.recorded_vars(app).await?
                }
                Fallback::These(vars) => vars.clone(),
                _ => Vars::new(),
            };
            vars.extend(fleet.settings.vars.clone());
            let (opened, has_source) = self.open_to_read(app, &vars).await?;
            let (driver, mut found) = (&*opened.driver, None);
            let source = has_source.then_some(&*opened.source.desired);
            let keep = |status| found.replace(status).is_some();
            fleet.engine(driver).status(source, depth, keep).await?;
            assessed.status = found.ok_or_else(|| Error::new("the target gave no status"));
            assessed
                .address
                .namespace
                .clone_from(&driver.address().namespace);
            assessed.corrects_drift = opened.source.corrects_drift;
            assessed.skew = driver.now().duration_since(Timestamp::now());
            match source {
                Some(source) => assessed.version = Some(source.version()),
                // Without its secrets the source cannot be rendered, but its version still tells.
                None => assessed.compare(fleet.version_with(app, vars).await.ok().flatten()),
            }
            Ok(())
        };
        if let Err(error) = Box::pin(assess).await {
            assessed.status = Err(error);
        }
        assessed
    }

    /// With the source, unless there is none or it needs a secret that is not set here.
    pub async fn open_to_read(&self, app: usize, vars: &Vars) -> Result<(Opened, bool)> {
        let inputs = Inputs {
            opening: Opening::Read,
            vars,
            foreseen: &[],
        };
        if !self.fleet.settings.is_sourceless {
            match self.open(app, inputs).await {
                Err(error) if error.is(Category::Unset) => {}
                Err(error) => return Err(error),
                Ok(opened) => return opened.source.vouch(Ok(())).map(|()| (opened, true)),
            }
        }
        Ok((self.open_record(app, Opening::Read).await?, false))
    }

    async fn recorded_vars(&self, app: usize) -> Result<Vars> {
        let driver = self.open_record(app, Opening::Read).await?.driver;
        let last = (driver.read_record().await?).and_then(|mut it| it.record.revisions.pop());
        Ok(last.map(|it| it.provenance.vars).unwrap_or_default())
    }
}

impl Assessed {
    pub(crate) fn new(key: Key, address: Address, status: Result<Status>) -> Self {
        Self {
            key,
            address,
            status,
            version: None,
            wave: String::new(),
            hold: None,
            ahead: None,
            owes_steps: false,
            corrects_drift: false,
            skew: SignedDuration::ZERO,
        }
    }

    /// Takes `version` as the source's, without looking at any object.
    pub fn compare(&mut self, version: Option<Digest>) {
        self.version = version;
        if let Ok(status) = &mut self.status
            && let Some(revision) = &status.revision
            && version.is_some_and(|version| version != revision.version)
        {
            status.is_behind = true;
            if status.state > State::OutOfSync {
                status.message =
                    format!("the source has changed since revision {}", revision.number);
                status.state = State::OutOfSync;
            }
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref().ok()?.record.as_ref()
    }

    pub fn revision(&self) -> Option<&Revision> {
        self.status.as_ref().ok()?.revision.as_ref()
    }

    pub fn live_version(&self) -> Option<Digest> {
        Some(self.revision()?.version)
    }

    /// That of the source, if the target is still to get it.
    pub fn waiting_version(&self) -> Option<Digest> {
        (self.version).filter(|&version| self.is_behind() && Some(version) != self.live_version())
    }

    /// Whether the source has changes for it.
    pub fn is_behind(&self) -> bool {
        (self.status.as_ref()).is_ok_and(|it| it.is_behind || it.state == State::Pending)
    }

    pub fn state(&self) -> State {
        match &self.status {
            Ok(status) if self.hold.is_some() && self.is_behind() => status.state.min(State::Held),
            Ok(status) => status.state,
            Err(error) => State::of_error(error),
        }
    }

    pub fn message(&self) -> String {
        let status = match &self.status {
            Ok(status) => status,
            Err(error) => return error.summary(),
        };
        let is_waiting = matches!(status.state, State::Pending | State::OutOfSync);
        match (&self.hold, &self.ahead) {
            (Some(hold), _) if is_waiting || status.message.is_empty() => hold.to_string(),
            (None, Some(ahead)) if is_waiting => format!("it waits, because {}", ahead.why),
            _ if self.owes_steps && status.state == State::Ready => unpassed(&self.wave),
            _ => status.message.clone(),
        }
    }

    /// When the soak of `rule` ends, if that is still to come.
    pub fn soaks_until(&self, rule: &Rule) -> Option<Timestamp> {
        let revision = self
            .revision()
            .filter(|it| it.outcome.is_success() && !self.is_behind())?;
        let end = span::end(revision.healthy_since.or(revision.finished)?, rule.soak?);
        (end > self.now()).then_some(end)
    }

    /// Whether the run that was at work when it was read has died since. Nothing is written then.
    pub fn is_abandoned(&self) -> bool {
        let is_free = |record: &Record| record.holder(self.now()).is_none();
        self.state() == State::Applying && self.record().is_some_and(is_free)
    }

    pub fn after_steps(&self) -> Option<AfterSteps> {
        self.revision()?.after_steps
    }

    /// Whether its revision has had to pass steps after its wave, and has not.
    pub fn has_open_steps(&self) -> bool {
        self.after_steps()
            .is_some_and(|it| it != AfterSteps::Passed)
    }

    pub(crate) fn has_failed_steps(&self) -> bool {
        (self.record().zip(self.version))
            .is_some_and(|(it, version)| it.has_failed_steps_at(version))
    }

    /// Whether it has at least begun to change to `version`. If it has settled there and is behind
    /// all the same, a secret has changed, and that has yet to begin.
    pub(crate) fn has_begun(&self, version: Digest) -> bool {
        let is_settled = self.revision().is_some_and(|it| it.outcome.is_success());
        self.record().is_some_and(|it| it.has_changed_to(version))
            && !(is_settled && self.is_behind())
    }

    /// What keeps others from building on this release. With a `rule`, its soak counts.
    pub(crate) fn obstacle(&self, rule: Option<&Rule>) -> Option<Obstacle> {
        let address = &self.address;
        let has_failed = |(record, version): (&Record, _)| record.has_failed_at(version);
        match (self.state(), &self.hold) {
            (State::Unreachable | State::Failed | State::NotReady, _) => {
                Some(Obstacle::failure(address, &self.message()))
            }
            // A pod that crashes is ready now and then. Only another run can show that it works.
            _ if self.record().zip(self.version).is_some_and(has_failed) => Some(
                Obstacle::failure(address, "the last attempt at this version failed"),
            ),
            (State::Ready | State::Drifted, _) => {
                if !rule?.after.is_empty() && self.after_steps() != Some(AfterSteps::Passed) {
                    return Some(Obstacle::delay(address, &unpassed(&rule?.name)).general());
                }
                let end = moment(self.soaks_until(rule?)?);
                Some(Obstacle::delay(address, &format!("it soaks until {end}")).general())
            }
            (State::Held, Some(hold)) => Some(Obstacle::hold(address, hold)),
            (State::Pending | State::OutOfSync, _) => {
                Some(Obstacle::delay(address, "it has changes that are not applied yet").general())
            }
            (State::Applying, _) => Some(Obstacle::delay(address, &self.message()).general()),
            (State::Held, None) => Some(Obstacle::delay(address, &self.message())),
        }
    }

    /// A release that has changes to come is held by its own gate once its wave `is_reached`, and by
    /// a pause at any time.
    pub(crate) fn consider(&mut self, gate: &Gate, is_reached: bool) {
        let (record, version) = (
            self.record(),
            self.version.filter(|_| self.is_behind() && is_reached),
        );
        self.hold = (gate.pause(record)).or_else(|| gate.wait(record, version?, self.now()));
        self.wave.clone_from(&gate.rule.name);
        self.owes_steps = !gate.rule.after.is_empty() && self.has_open_steps();
    }

    fn now(&self) -> Timestamp {
        (Timestamp::now().checked_add(self.skew)).unwrap_or(Timestamp::MAX)
    }
}

fn unpassed(wave: &str) -> String {
    format!("the steps after wave {wave} have not passed")
}
