//! Finds the namespace in which a release lives, and tells when a forgotten `-n` would start another.

use std::collections::BTreeSet;

use regatta_core::names::dns_label;
use regatta_core::object::Object;
use regatta_core::record::Record;
use regatta_core::{Error, Result};

use super::Cluster;
use crate::store;

/// The namespace of a release's record, and of its objects that name none.
pub struct Home {
    pub namespace: String,
    pub(crate) by_hand: bool,
}

impl Home {
    /// The same namespace, as one that nobody named.
    #[must_use]
    pub fn implied(self) -> Self {
        Self {
            by_hand: false,
            ..self
        }
    }
}

/// Why a release is looked for. It decides what a forgotten `-n` may be taken to mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// To apply a source, which starts a release if there is none.
    Apply,
    Read,
    Change,
}

impl Cluster {
    /// `given`, else the one namespace that `objects` name.
    pub fn home(&self, given: Option<&str>, objects: &[Object]) -> Result<Option<Home>> {
        if let Some(namespace) = given {
            return Ok(Some(Home {
                namespace: namespace.to_owned(),
                by_hand: true,
            }));
        }
        let Some(namespace) = self.scopes(objects).sole_namespace(objects)? else {
            return Ok(None);
        };
        dns_label(&namespace).map_err(|hint| {
            Error::new(format!("`{namespace}` cannot be a namespace")).hint(hint)
        })?;
        Ok(Some(Home {
            namespace,
            by_hand: false,
        }))
    }

    /// Refuses to start a release where its objects point, if it was placed elsewhere by hand.
    pub async fn check_is_not_elsewhere(&self, app: &str, home: &Home) -> Result<()> {
        if home.by_hand || self.record(app, &home.namespace).await?.is_some() {
            return Ok(());
        }
        for namespace in self.namespaces_with_record(app).await? {
            let record = self.record(app, &namespace).await?;
            if record.is_some_and(|record| record.placed_by_hand && record.current().is_some()) {
                let here = &home.namespace;
                return Err(Error::usage(format!(
                    "the release {app} lives in namespace {namespace}, not in {here}"
                ))
                .hint(format!(
                    "pass -n {namespace}, or -n {here} to start another"
                )));
            }
        }
        Ok(())
    }

    /// The home of a release for which nothing names a namespace: the context's, unless the app
    /// has no record there and has one elsewhere.
    pub async fn find_home(&self, app: &str, opening: Opening) -> Result<Home> {
        let home = |namespace: &str| Home {
            namespace: namespace.to_owned(),
            by_hand: false,
        };

        let default = self.default_namespace();
        if self.record(app, default).await?.is_some() {
            return Ok(home(default));
        }
        let mut elsewhere = Vec::new();
        for namespace in self.namespaces_with_record(app).await? {
            let record = self.record(app, &namespace).await?;
            // What is left of a destroyed release does not stand in the way of a new one.
            let counts = |record: &Record| opening != Opening::Apply || record.current().is_some();
            elsewhere.extend(
                record
                    .filter(counts)
                    .map(|record| (namespace, record.placed_by_hand)),
            );
        }
        match (&elsewhere[..], opening) {
            ([], _) => Ok(home(default)),
            ([(only, _)], Opening::Read) | ([(only, false)], Opening::Change) => Ok(home(only)),
            ([(first, _), ..], _) => {
                let list: Vec<&str> = elsewhere
                    .iter()
                    .map(|(namespace, _)| namespace.as_str())
                    .collect();
                // Following a hint must not destroy a namesake.
                let first = if list.len() > 1 {
                    "with the one that you mean"
                } else {
                    first
                };
                let second = if opening == Opening::Apply {
                    format!(", or -n {default} to start another")
                } else {
                    String::new()
                };
                Err(Error::usage(format!(
                    "the release {app} lives in namespace {}, not in {default}",
                    list.join(" and in ")
                ))
                .hint(format!("pass -n {first}{second}")))
            }
        }
    }

    async fn namespaces_with_record(&self, app: &str) -> Result<Vec<String>> {
        let Some(shared) = self.shared() else {
            return store::namespaces_with_record(&self.api, app).await;
        };
        let Some(all) = shared.namesakes(&self.api, app).await? else {
            return store::namespaces_with_record(&self.api, app).await;
        };
        let owners = all.keys().filter(|owner| owner.app == app);
        let namespaces: BTreeSet<_> = owners.map(|owner| owner.namespace.clone()).collect();
        Ok(Vec::from_iter(namespaces))
    }
}
