//! Sends HTTP requests at a steady rate, and counts those that are lost.
//!
//! Each request has its own connection and thread and is never retried. So a server that stalls
//! doesn't slow the load, and the timeout bounds how many requests are open.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ureq::Agent;

use crate::lab::images;
use crate::process;

const TIMEOUT: Duration = Duration::from_secs(15);

/// How long requests are sent before the action and after it.
const MARGIN: Duration = Duration::from_secs(1);

/// Where one of the lab's web servers is published.
pub struct Site {
    pub address: SocketAddr,
    /// The `Host` header.
    pub name: String,
}

impl Site {
    /// Waits until the site's front page is this image's.
    pub fn await_image(&self, image: &str) -> Result<()> {
        let (_, tag) = image.split_once(':').context("the image has no tag")?;
        let what = format!("{} at {} to serve {image}", self.name, self.address);
        process::until(&what, TIMEOUT, || {
            Ok(self.ask("/", None).is_ok_and(|page| page == tag))
        })
    }

    fn ask(&self, path: &str, body: Option<&str>) -> Result<String> {
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let agent: Agent = config.timeout_global(Some(TIMEOUT)).build().into();
        let url = format!("http://{}{path}", self.address);
        let response = match body {
            None => agent.get(url).header("Host", &self.name).call(),
            Some(body) => agent.post(url).header("Host", &self.name).send(body),
        }?;
        ensure!(response.status() == 200, "{}", response.status());
        Ok(response.into_body().read_to_string()?.trim_end().into())
    }
}

#[derive(Clone, Copy)]
pub enum Requests {
    /// Four GETs of the front page to each POST.
    Quick,
    /// GETs that take [`images::SLOW_ANSWER_SECONDS`].
    Slow,
}

pub struct Traffic<'a> {
    /// They take turns.
    pub sites: &'a [Site],
    pub requests: Requests,
    pub per_second: u32,
}

impl Traffic<'_> {
    /// Runs the action under this traffic, and waits for the last answer.
    pub fn during<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<(T, Tally)> {
        let tally = Mutex::new(Tally::default());
        let (running, ended) = mpsc::channel::<()>();
        let outcome = thread::scope(|scope| {
            let tally = &tally;
            scope.spawn(move || {
                let mut due = Instant::now();
                for number in 0.. {
                    scope.spawn(move || {
                        let start = Instant::now();
                        let outcome = self.send(number);
                        let mut tally = tally.lock().expect("counting does not panic");
                        tally.count(outcome.map(|()| start.elapsed()));
                    });
                    due += Duration::from_secs(1) / self.per_second;
                    let pause = due.saturating_duration_since(Instant::now());
                    if ended.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                }
            });
            let _running = running;
            thread::sleep(MARGIN);
            action().inspect(|_| thread::sleep(MARGIN))
        });
        Ok((outcome?, tally.into_inner()?))
    }

    /// The answer's body counts too: Caddy answers for a host that it doesn't know with an
    /// empty 200.
    fn send(&self, number: usize) -> Result<()> {
        let (round, site) = (number / self.sites.len(), number % self.sites.len());
        let is_post = (round + site) % 5 == 4;
        let site = &self.sites[site];
        let is_right = match self.requests {
            Requests::Slow => site.ask(images::SLOW_PATH, None)? == "slow",
            Requests::Quick if is_post => {
                let body = format!("order={number}");
                site.ask(images::ECHO_PATH, Some(&body))? == body
            }
            Requests::Quick => !site.ask("/", None)?.is_empty(),
        };
        ensure!(is_right, "a wrong or empty answer");
        Ok(())
    }
}

#[derive(Default)]
pub struct Tally {
    sent: u32,
    /// How many were lost for each reason.
    pub losses: BTreeMap<String, u32>,
    /// Of those that were answered.
    pub slowest: Duration,
}

impl Tally {
    fn count(&mut self, outcome: Result<Duration>) {
        self.sent += 1;
        match outcome {
            Ok(time) => self.slowest = self.slowest.max(time),
            Err(error) => *self.losses.entry(error.to_string()).or_default() += 1,
        }
    }

    pub fn lost(&self) -> u32 {
        self.losses.values().sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.lost(), self.sent)?;
        if self.lost() > 0 {
            let share = 100.0 * f64::from(self.lost()) / f64::from(self.sent);
            write!(f, " ({share:.1}%)")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    fn is_lost(response: &'static str) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Site {
            address: listener.local_addr().unwrap(),
            name: "shop.test".into(),
        };
        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let mut lines = BufReader::new(&stream).lines();
            lines.find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(response.as_bytes()).unwrap();
        });
        let traffic = Traffic {
            sites: &[site],
            requests: Requests::Quick,
            per_second: 1,
        };
        traffic.send(0).is_err()
    }

    #[test]
    fn only_a_whole_page_counts_as_an_answer() {
        assert!(!is_lost("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n1"));
        assert!(is_lost("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"));
        assert!(is_lost("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n1"));
        assert!(is_lost("HTTP/1.1 502 Bad\r\nContent-Length: 1\r\n\r\n1"));
        assert!(is_lost(""));
    }
}
