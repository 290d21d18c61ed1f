//! What a lab consists of.

use std::time::Duration;
use std::{fmt, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::home::Home;
use super::isolation;

#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The first is the current context.
    pub clusters: Vec<Cluster>,
    /// If set, each cluster has a second context, `NAME-far`, at this round-trip time.
    pub far: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub kind: Kind,
}

/// How much of Kubernetes a cluster has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Only an API server: objects are stored, and nothing acts on them.
    Bare,
    /// Also the controller manager: pods are created, and stay pending.
    Controllers,
    /// Also a stand-in that reports on pods without running them.
    StandIn,
    /// Also the scheduler, a kubelet and containerd. A lab has at most one.
    Node,
}

impl Cluster {
    pub fn new(name: &str, kind: Kind) -> Self {
        let name = name.to_owned();
        Self { name, kind }
    }

    /// The best cluster for pods that this user can have.
    pub fn for_pods() -> Self {
        if isolation::is_possible() {
            Self::new("node", Kind::Node)
        } else {
            Self::new("stand-in", Kind::StandIn)
        }
    }
}

impl Layout {
    pub fn of(clusters: impl Into<Vec<Cluster>>) -> Self {
        let clusters = clusters.into();
        Self {
            clusters,
            far: None,
        }
    }

    /// The lab that the tests expect.
    pub fn standard() -> Self {
        Self::of([
            Cluster::new("c1", Kind::Controllers),
            Cluster::new("c2", Kind::Bare),
            Cluster::for_pods(),
        ])
    }

    /// Whether the lab runs containers, and so lives in namespaces of its own.
    pub fn is_isolated(&self) -> bool {
        self.clusters.iter().any(|it| it.kind == Kind::Node)
    }

    pub(super) fn write(&self, home: &Home) -> Result<()> {
        home.write("layout.json", serde_json::to_vec(self)?)?;
        Ok(())
    }

    pub(super) fn read(home: &Home) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(
            home.join("layout.json"),
        )?)?)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Cluster { name, kind }) in self.clusters.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            let kind = match kind {
                Kind::Bare => "an API server",
                Kind::Controllers => "an API server and controllers",
                Kind::StandIn => "a stand-in node, which reports on pods but runs nothing",
                Kind::Node => "a real node",
            };
            write!(f, "{separator}{name} ({kind})")?;
        }
        Ok(())
    }
}
