//! Writes an object whose values are known only once the objects that it reads have been written.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use jiff::SignedDuration;
use regatta_core::driver::Receipt;
use regatta_core::mask::{Later, Mask};
use regatta_core::object::Object;
use regatta_core::plan::{Change, Verb};
use regatta_core::record::Entry;
use regatta_core::reference::{Evaluation, Read, Referent, Sight};
use regatta_core::survey::{Divergence, Finding, Gap};
use regatta_core::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::make::{self, stale};
use crate::observe::{Live, Step, Subject, Write};
use crate::release::Release;

/// The payload of such a write.
pub struct Deferred {
    /// With guesses in its object, which are never written.
    planned: Arc<Subject>,
    /// For a create: the UID of a namesake that is still being deleted.
    after: Option<String>,
    evaluation: Mutex<Evaluation>,
    sources: Vec<(Read, Source)>,
    recorded: Option<Entry>,
    mask: Later,
}

/// An object that is read, and its address on the server.
#[derive(Clone)]
pub struct Source {
    pub object: Arc<Object>,
    pub path: String,
}

impl Deferred {
    pub fn new(
        planned: &Write,
        evaluation: Evaluation,
        sources: Vec<(Read, Source)>,
        recorded: Option<Entry>,
        mask: Later,
    ) -> Self {
        Self {
            planned: Arc::clone(&planned.subject),
            after: match &planned.step {
                Step::Create { after } => after.clone(),
                _ => None,
            },
            evaluation: Mutex::new(evaluation),
            sources,
            recorded,
            mask,
        }
    }

    /// Evaluates what the plan left open, and waits for what a controller has yet to fill in.
    pub async fn evaluate(&self, release: &Release, timeout: Duration) -> Result<()> {
        let started = Instant::now();
        for pause in make::pauses() {
            let referents = self.referents(release).await?;
            let reads = self.sources.iter();
            let reads: Vec<_> = reads
                .map(|(read, it)| (read, &referents[&*it.path]))
                .collect();
            // The plan has told already which of its fields are secret.
            let known = Mask::default();
            (self.mask).edit(|mask| self.evaluation().advance(&reads, &known, mask))?;
            if self.evaluation().is_complete() {
                break;
            }
            if started.elapsed() >= timeout {
                let waited = SignedDuration::try_from(timeout).unwrap_or(SignedDuration::MAX);
                return Error::all(self.evaluation().awaited()).map_err(|error| {
                    error.context(format!("no value after {waited:#}")).hint(
                        "check that a controller fills in this field; \
                         run again to continue, with a longer --timeout",
                    )
                });
            }
            sleep(pause).await;
        }
        Ok(())
    }

    pub async fn make(&self, release: &Release, change: &Change) -> Result<Receipt> {
        let made = self.write(release, change).await;
        made.map_err(|error| error.at(self.planned.object.place()))
    }

    async fn write(&self, release: &Release, change: &Change) -> Result<Receipt> {
        if !self.evaluation().is_complete() {
            return Err(Error::new("its values from other objects are not known"));
        }
        let object = self.evaluation().object()?;
        if object.id.is_secret() {
            self.mask.edit(|mask| mask.learn(object.body()));
        }
        let subject = Arc::new(self.planned.with_object(object));
        let verb = change.preview.action.verb();
        if verb == Verb::Create {
            let after = self.after.clone();
            let step = Step::Create { after };
            return make::converge(release, change, &Write { subject, step }).await;
        }

        let inspection = make::inspect(release, &subject, self.recorded.as_ref()).await?;
        let fresh = match inspection.finding {
            Finding::Pending(fresh) => fresh,
            Finding::Refused(error) => return Err(error),
            Finding::Same => return make::unneeded(release, &subject, None, inspection.seal).await,
        };
        check_rivals(change, &fresh.gap)?;
        match (&fresh.gap, fresh.payload.read::<Write>()) {
            (Gap::Immutable { reason, .. }, _) if verb == Verb::Update => Err(Error::new(format!(
                "with its new values it cannot be changed in place: {reason}"
            ))
            .hint("plan again, which now shows the values and what it takes to replace it")),
            (Gap::Missing, Some(write)) if verb == Verb::Replace => {
                make::converge(release, change, write).await
            }
            (_, Some(write)) if fresh.basis == change.basis => {
                make::converge(release, change, write).await
            }
            _ => Err(stale(
                "its declared fields have changed on the target since",
            )),
        }
    }

    /// By their paths, so that each is read once.
    async fn referents(&self, release: &Release) -> Result<HashMap<&str, Referent>> {
        let sources = self
            .sources
            .iter()
            .map(|(_, it)| (it.path.as_str(), &it.object));
        let mut reads = Vec::new();
        for (path, object) in sources.collect::<HashMap<_, _>>() {
            reads.push(async move {
                let live = Live::read(release, path.to_owned()).await?;
                let live = live.ok_or_else(|| stale(&format!("{} is gone", object.id)))?;
                Ok::<_, Error>((
                    path,
                    Referent::new(Arc::clone(object), live.body, Sight::Live),
                ))
            });
        }
        Ok(try_join_all(reads).await?.into_iter().collect())
    }

    fn evaluation(&self) -> MutexGuard<'_, Evaluation> {
        self.evaluation
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// A guess may have hidden from the plan that the real value takes a field from a controller.
fn check_rivals(change: &Change, gap: &Gap) -> Result<()> {
    let Gap::Differs { divergences, .. } = gap else {
        return Ok(());
    };
    let fields = change.preview.action.fields().iter();
    let shown: Vec<&String> = fields
        .filter_map(|it| it.drift.as_ref()?.by.as_ref())
        .collect();
    let unshown = |Divergence { difference, rival }: &Divergence| {
        let rival = rival
            .as_ref()
            .filter(|it| !it.is_person && !shown.contains(&&it.manager))?;
        let (path, manager) = (&difference.path, &rival.manager);
        Some(stale(&format!(
            "`{path}` is managed by {manager}, which set another value"
        )))
    };
    Error::all(divergences.iter().filter_map(unshown))
}
