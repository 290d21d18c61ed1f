//! Starts the server's parts, and ends them together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use regatta_core::{Error, Result};
use regatta_engine::CancellationToken;
use regatta_fleet::Settings;
use regatta_source::bounds::{self, Bounds};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::LocalSet;

use crate::desk::Desk;
use crate::notify::Notifier;
use crate::origin::{Follow, Origin};
use crate::reconcile::Reconciler;
use crate::web::{self, Keys};

/// Requests that wait for the loop. More make their senders wait.
const QUEUE: usize = 64;

pub struct Options {
    /// A folder, a file, or the address of a repository.
    pub location: String,
    pub follow: Follow,
    pub subfolder: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub listen: SocketAddr,
    /// How often the source is looked at, and the longest wait before a failure is tried again.
    pub interval: Duration,
    /// Globs of the environment variables that the source may read.
    pub allowed_variables: Vec<String>,
    /// Where replicas keep their Leases, on the cluster of the current context.
    pub replicas_namespace: Option<String>,
    /// The one target to serve, which is the cluster of the current context.
    pub only_target: Option<String>,
    pub notify_url: Option<String>,
    /// For locks and the history.
    pub actor: String,
    pub settings: Settings,
}

/// Serves until `stop`, and then lets each rollout close its records.
pub async fn run(options: Options, stop: CancellationToken) -> Result<()> {
    let Options {
        location,
        follow,
        subfolder,
        state_dir,
        listen,
        ..
    } = &options;
    let origin = Origin::new(location, follow.clone(), subfolder.as_deref(), state_dir)?;
    bounds::confine(Bounds {
        root: origin.root().to_owned(),
        variables: options.allowed_variables.clone(),
    })?;
    let notifier = Notifier::new(options.notify_url.as_deref())?;
    let keys = Keys::obtain(state_dir)?;
    let cannot_listen = |error| {
        Error::new(format!("cannot listen on {listen}: {error}"))
            .hint("pick another address with --listen")
    };
    let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    tracing::info!(
        url = format!("http://{address}"),
        source = origin.location(),
        "listening"
    );

    let ((publisher, board), (requests, inbox)) =
        (watch::channel(Arc::default()), mpsc::channel(QUEUE));
    let ended = stop.child_token();
    let reconciling = async {
        let _ends_the_web_server = ended.clone().drop_guard();
        Reconciler::new(options, publisher, notifier, ended.clone())
            .run(origin, inbox)
            .await
    };
    let answering = async {
        let _ends_the_loop = ended.clone().drop_guard();
        web::serve(listener, Desk { board, requests }, keys, ended.clone()).await
    };
    let (reconciled, answered) = LocalSet::new()
        .run_until(Box::pin(join(reconciling, answering)))
        .await;
    reconciled.and(answered)
}
