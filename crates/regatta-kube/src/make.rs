//! Makes one change. Every write is conditional on the state that the plan saw.

use std::sync::Arc;
use std::time::Duration;

use regatta_core::desired::Desired;
use regatta_core::driver::{Finish, Receipt};
use regatta_core::error::Category;
use regatta_core::object::{items, text};
use regatta_core::plan::{Change, Verb};
use regatta_core::record::{Entry, Seal};
use regatta_core::survey::{Finding, Pending};
use regatta_core::{Error, Result, binding};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::{Failure, Reply, Request, Status};
use crate::deferred::Deferred;
use crate::helm::Archive;
use crate::home::Relabel;
use crate::hook::Run;
use crate::metadata::Partial;
use crate::observe::{
    Inspection, Live, Observer, Removal, Step, Subject, Write, check_as_new, keeps_itself,
};
use crate::release::Release;
use crate::{refusal, watch};

/// After this many conflicts that proved harmless, the object's status is changing faster than a
/// round trip, and the write is tied to its UID alone.
pub const EXACT_TRIES: usize = 3;
pub const MOST_TRIES: usize = 8;
/// The server takes a moment to serve a definition or a namespace that it has just stored.
pub const CATCHING_UP: Duration = Duration::from_secs(5);

pub async fn change(release: &Release, change: &Change, finish: Finish) -> Result<Receipt> {
    let payload = &change.payload;
    if let Some(write) = payload.read::<Write>() {
        let made = Box::pin(converge(release, change, write)).await;
        return made.map_err(|error| error.at(write.subject.object.place()));
    }
    if let Some(deferred) = payload.read::<Deferred>() {
        return Box::pin(deferred.make(release, change)).await;
    }
    if let Some(run) = payload.read::<Run>() {
        let made = Box::pin(run.make(release, change)).await;
        return made.map_err(|error| error.at(run.subject.object.place()));
    }
    if let Some(removal) = payload.read::<Removal>() {
        remove(release, removal, finish).await?;
    } else if let Some(relabel) = payload.read::<Relabel>() {
        relabel.make(release).await?;
    } else if let Some(archive) = payload.read::<Archive>() {
        Box::pin(archive.make(release, change.preview.action.verb())).await?;
    } else {
        return Err(Error::new(
            "this change was planned for another kind of target",
        ));
    }
    Ok(Receipt::default())
}

pub async fn converge(release: &Release, change: &Change, planned: &Write) -> Result<Receipt> {
    let subject = &planned.subject;
    let (started, mut tries) = (Instant::now(), 0);
    let mut payload = change.payload.clone();
    loop {
        let step = payload
            .read::<Write>()
            .map_or(&planned.step, |write| &write.step);
        let failure = match write(release, subject, step, tries < EXACT_TRIES).await {
            Ok(reply) => return receipt(release, subject, Some(step), &reply).await,
            Err(failure) => failure,
        };
        let is_catching_up = |status: &Status| {
            status.code == 404 || status.is_malformed() || status.names_invalid_fields()
        };
        if change.preview.unchecked.is_some()
            && (subject.object.id.is_custom() || failure.is(404))
            && failure.status().is_some_and(is_catching_up)
            && started.elapsed() < CATCHING_UP
        {
            sleep(Duration::from_millis(100)).await;
            continue;
        }
        tries += 1;
        if !failure.is(409) || tries == MOST_TRIES {
            return Err(refusal::explain(&subject.object, failure));
        }

        // Something wrote to the object. That is often a controller, or this very request, whose
        // reply was lost.
        let inspection = inspect(release, subject, change.entry.as_ref()).await?;
        match inspection.finding {
            Finding::Same => return unneeded(release, subject, Some(step), inspection.seal).await,
            Finding::Pending(fresh) if still_holds(change, &fresh) => payload = fresh.payload,
            Finding::Pending(_) if change.preview.action.verb() == Verb::Create => {
                return Err(stale("something else has created it since"));
            }
            Finding::Pending(_) => {
                return Err(stale(
                    "its declared fields have changed on the target since",
                ));
            }
            Finding::Refused(error) => return Err(error),
        }
    }
}

/// Compares one object anew, in the middle of a run.
pub async fn inspect(
    release: &Release,
    subject: &Arc<Subject>,
    recorded: Option<&Entry>,
) -> Result<Inspection> {
    let discovery = release.cluster.discovery_with(&subject.resource).await?;
    let nothing = Desired::default();
    let observer = Observer::new(release, discovery, &nothing);
    observer.inspect(subject, recorded).await
}

/// The receipt for an object that turns out to be as declared. `step` may have made it so.
pub async fn unneeded(
    release: &Release,
    subject: &Arc<Subject>,
    step: Option<&Step>,
    seal: Option<Seal>,
) -> Result<Receipt> {
    let reply = release.api().send(&Request::get(subject.path())).await?;
    Ok(Receipt {
        seal,
        ..receipt(release, subject, step, &reply).await?
    })
}

fn still_holds(change: &Change, fresh: &Pending) -> bool {
    match (
        change.preview.action.verb(),
        fresh.payload.read::<Write>().map(|write| &write.step),
    ) {
        (Verb::Create | Verb::Replace, Some(Step::Create { .. })) => true,
        (Verb::Update, Some(Step::Update { .. })) | (Verb::Replace, Some(Step::Replace { .. })) => {
            fresh.basis == change.basis
        }
        _ => false,
    }
}

async fn write(
    release: &Release,
    subject: &Subject,
    step: &Step,
    exactly: bool,
) -> Result<Reply, Failure> {
    let (api, path) = (release.api(), subject.path());
    match step {
        Step::Create { after: None } => {}
        Step::Create { after: Some(uid) } => until_gone(release, &path, uid).await?,
        Step::Replace {
            uid,
            resource_version,
            live,
        } => {
            check_as_new(release, subject, live).await?;
            delete(
                release,
                &path,
                uid,
                exactly.then_some(resource_version),
                Finish::Gone,
            )
            .await?;
        }
        Step::Update {
            uid,
            resource_version,
            body,
            handover,
            ..
        } => {
            let mut version = exactly.then(|| resource_version.clone());
            if let Some(entries) = handover {
                let mut claim = json!({"metadata": {"managedFields": entries}});
                pin(&mut claim, uid, version);
                let reply = api
                    .send(&Request::merge_patch(
                        path.clone(),
                        &release.manager,
                        &claim,
                    ))
                    .await?;
                version =
                    Some(reply.json::<Partial>()?.metadata.resource_version).filter(|_| exactly);
            }
            let mut body = body.clone();
            pin(&mut body, uid, version);
            return api
                .send(&Request::apply(path, &release.manager, &body))
                .await;
        }
    }
    let request = subject.creation(release, subject.body(release, &mut Vec::new())?);
    api.send(&request).await
}

pub fn pin(body: &mut Value, uid: &str, version: Option<String>) {
    body["metadata"]["uid"] = uid.into();
    if let Some(version) = version {
        body["metadata"]["resourceVersion"] = version.into();
    }
}

async fn receipt(
    release: &Release,
    subject: &Arc<Subject>,
    step: Option<&Step>,
    reply: &Reply,
) -> Result<Receipt> {
    let id = &subject.object.id;
    let metadata = reply.json::<Partial>()?.metadata;
    let mut stamp = watch::stamp(
        &metadata.uid,
        metadata.generation,
        &metadata.resource_version,
    );
    if id.is_custom()
        && matches!(step, Some(Step::Update { generation, .. }) if *generation != metadata.generation)
    {
        stamp.undated_status = watch::undated_status(&reply.json()?);
    }
    if id.is_definition() {
        until_established(release, subject, reply).await?;
    }
    let is_sealable = !matches!(
        step,
        Some(Step::Update {
            is_sealable: false,
            ..
        })
    );
    Ok(Receipt {
        seal: is_sealable.then(|| subject.seal(&metadata, &release.manager)),
        stamp: Some(stamp),
        warning: None,
    })
}

/// A definition's objects cannot be written before this, so it is waited for even with `--no-wait`.
pub async fn until_established(
    release: &Release,
    subject: &Subject,
    written: &Reply,
) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Definition {
        #[serde(default)]
        status: Value,
    }
    let mut status = written.json::<Definition>()?.status;
    for pause in pauses() {
        let condition = |kind: &str| {
            items(&status["conditions"])
                .iter()
                .find(|condition| condition["type"] == kind)
        };
        if let Some(refused) =
            condition("NamesAccepted").filter(|condition| condition["status"] == "False")
        {
            return Err(Error::new(format!(
                "its names are not accepted: {}",
                text(&refused["message"])
            )));
        }
        if condition("Established").is_some_and(|condition| condition["status"] == "True") {
            break;
        }
        sleep(pause).await;
        status = release
            .api()
            .send(&Request::get(subject.path()))
            .await?
            .json::<Definition>()?
            .status;
    }
    Ok(())
}

async fn remove(release: &Release, removal: &Removal, finish: Finish) -> Result<()> {
    let Removal { path, uid, .. } = removal;
    let mut version = removal.resource_version.clone();
    for tries in 0.. {
        match delete(
            release,
            path,
            uid,
            (tries < EXACT_TRIES).then_some(&version),
            finish,
        )
        .await
        {
            Err(failure) if failure.is(409) && tries < MOST_TRIES => {}
            other => return Ok(other?),
        }
        let Some(Live { metadata, .. }) = Live::read(release, path.clone()).await? else {
            break;
        };
        if metadata.uid != *uid {
            return Err(stale("another object has taken its name since"));
        }
        if metadata.owner() != removal.owner {
            return Err(stale("it no longer belongs to this release"));
        }
        if keeps_itself(&metadata) && !removal.was_marked_to_keep {
            return Err(stale("it has been marked to be kept since"));
        }
        version = metadata.resource_version;
    }
    Ok(())
}

pub async fn delete(
    release: &Release,
    path: &str,
    uid: &str,
    version: Option<&String>,
    finish: Finish,
) -> Result<(), Failure> {
    // A Job's pods would be orphaned by default.
    let options = json!({
        "propagationPolicy": "Background",
        "preconditions": {"uid": uid, "resourceVersion": version},
    });
    match release
        .api()
        .send(&Request::delete(path.to_owned(), &options))
        .await
    {
        Ok(reply)
            if finish == Finish::Gone && reply.json::<Partial>()?.metadata.is_terminating() =>
        {
            until_gone(release, path, uid).await
        }
        Err(failure) if !failure.is(404) => Err(failure),
        _ => Ok(()),
    }
}

async fn until_gone(release: &Release, path: &str, uid: &str) -> Result<(), Failure> {
    for pause in pauses() {
        let live = Live::read(release, path.to_owned()).await?;
        if live.is_none_or(|live| live.metadata.uid != uid) {
            break;
        }
        sleep(pause).await;
    }
    Ok(())
}

/// Without end: the engine's timeout bounds every wait.
pub fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(Duration::from_millis(20)), |pause| {
        Some((*pause * 3 / 2).min(Duration::from_secs(1)))
    })
}

pub fn stale(reason: &str) -> Error {
    binding::stale(Error::of(Category::Stale, reason))
}
