//! Requests to the proxy of a lab host: one at a time, or a steady stream beside a command.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::site::Site;

const CLIENTS: usize = 3;
const PAUSE: Duration = Duration::from_millis(40);

pub fn address(site: &Site) -> String {
    format!("10.231.0.{}", site.hosts[0])
}

/// The body of a successful answer to `url`, such as `a.test/page`, or else what went wrong.
pub fn get(site: &Site, url: &str) -> Result<String, String> {
    request(site, url, None)
}

fn request(site: &Site, url: &str, body: Option<&str>) -> Result<String, String> {
    let (host, path) = url.split_once('/').unwrap_or((url, ""));
    let (method, body) = body.map_or(("GET", ""), |body| ("POST", body));
    let exchange = || -> io::Result<String> {
        let mut stream = TcpStream::connect((address(site), 80))?;
        stream.set_read_timeout(Some(Duration::from_mins(1)))?;
        let headers = format!("Host: {host}\r\nContent-Length: {}", body.len());
        let request = format!("{method} /{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
        stream.write_all(request.as_bytes())?;
        io::read_to_string(Read::by_ref(&mut stream))
    };
    let answer = exchange().map_err(|error| error.to_string())?;
    match answer.split_once("\r\n\r\n") {
        // Caddy answers an unknown hostname with success and no body.
        Some((head, body)) if head.contains(" 200 ") && !body.is_empty() => {
            Ok(body.trim().to_owned())
        }
        _ => Err(answer),
    }
}

#[track_caller]
pub fn serves(site: &Site, url: &str, body: &str) {
    assert_eq!(get(site, url).as_deref(), Ok(body), "{url}");
}

/// Keeps asking for each of `urls` from before `work` until after it, and holds that every request
/// is answered. Gives the bodies that came. A URL that ends in `echo` gets a POST.
#[track_caller]
pub fn loses_nothing(site: &Site, urls: &[&str], work: impl FnOnce()) -> Vec<String> {
    let is_over = AtomicBool::new(false);
    let ask = |url: &&str| request(site, url, url.ends_with("echo").then_some("posted"));
    let client = || {
        let mut answers = BTreeSet::new();
        while !is_over.load(Ordering::Relaxed) {
            answers.extend(urls.iter().map(ask));
            thread::sleep(PAUSE);
        }
        answers
    };
    let mut answers: BTreeSet<_> = urls.iter().map(ask).collect();
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        let ending = Ending(&is_over);
        work();
        drop(ending);
        for client in clients {
            answers.extend(client.join().unwrap());
        }
    });
    answers.extend(urls.iter().map(ask));
    let answers: Result<_, _> = answers.into_iter().collect();
    answers.expect("a request was lost")
}

/// Stops the clients also when the work panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
