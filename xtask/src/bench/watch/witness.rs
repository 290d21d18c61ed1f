//! Notes, on one clock, when the cluster knows something and when a tool says it.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::lab::Api;
use crate::process;

pub fn is_rolled_out(deployment: &Value) -> bool {
    let status = &deployment["status"];
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|count| status[count] == deployment["spec"]["replicas"])
}

/// The seconds from one moment to another, negative if the other came first.
pub fn seconds_between(from: Instant, to: Instant) -> f64 {
    to.duration_since(from).as_secs_f64() - from.duration_since(to).as_secs_f64()
}

/// The moment at which something is first seen.
pub struct Sighting(JoinHandle<Option<Instant>>);

impl Sighting {
    /// Looks for an object in a collection. The watch is open when this returns.
    pub fn in_cluster(
        api: &Api,
        path: &str,
        mut holds: impl FnMut(&Value) -> bool + Send + 'static,
    ) -> Result<Self> {
        let mut events = api.watch(path)?;
        Ok(Self(thread::spawn(move || {
            events
                .any(|event| holds(&event["object"]))
                .then(Instant::now)
        })))
    }

    /// When it was seen, or `None` if that takes more than `limit` from now.
    pub fn moment(self, limit: Duration) -> Result<Option<Instant>> {
        let start = Instant::now();
        process::until("a sighting", Duration::MAX, || {
            Ok(self.0.is_finished() || start.elapsed() > limit)
        })?;
        if !self.0.is_finished() {
            return Ok(None);
        }
        Ok(self.0.join().expect("looking does not panic"))
    }
}

/// A running tool, which is killed when this is dropped.
pub struct Running(Child);

impl Running {
    /// Starts the command, and looks for a line of its standard error with `text`, in any case.
    pub fn saying(mut command: Command, text: &'static str) -> Result<(Self, Sighting)> {
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = process::spawn(command.stderr(Stdio::piped()))?;
        let mut errors = BufReader::new(child.stderr.take().context("the pipe is missing")?);
        let sighting = thread::spawn(move || {
            let mut lines = errors.by_ref().lines().map_while(Result::ok);
            let moment = lines
                .any(|line| line.to_lowercase().contains(text))
                .then(Instant::now);
            // A closed pipe would end the tool.
            thread::spawn(move || io::copy(&mut errors, &mut io::sink()));
            moment
        });
        Ok((Self(child), Sighting(sighting)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
