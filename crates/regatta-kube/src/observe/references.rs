//! Observes objects that read others after those, and with the values that they give.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use regatta_core::desired::Desired;
use regatta_core::driver::Depth;
use regatta_core::mask::Mask;
use regatta_core::object::{Object, ObjectId};
use regatta_core::plan::Payload;
use regatta_core::record::Entry;
use regatta_core::reference::{Evaluation, Links, Referent, Sight, Spot};
use regatta_core::survey::{Finding, Observation, Trial};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::{Listed, Live, Observer, Subject, Write, in_parallel, unless_unreachable};
use crate::api::Reply;
use crate::deferred::{Deferred, Source};

const UNTIL_KNOWN: &str = "once the values from other objects are known";

/// What dry runs gave for the objects that others read.
#[derive(Default)]
pub struct Previews(Mutex<HashMap<ObjectId, Option<Value>>>);

impl Previews {
    /// The reply to a dry run of `id`, which is dropped if nothing reads that object.
    pub fn offer(&self, id: &ObjectId, reply: &Reply) {
        if let Some(slot) = self.slots().get_mut(id) {
            *slot = reply.json().ok();
        }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<ObjectId, Option<Value>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the observations of one survey start from.
pub(super) struct Round<'a> {
    pub subjects: Vec<Option<Arc<Subject>>>,
    pub recorded: HashMap<&'a ObjectId, &'a Entry>,
    pub listed: &'a Listed,
    pub links: &'a Links,
    pub depth: Depth,
}

/// An object that is read, once it has been observed.
struct Seen {
    referent: Referent,
    source: Option<Source>,
}

impl Observer<'_> {
    /// One observation for each declared object, in their order.
    pub(super) async fn observe_all(&self, round: &Round<'_>) -> Result<Vec<Observation>> {
        let (objects, links) = (&self.desired.objects, round.links);
        let wanted = links.referents().map(|at| (objects[at].id.clone(), None));
        self.previews.slots().extend(wanted);
        let nothing = Desired::default();
        let known = Mask::of(if links.is_empty() {
            &nothing
        } else {
            self.desired
        });

        let (mut observations, mut seen) = (Vec::new(), HashMap::new());
        for positions in links.rounds(objects.len()) {
            let each = |&at: &usize| self.observe_at(at, round, &seen, &known);
            let results = in_parallel(positions.iter().map(each).collect()).await?;
            for (at, (observation, its_own)) in positions.into_iter().zip(results) {
                seen.extend(its_own.map(|it| (at, it)));
                observations.push((at, observation));
            }
        }
        observations.sort_unstable_by_key(|(at, _)| *at);
        Ok(observations.into_iter().map(|(_, it)| it).collect())
    }

    async fn observe_at(
        &self,
        at: usize,
        round: &Round<'_>,
        seen: &HashMap<usize, Seen>,
        known: &Mask,
    ) -> Result<(Observation, Option<Seen>)> {
        let declared = &self.desired.objects[at];
        let recorded = round.recorded.get(&declared.id).copied();
        let formerly_secret = recorded.map(|it| it.secret.clone()).unwrap_or_default();
        let reads = || {
            let links = round.links.of(at).iter();
            links.filter_map(|(read, found)| Some((read, seen.get(found)?)))
        };

        let mut subject =
            (round.subjects[at].clone()).ok_or_else(|| self.discovery.unknown_kind(declared));
        let mut unfinished = None;
        if !declared.formulas().is_empty() || !formerly_secret.is_empty() {
            let mut evaluation = Evaluation::new(Arc::clone(declared), formerly_secret);
            let referents: Vec<_> = reads().map(|(read, it)| (read, &it.referent)).collect();
            subject = subject.and_then(|subject| {
                evaluation.advance(&referents, known, &mut self.mask())?;
                let object = evaluation.object()?;
                self.learn_secret(&object.id, object.body());
                Ok(Arc::new(subject.with_object(object)))
            });
            unfinished = Some(evaluation).filter(|it| !it.is_complete());
        }

        let (listed, evaluated) = (round.listed.get(&declared.id), subject.clone().ok());
        let mut observation = self
            .observe(declared, subject, recorded, listed, round.depth)
            .await?;
        if let (Some(evaluation), Finding::Pending(pending)) =
            (unfinished, &mut observation.finding)
            && let Some(planned) = pending.payload.read::<Write>()
        {
            let waits = evaluation.awaited().flat_map(|it| it.problems().to_vec());
            (pending.notes).extend(waits.map(|it| format!("{} yet; the apply waits", it.message)));
            if matches!(pending.trial, Trial::Passed) {
                pending.trial = Trial::Later(UNTIL_KNOWN.to_owned());
            }
            let sources = reads().filter_map(|(read, it)| Some((read.clone(), it.source.clone()?)));
            pending.payload = Payload::new(Deferred::new(
                planned,
                evaluation,
                sources.collect(),
                recorded.cloned(),
                self.mask().later(),
            ));
        }

        let is_read = self.previews.slots().contains_key(&declared.id);
        if !is_read {
            return Ok((observation, None));
        }
        let its_own = Box::pin(self.seen(evaluated.as_deref(), &mut observation)).await?;
        Ok((observation, Some(its_own)))
    }

    /// An object that stays as it is costs one request, however many read it.
    async fn seen(&self, subject: Option<&Subject>, observed: &mut Observation) -> Result<Seen> {
        let object = Arc::clone(subject.map_or(&observed.object, |it| &it.object));
        let source = subject.map(|subject| Source {
            object: Arc::clone(&object),
            path: subject.path(),
        });
        let mut sight = None;
        if let (Finding::Same, Some(source)) = (&observed.finding, &source) {
            let live = Live::read(self.release, source.path.clone()).await;
            match unless_unreachable(live.map_err(Error::from))?.and_then(|it| it.ok_or_else(gone))
            {
                Ok(live) => sight = Some((live.body, Sight::Live)),
                Err(error) => observed.finding = Finding::Refused(error),
            }
        }
        let tried = || {
            let mut body = self.previews.slots().get_mut(&object.id)?.take()?;
            // It may have been tried in another namespace.
            if let Some(namespace) = body.pointer_mut("/metadata/namespace") {
                *namespace = object.id.namespace.as_str().into();
            }
            Some((body, Sight::Tried))
        };
        let (body, sight) =
            (sight.or_else(tried)).unwrap_or_else(|| (object.placed_body(), Sight::Declared));
        Ok(Seen {
            referent: Referent::new(object, body, sight),
            source,
        })
    }

    /// What `live` has where `object` has or had a secret value. Old pods may still print it.
    pub(super) fn learn_concealed(&self, object: &Object, live: &Value) {
        let paths = object.computed().concealed.iter().map(Spot::path);
        // A whole file would hide too much, line by line.
        let values = paths.filter_map(|path| path.get(live));
        for value in values.filter(|it| it.as_str().is_some_and(|text| !text.contains('\n'))) {
            self.mask().add_all(value);
        }
    }
}

fn gone() -> Error {
    Error::new("other objects read it, and it no longer exists")
        .hint("a Job that is read needs to stay: remove its `ttlSecondsAfterFinished`")
}
