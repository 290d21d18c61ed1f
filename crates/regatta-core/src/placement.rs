//! Decides on which hosts the replicas of each service run.
//!
//! The result depends only on the inputs. It follows data, spreads replicas, and moves nothing
//! without need.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub name: String,
    /// `None` for one on every allowed host.
    pub replicas: Option<usize>,
    /// For each host, whether the service's constraints allow it.
    pub allowed: Vec<bool>,
    /// For each host, how many replicas are there now.
    pub running: Vec<usize>,
    /// Volumes, and other data that stays on the host where it was written.
    pub data: Vec<String>,
    /// Services with a tie in common run on one host. Each tie is worded, as in "network front".
    pub ties: Vec<String>,
    pub ports: Vec<Port>,
    /// A host can have only one replica, for another reason than its ports.
    pub is_exclusive: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub data: HashSet<String>,
    /// The ports of containers outside the release, each with its holder.
    pub taken: Vec<(Port, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Empty for every address.
    pub address: String,
    pub number: u16,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placed {
    /// For each host.
    pub replicas: Vec<usize>,
    /// Set if constraints take the service away from its data: what stays behind, and where.
    pub strands: Option<String>,
    /// Set if a tie keeps it from spreading.
    pub tied_by: Option<String>,
}

impl Port {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let is_everywhere = |port: &Self| ["", "0.0.0.0", "::"].contains(&port.address.as_str());
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (is_everywhere(self) || is_everywhere(other) || self.address == other.address)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// One result for each demand. Later services are placed against the ports of earlier ones.
pub fn place(demands: &[Demand], hosts: Vec<Host>) -> Vec<Result<Placed>> {
    let load = (0..hosts.len())
        .map(|host| demands.iter().map(|demand| demand.running[host]).sum())
        .collect();
    let mut placer = Placer {
        demands,
        hosts,
        load,
    };
    let mut results = vec![Ok(Placed::default()); demands.len()];
    let mut groups = groups(demands);
    // What runs already gets to keep its ports.
    groups.sort_by_key(|group| {
        group
            .iter()
            .all(|&member| demands[member].running.iter().all(|&count| count == 0))
    });
    for group in groups {
        let candidates = placer.candidates(&group);
        for &member in &group {
            results[member] = candidates
                .clone()
                .and_then(|(hosts, tied_by)| placer.spread(&demands[member], &hosts, tied_by));
        }
    }
    results
}

fn groups(demands: &[Demand]) -> Vec<Vec<usize>> {
    let can_be_tied = |member: usize| {
        demands[member]
            .replicas
            .is_some_and(|replicas| replicas > 0)
    };
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (member, demand) in demands.iter().enumerate() {
        let is_tied = |&other: &usize| {
            can_be_tied(member)
                && can_be_tied(other)
                && demands[other]
                    .ties
                    .iter()
                    .any(|tie| demand.ties.contains(tie))
        };
        let (joined, apart): (Vec<_>, Vec<_>) = groups
            .into_iter()
            .partition(|group| group.iter().any(is_tied));
        groups = apart;
        groups.push(joined.into_iter().flatten().chain([member]).collect());
    }
    groups
}

struct Placer<'a> {
    demands: &'a [Demand],
    hosts: Vec<Host>,
    load: Vec<usize>,
}

impl Placer<'_> {
    /// The hosts over which the members of a group may spread, and the tie that holds them together.
    fn candidates(&self, group: &[usize]) -> Result<(Vec<usize>, Option<String>)> {
        let members: Vec<&Demand> = group.iter().map(|&member| &self.demands[member]).collect();
        let all = || 0..self.hosts.len();
        let mut hosts: Vec<usize> = all()
            .filter(|&host| members.iter().all(|member| member.allowed[host]))
            .collect();
        let is_shared = |tie: &&String| {
            members
                .iter()
                .filter(|member| member.ties.contains(tie))
                .count()
                > 1
        };
        let tied_by = members
            .iter()
            .flat_map(|member| &member.ties)
            .find(is_shared)
            .cloned();
        let tied = || {
            let names: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
            let error = Error::new(format!(
                "{} share the {}, and no one host suits them all",
                names.join(", "),
                tied_by.clone().unwrap_or_default()
            ));
            error.hint("change x-machines, or pass --allow-swarm so that networks span hosts")
        };
        match members[..] {
            [only] if only.replicas == Some(0) => return Ok((Vec::new(), None)),
            [_] if hosts.is_empty() => {
                return Err(
                    Error::new("no host meets its x-machines and placement constraints")
                        .hint("check them against --host"),
                );
            }
            [only] if only.replicas.is_none() => return Ok((hosts, None)),
            _ if hosts.is_empty() => return Err(tied()),
            _ => {}
        }

        let data: BTreeSet<&String> = members.iter().flat_map(|member| &member.data).collect();
        let existing: Vec<&String> = data
            .iter()
            .copied()
            .filter(|name| self.hosts.iter().any(|host| host.data.contains(*name)))
            .collect();
        let lacking = |host: usize| {
            existing
                .iter()
                .find(|name| !self.hosts[host].data.contains(**name))
        };
        let has_the_data = hosts.iter().any(|&host| lacking(host).is_none());
        if has_the_data {
            hosts.retain(|&host| lacking(host).is_none());
        } else if members.len() > 1 && all().all(|host| lacking(host).is_some()) {
            return Err(tied());
        }

        // Replicas that each made a volume of their own would not have the same data.
        if members.len() > 1 || existing.len() < data.len() || !has_the_data {
            let running = |host: usize| {
                members
                    .iter()
                    .map(|member| member.running[host])
                    .sum::<usize>()
            };
            let is_blocked = |host| {
                members
                    .iter()
                    .any(|member| self.clash(member, host).is_some())
            };
            hosts.sort_by_key(|&host| {
                (
                    is_blocked(host),
                    std::cmp::Reverse(running(host)),
                    self.load[host],
                )
            });
            hosts.truncate(1);
        }
        Ok((hosts, tied_by.filter(|_| self.hosts.len() > 1)))
    }

    fn spread(
        &mut self,
        demand: &Demand,
        candidates: &[usize],
        tied_by: Option<String>,
    ) -> Result<Placed> {
        let wanted = demand.replicas.unwrap_or(candidates.len());
        let most = if demand.replicas.is_none() || demand.is_exclusive || !demand.ports.is_empty() {
            1
        } else {
            usize::MAX
        };
        let mut replicas = vec![0; self.hosts.len()];
        for _ in 0..wanted {
            let open = candidates
                .iter()
                .copied()
                .filter(|&host| replicas[host] < most && self.clash(demand, host).is_none());
            let host = open.min_by_key(|&host| {
                (
                    replicas[host] >= demand.running[host],
                    replicas[host],
                    self.load[host],
                )
            });
            let host = host.ok_or_else(|| self.no_room(demand, candidates, wanted))?;
            self.load[host] += usize::from(replicas[host] >= demand.running[host]);
            replicas[host] += 1;
        }
        for (host, _) in self
            .hosts
            .iter_mut()
            .zip(&replicas)
            .filter(|(_, count)| **count > 0)
        {
            host.taken.extend(
                demand
                    .ports
                    .iter()
                    .map(|port| (port.clone(), demand.name.clone())),
            );
        }
        Ok(Placed {
            strands: self.stranded(demand, &replicas),
            replicas,
            tied_by,
        })
    }

    /// A volume of the same name on another host is other data than the one in use.
    fn stranded(&self, demand: &Demand, replicas: &[usize]) -> Option<String> {
        demand.replicas.filter(|&count| count > 0)?;
        demand.data.iter().find_map(|name| {
            let mut holders: Vec<usize> = (0..self.hosts.len())
                .filter(|&host| self.hosts[host].data.contains(name))
                .collect();
            if holders.iter().any(|&host| demand.running[host] > 0) {
                holders.retain(|&host| demand.running[host] > 0);
            }
            let holder = &self.hosts[*holders.first()?].name;
            let is_left = holders.iter().all(|&host| replicas[host] == 0);
            is_left.then(|| format!("{name} is on {holder}, and would stay there"))
        })
    }

    fn clash(&self, demand: &Demand, host: usize) -> Option<&(Port, String)> {
        self.hosts[host]
            .taken
            .iter()
            .find(|(taken, _)| demand.ports.iter().any(|port| port.clashes_with(taken)))
    }

    fn no_room(&self, demand: &Demand, candidates: &[usize], wanted: usize) -> Error {
        let clash = candidates
            .iter()
            .find_map(|&host| Some((&self.hosts[host].name, self.clash(demand, host)?)));
        if let Some((host, (port, holder))) = clash {
            return Error::new(format!("port {port} on {host} is taken by {holder}")).hint(
                "free the port, or publish another; \
                 HTTP services can share ports 80 and 443 through x-ports",
            );
        }
        let usable = candidates.len();
        Error::new(format!(
            "its {wanted} replicas each need a host of their own, and it can use {usable}"
        ))
        .hint(
            "a fixed host port, address or container_name exists once on a host; \
             publish through x-ports instead",
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn demand(replicas: usize) -> Demand {
        Demand {
            name: "web".into(),
            replicas: Some(replicas),
            allowed: vec![true; 3],
            running: vec![0; 3],
            ..Demand::default()
        }
    }

    fn hosts() -> Vec<Host> {
        ["a", "b", "c"]
            .map(|name| Host {
                name: name.into(),
                ..Host::default()
            })
            .into()
    }

    fn replicas(demands: &[Demand], hosts: Vec<Host>) -> Vec<Vec<usize>> {
        place(demands, hosts)
            .into_iter()
            .map(|placed| placed.unwrap().replicas)
            .collect()
    }

    #[test]
    fn replicas_spread_and_services_balance() {
        assert_eq!(
            replicas(&[demand(4), demand(1)], hosts()),
            [[2, 1, 1], [0, 1, 0]]
        );
    }

    #[test]
    fn a_service_follows_its_volume_and_takes_its_network_along() {
        let mut hosts = hosts();
        hosts[2].data.insert("data".into());
        let web = Demand {
            ties: vec!["network".into()],
            ..demand(2)
        };
        let db = Demand {
            data: vec!["data".into()],
            ties: web.ties.clone(),
            ..demand(1)
        };
        assert_eq!(replicas(&[web, db], hosts), [[0, 0, 2], [0, 0, 1]]);
    }

    #[test]
    fn leaving_data_behind_is_reported() {
        let mut hosts = hosts();
        hosts[2].data.insert("data".into());
        let db = Demand {
            data: vec!["data".into()],
            allowed: vec![true, false, false],
            ..demand(1)
        };
        assert_eq!(
            place(&[db], hosts)[0].as_ref().unwrap().strands.as_deref(),
            Some("data is on c, and would stay there")
        );
    }

    #[test]
    fn a_later_service_avoids_the_ports_of_an_earlier_one() {
        let port = Port {
            address: String::new(),
            number: 80,
            protocol: "tcp".into(),
        };
        let on_80 = |replicas| Demand {
            ports: vec![port.clone()],
            ..demand(replicas)
        };
        assert_eq!(
            replicas(&[on_80(2), on_80(1)], hosts()),
            [[1, 1, 0], [0, 0, 1]]
        );
        assert!(place(&[on_80(3), on_80(1)], hosts())[1].is_err());
    }

    fn any_demand() -> impl Strategy<Value = Demand> {
        let running = [0..3usize, 0..3, 0..3];
        (0..5usize, 0..4usize, running).prop_map(|(count, tie, running)| Demand {
            ties: vec![tie.to_string()],
            running: running.into(),
            ..demand(count)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn placing_again_moves_nothing(mut demands in prop::collection::vec(any_demand(), 1..6)) {
            let first = replicas(&demands, hosts());
            for (demand, placed) in demands.iter_mut().zip(&first) {
                prop_assert_eq!(Some(placed.iter().sum()), demand.replicas);
                demand.running.clone_from(placed);
            }
            prop_assert_eq!(replicas(&demands, hosts()), first);
        }
    }
}
