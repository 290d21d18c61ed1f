//! Decides when a wait for health is over, from what has been written and seen, and when.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::digest::Digest;
use crate::health::{Cause, Outlook, Persistence, Verdict};
use crate::mask::Mask;
use crate::object::ObjectId;

/// How long a controller gets to write a status before the object counts as unknown.
const GRACE: Duration = Duration::from_secs(5);
/// How long an object has to stay healthy if it has no probe, and again if it has crashed. The
/// kubelet takes a second or two to report a crash.
const PROBATION: Duration = Duration::from_secs(3);
/// A crash this soon after the rest of the release came up may be from before it did.
const SETTLING: Duration = Duration::from_secs(3);
/// Failures that cannot be counted, such as pulls, end the wait after going on this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A point in the life of a live object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub uid: String,
    /// Grows with each write that matters.
    pub sequence: u64,
    /// A digest of the status, if the status does not say which generation it is about.
    pub undated_status: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub id: ObjectId,
    /// None if the object does not exist.
    pub stamp: Option<Stamp>,
    pub verdict: Verdict,
    pub explanations: Vec<Explanation>,
    /// Nothing checks that it works, so it also looks healthy between its crashes.
    pub unprobed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub cause: Cause,
    /// The last lines that the container printed.
    pub logs: Vec<String>,
}

impl Sighting {
    /// Why it is not healthy, in one line: the most lasting cause, if one is known.
    pub fn why(&self) -> &str {
        let causes = self
            .explanations
            .iter()
            .rev()
            .map(|explanation| &explanation.cause);
        causes
            .max_by_key(|cause| cause.persistence)
            .map_or(&self.verdict.reason, |cause| &cause.message)
    }

    /// Also cuts the logs short.
    #[must_use]
    pub fn masked(mut self, mask: &Mask) -> Self {
        let hide = |text: &mut String| *text = mask.text(text).into_owned();
        hide(&mut self.verdict.reason);
        self.verdict
            .rollout
            .iter_mut()
            .for_each(|rollout| hide(&mut rollout.detail));
        for Explanation { cause, logs } in &mut self.explanations {
            hide(&mut cause.message);
            *logs = mask.last_lines(&logs.join("\n"));
        }
        self
    }

    fn has(&self, persistence: Persistence) -> bool {
        self.explanations
            .iter()
            .any(|explanation| explanation.cause.persistence == persistence)
    }

    /// Grows with each crash of a loop. Before it is a loop, a restart may still be running.
    fn crashes(&self) -> i64 {
        let count = |Explanation { cause, .. }: &Explanation| match (&cause.logs, cause.persistence)
        {
            (None, _) => 0,
            (Some(_), Persistence::Passing) => 1,
            (Some(container), _) => container.restarts + 1,
        };
        self.explanations.iter().map(count).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its change has not been made yet.
    Unwritten,
    Waiting,
    Healthy,
    /// It says nothing about itself. That is reported, and does not block.
    Unknown,
    Held(String),
    /// It keeps failing, which the rest of the release coming up may still put right.
    Failing,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Wait,
    Pass,
    /// What a person has to do.
    Held(Vec<(ObjectId, String)>),
    Fail(Vec<(ObjectId, String)>),
}

/// The state of one wait. Times are since its start.
#[derive(Debug, Default)]
pub struct Board {
    objects: BTreeMap<ObjectId, Watched>,
    last_write: Option<Duration>,
}

#[derive(Debug, Default)]
struct Watched {
    /// When it was written, and the state that the write left. None until then.
    written: Option<(Duration, Option<Stamp>)>,
    latest: Option<Sighting>,
    /// When it was seen to become healthy, if it still is.
    came_up: Option<Duration>,
    /// No earlier run has seen it pass, so health at the first look may be between two crashes.
    unproven: bool,
    crashes: i64,
    crashed_at: Option<Duration>,
}

impl Board {
    /// Adds an object whose change is still to come.
    pub fn expect(&mut self, id: ObjectId) {
        self.objects.insert(id, Watched::default());
    }

    /// Adds an object that this run does not write.
    pub fn include(&mut self, id: ObjectId, has_passed_before: bool) {
        self.objects.insert(
            id,
            Watched {
                written: Some((Duration::ZERO, None)),
                unproven: !has_passed_before,
                ..Watched::default()
            },
        );
    }

    /// Notes something that may help a failing object, such as a write to its `ConfigMap`.
    pub fn progressed(&mut self, now: Duration) {
        self.last_write = Some(now);
    }

    pub fn wrote(&mut self, id: &ObjectId, stamp: Option<Stamp>, now: Duration) {
        self.progressed(now);
        if let Some(watched) = self.objects.get_mut(id) {
            let seen = watched.latest.take();
            *watched = Watched {
                written: Some((now, stamp)),
                ..Watched::default()
            };
            // The watch can be quicker than the reply to the write.
            if let Some(sighting) = seen {
                self.saw(sighting, now);
            }
        }
    }

    pub fn saw(&mut self, sighting: Sighting, now: Duration) {
        let Some(watched) = self.objects.get_mut(&sighting.id) else {
            return;
        };
        let was_done = watched
            .current()
            .is_some_and(|seen| seen.verdict.outlook == Outlook::Done);
        let first = watched.latest.replace(sighting).is_none();
        let Some(sighting) = watched.current() else {
            return;
        };
        let (done, crashes) = (
            sighting.verdict.outlook == Outlook::Done,
            sighting.crashes(),
        );
        if crashes > watched.crashes {
            // Crashes that were there at the first look happened at some earlier time.
            watched.crashed_at = Some(if first { Duration::ZERO } else { now });
            watched.crashes = crashes;
        }
        if !done {
            watched.came_up = None;
        } else if !was_done {
            watched.came_up = Some(now).filter(|_| !first);
        }
    }

    /// Each object's standing, with the latest sighting that is about what was written.
    pub fn standings(
        &self,
        now: Duration,
    ) -> impl Iterator<Item = (&ObjectId, Standing, Option<&Sighting>)> {
        self.objects
            .iter()
            .map(move |(id, watched)| (id, watched.standing(now), watched.current()))
    }

    /// Decides for one object, or for all of them.
    pub fn decide(&self, only: Option<&ObjectId>, now: Duration) -> Decision {
        let all = || self.objects.values();
        let settled = LazyCell::new(|| all().all(|it| it.standing(now) != Standing::Waiting));
        let progress =
            LazyCell::new(|| self.last_write.max(all().filter_map(|it| it.came_up).max()));
        let asked = match only {
            Some(id) => self.objects.range::<ObjectId, _>(id..=id),
            None => self.objects.range::<ObjectId, _>(..),
        };
        let (mut failed, mut held, mut waiting) = (Vec::new(), Vec::new(), false);
        for (id, watched) in asked {
            let why = || {
                watched
                    .current()
                    .map(Sighting::why)
                    .unwrap_or_default()
                    .to_owned()
            };
            match watched.standing(now) {
                Standing::Healthy | Standing::Unknown => {}
                Standing::Held(action) => held.push((id.clone(), action)),
                Standing::Lost => failed.push((id.clone(), why())),
                Standing::Failing if *settled && watched.fails_after(*progress, now) => {
                    failed.push((id.clone(), why()));
                }
                Standing::Failing | Standing::Waiting | Standing::Unwritten => waiting = true,
            }
        }
        match (failed.is_empty(), waiting, held.is_empty()) {
            (false, _, _) => Decision::Fail(failed),
            (true, true, _) => Decision::Wait,
            (true, false, false) => Decision::Held(held),
            (true, false, true) => Decision::Pass,
        }
    }
}

impl Watched {
    /// Whether it has failed again since `progress`, the last thing that could have helped it.
    fn fails_after(&self, progress: Option<Duration>, now: Duration) -> bool {
        match (progress, self.crashed_at) {
            (None, _) => true,
            (Some(progress), Some(crashed)) => crashed >= progress + SETTLING,
            (Some(progress), None) => now >= progress + PATIENCE,
        }
    }

    /// The latest sighting, unless it is from before the write.
    fn current(&self) -> Option<&Sighting> {
        let (_, floor) = self.written.as_ref()?;
        self.latest
            .as_ref()
            .filter(|sighting| match (floor, &sighting.stamp) {
                (None, _) => true,
                (Some(floor), Some(seen)) => {
                    seen.uid == floor.uid && seen.sequence >= floor.sequence
                }
                (Some(_), None) => false,
            })
    }

    fn standing(&self, now: Duration) -> Standing {
        let Some((written_at, floor)) = &self.written else {
            return Standing::Unwritten;
        };
        let Some(sighting) = self.current() else {
            return Standing::Waiting;
        };
        let undated = |stamp: &Option<Stamp>| stamp.as_ref().and_then(|stamp| stamp.undated_status);
        let predates_write = undated(floor).is_some() && undated(floor) == undated(&sighting.stamp);
        let in_grace = now < *written_at + GRACE;
        let is_untouched_workload = floor.is_none() && sighting.verdict.rollout.is_some();
        match &sighting.verdict.outlook {
            _ if predates_write && in_grace => Standing::Waiting,
            Outlook::Done if predates_write => Standing::Unknown,
            Outlook::Done if self.is_on_probation(sighting, now) => Standing::Waiting,
            Outlook::Done => Standing::Healthy,
            Outlook::Silent if in_grace && floor.is_some() => Standing::Waiting,
            Outlook::Silent => Standing::Unknown,
            Outlook::Held(action) => Standing::Held(action.clone()),
            // It stalled before this run, which may be bringing what it lacked.
            Outlook::Hopeless if is_untouched_workload => Standing::Failing,
            Outlook::Hopeless => Standing::Lost,
            Outlook::Wait if sighting.has(Persistence::Permanent) => Standing::Lost,
            Outlook::Wait if sighting.has(Persistence::Repeated) => Standing::Failing,
            Outlook::Wait => Standing::Waiting,
        }
    }

    fn is_on_probation(&self, sighting: &Sighting, now: Duration) -> bool {
        let doubts = u32::from(sighting.unprobed) + u32::from(self.crashes > 0);
        let since = self.came_up.or(self.unproven.then_some(Duration::ZERO));
        since.is_some_and(|since| now < since + PROBATION * doubts)
    }
}

#[cfg(test)]
mod tests;
