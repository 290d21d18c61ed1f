//! Compares a cluster with the desired state, at the cost of one list for each kind and namespace
//! plus a few requests for each object that has moved.

mod absent;
mod blocked;
mod coming;
mod draft;
mod existing;
mod hooks;
mod references;
mod retired;
mod subject;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use regatta_core::desired::{Desired, HomeMetadata};
use regatta_core::driver::Depth;
use regatta_core::error::Category;
use regatta_core::mask::Mask;
use regatta_core::object::{Object, ObjectId};
use regatta_core::order::{self, Edge};
use regatta_core::record::{Entry, Role, Seal};
use regatta_core::reference::Links;
use regatta_core::survey::{Addition, Finding, Observation, Survey};
use regatta_core::{Error, Result, field, health};
use serde_json::Value;

pub use self::absent::check_as_new;
use self::coming::Definitions;
pub use self::draft::differences;
pub use self::existing::Live;
pub use self::hooks::{Approach, try_hooks};
use self::references::{Previews, Round};
pub use self::retired::{Removal, is_precious, keeps_itself};
pub use self::subject::{NO_SUCH_VERSION, Step, Subject, Write};
use crate::api::MOST_IN_FLIGHT;
use crate::discovery::{Discovery, Resource};
use crate::memo::Memo;
use crate::metadata::Metadata;
use crate::release::Release;
use crate::store::Claims;
use crate::{field_set, home};

/// What the comparisons of one survey share.
pub struct Observer<'a> {
    release: &'a Release,
    discovery: Arc<Discovery>,
    desired: &'a Desired,
    definitions: Definitions<'a>,
    /// The release's `ResourceQuota` objects.
    quotas: Vec<&'a ObjectId>,
    /// For each object, what it waits for.
    edges: HashMap<&'a ObjectId, Vec<Edge>>,
    /// The retired objects that hold each port or route.
    holders: HashMap<String, Vec<ObjectId>>,
    retired: HashSet<&'a ObjectId>,
    /// What is being taken over from Helm.
    inherited: HashSet<&'a ObjectId>,
    namespaces: Memo<String, bool>,
    autoscalers: Memo<String, Arc<Vec<Value>>>,
    claims: Claims,
    claim_owners: Memo<String, Arc<Option<HashSet<String>>>>,
    previews: Previews,
    mask: Mutex<Mask>,
    notes: Mutex<Vec<String>>,
}

/// What comparing one object gave. It has a seal if the object matches.
pub struct Inspection {
    pub finding: Finding,
    pub seal: Option<Seal>,
}

type Listed = HashMap<ObjectId, Metadata>;

pub async fn survey(
    release: &Release,
    desired: &Desired,
    recorded: &[Entry],
    depth: Depth,
) -> Result<Survey> {
    let links = Links::new(&desired.objects)?;
    let mut observer = Observer::new(release, release.current_discovery().await?, desired);
    let subjects = observer.subjects();
    observer.note_idle_rules();
    let hooks: HashSet<&ObjectId> = desired.hooks.iter().map(|hook| &hook.id).collect();
    let declared: HashSet<&ObjectId> = desired.objects.iter().map(|object| &object.id).collect();
    let is_in_the_source = |entry: &&Entry| match entry.role {
        Role::Home => desired.home != HomeMetadata::default(),
        _ => declared.contains(&entry.id) || hooks.contains(&entry.id),
    };
    let retiring: Vec<&Entry> = recorded.iter().filter(|it| !is_in_the_source(it)).collect();
    observer.retired = retiring.iter().map(|entry| &entry.id).collect();
    let inherited = recorded.iter().filter(|entry| entry.inherited.is_some());
    observer.inherited = inherited.map(|entry| &entry.id).collect();

    let at_home = recorded.iter().find(|entry| entry.role == Role::Home);
    let (listed, home) = futures::try_join!(
        observer.list(recorded),
        Box::pin(home::observe(release, desired, at_home))
    )?;
    observer.find_edges(&links);

    let retirements: Vec<_> = retiring
        .iter()
        .map(|entry| observer.retire(entry, listed.get(&entry.id)))
        .collect();
    let mut retired = Vec::new();
    for (object, claims) in in_parallel(retirements).await? {
        for claim in claims {
            observer
                .holders
                .entry(claim)
                .or_default()
                .push(object.entry.id.clone());
        }
        retired.push(object);
    }

    let round = Round {
        subjects,
        recorded: recorded.iter().map(|entry| (&entry.id, entry)).collect(),
        listed: &listed,
        links: &links,
        depth,
    };
    let mut declared = observer.observe_all(&round).await?;
    declared.extend(home);

    let mut notes = observer
        .notes
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner);
    notes.sort();
    notes.dedup();
    Ok(Survey {
        declared,
        retired,
        mask: observer
            .mask
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner),
        notes,
    })
}

/// A target that does not answer ends a survey. Any other error is one object's alone.
pub fn unless_unreachable<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.is(Category::Unreachable) => Err(error),
        other => Ok(other),
    }
}

/// Runs them many at a time, and gives the results in order. A slow one holds up no other.
async fn in_parallel<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let numbered: Vec<_> = work
        .into_iter()
        .enumerate()
        .map(async |(at, work)| Ok::<_, Error>((at, work.await?)))
        .collect();
    let mut results: Vec<_> = stream::iter(numbered)
        .buffer_unordered(MOST_IN_FLIGHT)
        .try_collect()
        .await?;
    results.sort_unstable_by_key(|(at, _)| *at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

impl<'a> Observer<'a> {
    pub fn new(release: &'a Release, discovery: Arc<Discovery>, desired: &'a Desired) -> Self {
        let ids = desired.objects.iter().map(|object| &object.id);
        Self {
            release,
            discovery,
            desired,
            definitions: coming::definitions(desired, &release.foreseen),
            quotas: ids.filter(|id| id.kind == "ResourceQuota").collect(),
            edges: HashMap::new(),
            holders: HashMap::new(),
            retired: HashSet::new(),
            inherited: HashSet::new(),
            namespaces: Memo::default(),
            autoscalers: Memo::default(),
            claims: Claims::default(),
            claim_owners: Memo::default(),
            previews: Previews::default(),
            mask: Mutex::new(Mask::of(desired)),
            notes: Mutex::default(),
        }
    }

    /// Hooks take part, because an object may need what one of them creates.
    fn find_edges(&mut self, links: &Links) {
        let all = || self.desired.objects.iter().chain(&self.desired.hooks);
        let plural = |object: &Object| {
            self.resource(object)
                .map(|it| it.plural.clone())
                .unwrap_or_default()
        };
        let edges = order::linked_edges(&all().cloned().collect::<Vec<_>>(), links, plural);
        self.edges = all().map(|object| &object.id).zip(edges).collect();
    }

    fn subjects(&self) -> Vec<Option<Arc<Subject>>> {
        let mut scaled = HashSet::new();
        for scaler in self
            .desired
            .objects
            .iter()
            .filter(|object| subject::is_autoscaler(&object.id))
        {
            scaled.insert((
                scaler.id.namespace.as_str(),
                subject::scale_target(scaler.body()),
            ));
        }
        let subject = |object: &Arc<Object>| {
            let id = &object.id;
            let is_scaled =
                scaled.contains(&(id.namespace.as_str(), (id.kind.as_str(), id.name.as_str())));
            Some(Arc::new(Subject::new(
                Arc::clone(object),
                self.resource(object)?,
                &self.desired.ignore,
                is_scaled,
            )))
        };
        self.desired.objects.iter().map(subject).collect()
    }

    /// A misspelt kind would leave unprotected the field that the rule is meant for.
    fn note_idle_rules(&self) {
        let Desired {
            objects,
            ignore,
            home,
            ..
        } = self.desired;
        for rule in ignore {
            let covers_home =
                *home != HomeMetadata::default() && rule.covers(&home::id(self.release));
            if !covers_home && !objects.iter().any(|object| rule.covers(&object.id)) {
                self.note(format!("--ignore {rule} covers no object"));
            }
        }
    }

    fn resource(&self, object: &Object) -> Option<Arc<Resource>> {
        let served = self
            .discovery
            .exactly(object.api_version(), &object.id.kind);
        served.or_else(|| {
            Resource::defined_by(self.definition(&object.id)?.object, object).map(Arc::new)
        })
    }

    /// The metadata of the release's live objects. What cannot be listed is asked for by name later.
    async fn list(&self, recorded: &[Entry]) -> Result<Listed> {
        let mut collections = HashMap::<_, Vec<&str>>::new();
        for Entry {
            api_version, id, ..
        } in recorded.iter().filter(|it| it.role.is_object())
        {
            let collection = (api_version, &id.kind, &id.namespace);
            collections.entry(collection).or_default().push(&id.name);
        }
        let lists = collections
            .into_iter()
            .map(async |((api_version, kind, namespace), names)| {
                let Some(resource) = self.discovery.closest(api_version, kind) else {
                    return Ok(Vec::new());
                };
                let Release { cluster, owner, .. } = self.release;
                let found = cluster.marked(&resource, namespace, &names, owner).await?;
                let group = regatta_core::object::group_of(api_version);
                let identify = |metadata: Metadata| {
                    (
                        ObjectId::new(group, kind, namespace, &metadata.name),
                        metadata,
                    )
                };
                Ok::<_, Error>(found.into_iter().map(identify).collect())
            });
        Ok(try_join_all(lists).await?.into_iter().flatten().collect())
    }

    async fn observe(
        &self,
        declared: &Arc<Object>,
        subject: Result<Arc<Subject>>,
        recorded: Option<&Entry>,
        listed: Option<&Metadata>,
        depth: Depth,
    ) -> Result<Observation> {
        let object = subject.as_ref().map_or(declared, |it| &it.object);
        let inspected = match &subject {
            Err(error) => Err(error.clone()),
            Ok(subject) => match self
                .unmoved(subject, recorded, listed)
                .filter(|_| depth != Depth::Full)
            {
                Some(seal) => Ok(Inspection {
                    finding: Finding::Same,
                    seal: Some(seal),
                }),
                None => Box::pin(self.inspect(subject, recorded)).await,
            },
        };
        let Inspection { finding, seal } =
            unless_unreachable(inspected)?.unwrap_or_else(|error| Inspection {
                finding: Finding::Refused(error),
                seal: None,
            });
        let has_status = subject.as_ref().is_ok_and(|it| it.resource.has_status);
        let is_finished = matches!(finding, Finding::Same)
            && listed.is_none_or(Metadata::is_terminating)
            && object.cleans_itself_up();
        Ok(Observation {
            is_chore: false,
            entry: Entry {
                seal,
                watched: !is_finished
                    && health::needs_watching(
                        object.body(),
                        has_status,
                        &self.release.health_rules,
                    ),
                ..Entry::of(object, Role::Object)
            },
            finding,
            after: self.edges.get(&object.id).cloned().unwrap_or_default(),
            additions: listed
                .map(|live| self.additions(object, live))
                .unwrap_or_default(),
            object: match object.computed().unknown().next() {
                Some(_) => Arc::new(object.with_unknowns_marked()),
                None => Arc::clone(object),
            },
        })
    }

    /// The object's seal, if it has not moved since it was last known to match.
    fn unmoved(
        &self,
        subject: &Subject,
        recorded: Option<&Entry>,
        listed: Option<&Metadata>,
    ) -> Option<Seal> {
        let (recorded, live) = (
            recorded?.seal?,
            listed.filter(|live| !live.is_terminating())?,
        );
        Some(subject.seal(live, &self.release.manager)).filter(|&seal| recorded.holds_for(seal))
    }

    /// The full comparison.
    pub async fn inspect(
        &self,
        subject: &Arc<Subject>,
        recorded: Option<&Entry>,
    ) -> Result<Inspection> {
        let object = &subject.object;
        if self
            .discovery
            .exactly(object.api_version(), &object.id.kind)
            .is_none()
        {
            return self.inspect_unserved(subject).await;
        }
        // An object that is not on record is most likely new, which one request can show.
        if recorded.is_none()
            && let Some(inspection) = self.inspect_absent(subject).await?
        {
            return Ok(inspection);
        }
        for is_last_try in [false, false, true] {
            let inspection = match Live::read(self.release, subject.path()).await? {
                Some(live) => {
                    self.inspect_existing(subject, recorded, &live, is_last_try)
                        .await?
                }
                None if subject::has_run(object, recorded) => Some(Inspection {
                    finding: Finding::Same,
                    seal: recorded.and_then(|entry| entry.seal),
                }),
                None => self.inspect_absent(subject).await?,
            };
            if let Some(inspection) = inspection {
                return Ok(inspection);
            }
        }
        Err(
            Error::new("it keeps being created and deleted by something else")
                .hint("run again when it has settled"),
        )
    }

    fn additions(&self, object: &Object, live: &Metadata) -> Vec<Addition> {
        let mut additions = Vec::new();
        for entry in live
            .managed_fields
            .iter()
            .filter(|entry| !entry.is_status() && self.release.people.include(&entry.manager))
        {
            let paths = field_set::paths(&entry.fields());
            let added = paths
                .iter()
                .filter(|path| path.get(object.body()).is_none() && !draft::is_bookkeeping(path));
            // A list item's key comes with its value, and one mention is enough.
            let added = added.filter(|path| path.last_field() != Some("name"));
            additions.extend(added.map(|path| Addition {
                field: field::label(object, path),
                by: entry.manager.clone(),
            }));
        }
        additions
    }

    fn learn_secret(&self, id: &ObjectId, live: &Value) {
        if id.is_secret() {
            self.mask().learn(live);
        }
    }

    fn mask(&self) -> MutexGuard<'_, Mask> {
        self.mask.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, note: String) {
        self.notes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(note);
    }
}
