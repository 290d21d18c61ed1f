//! Sends requests to one API server, and sees them through passing failures.

mod credentials;
mod failure;
mod plugin;
mod proxy;
mod request;
mod session;
mod throttle;
mod tls;
mod transport;

use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, DATE, RETRY_AFTER, USER_AGENT, WARNING,
};
use http::{HeaderMap, HeaderName, Method};
use http_body_util::{BodyExt, Full};
use jiff::{SignedDuration, Timestamp};
use regatta_core::error::root_cause;
use regatta_core::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

pub use self::credentials::Login;
pub use self::failure::{Failure, Status};
pub use self::plugin::Plugins;
pub use self::proxy::is_reached_directly;
pub use self::request::Request;
use self::session::{Occasion, Session};
pub use self::throttle::MOST_IN_FLIGHT;
use self::throttle::Throttle;
pub use self::transport::Exchange;

/// The server gives up on a request after 60 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A plan does not wait long for a webhook, an API service or a server that errs.
const TRIAL_PATIENCE: Duration = Duration::from_secs(3);
/// A server may close a new connection under a request: after a 401 to another, or if a busy machine
/// is slow to greet it.
const DROPPED_RETRIES: u32 = 3;
/// A server that says 429 is working, so it gets more time than one that fails.
const THROTTLED_PATIENCE: Duration = Duration::from_mins(2);
/// The default of etcd's `--max-request-bytes`.
const LARGEST_OBJECT: usize = 1536 << 10;
const PAGE: &str = "2000";

pub struct Api {
    login: Login,
    server: String,
    session: RwLock<Arc<Session>>,
    renewing: tokio::sync::Mutex<()>,
    throttle: Throttle,
    /// A server that never answered is down. One that did may be restarting.
    has_answered: AtomicBool,
    /// How far the server's clock is ahead of ours, in seconds.
    skew: AtomicI64,
}

pub struct Reply {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where a watch continues.
    pub resource_version: String,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(|error| {
            // The parser's own message may quote a secret value.
            let error = Error::new(format!(
                "cannot read the server's answer, at byte {}",
                error.column()
            ));
            error
                .hint("check that the context points at a Kubernetes API server")
                .into()
        })
    }
}

impl Api {
    pub async fn new(login: Login) -> Result<Self> {
        let server = login.config.cluster_url.to_string();
        let session = Session::open(&login, login.obtain(None).await?)?;
        Ok(Self {
            server: server.trim_end_matches('/').to_owned(),
            session: RwLock::new(Arc::new(session)),
            renewing: tokio::sync::Mutex::default(),
            throttle: Throttle::default(),
            has_answered: AtomicBool::new(false),
            skew: AtomicI64::new(0),
            login,
        })
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// The server's time, to the second.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + SignedDuration::from_secs(self.skew.load(Ordering::Relaxed))
    }

    pub async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let read = async |exchange| self.read(exchange).await;
        let mut reply = self.persist(request, read).await?;
        // A dry run never reaches etcd, whose limit may also have been raised.
        if request.is_dry_run() && reply.body.len() > LARGEST_OBJECT {
            let warning = "it is over 1.5 MiB, which is all that most clusters can store";
            reply.warnings.push(warning.to_owned());
        }
        Ok(reply)
    }

    /// Like [`Self::send`], for a body that keeps coming.
    pub async fn open(&self, request: &Request) -> Result<Exchange, Failure> {
        self.persist(request, async |exchange| Ok(exchange)).await
    }

    /// `None` if there is no such object.
    pub async fn find(&self, path: String) -> Result<Option<Reply>, Failure> {
        match self.send(&Request::get(path)).await {
            Err(failure) if failure.is(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// All pages of a list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Listing<T>, Failure> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: Position,
            items: Option<Vec<T>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Position {
            r#continue: String,
            resource_version: String,
        }

        let first = request.clone().query("limit", PAGE);
        let (mut next, mut items, mut restarts) = (first.clone(), Vec::new(), 0);
        loop {
            let page: Page<T> = match self.send(&next).await {
                // The snapshot that the pages come from has expired.
                Err(failure) if failure.is(410) && restarts < 3 => {
                    (next, items, restarts) = (first.clone(), Vec::new(), restarts + 1);
                    continue;
                }
                reply => reply?.json()?,
            };
            items.extend(page.items.unwrap_or_default());
            if page.metadata.r#continue.is_empty() {
                return Ok(Listing {
                    items,
                    resource_version: page.metadata.resource_version,
                });
            }
            next = first.clone().query("continue", page.metadata.r#continue);
        }
    }

    async fn persist<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        request: &Request,
        take: impl Fn(Exchange) -> F,
    ) -> Result<T, Failure> {
        let (mut first_failure, mut dropped) = (None, 0);
        let mut pause = Duration::from_millis(50);
        let mut may_renew = self.login.can_be_renewed();
        loop {
            let turn = if request.urgent {
                None
            } else {
                Some(self.throttle.turn().await)
            };
            let session = self.session().await?;
            let limit = if self.has_answered() {
                ANSWER_TIMEOUT
            } else {
                FIRST_ANSWER_TIMEOUT
            };
            let silent_at = Instant::now() + limit * 9 / 10;
            let attempt = async { take(self.attempt(&session, request).await?).await };
            let silence = |_| self.unanswered(format!("no answer in {} s", limit.as_secs()));
            let failure = match timeout(limit, attempt).await.map_err(silence).flatten() {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            drop(turn);

            let patience = match &failure {
                Failure::Refused(_) if failure.is(401) && may_renew => {
                    may_renew = false;
                    Box::pin(self.renew(&session, Occasion::Refused)).await?;
                    continue;
                }
                Failure::Refused(status) => patience(request, status),
                Failure::Unanswered { .. } if self.has_answered() => request.patience,
                Failure::Unanswered { .. }
                    if Instant::now() < silent_at && dropped < DROPPED_RETRIES =>
                {
                    dropped += 1;
                    FIRST_ANSWER_TIMEOUT
                }
                Failure::Unanswered { .. } | Failure::Local(_) => Duration::ZERO,
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() + pause > patience {
                return Err(failure);
            }
            let asked_for = failure.status().map_or(0, |status| status.retry_after);
            sleep(pause.max(Duration::from_secs(asked_for.into()).min(patience))).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn attempt(&self, session: &Session, request: &Request) -> Result<Exchange, Failure> {
        let mut builder = http::Request::builder()
            .method(&request.method)
            .uri(format!("{}{}", self.server, request.path_and_query()))
            .header(USER_AGENT, concat!("regatta/", env!("CARGO_PKG_VERSION")))
            .header(ACCEPT, request.accept);
        if request.method == Method::GET
            && !request.urgent
            && !self.login.config.disable_compression
        {
            builder = builder.header(ACCEPT_ENCODING, "gzip");
        }
        if let Some((content_type, _)) = request.content {
            builder = builder.header(CONTENT_TYPE, content_type);
        }
        for (name, value) in &session.credentials.headers {
            builder = builder.header(name, value);
        }
        let body = request
            .content
            .as_ref()
            .map(|(_, body)| body.clone())
            .unwrap_or_default();
        let built = builder.body(Full::new(body)).map_err(|error| {
            Error::new(format!("cannot make a request to {}: {error}", self.server))
        })?;

        let exchange = session
            .transport
            .send(built)
            .await
            .map_err(|reason| self.unanswered(reason))?;
        let (status, headers) = (exchange.response.status(), exchange.response.headers());
        self.has_answered.store(true, Ordering::Relaxed);
        if let Some(skew) = header(headers, &DATE).and_then(|date| skew(date, Timestamp::now())) {
            self.skew.store(skew, Ordering::Relaxed);
        }
        if status.is_success() {
            self.throttle.succeeded();
            return Ok(exchange);
        }
        let retry_after = header(headers, &RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        let mut status = Status::read(status, &self.read(exchange).await?.body);
        status.advice = self.login.advice(status.code);
        // A cache that starts is no sign of load, and is mostly ready sooner than the server says.
        if status.may_pass(request) && !status.is_cache_starting() {
            status.retry_after = retry_after.unwrap_or(u16::from(status.code == 429)).min(60);
            if status.code == 429 {
                self.throttle
                    .slow_down(Duration::from_secs(status.retry_after.into()));
            }
        }
        Err(Failure::Refused(status))
    }

    async fn read(&self, mut exchange: Exchange) -> Result<Reply, Failure> {
        let collected = exchange.response.body_mut().collect().await;
        let mut body = collected
            .map_err(|error| self.unanswered(root_cause(&error)))?
            .to_bytes();
        let headers = exchange.response.headers();
        if header(headers, &CONTENT_ENCODING) == Some("gzip") {
            let mut plain = Vec::new();
            let unpacked = flate2::bufread::GzDecoder::new(&body[..]).read_to_end(&mut plain);
            unpacked.map_err(|error| self.unanswered(error.to_string()))?;
            body = plain.into();
        }
        // A warning reads `299 - "text"`.
        let warnings = headers.get_all(WARNING).iter().filter_map(|warning| {
            serde_json::from_slice(warning.as_bytes().splitn(3, |&byte| byte == b' ').nth(2)?).ok()
        });
        Ok(Reply {
            body,
            warnings: warnings.collect(),
        })
    }

    fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    fn unanswered(&self, reason: String) -> Failure {
        Failure::Unanswered {
            server: self.server.clone(),
            reason,
        }
    }
}

/// For how long a request that was refused like this is tried again.
fn patience(request: &Request, status: &Status) -> Duration {
    match status.code {
        _ if !status.may_pass(request) => Duration::ZERO,
        429 if status.is_cache_starting() && request.is_optional => TRIAL_PATIENCE,
        429 => THROTTLED_PATIENCE,
        _ if request.is_dry_run() => TRIAL_PATIENCE,
        _ => request.patience,
    }
}

/// A date has whole seconds. One that is centuries off may leave no room to add a lease to it.
fn skew(date: &str, now: Timestamp) -> Option<i64> {
    const CENTURY: i64 = 100 * 365 * 24 * 3600;
    let date = jiff::fmt::rfc2822::parse(date).ok()?;
    let skew = date.timestamp().as_second() - now.as_second();
    Some(if (2..CENTURY).contains(&skew.abs()) {
        skew
    } else {
        0
    })
}

fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_clock_counts_unless_it_is_at_the_end_of_time() {
        let skew = |date| skew(date, Timestamp::UNIX_EPOCH);
        assert_eq!(skew("Thu, 01 Jan 1970 00:01:00 GMT"), Some(60));
        assert_eq!(skew("Thu, 30 Dec 9999 22:00:00 GMT"), Some(0));
    }
}
