//! Orders steps by what they name and what they refer to, and finds what leads nowhere.

use std::collections::BTreeSet;

use regatta_core::graph::{Graph, NodeId};
use regatta_core::origin::Place;
use regatta_core::printable::listed;
use regatta_core::{Error, Result};
use regatta_source::project::{Project, suggestion};
use regatta_source::template::Reference;

use super::reader::Needs;
use super::{Action, Node, Places, RESULT, RESULTS, STEPS, Step, When};

fn start(step: usize) -> NodeId {
    2 * step
}

fn end(step: usize) -> NodeId {
    2 * step + 1
}

/// Fills in each step's `needs`.
pub fn connect(steps: &mut [Step], named: &[Needs], project: &Project) -> Result<Graph<Node>> {
    let mut errors = Vec::new();
    for (at, names) in named.iter().enumerate() {
        let by_name = names.iter().map(|(name, place)| find(steps, name, place));
        let by_reference = steps[at].action.iter().flat_map(|action| {
            let of_steps = action.references.iter().filter(|it| it.variable() == STEPS);
            of_steps.map(|it| follow(steps, action, it, project))
        });
        let found = by_name.chain(by_reference);
        steps[at].needs = found
            .filter_map(|it| it.map_err(|error| errors.push(error)).ok())
            .collect();
    }
    Error::all(errors)?;
    add_handled(steps, named);
    for step in &mut *steps {
        step.needs.sort_unstable();
        step.needs.dedup();
    }

    let graph = graph(steps);
    let Some(cycle) = graph.cycle() else {
        return Ok(graph);
    };
    let mut members: Vec<&Step> = cycle.iter().map(|node| &steps[node / 2]).collect();
    members.dedup_by_key(|step| &step.name);
    if members.len() == 1 || members[0].name != members[members.len() - 1].name {
        members.push(members[0]);
    }
    let trail: Vec<&str> = members.iter().map(|step| step.name.as_str()).collect();
    Err(Error::new(format!(
        "these steps wait for each other: {}",
        trail.join(" → ")
    ))
    .at(members[0].origin.place())
    .hint("a step waits for its `needs` and for what it refers to, and a group for its members"))
}

fn graph(steps: &[Step]) -> Graph<Node> {
    let mut graph = Graph::default();
    for at in 0..steps.len() {
        graph.add(Node::Start(at));
        graph.add(Node::End(at));
    }
    for (at, step) in steps.iter().enumerate() {
        graph.require(end(at), [start(at)]);
        graph.require(start(at), step.needs.iter().copied().map(end));
        if let Some(group) = step.group {
            graph.require(start(at), [start(group)]);
            graph.require(end(group), [end(at)]);
        }
    }
    graph
}

/// A step with a `when` and no `needs` is about the ordinary steps beside it: those that follow no
/// step with a `when`.
fn add_handled(steps: &mut [Step], named: &[Needs]) {
    let handlers: Vec<usize> = (0..steps.len())
        .filter(|&at| steps[at].when != When::Success)
        .collect();
    if handlers.is_empty() {
        return;
    }
    let graph = graph(steps);
    let is_ordinary = |&at: &usize| {
        let earlier = graph.ancestry(end(at));
        let mut beside = handlers
            .iter()
            .filter(|&&it| steps[it].group == steps[at].group);
        !beside.any(|&handler| earlier[start(handler)])
    };
    let ordinary: Vec<usize> = (0..steps.len()).filter(is_ordinary).collect();
    for &handler in handlers.iter().filter(|&&at| named[at].is_empty()) {
        let is_beside = |&at: &usize| steps[at].group == steps[handler].group;
        let handled: Vec<usize> = ordinary.iter().copied().filter(is_beside).collect();
        steps[handler].needs.extend(handled);
    }
}

fn find(steps: &[Step], name: &str, place: &Place) -> Result<usize> {
    let names: Vec<&str> = steps.iter().map(|step| step.name.as_str()).collect();
    names.iter().position(|it| *it == name).ok_or_else(|| {
        Error::new(format!("there is no step `{name}`"))
            .at(place)
            .hint(suggestion(name, &names, STEPS))
    })
}

/// The step that `reference`, which is one of `reader`, leads to.
fn follow(
    steps: &[Step],
    reader: &Action,
    reference: &Reference,
    project: &Project,
) -> Result<usize> {
    let fail =
        |message: String, hint: String| Err(Error::new(message).at(&reference.place).hint(hint));
    let Some(name) = reference.field() else {
        let hint = "write steps.NAME or steps['NAME'], so that the order is known".to_owned();
        return fail("this expression does not say which step".to_owned(), hint);
    };
    let at = find(steps, name, &reference.place)?;
    let places = steps[at].action.as_ref().map(|action| &action.places);
    let fields: &[&str] = match places {
        None => &["state", "message"],
        Some(Places::Nowhere) => &[RESULT, "state", "message"],
        Some(_) => &[RESULT, RESULTS, "state", "message"],
    };
    let rest: Vec<&str> = reference.names[2..].iter().map(String::as_str).collect();
    let own: BTreeSet<_> = places.into_iter().flat_map(Places::each).collect();
    let targets = own.iter().flatten();
    let targets: Vec<&str> = targets.map(|&it| &*project.targets[it].name).collect();
    match (&rest[..], places) {
        ([field, ..], _) if !fields.contains(field) => fail(
            format!("step {name} has no `{field}`"),
            suggestion(field, fields, "fields of this step"),
        ),
        ([RESULTS, target, ..], _) if !targets.contains(target) => fail(
            format!("step {name} does not run on `{target}`"),
            format!("it runs on {}", listed(&targets)),
        ),
        ([RESULT, ..], Some(Places::Each(_)))
            if !reader.places.each().iter().all(|it| own.contains(it)) =>
        {
            fail(
                format!("step {name} has a result for each of its targets"),
                "pick one from its `results`, or run this step on the same targets".to_owned(),
            )
        }
        _ => Ok(at),
    }
}
