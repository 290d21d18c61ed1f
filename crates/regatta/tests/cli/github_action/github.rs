//! As much of GitHub as the Action talks to, on loopback: comments, and the files of a release.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::relay::{Request, listen};

pub const REPOSITORY: &str = "acme/shop";
pub const PULL_REQUEST: u64 = 7;

pub const JOB_TOKEN: &str = "token-of-the-job";
pub const FORK_TOKEN: &str = "token-of-a-fork";
pub const PERSONAL_TOKEN: &str = "token-of-a-person";

pub struct GitHub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// The id of a comment is its place here.
    comments: Vec<Value>,
    /// By path.
    pub downloads: HashMap<String, Vec<u8>>,
}

impl GitHub {
    pub fn new() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let served = Arc::clone(&state);
        let address = listen(move |mut client| {
            let mut request = Request::read(&client)?;
            let (status, body) = served.lock().unwrap().answer(&mut request);
            write!(client, "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n")?;
            client.write_all(&body)
        });
        let url = format!("http://{address}");
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn comments(&self) -> Vec<String> {
        let body = |comment: &Value| comment["body"].as_str().unwrap().to_owned();
        self.state().comments.iter().map(body).collect()
    }
}

impl State {
    pub fn comment(&mut self, login: &str, body: &str) {
        let kind = if login.ends_with("[bot]") {
            "Bot"
        } else {
            "User"
        };
        let (id, user) = (self.comments.len(), json!({"login": login, "type": kind}));
        self.comments
            .push(json!({"id": id, "user": user, "body": body}));
    }

    fn answer(&mut self, request: &mut Request) -> (u16, Vec<u8>) {
        let authorization = request.header("authorization").cloned().unwrap_or_default();
        let (method, path) = (request.method.as_str(), request.target.as_str());
        if let Some(file) = self.downloads.get(path) {
            return (200, file.clone());
        }
        let token = authorization.trim_start_matches("Bearer ");
        let answer = self.api(token, method, path, &request.body);
        let (status, body) = answer.unwrap_or((404, json!({"message": "Not Found"})));
        (status, body.to_string().into_bytes())
    }

    fn api(&mut self, token: &str, method: &str, path: &str, body: &str) -> Option<(u16, Value)> {
        let refusal = (403, json!({"message": "Resource not accessible"}));
        let login = match token {
            JOB_TOKEN | FORK_TOKEN if path == "/user" => return Some(refusal),
            FORK_TOKEN if method != "GET" => return Some(refusal),
            JOB_TOKEN | FORK_TOKEN => "github-actions[bot]",
            PERSONAL_TOKEN => "robin",
            _ => return None,
        };
        if path == "/user" {
            return Some((200, json!({"login": login})));
        }
        let path = path.strip_prefix(&format!("/repos/{REPOSITORY}/issues/"))?;
        let thread = format!("{PULL_REQUEST}/comments");
        let sent: Value = serde_json::from_str(body).unwrap_or_default();
        match method {
            "GET" => {
                let page = path.strip_prefix(&format!("{thread}?per_page=100&page="))?;
                let page = self
                    .comments
                    .chunks(100)
                    .nth(page.parse::<usize>().ok()? - 1);
                Some((200, json!(page.unwrap_or_default())))
            }
            "POST" if path == thread => {
                self.comment(login, sent["body"].as_str()?);
                Some((201, json!({})))
            }
            "PATCH" => {
                let id: usize = path.strip_prefix("comments/")?.parse().ok()?;
                self.comments.get_mut(id)?["body"] = sent["body"].as_str()?.into();
                Some((200, json!({})))
            }
            _ => None,
        }
    }
}
