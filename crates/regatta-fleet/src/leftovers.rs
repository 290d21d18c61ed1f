//! Finds the releases that a project has made and no longer asks for.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use regatta_core::plan::Address;
use regatta_core::record::{Record, Revision};
use regatta_core::target::Access;

use crate::open::Visit;
use crate::{Fleet, Key, Selection};

pub struct Leftover {
    pub target: usize,
    pub address: Address,
    /// With the name and the namespace, it tells the record from all others, through any target.
    started: Timestamp,
}

impl Visit<'_> {
    /// Those of `records` that no app asks for on this target. `known` has the apps whose namespace
    /// is certain.
    pub fn unclaimed(
        &self,
        selection: &Selection,
        records: Vec<(Address, Record)>,
        known: &[(usize, &Address)],
    ) -> Vec<Leftover> {
        let (fleet, target) = (self.fleet, self.target);
        if !fleet.project.has_own_name() || !selection.targets.contains(&target) {
            return Vec::new();
        }
        let apps = &fleet.project.apps;
        let mut by_name = HashMap::<_, Vec<usize>>::new();
        for app in 0..apps.len() {
            let name = fleet.record_name(self.key(app));
            by_name.entry(name).or_default().push(app);
        }
        let known: HashMap<usize, &Address> = known.iter().copied().collect();
        let unclaimed = records.into_iter().filter_map(|(address, record)| {
            let names = [Some(address.app.clone()), None];
            let namesakes = || names.iter().filter_map(|name| by_name.get(name)).flatten();
            let is_picked =
                !selection.names_apps || namesakes().any(|app| selection.apps.contains(app));
            let is_claimed = namesakes().any(|app| {
                apps[*app].targets.binary_search(&target).is_ok()
                    && (known.get(app)).is_none_or(|it| it.namespace == address.namespace)
            });
            let current = record.current().filter(|_| is_picked && !is_claimed)?;
            Some(Leftover {
                target,
                address,
                started: current.started,
            })
        });
        unclaimed.collect()
    }
}

impl Fleet {
    /// Two targets may be one cluster, and then each sees the releases of the other.
    pub(crate) async fn confirm_leftovers(&self, mut found: Vec<Leftover>) -> Vec<Leftover> {
        if found.is_empty() {
            return found;
        }
        let names: HashSet<&String> = found.iter().map(|it| &it.address.app).collect();
        let all = (self.project.apps.iter().enumerate())
            .flat_map(|(app, it)| it.targets.iter().map(move |&target| Key { target, app }));
        let namesakes =
            all.filter(|&key| self.record_name(key).is_none_or(|it| names.contains(&it)));
        let records = self.records(&namesakes.collect::<Vec<_>>()).await;
        let mut seen = HashSet::new();
        for (address, record) in
            (records.into_iter()).filter_map(|it| Some((it.address, it.record.ok()??)))
        {
            // It may have gained revisions since it was listed.
            let mark = |it: &Revision| (it.started, record.app.clone(), address.namespace.clone());
            seen.extend(record.revisions.iter().map(mark));
        }
        found.sort_by(|a, b| (&a.address.app, a.target).cmp(&(&b.address.app, b.target)));
        found.retain(|it| {
            seen.insert((
                it.started,
                it.address.app.clone(),
                it.address.namespace.clone(),
            ))
        });
        found
    }

    /// Whether the release's record has this name, or may have any.
    pub fn may_be_named(&self, key: Key, name: &str) -> bool {
        self.record_name(key).is_none_or(|it| it == name)
    }

    /// On Docker hosts it is that of the Compose project, and `None` if that cannot be evaluated.
    fn record_name(&self, key: Key) -> Option<String> {
        let (app, target) = (
            &self.project.apps[key.app],
            &self.project.targets[key.target],
        );
        if !matches!(target.access, Access::Hosts(_)) {
            return Some(app.name.clone());
        }
        let location = app.definition.location(target, &self.settings.vars);
        location.ok().map(|it| it.release_name)
    }
}
