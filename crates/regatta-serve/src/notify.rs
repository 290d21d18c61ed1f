//! Tells a webhook when a rollout has ended, has failed or waits.

use std::collections::HashMap;
use std::time::Duration;

use regatta_core::digest::Digest;
use regatta_core::{Error, Result};
use regatta_workflow::web::{Method, Request};
use serde::Serialize;
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Between the tries.
const PAUSES: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Done,
    Held,
    Failed,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct News {
    pub project: String,
    /// Empty if it is about the source as a whole.
    pub app: String,
    pub version: Option<Digest>,
    pub commit: Option<String>,
    pub outcome: Outcome,
    pub message: String,
}

pub struct Notifier {
    request: Option<Request>,
    /// By app.
    last: HashMap<String, News>,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Held => "held",
            Self::Failed => "failed",
        }
    }
}

impl Notifier {
    pub fn new(url: Option<&str>) -> Result<Self> {
        // The address of a webhook is often its only key, so it is never shown.
        let refused = |_| Error::usage("REGATTA_NOTIFY_URL is no http:// or https:// address");
        let request = url.map(|url| Request::new(Method::POST, url).map_err(refused));
        Ok(Self {
            request: request
                .transpose()?
                .map(|it| it.timeout(TIMEOUT).without_redirects()),
            last: HashMap::new(),
        })
    }

    /// The same will be news again.
    pub fn forget(&mut self, app: &str) {
        self.last.remove(app);
    }

    /// False if it is no news: a rollout that is tried again often ends as before.
    pub fn tell(&mut self, news: News) -> bool {
        let is_same = |last: &News| {
            (last.version, last.outcome, &last.message)
                == (news.version, news.outcome, &news.message)
                && (!news.app.is_empty() || last.commit == news.commit)
        };
        if self.last.get(&news.app).is_some_and(is_same) {
            return false;
        }
        let News {
            app,
            outcome,
            message,
            ..
        } = &news;
        if *outcome == Outcome::Failed {
            tracing::error!(app, outcome = outcome.word(), "{message}");
        } else {
            tracing::info!(app, outcome = outcome.word(), "{message}");
        }
        if let Some(request) = self.request.clone() {
            let mut body = json!(news);
            body["text"] = for_chat(&format!("{}: {message}", news.project)).into();
            tokio::spawn(deliver(request.json(&body)));
        }
        self.last.insert(news.app.clone(), news);
        true
    }
}

/// Slack and its kin read `text` as markup, in which `<!channel>` would call everyone.
fn for_chat(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

async fn deliver(request: Request) {
    let mut pauses = PAUSES.into_iter();
    loop {
        let status = request
            .clone()
            .send()
            .await
            .ok()
            .map(|response| response.status);
        let may_pass = status.is_none_or(|it| it.is_server_error() || it.as_u16() == 429);
        match pauses.next().filter(|_| may_pass) {
            Some(pause) => tokio::time::sleep(pause).await,
            None if status.is_some_and(|it| it.is_success()) => return,
            None => {
                return tracing::warn!(
                    status = status.map(|it| it.as_u16()),
                    "the webhook took no message"
                );
            }
        }
    }
}
