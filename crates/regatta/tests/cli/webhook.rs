//! An admission webhook that a test serves on loopback, for its own namespace only.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::scene::{Scene, run, until};

/// The object whose denial shows that the API server has begun to call the webhook.
const PROBE: &str = "webhook-probe";

pub enum Answer {
    Allow,
    Deny(String),
    /// The operations of a JSON patch.
    Patch(Value),
}

/// Is given the `request` of an `AdmissionReview`.
type Judge = dyn Fn(&Value) -> Answer + Send + Sync;

/// Sees the writes of config maps and Deployments until it is dropped.
pub struct Webhook<'a> {
    scene: &'a Scene,
    kind: &'static str,
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl<'a> Webhook<'a> {
    pub fn mutating(
        scene: &'a Scene,
        judge: impl Fn(&Value) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::install(scene, "MutatingWebhookConfiguration", Arc::new(judge))
    }

    pub fn validating(
        scene: &'a Scene,
        judge: impl Fn(&Value) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::install(scene, "ValidatingWebhookConfiguration", Arc::new(judge))
    }

    fn install(scene: &'a Scene, kind: &'static str, judge: Arc<Judge>) -> Self {
        let (certificate, tls) = identity();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let webhook = Self {
            scene,
            kind,
            address: listener.local_addr().unwrap(),
            is_stopped: Arc::default(),
        };
        let is_stopped = Arc::clone(&webhook.is_stopped);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if is_stopped.load(Ordering::SeqCst) {
                    break;
                }
                let (tls, judge) = (Arc::clone(&tls), Arc::clone(&judge));
                thread::spawn(move || serve(stream, tls, &*judge));
            }
        });

        // Not through the scene, which would fill in an `NS` that the certificate happens to hold.
        let create = format!("--context {} create -f -", scene.context);
        let configuration = webhook.configuration(&certificate).to_string();
        run(&mut scene.command("kubectl", &create), &configuration).succeeds();
        until("the webhook is called", || {
            let probe = scene.kubectl(&format!("create configmap {PROBE} --dry-run=server"));
            probe.stderr.contains("denied the request")
        });
        webhook
    }

    fn configuration(&self, certificate: &str) -> Value {
        let namespace = &self.scene.namespace;
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": self.kind,
            "metadata": {"name": namespace},
            "webhooks": [{
                "name": "test.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {
                    "url": format!("https://{}/", self.address),
                    "caBundle": BASE64_STANDARD.encode(certificate),
                },
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "rules": [{
                    "apiGroups": ["", "apps"],
                    "apiVersions": ["v1"],
                    "resources": ["configmaps", "deployments"],
                    "operations": ["CREATE", "UPDATE"],
                }],
            }],
        })
    }
}

impl Drop for Webhook<'_> {
    fn drop(&mut self) {
        self.scene.kubectl(&format!("delete {}/NS", self.kind));
        self.is_stopped.store(true, Ordering::SeqCst);
        // Wakes the listener, so that it sees the flag.
        drop(TcpStream::connect(self.address));
    }
}

/// A self-signed certificate for loopback in PEM, and the settings that serve it.
pub fn identity() -> (String, Arc<ServerConfig>) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[expect(
        deprecated,
        reason = "the other provider, aws-lc, takes minutes to compile"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())
        .unwrap();
    (made.cert.pem(), Arc::new(tls))
}

/// Answers one HTTP/1.1 request after another, until the API server hangs up.
fn serve(stream: TcpStream, tls: Arc<ServerConfig>, judge: &Judge) -> io::Result<()> {
    let connection = ServerConnection::new(tls).map_err(io::Error::other)?;
    let mut stream = BufReader::new(StreamOwned::new(connection, stream));
    loop {
        let mut length = 0;
        for line in stream.by_ref().lines() {
            let line = line?.to_lowercase();
            if line.is_empty() {
                break;
            }
            if let Some(value) = line.strip_prefix("content-length: ") {
                length = value.parse().map_err(io::Error::other)?;
            }
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        let review: Value = serde_json::from_slice(&body)?;

        let body = reply(&review["request"], judge).to_string();
        let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json";
        let response = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.get_mut().write_all(response.as_bytes())?;
        stream.get_mut().flush()?;
    }
}

fn reply(request: &Value, judge: &Judge) -> Value {
    let answer = match request["name"].as_str() {
        Some(PROBE) => Answer::Deny("it is up".to_owned()),
        // The controller manager puts this into every namespace.
        Some("kube-root-ca.crt") => Answer::Allow,
        _ => judge(request),
    };
    let mut response = match answer {
        Answer::Allow => json!({"allowed": true}),
        Answer::Deny(message) => json!({"allowed": false, "status": {"message": message}}),
        Answer::Patch(operations) => json!({
            "allowed": true,
            "patchType": "JSONPatch",
            "patch": BASE64_STANDARD.encode(operations.to_string()),
        }),
    };
    response["uid"] = request["uid"].clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
