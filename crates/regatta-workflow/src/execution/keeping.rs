//! How much of a step's result goes into the record: what later steps refer to, and no secret.

use regatta_core::digest::{Digest, Digester};
use regatta_core::run::{Kept, Task, Withheld};
use regatta_core::{Error, Result};
use regatta_source::template::Reference;
use serde_json::{Map, Value, json};

use super::results::Known;
use super::{Execution, Job};
use crate::script::{RESULT, RESULTS, STEPS};

/// For all results of a run. A record is one Secret, and is written after every step.
const MOST_BYTES: usize = 512 << 10;

pub(super) type Path = Vec<String>;

impl<'a> Execution<'a> {
    pub(super) fn keep(&self, job: Job<'a>, result: Value) -> Result<()> {
        let (secrets, journal) = (&self.session.secrets, &self.session.journal);
        if secrets.learn(&result) {
            self.edit(job, |task| task.met_secrets = true);
        }
        let paths = self.wanted(job);
        if !paths.is_empty() && journal.is_stored() {
            let value = projection(&result, &paths);
            let kept = Kept {
                paths,
                value,
                withheld: Vec::new(),
            };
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
        drop(self.results[job.task].set(Known::whole(result)));
        Ok(())
    }

    /// An earlier result too may turn out to hold a secret, once its Secret has been read. One that
    /// is too short to be masked counts only in a step that may have had it from there.
    fn withhold_secrets(&self) {
        let secrets = &self.session.secrets;
        if secrets.count() == 0 {
            return;
        }
        self.session.journal.edit(|run| {
            for task in &mut run.steps {
                let Some(Kept {
                    value, withheld, ..
                }) = &mut task.result
                else {
                    continue;
                };
                each_leaf(value, &mut Vec::new(), &mut |path, leaf| {
                    if secrets.mask().finds(leaf) || (task.met_secrets && secrets.include(leaf)) {
                        let (path, digest) = (path.to_vec(), salted(&run.nonce, &leaf.take()));
                        withheld.push(Withheld { path, digest });
                    }
                });
            }
        });
    }

    /// The parts of the result of `job` that any step may read.
    pub(super) fn wanted(&self, job: Job<'a>) -> Vec<Path> {
        let references = self.script.actions().flat_map(|(_, it)| &it.references);
        let mut paths: Vec<Path> = references
            .filter(|reference| reference.may_read(STEPS, &job.step.name))
            .filter_map(|reference| self.part(job, reference).map(<[_]>::to_vec))
            .collect();
        paths.sort_unstable();
        paths.dedup();
        paths
    }

    /// The part of the result of `job` that `reference`, which names its step, may read.
    pub(super) fn part<'r>(&self, job: Job<'a>, reference: &'r Reference) -> Option<&'r [String]> {
        match &reference.names[2..] {
            [] => Some(&[]),
            [field] if field == RESULTS => Some(&[]),
            [field, path @ ..] if field == RESULT => Some(path),
            [field, target, path @ ..] if field == RESULTS => {
                (self.label(job).target == Some(target)).then_some(path)
            }
            _ => None,
        }
    }
}

pub(super) fn salted(nonce: &str, value: &Value) -> Digest {
    Digester::default().text(nonce).json(value).finish()
}

/// Visits each text and number in `value`, which is at `path`.
fn each_leaf(value: &mut Value, path: &mut Path, visit: &mut impl FnMut(&[String], &mut Value)) {
    let inner: Vec<(String, &mut Value)> = match value {
        Value::Null | Value::Bool(_) => return,
        Value::Number(_) | Value::String(_) => return visit(path, value),
        Value::Array(items) => (0_usize..).map(|at| at.to_string()).zip(items).collect(),
        Value::Object(fields) => (fields.iter_mut().map(|(key, it)| (key.clone(), it))).collect(),
    };
    for (key, value) in inner {
        path.push(key);
        each_leaf(value, path, visit);
        path.pop();
    }
}

fn size(tasks: &[Task]) -> usize {
    let kept = tasks.iter().filter_map(|task| task.result.as_ref());
    kept.map(|it| json!(it).to_string().len()).sum()
}

/// Whether what was kept for the `stored` paths has all that is `wanted`.
pub(super) fn covers(stored: &[Path], wanted: &[Path]) -> bool {
    (wanted.iter()).all(|path| stored.iter().any(|start| path.starts_with(start)))
}

/// `value` without the fields that are on none of `paths`.
fn projection(value: &Value, paths: &[impl AsRef<[String]>]) -> Value {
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
