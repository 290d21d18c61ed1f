//! The process that starts a lab's programs and stays as their parent.

use std::time::Duration;
use std::{fs, io, thread};

use anyhow::Result;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;

use super::api::Api;
use super::control_plane::{self, Store};
use super::home::Home;
use super::kubeconfig::{self, Endpoint};
use super::layout::{Kind, Layout};
use super::supervisor::Supervisor;
use super::{certificates, charts, hosts, isolation, node, relay, stand_in};

pub fn keep(home: &Home, until_eof: bool) -> Result<()> {
    let layout = Layout::read(home)?;
    let isolated = layout.is_isolated();
    if until_eof {
        thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            // In a PID namespace, this process's exit ends all the others.
            if !isolated {
                let _ = killpg(getpgrp(), Signal::SIGKILL);
            }
            std::process::exit(0);
        });
    }

    if isolated {
        isolation::furnish(home)?;
    }
    let mut supervisor = Supervisor::new(home);
    if layout.hosts > 0 {
        hosts::start(home, layout.hosts, &mut supervisor)?;
    }
    if layout.extras {
        charts::Servers::start(home, &mut supervisor)?;
    }
    if !layout.clusters.is_empty() {
        start_clusters(home, &layout, &mut supervisor)?;
    }
    if layout.hosts > 0 {
        hosts::stock(home, layout.hosts, &mut supervisor)?;
    }
    fs::write(home.ready_mark(), "")?;
    supervisor.reap()
}

/// Each stage starts on all clusters before any is awaited, so that their start-ups overlap.
fn start_clusters(home: &Home, layout: &Layout, supervisor: &mut Supervisor) -> Result<()> {
    certificates::issue(home)?;
    let token = control_plane::admit_users(home)?;
    let store = Store::start(home, supervisor)?;

    let mut endpoints = Vec::new();
    for cluster in &layout.clusters {
        endpoints.push(control_plane::start_api_server(
            home, supervisor, cluster, &store,
        )?);
    }
    let far = match layout.far {
        Some(round_trip) => far_endpoints(&endpoints, round_trip)?,
        None => Vec::new(),
    };
    let all: Vec<_> = endpoints.iter().chain(&far).collect();
    fs::write(home.kubeconfig(), kubeconfig::render(home, &all, &token))?;

    let mut apis = Vec::new();
    for (cluster, endpoint) in layout.clusters.iter().zip(&endpoints) {
        let api = Api::connect(home, &cluster.name)?;
        supervisor.await_program(&format!("{}-api", cluster.name), || api.has("/readyz"))?;

        let own = kubeconfig::render(home, &[endpoint], &token);
        let own = home.write(&format!("{}.kubeconfig", cluster.name), own)?;
        if cluster.kind != Kind::Bare {
            control_plane::start_controllers(home, supervisor, cluster, &own)?;
        }
        match cluster.kind {
            Kind::Bare | Kind::Controllers => {}
            Kind::StandIn => stand_in::start(api.clone()),
            Kind::Node => node::start(home, supervisor, &own)?,
        }
        apis.push(api);
    }

    for (cluster, api) in layout.clusters.iter().zip(&apis) {
        if cluster.kind != Kind::Bare {
            // No pod is admitted before the controllers have made this account.
            supervisor.await_program(&format!("{}-controllers", cluster.name), || {
                api.has("/api/v1/namespaces/default/serviceaccounts/default")
            })?;
        }
        if cluster.kind == Kind::Node {
            supervisor.await_program("kubelet", || node::takes_pods(api))?;
        }
    }
    Ok(())
}

fn far_endpoints(near: &[Endpoint], round_trip: Duration) -> Result<Vec<Endpoint>> {
    let far = near.iter().map(|near| {
        Ok(Endpoint {
            context: format!("{}-far", near.context),
            address: relay::start(near.address, round_trip)?,
        })
    });
    far.collect()
}
