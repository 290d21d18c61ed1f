//! Keeps hiding a secret value after the source has given it up, for as long as a target may show it.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use regatta_core::desired::Desired;
use regatta_core::mask::Mask;
use regatta_core::record::{Record, Revision};

use crate::Engine;

impl Engine<'_> {
    /// The revisions since the last that succeeded, as far as they may have secret values that
    /// `desired` lacks. Most plans load none.
    pub(crate) async fn with_former_secrets(
        &self,
        record: Option<&Record>,
        desired: &Desired,
    ) -> Vec<Desired> {
        let Some(record) = record else {
            return Vec::new();
        };
        let revisions = &record.revisions;
        let settled = revisions.iter().rposition(|it| it.outcome.is_success());
        let recent = &revisions[settled.unwrap_or(0)..];
        let is_rotating = may_rotate(record, desired, recent.len() > 1);
        let may_have_some = |revision: &&Revision| {
            let provenance = &revision.provenance;
            provenance.has_former_secrets
                || ((provenance.has_secrets || is_rotating)
                    && revision.inputs().1 != desired.contents())
        };
        let loads = (recent.iter().filter(may_have_some))
            .map(|revision| self.driver.load_revision(revision.number));
        // A revision whose contents were never stored wrote nothing either.
        join_all(loads).await.into_iter().flatten().collect()
    }
}

/// Whether a Secret is about to change or go. A run that did not end well may have done that already.
fn may_rotate(record: &Record, desired: &Desired, is_unsettled: bool) -> bool {
    let declared: HashMap<_, _> = (desired.objects.iter())
        .filter(|object| object.id.is_secret())
        .map(|object| (&object.id, object.digest()))
        .collect();
    (record.inventory.iter())
        .filter(|entry| entry.id.is_secret() && entry.role.is_object() && !entry.kept)
        .any(|entry| is_unsettled || entry.digest != declared.get(&entry.id).copied())
}

/// Has the new revision remember the former values that its objects still hold. Nothing else would
/// know them for secrets when they are removed at last.
pub(crate) fn handed_on(mut desired: Arc<Desired>, mask: &Mask) -> Arc<Desired> {
    let lingering = mask.lingering_in(&desired);
    if lingering.is_empty() {
        return desired;
    }
    let own = Arc::make_mut(&mut desired);
    own.secrets.extend(lingering);
    own.provenance.has_former_secrets = true;
    desired
}
