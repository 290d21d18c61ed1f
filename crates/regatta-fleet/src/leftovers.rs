//! Finds the releases that a project has made and no longer asks for.

use std::collections::HashSet;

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
        let apps = &fleet.project.apps;
        let runs_here = |app: &usize| apps[*app].targets.binary_search(&target).is_ok();
        let claims = |app: usize, found: &Address| {
            let mut own = known.iter().filter(|(other, _)| *other == app);
            fleet.may_be_named(self.key(app), &found.app)
                && own.all(|(_, it)| it.namespace == found.namespace)
        };
        let unclaimed = records.into_iter().filter_map(|(address, record)| {
            let is_picked = !selection.names_apps
                || (selection.apps.iter())
                    .any(|&app| fleet.may_be_named(self.key(app), &address.app));
            let is_claimed = (0..apps.len())
                .filter(runs_here)
                .any(|app| claims(app, &address));
            let started = record
                .current()
                .filter(|_| is_picked && !is_claimed)?
                .started;
            Some(Leftover {
                target,
                address,
                started,
            })
        });
        unclaimed
            .filter(|_| fleet.project.has_own_name() && selection.targets.contains(&target))
            .collect()
    }
}

impl Fleet {
    /// Two targets may be one cluster, and then each sees the releases of the other.
    pub(crate) async fn confirm_leftovers(&self, mut found: Vec<Leftover>) -> Vec<Leftover> {
        let names: HashSet<&String> = found.iter().map(|it| &it.address.app).collect();
        let all = (self.project.apps.iter().enumerate())
            .flat_map(|(app, it)| it.targets.iter().map(move |&target| Key { target, app }));
        let namesakes = all.filter(|&key| names.iter().any(|name| self.may_be_named(key, name)));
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

    /// Whether the release's record has this name. On Docker hosts that is the Compose project's.
    pub fn may_be_named(&self, key: Key, name: &str) -> bool {
        let (app, target) = (
            &self.project.apps[key.app],
            &self.project.targets[key.target],
        );
        if !matches!(target.access, Access::Hosts(_)) {
            return app.name == name;
        }
        let location = app.definition.location(target, &self.settings.vars);
        location.map_or(true, |it| it.release_name == name)
    }
}
