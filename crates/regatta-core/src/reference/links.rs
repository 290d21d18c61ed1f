//! Finds the objects that formulas name, and an order in which all of them can be evaluated.

use std::collections::HashMap;
use std::sync::Arc;

use super::Read;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::object::Object;
use crate::printable::listed;

/// Objects go by their positions in the list that it was made from.
#[derive(Default)]
pub struct Links(HashMap<usize, Vec<(Read, usize)>>);

impl Links {
    /// Fails with each object that is unknown or ambiguous, or else with a cycle.
    pub fn new(objects: &[Arc<Object>]) -> Result<Self> {
        let mut links = Self::default();
        if objects.iter().all(|object| object.formulas().is_empty()) {
            return Ok(links);
        }
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        for (at, object) in objects.iter().enumerate() {
            by_name.entry(&object.id.name).or_default().push(at);
        }

        let mut errors = Vec::new();
        for (at, object) in objects.iter().enumerate() {
            for formula in object.formulas() {
                for read in formula.reads() {
                    let name = read.name.rsplit('/').next().unwrap_or_default();
                    let namesakes = by_name.get(name).map_or(&[][..], Vec::as_slice);
                    match find(read, namesakes, objects) {
                        Ok(found) => links.0.entry(at).or_default().push((read.clone(), found)),
                        Err(error) => errors.push(formula.blame(object, error)),
                    }
                }
            }
        }
        Error::all(errors)?;
        links.check_for_a_cycle(objects).map(|()| links)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the object `at` reads, each with the object that this means.
    pub fn of(&self, at: usize) -> &[(Read, usize)] {
        self.0.get(&at).map_or(&[], Vec::as_slice)
    }

    /// The objects that others read, some of them more than once.
    pub fn referents(&self) -> impl Iterator<Item = usize> {
        self.0.values().flatten().map(|(_, found)| *found)
    }

    /// All `count` objects, in groups that read only from earlier groups.
    pub fn rounds(&self, count: usize) -> Vec<Vec<usize>> {
        let graph = self.graph(count);
        let (mut walk, mut rounds) = (graph.walk(), Vec::new());
        loop {
            let round: Vec<usize> = std::iter::from_fn(|| walk.start_next()).collect();
            if round.is_empty() {
                return rounds;
            }
            for &node in &round {
                walk.succeed(node);
            }
            rounds.push(round);
        }
    }

    fn graph(&self, count: usize) -> Graph<()> {
        let mut graph = Graph::default();
        for at in 0..count {
            graph.add(());
            graph.require(at, self.of(at).iter().map(|(_, found)| *found));
        }
        graph
    }

    fn check_for_a_cycle(&self, objects: &[Arc<Object>]) -> Result<()> {
        let Some(cycle) = self.graph(objects.len()).cycle() else {
            return Ok(());
        };
        let round = || cycle.iter().chain(&cycle[..1]).copied();
        let names: Vec<String> = round().map(|at| objects[at].id.to_string()).collect();
        let error = Error::new(format!("references form a cycle: {}", names.join(" → ")))
            .hint("write one of the values out, or take it from `vars` or `values`");

        let (first, next) = (&objects[cycle[0]], round().nth(1));
        let leads_on = |read: &Read| {
            (self.of(cycle[0]).iter()).any(|(own, found)| own == read && Some(*found) == next)
        };
        let culprit = first.formulas().iter().find(|it| it.reads().any(leads_on));
        Err(match culprit {
            Some(formula) => formula.blame(first, error),
            None => first.blame(error),
        })
    }
}

fn find(read: &Read, namesakes: &[usize], objects: &[Arc<Object>]) -> Result<usize> {
    let id = |at: &usize| &objects[*at].id;
    let mut found: Vec<usize> = namesakes.to_vec();
    found.retain(|at| read.names(id(at)));
    // The core group has no name to tell it by.
    if found.iter().any(|at| id(at).group.is_empty()) {
        found.retain(|at| id(at).group.is_empty());
    }
    match &found[..] {
        [only] => Ok(*only),
        [] => Err(unknown(read, objects)),
        [first, ..] => {
            let has_one_group = found.iter().all(|at| id(at).group == id(first).group);
            let spelled = found.iter().map(id).map(|id| {
                let name = format!("{}/{}", id.namespace, id.name);
                let name = name.trim_start_matches('/');
                if has_one_group {
                    format!("objects.{}['{name}']", id.kind)
                } else {
                    format!("objects['{}.{}']['{name}']", id.kind, id.group)
                }
            });
            Err(
                Error::new(format!("the release has more than one {read}")).hint(format!(
                    "write {}",
                    spelled.collect::<Vec<_>>().join(" or ")
                )),
            )
        }
    }
}

fn unknown(read: &Read, objects: &[Arc<Object>]) -> Error {
    let kind = read.kind.split('.').next().unwrap_or_default();
    let others: Vec<String> = (objects.iter())
        .filter(|it| it.id.kind.eq_ignore_ascii_case(kind))
        .map(|it| it.id.to_string())
        .collect();
    Error::new(format!("the release has no {read}")).hint(if others.is_empty() {
        "only the app's own objects can be read, and none of its hooks".to_owned()
    } else {
        format!("it has {}", listed(&others))
    })
}
