//! Deletes objects by name or by labels: each one by itself, and only the one that was looked at.

use std::sync::Arc;

use futures::future::join_all;
use regatta_core::object::Object;
use regatta_core::objects::{Deletion, Effect, Outcome, Pick, Reference, Writer};
use regatta_core::selector::Selector;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use super::guard::Guard;
use super::{gather, labelled, locate, namespace_for, plain, resource_of, unwritten};
use crate::api::Request;
use crate::make::{self, EXACT_TRIES, MOST_TRIES};
use crate::observe::{Live, Subject, is_precious};
use crate::release::Release;

struct Sweep<'a> {
    release: &'a Release,
    deletion: &'a Deletion,
    writer: &'a Writer,
    guard: Guard<'a>,
}

pub async fn all(release: &Release, deletion: &Deletion, writer: &Writer) -> Result<Vec<Effect>> {
    let sweep = Sweep {
        release,
        deletion,
        writer,
        guard: Guard::new(release, writer),
    };
    let found = sweep.find().await?;
    let checks: Vec<_> = (found
        .iter()
        .map(|(subject, live)| sweep.check(subject, live)))
    .collect();
    gather(join_all(checks).await)?;

    let deletes: Vec<_> = (found.into_iter())
        .map(|(subject, live)| sweep.delete(subject, live))
        .collect();
    Ok(gather(join_all(deletes).await)?
        .into_iter()
        .flatten()
        .collect())
}

impl Sweep<'_> {
    async fn find(&self) -> Result<Vec<(Subject, Live)>> {
        let (release, scope) = (self.release, &self.deletion.scope);
        let selector = match &self.deletion.pick {
            Pick::Labelled { selector, .. } => selector,
            Pick::Named(name) => {
                let (scope, name) = (scope.clone(), name.clone());
                let subject = locate(release, &Reference { scope, name }).await?;
                let live = Live::read(release, subject.path()).await?;
                return Ok(Vec::from_iter(live.map(|live| (subject, live))));
            }
        };
        // The server takes a blank selector to mean everything. This parser refuses one.
        selector.parse::<Selector>().map_err(Error::new)?;
        let resource = resource_of(release, scope).await?;
        let namespace = namespace_for(release, &resource, scope.namespace.as_deref());
        let identify = |body: Value| {
            let object = Arc::new(unwritten(body.clone())?);
            let subject = Subject::new(object, Arc::clone(&resource), &[], false);
            Ok((subject, super::live(body)?))
        };
        let found = labelled(release, &resource, namespace, selector).await?;
        found.into_iter().map(identify).collect()
    }

    async fn check(&self, subject: &Subject, live: &Live) -> Result<()> {
        let id = &subject.object.id;
        if let Pick::Labelled { precious, .. } = self.deletion.pick
            && let Some(reason) = is_precious(id, &live.metadata).filter(|_| !precious)
        {
            let error = Error::new(format!("it is not deleted by its labels: {reason}"));
            let hint = "delete it by name, or set `deleteKept: true` in the step";
            return Err(error.about(id).hint(hint));
        }
        let checked = self.guard.check_deletion(id, live).await;
        checked.map_err(|error| error.about(id))
    }

    /// `None` if it has stopped being what the step asks for.
    async fn delete(&self, subject: Subject, mut live: Live) -> Result<Option<Effect>> {
        let (release, path) = (self.release, subject.path());
        let uid = live.metadata.uid.clone();
        for tries in 0.. {
            let version = (tries < EXACT_TRIES).then_some(&live.metadata.resource_version);
            let deleted = if self.writer.mode.is_dry() {
                let trial = Request::delete(path.clone(), &json!({"dryRun": ["All"]}));
                release.api().send(&trial).await.map(drop)
            } else {
                make::delete(release, &path, &uid, version, self.deletion.finish).await
            };
            match deleted {
                Err(failure) if failure.is(409) && tries < MOST_TRIES => {}
                Err(failure) if !failure.is(404) => {
                    return Err(Error::from(failure).about(&subject.object.id));
                }
                _ => break,
            }
            // A namesake that has come since is another object.
            match Live::read(release, path.clone()).await? {
                Some(now) if now.metadata.uid == uid => live = now,
                _ => break,
            }
            if let Pick::Labelled { selector, .. } = &self.deletion.pick
                && !(selector.parse::<Selector>())
                    .is_ok_and(|selector| selector.matches_labels(&live.metadata.labels))
            {
                return Ok(None);
            }
            self.check(&subject, &live).await?;
        }
        Ok(Some(Effect {
            subject: Object::clone(&subject.object),
            object: plain(live.body),
            before: None,
            outcome: Outcome::Deleted,
            unchecked: None,
            notes: Vec::new(),
        }))
    }
}
