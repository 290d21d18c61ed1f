//! The kinds of source, and the keys and targets that go with each.

use regatta_core::path::FieldPath;
use regatta_core::target::Access;
use regatta_core::{Error, Result};

use super::layer::Layer;
use crate::compose;
use crate::recipe::Source;

const FOR_COMPOSE: [&str; 3] = ["envFiles", "files", "profiles"];
const FOR_CLUSTERS: [&str; 7] = [
    "expressions",
    "helm",
    "namespace",
    "namespaceAnnotations",
    "namespaceLabels",
    "patches",
    "valuesFiles",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Manifests or a Kustomize folder.
    Objects,
    Chart,
    Compose,
}

impl Kind {
    pub fn of(source: &Source) -> Self {
        match source {
            Source::Manifests(_) | Source::Files(_) | Source::Kustomize(_) => Self::Objects,
            Source::Chart(_) => Self::Chart,
            Source::Compose(..) => Self::Compose,
        }
    }

    /// For a source that cannot be looked at: one that runs where the keys suggest.
    pub fn suggested_by(layers: &[Layer]) -> Option<Self> {
        let mut keys = layers.iter().flat_map(|layer| &layer.keys);
        keys.find_map(|key| match key.as_str() {
            key if FOR_COMPOSE.contains(&key) => Some(Self::Compose),
            key if FOR_CLUSTERS.contains(&key) => Some(Self::Objects),
            _ => None,
        })
    }

    pub fn runs_on(self, access: &Access) -> bool {
        match access {
            Access::Cluster(_) => self != Self::Compose,
            Access::Hosts(_) => self == Self::Compose,
            Access::Imaginary => true,
        }
    }

    pub fn needs(self) -> &'static str {
        match self {
            Self::Objects | Self::Chart => "a cluster",
            Self::Compose => "Docker hosts",
        }
    }

    /// Refuses the keys that would have no effect.
    pub fn check(self, layer: &Layer, has_expressions: bool) -> Result<()> {
        let misfits = layer.keys.iter().filter_map(|key| {
            let (source, hint) = self.misfit(key, has_expressions)?;
            let error = Error::new(format!("`{key}` has no effect on {source}"));
            Some(error.at(&layer.place(key)).hint(hint))
        });
        let variables = layer.values.iter().filter(|_| self == Self::Compose);
        let unusable = variables.flat_map(|it| &it.keys).filter_map(|name| {
            let origin = layer.origin.within(&FieldPath::of(&["values", name]));
            let error = check_variable(name).err();
            Some(error.filter(|_| !name.contains("${{"))?.at(origin.place()))
        });
        Error::all(misfits.chain(unusable))
    }

    fn misfit(self, key: &str, has_expressions: bool) -> Option<(&'static str, &'static str)> {
        const COMPOSE: &str = "a Compose project";
        match (self, key) {
            (Self::Compose, "valuesFiles") => Some((COMPOSE, "use `envFiles`")),
            (Self::Compose, "patches") => Some((COMPOSE, "add a Compose file to `files`")),
            (Self::Compose, _) => FOR_CLUSTERS
                .contains(&key)
                .then_some((COMPOSE, "remove it")),
            (_, _) if FOR_COMPOSE.contains(&key) => {
                Some(("anything but Compose", "remove it, or check `path`"))
            }
            (Self::Objects, "values" | "valuesFiles") if !has_expressions => Some((
                "manifests or a Kustomize folder",
                "set `expressions: true` and write `${{ values.KEY }}` in them, or use `patches`",
            )),
            _ => None,
        }
    }
}

/// Whether one of Compose's variables may have this name.
pub(super) fn check_variable(name: &str) -> Result<()> {
    let is_a_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let hint = match (is_a_name, compose::is_reserved(name)) {
        (true, false) => return Ok(()),
        (true, true) => "it would change how Compose runs; choose another name",
        (false, _) => "use letters, digits and underscores, with no digit first",
    };
    Err(Error::new(format!(
        "`{name}` cannot be a variable of a Compose project"
    ))
    .hint(hint))
}
