//! Connections to one API server: TCP, a proxy if there is one, TLS, and HTTP/2.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, Uri, Version};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube_client::Config;
use regatta_core::error::root_cause;
use regatta_core::{Error, Result};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An API server takes 100 streams on a connection and makes further ones wait. A watch never
/// gives its stream back, so further ones get another connection.
const STREAMS_PER_CONNECTION: usize = 100;
const PING_INTERVAL: Duration = Duration::from_secs(10);
const WINDOW: u32 = 4 << 20;

type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;
type Connector = HttpsConnector<Dialer>;

pub struct Transport {
    connector: Connector,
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
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if let Some(name) = &config.tls_server_name {
            let name = ServerName::try_from(name.clone())
                .map_err(|_| Error::new(format!("the tls-server-name `{name}` is no host name")))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = builder
            .enable_all_versions()
            .wrap_connector(dialer(config)?);
        Ok(Self {
            connector,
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
            .map_err(|error| root_cause(&error))?;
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

/// `proxy_url` is the context's `proxy-url`, or else `HTTPS_PROXY` unless `NO_PROXY` excepts the host.
fn dialer(config: &Config) -> Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(url) = &config.proxy_url else {
        return Ok(Dialer::new(tcp.map_err(BoxError::from)));
    };
    let proxy = Matcher::builder()
        .all(url.to_string())
        .build_lossy()
        .intercept(&config.cluster_url);
    match proxy
        .as_ref()
        .map(|proxy| (proxy, proxy.uri().scheme_str()))
    {
        Some((proxy, Some("http"))) => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(authorization) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(authorization.clone());
            }
            Ok(Dialer::new(tunnel.map_err(BoxError::from)))
        }
        Some((proxy, Some("socks5" | "socks5h"))) => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            Ok(Dialer::new(socks.map_err(BoxError::from)))
        }
        _ => Err(
            Error::new("the proxy for this cluster is neither http:// nor socks5://")
                .hint("correct proxy-url in the kubeconfig, or HTTPS_PROXY"),
        ),
    }
}
