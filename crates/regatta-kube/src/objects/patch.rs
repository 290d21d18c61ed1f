//! Patches one object. The server does the merging, so no one else's write is lost.

use std::time::Duration;

use regatta_core::digest::Digester;
use regatta_core::error::Category;
use regatta_core::object::Object;
use regatta_core::objects::{Effect, Outcome, Patch, Writer};
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::guard::Guard;
use super::written;
use crate::api::{Failure, Request};
use crate::make::EXACT_TRIES;
use crate::marks;
use crate::observe::{Live, Subject};
use crate::release::Release;

/// Each conflict means that another write has gone through, so this is the longest queue.
const MOST_TRIES: usize = 200;
const ANNOTATIONS: &str = "/metadata/annotations";

/// The annotation that a JSON patch sets along with its changes. After a lost reply, a retry or a
/// crash it tells whether they have been made.
struct Receipt {
    key: String,
    occasion: String,
}

pub async fn one(
    release: &Release,
    subject: &Subject,
    patch: &Patch,
    writer: &Writer,
) -> Result<Option<Effect>> {
    let manager = marks::step_manager(writer);
    let guard = Guard::new(release, writer);
    let receipt = Receipt::of(patch, &manager);
    let mut refusal = None;
    for tries in 0..MOST_TRIES {
        let Some(live) = Live::read(release, subject.path()).await? else {
            return Ok(None);
        };
        if receipt.as_ref().is_some_and(|receipt| receipt.is_on(&live)) {
            return Ok(Some(written(
                subject,
                Some(&live),
                live.body.clone(),
                vec![],
            )));
        }
        if let Some(failure) = refusal {
            return Err(explain(patch, failure));
        }
        guard.check(&subject.object.id, &live).await?;

        let (url, exactly) = (subject.path(), tries < EXACT_TRIES);
        let mut request = match patch {
            Patch::Merge(changes) => {
                Request::merge_patch(url, &manager, &pinned(changes, &live, exactly))
            }
            Patch::Strategic(changes) => {
                Request::strategic_patch(url, &manager, &pinned(changes, &live, exactly))
            }
            Patch::Json { operations, .. } => {
                let operations = receipt.iter().flat_map(|it| it.around(operations, &live));
                Request::json_patch(url, &manager, &operations.collect())
            }
        };
        if writer.mode.is_dry() {
            request = request.dry_run();
        }
        match release.api().send(&request).await {
            Ok(reply) => {
                let mut effect = written(subject, Some(&live), reply.json()?, reply.warnings);
                effect.subject = Object::with_body(&subject.object, effect.object.clone());
                if let (Outcome::Updated(found), Some(receipt)) = (&mut effect.outcome, &receipt) {
                    found.retain(|difference| difference.path.last_field() != Some(&receipt.key));
                }
                return Ok(Some(effect));
            }
            Err(failure) if failure.is(404) => {}
            Err(failure) if failure.is(409) && !has_own_precondition(patch) => {
                sleep(Duration::from_millis(5) * u32::try_from(tries.min(20)).unwrap_or(0)).await;
            }
            // It may be a repeat that failed because the first try did not.
            Err(failure) if receipt.is_some() && failure.status().is_some() => {
                refusal = Some(failure);
            }
            Err(failure) => return Err(explain(patch, failure)),
        }
    }
    Err(Error::new("something else keeps writing to it").hint("run again when it has settled"))
}

fn has_own_precondition(patch: &Patch) -> bool {
    let names = |field: &str| match patch {
        Patch::Merge(changes) | Patch::Strategic(changes) => changes["metadata"][field].is_string(),
        Patch::Json { operations, .. } => (operations.iter())
            .any(|it| it["op"] != "test" && it["path"] == format!("/metadata/{field}")),
    };
    names("resourceVersion") || names("uid")
}

/// `changes`, for the object that the guard has seen only. A precondition of their own stays.
fn pinned(changes: &Value, live: &Live, exactly: bool) -> Value {
    let mut changes = changes.clone();
    let version = exactly.then_some(("resourceVersion", &live.metadata.resource_version));
    for (field, value) in version.into_iter().chain([("uid", &live.metadata.uid)]) {
        let path = FieldPath::of(&["metadata", field]);
        if !path.get(&changes).is_some_and(Value::is_string) {
            path.set(&mut changes, value.as_str().into());
        }
    }
    changes
}

impl Receipt {
    fn of(patch: &Patch, manager: &str) -> Option<Self> {
        let Patch::Json { occasion, .. } = patch else {
            return None;
        };
        let short = |text: &str| -> String {
            let digest = Digester::default().text(text).finish().to_string();
            digest.chars().take(12).collect()
        };
        Some(Self {
            key: format!("regatta.dev/patched-{}", short(manager)),
            occasion: short(occasion),
        })
    }

    fn is_on(&self, live: &Live) -> bool {
        live.metadata.annotations.get(&self.key) == Some(&self.occasion)
    }

    /// `operations`, tied to the version that lacks the receipt, and followed by the receipt.
    fn around(&self, operations: &[Value], live: &Live) -> Vec<Value> {
        let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let version = live.metadata.resource_version.as_str();
        let mut all = vec![add("/metadata/resourceVersion", version.into())];
        all.extend_from_slice(operations);

        let changes_map = |it: &&Value| it["path"] == ANNOTATIONS && it["op"] != "test";
        let has_map = match operations.iter().rfind(changes_map) {
            Some(last) => last["op"] != "remove",
            None => !live.metadata.annotations.is_empty(),
        };
        all.push(if has_map {
            let path = format!("{ANNOTATIONS}/{}", self.key.replace('/', "~1"));
            add(&path, self.occasion.as_str().into())
        } else {
            add(ANNOTATIONS, json!({&self.key: self.occasion}))
        });
        all
    }
}

fn explain(patch: &Patch, failure: Failure) -> Error {
    let Some(status) = failure.status().filter(|status| !status.is_denial()) else {
        return failure.into();
    };
    // The server quotes the whole object here, with whatever secret it holds.
    if let Some((_, complaint)) = status.message.rsplit_once("strict decoding error: ") {
        return Error::new(complaint).hint("check the spelling and indentation of the patch");
    }
    match (status.code, patch) {
        (415, _) => Error::new("its kind takes no strategic patch").hint("use `merge` or `json`"),
        (409, _) => Error::new("it has changed since the version that the patch names")
            .hint("run again, to read it anew"),
        (422, Patch::Json { .. }) if !status.names_invalid_fields() => {
            let reason = "the patch does not fit it: a `test` failed, or a path does not exist";
            Error::of(Category::Stale, reason)
        }
        (422, _) if status.details.causes.iter().any(|it| it.field == "patch") => {
            let complaint = status.message.rsplit("\": ").next().unwrap_or_default();
            Error::new(format!("the patch does not fit it: {complaint}"))
        }
        _ => failure.into(),
    }
}
