//! Requests to a Docker engine, as values.

use bytes::Bytes;
use http::Method;
use http_body_util::{BodyExt, Full};
use serde_json::Value;

use super::Body;

pub struct Request {
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Body,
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
            method,
            path,
            headers: Vec::new(),
            body: full(Bytes::new()),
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
            body: full(body.to_string().into()),
            ..self
        }
        .header("content-type", "application/json")
    }

    pub fn archive(self, body: Body) -> Self {
        Self { body, ..self }.header("content-type", "application/x-tar")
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
}

pub fn full(bytes: Bytes) -> Body {
    Full::new(bytes)
        .map_err(|never| match never {})
        .boxed_unsync()
}
