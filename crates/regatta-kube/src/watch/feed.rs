//! Follows one collection: a list, then a watch that is resumed or begun anew as needed.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use regatta_core::object::text;
use regatta_core::path::FieldPath;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::{Api, Exchange, Failure, Request, Status};
use crate::discovery::Resource;

/// The server ends a watch after this long. One that goes on past `DEADLINE` has gone silent.
const WATCH_SECONDS: &str = "20";
const DEADLINE: Duration = Duration::from_secs(25);
const EAGER_LISTS: u32 = 300;
const RETRY: Duration = Duration::from_millis(200);

pub enum Update {
    /// The whole collection.
    Listed(Vec<Value>),
    Changed(Value),
    Deleted(Value),
}

enum State {
    Listing,
    Opening,
    Watching {
        exchange: Exchange,
        deadline: Instant,
        unread: Vec<u8>,
    },
    Ended,
}

struct Feed<'a> {
    api: &'a Api,
    resource: Arc<Resource>,
    request: Request,
    version: String,
    state: State,
    /// Lists in a row that found the kind missing or not ready.
    lists: u32,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Value,
}

/// Ends after the first error that does not pass.
pub fn follow(
    api: &Api,
    resource: Arc<Resource>,
    request: Request,
) -> BoxStream<'_, Result<Update, Failure>> {
    let feed = Feed {
        api,
        resource,
        request,
        version: String::new(),
        state: State::Listing,
        lists: 0,
    };
    stream::unfold(feed, |mut feed| async move {
        loop {
            match feed.step().await {
                Ok(None) if matches!(feed.state, State::Ended) => return None,
                Ok(None) => {}
                Ok(Some(update)) => return Some((Ok(update), feed)),
                Err(failure) => return Some((Err(failure), feed)),
            }
        }
    })
    .boxed()
}

impl Feed<'_> {
    async fn step(&mut self) -> Result<Option<Update>, Failure> {
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Listing => self.list().await,
            State::Opening => self.open().await.map(|()| None),
            State::Watching {
                exchange,
                deadline,
                unread,
            } => Ok(self.read(exchange, deadline, unread).await),
            State::Ended => Ok(None),
        }
    }

    async fn list(&mut self) -> Result<Option<Update>, Failure> {
        // A definition that is being written comes soon, and one that was deleted never does.
        if !self.version.is_empty() || self.lists > 0 {
            sleep(if self.lists < EAGER_LISTS {
                RETRY
            } else {
                25 * RETRY
            })
            .await;
        }
        self.lists += 1;
        let items = match self.api.list(&self.request).await {
            Ok(listing) => {
                (self.version, self.state) = (listing.resource_version, State::Opening);
                self.lists = 0;
                listing.items
            }
            // The kind's definition is still to be written.
            Err(failure) if failure.is(404) => {
                self.state = State::Listing;
                Vec::new()
            }
            Err(failure) if self.outwaits(&failure) => {
                self.state = State::Listing;
                return Ok(None);
            }
            Err(failure) => return Err(failure),
        };
        Ok(Some(Update::Listed(
            items.into_iter().map(|item| self.trim(item)).collect(),
        )))
    }

    async fn open(&mut self) -> Result<(), Failure> {
        let request = (self.request.clone().urgent())
            .query("watch", "true")
            .query("resourceVersion", &self.version)
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", WATCH_SECONDS);
        let deadline = Instant::now() + DEADLINE;
        self.state = match timeout_at(deadline, self.api.open(&request)).await {
            Ok(Ok(exchange)) => State::Watching {
                exchange,
                deadline,
                unread: Vec::new(),
            },
            Ok(Err(failure)) if self.outwaits(&failure) => State::Listing,
            Ok(Err(failure)) if !failure.is(410) && !failure.is(404) => return Err(failure),
            _ => State::Listing,
        };
        Ok(())
    }

    /// One kind that cannot be listed yet is no outage of the cluster.
    fn outwaits(&self, failure: &Failure) -> bool {
        self.request.is_optional && failure.status().is_some_and(Status::is_cache_starting)
    }

    async fn read(
        &mut self,
        mut exchange: Exchange,
        deadline: Instant,
        mut unread: Vec<u8>,
    ) -> Option<Update> {
        let mut searched = 0;
        let line = loop {
            if let Some(end) = unread[searched..].iter().position(|&byte| byte == b'\n') {
                break unread.drain(..=searched + end).collect::<Vec<u8>>();
            }
            searched = unread.len();
            match timeout_at(deadline, exchange.response.body_mut().frame()).await {
                Ok(Some(Ok(frame))) => unread.extend(frame.into_data().unwrap_or_default()),
                Ok(None) => {
                    // A proxy that ends every watch at once must not be asked in a tight loop.
                    if deadline.duration_since(Instant::now()) + RETRY > DEADLINE {
                        sleep(RETRY).await;
                    }
                    self.state = State::Opening;
                    return None;
                }
                Ok(Some(Err(_))) | Err(_) => {
                    self.state = State::Listing;
                    return None;
                }
            }
        };
        // An error event says that the version to resume from is too old.
        let Some(Event { r#type, object }) = serde_json::from_slice(&line)
            .ok()
            .filter(|event: &Event| event.r#type != "ERROR")
        else {
            self.state = State::Listing;
            return None;
        };
        text(&object["metadata"]["resourceVersion"]).clone_into(&mut self.version);
        self.state = State::Watching {
            exchange,
            deadline,
            unread,
        };
        match r#type.as_str() {
            "ADDED" | "MODIFIED" => Some(Update::Changed(self.trim(object))),
            "DELETED" => Some(Update::Deleted(self.trim(object))),
            _ => None,
        }
    }

    /// Drops the bulk that says nothing about health, and adds the kind, which lists leave out.
    fn trim(&self, mut object: Value) -> Value {
        if let Some(Value::Array(entries)) =
            FieldPath::of(&["metadata", "managedFields"]).get_mut(&mut object)
        {
            entries
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|entry| drop(entry.remove("fieldsV1")));
        }
        FieldPath::of(&["apiVersion"]).set(&mut object, self.resource.api_version.as_str().into());
        FieldPath::of(&["kind"]).set(&mut object, self.resource.kind.as_str().into());
        object
    }
}
