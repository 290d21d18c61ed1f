//! Plans the releases on one target together, each after those that it depends on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use regatta_core::binding::{self, Binding};
use regatta_core::driver::Depth;
use regatta_core::error::Category;
use regatta_core::gate::{Hold, Pause, Scope};
use regatta_core::plan::Address;
use regatta_core::record::Record;
use regatta_core::status::Facts;
use regatta_core::target::Access;
use regatta_core::wave::Rule;
use regatta_core::{Error, Result};
use regatta_engine::Prepared;
use regatta_kube::Foreseen;
use tokio::sync::OnceCell;

use super::{Aim, Order, Planned};
use crate::Assessed;
use crate::assessed::Fallback;
use crate::leftovers::Leftover;
use crate::open::{Opened, Visit};
use crate::outline::{Lists, Outline};
use crate::{Fleet, Key, Selection};

/// Whole plans are kept for this many objects. The other releases are planned again at their turn.
const MOST_OBJECTS_KEPT: usize = 20_000;

/// What the plans of one rollout share.
pub struct Planner<'a> {
    pub fleet: &'a Fleet,
    pub order: &'a Order,
    pub selection: &'a Selection,
    /// The selected releases, each with its wave.
    pub rules: &'a HashMap<Key, &'a Rule>,
    /// The others in their waves.
    pub others: &'a HashMap<Key, &'a Rule>,
    pub revisions: HashMap<Key, Result<Option<u32>>>,
    pub bindings: Option<HashMap<(&'a str, &'a str), Vec<&'a Binding>>>,
    pub lists: Lists,
    pub objects_kept: AtomicUsize,
}

#[derive(Default)]
pub struct Findings {
    pub planned: Vec<Planned>,
    pub witnesses: Vec<(Key, Assessed)>,
    pub leftovers: Vec<Leftover>,
}

/// A planned release, with what its dependents on the same target can count on.
type Slot = OnceCell<(Planned, Option<Foreseen>)>;

impl Planner<'_> {
    pub async fn on_target(&self, visit: &Visit<'_>, apps: &[usize]) -> Findings {
        let is_apply = self.order.aim == Aim::Apply;
        let (own, others): (Vec<usize>, Vec<usize>) =
            (apps.iter()).partition(|&&app| self.rules.contains_key(&visit.key(app)));
        // An unreachable target shows as such in its releases.
        let records = if is_apply {
            visit.records().await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let pause = target_pause(
            &visit.place().name,
            records.iter().map(|(_, record)| record),
        );

        let slots: BTreeMap<usize, Slot> = own.iter().map(|&app| (app, Slot::new())).collect();
        let plans = join_all(own.iter().map(|&app| self.slot(visit, &slots, app, pause)));
        let witness = async |&app: &usize| {
            let is_given = self.selection.apps.contains(&app) || self.fleet.settings.served;
            let fallback = if is_given {
                Fallback::None
            } else {
                Fallback::Recorded
            };
            let (key, mut seen) = (
                visit.key(app),
                visit.assess(app, fallback, Depth::Quick).await,
            );
            if let Some(rule) = self.others.get(&key) {
                seen.consider(&self.fleet.gate(key, rule, pause), true);
            }
            (key, seen)
        };
        let (_, witnesses) = futures::join!(plans, join_all(others.iter().map(witness)));
        let planned = slots.into_values().filter_map(Slot::into_inner);
        let mut found = Findings {
            planned: planned.map(|(planned, _)| planned).collect(),
            witnesses,
            leftovers: Vec::new(),
        };
        let known: Vec<_> = (found.planned.iter())
            .filter(|planned| planned.outline.is_ok())
            .filter_map(|planned| Some((planned.app?, &planned.address)))
            .collect();
        if !self.fleet.settings.served {
            found.leftovers = visit.unclaimed(self.selection, records, &known);
        }
        found
    }

    pub async fn prune(
        &self,
        Leftover {
            target, address, ..
        }: Leftover,
    ) -> Planned {
        let mut planned = Planned::new(None, target, address);
        Box::pin(self.outline(&self.fleet.call_on(target), &mut planned)).await;
        planned
    }

    /// Plans `app` once, after the apps that it depends on.
    async fn slot<'s>(
        &self,
        visit: &Visit<'_>,
        slots: &'s BTreeMap<usize, Slot>,
        app: usize,
        pause: Option<&Pause>,
    ) -> &'s (Planned, Option<Foreseen>) {
        let plan = async || {
            let key = visit.key(app);
            let mut planned = Planned::new(Some(app), key.target, self.fleet.address(key));
            planned.inherited = pause.cloned();
            planned.wave.clone_from(&self.rules[&key].name);
            let first = self.fleet.project.apps[app].depends_on.iter();
            for &first in first.filter(|first| slots.contains_key(first)) {
                let (earlier, brought) = Box::pin(self.slot(visit, slots, first, pause)).await;
                for brought in earlier.foreseen.iter().chain(brought) {
                    if planned
                        .foreseen
                        .iter()
                        .all(|known| known.app != brought.app)
                    {
                        planned.foreseen.push(brought.clone());
                    }
                }
            }
            let brought = Box::pin(self.outline(visit, &mut planned)).await;
            (planned, brought)
        };
        slots[&app].get_or_init(plan).await
    }

    /// Fills in the outline, and gives what the release is about to bring to its cluster.
    async fn outline(&self, visit: &Visit<'_>, planned: &mut Planned) -> Option<Foreseen> {
        let (mut outline, opened, prepared) = match self.prepare(visit, planned).await {
            Ok(all) => all,
            Err(error) => {
                planned.outline = Err(error);
                return None;
            }
        };
        let rule = planned.key().map(|key| self.rules[&key]);
        outline.hold = self
            .order
            .hold(&planned.gate(self.fleet, rule), &opened, &prepared);
        let brought = brought_by(&prepared);
        let size = prepared.plan.inventory.len();
        let has_room = self.order.patience.is_some()
            && self.objects_kept.fetch_add(size, Ordering::Relaxed) < MOST_OBJECTS_KEPT;
        if has_room
            || matches!(visit.place().access, Access::Hosts(_))
            || self.fleet.is_one_release()
        {
            outline.opened = Some(Arc::new(opened));
            outline.prepared = Some(Box::new(prepared)).into();
        }
        planned.outline = Ok(outline);
        brought
    }

    async fn prepare(
        &self,
        visit: &Visit<'_>,
        planned: &mut Planned,
    ) -> Result<(Outline, Opened, Prepared)> {
        let (fleet, order) = (self.fleet, self.order);
        if let Some(revision) = planned.key().and_then(|key| self.revisions.get(&key)) {
            planned.revision = revision.clone()?;
        }
        let opened = planned.open(visit, &order.aim, &planned.foreseen).await?;
        let driver = &*opened.driver;
        planned
            .address
            .namespace
            .clone_from(&driver.address().namespace);
        let (request, binding) = (
            order.request(fleet, planned, &opened),
            self.binding(driver.address())?,
        );
        let prepared = fleet
            .prepare(&opened, &request, binding, order.patience)
            .await?;
        let (plan, record) = (&prepared.plan, prepared.record());
        let facts = Facts::of_plan(plan, record);
        let state = if order.wants_health {
            fleet.engine(driver).state(plan, record, facts).await
        } else {
            facts.state(record, driver.now())
        };
        let mut outline = Outline::new(&prepared, state, &self.lists);
        if order.wants_identity {
            outline.binding.identity = Some(driver.identity().await?);
        }
        Ok((outline, opened, prepared))
    }

    fn binding(&self, release: &Address) -> Result<Option<&Binding>> {
        let Some(bindings) = &self.bindings else {
            return Ok(None);
        };
        // A context may have another name on this machine. The identity is checked instead.
        if let (true, Some([only])) = (self.fleet.is_one_release(), self.order.bindings.as_deref())
        {
            return Ok(Some(only));
        }
        let namesakes = bindings.get(&(release.app.as_str(), release.target.as_str()));
        let found =
            (namesakes.into_iter().flatten()).find(|it| it.address.namespace == release.namespace);
        let missing =
            || binding::stale(Error::of(Category::Stale, "it does not have this release"));
        found.map(|&found| Some(found)).ok_or_else(missing)
    }
}

impl Findings {
    /// A pause of an app also holds a target that has joined it since, or could not be reached then.
    pub fn spread_app_pauses(&mut self) {
        let planned = self.planned.iter().filter_map(|planned| {
            Some((planned.app?, &planned.outline.as_ref().ok()?.past.pauses))
        });
        let witnessed = (self.witnesses.iter())
            .filter_map(|(key, seen)| Some((key.app, &seen.record()?.gates.pauses)));
        let pauses: HashMap<usize, Pause> = (planned.chain(witnessed))
            .filter_map(|(app, pauses)| {
                Some((
                    app,
                    pauses.iter().find(|it| it.scope == Scope::App)?.clone(),
                ))
            })
            .collect();
        for planned in &mut self.planned {
            if let Some(pause) = planned.app.and_then(|app| pauses.get(&app))
                && let Ok(outline) = &mut planned.outline
                && !outline.changes().is_empty()
            {
                outline.hold = Some(Hold::Paused(pause.clone()));
                planned.inherited = Some(pause.clone());
            }
        }
    }
}

/// The pause of the whole target `name`, in any of `records`.
pub fn target_pause<'a>(
    name: &str,
    records: impl Iterator<Item = &'a Record>,
) -> Option<&'a Pause> {
    let mut pauses = records.flat_map(|record| &record.gates.pauses);
    pauses.find(|pause| pause.scope == Scope::Target && pause.target == name)
}

pub fn by_release(bindings: &[Binding]) -> HashMap<(&str, &str), Vec<&Binding>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    for binding in bindings {
        let Address { app, target, .. } = &binding.address;
        found
            .entry((app.as_str(), target.as_str()))
            .or_default()
            .push(binding);
    }
    found
}

fn brought_by(Prepared { plan, .. }: &Prepared) -> Option<Foreseen> {
    let changing: BTreeSet<_> = plan
        .changes
        .iter()
        .map(|change| &change.preview.id)
        .collect();
    let objects = plan.desired.objects.iter().filter(|object| {
        (object.id.is_definition() || object.id.is_namespace()) && changing.contains(&object.id)
    });
    (!changing.is_empty()).then(|| Foreseen {
        app: plan.address.app.clone(),
        objects: objects.cloned().collect(),
        namespace: plan.address.namespace.clone(),
    })
}
