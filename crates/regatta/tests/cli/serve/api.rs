//! Who may use the API and the webhook, and from where.

use std::fs;

use ring::hmac;
use serde_json::{Value, json};
use ureq::http::{Request, Response};

use super::{READ_TOKEN, Served, TOKEN, WEBHOOK_SECRET, commit};
use crate::fleet::Fleet;
use crate::scene::until;

const JSON: (&str, &str) = ("content-type", "application/json");
const PAUSE: &str = "POST /api/actions/pause";
const READS: [&str; 6] = [
    "GET /api/board",
    "GET /api/access",
    "GET /api/release?app=shop&target=t1",
    "GET /api/history?app=shop",
    "GET /api/rollback-preview?app=shop",
    "GET /metrics",
];
const WRITES: [&str; 5] = [
    "POST /api/refresh",
    "POST /api/actions/approve",
    PAUSE,
    "POST /api/actions/resume",
    "POST /api/actions/rollback",
];

impl Served {
    fn ready() -> Self {
        let served = Self::start(Fleet::new(1, ""));
        served.settles_at("ready");
        served
    }

    /// `line` is a method and a path. Any status is an answer.
    #[track_caller]
    fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Response<String> {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let settings = ureq::config::Config::builder().http_status_as_error(false);
        let agent = settings.proxy(None).build().new_agent();
        let response = agent.run(request.body(body).unwrap()).unwrap();
        response.map(|mut body| body.read_to_string().unwrap())
    }

    #[track_caller]
    fn send_with(&self, token: &str, line: &str, body: &str) -> Response<String> {
        let bearer = format!("Bearer {token}");
        self.send(line, &[JSON, ("authorization", &bearer)], body)
    }

    /// The cookie with its attributes, and the proof.
    fn session(&self, token: &str) -> (String, String) {
        let body = json!({"token": token}).to_string();
        let response = self.send("POST /api/session", &[JSON], &body);
        let answer: Value = serde_json::from_str(response.body()).unwrap();
        let cookie = response.headers()["set-cookie"].to_str().unwrap();
        (cookie.into(), answer["proof"].as_str().unwrap().into())
    }

    fn pauses(&self) -> Value {
        self.run("status -o json").json()["releases"][0]["gates"]["pauses"].take()
    }
}

#[test]
fn only_health_and_the_empty_page_need_no_token() {
    let mut served = Served::ready();
    for line in READS.into_iter().chain(WRITES).chain(["GET /api/events"]) {
        assert_eq!(served.send(line, &[JSON], "").status(), 401, "{line}");
        assert_eq!(served.send_with("wrong", line, "").status(), 401, "{line}");
    }
    let in_address = format!("GET /api/board?token={TOKEN}");
    assert_eq!(served.send(&in_address, &[], "").status(), 401);
    for line in ["GET /healthz", "GET /readyz"] {
        assert_eq!(served.send(line, &[], "").status(), 200, "{line}");
    }

    let page = served.send("GET /", &[], "");
    assert_eq!(page.status(), 401);
    assert!(page.body().contains("Sign in") && !page.body().contains(&served.namespace));
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"));
    assert_eq!(served.send_with(TOKEN, "GET /", "").status(), 200);
    served.server.so_far().never_says(TOKEN);
}

#[test]
fn the_read_only_token_sees_everything_and_changes_nothing() {
    let served = Served::ready();
    for line in READS {
        let response = served.send_with(READ_TOKEN, line, "");
        assert_eq!(response.status(), 200, "{line}: {}", response.body());
    }
    let (cookie, proof) = served.session(READ_TOKEN);
    let signed_in = [JSON, ("cookie", &cookie), ("regatta-proof", &proof)];
    for line in WRITES {
        assert_eq!(served.send_with(READ_TOKEN, line, "{}").status(), 403);
        assert_eq!(served.send(line, &signed_in, "{}").status(), 403);
    }
    assert_eq!(served.pauses(), Value::Null);
}

#[test]
fn without_variables_it_makes_tokens_logs_only_their_files_and_has_no_webhook() {
    let mut served = Served::start_with(Fleet::new(1, ""), "", |command| {
        command.env_remove("REGATTA_TOKEN");
        command.env_remove("REGATTA_READ_TOKEN");
        command.env_remove("REGATTA_WEBHOOK_SECRET");
    });
    for (file, role) in [("state/token", "operator"), ("state/read-token", "reader")] {
        let token = fs::read_to_string(served.folder().join(file)).unwrap();
        let access = served.send_with(token.trim(), "GET /api/access", "");
        assert!(access.body().contains(role), "{}", access.body());
        served.server.so_far().says(file).never_says(token.trim());
    }
    let unsigned = served.send("POST /webhook", &[("x-gitlab-token", "")], "{}");
    assert_eq!(unsigned.status(), 404);
}

#[test]
fn a_session_serves_only_the_servers_own_page() {
    let served = Served::ready();
    let (cookie, proof) = served.session(TOKEN);
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"));
    assert!(!cookie.contains(TOKEN));
    let (cookie, proof) = (("cookie", &*cookie), ("regatta-proof", &*proof));

    // A server on another port is sent the cookie, and a script in the page has only the proof.
    for half in [cookie, proof] {
        assert_eq!(served.send("GET /api/board", &[half], "").status(), 401);
    }
    for foreign in [
        ("origin", "https://elsewhere.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        for line in [PAUSE, "POST /api/session", "OPTIONS /api/actions/pause"] {
            let response = served.send(line, &[JSON, cookie, proof, foreign], "{}");
            assert_eq!(response.status(), 403, "{line} with {foreign:?}");
            let headers = response.headers();
            assert!(!headers.contains_key("access-control-allow-origin"));
        }
    }
    let as_a_form = [("content-type", "text/plain"), cookie, proof];
    assert_eq!(served.send(PAUSE, &as_a_form, "{}").status(), 415);
    assert_eq!(served.pauses(), Value::Null);

    let own = [JSON, cookie, proof, ("origin", &served.url)];
    assert_eq!(served.send(PAUSE, &own, "{}").status(), 200);
    assert_eq!(served.pauses()[0]["by"], "the web page");
}

#[test]
fn a_request_that_is_unclear_or_too_large_does_nothing() {
    let served = Served::ready();
    let long = json!({"reason": "x".repeat(20_000)}).to_string();
    for (line, body, status, words) in [
        (PAUSE, r#"{"traget": "t1"}"#, 400, "unknown field `traget`"),
        (PAUSE, r#"{"target": null}"#, 400, "must be a string"),
        (PAUSE, r#"{"target": ""}"#, 400, "cannot be empty"),
        (PAUSE, r#"{"reason": "a\nb"}"#, 400, "one line"),
        (PAUSE, "{", 400, "JSON"),
        (PAUSE, &long, 413, "limit"),
        ("POST /api/actions/approve", "{}", 400, "needs a `version`"),
        ("POST /api/actions/rollback", "{}", 400, "needs an `app`"),
        ("POST /api/actions/destroy", "{}", 404, "destroy"),
        ("GET /api/history?app=shpo", "", 404, "no app shpo"),
    ] {
        let response = served.send_with(TOKEN, line, body);
        assert_eq!(response.status(), status, "{}", response.body());
        assert!(response.body().contains(words), "{}", response.body());
    }
    assert_eq!(served.pauses(), Value::Null);
}

#[test]
fn a_webhook_brings_a_commit_only_if_it_is_signed() {
    const HUB: &str = "x-hub-signature-256";
    let sign = |secret: &str, body: &str| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())))
    };
    let served = Served::ready();
    // Larger than anything that the API takes.
    let body = json!({"ref": "refs/heads/main", "commits": "x".repeat(100_000)}).to_string();
    let call = |header| served.send("POST /webhook", &[header], &body).status();
    let signature = sign(WEBHOOK_SECRET, &body);
    let (by_another, of_another) = (sign("another", &body), sign(WEBHOOK_SECRET, "{}"));

    let unseen = commit(&served, "Nobody tells of this");
    for header in [
        JSON,
        (HUB, &by_another),
        (HUB, &of_another),
        (HUB, &signature[..39]),
        (HUB, "sha256="),
        ("x-gitlab-token", TOKEN),
    ] {
        assert_eq!(call(header), 401, "{header:?}");
    }
    assert_ne!(served.board()["source"]["commit"]["id"], unseen);

    for header in [(HUB, &*signature), ("x-gitlab-token", WEBHOOK_SECRET)] {
        let id = commit(&served, header.0);
        assert_eq!(call(header), 202);
        until("the commit is served", || {
            served.board()["source"]["commit"]["id"] == id
        });
    }
}
