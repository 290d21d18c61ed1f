//! Fetches the last lines of crashed containers, once for each cause.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::join_all;
use regatta_core::health::{LogSource, Outlook};
use regatta_core::object::ObjectId;
use regatta_core::wait::Sighting;
use tokio::time::timeout;

use crate::api::{Api, Request};
use crate::discovery::Resource;

/// Far more than are shown, so that a secret value that spans lines is whole when it is masked.
const LINES: &str = "200";
const MOST_BYTES: &str = "1048576";
/// The cause is worth showing without its lines, and must not wait long for them.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A cause that ends the wait gets no second chance.
const LAST_TIMEOUT: Duration = Duration::from_secs(5);
/// The kubelet answers with this, and success, when it has already removed the container.
const REMOVED: &str = "unable to retrieve container logs";

#[derive(Default)]
pub struct Logs {
    /// By object and cause: the container that was asked, and what it had printed.
    fetched: HashMap<(ObjectId, String), (LogSource, Vec<String>)>,
}

impl Logs {
    pub async fn attach(&mut self, api: &Api, mut sightings: Vec<Sighting>) -> Vec<Sighting> {
        let mut fetches = Vec::new();
        for sighting in &sightings {
            let is_last = sighting.verdict.outlook == Outlook::Hopeless;
            let limit = if is_last { LAST_TIMEOUT } else { TIMEOUT };
            for explanation in &sighting.explanations {
                let key = (sighting.id.clone(), explanation.cause.message.clone());
                let Some(source) = explanation.cause.logs.clone() else {
                    continue;
                };
                if self
                    .fetched
                    .get(&key)
                    .is_none_or(|(asked, lines)| lines.is_empty() && (is_last || *asked != source))
                {
                    fetches.push(async move {
                        let lines = timeout(limit, tail(api, &key.0.namespace, &source)).await;
                        let lines = lines.ok().flatten().unwrap_or_default();
                        (key, (source, lines))
                    });
                }
            }
        }
        self.fetched.extend(join_all(fetches).await);
        for sighting in &mut sightings {
            for explanation in &mut sighting.explanations {
                if let Some((_, lines)) = self
                    .fetched
                    .get(&(sighting.id.clone(), explanation.cause.message.clone()))
                {
                    explanation.logs.clone_from(lines);
                }
            }
        }
        sightings
    }
}

async fn tail(api: &Api, namespace: &str, source: &LogSource) -> Option<Vec<String>> {
    let request = Request::get(format!(
        "{}/log",
        Resource::built_in("v1", "Pod").path(namespace, &source.pod)
    ))
    .query("container", &source.container)
    .query("previous", source.previous.to_string())
    .query("tailLines", LINES)
    .query("limitBytes", MOST_BYTES)
    .accepting("*/*")
    .patience(Duration::ZERO);
    let reply = api.send(&request).await.ok()?;
    let text = String::from_utf8_lossy(&reply.body);
    (!text.starts_with(REMOVED)).then(|| text.lines().map(str::to_owned).collect())
}
