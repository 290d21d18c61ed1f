//! Kubeconfigs that reach a scene's cluster by another way, or as another user.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::scene::{Scene, lab};

/// The parts of a kubeconfig with one context.
pub struct Access {
    pub cluster: Value,
    pub user: Value,
    pub context: Value,
}

impl Access {
    /// As the lab's administrator has it.
    pub fn to(scene: &Scene) -> Self {
        let config = fs::read(lab().join("kubeconfig")).unwrap();
        let config: Value = serde_json::from_slice(&config).unwrap();
        let mut clusters = config["clusters"].as_array().unwrap().iter();
        let cluster = clusters.find(|it| it["name"] == scene.context).unwrap();
        Self {
            cluster: cluster["cluster"].clone(),
            user: config["users"][0]["user"].clone(),
            context: json!({"cluster": "lab", "user": "tester"}),
        }
    }

    pub fn address(&self) -> SocketAddr {
        let server = self.cluster["server"].as_str().unwrap();
        server.trim_start_matches("https://").parse().unwrap()
    }

    pub fn token(&self) -> String {
        self.user["token"].as_str().unwrap().to_owned()
    }

    /// Writes it to `file` in the scene's folder, under the scene's name for the context.
    pub fn save(&self, scene: &Scene, file: &str) {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": scene.context,
            "clusters": [{"name": "lab", "cluster": self.cluster}],
            "users": [{"name": "tester", "user": self.user}],
            "contexts": [{"name": scene.context, "context": self.context}],
        });
        fs::write(scene.folder().join(file), config.to_string()).unwrap();
    }
}

/// A port on loopback that refuses connections, and that nothing else can take meanwhile.
pub struct ClosedPort(tokio::net::TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.0.local_addr().unwrap())
    }
}
