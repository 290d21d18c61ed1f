//! Finds out what has become of the objects that left the source.

use regatta_core::compose::{NETWORK, SERVICE, VOLUME};
use regatta_core::digest::Digest;
use regatta_core::object::{ObjectId, items, text};
use regatta_core::operation::{Kind, Operation};
use regatta_core::plan::Payload;
use regatta_core::record::Entry;
use regatta_core::survey::{Fate, Retired};
use serde_json::json;

use super::Observer;
use crate::container::{Container, PROJECT, SCRATCH_OF};
use crate::proxy;
use crate::swarm::overlay_of;
use crate::task::Task;

impl Observer<'_> {
    pub(super) fn is_retired(&self, id: &ObjectId) -> bool {
        self.undeclared.contains(id) && !self.release.settings.circumstances.dormant.contains(id)
    }

    pub(super) fn retired(&self) -> Vec<Retired> {
        let undeclared = self
            .recorded
            .iter()
            .filter(|entry| self.undeclared.contains(&entry.id));
        undeclared
            .map(|entry| Retired {
                entry: entry.clone(),
                fate: self.fate(entry),
            })
            .collect()
    }

    fn fate(&self, Entry { id, .. }: &Entry) -> Fate {
        if !self.is_retired(id) {
            return Fate::Unknown("its profile is not active".to_owned());
        }
        if id.kind == SERVICE {
            let containers = self.replicas_of(&id.name);
            if containers.is_empty() {
                return Fate::Gone;
            }
            let remove = |old: &Container| Operation {
                kind: Kind::Remove,
                container: old.name().to_owned(),
                host: self.host_name(old.host).to_owned(),
            };
            let operations: Vec<Operation> = containers.iter().map(remove).collect();
            let basis = Digest::of(&containers.iter().map(Container::id).collect());
            return Fate::Present {
                precious: None,
                basis,
                operations,
                payload: Payload::new(Task::RemoveService {
                    name: id.name.clone(),
                    containers,
                }),
            };
        }

        let is_ours = |(host, name): &(usize, String)| {
            self.held(*host, &id.kind)
                .get(name)
                .is_some_and(|live| live["Labels"][PROJECT] == self.release.app())
        };
        let is_in_charge = |host: &usize| {
            self.release.hosts[*host].info["Swarm"]["ControlAvailable"] == true
                || self.mesh.manager() == Some(*host)
        };
        let manager = (0..self.holdings.len()).find(is_in_charge);
        let overlay = manager
            .filter(|_| id.kind == NETWORK)
            .map(|host| (host, overlay_of(&id.name)));
        let places: Vec<_> = (0..self.holdings.len())
            .map(|host| (host, id.name.clone()))
            .chain(overlay)
            .filter(is_ours)
            .collect();
        if places.is_empty() {
            return Fate::Gone;
        }
        if let Some(user) = places
            .iter()
            .filter(|_| id.kind == NETWORK)
            .find_map(|(host, name)| self.other_user(*host, name))
        {
            return Fate::Unknown(format!("the container {user} is on it"));
        }
        let precious = (id.kind == VOLUME).then(|| "it holds data".to_owned());
        let (basis, operations) = (Digest::of(&json!(places)), Vec::new());
        Fate::Present {
            precious,
            basis,
            operations,
            payload: Payload::new(Task::RemoveResource {
                kind: id.kind.clone(),
                places,
            }),
        }
    }

    /// A container on the network that is not the release's to move.
    fn other_user(&self, host: usize, network: &str) -> Option<&str> {
        let others = items(&self.holdings[host].listed)
            .iter()
            .filter(|listed| listed["Labels"][PROJECT] != self.release.app());
        let on_it = others.filter(|listed| {
            listed["NetworkSettings"]["Networks"].get(network).is_some()
                && listed["Labels"].get(SCRATCH_OF).is_none()
        });
        on_it
            .map(|listed| text(&listed["Names"][0]).trim_start_matches('/'))
            .find(|name| *name != proxy::NAME)
    }
}
