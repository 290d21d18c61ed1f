//! Waits until a container that has just been started works, or says why it does not.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use regatta_core::error::Category;
use regatta_core::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::container::Container;
use crate::engine::Engine;
use crate::proxy;

const POLL: Duration = Duration::from_millis(100);
const PORT_POLL: Duration = Duration::from_millis(250);
/// Without a healthcheck, a container has to stay up this long.
const SETTLING: Duration = Duration::from_secs(2);
/// A port that only Compose's keys promise is waited for this long. Many files list ones that are
/// never opened.
const PORT_PATIENCE: Duration = Duration::from_secs(10);
/// So many restarts, with nothing else of the release still starting, are a loop.
const CRASHES_OF_A_LOOP: i64 = 3;
const LISTENING: &str = "0A";

/// Whether the container's work has an end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Never,
    Possible,
    Awaited,
}

pub struct Expectation<'a> {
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

impl Expectation<'_> {
    pub async fn wait(&self, engine: &Engine, host: usize, id: &str) -> Result<Container> {
        let mut starting = Some(Counted::new(self.starting));
        let (mut up_since, mut restarts, mut excused) = (Instant::now(), None, 0);
        let mut last_crash = None;
        loop {
            let container = Container::inspect(engine, host, id).await?;
            let container = container.ok_or_else(|| {
                engine.refusal("the new container was removed while it was starting")
            })?;
            let is_first_look = restarts.is_none();
            if restarts
                .replace(container.restarts())
                .is_some_and(|before| before != container.restarts())
                || container.status() == "restarting"
            {
                (up_since, starting) = (Instant::now(), None);
            }
            if container.status() == "restarting" {
                last_crash = Some(container.complaint());
            }
            if is_first_look || (starting.is_none() && self.starting.load(Ordering::Relaxed) > 0) {
                excused = container.restarts();
            }

            let mut pause = POLL;
            let waiting_for = match (container.status(), container.health()) {
                ("exited", _) if container.exit_code() == 0 && self.ending != Ending::Never => {
                    return Ok(container);
                }
                ("exited" | "dead", _) | ("running", "unhealthy") => {
                    return Err(failure(engine, &container, &container.complaint()).await);
                }
                ("restarting", _) if container.restarts() >= excused + CRASHES_OF_A_LOOP => {
                    return Err(failure(
                        engine,
                        &container,
                        &format!("keeps crashing; it {}", container.complaint()),
                    )
                    .await);
                }
                ("running", _) if self.ending == Ending::Awaited => "has not finished",
                ("running", "healthy") => return Ok(container),
                ("running", "") if up_since.elapsed() >= SETTLING => {
                    if self
                        .is_listening(engine, &container, up_since.elapsed())
                        .await
                    {
                        return Ok(container);
                    }
                    pause = PORT_POLL;
                    "does not listen on its port"
                }
                _ => "is not healthy",
            };
            if Instant::now() >= self.deadline {
                let crash = last_crash
                    .map(|crash| format!("; it last {crash}"))
                    .unwrap_or_default();
                return Err(failure(
                    engine,
                    &container,
                    &format!("{waiting_for} when the time is up{crash}"),
                )
                .await);
            }
            sleep(pause).await;
        }
    }

    async fn is_listening(&self, engine: &Engine, container: &Container, up_for: Duration) -> bool {
        if !self.listens || (self.routed.is_empty() && up_for >= PORT_PATIENCE) {
            return true;
        }
        let sockets = engine
            .exec(container.id(), &["cat", "/proc/net/tcp", "/proc/net/tcp6"])
            .await;
        match sockets
            .ok()
            .filter(|(_, table)| table.contains("local_address"))
        {
            Some((_, table)) if self.routed.is_empty() => !open_ports(&table).is_empty(),
            Some((_, table)) => self
                .routed
                .iter()
                .all(|port| open_ports(&table).contains(port)),
            // The image has no `cat`, or the container has just ended.
            None if self.has_proxy => {
                let probes = self
                    .routed
                    .iter()
                    .map(|&port| proxy::reaches(engine, container, port));
                futures::future::join_all(probes)
                    .await
                    .into_iter()
                    .all(|reached| reached == Ok(true))
            }
            None => Container::inspect(engine, 0, container.id())
                .await
                .is_ok_and(|now| now.is_some_and(|now| now.is_serving())),
        }
    }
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

async fn failure(engine: &Engine, container: &Container, complaint: &str) -> Error {
    let lines: String = container
        .last_lines(engine)
        .await
        .iter()
        .flat_map(|line| ["\n│ ", line])
        .collect();
    Error::of(
        Category::Unhealthy,
        format!(
            "its new container on {} {complaint}{lines}",
            engine.endpoint.name
        ),
    )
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
