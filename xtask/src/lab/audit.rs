//! Has an API server log each request, from which the benchmarks count a tool's.

use std::fs;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Api;
use super::home::Home;

/// The lab's own clients, which share the administrator's token with the tool.
const BYSTANDERS: [&str; 2] = ["kube-controller-manager", Api::USER_AGENT];

pub struct Request {
    /// As Kubernetes names it: `get`, `list`, `watch`, `patch` and so on.
    pub verb: String,
    /// Whether it asks about the server, and not about objects.
    pub is_discovery: bool,
    pub is_for_one_object: bool,
}

impl Request {
    pub fn is_read(&self) -> bool {
        matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

/// Each request is logged as it arrives, so the log is whole when the tool exits.
pub fn enable(home: &Home, cluster: &str, server: &mut Command) -> Result<()> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [{"level": "Metadata", "users": ["admin"]}],
    });
    let policy = home.write(&format!("{cluster}-audit.json"), policy.to_string())?;
    server.arg("--audit-policy-file").arg(policy);
    server.arg("--audit-log-path").arg(home.audit_log(cluster));
    Ok(())
}

pub fn requests(home: &Home, cluster: &str) -> Result<Vec<Request>> {
    // Controllers may still be writing to the log, so its last line may be cut short.
    let log = fs::read(home.audit_log(cluster))?;
    let events = serde_json::Deserializer::from_slice(&log).into_iter::<Value>();
    let own = events.map_while(Result::ok).filter(|event| {
        let agent = event["userAgent"].as_str().unwrap_or_default();
        !BYSTANDERS.iter().any(|it| agent.starts_with(it))
    });
    let requests = own.map(|event| Request {
        verb: event["verb"].as_str().unwrap_or_default().to_owned(),
        is_discovery: event["objectRef"].is_null(),
        is_for_one_object: event["objectRef"]["name"].is_string(),
    });
    Ok(requests.collect())
}
