//! The web server: the page, the API behind it, the webhook, metrics and health.

mod api;
mod events;
mod guard;
mod keys;
mod metrics;
mod page;
mod refusal;
mod session;
#[cfg(test)]
mod tests;
mod webhook;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{get, post};
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use regatta_core::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::compression::predicate::SizeAbove;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::timeout::RequestBodyTimeoutLayer;

pub use self::keys::Keys;
use crate::board::Board;
use crate::desk::Desk;

/// Of a request to the API. The webhook has its own limit.
const LONGEST_BODY: usize = 16 * 1024;
/// How long a client may stall in the middle of a request, or idle between two.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a request may go on once the server stops.
const GRACE: Duration = Duration::from_secs(2);

/// What every handler can reach.
#[derive(Clone)]
struct Site {
    desk: Desk,
    keys: Arc<Keys>,
    stop: CancellationToken,
}

impl Site {
    fn board(&self) -> Arc<Board> {
        self.desk.board.borrow().clone()
    }
}

/// Answers requests until `stop`.
pub async fn serve(
    mut listener: TcpListener,
    desk: Desk,
    keys: Keys,
    stop: CancellationToken,
) -> Result<()> {
    let router = router(Site {
        desk,
        keys: Arc::new(keys),
        stop: stop.clone(),
    });
    let connections = TaskTracker::new();
    // `axum::serve` would wait for ever for a client's headers, and for its last answer at a stop.
    while let Some((stream, _)) = (stop.run_until_cancelled(Listener::accept(&mut listener))).await
    {
        connections.spawn(converse(stream, router.clone(), stop.clone()));
    }
    connections.close();
    connections.wait().await;
    Ok(())
}

async fn converse(stream: TcpStream, router: Router, stop: CancellationToken) {
    // Without it an event only comes later.
    _ = stream.set_nodelay(true);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    match stop.run_until_cancelled(connection.as_mut()).await {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::debug!(%error, "a connection broke"),
        None => {
            connection.as_mut().graceful_shutdown();
            _ = tokio::time::timeout(GRACE, connection).await;
        }
    }
}

fn router(site: Site) -> Router {
    // A route that is added here needs a token, and the right to act unless it is a GET.
    let guarded = Router::new()
        .route("/api/board", get(api::board))
        .route("/api/events", get(events::stream))
        .route("/api/release", get(api::release))
        .route("/api/history", get(api::history))
        .route("/api/rollback-preview", get(api::rollback_preview))
        .route("/api/refresh", post(api::refresh))
        .route("/api/actions/{action}", post(api::act))
        .route("/api/access", get(session::access))
        .route("/metrics", get(metrics::scrape))
        .route_layer(from_fn_with_state(site.clone(), guard::admit));
    let for_own_page = guarded
        .route(
            "/api/session",
            post(session::sign_in).delete(session::sign_out),
        )
        .route("/assets/{name}", get(page::asset))
        .route_layer(from_fn(guard::refuse_other_sites));

    // Unlike the default, this compresses events too. The encoder flushes when the stream waits.
    let compression = CompressionLayer::new()
        .quality(CompressionLevel::Fastest)
        .compress_when(SizeAbove::new(1024));
    for_own_page
        .route("/", get(page::document))
        .route("/webhook", post(webhook::receive))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .layer(DefaultBodyLimit::max(LONGEST_BODY))
        .layer(RequestBodyTimeoutLayer::new(PATIENCE))
        .layer(map_response(guard::confine))
        .layer(compression)
        .with_state(site)
}

async fn readiness(State(site): State<Site>) -> (StatusCode, &'static str) {
    if site.board().is_ready {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    }
}
