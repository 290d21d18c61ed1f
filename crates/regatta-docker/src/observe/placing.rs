//! Tells placement what each service demands and what each host has.

use std::collections::HashSet;

use regatta_core::compose::{self, SERVICE, ingress_network};
use regatta_core::object::{items, text};
use regatta_core::placement::{self, Demand, Placed, Port};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::Observer;
use super::course::Course;
use super::data::is_written_folder;
use crate::container::{Container, ONE_OFF, PROJECT, SERVICE as SERVICE_LABEL, SLOT};
use crate::service::Service;
use crate::swarm::Mesh;

const MOST_REPLICAS: usize = 1000;

impl Observer<'_> {
    /// One result for each service.
    pub(super) fn place(&self) -> Result<Vec<Result<Placed>>> {
        let demand = |service: &Service| {
            self.demand(service)
                .map_err(|error| service.object.blame(error))
        };
        let demands: Vec<Demand> = self.services.iter().map(demand).collect::<Result<_>>()?;
        let hosts = (0..self.holdings.len()).map(|host| self.room(host));
        Ok(placement::place(&demands, hosts.collect()))
    }

    fn demand(&self, service: &Service) -> Result<Demand> {
        let live = self.replicas_of(service.name());
        let mut data: Vec<String> = service
            .named_volumes()
            .map(|name| format!("volume {name}"))
            .collect();
        let mut ties = data.clone();
        if (0..self.holdings.len()).any(|host| self.has_own_data(service, host)) {
            data.push(own_data(service));
        }
        let relocated = service
            .mounts()
            .iter()
            .filter(|mount| mount["relocated"] == true);
        ties.extend(relocated.map(|mount| format!("folder {}", text(&mount["source"]))));
        ties.extend(
            service
                .companions()
                .into_iter()
                .chain([service.name()])
                .map(|name| format!("container of {name}")),
        );
        let is_local = |network: &&String| {
            self.mesh == Mesh::No && **network != ingress_network(self.release.app())
        };
        ties.extend(
            service
                .networks()
                .filter(is_local)
                .map(|network| format!("network {network}")),
        );
        if service.replicas() > Some(MOST_REPLICAS) {
            return Err(Error::new(format!(
                "a service can have at most {MOST_REPLICAS} replicas"
            )));
        }
        Ok(Demand {
            name: service.name().to_owned(),
            replicas: service.replicas(),
            allowed: service.allowed(&self.release.hosts)?,
            running: (0..self.holdings.len())
                .map(|host| slots_on(&live, host))
                .collect(),
            data,
            ties,
            ports: service.host_ports(),
            is_exclusive: service.has_fixed_address()
                || service.spec().get("container_name").is_some(),
        })
    }

    /// Whether a single replica has written to a folder or an anonymous volume of this host.
    fn has_own_data(&self, service: &Service, host: usize) -> bool {
        let mut live = self.holdings[host]
            .replicas
            .iter()
            .filter(|container| container.service() == service.name());
        let is_home = self.release.layout().homes.get(service.name())
            == Some(&self.release.hosts[host].identity());
        service.replicas() == Some(1)
            && (is_home
                || !self
                    .release
                    .recall_volumes(service.name(), 1, host)
                    .is_empty()
                || live.any(|container| {
                    container.anonymous_volumes().next().is_some()
                        || container.mounts().iter().any(is_written_folder)
                }))
    }

    /// A folder has no label to be found by, so the record notes where it is.
    pub(super) fn remember_homes(&self, courses: &[Course]) {
        let mut layout = self.release.layout();
        for Course {
            service, placed, ..
        } in courses
            .iter()
            .filter(|course| course.service.replicas() == Some(1))
        {
            let host = placed.replicas.iter().position(|&count| count > 0);
            match host.filter(|_| service.written().any(|mount| mount["type"] == "bind")) {
                Some(host) => layout.homes.insert(
                    service.name().to_owned(),
                    self.release.hosts[host].identity(),
                ),
                None => layout.homes.remove(service.name()),
            };
        }
    }

    fn room(&self, host: usize) -> placement::Host {
        let volumes = self.holdings[host]
            .volumes
            .keys()
            .map(|name| format!("volume {name}"));
        let folders = self
            .services
            .iter()
            .filter(|service| self.has_own_data(service, host))
            .map(own_data);
        placement::Host {
            name: self.host_name(host).to_owned(),
            data: volumes.chain(folders).collect(),
            taken: self.taken_by_others(host),
        }
    }

    /// The ports of running containers that this plan neither replaces nor removes.
    pub(super) fn taken_by_others(&self, host: usize) -> Vec<(Port, String)> {
        let is_in_the_plan = |labels: &Value| {
            let id = compose::id(SERVICE, text(&labels[SERVICE_LABEL]));
            let is_known =
                self.desired.objects.iter().any(|object| object.id == id) || self.is_retired(&id);
            labels[PROJECT] == self.release.app() && labels[ONE_OFF] != "True" && is_known
        };
        let others = items(&self.holdings[host].listed)
            .iter()
            .filter(|listed| !is_in_the_plan(&listed["Labels"]));
        let ports = others.flat_map(|listed| {
            let holder = format!(
                "the container {}",
                text(&listed["Names"][0]).trim_start_matches('/')
            );
            items(&listed["Ports"]).iter().filter_map(move |port| {
                let number = u16::try_from(port["PublicPort"].as_u64()?).ok()?;
                Some((
                    Port {
                        address: text(&port["IP"]).to_owned(),
                        number,
                        protocol: text(&port["Type"]).to_owned(),
                    },
                    holder.clone(),
                ))
            })
        });
        ports.collect()
    }
}

fn own_data(service: &Service) -> String {
    format!("the data of {}", service.name())
}

/// A container and its unfinished successor are one replica.
fn slots_on(live: &[Container], host: usize) -> usize {
    live.iter()
        .filter(|container| container.host == host)
        .map(|container| container.label(SLOT))
        .collect::<HashSet<_>>()
        .len()
}
