//! Writes a hook's object, and deletes it again when its policy says so.

use std::sync::{Arc, OnceLock};

use regatta_core::Result;
use regatta_core::desired::Desired;
use regatta_core::driver::Receipt;
use regatta_core::hook::Policy;
use regatta_core::plan::Change;
use regatta_core::record::Entry;
use serde_json::json;

use crate::observe::{Approach, Live, Observer, Step, Subject, Write};
use crate::release::Release;
use crate::{make, store};

/// The payload of a hook's change.
pub struct Run {
    pub subject: Arc<Subject>,
    pub policy: Policy,
    pub recorded: Option<Entry>,
    /// The UID of what was written, if it may be deleted again.
    disposable: OnceLock<String>,
}

impl Run {
    pub fn new(subject: Arc<Subject>, policy: Policy, recorded: Option<Entry>) -> Self {
        Self {
            subject,
            policy,
            recorded,
            disposable: OnceLock::new(),
        }
    }

    /// What is in the way is looked at only now, as an earlier hook of the run may have made it.
    pub async fn make(&self, release: &Release, change: &Change) -> Result<Receipt> {
        let (subject, mut is_disposable) = (Arc::clone(&self.subject), true);
        let mut step = Step::Create { after: None };
        if let Some(live) = Live::read(release, subject.path()).await? {
            let nothing = Desired::default();
            let observer = Observer::new(release, release.cluster.discovery(), &nothing);
            step = match observer.approach(self, &live).await? {
                Approach::Recreate => {
                    self.remove(release, &live).await?;
                    Step::Create {
                        after: Some(live.metadata.uid),
                    }
                }
                Approach::Update(reason_to_stay) => {
                    is_disposable = reason_to_stay.is_none();
                    Step::Update {
                        uid: live.metadata.uid,
                        resource_version: live.metadata.resource_version,
                        generation: live.metadata.generation,
                        body: subject.body(release, &mut Vec::new())?,
                        is_sealable: false,
                        handover: None,
                    }
                }
            };
        }
        let receipt = make::converge(release, change, &Write { subject, step }).await?;
        if let Some(stamp) = receipt.stamp.as_ref().filter(|_| is_disposable) {
            self.disposable.get_or_init(|| stamp.uid.clone());
        }
        Ok(receipt)
    }

    /// A Job that a killed run left running goes only after its pods, so that two never run at once.
    async fn remove(&self, release: &Release, live: &Live) -> Result<()> {
        let is_running =
            self.subject.object.id.is_job() && live.body["status"]["active"].as_u64() > Some(0);
        let propagation = if is_running {
            "Foreground"
        } else {
            "Background"
        };
        self.delete(release, &live.metadata.uid, propagation).await
    }

    async fn delete(&self, release: &Release, uid: &str, propagation: &str) -> Result<()> {
        let options = json!({"propagationPolicy": propagation, "preconditions": {"uid": uid}});
        store::discard(release.api(), self.subject.path(), &options).await
    }
}

pub async fn clear(release: &Release, change: &Change) -> Result<()> {
    let run = change.payload.read::<Run>();
    match run.and_then(|run| Some((run, run.disposable.get()?))) {
        Some((run, uid)) => run.delete(release, uid, "Background").await,
        None => Ok(()),
    }
}
