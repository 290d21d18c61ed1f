//! Compares a live object with what the server would make of the declared one.

use std::sync::Arc;

use regatta_core::diff::{Difference, Edit, diff, project};
use regatta_core::digest::Digester;
use regatta_core::object::{LAST_APPLIED, ObjectId, SERVER_METADATA};
use regatta_core::path::FieldPath;
use regatta_core::plan::Payload;
use regatta_core::record::Entry;
use regatta_core::survey::{Divergence, Finding, Gap, Pending, Rival, Trial};
use regatta_core::{Error, Result, field};
use serde_json::Value;

use super::subject::{replicas, scale_target};
use super::{Inspection, Observer, Step, Subject, Write, check_as_new};
use crate::api::{Failure, Reply, Request, Status};
use crate::handover::{Handover, Parties};
use crate::marks::{self, Owner};
use crate::metadata::{Metadata, Partial};
use crate::release::Release;
use crate::{field_set, shape, store};

pub struct Live {
    pub body: Value,
    pub metadata: Metadata,
}

impl Live {
    pub async fn read(release: &Release, path: String) -> Result<Option<Self>, Failure> {
        release
            .api()
            .find(path)
            .await?
            .as_ref()
            .map(Self::of)
            .transpose()
    }

    fn of(reply: &Reply) -> Result<Self, Failure> {
        Ok(Self {
            body: reply.json()?,
            metadata: reply.json::<Partial>()?.metadata,
        })
    }
}

/// One update in the making.
struct Draft<'a> {
    subject: &'a Arc<Subject>,
    live: &'a Live,
    parties: Parties<'a>,
    body: Value,
    left_alone: Vec<FieldPath>,
    /// An autoscaler that the release does not declare may go away unnoticed.
    is_sealable: bool,
    handover: Handover,
    notes: Vec<String>,
}

impl Observer<'_> {
    /// `None` if the object moved while it was being compared.
    pub(super) async fn inspect_existing(
        &self,
        subject: &Arc<Subject>,
        recorded: Option<&Entry>,
        live: &Live,
        is_last_try: bool,
    ) -> Result<Option<Inspection>> {
        if live.metadata.is_terminating() {
            check_as_new(self.release, subject, &live.body).await?;
            let notes = vec!["waits for the old object, which is being deleted".to_owned()];
            return Ok(Some(self.creation(
                subject,
                Trial::Passed,
                Some(live.metadata.uid.clone()),
                notes,
            )));
        }
        let mut draft = self.draft(subject, live).await?;
        let request = draft.trial(is_last_try);
        let reply = match self.release.api().send(&request).await {
            Ok(reply) => reply,
            Err(failure) if !is_last_try && (failure.is(409) || failure.is(404)) => {
                return Ok(None);
            }
            Err(failure) => return self.refused(draft, failure).await.map(Some),
        };
        let after = Live::of(&reply)?;
        let mut differences = differences(subject, &live.body, &after.body);
        if !differences.is_empty()
            && after.metadata.resource_version != live.metadata.resource_version
            && !is_last_try
        {
            return Ok(None);
        }
        // A webhook may stamp each request with something new.
        if differences
            .iter()
            .any(|difference| draft.is_the_servers_doing(difference))
        {
            let again = self
                .release
                .api()
                .send(&request)
                .await
                .and_then(|reply| reply.json::<Value>());
            let again = again.unwrap_or_else(|_| after.body.clone());
            differences.retain(|found| found.path.get(&after.body) == found.path.get(&again));
        }

        let is_edited = recorded
            .and_then(|entry| entry.digest)
            .is_some_and(|digest| digest != subject.object.digest());
        if differences.is_empty() && !draft.parties.adopting {
            let claimed = if is_edited {
                draft.newly_declared(&after.metadata)
            } else {
                Vec::new()
            };
            if claimed.is_empty() {
                let seal = draft
                    .is_sealable
                    .then(|| subject.seal(&live.metadata, &self.release.manager));
                return Ok(Some(Inspection {
                    finding: Finding::Same,
                    seal,
                }));
            }
            draft.notes.push(format!(
                "now declares {}, with no change in value",
                claimed.join(", ")
            ));
        }
        draft.notes.extend(reply.warnings);
        let divergences = draft.divergences(differences, Some(&after.metadata));
        Ok(Some(self.update(draft, divergences, Trial::Passed)))
    }

    /// For an object that cannot be dry-run yet.
    pub(super) async fn inspect_untried(
        &self,
        subject: &Arc<Subject>,
        live: &Live,
        trial: Trial,
    ) -> Result<Inspection> {
        let draft = self.draft(subject, live).await?;
        let divergences = draft.divergences(draft.foreseen(), None);
        Ok(self.update(draft, divergences, trial))
    }

    async fn draft<'a>(&'a self, subject: &'a Arc<Subject>, live: &'a Live) -> Result<Draft<'a>> {
        let (release, id) = (self.release, &subject.object.id);
        self.learn_secret(id, &live.body);
        let owner = live.metadata.owner();
        let adopting = owner.as_ref() != Some(&release.owner);
        if let Some(other) = owner.filter(|_| adopting) {
            self.check_unclaimed(id, &other).await?;
        }
        let parties = Parties {
            manager: &release.manager,
            people: &release.people,
            adopting,
        };

        let mut notes = Vec::new();
        let mut body = subject.body(release, &mut notes)?;
        let would_scale = replicas()
            .get(&live.body)
            .is_some_and(|count| Some(count) != replicas().get(&body));
        let is_scaled =
            would_scale && !subject.ignored.contains(&replicas()) && self.is_autoscaled(id).await?;
        let rules = subject
            .ignored
            .iter()
            .cloned()
            .chain(is_scaled.then(replicas));
        let left_alone = rules
            .flat_map(|rule| {
                shape::leave_alone(&mut body, &rule, &live.body, &live.metadata, &parties)
            })
            .collect();
        if let Some(name) = live
            .metadata
            .annotations
            .get("meta.helm.sh/release-name")
            .filter(|_| adopting)
        {
            notes.push(format!("`helm uninstall {name}` would still delete it"));
        }
        let handover = Handover::new(&live.body, &live.metadata, &body, &parties);
        Ok(Draft {
            subject,
            live,
            parties,
            body,
            left_alone,
            is_sealable: !is_scaled,
            handover,
            notes,
        })
    }

    /// Marks can outlive a release, or be copied by a controller, so the owner's record decides.
    async fn check_unclaimed(&self, id: &ObjectId, other: &Owner) -> Result<()> {
        let read = async {
            Ok(Arc::new(
                store::read(self.release.api(), other)
                    .await
                    .ok()
                    .map(|stored| {
                        let inventory = stored
                            .into_iter()
                            .flat_map(|stored| stored.record.inventory);
                        inventory
                            .filter(|entry| !entry.kept)
                            .map(|entry| entry.id)
                            .collect()
                    }),
            ))
        };
        let Owner { app, namespace } = other;
        let inventory = self
            .records
            .get((app.clone(), namespace.clone()), read)
            .await?;
        if Option::as_ref(&inventory).is_some_and(|ids| !ids.contains(id)) {
            return Ok(());
        }
        let hint = if *app == self.release.owner.app {
            format!("if that release is the one you mean, pass -n {namespace}")
        } else {
            "rename it, or hand it over: remove its label regatta.dev/app, and take it out of the other source".to_owned()
        };
        Err(Error::new(format!(
            "it belongs to the release {app} in namespace {namespace}"
        ))
        .hint(hint))
    }

    async fn is_autoscaled(&self, id: &ObjectId) -> Result<bool> {
        let list = async {
            let Some(resource) = self
                .discovery
                .closest("autoscaling/v2", "HorizontalPodAutoscaler")
            else {
                return Ok(Arc::default());
            };
            match self
                .release
                .api()
                .list(&Request::get(resource.collection(&id.namespace)))
                .await
            {
                Ok(listing) => Ok(Arc::new(listing.items)),
                Err(failure) if failure.is(403) => Ok(Arc::default()),
                Err(failure) => Err(failure.into()),
            }
        };
        let stays = |scaler: &Value| {
            let name = regatta_core::object::text(&scaler["metadata"]["name"]);
            !self.retired.contains(&ObjectId::new(
                "autoscaling",
                "HorizontalPodAutoscaler",
                &id.namespace,
                name,
            ))
        };
        let scalers = self.autoscalers.get(id.namespace.clone(), list).await?;
        Ok(scalers
            .iter()
            .any(|scaler| scale_target(scaler) == (&id.kind, &id.name) && stays(scaler)))
    }

    /// An object that is invalid as an update and valid as a new one has an immutable field.
    async fn refused(&self, draft: Draft<'_>, failure: Failure) -> Result<Inspection> {
        let (subject, live) = (draft.subject, draft.live);
        let displaces = self.displaced_by(&subject.object);
        if let Some(status) = failure
            .status()
            .filter(|status| status.names_invalid_fields())
            && displaces.is_empty()
        {
            match check_as_new(self.release, subject, &live.body).await {
                Ok(normal) => {
                    let mut differences = draft.foreseen();
                    let is_only_spelling = |path: &FieldPath| {
                        normal
                            .as_ref()
                            .is_some_and(|normal| path.get(normal) == path.get(&live.body))
                    };
                    differences.retain(|difference| !is_only_spelling(&difference.path));
                    let divergences = draft.divergences(differences, None);
                    return Ok(self.replacement(draft, divergences, immutable_fields(status)));
                }
                Err(error) if self.definition(&subject.object.id).is_none() => return Err(error),
                Err(_) => {}
            }
        }
        let trial = self.blocked(subject, self.fullest(subject, failure).await, &displaces)?;
        let divergences = draft.divergences(draft.foreseen(), None);
        Ok(self.update(draft, divergences, trial))
    }

    fn update(&self, draft: Draft, divergences: Vec<Divergence>, trial: Trial) -> Inspection {
        let reruns = |Divergence { difference, .. }: &Divergence| {
            let path = &difference.path;
            path.starts_with(&["spec"])
                && !["suspend", "parallelism"]
                    .iter()
                    .any(|field| path.starts_with(&["spec", field]))
        };
        if draft.subject.object.id.is_job() && divergences.iter().any(reruns) {
            return self.replacement(draft, divergences, String::new());
        }
        let Metadata {
            uid,
            resource_version,
            generation,
            ..
        } = draft.live.metadata.clone();
        let step = Step::Update {
            uid,
            resource_version,
            generation,
            is_sealable: draft.is_sealable,
            body: draft.body.clone(),
            handover: draft.handover.entries.clone(),
        };
        let adopted = draft.parties.adopting;
        self.pending(
            draft,
            Gap::Differs {
                divergences,
                adopted,
            },
            trial,
            step,
        )
    }

    fn replacement(
        &self,
        draft: Draft,
        divergences: Vec<Divergence>,
        reason: String,
    ) -> Inspection {
        let disposable = draft.subject.object.id.is_job();
        let reason = if disposable {
            "a Job that changes runs again".to_owned()
        } else {
            reason
        };
        let Metadata {
            uid,
            resource_version,
            ..
        } = draft.live.metadata.clone();
        let step = Step::Replace {
            uid,
            resource_version,
            live: draft.live.body.clone(),
        };
        self.pending(
            draft,
            Gap::Immutable {
                divergences,
                reason,
                disposable,
            },
            Trial::Passed,
            step,
        )
    }

    fn pending(&self, draft: Draft, gap: Gap, trial: Trial, step: Step) -> Inspection {
        let Draft {
            subject,
            live,
            mut body,
            left_alone,
            notes,
            ..
        } = draft;
        for path in left_alone.iter().rev() {
            path.remove(&mut body);
        }
        let pending = Pending {
            gap,
            trial,
            basis: Digester::default()
                .text(&live.metadata.uid)
                .json(&project(&live.body, &body))
                .finish(),
            displaces: self.displaced_by(&subject.object),
            notes,
            payload: Payload::new(Write {
                subject: Arc::clone(subject),
                step,
            }),
        };
        Inspection {
            finding: Finding::Pending(Box::new(pending)),
            seal: None,
        }
    }
}

impl Draft<'_> {
    fn trial(&self, at_any_version: bool) -> Request {
        let (path, manager) = (self.subject.path(), self.parties.manager);
        if self.handover.entries.is_none() {
            return Request::apply(path, manager, &self.body).dry_run();
        }
        let mut foreseen = self.handover.foresee(&self.live.body, &self.body);
        if at_any_version && !self.subject.object.id.is_custom() {
            FieldPath::of(&["metadata", "resourceVersion"]).remove(&mut foreseen);
        }
        Request::put(path, manager, &foreseen).dry_run()
    }

    /// The differences as far as they can be told without the server.
    fn foreseen(&self) -> Vec<Difference> {
        differences(
            self.subject,
            &self.live.body,
            &self.handover.foresee(&self.live.body, &self.body),
        )
    }

    fn is_the_servers_doing(&self, Difference { path, edit }: &Difference) -> bool {
        match edit {
            Edit::Added(after) | Edit::Changed(_, after) => path.get(&self.body) != Some(after),
            Edit::Removed(_) | Edit::Reordered(..) => false,
        }
    }

    /// The fields that the source has begun to declare at the value that they already have.
    fn newly_declared(&self, after: &Metadata) -> Vec<String> {
        let manager = self.parties.manager;
        let gained = field_set::subtract(
            &after.fields_applied_by(manager),
            &self.live.metadata.fields_applied_by(manager),
        );
        let paths = field_set::paths(&gained)
            .into_iter()
            .filter(|path| !self.left_alone.contains(path));
        paths
            .map(|path| field::label(&self.subject.object, &path))
            .collect()
    }

    /// Pairs each difference with the manager that owns its field now and would not `after`.
    fn divergences(
        &self,
        differences: Vec<Difference>,
        after: Option<&Metadata>,
    ) -> Vec<Divergence> {
        let Self { live, parties, .. } = self;
        let others = live.metadata.managed_fields.iter().filter(|entry| {
            entry.manager != parties.manager && !entry.is_status() && !parties.is_succeeded(entry)
        });
        let mut sets: Vec<_> = others
            .map(|entry| {
                let mut remaining = Value::Null;
                let same = after
                    .iter()
                    .flat_map(|after| &after.managed_fields)
                    .filter(|later| later.manager == entry.manager);
                same.for_each(|later| field_set::add(&mut remaining, &later.fields()));
                (
                    &entry.manager,
                    parties.people.include(&entry.manager),
                    entry.fields(),
                    remaining,
                )
            })
            .collect();
        // Where a controller and a person share a field, the controller is the one to ask about.
        sets.sort_by_key(|(_, is_person, ..)| *is_person);
        let diverge = |difference: Difference| {
            let owns = |set| field_set::owns(set, &difference.path, &live.body);
            let loser = sets
                .iter()
                .find(|(_, _, before, after)| owns(before) && !owns(after));
            let rival = loser.map(|&(manager, is_person, ..)| Rival {
                manager: manager.clone(),
                is_person,
            });
            Divergence { difference, rival }
        };
        differences.into_iter().map(diverge).collect()
    }
}

fn differences(subject: &Subject, before: &Value, after: &Value) -> Vec<Difference> {
    let comparable = |object: &Value| {
        let mut object = object.clone();
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|key, _| {
                key != "apiVersion" && !(key == "status" && subject.resource.has_status)
            });
        }
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
            for section in ["labels", "annotations"] {
                metadata
                    .entry(section)
                    .or_insert_with(|| serde_json::json!({}));
            }
        }
        object
    };
    let mut found = diff(&comparable(before), &comparable(after));
    found.retain(|difference| !is_bookkeeping(&difference.path));
    found
}

/// Fields that tools and the server keep for themselves.
pub fn is_bookkeeping(path: &FieldPath) -> bool {
    let annotations = [LAST_APPLIED, "deprecated.daemonset.template.generation"];
    marks::is_mark(path)
        || annotations
            .iter()
            .any(|key| path.starts_with(&["metadata", "annotations", key]))
}

/// The server's reasons, without the dump of the whole value that it puts before them.
fn immutable_fields(status: &Status) -> String {
    let reasons = status.details.causes.iter().map(|cause| {
        let reason = cause
            .message
            .rsplit_once(": ")
            .map_or(cause.message.as_str(), |(_, reason)| reason);
        format!("{}: {reason}", cause.field)
    });
    reasons.collect::<Vec<_>>().join("; ")
}
