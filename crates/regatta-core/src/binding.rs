//! Holds a run to the plan that was shown. A binding can be saved, so it has no secret value.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::desired::Desired;
use crate::digest::{Digest, Digester};
use crate::error::{Category, Error, Result};
use crate::hook::Event;
use crate::object::ObjectId;
use crate::plan::{Address, Change, Plan, Preview, Verb};
use crate::record::Record;

/// What tells a target from all others, as named facts, the most telling first. Not every user
/// may read every fact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity(pub Vec<(String, String)>);

impl Identity {
    fn is_same_as(&self, other: &Self) -> bool {
        let shared = self.0.iter().find_map(|(name, value)| {
            other
                .0
                .iter()
                .find(|(other, _)| other == name)
                .map(|(_, other)| other == value)
        });
        shared == Some(true)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    #[serde(flatten)]
    pub address: Address,
    /// Only a plan that leaves this process can meet another target.
    pub identity: Option<Identity>,
    /// The revision that the plan builds on; 0 before the first.
    parent: u32,
    /// Keeps the digests below from being looked up or compared between plans.
    salt: String,
    inputs: Digest,
    /// Releases with equal changes may share them.
    pub changes: Arc<[Preview]>,
    /// For each change.
    bases: Vec<Digest>,
    /// The values that were known of those that come from other objects, by the change's position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    computed: Vec<(usize, Vec<Option<Digest>>)>,
}

#[derive(Clone, Copy)]
struct Bound<'a> {
    preview: &'a Preview,
    basis: Digest,
    computed: &'a [Option<Digest>],
}

impl Binding {
    pub fn new(plan: &Plan, record: Option<&Record>, salt: String) -> Self {
        let changes = || plan.changes.iter();
        Self {
            address: plan.address.clone(),
            identity: None,
            parent: parent(plan, record),
            inputs: salted(&salt, inputs(&plan.desired)),
            changes: changes().map(|change| change.preview.clone()).collect(),
            bases: changes().map(|it| salted(&salt, it.basis)).collect(),
            computed: (changes().map(|it| salted_values(&salt, it)).enumerate())
                .filter(|(_, values)| values.iter().any(Option::is_some))
                .collect(),
            salt,
        }
    }

    /// `identity` is that of the target that goes by `name` here and now.
    pub fn check_target(&self, name: &str, identity: &Identity) -> Result<()> {
        if (self.identity.iter()).all(|planned| planned.is_same_as(identity)) {
            return Ok(());
        }
        let planned = &self.address.target;
        let message = if planned == name {
            format!("it was made for another target than the one that {name} is now")
        } else {
            format!("it was made for {planned}, and {name} is another target")
        };
        Err(stale(Error::of(Category::Stale, message)))
    }

    pub fn check_source(&self, desired: &Desired) -> Result<()> {
        if salted(&self.salt, inputs(desired)) == self.inputs {
            return Ok(());
        }
        Err(stale(Error::of(
            Category::Stale,
            "the source has changed since",
        )))
    }

    /// Checks that `fresh`, planned just now, does nothing that was not shown. It may do less:
    /// what a run that was cut short has finished is not done again.
    pub fn check(&self, fresh: &Plan, record: Option<&Record>) -> Result<()> {
        let moved = |message: String| Error::of(Category::Stale, message);
        let version = fresh.version;
        self.check_source(&fresh.desired)?;
        let revisions = record.map_or(&[][..], |record| &record.revisions);
        let newest = parent(fresh, record);
        let mut since = revisions
            .iter()
            .filter(|revision| revision.number > self.parent);
        if newest < self.parent || since.any(|revision| revision.version != version) {
            let parent = self.parent;
            return Err(stale(moved(format!(
                "the record has moved from revision {parent} to {newest} since"
            ))));
        }

        let is_finished = newest > self.parent
            && revisions
                .last()
                .is_some_and(|last| last.outcome.is_success());
        if is_finished && !fresh.changes.is_empty() {
            return Err(stale(moved(format!(
                "it has been carried out as revision {newest}, and the target has changed since"
            ))));
        }

        let shown = self.bounds();
        let resumed = newest > self.parent;
        Error::all(fresh.changes.iter().filter_map(|change| {
            let (id, key) = (&change.preview.id, &change.preview.key());
            if shown
                .get(key)
                .is_some_and(|it| !self.has_its_values(it, change))
            {
                let message = "a value that it takes from another object has changed since";
                return Some(moved(message.to_owned()).about(id));
            }
            let holds = shown
                .get(key)
                .is_some_and(|&bound| self.covers(bound, change, resumed));
            (!holds).then(|| moved(what_moved(shown.get(key).copied(), change)).about(id))
        }))
        .map_err(stale)
    }

    fn bounds(&self) -> HashMap<(&ObjectId, Option<Event>), Bound<'_>> {
        let computed: HashMap<_, _> = self.computed.iter().map(|(at, it)| (*at, it)).collect();
        let changes = self.changes.iter().zip(&self.bases).enumerate();
        let bounds = changes.map(|(at, (preview, &basis))| Bound {
            preview,
            basis,
            computed: computed.get(&at).map_or(&[], |it| &it[..]),
        });
        bounds.map(|it| (it.preview.key(), it)).collect()
    }

    /// One that was shown as unknown may have turned out to be anything.
    fn has_its_values(&self, bound: &Bound, change: &Change) -> bool {
        let mut pairs = bound.computed.iter().zip(salted_values(&self.salt, change));
        pairs.all(|(shown, fresh)| shown.is_none() || *shown == fresh)
    }

    fn covers(&self, bound: Bound, change: &Change, resumed: bool) -> bool {
        let (shown, fresh) = (bound.preview, &change.preview);
        if resumed && (shown.action.verb(), fresh.action.verb()) == (Verb::Replace, Verb::Create) {
            return true;
        }
        shown.action.verb() == fresh.action.verb()
            && bound.basis == salted(&self.salt, change.basis)
            && (shown.unchecked.is_some() || paths(fresh).is_subset(&paths(shown)))
    }
}

fn paths(preview: &Preview) -> HashSet<&str> {
    let fields = preview.action.fields().iter();
    fields.map(|field| field.path.as_str()).collect()
}

/// A release that is taken over builds on its predecessor, which becomes revision 1.
fn parent(plan: &Plan, record: Option<&Record>) -> u32 {
    let current = record.and_then(Record::current);
    current.map_or(plan.predecessor.is_some().into(), |it| it.number)
}

fn what_moved(shown: Option<Bound>, change: &Change) -> String {
    let before = shown.map_or(&[][..], |bound| bound.preview.action.fields());
    let fields = change
        .preview
        .action
        .fields()
        .iter()
        .filter(|field| !before.contains(field));
    let labels: Vec<&str> = fields.map(|field| field.label.as_str()).collect();
    match change.preview.action.verb() {
        _ if change.preview.hook.is_some() => "this hook was not due then".to_owned(),
        Verb::Create => "it has been deleted since".to_owned(),
        _ if labels.is_empty() => "it has changed on the target since".to_owned(),
        _ => format!("{} changed on the target since", labels.join(", ")),
    }
}

/// Marks `error` as the reason why a plan no longer holds.
pub fn stale(error: Error) -> Error {
    error
        .context("the plan is stale")
        .hint("plan again, and review the new plan")
}

/// A chart may render differently each time, so what went into it stands for its objects.
fn inputs(desired: &Desired) -> Digest {
    let contents = match &desired.provenance.chart {
        Some(chart) => chart.inputs,
        None => desired.contents(),
    };
    let mut digester = Digester::default();
    digester.digest(desired.version()).digest(contents).finish()
}

fn salted_values(salt: &str, change: &Change) -> Vec<Option<Digest>> {
    let values = change.computed.iter();
    values.map(|it| it.map(|it| salted(salt, it))).collect()
}

fn salted(salt: &str, digest: Digest) -> Digest {
    Digester::default().text(salt).digest(digest).finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(facts: &[(&str, &str)]) -> Identity {
        Identity(
            facts
                .iter()
                .map(|&(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
        )
    }

    #[test]
    fn the_most_telling_fact_that_both_sides_know_decides() {
        let admin = identity(&[("uid", "1"), ("server", "a")]);
        assert!(admin.is_same_as(&identity(&[("uid", "1"), ("server", "through-a-tunnel")])));
        assert!(!admin.is_same_as(&identity(&[("uid", "rebuilt"), ("server", "a")])));
        assert!(admin.is_same_as(&identity(&[("server", "a")])));
        assert!(!admin.is_same_as(&Identity::default()));
    }
}
