//! What a record's revisions say: which are kept, what has failed, and where a rollback goes.

use jiff::Timestamp;

use super::{AfterSteps, Outcome, Purpose, Record, Revision};
use crate::digest::Digest;
use crate::error::{Error, Result};

const REVISIONS_KEPT: usize = 10;

impl Record {
    /// The revisions as they stand. One whose run died cannot have said so itself.
    pub fn history(&self, now: Timestamp) -> Vec<Revision> {
        let mut revisions = self.revisions.clone();
        if let Some(last) = revisions.last_mut()
            && last.outcome == Outcome::Applying
            && self.holder(now).is_none()
        {
            last.outcome = Outcome::Interrupted;
        }
        revisions
    }

    /// Adds a revision, and forgets those past the last ten except the last healthy one, the last
    /// that a server made, and the one that a rollback would go to.
    pub fn push(&mut self, revision: Revision) {
        self.revisions.push(revision);
        let number = |found: Option<&Revision>| found.map(|revision| revision.number);
        let spared = [
            number(
                self.revisions
                    .iter()
                    .rfind(|revision| revision.outcome == Outcome::Healthy),
            ),
            number(
                self.revisions
                    .iter()
                    .rfind(|revision| revision.outcome.is_success()),
            ),
            // A server tells by it what people have done since.
            number(self.revisions.iter().rfind(|it| it.provenance.served)),
            // Repairs of drift must not push it out.
            number(self.previous_good()),
        ];
        let oldest = self.revisions[self.revisions.len().saturating_sub(REVISIONS_KEPT)].number;
        self.revisions.retain(|revision| {
            revision.number >= oldest || spared.contains(&Some(revision.number))
        });
    }

    pub fn revision(&self, number: u32) -> Result<&Revision> {
        let restorable = || {
            self.revisions
                .iter()
                .filter(|r| r.purpose != Purpose::Destroy)
        };
        restorable()
            .find(|revision| revision.number == number)
            .ok_or_else(|| {
                let numbers: Vec<String> = restorable().map(|r| r.number.to_string()).collect();
                Error::new(format!("there is no revision {number} to go back to"))
                    .hint(format!("the record has revisions {}", numbers.join(", ")))
            })
    }

    /// The revision with which the present inputs came, and the one before it. Later ones repaired it.
    pub fn last_step(&self) -> Option<(Option<&Revision>, &Revision)> {
        let inputs = self.current()?.inputs();
        let before = self.revisions.iter().rposition(|it| it.inputs() != inputs);
        let first = &self.revisions[before.map_or(0, |before| before + 1)];
        Some((before.map(|at| &self.revisions[at]), first))
    }

    /// Whether the latest attempt at `version` failed, even if that has been rolled back since.
    pub fn has_failed_at(&self, version: Digest) -> bool {
        let attempt = (self.revisions.iter()).rfind(|revision| revision.version == version);
        attempt.is_some_and(|revision| revision.outcome == Outcome::Failed)
    }

    /// Whether the steps after its wave have failed for `version`, even if that has been rolled back
    /// or is being tried again. It ends when they pass, or a person goes past them.
    pub fn has_failed_steps_at(&self, version: Digest) -> bool {
        let own = (self.revisions.iter().rev()).filter(|it| it.version == version);
        own.take_while(|it| it.purpose == Purpose::Apply && !it.skipped_gates)
            .find_map(|it| it.after_steps.filter(|state| *state != AfterSteps::Owed))
            == Some(AfterSteps::Failed)
    }

    /// Whether it has `version`, and has at least begun to change for that.
    pub fn has_changed_to(&self, version: Digest) -> bool {
        let mut own = (self.revisions.iter().rev()).take_while(|it| it.version == version);
        own.any(|it| it.counts.changes() > 0 || !it.outcome.is_success())
    }

    /// Where a rollback goes by default: the newest earlier revision that succeeded, passing over
    /// versions that were rolled back themselves. A rollback that was cut short is taken up again.
    pub fn previous_good(&self) -> Option<&Revision> {
        let current = self.current()?;
        if let (Purpose::Rollback { to }, Outcome::Applying | Outcome::Interrupted) =
            (current.purpose, current.outcome)
        {
            return self.revision(to).ok();
        }
        let mut rejected = vec![current.inputs()];
        let mut was_rolled_back = false;
        self.revisions.iter().rev().find(|revision| {
            if std::mem::replace(
                &mut was_rolled_back,
                matches!(revision.purpose, Purpose::Rollback { .. }),
            ) {
                rejected.push(revision.inputs());
            }
            revision.outcome.is_success() && !rejected.contains(&revision.inputs())
        })
    }

    /// Where a failed revision is rolled back to: the newest of another version that was seen to
    /// be healthy or, if none ever was, the previous good one.
    pub fn last_healthy(&self) -> Option<&Revision> {
        let current = self.current()?;
        let healthy = self
            .revisions
            .iter()
            .rfind(|revision| revision.outcome == Outcome::Healthy);
        match healthy {
            Some(healthy) => Some(healthy).filter(|healthy| healthy.inputs() != current.inputs()),
            None => self.previous_good(),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::Outcome::{Applied, Applying, Failed, Healthy, Interrupted};
    use super::*;
    use crate::desired::Provenance;
    use crate::plan::Counts;

    pub(crate) fn record(revisions: &[(&str, Purpose, Outcome)]) -> Record {
        let mut record = Record::new("shop", false);
        for (number, &(version, purpose, outcome)) in (1..).zip(revisions) {
            record.push(Revision {
                number,
                version: Digest::of(&version.into()),
                purpose,
                outcome,
                by: String::new(),
                started: Timestamp::UNIX_EPOCH,
                finished: None,
                contents: None,
                provenance: Provenance::default(),
                healthy_since: None,
                skipped_gates: false,
                after_steps: None,
                counts: Counts::default(),
                message: String::new(),
            });
        }
        record
    }

    fn applied(version: &str, outcome: Outcome) -> (&str, Purpose, Outcome) {
        (version, Purpose::Apply, outcome)
    }

    fn back_to(revisions: &[(&str, Purpose, Outcome)]) -> Option<u32> {
        record(revisions)
            .previous_good()
            .map(|revision| revision.number)
    }

    #[test]
    fn the_last_healthy_revision_outlives_ten_failures() {
        let mut revisions = vec![applied("a", Healthy), applied("b", Healthy)];
        revisions.extend([applied("c", Failed); 12]);
        let numbers: Vec<u32> = record(&revisions)
            .revisions
            .iter()
            .map(|r| r.number)
            .collect();
        assert_eq!(numbers, [2, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]);
    }

    #[test]
    fn a_rollback_passes_over_failures_and_repairs_of_the_same_version() {
        let revisions = [
            applied("a", Applied),
            applied("b", Failed),
            applied("c", Healthy),
            applied("c", Healthy),
        ];
        assert_eq!(back_to(&revisions), Some(1));
    }

    #[test]
    fn a_second_rollback_does_not_bring_the_bad_version_back() {
        let rollback = |outcome| ("a", Purpose::Rollback { to: 1 }, outcome);
        assert_eq!(
            back_to(&[
                applied("a", Healthy),
                applied("bad", Applied),
                rollback(Healthy)
            ]),
            None
        );
        assert_eq!(
            back_to(&[
                applied("a", Healthy),
                applied("bad", Applied),
                rollback(Interrupted)
            ]),
            Some(1)
        );
    }

    #[test]
    fn a_failure_is_rolled_back_to_health_rather_than_to_a_guess() {
        let record = record(&[
            applied("a", Healthy),
            applied("b", Applied),
            applied("c", Failed),
        ]);
        assert_eq!(
            record.last_healthy().map(|revision| revision.number),
            Some(1)
        );
    }

    #[test]
    fn a_revision_whose_lock_is_gone_was_interrupted() {
        let history = record(&[applied("a", Applying)]).history(Timestamp::UNIX_EPOCH);
        assert_eq!(history[0].outcome, Interrupted);
    }
}
