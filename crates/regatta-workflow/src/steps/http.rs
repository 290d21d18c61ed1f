//! `http`: calls a webhook, or tests that a service answers as it should.

use std::time::Duration;

use async_trait::async_trait;
use regatta_core::mask::Secret;
use regatta_core::object::{entries, items};
use regatta_core::path::plain;
use regatta_core::{Error, Result};
use regatta_source::project::{OneOrMany, Text};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::condition::{Truth, truth};
use super::endpoint::{Endpoint, is_credential, quote};
use super::{Check, Context, Kind, Stop, is_computed};
use crate::web::{Method, Request, Response};

const RESPONSE: &str = "response";
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Sends one HTTP request.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Http {
    #[serde(flatten)]
    endpoint: Endpoint,
    /// Default: POST with `body` or `json`, and otherwise GET.
    method: Option<String>,
    /// Text to send.
    body: Option<String>,
    /// A value to send as JSON.
    json: Option<Value>,
    /// The statuses that count as success, such as `204` or `3xx`. Default: `2xx`.
    status: Option<OneOrMany<Text>>,
    /// A CEL condition on `response` that has to hold too.
    expect: Option<String>,
    /// The response is secret: it is masked, and not stored.
    #[serde(default)]
    secret: bool,
}

#[async_trait(?Send)]
impl Kind for Http {
    fn conditions() -> &'static [(&'static str, &'static [&'static str])] {
        &[("expect", &[RESPONSE])]
    }

    fn check(&self, check: &Check<'_>) -> Result<()> {
        let at = |key| move |error: Error| error.at(&check.place(key));
        let mut flaws = Vec::from_iter(self.endpoint.check(check).err());
        if !self.method.as_deref().is_some_and(is_computed) {
            flaws.extend(self.method().err().map(at("method")));
        }
        let written = self.statuses().into_iter().filter(|it| !is_computed(it));
        flaws.extend(written.filter_map(|it| check_status(it).err().map(at("status"))));
        if self.body.is_some() && self.json.is_some() {
            flaws.push(Error::new("`http` has both `body` and `json`").hint("keep one of them"));
        }
        Error::all(flaws)
    }

    fn needs_target(&self) -> bool {
        false
    }

    fn timeout(&self, _context: &Context<'_>) -> Option<Duration> {
        Some(Duration::from_secs(30))
    }

    fn preview(&self) -> String {
        format!("{} {}", self.method_name(), self.endpoint.shown())
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let sent = self.request(context)?.send().await;
        let judged = sent.and_then(|response| self.judge(&response, context));
        Ok(judged.map_err(|error| error.context(self.preview()))?)
    }

    /// Even a GET may start something, so nothing is sent.
    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        self.request(context).map(|_| None)
    }
}

impl Http {
    fn request(&self, context: &Context<'_>) -> Result<Request> {
        self.statuses().into_iter().try_for_each(check_status)?;
        let mut request = self.endpoint.request(self.method()?, context)?;
        if self.statuses().iter().any(|status| status.starts_with('3')) {
            request = request.without_redirects();
        }
        Ok(match (&self.json, &self.body) {
            (Some(json), _) => request.json(json),
            (None, Some(body)) => request.body("text/plain; charset=utf-8", body.as_str()),
            (None, None) => request,
        })
    }

    fn judge(&self, response: &Response, context: &Context<'_>) -> Result<Value> {
        let result = json!({
            "status": response.status.as_u16(),
            "headers": response.headers,
            "body": response.body,
            "json": response.json(),
        });
        for (_, value) in (response.headers.iter()).filter(|(name, _)| is_credential(name)) {
            context.hide(Secret::new(value));
        }
        if self.secret {
            hide_texts(&result["body"], context);
            hide_texts(&result["json"], context);
        }

        let matches = |pattern: &&str| {
            let mut digits = pattern.chars().zip(response.status.as_str().chars());
            digits.all(|(wanted, digit)| wanted == digit || wanted.eq_ignore_ascii_case(&'x'))
        };
        let (statuses, answer) = (self.statuses(), quote(response, context));
        if !statuses.iter().any(matches) {
            let hint = if response.status.is_redirection() {
                "this redirect is not followed; give `url` the address that it leads to".to_owned()
            } else {
                format!("`status` asks for {}", statuses.join(" or "))
            };
            return Err(Error::new(format!("it answered {answer}")).hint(hint));
        }
        let ask = |source| truth(context, "expect", source, (RESPONSE, &result));
        match self.expect.as_deref().map(ask).transpose()? {
            None | Some(Truth::Holds) => context.progress(&response.status.to_string()),
            Some(Truth::Lacks(error)) => return Err(error.context(format!("it answered {answer}"))),
            Some(Truth::Fails) => {
                return Err(Error::new(format!("`expect` does not hold for {answer}")));
            }
        }
        Ok(result)
    }

    fn method_name(&self) -> &str {
        match &self.method {
            Some(name) => name,
            None if self.body.is_some() || self.json.is_some() => "POST",
            None => "GET",
        }
    }

    fn method(&self) -> Result<Method> {
        let name = self.method_name().to_uppercase();
        let known = name.parse().ok().filter(|_| METHODS.contains(&&*name));
        known.ok_or_else(|| {
            Error::new(format!("`{}` is no method", self.method_name()))
                .hint(format!("use one of {}", METHODS.join(", ")))
        })
    }

    fn statuses(&self) -> Vec<&str> {
        match &self.status {
            Some(OneOrMany::One(Text(status))) => vec![status],
            Some(OneOrMany::Many(all)) if !all.is_empty() => all.iter().map(|it| &*it.0).collect(),
            _ => vec!["2xx"],
        }
    }
}

fn check_status(pattern: &str) -> Result<()> {
    match pattern.to_lowercase().as_bytes() {
        [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] | [b'1'..=b'5', b'x', b'x'] => Ok(()),
        _ => {
            Err(Error::new(format!("`{pattern}` is no status"))
                .hint("write one such as 200 or 2xx"))
        }
    }
}

fn hide_texts(value: &Value, context: &Context<'_>) {
    if value.is_string() || value.is_number() {
        context.hide(Secret::new(plain(value)));
    }
    for inner in entries(value).map(|(_, it)| it).chain(items(value)) {
        hide_texts(inner, context);
    }
}
