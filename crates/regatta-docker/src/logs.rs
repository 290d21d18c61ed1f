//! Streams what the containers of a release print.

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use regatta_core::logs::{Log, Logs, Mode, Window};
use regatta_core::object::{ObjectId, text};
use regatta_core::plan::Payload;
use regatta_core::{Error, Result};

use crate::container::Container;
use crate::engine::Request;
use crate::release::Release;

/// Without a terminal, each piece of output comes after eight bytes that end with its length.
#[derive(Default)]
struct Frames {
    header: Vec<u8>,
    left: usize,
}

#[async_trait]
impl Logs for Release {
    async fn list(&self, workloads: &[ObjectId], mode: Mode) -> Result<Vec<Log>> {
        let log = |container: Container| {
            let workload = workloads.iter().find(|it| it.name == container.service())?;
            let finished = time(&container, "FinishedAt");
            match mode {
                Mode::Previous => finished?,
                Mode::Current | Mode::Follow => time(&container, "StartedAt")?,
            };
            let name = container.name();
            Some(Log {
                id: container.id().to_owned(),
                workload: workload.clone(),
                name: match self.hosts.len() {
                    1 => name.to_owned(),
                    _ => format!("{}/{name}", self.hosts[container.host].name()),
                },
                end: finished.filter(|_| !runs(&container)).map(seconds),
                payload: Payload::new(container),
            })
        };
        Ok(self.replicas().await?.into_iter().filter_map(log).collect())
    }

    async fn open(&self, log: &Log, window: Window) -> Result<BoxStream<'_, Result<Vec<u8>>>> {
        let container = log.payload.read::<Container>();
        let container = container.ok_or_else(|| Error::new("this is no log of a container"))?;
        // The engine keeps all runs of a container in one log.
        let is_before_this_run = window.mode == Mode::Previous && runs(container);
        let until = between_runs(container).filter(|_| is_before_this_run);
        let mut request = Request::get(&["containers", container.id(), "logs"])
            .query("stdout", "1")
            .query("stderr", "1")
            .query("timestamps", "1")
            .query("follow", (window.mode == Mode::Follow).to_string());
        let limits = [
            ("tail", window.tail.map(|it| it.to_string())),
            ("since", window.since.map(seconds)),
            ("until", until.map(seconds)),
        ];
        for (key, value) in limits {
            request = value
                .into_iter()
                .fold(request, |it, value| it.query(key, value));
        }
        let mut frames = (container.body["Config"]["Tty"] != true).then(Frames::default);
        let chunks = self.hosts[container.host].engine.stream(request).await?;
        let output = chunks.map_ok(move |chunk| match &mut frames {
            Some(frames) => frames.contents(&chunk),
            None => chunk.into(),
        });
        Ok(output.boxed())
    }
}

fn runs(container: &Container) -> bool {
    matches!(container.status(), "running" | "paused")
}

/// Lines can be dated just after the end of their run, and just before its start.
fn between_runs(container: &Container) -> Option<Timestamp> {
    let (end, start) = (
        time(container, "FinishedAt")?,
        time(container, "StartedAt")?,
    );
    end.checked_add(start.duration_since(end) / 2).ok()
}

/// The engine gives the year 1 for what has not happened.
fn time(container: &Container, event: &str) -> Option<Timestamp> {
    let time = text(&container.body["State"][event]).parse().ok();
    time.filter(|it| *it > Timestamp::UNIX_EPOCH)
}

fn seconds(time: Timestamp) -> String {
    format!("{}.{:09}", time.as_second(), time.subsec_nanosecond())
}

impl Frames {
    fn contents(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut contents = Vec::new();
        while let [first, rest @ ..] = bytes {
            if self.left > 0 {
                let (piece, rest) = bytes.split_at(self.left.min(bytes.len()));
                contents.extend(piece);
                (self.left, bytes) = (self.left - piece.len(), rest);
                continue;
            }
            self.header.push(*first);
            bytes = rest;
            if let [_, _, _, _, a, b, c, d] = self.header[..] {
                self.left = u32::from_be_bytes([a, b, c, d]) as usize;
                self.header.clear();
            }
        }
        contents
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_unwrapped_wherever_their_bytes_are_split() {
        let body = b"\x01\0\0\0\0\0\0\x04out\n\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\x04err\n";
        for size in 1..=body.len() {
            let mut frames = Frames::default();
            let contents = body.chunks(size).flat_map(|it| frames.contents(it));
            assert_eq!(contents.collect::<Vec<_>>(), b"out\nerr\n");
        }
    }
}
