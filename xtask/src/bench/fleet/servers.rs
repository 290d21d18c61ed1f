//! A lab of bare API servers, and the proof that a command left a project's objects on all of them.

use anyhow::{Context, Result, ensure};

use super::project::{Format, Project};
use crate::bench::ROUND_TRIP;
use crate::bench::inventory::Inventory;
use crate::bench::tool::Contender;
use crate::lab::{Api, Cluster, Kind, Lab, Layout, Request};
use crate::process;

pub struct Servers {
    pub lab: Lab,
    /// The contexts that lead straight to the servers.
    pub near: Vec<String>,
    /// Those that take the long way.
    pub far: Vec<String>,
    pub apis: Vec<Api>,
}

/// Every app's live objects on every server.
pub struct Snapshot(Vec<Inventory>);

impl Servers {
    pub fn start(count: u16) -> Result<Self> {
        let near: Vec<_> = (1..=count).map(|number| format!("c{number}")).collect();
        // Logging takes a server's time, so one cluster stands for all.
        let clusters = near.iter().enumerate().map(|(index, name)| Cluster {
            is_audited: index == 0,
            ..Cluster::new(name, Kind::Bare)
        });
        let lab = Lab::start(&Layout {
            far: Some(ROUND_TRIP),
            ..Layout::of(clusters.collect::<Vec<_>>())
        })?;
        let apis = near.iter().map(|name| lab.api(name));
        Ok(Self {
            apis: apis.collect::<Result<_>>()?,
            far: near.iter().map(|name| format!("{name}-far")).collect(),
            near,
            lab,
        })
    }

    /// A project whose namespaces exist on every server, and are empty.
    pub fn project(&self, name: &'static str, format: Format, apps: u16) -> Result<Project<'_>> {
        let project = Project::create(&self.lab, name, format, apps)?;
        for api in &self.apis {
            for app in &project.apps {
                api.create_namespace(&app.name)?;
            }
        }
        Ok(project)
    }

    /// Fills the tool's discovery cache, and whatever each server builds on first use.
    pub fn warm_up(&self, contender: &Contender, format: Format) -> Result<()> {
        let project = self.project("warm-up", format, 1)?;
        process::output(&mut project.apply(contender, &self.far)?).map(drop)
    }

    /// What the tools have asked of the first server so far.
    pub fn requests(&self) -> Result<Vec<Request>> {
        self.lab.requests(&self.near[0])
    }

    /// Reads the project's objects, which must all be there with the project's images.
    pub fn expect(&self, project: &Project) -> Result<Snapshot> {
        let mut inventories = Vec::new();
        for (api, cluster) in self.apis.iter().zip(&self.near) {
            for app in &project.apps {
                let inventory = Inventory::expect(api, &app.name, &app.workload);
                inventories.push(inventory.with_context(|| format!("{} on {cluster}", app.name))?);
            }
        }
        Ok(Snapshot(inventories))
    }

    /// The same, and exactly so many objects for each server must have been stored anew.
    pub fn expect_changes(&self, project: &Project, since: &Snapshot, each: usize) -> Result<()> {
        let now = self.expect(project)?;
        let pairs = now.0.iter().zip(&since.0);
        let found: usize = pairs.map(|(now, then)| now.rewritten_since(then)).sum();
        let changes = each * self.apis.len();
        ensure!(
            found == changes,
            "{found} objects changed, where {changes} should have"
        );
        Ok(())
    }
}
