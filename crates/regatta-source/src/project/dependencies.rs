//! Puts apps in an order in which each comes after those that it depends on.

use regatta_core::graph::Graph;
use regatta_core::origin::Place;
use regatta_core::selector::Selector;
use regatta_core::{Error, Result};

use super::App;
use super::findings::suggestion;

/// An app whose `depends_on` is yet to be filled in.
pub(crate) struct Unordered {
    pub app: App,
    pub needs: Vec<(Need, Place)>,
}

pub(crate) enum Need {
    Named(String),
    /// Every other app whose labels match.
    Labelled(Selector),
}

pub(super) fn order(apps: Vec<Unordered>) -> Result<Vec<App>> {
    let mut graph = Graph::default();
    let mut edges = Vec::new();
    let mut errors = Vec::new();
    for (at, unordered) in apps.iter().enumerate() {
        let mut first = Vec::new();
        for (need, place) in &unordered.needs {
            match need.among(&apps, at) {
                Ok(found) => first.extend(found),
                Err(error) => errors.push(error.at(place)),
            }
        }
        let node = graph.add(());
        graph.require(node, first.iter().copied());
        edges.push(first);
    }
    if let Some(cycle) = graph.cycle() {
        let round = cycle.iter().chain(&cycle[..1]);
        let names: Vec<&str> = round.map(|&at| apps[at].app.name.as_str()).collect();
        let error = Error::new(format!("apps depend on each other: {}", names.join(" → ")))
            .hint("remove one of these from `dependsOn`");
        errors.extend((apps[cycle[0]].needs.first()).map(|(_, place)| error.at(place)));
    }
    Error::all(errors)?;

    let mut positions = vec![0; apps.len()];
    let mut walk = graph.walk();
    let sequence = std::iter::from_fn(|| walk.start_next().inspect(|&node| walk.succeed(node)));
    for (position, node) in sequence.enumerate() {
        positions[node] = position;
    }
    let mut placed = Vec::new();
    for ((Unordered { mut app, .. }, first), &position) in
        apps.into_iter().zip(edges).zip(&positions)
    {
        app.depends_on = first.into_iter().map(|node| positions[node]).collect();
        app.depends_on.sort_unstable();
        app.depends_on.dedup();
        placed.push((position, app));
    }
    placed.sort_by_key(|(position, _)| *position);
    Ok(placed.into_iter().map(|(_, app)| app).collect())
}

impl Need {
    /// The positions of the apps that meet it, for the app at `own`.
    fn among(&self, apps: &[Unordered], own: usize) -> Result<Vec<usize>> {
        let meets = |&at: &usize| match self {
            Self::Named(name) => apps[at].app.name == *name,
            Self::Labelled(selector) => at != own && selector.matches_labels(&apps[at].app.labels),
        };
        let found: Vec<usize> = (0..apps.len()).filter(meets).collect();
        if !found.is_empty() {
            return Ok(found);
        }
        Err(match self {
            Self::Named(name) => {
                let names: Vec<&str> = apps.iter().map(|it| it.app.name.as_str()).collect();
                Error::new(format!("there is no app `{name}` to depend on"))
                    .hint(suggestion(name, &names, "apps"))
            }
            Self::Labelled(_) => {
                Error::new("no other app has the labels that `dependsOn` asks for")
                    .hint("check the selector, and the `labels` of the apps")
            }
        })
    }
}
