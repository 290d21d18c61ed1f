//! Decides which jobs to start and to stop.
//!
//! Apps are rolled out apart from each other, so that one's soak holds up no other. Only apps that
//! depend on each other go together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use regatta_core::digest::Digest;
use regatta_core::status::State;
use regatta_engine::CancellationToken;
use regatta_fleet::{Assessed, Caller, Company, Key, Selection, Severity};
use regatta_source::project::Project;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::backoff::Backoff;
use super::job::{Job, Purpose};
use super::loading::Edition;
use super::stage::{Stage, has_drifted, has_work, names_of};
use super::stance::Restraint;
use super::{Event, Reconciler};
use crate::notify::Outcome;

/// Another controller that keeps undoing a repair is not fought harder than this.
const SLOWEST_REPAIR: Duration = Duration::from_mins(5);

/// Drift on a whole fleet at once is repaired piece by piece.
const MOST_JOBS_FOR_A_REPAIR: usize = 128;

/// All goes by name, since jobs outlast editions.
#[derive(Default)]
pub struct Dispatcher {
    pub running: HashMap<u64, Running>,
    started: u64,
    /// By app: how things stood when its last rollout began.
    tried: HashMap<String, u64>,
    /// By app, after a failure that may pass.
    pub retries: HashMap<String, Backoff>,
    /// By app and target.
    pub repairs: HashMap<(String, String), Backoff>,
}

pub struct Running {
    pub purpose: Purpose,
    /// With the version that each is rolled out at.
    pub apps: BTreeMap<String, Option<Digest>>,
    /// Of a repair.
    pub target: Option<String>,
    pub commit: Option<String>,
    pub cancel: CancellationToken,
}

impl Dispatcher {
    pub fn is_rolling(&self, app: &str) -> bool {
        (self.running.values())
            .any(|job| job.purpose != Purpose::Repair && job.apps.contains_key(app))
    }

    /// A person's rollback goes on, whatever happens to the source.
    pub fn stop(&self, is_meant: impl Fn(&Running) -> bool) {
        for job in self.running.values().filter(|job| is_meant(job)) {
            if !matches!(job.purpose, Purpose::Rollback(_)) {
                job.cancel.cancel();
            }
        }
    }

    /// Has every app looked at afresh.
    pub fn forget_tries(&mut self) {
        self.tried.clear();
    }
}

impl Reconciler {
    /// `apps` are those of which something new is known.
    pub(super) fn dispatch(&mut self, stage: &Stage, apps: &BTreeSet<usize>) {
        let (project, mut groups) = (stage.project(), Vec::<BTreeSet<usize>>::new());
        for &app in apps {
            let (name, stances) = (&project.apps[app].name, stage.stances(app));
            let is_rolled_back = stances
                .iter()
                .any(|(_, it)| *it == Some(Restraint::RolledBack));
            self.dispatcher.stop(|job| {
                let is_withdrawn = is_rolled_back && job.purpose != Purpose::Repair;
                (job.apps.get(name))
                    .is_some_and(|&it| is_withdrawn || it != stage.edition.versions[app])
            });
            self.repair(stage, app);
            let lineage = lineage(&project, app);
            if !stage
                .keys(lineage.iter().copied())
                .iter()
                .all(|key| stage.releases.contains_key(key))
            {
                continue;
            }
            if self.is_due(stage, app, &lineage) {
                let related = groups.extract_if(.., |group| !group.is_disjoint(&lineage));
                let group = related.flatten().chain([app]).collect();
                groups.push(group);
            } else if let Some((held, _)) = stances
                .iter()
                .find(|(it, restraint)| restraint.is_none() && it.is_behind() && it.hold.is_some())
                && !self.dispatcher.is_rolling(name)
                && stances.iter().all(|(it, _)| it.state() != State::Applying)
                && self.serves(stage, held.key)
            {
                let why = format!(
                    "{name} waits on {}: {}",
                    held.address.target,
                    held.message()
                );
                self.announce(stage, name, held.version, None, Outcome::Held, why);
            }
        }
        for group in groups {
            self.roll_out(stage, &group);
        }
    }

    fn is_due(&self, stage: &Stage, app: usize, lineage: &BTreeSet<usize>) -> bool {
        let (project, dispatcher) = (stage.project(), &self.dispatcher);
        let name = &project.apps[app].name;
        let can_go = |(release, restraint): &(&Assessed, Option<Restraint>)| {
            has_work(release)
                && restraint.is_none()
                && release.hold.is_none()
                && self.serves(stage, release.key)
        };

        let has_waited = dispatcher
            .retries
            .get(name)
            .is_some_and(|it| it.until <= Instant::now());
        stage.stances(app).iter().any(can_go)
            && !lineage
                .iter()
                .any(|&it| dispatcher.is_rolling(&project.apps[it].name))
            && (has_waited || dispatcher.tried.get(name) != Some(&stage.fingerprint(app)))
    }

    fn roll_out(&mut self, stage: &Stage, apps: &BTreeSet<usize>) {
        let mut keys = HashSet::new();
        for &app in apps {
            let name = stage.project().apps[app].name.clone();
            self.dispatcher.tried.insert(name, stage.fingerprint(app));
            // What is left out is not touched, and still counts in its wave as it stands.
            let free = stage
                .stances(app)
                .into_iter()
                .filter(|(release, restraint)| {
                    restraint.is_none() && release.status.is_ok() && !has_drifted(release)
                });
            keys.extend(
                free.map(|(release, _)| release.key)
                    .filter(|&key| self.serves(stage, key)),
            );
        }
        let company = match (&self.options.only_target, self.share.is_shared()) {
            (Some(_), _) => Company::None,
            (None, true) => Company::Partners,
            (None, false) => Company::Witnesses,
        };
        self.start(stage, Purpose::Rollout(company), Selection::of(&keys), None);
    }

    fn repair(&mut self, stage: &Stage, app: usize) {
        let now = Instant::now();
        for (release, restraint) in stage.stances(app) {
            if !(needs_repair(release, restraint) && self.serves(stage, release.key)) {
                continue;
            }
            let names = names_of(release);
            let is_its = |job: &Running| {
                job.target.as_ref() == Some(&names.1) && job.apps.contains_key(&names.0)
            };
            let earlier = self.dispatcher.repairs.get(&names).copied();
            if self.dispatcher.running.len() >= MOST_JOBS_FOR_A_REPAIR
                || self.dispatcher.running.values().any(is_its)
                || earlier.is_some_and(|it| now < it.until)
            {
                continue;
            }
            self.dispatcher
                .repairs
                .insert(names, Backoff::after(earlier, now, SLOWEST_REPAIR));
            self.start(
                stage,
                Purpose::Repair,
                Selection::of(&[release.key].into()),
                None,
            );
        }
    }

    /// With an `actor` it is a person's job, which any replica may do.
    pub(super) fn start(
        &mut self,
        stage: &Stage,
        purpose: Purpose,
        selection: Selection,
        actor: Option<String>,
    ) {
        let project = stage.project();
        let own = selection
            .keys(&project)
            .into_iter()
            .filter(|_| actor.is_none());
        let revisions: HashMap<Key, _> = own
            .map(|key| {
                (
                    key,
                    stage
                        .releases
                        .get(&key)
                        .and_then(|it| it.revision())
                        .map(|it| it.number),
                )
            })
            .collect();
        let targets = selection
            .targets
            .iter()
            .map(|&at| &project.targets[at].name);
        let claims = targets
            .clone()
            .filter(|_| actor.is_none())
            .map(|name| self.share.claim(name));
        let Some(claims) = claims.collect() else {
            return;
        };
        let cancel = self.stop.child_token();
        let caller = Caller {
            actor: actor.unwrap_or_else(|| self.caller.actor.clone()),
            cancel: cancel.clone(),
            ..self.caller.clone()
        };
        let version = |&app: &usize| (project.apps[app].name.clone(), stage.edition.versions[app]);
        let running = Running {
            apps: selection.apps.iter().map(version).collect(),
            target: targets
                .clone()
                .next()
                .filter(|_| purpose == Purpose::Repair)
                .cloned(),
            commit: stage.edition.snapshot.commit_id(),
            purpose: purpose.clone(),
            cancel: cancel.clone(),
        };
        let edition = Edition {
            fleet: stage.edition.fleet.called_by(caller),
            ..stage.edition.clone()
        };
        let job = Job {
            edition,
            purpose,
            selection,
            revisions,
            claims,
            cancel,
        };
        self.dispatcher.started += 1;
        let (number, mailbox) = (self.dispatcher.started, self.mailbox.clone());
        self.dispatcher.running.insert(number, running);
        spawn_local(async move { mailbox.post(Event::Done(number, job.run().await)) });
    }

    /// The apps for which time alone may have changed something.
    pub(super) fn overdue(&mut self, stage: &Stage) -> Vec<usize> {
        let (
            now,
            Dispatcher {
                retries, repairs, ..
            },
        ) = (Instant::now(), &mut self.dispatcher);
        retries.retain(|_, it| !it.is_forgotten(now));
        repairs.retain(|_, it| !it.is_forgotten(now));
        let repaired: HashSet<&String> = repairs.keys().map(|(app, _)| app).collect();
        let is_waiting = |(app, name): &(usize, &String)| {
            stage.obstacles[*app]
                .as_ref()
                .is_some_and(|it| it.severity != Severity::Failure)
                || retries.contains_key(*name)
                || repaired.contains(*name)
                || (stage.stances(*app).iter())
                    .any(|&(it, restraint)| it.hold.is_some() || needs_repair(it, restraint))
        };
        let project = stage.project();
        let names = project.apps.iter().map(|it| &it.name).enumerate();
        names.filter(is_waiting).map(|(app, _)| app).collect()
    }

    fn serves(&self, stage: &Stage, key: Key) -> bool {
        self.held
            .contains(&stage.edition.fleet.project.targets[key.target].name)
    }
}

fn needs_repair(release: &Assessed, restraint: Option<Restraint>) -> bool {
    release.corrects_drift && has_drifted(release) && restraint.is_none() && release.hold.is_none()
}

/// An app, and all that it depends on, however indirectly.
fn lineage(project: &Project, app: usize) -> BTreeSet<usize> {
    let mut all = BTreeSet::from([app]);
    // Each app comes after those that it depends on.
    for earlier in (0..=app).rev() {
        if all.contains(&earlier) {
            all.extend(&project.apps[earlier].depends_on);
        }
    }
    all
}
