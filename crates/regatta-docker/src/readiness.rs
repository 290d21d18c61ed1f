//! Waits until a container that has just been started works, or says why it does not.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use regatta_core::error::Category;
use regatta_core::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::container::Container;
use crate::ending::{Ending, SETTLING};
use crate::engine::Engine;
use crate::proxy;

/// The pause between two looks grows with the number of containers that are starting, so that the
/// looking does not slow the engine down.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(25);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Looking for a port starts a process in the container.
const PORT_PAUSE: Duration = Duration::from_millis(250);
/// A port that only Compose's keys promise is waited for this long. Many files list ones that are
/// never opened.
const PORT_PATIENCE: Duration = Duration::from_secs(10);
/// So many restarts, with nothing else of the release still starting, are a loop.
const CRASHES_OF_A_LOOP: i64 = 3;
/// What runtimes say to a command for a container that has ended.
const ENDED: [&str; 3] = ["stopped", "not running", "no running task"];
const LISTENING: &str = "0A";

pub struct Expectation<'a> {
    /// What a failure calls the container.
    pub subject: &'static str,
    pub ending: Ending,
    pub listens: bool,
    /// The ports that the proxy will send requests to.
    pub routed: Vec<u16>,
    pub has_proxy: bool,
    pub deadline: Instant,
    /// How many containers of the run are starting and have not crashed. Any of them may be what
    /// a crashing one is missing.
    pub starting: &'a AtomicUsize,
}

/// Adds one to a count for as long as it lives.
pub struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    pub fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// What has been seen of one container's restarts.
struct Crashes<'a> {
    starting: &'a AtomicUsize,
    /// Until the first crash.
    counted: Option<Counted<'a>>,
    up_since: Instant,
    /// `None` before the first look.
    restarts: Option<i64>,
    /// Those from before the wait, or from while another container was starting.
    excused: i64,
    last: Option<String>,
}

impl<'a> Crashes<'a> {
    fn new(starting: &'a AtomicUsize) -> Self {
        Self {
            starting,
            counted: Some(Counted::new(starting)),
            up_since: Instant::now(),
            restarts: None,
            excused: 0,
            last: None,
        }
    }

    fn note(&mut self, container: &Container) {
        let (restarts, is_down) = (container.restarts(), container.status() == "restarting");
        let before = self.restarts.replace(restarts);
        // A busy engine takes long to answer, so time counts only from when it has.
        if is_down || before != Some(restarts) {
            self.up_since = Instant::now();
        }
        if is_down || before.is_some_and(|before| before != restarts) {
            self.counted = None;
        }
        if is_down {
            self.last = Some(container.complaint());
        }
        let has_excuse = self.counted.is_none() && self.starting.load(Ordering::Relaxed) > 0;
        if before.is_none() || has_excuse {
            self.excused = restarts;
        }
    }

    fn are_a_loop(&self) -> bool {
        self.restarts >= Some(self.excused.saturating_add(CRASHES_OF_A_LOOP))
    }
}

impl Expectation<'_> {
    pub async fn wait(&self, engine: &Engine, host: usize, id: &str) -> Result<Container> {
        let mut crashes = Crashes::new(self.starting);
        loop {
            let container = Container::inspect(engine, host, id).await?;
            let container = container
                .ok_or_else(|| engine.refusal("the container was removed while it was starting"))?;
            crashes.note(&container);
            let up_for = crashes.up_since.elapsed();
            let fail = async |why: &str| Err(self.failure(engine, &container, why).await);

            let mut pause = self.pause();
            let waiting_for = match (container.status(), container.health()) {
                ("exited", _) if container.exit_code() == 0 && self.ending != Ending::Never => {
                    break Ok(container);
                }
                ("exited" | "dead", _) | ("running", "unhealthy") => {
                    return fail(&container.complaint()).await;
                }
                ("restarting", _) if crashes.are_a_loop() => {
                    return fail(&format!("keeps crashing; it {}", container.complaint())).await;
                }
                ("running", _) if self.ending == Ending::Awaited => "has not finished",
                ("running", "healthy") => {
                    break self
                        .check_ports(engine, &container)
                        .await
                        .map(|()| container);
                }
                ("running", "") if up_for >= SETTLING => {
                    if self.answers(engine, &container, up_for).await
                        && is_still_up(engine, &container).await?
                    {
                        break Ok(container);
                    }
                    pause = pause.max(PORT_PAUSE);
                    "does not listen on its port"
                }
                _ => "is not healthy",
            };
            if Instant::now() >= self.deadline {
                let crash = crashes.last.map(|crash| format!("; it last {crash}"));
                let crash = crash.unwrap_or_default();
                return fail(&format!("{waiting_for} when the time is up{crash}")).await;
            }
            sleep(pause).await;
        }
    }

    /// For a container that works. Its healthcheck may be about another port than the proxy's.
    pub async fn check_ports(&self, engine: &Engine, container: &Container) -> Result<()> {
        let deadline = self.deadline.min(Instant::now() + PORT_PATIENCE);
        while !self.routed.is_empty() && !self.answers(engine, container, Duration::ZERO).await {
            if Instant::now() >= deadline {
                let ports: Vec<String> = self.routed.iter().map(u16::to_string).collect();
                let why = format!(
                    "does not listen on port {}, where its route leads",
                    ports.join(" and ")
                );
                return Err(self.failure(engine, container, &why).await);
            }
            sleep(PORT_PAUSE).await;
        }
        Ok(())
    }

    fn pause(&self) -> Duration {
        let starting = u32::try_from(self.starting.load(Ordering::Relaxed)).unwrap_or(u32::MAX);
        (PAUSE_FOR_EACH * starting).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// A busy engine reports a container as running for seconds after its end. A command in it
    /// shows the truth, and its ports too.
    async fn answers(&self, engine: &Engine, container: &Container, up_for: Duration) -> bool {
        let command = ["cat", "/proc/net/tcp", "/proc/net/tcp6"];
        let Ok((_, said)) = engine.exec(container.id(), &command).await else {
            return false;
        };
        if said.contains("local_address") {
            let open = open_ports(&said);
            let needs_none = !self.listens || (self.routed.is_empty() && up_for >= PORT_PATIENCE);
            return needs_none
                || (!open.is_empty() && self.routed.iter().all(|port| open.contains(port)));
        }
        // Either it has ended, or the image has no `cat`.
        if ENDED.iter().any(|words| said.contains(words)) {
            return false;
        }
        let ports = self.routed.iter().filter(|_| self.has_proxy);
        let probes = ports.map(|&port| proxy::reaches(engine, container, port));
        let reached = join_all(probes).await;
        reached.into_iter().all(|reached| reached == Ok(true))
    }

    async fn failure(&self, engine: &Engine, container: &Container, complaint: &str) -> Error {
        let message = format!("{} on {} {complaint}", self.subject, engine.endpoint.name);
        Error::of(Category::Unhealthy, message).with_log(&container.last_lines(engine).await)
    }
}

async fn is_still_up(engine: &Engine, before: &Container) -> Result<bool> {
    let now = Container::inspect(engine, before.host, before.id()).await?;
    Ok(now.is_some_and(|now| now.is_serving() && now.restarts() == before.restarts()))
}

/// The ports in the text of `/proc/net/tcp` that others can connect to.
fn open_ports(table: &str) -> Vec<u16> {
    let port = |line: &str| {
        let [_, local, _, LISTENING, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        let is_loopback = address.ends_with("7F") || address == "00000000000000000000000001000000";
        u16::from_str_radix(port, 16).ok().filter(|_| !is_loopback)
    };
    table.lines().filter_map(port).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_own_name_server_is_no_open_port() {
        let table = "  sl  local_address rem_address   st\n\
            0: 0B00007F:A1B2 00000000:0000 0A\n\
            1: 00000000000000000000000000000000:1F90 00000000000000000000000000000000:0000 0A\n\
            2: 020012AC:0050 030012AC:C350 01\n";
        assert_eq!(open_ports(table), [8080]);
    }
}
