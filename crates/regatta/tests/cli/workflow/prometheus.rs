//! A real Prometheus on loopback, which scrapes what a test sets.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::relay::{Request, listen};
use crate::scene::{lab, until};

pub struct Prometheus {
    address: String,
    metrics: Arc<Mutex<String>>,
    edition: AtomicU64,
    child: Child,
    _folder: TempDir,
}

impl Prometheus {
    /// `metrics` are lines such as `error_rate{pod="a"} 0.5`. Takes about five seconds.
    pub fn start(metrics: &str) -> Self {
        lab();
        let served = Arc::new(Mutex::new(String::new()));
        let page = Arc::clone(&served);
        let exporter = listen(move |mut client| {
            Request::read(&client)?;
            let head = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close";
            client.write_all(format!("{head}\r\n\r\n{}", page.lock().unwrap()).as_bytes())
        });

        let folder = tempfile::tempdir().unwrap();
        let job = format!("{{job_name: shop, static_configs: [{{targets: ['{exporter}']}}]}}");
        let configuration = format!("global: {{scrape_interval: 200ms}}\nscrape_configs: [{job}]");
        fs::write(folder.path().join("prometheus.yml"), configuration).unwrap();
        let address = free_address();
        let child = Command::new("prometheus")
            .args(["--web.listen-address", &address, "--log.level", "error"])
            .current_dir(folder.path())
            .spawn()
            .unwrap();
        let prometheus = Self {
            address,
            metrics: served,
            edition: AtomicU64::new(0),
            child,
            _folder: folder,
        };
        prometheus.set(metrics);
        prometheus
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Replaces all metrics, and returns once queries see the new ones.
    pub fn set(&self, metrics: &str) {
        let edition = self.edition.fetch_add(1, Ordering::SeqCst);
        *self.metrics.lock().unwrap() = format!("{}\nedition {edition}\n", metrics.trim());
        until("Prometheus has scraped", || {
            (self.query("edition")).is_ok_and(|answer| answer.contains(&format!(",\"{edition}\"]")))
        });
    }

    fn query(&self, name: &str) -> std::io::Result<String> {
        let mut server = TcpStream::connect(&self.address)?;
        server.write_all(format!("GET /api/v1/query?query={name} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        server.read_to_string(&mut answer).map(|_| answer)
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// This version does not say which port it got for port 0.
fn free_address() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}
