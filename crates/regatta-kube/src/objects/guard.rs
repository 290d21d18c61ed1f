//! Keeps steps away from what belongs to a release, unless they ask for it.

use regatta_core::object::{ObjectId, text};
use regatta_core::objects::Writer;
use regatta_core::{Error, Result};

use crate::observe::Live;
use crate::release::Release;
use crate::store::{self, Claims};

const ASK: &str = "if that is meant, set `changeReleases: true` in the step";

pub struct Guard<'a> {
    release: &'a Release,
    is_lifted: bool,
    claims: Claims,
}

impl<'a> Guard<'a> {
    pub fn new(release: &'a Release, writer: &Writer) -> Self {
        Self {
            release,
            is_lifted: writer.change_releases,
            claims: Claims::default(),
        }
    }

    pub async fn check(&self, id: &ObjectId, live: &Live) -> Result<()> {
        if self.is_lifted {
            return Ok(());
        }
        if id.is_secret() && text(&live.body["type"]).starts_with("regatta.dev/") {
            return Err(Error::new("it is part of a record that Regatta keeps").hint(ASK));
        }
        let Some(owner) = live.metadata.owner() else {
            return Ok(());
        };
        let hint = format!("change the app's source instead or, {ASK}");
        self.claims
            .check(self.release.api(), &owner, id, &hint)
            .await
    }

    /// A namespace takes the records in it along.
    pub async fn check_deletion(&self, id: &ObjectId, live: &Live) -> Result<()> {
        self.check(id, live).await?;
        if self.is_lifted || !id.is_namespace() {
            return Ok(());
        }
        match store::apps_in(self.release.api(), &id.name).await?.first() {
            Some(app) => Err(Error::new(format!("the release {app} lives in it"))
                .hint(format!("destroy the release first or, {ASK}"))),
            None => Ok(()),
        }
    }
}
