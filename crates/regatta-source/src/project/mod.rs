//! A project: apps, the targets that each goes to, and how it is rolled out.

mod apps;
mod definition;
pub(crate) mod dependencies;
mod findings;
mod format;
mod init;
mod inputs;
mod kind;
mod layer;
pub(crate) mod reader;
mod rollout;
mod shape;
mod spelling;
mod stack;
mod targets;
#[cfg(test)]
mod tests;
mod version;
mod workflows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regatta_core::digest::Digest;
use regatta_core::health::Rules;
use regatta_core::target::{Labels, Target};
use regatta_core::wave::Strategy;
use regatta_core::{Error, Result};

pub use self::findings::suggestion;
pub use self::format::{OneOrMany, Text, Texts, schema, schema_of};
pub use self::init::draft;
pub use self::inputs::Inputs;
pub use self::shape::conform_fragment;
pub use self::workflows::Workflow;
use crate::recipe::{Location, Recipe};
use crate::render::Renderer;

/// Stands for the name of Fleet bundles that have no `regatta.yaml`. No file can give it.
const UNNAMED: &str = "fleet.yaml";

/// What `--var` gave.
pub type Vars = BTreeMap<String, String>;

#[derive(Default)]
pub struct Project {
    /// `None` for an app that was named on the command line.
    pub name: Option<String>,
    /// In name order.
    pub targets: Vec<Target>,
    /// Each comes after those that it depends on.
    pub apps: Vec<App>,
    pub health: Rules,
    pub notes: Vec<String>,
    /// The names under `vars`.
    pub declared_vars: BTreeSet<String>,
    /// In name order.
    pub workflows: Vec<Workflow>,
    pub inputs: Arc<Inputs>,
}

impl Project {
    /// Whether every release with its name is its own, so that it can tell what is left over.
    pub fn has_own_name(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name != UNNAMED)
    }

    /// Refuses a variable that nothing declares or refers to. After a slip in its name, the
    /// default would be deployed.
    pub fn check_vars(&self, given: &Vars) -> Result<()> {
        let mut unknown = given.clone();
        unknown.retain(|name, _| !self.declared_vars.contains(name));
        for app in &self.apps {
            if !unknown.is_empty() {
                let used = app.definition.vars(&unknown);
                unknown.retain(|name, _| !used.contains_key(name));
            }
        }
        let declared: Vec<&str> = self.declared_vars.iter().map(String::as_str).collect();
        Error::all(unknown.keys().map(|name| {
            let hint = findings::closest(name, &declared).map_or_else(
                || format!("check its name, or write `${{{{ vars.{name} }}}}` in regatta.yaml"),
                |meant| format!("did you mean `{meant}`?"),
            );
            Error::usage(format!("nothing uses the variable `{name}`")).hint(hint)
        }))
    }
}

pub struct App {
    pub name: String,
    pub labels: Labels,
    /// Positions in [`Project::apps`].
    pub depends_on: Vec<usize>,
    /// Positions in [`Project::targets`], rising.
    pub targets: Vec<usize>,
    pub paused: bool,
    pub strategy: Arc<Strategy>,
    pub definition: Box<dyn Definition>,
}

/// How an app is written down. All of it may block, and may be called from several threads.
pub trait Definition: Send + Sync {
    /// Reads no secret and no source.
    fn location(&self, target: &Target, vars: &Vars) -> Result<Location>;

    fn recipe(&self, target: &Target, vars: &Vars, renderer: &Renderer) -> Result<Recipe>;

    /// A digest of every input that any target can get, apart from the values of secrets. `None`
    /// if all targets get the same objects, which then tell the version.
    fn version(&self, vars: &Vars, renderer: &Renderer) -> Result<Option<Digest>>;

    /// Those of the `given` variables that it refers to, for the record.
    fn vars(&self, _given: &Vars) -> Vars {
        Vars::new()
    }
}

/// Where the targets of a file come from.
pub enum Surroundings {
    /// The contexts of the kubeconfig.
    Contexts {
        names: Vec<String>,
        current: Option<String>,
    },
    /// Only the target of this name can be reached, and a glob matches no other.
    Only(String),
    /// Nothing is asked. With labels, one imaginary target stands in for those of the file.
    Offline(Option<Labels>),
}
