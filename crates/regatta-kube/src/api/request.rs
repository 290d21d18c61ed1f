//! Requests to an API server, as values. Each can be repeated safely: a write carries the
//! precondition that makes a second try fail instead of doing the work twice.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use regatta_core::printable;
use serde_json::Value;

const JSON: &str = "application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct Request {
    pub(super) method: Method,
    pub(super) path: String,
    query: Vec<(&'static str, String)>,
    pub(super) accept: &'static str,
    pub(super) content: Option<(&'static str, Bytes)>,
    /// For how long a passing failure is tried again.
    pub(super) patience: Duration,
    /// It does not queue behind other requests.
    pub(super) urgent: bool,
    pub is_optional: bool,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            query: Vec::new(),
            accept: JSON,
            content: None,
            patience: Duration::from_secs(30),
            urgent: false,
            is_optional: false,
        }
    }

    /// A server-side apply that takes every field it names. Conflicts are settled in the plan.
    pub fn apply(path: String, manager: &str, object: &Value) -> Self {
        Self::apply_unforced(path, manager, object).query("force", "true")
    }

    /// Fails with 409 where another manager has set a field to another value.
    pub fn apply_unforced(path: String, manager: &str, object: &Value) -> Self {
        Self::write(Method::PATCH, path, "application/apply-patch+yaml", object).managed_by(manager)
    }

    pub fn strategic_patch(path: String, manager: &str, changes: &Value) -> Self {
        let content_type = "application/strategic-merge-patch+json";
        Self::write(Method::PATCH, path, content_type, changes).managed_by(manager)
    }

    pub fn json_patch(path: String, manager: &str, operations: &Value) -> Self {
        let content_type = "application/json-patch+json";
        Self::write(Method::PATCH, path, content_type, operations).managed_by(manager)
    }

    pub fn merge_patch(path: String, manager: &str, changes: &Value) -> Self {
        Self::write(Method::PATCH, path, "application/merge-patch+json", changes)
            .managed_by(manager)
    }

    pub fn create(collection: String, manager: &str, object: &Value) -> Self {
        Self::write(Method::POST, collection, JSON, object).managed_by(manager)
    }

    pub fn put(path: String, manager: &str, object: &Value) -> Self {
        Self::write(Method::PUT, path, JSON, object).managed_by(manager)
    }

    pub fn delete(path: String, options: &Value) -> Self {
        Self::write(Method::DELETE, path, JSON, options)
    }

    fn write(method: Method, path: String, content_type: &'static str, body: &Value) -> Self {
        // The server reads an apply as YAML, which forbids some characters that JSON allows raw.
        let body = printable::json(body.to_string()).into();
        Self {
            method,
            content: Some((content_type, body)),
            ..Self::get(path)
        }
    }

    fn managed_by(self, manager: &str) -> Self {
        self.query("fieldManager", manager)
            .query("fieldValidation", "Strict")
    }

    /// A delete takes this in its options instead.
    pub fn dry_run(self) -> Self {
        self.query("dryRun", "All")
    }

    pub fn metadata_only(self) -> Self {
        self.accepting(METADATA_LIST)
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn urgent(self) -> Self {
        Self {
            urgent: true,
            ..self
        }
    }

    /// For a list or a watch that its caller can do without: it does not wait long for the server's
    /// cache of its kind, which never starts while a conversion webhook is down.
    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }

    pub fn query(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.query.push((key, value.into()));
        self
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.query.iter().any(|(key, _)| *key == "dryRun")
    }

    pub(super) fn path_and_query(&self) -> String {
        if self.query.is_empty() {
            return self.path.clone();
        }
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.query)
            .finish();
        format!("{}?{query}", self.path)
    }
}
