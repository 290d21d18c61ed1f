//! How much of a step's result goes into the record: what later steps refer to, and no secret.

use regatta_core::run::{Kept, Task};
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use super::{Execution, Job};
use crate::script::{RESULT, RESULTS, STEPS};

/// For all results of a run. A record is one Secret, and is written after every step.
const MOST_BYTES: usize = 512 << 10;

type Path = Vec<String>;

impl<'a> Execution<'a> {
    pub(super) fn keep(&self, job: Job<'a>, result: Value) -> Result<()> {
        let (secrets, journal) = (&self.session.secrets, &self.session.journal);
        secrets.learn(&result);
        let paths = self.wanted(job);
        if !paths.is_empty() && journal.is_stored() {
            let value = projection(&result, &paths);
            let kept = Kept::Fields { paths, value };
            self.edit(job, |task| task.result = Some(kept));
        }
        self.withhold_secrets();
        if !self.wanted(job).is_empty() && size(&journal.run().steps) > MOST_BYTES {
            self.edit(job, |task| task.result = None);
            let most = MOST_BYTES >> 10;
            return Err(Error::new(format!(
                "with this step's, the results that later steps refer to are over {most} KiB"
            ))
            .hint("only those are recorded; refer to single fields, or narrow the step"));
        }
        drop(self.results[job.task].set(Ok(result)));
        Ok(())
    }

    /// An earlier result too may turn out to hold a secret, once its Secret has been read.
    fn withhold_secrets(&self) {
        self.session.journal.edit(|run| {
            for result in run.steps.iter_mut().filter_map(|task| task.result.as_mut()) {
                if matches!(result, Kept::Fields { value, .. } if self.session.secrets.are_in(value)) {
                    *result = Kept::Withheld;
                }
            }
        });
    }

    /// The parts of the result of `job` that any step may read.
    pub(super) fn wanted(&self, job: Job<'a>) -> Vec<Path> {
        let references = self.script.actions().flat_map(|(_, it)| &it.references);
        let path = |names: &'a [String]| match names {
            [] => Some(names),
            [field] if field == RESULTS => Some(&[][..]),
            [field, path @ ..] if field == RESULT => Some(path),
            [field, target, path @ ..] if field == RESULTS => {
                (self.label(job).target == Some(target)).then_some(path)
            }
            _ => None,
        };
        let mut paths: Vec<Path> = references
            .filter(|reference| reference.may_read(STEPS, &job.step.name))
            .filter_map(|reference| path(&reference.names[2..]).map(<[_]>::to_vec))
            .collect();
        paths.sort_unstable();
        paths.dedup();
        paths
    }
}

fn size(tasks: &[Task]) -> usize {
    let values = tasks.iter().filter_map(|task| match &task.result {
        Some(Kept::Fields { value, .. }) => Some(value),
        _ => None,
    });
    values.map(|value| value.to_string().len()).sum()
}

/// Whether what was kept for the `stored` paths has all that is `wanted`.
pub(super) fn covers(stored: &[Path], wanted: &[Path]) -> bool {
    (wanted.iter()).all(|path| stored.iter().any(|start| path.starts_with(start)))
}

/// `value` without the fields that are on none of `paths`.
pub(super) fn projection(value: &Value, paths: &[impl AsRef<[String]>]) -> Value {
    let Value::Object(fields) = value else {
        return value.clone();
    };
    let Some(split) =
        (paths.iter().map(|it| it.as_ref().split_first())).collect::<Option<Vec<_>>>()
    else {
        return value.clone();
    };
    let kept = fields.iter().filter_map(|(key, field)| {
        let below = split.iter().filter(|(first, _)| *first == key);
        let below: Vec<&[String]> = below.map(|(_, rest)| *rest).collect();
        (!below.is_empty()).then(|| (key.clone(), projection(field, &below)))
    });
    kept.collect::<Map<_, _>>().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(all: &[&str]) -> Vec<Path> {
        let path = |text: &&str| text.split_terminator('.').map(str::to_owned).collect();
        all.iter().map(path).collect()
    }

    #[test]
    fn a_projection_keeps_what_is_on_its_paths_and_whether_it_exists() {
        let value = json!({"spec": {"ip": "a", "ports": [1], "type": "b"}, "status": {"x": 1}});
        assert_eq!(
            projection(&value, &paths(&["spec.ip", "spec.ports.x", "status.none"])),
            json!({"spec": {"ip": "a", "ports": [1]}, "status": {}})
        );
        assert_eq!(projection(&value, &paths(&["spec.ip", ""])), value);
    }

    #[test]
    fn a_stored_field_covers_what_is_below_it_and_nothing_above() {
        assert!(covers(&paths(&["spec"]), &paths(&["spec.ip"])));
        assert!(!covers(&paths(&["spec.ip"]), &paths(&["spec"])));
    }
}
