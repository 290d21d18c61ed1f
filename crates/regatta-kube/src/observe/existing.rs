//! Compares a live object with what the server would make of the declared one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use regatta_core::Result;
use regatta_core::diff::{Difference, Edit, project};
use regatta_core::digest::Digester;
use regatta_core::path::{FieldPath, plain};
use regatta_core::plan::Payload;
use regatta_core::record::Entry;
use regatta_core::reference::UNKNOWN;
use regatta_core::survey::{Divergence, Finding, Gap, Pending, Stake, Trial};
use serde_json::Value;

use super::draft::{Draft, differences};
use super::retired::is_precious;
use super::subject::has_run;
use super::{Inspection, Observer, Step, Subject, Write, check_as_new};
use crate::api::{Failure, Reply, Status};
use crate::metadata::{Metadata, Partial};
use crate::release::Release;
use crate::{helm, refusal};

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

impl Observer<'_> {
    /// `None` if the object moved while it was being compared.
    pub(super) async fn inspect_existing(
        &self,
        subject: &Arc<Subject>,
        recorded: Option<&Entry>,
        live: &Live,
        is_last_try: bool,
    ) -> Result<Option<Inspection>> {
        if live.metadata.is_terminating() && has_run(&subject.object, recorded) {
            let seal = recorded.and_then(|entry| entry.seal);
            return Ok(Some(Inspection {
                finding: Finding::Same,
                seal,
            }));
        }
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
        self.previews.offer(&subject.object.id, &reply);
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
            if differences
                .iter()
                .any(|found| tells_the_time(found, self.release.api().now()))
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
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

    /// An object that is invalid as an update and valid as a new one has an immutable field.
    async fn refused(&self, draft: Draft<'_>, failure: Failure) -> Result<Inspection> {
        let (subject, live) = (draft.subject, draft.live);
        let displaces = self.displaced_by(&subject.object);
        if let Some(status) = failure
            .status()
            .filter(|status| status.names_invalid_fields())
            && displaces.is_empty()
            && !refusal::is_about_unknowns(&subject.object, &failure)
        {
            match check_as_new(self.release, subject, &live.body).await {
                Ok(normal) => {
                    let mut differences = draft.foreseen();
                    let unknown = || subject.object.computed().unknown();
                    let is_only_spelling = |path: &FieldPath| {
                        !unknown().any(|spot| spot.overlaps(path))
                            && normal
                                .as_ref()
                                .is_some_and(|normal| path.get(normal) == path.get(&live.body))
                    };
                    differences.retain(|difference| !is_only_spelling(&difference.path));
                    let divergences = draft.divergences(differences, None);
                    let (id, metadata) = (&subject.object.id, &live.metadata);
                    let stake = match (
                        is_precious(id, metadata),
                        self.owns_claims(id, metadata).await?,
                    ) {
                        (None, Some(claims)) => Stake::Others(claims.to_owned()),
                        (reason, _) => Stake::Itself(reason.map(str::to_owned)),
                    };
                    return Ok(self.replacement(
                        draft,
                        divergences,
                        immutable_fields(status),
                        stake,
                    ));
                }
                Err(error) if self.definition(&subject.object.id).is_none() => return Err(error),
                Err(_) => {}
            }
        }
        let trial = self.blocked(subject, self.fullest(subject, failure).await, &displaces)?;
        let divergences = draft.divergences(draft.foreseen(), None);
        Ok(self.update(draft, divergences, trial))
    }

    fn update(&self, draft: Draft, mut divergences: Vec<Divergence>, trial: Trial) -> Inspection {
        if self.inherited.contains(&draft.subject.object.id) {
            divergences.retain(|divergence| !helm::is_mark(&divergence.difference.path));
        }
        let reruns = |Divergence { difference, .. }: &Divergence| {
            let path = &difference.path;
            path.starts_with(&["spec"])
                && !["suspend", "parallelism"]
                    .iter()
                    .any(|field| path.starts_with(&["spec", field]))
        };
        if draft.subject.object.id.is_job() && divergences.iter().any(reruns) {
            return self.replacement(draft, divergences, String::new(), Stake::Nothing);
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
        stake: Stake,
    ) -> Inspection {
        let (reason, stake) = if draft.subject.object.id.is_job() {
            ("a Job that changes runs again".to_owned(), Stake::Nothing)
        } else {
            (reason, stake)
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
                stake,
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
        // The basis must not move when a value becomes known.
        for spot in subject.object.computed().spots() {
            spot.path().set(&mut body, UNKNOWN.into());
        }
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
            operations: Vec::new(),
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

/// The server's reasons, without the dumps of whole values that it puts around them.
fn immutable_fields(status: &Status) -> String {
    let reasons = status.details.causes.iter().map(|cause| {
        let line = cause.message.lines().next().unwrap_or_default();
        let reason = line
            .strip_prefix("Forbidden: ")
            .or(line.rsplit(": ").next())
            .unwrap_or(line);
        format!("{}: {reason}", cause.field)
    });
    reasons.collect::<Vec<_>>().join("; ")
}

/// Whether the new value is about now. Two stamps in whole seconds differ only a second apart.
fn tells_the_time(difference: &Difference, now: Timestamp) -> bool {
    let (Edit::Added(value) | Edit::Changed(_, value)) = &difference.edit else {
        return false;
    };
    let stamp = plain(value);
    let seconds = stamp
        .parse()
        .ok()
        .or_else(|| Some(stamp.parse::<Timestamp>().ok()?.as_second()));
    seconds.is_some_and(|seconds: i64| seconds.abs_diff(now.as_second()) < 60)
}
