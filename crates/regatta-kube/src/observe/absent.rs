//! Tries the creation of an object that the cluster does not have.

use std::sync::Arc;

use regatta_core::digest::Digest;
use regatta_core::object::ObjectId;
use regatta_core::path::FieldPath;
use regatta_core::plan::Payload;
use regatta_core::survey::{Finding, Gap, Pending, Trial};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::blocked::blocked_by;
use super::{Inspection, Live, Observer, Step, Subject, Write};
use crate::api::{Failure, Request, Status};
use crate::discovery::namespace_path;
use crate::release::Release;
use crate::{refusal, schema};

/// Objects for a namespace that does not exist yet are tried in this one, which always does.
const STAND_IN: &str = "default";

impl Observer<'_> {
    /// `None` if the object turns out to exist.
    pub(super) async fn inspect_absent(
        &self,
        subject: &Arc<Subject>,
    ) -> Result<Option<Inspection>> {
        let (release, id) = (self.release, &subject.object.id);
        let mut notes = Vec::new();
        let body = subject.body(release, &mut notes)?;
        if *id == ObjectId::namespace_named(&release.owner.namespace) {
            release.declare_home(body.clone());
        }
        if let Some(trial) = self.namespace_trial(subject).await? {
            self.try_in_stand_in(subject, body).await?;
            return Ok(Some(self.creation(subject, trial, None, notes)));
        }
        let request = subject.creation(release, body).dry_run();
        let trial = match release.api().send(&request).await {
            Ok(reply) => {
                self.previews.offer(id, &reply);
                notes.extend(reply.warnings);
                Trial::Passed
            }
            Err(failure) if failure.is(409) => return Ok(None),
            Err(failure @ Failure::Refused(_)) => {
                // Some refusals come before the server looks whether the object exists.
                if Live::read(release, subject.path())
                    .await
                    .is_ok_and(|live| live.is_some())
                {
                    return Ok(None);
                }
                let failure = self.fullest(subject, failure).await;
                self.blocked(subject, failure, &self.displaced_by(&subject.object))?
            }
            Err(failure) => return Err(failure.into()),
        };
        Ok(Some(self.creation(subject, trial, None, notes)))
    }

    /// The kind, or this version of it, comes with a definition in the release or in a dependency.
    pub(super) async fn inspect_unserved(&self, subject: &Arc<Subject>) -> Result<Inspection> {
        let object = &subject.object;
        let error = self.discovery.unknown_kind(object);
        let Some(definition) = self.definition(&object.id) else {
            return Err(error);
        };
        schema::check(object, definition.object)?;
        self.release.promise(&subject.resource);
        self.namespace_trial(subject).await?;
        let trial = definition.trial(Vec::new(), error);
        if let Some(older) = self
            .discovery
            .closest(object.api_version(), &object.id.kind)
            && let Some(live) = Live::read(self.release, older.path_of(&object.id)).await?
        {
            return self.inspect_untried(subject, &live, trial).await;
        }
        Ok(self.creation(subject, trial, None, Vec::new()))
    }

    pub(super) fn creation(
        &self,
        subject: &Arc<Subject>,
        trial: Trial,
        after: Option<String>,
        notes: Vec<String>,
    ) -> Inspection {
        let pending = Pending {
            gap: Gap::Missing,
            trial,
            basis: Digest::of(&Value::Null),
            displaces: self.displaced_by(&subject.object),
            notes,
            operations: Vec::new(),
            payload: Payload::new(Write {
                subject: Arc::clone(subject),
                step: Step::Create { after },
            }),
        };
        Inspection {
            finding: Finding::Pending(Box::new(pending)),
            seal: None,
        }
    }

    /// `Some` if the object's namespace does not exist yet.
    async fn namespace_trial(&self, subject: &Subject) -> Result<Option<Trial>> {
        let name = &subject.object.id.namespace;
        let exists = async {
            match self.release.api().find(namespace_path(name)).await {
                Ok(None) => Ok(false),
                Err(failure) if !failure.is(403) => Err(failure.into()),
                _ => Ok(true),
            }
        };
        if name.is_empty() || self.namespaces.get(name.clone(), exists).await? {
            return Ok(None);
        }
        let is_declared = self.edges.contains_key(&ObjectId::namespace_named(name));
        if let Some(trial) = self.foreseen_namespace(name).filter(|_| !is_declared) {
            return Ok(Some(trial));
        }
        if !is_declared && *name == self.release.owner.namespace {
            self.note(format!(
                "namespace {name} does not exist and will be created"
            ));
        } else if !is_declared {
            let place = subject
                .object
                .place_of(&FieldPath::of(&["metadata", "namespace"]));
            let error = Error::new(format!("its namespace {name} does not exist"))
                .at(&place)
                .hint("add that Namespace to the release, or create it first");
            return blocked_by(self.running_hooks().collect(), error).map(Some);
        }
        Ok(Some(Trial::Later(format!("once namespace {name} exists"))))
    }

    /// Only what holds in every namespace counts: the schema and the kind's own validation.
    async fn try_in_stand_in(&self, subject: &Subject, mut body: Value) -> Result<()> {
        body["metadata"]["namespace"] = STAND_IN.into();
        let (api, manager) = (self.release.api(), &self.release.manager);
        let creation = Request::create(subject.resource.collection(STAND_IN), manager, &body);
        let is_general = |status: &Status| status.is_malformed() || status.names_invalid_fields();
        let mut failure = match api.send(&creation.dry_run()).await {
            Err(failure) if failure.status().is_none_or(is_general) => failure,
            Err(_) => return Ok(()),
            Ok(reply) => {
                self.previews.offer(&subject.object.id, &reply);
                return Ok(());
            }
        };
        // Only an apply says exactly where a value of the wrong type is.
        if failure.says("cannot unmarshal") {
            let path = subject.resource.path(STAND_IN, &subject.object.id.name);
            let applied = api
                .send(&Request::apply(path, manager, &body).dry_run())
                .await;
            let is_exact = |other: &Failure| other.status().is_some_and(Status::is_malformed);
            failure = applied.err().filter(is_exact).unwrap_or(failure);
        }
        self.blocked(subject, failure, &self.displaced_by(&subject.object))
            .map(drop)
    }

    /// An apply names one unknown field of each map, and a create names them all.
    pub(super) async fn fullest(&self, subject: &Subject, failure: Failure) -> Failure {
        let has_unknown_field = failure.says("field not declared");
        let Some(body) = has_unknown_field
            .then(|| subject.body(self.release, &mut Vec::new()).ok())
            .flatten()
        else {
            return failure;
        };
        match create_dry(self.release, subject, &body).await {
            Err(other) if other.says("unknown field") => other,
            _ => failure,
        }
    }
}

async fn create_dry(release: &Release, subject: &Subject, body: &Value) -> Result<Value, Failure> {
    let collection = subject.resource.collection(&subject.object.id.namespace);
    release
        .api()
        .send(&Request::create(collection, &release.manager, body).dry_run())
        .await?
        .json()
}

/// Checks that the object could be created if `live` were gone. Returns the server's version of
/// it, if it would take it under another name.
pub async fn check_as_new(
    release: &Release,
    subject: &Subject,
    live: &Value,
) -> Result<Option<Value>> {
    let mut body = subject.body(release, &mut Vec::new())?;
    // The live object still holds these.
    if subject.object.id.group_kind() == ("", "Service") {
        let holds = |path: &FieldPath, value: &Value| {
            path.matches(live)
                .iter()
                .any(|held| held.get(live) == Some(value))
        };
        let ports = FieldPath::of(&["spec", "ports"])
            .then(regatta_core::path::Step::Any)
            .field("nodePort");
        for exclusive in [
            ports,
            FieldPath::of(&["spec", "clusterIP"]),
            FieldPath::of(&["spec", "clusterIPs"]),
        ] {
            for path in exclusive.matches(&body) {
                if path
                    .get(&body)
                    .is_some_and(|value| value != "None" && holds(&exclusive, value))
                {
                    path.remove(&mut body);
                }
            }
        }
    }
    if let Err(failure) = create_dry(release, subject, &body).await
        && !failure.is_for_lack_of_room()
        && !refusal::is_about_unknowns(&subject.object, &failure)
    {
        return Err(refusal::explain(&subject.object, failure));
    }
    body["metadata"]["name"] = "regatta-trial".into();
    Ok(create_dry(release, subject, &body).await.ok())
}
