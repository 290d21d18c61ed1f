//! What the server may do with a release, told from its record alone, so that a restart or another
//! replica comes to the same.

use regatta_core::digest::Digest;
use regatta_core::record::{Outcome, Purpose, Record};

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
    /// `version` is the source's.
    pub fn of(record: &Record, version: Digest) -> Option<Self> {
        let last = record.current()?;
        let is_resumed =
            (record.gates.resumed).is_some_and(|at| at >= last.finished.unwrap_or(last.started));
        if is_resumed {
            return None;
        }
        if last.version == version {
            return (last.outcome == Outcome::Failed).then_some(Self::Failed);
        }
        // The version has been here since the server last acted, and something else moved it away.
        let served = record.revisions.iter().rposition(|it| it.provenance.served);
        let since = &record.revisions[served.unwrap_or(0)..];
        since
            .iter()
            .any(|it| it.version == version)
            .then(|| match last.purpose {
                Purpose::Rollback { .. } if record.has_failed_at(version) => Self::Failed,
                Purpose::Rollback { .. } => Self::RolledBack,
                Purpose::Apply | Purpose::Destroy => Self::AppliedByHand,
            })
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Failed => "this version has failed here; `resume` or a new commit tries again",
            Self::RolledBack => "this version was rolled back; `resume` or a new commit goes on",
            Self::AppliedByHand => "it was applied by hand; `resume` or a new commit takes it back",
        }
    }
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
        Restraint::of(&record(history), version(source))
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
    fn a_reverted_commit_is_rolled_out_like_any_other() {
        assert_eq!(restraint("1s 2s", '1'), None);
    }

    #[test]
    fn a_failure_is_tried_again_once_for_each_resume() {
        assert_eq!(restraint("1s 2f 1r", '2'), Some(Restraint::Failed));
        let mut record = record("1s 2f");
        record.gates.resumed = "2027-01-01T00:00:30Z".parse().ok();
        assert_eq!(
            Restraint::of(&record, version('2')),
            Some(Restraint::Failed)
        );
        record.gates.resumed = "2027-01-01T00:02:00Z".parse().ok();
        assert_eq!(Restraint::of(&record, version('2')), None);
    }
}
