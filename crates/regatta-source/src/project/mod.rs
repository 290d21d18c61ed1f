//! A project: apps, the targets that each goes to, and how it is rolled out.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_core::Result;
use regatta_core::digest::Digest;
use regatta_core::health::Rules;
use regatta_core::target::{Labels, Target};
use regatta_core::wave::Strategy;

use crate::recipe::{Location, Recipe};
use crate::render::Renderer;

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
}

/// Where the targets of a file come from.
pub enum Surroundings {
    /// The contexts of the kubeconfig.
    Contexts {
        names: Vec<String>,
        current: Option<String>,
    },
    /// Nothing is asked. With labels, one imaginary target stands in for those of the file.
    Offline(Option<Labels>),
}
