//! Where `http` and `check` send their requests, and with which credentials.

use regatta_core::mask::{Secret, is_secret_name};
use regatta_core::{Error, Result};
use regatta_source::project::{Text, Texts};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Check, Context, is_computed};
use crate::web::{self, Method, Request, Response};

const LONGEST_QUOTE: usize = 300;

#[derive(Deserialize, JsonSchema)]
pub struct Endpoint {
    /// It starts with `http://` or `https://`.
    url: String,
    /// More headers, by name.
    #[serde(default)]
    headers: Texts,
    /// A token for the header `Authorization`.
    bearer: Option<String>,
    /// A CA to trust beside the system's: a PEM file, or its text.
    ca: Option<String>,
}

impl Endpoint {
    pub fn check(&self, check: &Check<'_>) -> Result<()> {
        if is_computed(&self.url) {
            return Ok(());
        }
        let checked = Request::new(Method::GET, &self.url).map(drop);
        checked.map_err(|error| error.at(&check.place("url")))
    }

    pub fn shown(&self) -> String {
        web::shown(&self.url)
    }

    /// Credentials are masked from here on, also those that come from no secret.
    pub fn request(&self, method: Method, context: &Context<'_>) -> Result<Request> {
        let mut request = Request::new(method, &self.url)?;
        if let Some((user, password)) = request.login() {
            context.hide(Secret::new(password));
            context.hide(Secret::new(format!("{user}:{password}")));
        }
        for (name, Text(value)) in &self.headers {
            if is_credential(name) {
                let token = value.split_whitespace().last().unwrap_or_default();
                context.hide(Secret::new(token));
            }
            request = request.header(name, value)?;
        }
        if let Some(token) = self.bearer.as_deref().map(str::trim) {
            context.hide(Secret::new(token));
            request = request.header("authorization", &format!("Bearer {token}"))?;
        }
        match &self.ca {
            None => Ok(request),
            Some(pem) if pem.contains("-----BEGIN") => {
                (request.trusting(pem.as_bytes())).map_err(|error| error.context("`ca`"))
            }
            Some(file) => regatta_source::bounds::read(&context.fleet().project.inputs.path(file))
                .map_err(|error| Error::new(error.to_string()))
                .and_then(|pem| request.trusting(&pem))
                .map_err(|error| error.context(format!("cannot read the CA {file}"))),
        }
    }
}

pub fn is_credential(header: &str) -> bool {
    let header = header.to_lowercase();
    header.ends_with("authorization") || header.ends_with("cookie") || is_secret_name(&header)
}

/// The status and the start of the body, on one line.
pub fn quote(response: &Response, context: &Context<'_>) -> String {
    let body = context.mask().text(&response.body).into_owned();
    let line = body.split_whitespace().collect::<Vec<_>>().join(" ");
    match &line[..line.floor_char_boundary(LONGEST_QUOTE)] {
        "" => response.status.to_string(),
        start => format!("{}: {start}", response.status),
    }
}
