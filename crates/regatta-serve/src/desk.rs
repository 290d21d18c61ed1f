//! How the web server reaches the loop that keeps the fleet in step.

use std::sync::Arc;

use regatta_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};

use crate::board::Board;

#[derive(Clone)]
pub struct Desk {
    pub board: watch::Receiver<Arc<Board>>,
    pub(crate) requests: mpsc::Sender<(Request, Reply)>,
}

pub(crate) type Reply = oneshot::Sender<Result<Value>>;

pub enum Request {
    /// Look for a new commit now.
    Refresh,
    /// One release as `regatta status -o json` has it, with `graph` (each object, and the objects
    /// that it comes `after`), `changes` (what an apply would do now) and `revisions`.
    Release { app: String, target: String },
    /// One app's releases with their revisions, as `regatta history -o json` has them.
    History { app: String },
    /// What a rollback would change, as `regatta rollback --dry-run -o json` has it.
    RollbackPreview(Pick),
    /// `by` goes into the records.
    Act {
        action: Action,
        pick: Pick,
        by: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Approve,
    Pause,
    Resume,
    /// Needs an app. The answer comes once it has begun.
    Rollback,
}

/// As the flags of the same names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pick {
    pub app: Option<String>,
    pub target: Option<String>,
    pub wave: Option<String>,
    /// For an approval, the one that was shown, which it needs. For a rollback, the one to go to.
    pub version: Option<String>,
    pub reason: String,
}

impl Desk {
    pub async fn ask(&self, request: Request) -> Result<Value> {
        let (reply, answer) = oneshot::channel();
        let stopped = || Error::new("the server is stopping");
        let sent = self.requests.send((request, reply)).await;
        sent.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}
