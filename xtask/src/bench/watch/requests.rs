//! Counts the reads that a tool makes to roll out a workload, from the server's audit log.
//!
//! Hundreds of real pods would overload a small machine, so the node here is the stand-in.

use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::witness::is_rolled_out;
use crate::bench::inventory::Inventory;
use crate::bench::tool::{Contender, Release};
use crate::lab::{Api, Cluster, Kind, Lab, Layout};
use crate::process;
use crate::workload::{OBJECTS_PER_SERVICE, Workload};

/// The lab's own clients, which share the administrator's token with the tool.
const BYSTANDERS: [&str; 2] = ["kube-controller-manager", Api::USER_AGENT];

#[derive(Default)]
pub struct Reads {
    watches: u32,
    lists: u32,
    gets: u32,
    failed: bool,
}

pub fn count(contender: &Contender, objects: usize, timeout: Duration) -> Result<Reads> {
    let (context, name) = ("stand-in", "bench");
    let lab = Lab::start(&Layout::of([Cluster::new(context, Kind::StandIn)]))?;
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

    // The controllers are still writing to the log, so its last line may be cut short.
    let log = fs::read(lab.audit_log(context))?;
    let events = serde_json::Deserializer::from_slice(&log).into_iter::<Value>();
    let mut reads = Reads {
        failed: outcome.is_err(),
        ..Reads::default()
    };
    for event in events.map_while(Result::ok) {
        let agent = event["userAgent"].as_str().unwrap_or_default();
        let is_discovery = event["objectRef"].is_null();
        if is_discovery || BYSTANDERS.iter().any(|it| agent.starts_with(it)) {
            continue;
        }
        match event["verb"].as_str() {
            Some("watch") => reads.watches += 1,
            Some("list") => reads.lists += 1,
            _ => reads.gets += 1,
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
