//! A small blocking client for the lab's own API servers.
//!
//! It shares no code with the product, so that it can check the product's work.

use std::fs;
use std::io::BufReader;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::WithBody;
use ureq::{Agent, Body, RequestBuilder};

use super::home::Home;
use super::{certificates, kubeconfig};

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    server: String,
    authorization: String,
}

impl Api {
    pub const USER_AGENT: &str = "regatta-lab";

    pub(super) fn connect(home: &Home, context: &str) -> Result<Self> {
        let access = kubeconfig::access(home, context)?;
        let ca = Certificate::from_pem(&fs::read(home.join(certificates::CA))?)?;
        let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[ca]));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .user_agent(Self::USER_AGENT)
            .timeout_connect(Some(Duration::from_secs(30)));
        Ok(Self {
            agent: config.build().into(),
            server: access.server,
            authorization: format!("Bearer {}", access.token),
        })
    }

    /// Whether the path can be read.
    pub fn has(&self, path: &str) -> bool {
        self.read(path).is_ok()
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        let body = BufReader::new(self.read(path)?.into_reader());
        Ok(serde_json::from_reader(body)?)
    }

    /// `None` unless it can be read. Unlike [`Self::has`], it keeps the connection for the next.
    pub fn find(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let request = self.authorize(self.agent.get(self.url(path))).config();
        let response = request.http_status_as_error(false).build().call()?;
        let is_found = response.status().is_success();
        let body = response.into_body().read_to_vec()?;
        Ok(is_found.then_some(body))
    }

    /// Each object of the collection as it is now, then each change, until the server hangs up.
    pub fn watch(&self, path: &str) -> Result<impl Iterator<Item = Value> + use<>> {
        let body = self.read(&format!("{path}?watch=true&resourceVersion=0"))?;
        let events = serde_json::Deserializer::from_reader(BufReader::new(body.into_reader()));
        Ok(events.into_iter().map_while(Result::ok))
    }

    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .with_context(|| format!("could not create the namespace {name}"))
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<()> {
        let request = self.agent.post(self.url(collection));
        self.write(request.content_type("application/json"), object)
            .with_context(|| format!("POST {collection}"))
    }

    pub fn merge(&self, path: &str, fields: &Value) -> Result<()> {
        let request = self.agent.patch(self.url(path));
        self.write(request.content_type("application/merge-patch+json"), fields)
            .with_context(|| format!("PATCH {path}"))
    }

    fn write(&self, request: RequestBuilder<WithBody>, body: &Value) -> Result<()> {
        let response = self.authorize(request).send(body.to_string())?;
        // Reading to the end lets the connection be used again.
        response.into_body().read_to_vec()?;
        Ok(())
    }

    fn read(&self, path: &str) -> Result<Body> {
        let response = self.authorize(self.agent.get(self.url(path))).call();
        Ok(response.with_context(|| format!("GET {path}"))?.into_body())
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server)
    }

    fn authorize<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        request.header("Authorization", &self.authorization)
    }
}
