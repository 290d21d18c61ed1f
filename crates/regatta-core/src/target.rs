//! A target: a cluster or a group of Docker hosts, with a name and labels.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::digest::Digest;
use crate::schedule::Schedule;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub labels: Labels,
    pub groups: BTreeSet<String>,
    pub access: Access,
    /// Its file says so. A pause from the command line is in the records instead.
    pub paused: bool,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    /// Through this context of the kubeconfig.
    Cluster(String),
    Hosts(Hosts),
    /// It stands for any target with its labels, and cannot be asked anything.
    Imaginary,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hosts {
    /// Each as `--host` takes it. None means the current Docker context.
    pub urls: Vec<String>,
    pub domain: Option<String>,
    pub proxy_image: Option<String>,
}

impl Target {
    /// A digest of all that selectors and expressions see of it, apart from its name.
    pub fn placement(&self) -> Digest {
        Digest::of(&json!([self.labels, self.groups]))
    }

    pub fn new(name: impl Into<String>, access: Access) -> Self {
        Self {
            name: name.into(),
            labels: Labels::new(),
            groups: BTreeSet::new(),
            access,
            paused: false,
            schedule: Schedule::default(),
        }
    }
}
