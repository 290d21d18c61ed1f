//! Tells which projects on a group of hosts something has happened to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regatta_core::object::{items, text};
use regatta_core::{Error, Result};
use tokio::time::sleep;

use crate::container::{self, PROJECT};
use crate::release::Release;
use crate::store::Store;

/// Two lists for each host. Over ssh, a stream of events would hold a login open for ever.
const POLL: Duration = Duration::from_millis(500);

/// For each app, what can be told of its containers and its record without inspecting them.
type Glance = BTreeMap<String, BTreeSet<String>>;

impl Release {
    /// Calls `stirred` with the name of an app, until a host is lost.
    pub async fn keep_watch(&self, stirred: impl Fn(&str)) -> Error {
        let mut before = Glance::new();
        loop {
            let now = match self.glance().await {
                Ok(now) => now,
                Err(error) => return error,
            };
            let apps: BTreeSet<_> = before.keys().chain(now.keys()).collect();
            for app in apps
                .into_iter()
                .filter(|&app| before.get(app) != now.get(app))
            {
                stirred(app);
            }
            before = now;
            sleep(POLL).await;
        }
    }

    async fn glance(&self) -> Result<Glance> {
        let mut glance = Glance::new();
        for host in &self.hosts {
            for listed in items(&container::list(&host.engine).await?) {
                // The status ends with the health, and begins with a time that keeps changing.
                let health = text(&listed["Status"])
                    .split_once('(')
                    .unwrap_or_default()
                    .1;
                let health = health.split(')').next().unwrap_or_default();
                let sign = format!("{} {} {health}", listed["Id"], listed["State"]);
                let app = text(&listed["Labels"][PROJECT]).to_owned();
                glance.entry(app).or_default().insert(sign);
            }
            for (app, name) in Store::names(host).await? {
                glance.entry(app).or_default().insert(name);
            }
        }
        Ok(glance)
    }
}
