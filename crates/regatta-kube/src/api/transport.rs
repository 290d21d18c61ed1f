//! Connections to one API server: TCP, a proxy if there is one, TLS, and HTTP/2.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube_client::Config;
use regatta_core::error::root_cause;
use regatta_core::{Error, Result};
use rustls::pki_types::ServerName;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::proxy::{Dialer, Route};

/// An API server takes 100 streams on a connection and makes further ones wait. A watch never
/// gives its stream back, so further ones get another connection.
const STREAMS_PER_CONNECTION: usize = 100;
const PING_INTERVAL: Duration = Duration::from_secs(10);
const WINDOW: u32 = 4 << 20;

type Connector = HttpsConnector<Dialer>;

pub struct Transport {
    connector: Connector,
    /// The proxy's host and port.
    proxy: Option<String>,
    lanes: Mutex<Vec<Lane>>,
    speaks_http2: AtomicBool,
}

#[derive(Clone)]
struct Lane {
    client: Client<Connector, Full<Bytes>>,
    streams: Arc<Semaphore>,
}

/// A response, which holds its place on the connection until it is dropped.
pub struct Exchange {
    pub response: Response<Incoming>,
    _stream: Option<OwnedSemaphorePermit>,
}

impl Transport {
    pub fn new(config: &Config, tls: rustls::ClientConfig) -> Result<Self> {
        let Route { dialer, proxy } = Route::to(config, &tls)?;
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if let Some(name) = &config.tls_server_name {
            let name = ServerName::try_from(name.clone())
                .map_err(|_| Error::new(format!("the tls-server-name `{name}` is no host name")))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = builder.enable_all_versions().wrap_connector(dialer);
        Ok(Self {
            connector,
            proxy,
            lanes: Mutex::default(),
            speaks_http2: AtomicBool::new(false),
        })
    }

    /// Fails with the reason in a few words.
    pub async fn send(&self, request: http::Request<Full<Bytes>>) -> Result<Exchange, String> {
        let (lane, stream) = self.free_lane();
        let response = lane
            .client
            .request(request)
            .await
            .map_err(|error| match &self.proxy {
                Some(proxy) => format!("{}, through the proxy {proxy}", root_cause(&error)),
                None => root_cause(&error),
            })?;
        self.speaks_http2
            .store(response.version() == Version::HTTP_2, Ordering::Relaxed);
        Ok(Exchange {
            response,
            _stream: stream,
        })
    }

    fn free_lane(&self) -> (Lane, Option<OwnedSemaphorePermit>) {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let enter = |lane: &Lane| Arc::clone(&lane.streams).try_acquire_owned().ok();
        if let Some((lane, stream)) = lanes.iter().find_map(|lane| Some((lane, enter(lane)?))) {
            return (lane.clone(), Some(stream));
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            // Until the protocol is known, each request in flight opens a connection of its own.
            .http2_only(self.speaks_http2.load(Ordering::Relaxed))
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_INTERVAL)
            .http2_initial_stream_window_size(WINDOW)
            .http2_initial_connection_window_size(4 * WINDOW)
            .build(self.connector.clone());
        let lane = Lane {
            client,
            streams: Arc::new(Semaphore::new(STREAMS_PER_CONNECTION)),
        };
        lanes.push(lane.clone());
        (lane.clone(), enter(&lane))
    }
}
