//! Server-sent events: the board once, and then only its parts that changed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use regatta_core::Result;
use regatta_core::plan::Address;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Site;
use super::api::to_json;
use super::guard::Visitor;
use crate::board::{App, Board, Counters, Source, Target};

/// Boards that come sooner than this after an event are sent as one change.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
/// The time is sent after this much silence, so that the page can tell calm from a dead line.
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// A key that is left out has not changed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    project: String,
    is_ready: bool,
    source: Source,
    counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    targets: Option<Arc<Vec<Target>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leftovers: Option<Arc<Vec<Address>>>,
    /// Those that are new or have changed.
    apps: Vec<Arc<App>>,
    /// Of all apps, in order.
    names: Vec<String>,
}

impl Change {
    fn between(old: &Board, new: &Board) -> Self {
        fn if_other<T>(old: &Arc<T>, new: &Arc<T>) -> Option<Arc<T>> {
            (!Arc::ptr_eq(old, new)).then(|| new.clone())
        }
        let known: HashSet<_> = old.apps.iter().map(Arc::as_ptr).collect();
        let changed = (new.apps.iter()).filter(|app| !known.contains(&Arc::as_ptr(app)));
        Self {
            project: new.project.clone(),
            is_ready: new.is_ready,
            source: new.source.clone(),
            counters: new.counters.clone(),
            targets: if_other(&old.targets, &new.targets),
            leftovers: if_other(&old.leftovers, &new.leftovers),
            apps: changed.cloned().collect(),
            names: new.apps.iter().map(|app| app.name.clone()).collect(),
        }
    }
}

/// One client. A slow one skips boards, so nothing queues up for it.
struct Follower {
    boards: watch::Receiver<Arc<Board>>,
    sent: Option<Arc<Board>>,
}

impl Follower {
    /// `None` once there will be no more boards.
    async fn next(&mut self) -> Option<Result<Event>> {
        if self.sent.is_some() {
            sleep(SHORTEST_GAP).await;
            match timeout(LONGEST_GAP, self.boards.changed()).await {
                Ok(changed) => changed.ok()?,
                Err(_) => return Some(clock().await),
            }
        }
        let new = self.boards.borrow_and_update().clone();
        Some(match self.sent.replace(new.clone()) {
            None => event("board", new).await,
            Some(old) => event("change", Change::between(&old, &new)).await,
        })
    }
}

async fn event(name: &str, data: impl Serialize + Send + 'static) -> Result<Event> {
    Ok(Event::default().event(name).data(to_json(data).await?))
}

/// Countdowns go by this, and not by the browser's clock.
async fn clock() -> Result<Event> {
    event("time", Timestamp::now()).await
}

pub(super) async fn stream(
    State(site): State<Site>,
    Extension(visitor): Extension<Visitor>,
) -> impl IntoResponse {
    let follower = Follower {
        boards: site.desk.board,
        sent: None,
    };
    let boards = stream::unfold(follower, async |mut follower| {
        Some((follower.next().await?, follower))
    });
    let is_welcome = move || (visitor.session_ends).is_none_or(|ends| Timestamp::now() < ends);
    let events = stream::once(clock())
        .chain(boards)
        .take_while(move |_| std::future::ready(is_welcome()))
        .take_until(site.stop.cancelled_owned());
    // nginx would hold events back.
    ([("x-accel-buffering", "no")], Sse::new(events))
}
