//! What a lab consists of.

use std::time::Duration;
use std::{fmt, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::home::Home;
use super::isolation;
use super::programs::{self, Set};

/// A test takes a host for itself, so this many tests of Docker can run at once.
const STANDARD_HOSTS: u8 = 6;

#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The first is the current context.
    pub clusters: Vec<Cluster>,
    /// If set, each cluster has a second context, `NAME-far`, at this round-trip time.
    pub far: Option<Duration>,
    /// How many Docker hosts there are.
    #[serde(default)]
    pub hosts: u8,
    /// Whether it has what only tests need: a Helm repository, a registry, Helm 3 and Prometheus.
    #[serde(default)]
    pub extras: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Cluster {
    pub name: String,
    pub kind: Kind,
    /// Whether its API server logs every request.
    #[serde(default)]
    pub is_audited: bool,
    /// Whether a test may have its API server killed and started again.
    #[serde(default)]
    pub is_shaky: bool,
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
        Self {
            name,
            kind,
            is_audited: false,
            is_shaky: false,
        }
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
            hosts: 0,
            extras: false,
        }
    }

    /// Adds Docker hosts, if this user can have them.
    pub fn with_hosts(self, count: u8) -> Self {
        let hosts = if isolation::is_possible() { count } else { 0 };
        Self { hosts, ..self }
    }

    /// The lab that the tests expect.
    pub fn standard() -> Self {
        let clusters = [
            Cluster::new("c1", Kind::Controllers),
            Cluster::new("c2", Kind::Bare),
            Cluster::new("c3", Kind::Bare),
            Cluster::for_pods(),
            Cluster {
                is_shaky: true,
                ..Cluster::new("shaky", Kind::Bare)
            },
        ];
        Self {
            extras: true,
            ..Self::of(clusters).with_hosts(STANDARD_HOSTS)
        }
    }

    pub(super) fn programs(&self) -> impl Iterator<Item = Set> + use<> {
        let has_hosts = self.hosts > 0;
        let sets = [
            (programs::KUBERNETES, !self.clusters.is_empty()),
            (programs::COMPOSE, has_hosts || self.extras),
            (programs::CADDY, has_hosts || self.extras),
            (programs::EXTRAS, self.extras),
            (programs::HELM_3, self.extras),
        ];
        sets.into_iter()
            .filter_map(|(set, is_needed)| is_needed.then_some(set))
    }

    pub fn has_node(&self) -> bool {
        self.clusters.iter().any(|it| it.kind == Kind::Node)
    }

    /// Whether the lab runs containers, and so lives in namespaces of its own.
    pub fn is_isolated(&self) -> bool {
        self.has_node() || self.hosts > 0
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
        let mut parts = Vec::new();
        for Cluster { name, kind, .. } in &self.clusters {
            let kind = match kind {
                Kind::Bare => "an API server",
                Kind::Controllers => "an API server and controllers",
                Kind::StandIn => "a stand-in node, which reports on pods but runs nothing",
                Kind::Node => "a real node",
            };
            parts.push(format!("{name} ({kind})"));
        }
        match self.hosts {
            0 => {}
            1 => parts.push("h1 (a Docker host)".into()),
            last => parts.push(format!("h1 to h{last} (Docker hosts)")),
        }
        f.write_str(&parts.join(", "))
    }
}
