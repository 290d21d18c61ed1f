//! The step `http`, against servers of the test's own on loopback.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use rustls::{ServerConnection, StreamOwned};

use super::{Flow, TOKEN};
use crate::access::ClosedPort;
use crate::relay::{Request, listen};
use crate::webhook::identity;

pub(super) struct Site {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Site {
    /// `answer` gives the status with any headers, and the body.
    pub fn new(answer: impl Fn(&Request) -> (String, String) + Send + Sync + 'static) -> Self {
        let seen = Arc::<Mutex<Vec<Request>>>::default();
        let log = Arc::clone(&seen);
        let address = listen(move |mut client| {
            let request = Request::read(&client)?;
            let (head, body) = answer(&request);
            log.lock().unwrap().push(request);
            write!(client, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}")
        });
        let url = format!("http://{address}");
        Self { url, seen }
    }

    pub fn answering(head: &str, body: &str) -> Self {
        let answer = (head.to_owned(), body.to_owned());
        Self::new(move |_| answer.clone())
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    fn step(&self, keys: &str) -> String {
        format!("http: {{url: '{}/hook', {keys}}}", self.url)
    }
}

#[test]
fn a_webhook_is_sent_once_and_never_in_a_preview() {
    let (flow, site) = (
        Flow::new(),
        Site::answering("201 Created\r\nx-id: 7", r#"{"ok": true}"#),
    );
    let step = site.step(
        "json: {text: done, count: 2}, bearer: '${{ secrets.token }}', headers: {X-Team: 1.10}",
    );
    flow.preview(&[&step, &site.step("method: get")])
        .succeeds()
        .says("POST http://");
    assert!(site.seen().is_empty());

    let all = "string(it.status) + it.headers['x-id'] + it.body + string(it.json.ok)";
    assert_eq!(flow.result(&step, all), r#"2017{"ok": true}true"#);
    let [mut request] = <[Request; 1]>::try_from(site.seen()).unwrap();
    assert_eq!(request.line(), "POST /hook");
    assert_eq!(request.body, r#"{"count":2,"text":"done"}"#);
    assert_eq!(request.header("content-type").unwrap(), "application/json");
    assert_eq!(request.header("x-team").unwrap(), "1.10");
    assert_eq!(
        *request.header("authorization").unwrap(),
        format!("Bearer {TOKEN}")
    );
}

#[test]
fn the_status_and_the_condition_both_have_to_hold() {
    let (flow, site) = (
        Flow::new(),
        Site::answering("503 Busy", r#"{"version": 1}"#),
    );
    for (keys, message) in [
        ("", r#"it answered 503 Service Unavailable: {"version": 1}"#),
        (
            "status: 5xx, expect: response.json.version == 2",
            "`expect` does not hold",
        ),
        (
            "status: 503, expect: response.json.build == 2",
            "`response.json.build` is not set",
        ),
        ("status: 20", "`20` is no status"),
        ("method: SEND", "`SEND` is no method"),
        ("body: a, json: b", "both `body` and `json`"),
    ] {
        flow.fails(&[&site.step(keys)])
            .says("regatta.yaml:11")
            .says(message);
    }
    flow.run(&[&site.step("status: [200, 503], expect: response.json.version == 1")])
        .succeeds();
    flow.fails(&["http: {url: 'example.com/hook'}"])
        .says("the URL is not valid");
}

#[test]
fn no_header_and_no_body_follows_a_redirect_to_another_server() {
    let (flow, other) = (Flow::new(), Site::answering("200 OK", "moved here"));
    let site = Site::answering(&format!("307 Moved\r\nlocation: {}/new", other.url), "");
    let credentials =
        "bearer: '${{ secrets.token }}', headers: {X-Api-Key: '${{ secrets.token }}'}";
    assert_eq!(
        flow.result(&site.step(credentials), "it.body"),
        "moved here"
    );
    flow.fails(&[&site.step("body: '${{ secrets.token }}'")])
        .says("is not followed");
    flow.run(&[&site.step("status: 307")]).succeeds();
    assert_eq!(other.seen().len(), 1);
    assert!(!format!("{:?}", other.seen()).contains(TOKEN));
}

#[test]
fn an_endless_redirect_and_a_huge_response_fail() {
    let flow = Flow::new();
    let circle = Site::answering("302 Found\r\nlocation: /hook", "");
    flow.fails(&[&circle.step("")])
        .says("redirects more than 10 times");
    let huge = Site::answering("200 OK", &"x".repeat(2 << 20));
    flow.fails(&[&huge.step("")]).says("larger than 1 MiB");
}

#[test]
fn secrets_in_urls_headers_and_answers_are_not_shown() {
    let flow = Flow::new();
    let echo = Site::new(|request| {
        (
            "400 No".into(),
            format!("{} {:?}", request.target, request.headers),
        )
    });
    let (closed, login) = (
        ClosedPort::new(),
        echo.url.replace("://", "://me:open-sesame@"),
    );
    for keys in [
        format!("url: '{}/${{{{ secrets.token }}}}'", echo.url),
        format!("url: '{}/?key=${{{{ secrets.token }}}}'", closed.url()),
        format!("url: '{}', headers: {{X-Api-Key: open-sesame}}", echo.url),
        format!("url: '{login}'"),
    ] {
        let ran = flow.fails(&[&format!("http: {{{keys}}}")]);
        ran.never_says(TOKEN)
            .never_says("open-sesame")
            .never_says("bWU6b3Blbi1zZXNhbWU");
    }
    assert_eq!(echo.seen().len(), 3);

    let issuer = Site::answering("200 OK", r#"{"key": "open-sesame"}"#);
    let second = format!(
        "http: {{url: '{}/${{{{ steps.s1.result.json.key }}}}'}}",
        echo.url
    );
    flow.fails(&[&issuer.step("secret: true"), &second])
        .never_says("open-sesame");
    assert_eq!(echo.seen()[3].target, "/open-sesame");
}

#[test]
fn https_needs_a_certificate_that_the_system_or_the_step_trusts() {
    let (flow, (certificate, tls)) = (Flow::new(), identity());
    let address = listen(move |client| {
        let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(&tls)).unwrap(), client);
        stream.read_exact(&mut [0; 16])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")?;
        stream.read_to_end(&mut Vec::new()).map(drop)
    });
    std::fs::write(flow.folder().join("ca.pem"), certificate).unwrap();
    let step = |more| format!("http: {{url: 'https://{address}'{more}}}");
    flow.fails(&[&step("")]).says("certificate").says("`ca`");
    flow.fails(&[&step(", ca: regatta.yaml")])
        .says("holds no certificate");
    assert_eq!(flow.result(&step(", ca: ca.pem"), "it.body"), "ok");

    flow.describe(&[&step("")]);
    let mut command = flow.command("run flow --yes");
    crate::scene::run(command.env("SSL_CERT_FILE", "ca.pem"), "").succeeds();
}
