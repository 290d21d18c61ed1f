//! What the server may do with a release, told from the records alone, so that a restart or another
//! replica comes to the same.

use jiff::Timestamp;
use regatta_core::digest::Digest;
use regatta_core::record::{Outcome, Purpose, Record, Revision};
use regatta_fleet::Assessed;

/// Why the server leaves a release as it is, until `resume` or a commit that changes its app.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Restraint {
    /// Trying again by itself would let a bad version creep on, or crash it for ever.
    Failed,
    /// A person took the version back, which holds its rollout on every target.
    RolledBack,
    AppliedByHand,
}

impl Restraint {
    /// `arrived` is when the source's version was first served to any target.
    pub fn on(release: &Assessed, arrived: Option<Timestamp>) -> Option<Self> {
        Self::of(
            release.record()?,
            release.version?,
            release.is_behind(),
            arrived,
        )
    }

    fn of(
        record: &Record,
        version: Digest,
        is_behind: bool,
        arrived: Option<Timestamp>,
    ) -> Option<Self> {
        let last = record.current()?;
        let is_resumed =
            (record.gates.resumed).is_some_and(|at| at >= last.finished.unwrap_or(last.started));
        if is_resumed {
            return None;
        }
        let served = record.revisions.iter().rposition(|it| it.provenance.served);
        let since = &record.revisions[served.unwrap_or(0)..];
        if last.version == version {
            // A person can give one version other contents, as with another secret.
            let has_other_contents =
                |it: &Revision| it.version == version && it.inputs() != last.inputs();
            return match last.outcome {
                Outcome::Failed => Some(Self::Failed),
                _ => (is_behind && since.iter().any(has_other_contents))
                    .then_some(Self::AppliedByHand),
            };
        }
        // The version has been here since the server last acted, and something else moved it away.
        if since.iter().any(|it| it.version == version) {
            return Some(match last.purpose {
                Purpose::Rollback { .. } if record.has_failed_at(version) => Self::Failed,
                Purpose::Rollback { .. } => Self::RolledBack,
                Purpose::Apply | Purpose::Destroy => Self::AppliedByHand,
            });
        }
        // A person stepped in while the version was on its way here.
        (!last.provenance.served && arrived.is_some_and(|at| at < last.started))
            .then_some(Self::AppliedByHand)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Failed => "this version has failed here; `resume` or a new commit tries again",
            Self::RolledBack => "this version was rolled back; `resume` or a new commit goes on",
            Self::AppliedByHand => "it was applied by hand; `resume` or a new commit takes it back",
        }
    }
}

/// Since when a server has given this release nothing but `version`.
pub fn arrival(record: &Record, version: Digest) -> Option<Timestamp> {
    let served = (record.revisions.iter().rev()).filter(|it| it.provenance.served);
    Some(
        served
            .take_while(|it| it.version == version)
            .last()?
            .started,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn version(name: char) -> Digest {
        Digest::of(&json!(name))
    }

    /// Each word is a version, and then: `s` served, `h` by hand, `r` a rollback, `f` served and failed.
    fn record(history: &str) -> Record {
        let revision = |(number, word): (u32, &str)| {
            let [name, how] = [0, 1].map(|at| word.chars().nth(at).unwrap());
            json!({
                "number": number, "version": version(name), "served": "sf".contains(how),
                "purpose": if how == 'r' { "rollback" } else { "apply" }, "to": 1,
                "outcome": if how == 'f' { "failed" } else { "healthy" },
                "by": "", "message": "", "counts": regatta_core::plan::Counts::default(),
                "started": "2027-01-01T00:00:00Z", "finished": "2027-01-01T00:01:00Z",
            })
        };
        let revisions: Value = (1..).zip(history.split(' ')).map(revision).collect();
        Record {
            revisions: serde_json::from_value(revisions).unwrap(),
            ..Record::new("shop", false)
        }
    }

    fn restraint(history: &str, source: char) -> Option<Restraint> {
        Restraint::of(&record(history), version(source), true, None)
    }

    #[test]
    fn what_a_person_did_stays_until_a_commit_changes_the_app() {
        assert_eq!(restraint("1s 2s 1r", '2'), Some(Restraint::RolledBack));
        assert_eq!(restraint("1s 9h", '1'), Some(Restraint::AppliedByHand));
        assert_eq!(restraint("1h 9h", '1'), Some(Restraint::AppliedByHand));
        assert_eq!(restraint("1s 2h 9h", '2'), Some(Restraint::AppliedByHand));
        assert_eq!(restraint("1s 2s 1r", '3'), None);
        assert_eq!(restraint("1s 2s 9h", '1'), None);
    }

    #[test]
    fn an_apply_by_hand_stays_if_it_came_after_the_commit() {
        let after =
            |time: &str| Restraint::of(&record("1s 9h"), version('2'), true, time.parse().ok());
        assert_eq!(
            after("2026-12-31T23:00:00Z"),
            Some(Restraint::AppliedByHand)
        );
        assert_eq!(after("2027-01-01T01:00:00Z"), None);
        assert!(arrival(&record("2s 1r"), version('2')).is_some());
        assert_eq!(arrival(&record("2s 3s"), version('2')), None);
    }

    #[test]
    fn other_contents_of_one_version_stay_if_a_person_applied_them() {
        let restraint = |history, is_behind| {
            let mut record = record(history);
            record.revisions[1].contents = Some(version('x'));
            Restraint::of(&record, version('1'), is_behind, None)
        };
        assert_eq!(restraint("1s 1h", true), Some(Restraint::AppliedByHand));
        assert_eq!(restraint("1s 1h", false), None);
        assert_eq!(restraint("1s 1s", true), None);
    }

    #[test]
    fn many_applies_by_hand_do_not_hide_what_the_server_did() {
        let mut kept = Record::new("shop", false);
        for revision in record(&format!("1s{}", " 8h 9h".repeat(8))).revisions {
            kept.push(revision);
        }
        assert_eq!(
            Restraint::of(&kept, version('1'), true, None),
            Some(Restraint::AppliedByHand)
        );
    }

    #[test]
    fn a_reverted_commit_is_rolled_out_like_any_other() {
        assert_eq!(restraint("1s 2s", '1'), None);
    }

    #[test]
    fn a_failure_is_tried_again_once_for_each_resume() {
        assert_eq!(restraint("1s 2f 1r", '2'), Some(Restraint::Failed));
        let mut record = record("1s 2f");
        record.gates.resumed = "2027-01-01T00:00:30Z".parse().ok();
        assert_eq!(
            Restraint::of(&record, version('2'), true, None),
            Some(Restraint::Failed)
        );
        record.gates.resumed = "2027-01-01T00:02:00Z".parse().ok();
        assert_eq!(Restraint::of(&record, version('2'), true, None), None);
    }
}
