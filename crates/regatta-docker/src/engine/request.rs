//! Requests to a Docker engine, as values.

use bytes::Bytes;
use http::Method;
use http_body_util::{BodyExt, Full};
use serde_json::Value;

use super::Body;

pub struct Request {
    method: Method,
    path: String,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
    /// It takes the place of `body`, and can be sent only once.
    stream: Option<Body>,
    is_repeatable: bool,
    /// It does not wait for a free connection.
    pub(super) urgent: bool,
}

impl Request {
    /// `path` is put together from parts, which are escaped.
    pub fn new(method: Method, path: &[&str]) -> Self {
        // Image names have slashes and colons that the engine wants as they are.
        let escape = |part: &&str| {
            part.split('/')
                .map(|piece| form_urlencoded::byte_serialize(piece.as_bytes()).collect::<String>())
                .collect::<Vec<_>>()
                .join("/")
        };
        let path = format!("/{}", path.iter().map(escape).collect::<Vec<_>>().join("/"));
        Self {
            is_repeatable: method.is_idempotent(),
            method,
            path,
            headers: Vec::new(),
            body: Bytes::new(),
            stream: None,
            urgent: false,
        }
    }

    pub fn get(path: &[&str]) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: &[&str]) -> Self {
        Self::new(Method::POST, path)
    }

    pub fn delete(path: &[&str]) -> Self {
        Self::new(Method::DELETE, path)
    }

    pub fn query(mut self, key: &str, value: impl AsRef<str>) -> Self {
        self.path
            .push(if self.path.contains('?') { '&' } else { '?' });
        self.path += &form_urlencoded::Serializer::new(String::new())
            .append_pair(key, value.as_ref())
            .finish();
        self
    }

    pub fn filters(self, filters: &Value) -> Self {
        self.query("filters", filters.to_string())
    }

    pub fn json(self, body: &Value) -> Self {
        Self {
            body: body.to_string().into(),
            ..self
        }
        .header("content-type", "application/json")
    }

    pub fn archive(self, body: Body) -> Self {
        let stream = Some(body);
        Self { stream, ..self }.header("content-type", "application/x-tar")
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn urgent(self) -> Self {
        Self {
            urgent: true,
            ..self
        }
    }

    /// For a POST that does no harm when it is carried out twice.
    pub fn repeatable(self) -> Self {
        Self {
            is_repeatable: true,
            ..self
        }
    }

    /// A copy to send if this one gets no answer, unless that could do harm.
    pub(super) fn spare(&self) -> Option<Self> {
        (self.is_repeatable && self.stream.is_none()).then(|| Self {
            method: self.method.clone(),
            path: self.path.clone(),
            headers: self.headers.clone(),
            body: self.body.clone(),
            stream: None,
            ..*self
        })
    }

    /// `prefix` names the version of the API.
    pub(super) fn build(self, prefix: &str) -> http::Result<http::Request<Body>> {
        let mut builder = http::Request::builder()
            .method(self.method)
            .uri(format!("{prefix}{}", self.path))
            .header("host", "docker");
        for (name, value) in self.headers {
            builder = builder.header(name, value);
        }
        builder.body(self.stream.unwrap_or_else(|| full(self.body)))
    }
}

pub fn full(bytes: Bytes) -> Body {
    Full::new(bytes)
        .map_err(|never| match never {})
        .boxed_unsync()
}
