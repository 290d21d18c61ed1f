//! Applies the objects of one step: all at once, but each after what it needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use regatta_core::graph::Graph;
use regatta_core::object::Object;
use regatta_core::objects::{Effect, Writer};
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result, order};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::guard::Guard;
use super::{WORKFLOW, census, gather, namespace_for, written};
use crate::api::{Failure, Reply, Request, Status};
use crate::discovery::{Discovery, Resource};
use crate::make::{CATCHING_UP, EXACT_TRIES, MOST_TRIES, pin, until_established};
use crate::observe::{Live, NO_SUCH_VERSION, Subject, check_as_new};
use crate::release::Release;
use crate::{marks, refusal, schema, shape};

const PAUSE: Duration = Duration::from_millis(100);

struct Batch<'a> {
    release: &'a Release,
    writer: &'a Writer,
    manager: String,
    guard: Guard<'a>,
    discovery: Arc<Discovery>,
    objects: &'a [Object],
}

/// One object, ready to be sent.
struct Item {
    subject: Subject,
    body: Value,
    notes: Vec<String>,
    /// Set if the cluster has no such kind yet.
    unserved: bool,
}

pub async fn all(release: &Release, objects: Vec<Object>, writer: &Writer) -> Result<Vec<Effect>> {
    let mut discovery = release.cluster.discovery();
    let is_new =
        |object: &Object| (discovery.exactly(object.api_version(), &object.id.kind)).is_none();
    if objects.iter().any(is_new) {
        discovery = release.cluster.rediscover().await?;
    }
    let batch = Batch {
        release,
        writer,
        manager: marks::step_manager(writer),
        guard: Guard::new(release, writer),
        discovery,
        objects: &objects,
    };
    let prepare = |object| batch.prepare(object).map_err(|error| object.blame(error));
    let items = gather(objects.iter().map(prepare))?;
    let graph = graph(&items)?;

    let mut lives = batch.look_at_all(&items).await?;

    let mut walk = graph.walk();
    let (mut running, mut results) = (FuturesUnordered::new(), Vec::new());
    loop {
        while let Some(node) = walk.start_next() {
            let (batch, item, live) = (&batch, &items[node], lives[node].take());
            running.push(async move { (node, batch.converge(item, live).await) });
        }
        let Some((node, result)) = running.next().await else {
            break;
        };
        match result {
            Ok(_) => walk.succeed(node),
            Err(_) => drop(walk.fail(node)),
        }
        let blame = |error| items[node].subject.object.blame(error);
        results.push((node, result.map_err(blame)));
    }
    results.sort_unstable_by_key(|(node, _)| *node);
    gather(results.into_iter().map(|(_, result)| result))
}

/// Edges wait for a write only. A step that needs health is followed by a `wait`.
fn graph(items: &[Item]) -> Result<Graph<()>> {
    let (mut graph, mut nodes) = (Graph::default(), HashMap::new());
    let objects: Vec<_> = (items.iter().map(|item| Arc::clone(&item.subject.object))).collect();
    for object in &objects {
        if let Some(first) = nodes.insert(&object.id, graph.add(())) {
            let error = Error::new(format!("it is also at {}", objects[first].place()));
            return Err(object.blame(error.hint("keep one of the two")));
        }
    }
    let plural = |object: &Object| items[nodes[&object.id]].subject.resource.plural.clone();
    for (node, edges) in order::edges(&objects, plural).into_iter().enumerate() {
        graph.require(node, edges.iter().map(|edge| nodes[&edge.after]));
    }
    Ok(graph)
}

impl Batch<'_> {
    fn prepare(&self, object: &Object) -> Result<Item> {
        let served = (self.discovery).exactly(object.api_version(), &object.id.kind);
        let unserved = served.is_none();
        let resource = match served {
            Some(resource) => resource,
            None => Arc::new(self.coming_resource(object)?),
        };
        let namespace = namespace_for(self.release, &resource, Some(&object.id.namespace));
        let mut object = object.clone();
        namespace.clone_into(&mut object.id.namespace);

        let mut notes = Vec::new();
        let mut body = shape::declared(&object, &resource, &self.release.owner, &mut notes)?;
        // Also a copy of a release's object is no part of that release.
        marks::remove(&mut body);
        let labels = self.writer.labels.iter().map(|(key, it)| (&**key, it));
        for (label, value) in labels.chain([(WORKFLOW, &self.writer.workflow)]) {
            FieldPath::of(&["metadata", "labels", label]).set(&mut body, value.as_str().into());
        }
        Ok(Item {
            subject: Subject::new(Arc::new(object), resource, &[], false),
            body,
            notes,
            unserved,
        })
    }

    fn coming_resource(&self, object: &Object) -> Result<Resource> {
        let defines = |definition: &&Object| {
            let spec = &definition.body()["spec"];
            definition.id.is_definition()
                && spec["group"] == object.id.group.as_str()
                && spec["names"]["kind"] == object.id.kind.as_str()
        };
        if let Some(definition) = self.objects.iter().find(defines)
            && let Some(resource) = Resource::defined_by(definition, object)
        {
            schema::check(object, definition)?;
            Ok(resource)
        } else if self.writer.mode.is_early() && object.id.is_custom() {
            // Nothing is sent for it, so a guess at its path does no harm.
            Ok(Resource::built_in(object.api_version(), &object.id.kind))
        } else {
            let (error, field) =
                (self.discovery).why_unknown(object.api_version(), &object.id.kind);
            Err(error
                .at(&object.place_of(&FieldPath::of(&[field])))
                .hint("install its CustomResourceDefinition first, or add it to the step"))
        }
    }

    /// Fails with every object that the guard refuses.
    async fn look_at_all(&self, items: &[Item]) -> Result<Vec<Option<Live>>> {
        let served = items.iter().filter(|item| !item.unserved);
        let subjects = served.map(|item| &item.subject).collect();
        let mut census = census::take(self.release, subjects, &self.writer.workflow).await;
        let mut looks = Vec::new();
        for item in items {
            let counted = census.remove(&item.subject.path());
            looks.push(async move {
                let live = match counted {
                    Some(live) => self.guarded(item, live).await,
                    None => self.look(item).await,
                };
                live.map_err(|error| item.subject.object.blame(error))
            });
        }
        gather(join_all(looks).await)
    }

    async fn look(&self, item: &Item) -> Result<Option<Live>> {
        if item.unserved && self.writer.mode.is_dry() {
            return Ok(None);
        }
        let live = Live::read(self.release, item.subject.path()).await?;
        self.guarded(item, live).await
    }

    async fn guarded(&self, item: &Item, live: Option<Live>) -> Result<Option<Live>> {
        if let Some(live) = &live {
            self.guard.check(&item.subject.object.id, live).await?;
        }
        Ok(live)
    }

    async fn converge(&self, item: &Item, mut live: Option<Live>) -> Result<Effect> {
        let (object, is_dry) = (&item.subject.object, self.writer.mode.is_dry());
        if item.unserved && is_dry {
            let until = format!("once the cluster has the kind {}", object.id.kind);
            return Ok(item.untried(None, until));
        }
        let (started, mut tries, mut force) = (Instant::now(), 0, self.writer.take_over);
        loop {
            // What is written to it would go with it.
            if !is_dry && (live.as_ref()).is_some_and(|live| live.metadata.is_terminating()) {
                sleep(PAUSE * 3).await;
                live = self.look(item).await?;
                continue;
            }
            let request = self.request(item, live.as_ref(), force, tries < EXACT_TRIES);
            let failure = match self.release.api().send(&request).await {
                Ok(reply) => return self.finish(item, live.as_ref(), reply).await,
                Err(failure) => failure,
            };
            tries += 1;
            let conflicts = failure.status().map(conflicts).unwrap_or_default();
            if !conflicts.is_empty() && !force {
                self.check_rivals(object, &conflicts)?;
                force = true;
            } else if failure.is(409) && tries < MOST_TRIES {
                // Who owns what may have changed too.
                force = self.writer.take_over;
                live = self.look(item).await?;
            } else if item.unserved && failure.is(404) && started.elapsed() < CATCHING_UP {
                sleep(PAUSE).await;
            } else {
                return self.refused(item, live.as_ref(), failure).await;
            }
        }
    }

    /// It holds only for the object that the guard has seen, or for none if there was none.
    fn request(&self, item: &Item, live: Option<&Live>, force: bool, exactly: bool) -> Request {
        let mut body = item.body.clone();
        match live.map(|live| &live.metadata) {
            Some(seen) => {
                let version = exactly.then(|| seen.resource_version.clone());
                pin(&mut body, &seen.uid, version);
            }
            None => body["metadata"]["resourceVersion"] = NO_SUCH_VERSION.into(),
        }
        let send = if force {
            Request::apply
        } else {
            Request::apply_unforced
        };
        let request = send(item.subject.path(), &self.manager, &body);
        if self.writer.mode.is_dry() {
            request.dry_run()
        } else {
            request
        }
    }

    /// Fields are taken from people and from this workflow's other steps without being asked for.
    fn check_rivals(&self, object: &Object, conflicts: &[(&str, &str)]) -> Result<()> {
        let own = marks::workflow_prefix(self.writer);
        let gives_way = |manager: &str| match manager {
            _ if marks::is_step(manager) => manager.starts_with(&own),
            _ if marks::is_release(manager) => self.writer.change_releases,
            _ => self.release.people.include(manager),
        };
        let refuse = |&(manager, field): &(&str, &str)| {
            Error::new(format!("`{field}` is set by {manager}"))
                .at(&object.place_of(&field.parse().unwrap_or_default()))
                .hint("leave the field out, or set `takeOver: true` in the step")
        };
        let rivals = conflicts.iter().filter(|(manager, _)| !gives_way(manager));
        Error::all(rivals.map(refuse))
    }

    async fn finish(&self, item: &Item, live: Option<&Live>, reply: Reply) -> Result<Effect> {
        let after: Value = reply.json()?;
        if item.subject.object.id.is_definition() && !self.writer.mode.is_dry() {
            until_established(self.release, &item.subject, &reply).await?;
            self.until_discovered(&after["spec"]).await?;
        }
        let notes = [item.notes.clone(), reply.warnings].concat();
        Ok(written(&item.subject, live, after, notes))
    }

    /// The next step looks its kinds up in a list that lags behind their definitions.
    async fn until_discovered(&self, definition: &Value) -> Result<()> {
        let text = regatta_core::object::text;
        let any_version = format!("{}/", text(&definition["group"]));
        let kind = text(&definition["names"]["kind"]);
        let (started, mut known) = (Instant::now(), self.release.cluster.discovery());
        while known.closest(&any_version, kind).is_none() && started.elapsed() < CATCHING_UP {
            sleep(PAUSE).await;
            known = self.release.cluster.rediscover().await?;
        }
        Ok(())
    }

    /// A dry run is refused for what is still to come, too.
    async fn refused(&self, item: &Item, live: Option<&Live>, failure: Failure) -> Result<Effect> {
        let (subject, mode) = (&item.subject, self.writer.mode);
        let namespace = &subject.object.id.namespace;
        let is_declared = |other: &Object| other.id.is_namespace() && other.id.name == *namespace;
        let status = failure.status();
        if status.is_some_and(Status::is_missing_namespace) {
            if mode.is_early() || (mode.is_dry() && self.objects.iter().any(is_declared)) {
                return Ok(item.untried(None, format!("once namespace {namespace} exists")));
            }
            let error = Error::new(format!("its namespace {namespace} does not exist"));
            return Err(error.hint("add that Namespace to the step, or create it first"));
        }
        if let Some(live) = live.filter(|_| status.is_some_and(Status::names_invalid_fields))
            && check_as_new(self.release, subject, &live.body)
                .await
                .is_ok()
        {
            if mode.is_early() {
                let until = "once an earlier step has deleted it: it cannot be changed in place";
                return Ok(item.untried(Some(live), until.to_owned()));
            }
            let fields = status.iter().flat_map(|status| &status.details.causes);
            let fields: Vec<_> = fields.map(|cause| cause.field.as_str()).collect();
            let error = Error::new(format!("{} cannot be changed", fields.join(" and ")));
            return Err(error.hint("delete it in an earlier step, or give it another name"));
        }
        Err(refusal::explain(&subject.object, failure))
    }
}

impl Item {
    /// Its creation, as far as that can be told without the server.
    fn untried(&self, replaced: Option<&Live>, until: String) -> Effect {
        Effect {
            before: replaced.map(|live| live.body.clone()),
            unchecked: Some(until),
            ..written(&self.subject, None, self.body.clone(), self.notes.clone())
        }
    }
}

/// Each field that the server would not hand over, after the manager that has it.
fn conflicts(status: &Status) -> Vec<(&str, &str)> {
    let causes = status.details.causes.iter();
    causes
        .filter(|cause| cause.reason == "FieldManagerConflict")
        .map(|cause| {
            let manager = cause.message.split('"').nth(1).unwrap_or(&cause.message);
            (manager, cause.field.trim_start_matches('.'))
        })
        .collect()
}
