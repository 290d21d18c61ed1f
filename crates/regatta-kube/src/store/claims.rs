//! Tells whether a release still answers for an object that has its marks.
//!
//! Marks can outlive a release, or be copied by a controller, so the owner's record decides.

use std::collections::HashSet;
use std::sync::Arc;

use regatta_core::object::ObjectId;
use regatta_core::{Error, Result};

use crate::api::Api;
use crate::marks::Owner;
use crate::memo::Memo;
use crate::store;

/// Reads each record once, however many objects name it. `None` stands for one that cannot be read,
/// which is taken to claim all that have its marks.
#[derive(Default)]
pub struct Claims(Memo<Owner, Option<Arc<HashSet<ObjectId>>>>);

impl Claims {
    /// Fails, with `hint`, unless `owner` has let go of the object.
    pub async fn check(&self, api: &Api, owner: &Owner, id: &ObjectId, hint: &str) -> Result<()> {
        let read = async {
            Ok(store::read(api, owner).await.ok().map(|stored| {
                let inventory = stored.into_iter().flat_map(|it| it.record.inventory);
                Arc::new(inventory.filter(|it| !it.kept).map(|it| it.id).collect())
            }))
        };
        let claimed = self.0.get(owner.clone(), read).await?;
        if claimed.is_some_and(|ids| !ids.contains(id)) {
            return Ok(());
        }
        let Owner { app, namespace } = owner;
        let message = format!("it belongs to the release {app} in namespace {namespace}");
        Err(Error::new(message).hint(hint))
    }
}
