//! Approves, pauses and resumes. Each is written on the targets that it releases or holds.

use std::collections::HashMap;

use regatta_core::digest::Digest;
use regatta_core::driver::Stored;
use regatta_core::gate::{Approval, Gates, Pause, Scope};
use regatta_core::plan::Address;
use regatta_core::printable::listed;
use regatta_core::record::{Outcome, Record};
use regatta_core::wave::Wave;
use regatta_core::{Error, Result};
use regatta_kube::Opening;

use crate::course::Course;
use crate::open::Visit;
use crate::{Fleet, Key, Recorded, Selection, history};

pub enum Gating {
    /// With the start of a version, only that one.
    Approve(Option<String>),
    /// With a reason.
    Pause(String),
    Resume,
}

/// A version, for a wave or else only for its mass deletion.
pub type Approved = (Option<String>, Digest);

pub struct Gated {
    pub address: Address,
    pub approved: Option<Approved>,
    /// Whether anything changed, and the gates as they are now.
    pub result: Result<(bool, Gates)>,
}

impl Fleet {
    pub async fn gate_all(
        &self,
        selection: &Selection,
        wave: Option<&str>,
        gating: &Gating,
    ) -> Result<Vec<Gated>> {
        let courses = (selection.apps.iter()).map(|&app| Course::of(&self.project, app));
        let courses = courses.collect::<Result<Vec<_>>>()?;
        let mut keys = selection.keys(&self.project);
        if let Some(name) = wave {
            let members = members(&courses, name)?;
            keys.retain(|key| members.binary_search(key).is_ok());
        }
        let mut approvals = HashMap::new();
        if let Gating::Approve(start) = gating {
            for course in &courses {
                approvals.extend(
                    self.approvable(course, selection, wave, start.as_deref())
                        .await?,
                );
            }
            keys.retain(|key| approvals.contains_key(key));
        }
        let scope = match (selection.names_apps, selection.names_targets) {
            _ if self.project.name.is_none() => Scope::Release,
            _ if wave.is_some() => Scope::Wave,
            (true, true) => Scope::Release,
            (false, true) => Scope::Target,
            (_, false) => Scope::App,
        };
        let is_everything = !selection.names_apps && !selection.names_targets && wave.is_none();
        let edit = |key: Key, at, gates: &mut Gates| {
            let by = self.caller.actor.clone();
            match gating {
                Gating::Approve(_) => {
                    let (ref wave, version) = approvals[&key];
                    if let Some(deletion) =
                        gates.deletion.as_mut().filter(|it| it.version == version)
                    {
                        deletion.approved_by.get_or_insert(by.clone());
                    }
                    if wave.is_some() {
                        gates.approval.take_if(|it| it.version != version);
                        gates.approval.get_or_insert(Approval { version, by, at });
                    }
                }
                Gating::Pause(reason) if gates.pauses.iter().all(|it| it.scope != scope) => {
                    let reason = reason.clone();
                    gates.pauses.push(Pause {
                        scope,
                        target: self.project.targets[key.target].name.clone(),
                        by,
                        at,
                        reason,
                    });
                }
                Gating::Pause(_) => {}
                // A pause of a whole app or target is lifted by the words that made it.
                Gating::Resume => gates.pauses.retain(|it| {
                    !is_everything
                        && it.scope != scope
                        && matches!(it.scope, Scope::App | Scope::Target)
                }),
            }
        };
        let write = async |visit: &Visit<'_>, key: Key| {
            let mut address = self.address(key);
            let result = async {
                let opening = if self.project.name.is_some() {
                    Opening::Read
                } else {
                    Opening::Change
                };
                let driver = visit.open_record(key.app, opening).await?.driver;
                address.namespace.clone_from(&driver.address().namespace);
                let (engine, project) = (self.engine(&*driver), self.project.name.as_deref());
                if project.is_none() {
                    // A misspelt name must not pass for a pause.
                    engine.history().await?;
                }
                let is_stopped =
                    matches!(gating, Gating::Resume) && is_left_alone(driver.read_record().await?);
                let edit = |gates: &mut Gates| {
                    let pauses = gates.pauses.len();
                    edit(key, driver.now(), gates);
                    // The end of a target's pause says nothing about what was done to its apps.
                    if is_stopped && (scope != Scope::Target || gates.pauses.len() == pauses) {
                        gates.resumed = Some(driver.now());
                    }
                };
                engine.edit_gates(project, edit).await
            };
            let (result, approved) = (result.await, approvals.get(&key).cloned());
            Gated {
                address,
                approved,
                result,
            }
        };
        Ok(self.visit_each(&keys, write).await)
    }

    /// The releases of the wave that is named, or else of the one that the rollout has come to.
    async fn approvable(
        &self,
        course: &Course<'_>,
        selection: &Selection,
        asked: Option<&str>,
        start: Option<&str>,
    ) -> Result<Vec<(Key, Approved)>> {
        let is_meant =
            |wave: &Wave| wave.rule.approval && asked.is_none_or(|it| it == wave.rule.name);
        let keys: Vec<Key> = course.all_keys().collect();
        let records = self.records(&keys).await;
        let mut found = Vec::new();
        for release in records.iter().filter(|it| selection.has(it.key)) {
            let deletion = release.found().and_then(|it| it.gates.deletion.as_ref());
            let waiting = deletion
                .filter(|it| it.approved_by.is_none())
                .map(|it| it.version);
            let version =
                waiting.filter(|it| start.is_none_or(|start| it.to_string().starts_with(start)));
            found.extend(version.map(|version| (release.key, (None, version))));
        }
        if !course.waves.iter().any(is_meant) {
            return Ok(found);
        }
        let Some(version) = self.version_to_approve(course.app, &records, start).await? else {
            return Ok(found);
        };
        let has_it = |it: &&Recorded| {
            let target = &self.project.targets[it.key.target];
            it.revisions()
                .last()
                .is_some_and(|last| last.is_for(version, target))
        };
        let mut records = &records[..];
        for wave in &course.waves {
            let Some(members) = records.split_off(..wave.targets.len()) else {
                break;
            };
            let lacking = || members.iter().filter(|it| !has_it(it));
            let picked: Vec<_> = lacking().filter(|it| selection.has(it.key)).collect();
            if is_meant(wave) && !picked.is_empty() {
                let approval = (Some(wave.rule.name.clone()), version);
                found.extend(picked.iter().map(|it| (it.key, approval.clone())));
                break;
            }
            if asked.is_none() && !selection.names_targets && lacking().count() > wave.tolerate {
                break;
            }
        }
        Ok(found)
    }

    /// As far as the targets can be reached.
    pub(crate) async fn withdraw(&self, app: usize, version: Digest) {
        let Ok(course) = Course::of(&self.project, app) else {
            return;
        };
        let waves = course.waves.iter().filter(|wave| wave.rule.approval);
        let keys: Vec<Key> = waves.flat_map(|wave| course.keys(wave)).collect();
        let withdraw = async |visit: &Visit<'_>, key: Key| {
            let driver = visit.open_record(key.app, Opening::Read).await?.driver;
            let edit = |gates: &mut Gates| drop(gates.approval.take_if(|it| it.version == version));
            self.engine(&*driver).edit_gates(None, edit).await
        };
        self.visit_each(&keys, withdraw).await;
    }

    /// That of the source, with the vars of the last apply. A version that is named may also be one
    /// that the earlier waves have, whatever the source here is.
    async fn version_to_approve(
        &self,
        app: usize,
        all: &[Recorded],
        start: Option<&str>,
    ) -> Result<Option<Digest>> {
        let records = || all.iter().filter_map(Recorded::found);
        let is_wanted = |it: &Digest| start.is_some_and(|start| it.to_string().starts_with(start));
        let mut live = records().filter_map(Record::current).map(|it| it.version);
        if let Some(version) = live.find(is_wanted) {
            return Ok(Some(version));
        }
        let mut vars = history::newest(records())
            .map(|it| it.provenance.vars.clone())
            .unwrap_or_default();
        vars.extend(self.settings.vars.clone());
        let version = self.version_with(app, vars).await?;
        Ok(version.filter(|version| start.is_none() || is_wanted(version)))
    }
}

/// Whether a server would leave the release as it is until a person lets it go on.
fn is_left_alone(stored: Option<Stored>) -> bool {
    let revisions = stored.map(|it| it.record.revisions).unwrap_or_default();
    let is_by_hand = matches!(&revisions[..], [_, .., last] if !last.provenance.served);
    is_by_hand
        || revisions
            .last()
            .is_some_and(|it| it.outcome == Outcome::Failed)
}

/// In order.
fn members(courses: &[Course], name: &str) -> Result<Vec<Key>> {
    let waves = || (courses.iter()).flat_map(|it| it.waves.iter().map(move |wave| (it, wave)));
    let found = waves().filter(|(_, wave)| wave.rule.name == name);
    let mut keys: Vec<Key> = found.flat_map(|(course, wave)| course.keys(wave)).collect();
    keys.sort_unstable();
    if keys.is_empty() {
        let mut names: Vec<&str> = waves().map(|(_, wave)| wave.rule.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        return Err(Error::new(format!("there is no wave {name}"))
            .hint(format!("the waves are {}", listed(&names))));
    }
    Ok(keys)
}
