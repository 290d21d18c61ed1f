//! Reads and writes single objects for the steps of a workflow.

mod apply;
mod census;
mod delete;
mod guard;
mod patch;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use regatta_core::health::{self, Verdict};
use regatta_core::names::dns_label;
use regatta_core::object::{Object, text};
use regatta_core::objects::{Deletion, Effect, Objects, Outcome, Patch, Reference, Scope, Writer};
use regatta_core::origin::Origin;
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::api::Request;
use crate::discovery::Resource;
use crate::metadata::Partial;
use crate::observe::{Live, Subject, differences};
use crate::release::Release;
use crate::watch::feed::{self, Update};

/// The label of every object that a workflow has applied.
const WORKFLOW: &str = "regatta.dev/workflow";

#[async_trait]
impl Objects for Release {
    fn serves(&self, scope: &Scope) -> bool {
        let known = self.cluster.discovery();
        known.exactly(&scope.api_version, &scope.kind).is_some()
    }

    async fn read(&self, reference: &Reference) -> Result<Option<Value>> {
        let subject = locate(self, reference).await?;
        let live = Live::read(self, subject.path()).await?;
        Ok(live.map(|live| plain(live.body)))
    }

    async fn list(&self, scope: &Scope, selector: &str) -> Result<Vec<Value>> {
        let resource = resource_of(self, scope).await?;
        let namespace = scope.namespace.as_deref().unwrap_or_default();
        let found = labelled(self, &resource, namespace, selector).await?;
        Ok(found.into_iter().map(plain).collect())
    }

    async fn apply(&self, objects: Vec<Object>, writer: &Writer) -> Result<Vec<Effect>> {
        apply::all(self, objects, writer).await
    }

    async fn patch(
        &self,
        on: &Reference,
        patch: &Patch,
        writer: &Writer,
    ) -> Result<Option<Effect>> {
        let subject = locate(self, on).await?;
        let patched = patch::one(self, &subject, patch, writer).await;
        patched.map_err(|error| error.about(&subject.object.id))
    }

    async fn delete(&self, deletion: &Deletion, writer: &Writer) -> Result<Vec<Effect>> {
        delete::all(self, deletion, writer).await
    }

    fn follow<'a>(&'a self, reference: &'a Reference) -> BoxStream<'a, Result<Option<Value>>> {
        let states = move |subject: Subject| {
            let id = &subject.object.id;
            let name = id.name.replace('\\', "\\\\").replace(',', "\\,");
            let request = Request::get(subject.resource.collection(&id.namespace)).query(
                "fieldSelector",
                format!("metadata.name={}", name.replace('=', "\\=")),
            );
            feed::follow(self.api(), subject.resource, request).map(|update| {
                Ok(match update? {
                    Update::Listed(mut found) => found.pop().map(plain),
                    Update::Changed(object) => Some(plain(object)),
                    Update::Deleted(_) => None,
                })
            })
        };
        let located = stream::once(locate(self, reference));
        located.map_ok(states).try_flatten().boxed()
    }

    fn judge(&self, object: &Value) -> Verdict {
        health::judge(object, &self.health_rules)
    }
}

/// An earlier step may have brought the kind, so one that is not known is asked for again.
async fn resource_of(release: &Release, scope: &Scope) -> Result<Arc<Resource>> {
    let (api_version, kind) = (&scope.api_version, &scope.kind);
    let mut discovery = release.cluster.discovery();
    if discovery.exactly(api_version, kind).is_none() {
        discovery = release.cluster.rediscover().await?;
    }
    let Some(resource) = discovery.exactly(api_version, kind) else {
        let (error, _) = discovery.why_unknown(api_version, kind);
        return Err(error.hint("install its CustomResourceDefinition first"));
    };
    match &scope.namespace {
        // Left out silently, it would widen a delete to the whole cluster.
        Some(_) if !resource.namespaced => {
            Err(Error::new(format!("a {kind} is in no namespace")).hint("remove `namespace`"))
        }
        Some(namespace) => match dns_label(namespace) {
            Ok(_) => Ok(resource),
            Err(hint) => Err(Error::new(format!("`{namespace}` cannot be a namespace")).hint(hint)),
        },
        None => Ok(resource),
    }
}

/// Empty for a kind that has none.
fn namespace_for<'a>(release: &'a Release, resource: &Resource, given: Option<&'a str>) -> &'a str {
    match given {
        _ if !resource.namespaced => "",
        None | Some("") => release.cluster.default_namespace(),
        Some(namespace) => namespace,
    }
}

async fn locate(release: &Release, Reference { scope, name }: &Reference) -> Result<Subject> {
    let resource = resource_of(release, scope).await?;
    let namespace = namespace_for(release, &resource, scope.namespace.as_deref());
    let body = json!({
        "apiVersion": scope.api_version,
        "kind": scope.kind,
        "metadata": {"namespace": namespace, "name": name},
    });
    let object = unwritten(body)?;
    Ok(Subject::new(Arc::new(object), resource, &[], false))
}

/// An object that no file declares, so that an error in it has no place yet.
fn unwritten(body: Value) -> Result<Object> {
    Object::new(body, Origin::named("")).map_err(|error| {
        let messages = error.problems().iter().map(|it| it.message.as_str());
        Error::new(messages.collect::<String>())
    })
}

async fn labelled(
    release: &Release,
    resource: &Resource,
    namespace: &str,
    selector: &str,
) -> Result<Vec<Value>> {
    let request = Request::get(resource.collection(namespace)).query("labelSelector", selector);
    let mut found: Vec<Value> = release.api().list(&request).await?.items;
    // Lists leave out what all of their items share.
    for object in &mut found {
        FieldPath::of(&["apiVersion"]).set(object, resource.api_version.as_str().into());
        FieldPath::of(&["kind"]).set(object, resource.kind.as_str().into());
    }
    found.sort_by_cached_key(|it| {
        ["namespace", "name"].map(|key| text(&it["metadata"][key]).to_owned())
    });
    Ok(found)
}

fn live(body: Value) -> Result<Live> {
    let metadata = json!({"metadata": body["metadata"]}).to_string();
    let Partial { metadata } = serde_json::from_str(&metadata)
        .map_err(|_| Error::new("cannot read the metadata of a listed object"))?;
    Ok(Live { body, metadata })
}

fn plain(mut object: Value) -> Value {
    FieldPath::of(&["metadata", "managedFields"]).remove(&mut object);
    object
}

/// The effect of a write that turned `before` into `after`.
fn written(subject: &Subject, before: Option<&Live>, after: Value, notes: Vec<String>) -> Effect {
    Effect {
        subject: Object::clone(&subject.object),
        outcome: match before {
            Some(live) => Outcome::Updated(differences(subject, &live.body, &after)),
            None => Outcome::Created,
        },
        object: plain(after),
        before: before.map(|live| plain(live.body.clone())),
        unchecked: None,
        notes,
    }
}

/// All of the values, or all of the errors.
fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut errors = Vec::new();
    let keep = |result: Result<T>| result.map_err(|error| errors.push(error)).ok();
    let values = results.into_iter().filter_map(keep).collect();
    Error::all(errors).map(|()| values)
}
