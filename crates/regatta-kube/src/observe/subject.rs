//! A declared object together with all that decides how it is written.

use std::sync::Arc;

use regatta_core::Result;
use regatta_core::digest::{Digest, Digester};
use regatta_core::ignore::Ignore;
use regatta_core::object::{Object, ObjectId, text};
use regatta_core::path::FieldPath;
use regatta_core::record::{Entry, Seal};
use regatta_core::reference::UNKNOWN;
use serde_json::{Value, json};

use crate::api::Request;
use crate::discovery::Resource;
use crate::metadata::Metadata;
use crate::release::Release;
use crate::shape;

/// No object has this version, so an apply that demands it can create but never update.
pub const NO_SUCH_VERSION: &str = "1";

pub struct Subject {
    pub object: Arc<Object>,
    pub resource: Arc<Resource>,
    /// Fields that are sent on a create and left alone after it.
    pub ignored: Vec<FieldPath>,
    intent: Digest,
}

/// The payload of a create, an update or a replacement.
pub struct Write {
    pub subject: Arc<Subject>,
    pub step: Step,
}

pub enum Step {
    Create {
        /// The UID of a namesake that is still being deleted.
        after: Option<String>,
    },
    Update {
        uid: String,
        resource_version: String,
        generation: u64,
        body: Value,
        is_sealable: bool,
        /// The `managedFields` to set first.
        handover: Option<Value>,
    },
    Replace {
        uid: String,
        resource_version: String,
        live: Value,
    },
}

impl Subject {
    pub fn new(
        object: Arc<Object>,
        resource: Arc<Resource>,
        rules: &[Ignore],
        is_scaled: bool,
    ) -> Self {
        let covering = rules
            .iter()
            .filter(|rule| rule.covers(&object.id))
            .map(|rule| rule.path_in(&object.id));
        let ignored: Vec<FieldPath> = covering.chain(is_scaled.then(replicas)).collect();
        Self::ignoring(ignored, object, resource)
    }

    /// The same once its formulas have been evaluated.
    pub fn with_object(&self, object: Object) -> Self {
        Self::ignoring(
            self.ignored.clone(),
            Arc::new(object),
            Arc::clone(&self.resource),
        )
    }

    fn ignoring(ignored: Vec<FieldPath>, object: Arc<Object>, resource: Arc<Resource>) -> Self {
        let mut digester = Digester::default();
        digester.digest(object.digest());
        // No seal outlasts a change in what its object reads.
        for value in object.computed().digests() {
            digester.json(&json!(value));
        }
        let intent = ignored
            .iter()
            .fold(&mut digester, |digester, path| {
                digester.text(&path.to_string())
            })
            .finish();
        Self {
            object,
            resource,
            ignored,
            intent,
        }
    }

    pub fn path(&self) -> String {
        self.resource.path_of(&self.object.id)
    }

    pub fn body(&self, release: &Release, notes: &mut Vec<String>) -> Result<Value> {
        shape::declared(&self.object, &self.resource, &release.owner, notes)
    }

    /// Puts a mark in place of each guess in `after`, unless its field is left alone.
    pub fn mark_unknowns(&self, after: &mut Value) {
        for spot in self.object.computed().unknown() {
            let path = spot.path();
            let covers =
                |it: FieldPath| it.steps().len() <= path.steps().len() && spot.overlaps(&it);
            if !(self.ignored.iter().flat_map(|rule| rule.matches(after))).any(covers) {
                path.set(after, UNKNOWN.into());
            }
        }
    }

    /// Fails with 409 if the object exists.
    pub fn creation(&self, release: &Release, mut body: Value) -> Request {
        body["metadata"]["resourceVersion"] = NO_SUCH_VERSION.into();
        Request::apply(self.path(), &release.manager, &body)
    }

    pub fn seal(&self, live: &Metadata, manager: &str) -> Seal {
        live.seal(self.object.body(), self.intent, manager)
    }
}

pub fn replicas() -> FieldPath {
    FieldPath::of(&["spec", "replicas"])
}

pub fn is_autoscaler(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject")
    )
}

/// The kind and name of the workload that an autoscaler scales.
pub fn scale_target(autoscaler: &Value) -> (&str, &str) {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    (
        target["kind"].as_str().unwrap_or("Deployment"),
        text(&target["name"]),
    )
}

/// Whether a missing object is a Job that was made as it is declared now, and has expired since.
pub fn has_run(object: &Object, recorded: Option<&Entry>) -> bool {
    object.cleans_itself_up()
        && recorded
            .is_some_and(|entry| entry.seal.is_some() && entry.digest == Some(object.digest()))
}
