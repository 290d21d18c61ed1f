//! Counts the reads that a tool makes to roll out a workload, from the server's audit log.
//!
//! Hundreds of real pods would overload a small machine, so the node here is the stand-in.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::witness::is_rolled_out;
use crate::bench::inventory::Inventory;
use crate::bench::tool::{Contender, Release};
use crate::lab::{Cluster, Kind, Lab, Layout};
use crate::process;
use crate::workload::{OBJECTS_PER_SERVICE, Workload};

#[derive(Default)]
pub struct Reads {
    watches: u32,
    lists: u32,
    gets: u32,
    failed: bool,
}

pub fn count(contender: &Contender, objects: usize, timeout: Duration) -> Result<Reads> {
    let (context, name) = ("stand-in", "bench");
    let lab = Lab::start(&Layout::of([Cluster {
        is_audited: true,
        ..Cluster::new(context, Kind::StandIn)
    }]))?;
    let api = lab.api(context)?;
    api.create_namespace(name)?;

    let workload = Workload::new(objects / OBJECTS_PER_SERVICE, 0);
    let release = Release {
        lab: &lab,
        contender,
        context,
        name,
    };
    release.set_source(&workload.manifests(name))?;
    let outcome = process::output(&mut release.roll_out(timeout)?);
    process::ensure_not_interrupted()?;
    match &outcome {
        Ok(_) => ensure!(
            Inventory::expect(&api, name, &workload)?
                .deployments()
                .all(is_rolled_out),
            "it returned before every Deployment was healthy"
        ),
        // This is a result too: a tool that throttles its own requests can run out of time.
        Err(error) => eprintln!("{error:#}"),
    }

    let mut reads = Reads {
        failed: outcome.is_err(),
        ..Reads::default()
    };
    for request in lab.requests(context)?.iter().filter(|it| !it.is_discovery) {
        match request.verb.as_str() {
            "watch" => reads.watches += 1,
            "list" => reads.lists += 1,
            "get" => reads.gets += 1,
            _ => {}
        }
    }
    Ok(reads)
}

impl fmt::Display for Reads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            watches,
            lists,
            gets,
            failed,
        } = self;
        let ending = if *failed { ", then **failed**" } else { "" };
        write!(f, "{watches} watch, {lists} list, {gets} get{ending}")
    }
}
