//! Talks to one Docker engine, over a small pool of connections.

mod dial;
mod request;
mod stream;

use std::pin::pin;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use jiff::{SignedDuration, Timestamp};
use regatta_core::error::Category;
use regatta_core::object::text;
use regatta_core::{Error, Result};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use self::dial::Connection;
pub use self::request::{Request, full};
use crate::endpoint::{Endpoint, Route};

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// The minor numbers of the API versions that this driver is written against.
const OLDEST_API: u32 = 41;
const NEWEST_API: u32 = 47;
/// By default an sshd drops connections past ten that are logging in, or that share one login.
const SSH_CONNECTIONS: usize = 8;
const CONNECTIONS: usize = 64;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// A person may be typing a passphrase.
const SSH_GREETING_TIMEOUT: Duration = Duration::from_mins(2);
/// For how long a request is repeated.
const PATIENCE: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// What a proxy before the engine says. The engine's own 500 and 503 are final answers.
const PUT_OFF: [u16; 3] = [429, 502, 504];
/// Longer than an engine takes to stop a container that ends at once.
const STAGGER: Duration = Duration::from_millis(500);
/// A century, in seconds. A date that is further off may leave no room to add a lease to it.
const GREATEST_SKEW: i64 = 100 * 365 * 24 * 3600;

pub struct Engine {
    pub endpoint: Endpoint,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    stopping: Semaphore,
    /// 0 until it is agreed on.
    api: AtomicU32,
    skew: AtomicI64,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

/// A response whose body is still to be read.
struct Exchange<'a> {
    response: Response<Incoming>,
    connection: Connection,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Reply {
    /// Whether the engine did it, or it was already so.
    pub fn is_done(&self) -> bool {
        self.status.is_success() || self.status == StatusCode::NOT_MODIFIED
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The objects of a reply that reports its progress.
    pub fn stream(&self) -> impl Iterator<Item = Value> {
        serde_json::Deserializer::from_slice(&self.body)
            .into_iter()
            .map_while(Result::ok)
    }

    /// The text of logs or of a command. Without a terminal, each piece has eight bytes before it.
    pub fn output(&self) -> String {
        let (mut rest, mut text) = (&self.body[..], Vec::new());
        while let [0..=3, 0, 0, 0, a, b, c, d, tail @ ..] = rest {
            let (piece, after) = tail.split_at(
                tail.len()
                    .min(u32::from_be_bytes([*a, *b, *c, *d]) as usize),
            );
            text.extend(piece);
            rest = after;
        }
        text.extend(rest);
        String::from_utf8_lossy(&text).into_owned()
    }

    pub fn message(&self) -> String {
        self.json()["message"].as_str().map_or_else(
            || String::from_utf8_lossy(&self.body).trim().to_owned(),
            str::to_owned,
        )
    }
}

impl Engine {
    pub async fn connect(endpoint: Endpoint) -> Result<Self> {
        let is_ssh = matches!(endpoint.route, Route::Ssh { .. });
        let turns = Semaphore::new(if is_ssh { SSH_CONNECTIONS } else { CONNECTIONS });
        let engine = Self {
            endpoint,
            idle: Mutex::default(),
            turns,
            stopping: Semaphore::new(1),
            api: AtomicU32::new(0),
            skew: AtomicI64::new(0),
        };
        let limit = if is_ssh {
            SSH_GREETING_TIMEOUT
        } else {
            GREETING_TIMEOUT
        };
        let greeting = timeout(limit, engine.json(Request::get(&["version"]))).await;
        let version = greeting.unwrap_or_else(|_| Err(engine.unreachable("it does not answer")))?;
        let minor = |key: &str| text(&version[key]).strip_prefix("1.")?.parse::<u32>().ok();
        let Some(newest) = minor("ApiVersion").filter(|minor| *minor >= OLDEST_API) else {
            return Err(engine
                .refusal("this is no Docker engine, or too old a one")
                .hint("Regatta needs Docker 20.10 or later"));
        };
        engine.api.store(
            newest
                .min(NEWEST_API)
                .max(minor("MinAPIVersion").unwrap_or(0)),
            Ordering::Relaxed,
        );
        Ok(engine)
    }

    /// The minor number of the API version in use.
    pub fn api(&self) -> u32 {
        self.api.load(Ordering::Relaxed)
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now() + SignedDuration::from_secs(self.skew.load(Ordering::Relaxed))
    }

    /// Gives the reply whatever its status.
    pub async fn ask(&self, mut request: Request) -> Result<Reply> {
        let (mut first_failure, mut pause) = (None, FIRST_PAUSE);
        loop {
            // A host that has never answered is down, or refuses the login.
            let spare = request.spare().filter(|_| self.api() != 0);
            let result = self.ask_once(request).await;
            if (result.as_ref()).is_ok_and(|reply| !PUT_OFF.contains(&reply.status.as_u16())) {
                return result;
            }
            let has_time = first_failure.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
            let Some(spare) = spare.filter(|_| has_time) else {
                return result;
            };
            sleep(pause).await;
            (request, pause) = (spare, pause * 2);
        }
    }

    async fn ask_once(&self, request: Request) -> Result<Reply> {
        let Exchange {
            response,
            mut connection,
            _turn,
        } = self.exchange(request).await?;
        let status = response.status();
        let body = match response.into_body().collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) => return Err(self.unreachable(&connection.last_words(&error).await)),
        };
        if connection.sender.ready().await.is_ok() {
            self.idle
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(connection);
        }
        Ok(Reply { status, body })
    }

    /// Fails unless the engine did it, or it was already so.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        self.checked(self.ask(request).await?)
    }

    pub async fn json(&self, request: Request) -> Result<Value> {
        Ok(self.send(request).await?.json())
    }

    /// `None` if there is no such thing.
    pub async fn find(&self, request: Request) -> Result<Option<Reply>> {
        let reply = self.ask(request).await?;
        if reply.status == StatusCode::NOT_FOUND {
            Ok(None)
        } else {
            self.checked(reply).map(Some)
        }
    }

    /// Docker 20.10 can deadlock for good when containers leave a network at the same instant. So
    /// there each stop waits for the one before it, though not for its whole grace period.
    pub async fn staggered<T>(&self, stop: impl Future<Output = T>) -> T {
        let mut stop = pin!(stop);
        if self.api() == OLDEST_API {
            let _turn = self.stopping.acquire().await;
            if let Ok(done) = timeout(STAGGER, &mut stop).await {
                return done;
            }
        }
        stop.await
    }

    /// For pulls and loads, which answer with success and report a failure as their last line.
    pub async fn transfer(&self, request: Request) -> Result<Reply> {
        let reply = self.send(request).await?;
        let failure = reply.stream().find(|line| line["error"].is_string());
        failure.map_or(Ok(reply), |line| Err(self.refusal(text(&line["error"]))))
    }

    /// Streams an image into `other`, without holding it in memory.
    pub async fn hand_over(&self, image: &str, other: &Self) -> Result<Reply> {
        let Exchange {
            response,
            connection: _open,
            _turn,
        } = self
            .exchange(Request::get(&["images", image, "get"]).urgent())
            .await?;
        if !response.status().is_success() {
            return Err(self.refusal(&format!("cannot export the image ({})", response.status())));
        }
        other
            .transfer(
                Request::post(&["images", "load"])
                    .query("quiet", "1")
                    .archive(response.into_body().boxed_unsync()),
            )
            .await
    }

    /// Runs a command in a container, and gives its exit code and all that it printed.
    pub async fn exec(&self, container: &str, command: &[&str]) -> Result<(i64, String)> {
        let create = json!({"Cmd": command, "AttachStdout": true, "AttachStderr": true});
        let exec = self
            .json(Request::post(&["containers", container, "exec"]).json(&create))
            .await?;
        let id = text(&exec["Id"]);
        let output = self
            .send(
                Request::post(&["exec", id, "start"]).json(&json!({"Detach": false, "Tty": false})),
            )
            .await?
            .output();
        // The end of the output can come a moment before the exit code.
        loop {
            let state = self.json(Request::get(&["exec", id, "json"])).await?;
            if state["Running"] != true {
                return Ok((state["ExitCode"].as_i64().unwrap_or(-1), output));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn refusal(&self, message: &str) -> Error {
        Error::new(format!("{}: {message}", self.endpoint.name))
    }

    fn checked(&self, reply: Reply) -> Result<Reply> {
        if reply.is_done() {
            Ok(reply)
        } else {
            Err(self.refusal(&reply.message()))
        }
    }

    async fn exchange(&self, request: Request) -> Result<Exchange<'_>> {
        let turn = if request.urgent {
            None
        } else {
            self.turns.acquire().await.ok()
        };
        let version = if self.api() == 0 {
            String::new()
        } else {
            format!("/v1.{}", self.api())
        };
        let built = request
            .build(&version)
            .map_err(|error| self.refusal(&error.to_string()))?;

        let mut connection = match self.reuse() {
            Some(connection) => connection,
            None => Connection::open(&self.endpoint.route)
                .await
                .map_err(|error| self.unreachable(&error.to_string()))?,
        };
        let response = match connection.sender.send_request(built).await {
            Ok(response) => response,
            Err(error) => return Err(self.unreachable(&connection.last_words(&error).await)),
        };
        // Only a quick reply's date is from about now.
        let date = response
            .headers()
            .get(http::header::DATE)
            .and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
        if let Some(date) = date.filter(|_| self.api() == 0) {
            let skew = date.timestamp().as_second() - Timestamp::now().as_second();
            self.skew.store(
                if skew.abs() < GREATEST_SKEW { skew } else { 0 },
                Ordering::Relaxed,
            );
        }
        Ok(Exchange {
            response,
            connection,
            _turn: turn,
        })
    }

    fn reuse(&self) -> Option<Connection> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        std::iter::from_fn(|| idle.pop()).find(|connection| connection.sender.is_ready())
    }

    fn unreachable(&self, reason: &str) -> Error {
        let hint = match self.endpoint.route {
            Route::Socket(_) => {
                "check that Docker is running, and that this user may use its socket"
            }
            Route::Ssh { .. } => {
                "check that `ssh` to it works, and that `docker` works there for that user"
            }
            Route::Tcp { .. } => {
                "check the address and the certificates; write http:// for an engine without TLS"
            }
        };
        Error::of(
            Category::Unreachable,
            format!(
                "cannot reach {} ({}): {reason}",
                self.endpoint.name, self.endpoint.url
            ),
        )
        .hint(hint)
    }
}
