//! An HTTP relay on loopback, before a scene's API server. It notes requests and injects faults.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;

use crate::access::Access;
use crate::scene::{Scene, lab};

/// The flag that sends a command through the relay.
pub const RELAYED: &str = "--kubeconfig relayed";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub enum Fate {
    Pass,
    /// The relay answers by itself, with this code and message.
    Refuse(u16, String),
    /// 429, with this many seconds as `Retry-After`.
    Throttle(u64),
    /// The server carries it out, and the connection breaks before its answer.
    LoseReply,
    /// The answer begins, and nothing ever follows.
    GoSilent,
}

type Rule = Box<dyn FnMut(&mut Request) -> Fate + Send>;

pub struct Relay(Arc<Shared>);

struct Shared {
    server: SocketAddr,
    tls: Arc<ClientConfig>,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Request>>,
}

impl Relay {
    pub fn before(scene: &Scene) -> Self {
        let mut access = Access::to(scene);
        let shared = Arc::new(Shared {
            server: access.address(),
            tls: trusting_the_lab(),
            rule: Mutex::new(Box::new(|_| Fate::Pass)),
            seen: Mutex::default(),
        });
        let relay = Self(Arc::clone(&shared));
        let address = listen(move |client| shared.serve(client));
        access.cluster = json!({"server": format!("http://{address}")});
        access.save(scene, "relayed");
        relay
    }

    /// `rule` decides on each request from now on, and may edit it.
    pub fn rule(&self, rule: impl FnMut(&mut Request) -> Fate + Send + 'static) {
        *self.0.rule.lock().unwrap() = Box::new(rule);
    }

    /// The requests so far that `matter`, as they came.
    pub fn seen(&self, matter: impl Fn(&Request) -> bool) -> Vec<Request> {
        let seen = self.0.seen.lock().unwrap();
        seen.iter().filter(|it| matter(it)).cloned().collect()
    }

    #[track_caller]
    pub fn saw_none(&self, matter: impl Fn(&Request) -> bool) {
        assert!(!self.seen(|_| true).is_empty(), "the relay was not used");
        let lines: Vec<String> = self.seen(matter).iter().map(Request::line).collect();
        assert!(lines.is_empty(), "unexpected requests: {lines:#?}");
    }
}

impl Request {
    pub fn line(&self) -> String {
        format!("{} {}", self.method, self.target)
    }

    pub fn is_dry_run(&self) -> bool {
        self.target.contains("dryRun=") || self.body.contains("\"dryRun\"")
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.is_dry_run()
    }

    pub fn is_watch(&self) -> bool {
        self.target.contains("watch=true")
    }

    pub fn writes(&self, plural: &str) -> bool {
        self.is_write() && self.target.contains(&format!("/{plural}"))
    }

    pub fn header(&mut self, name: &str) -> Option<&mut String> {
        let header = self.headers.iter_mut().find(|(key, _)| key == name);
        header.map(|(_, value)| value)
    }

    pub fn read(client: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(client);
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut words = first.split(' ').map(str::to_owned);
        let header = |line: String| {
            let (name, value) = line.split_once(": ")?;
            Some((name.to_lowercase(), value.to_owned()))
        };
        let mut request = Self {
            method: words.next().unwrap_or_default(),
            target: words.next().unwrap_or_default(),
            headers: lines.map_while(header).collect(),
            body: String::new(),
        };
        let length = request.header("content-length");
        let length = length.map_or(0, |length| length.parse().unwrap());
        reader.take(length).read_to_string(&mut request.body)?;
        Ok(request)
    }
}

impl Shared {
    /// A connection carries one request, so that an answer can be copied without being parsed.
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let mut request = Request::read(&client)?;
        self.seen.lock().unwrap().push(request.clone());
        let fate = self.rule.lock().unwrap()(&mut request);
        match fate {
            Fate::Pass => self.forward(&request, &mut client),
            Fate::LoseReply => self.forward(&request, &mut io::sink()),
            Fate::Refuse(code, message) => refuse(&mut client, code, "", &message),
            Fate::Throttle(seconds) => {
                let header = format!("retry-after: {seconds}\r\n");
                refuse(&mut client, 429, &header, "too many requests")
            }
            Fate::GoSilent => {
                client.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")?;
                io::copy(&mut client, &mut io::sink()).map(drop)
            }
        }
    }

    fn forward(&self, request: &Request, answer: &mut impl Write) -> io::Result<()> {
        let tls = ClientConnection::new(Arc::clone(&self.tls), self.server.ip().into());
        let socket = TcpStream::connect(self.server)?;
        socket.set_nodelay(true)?;
        let mut server = StreamOwned::new(tls.unwrap(), socket);

        let mut lines = vec![format!("{} HTTP/1.1", request.line())];
        lines.extend((request.headers.iter()).map(|(name, value)| format!("{name}: {value}")));
        lines.extend(["connection: close", "", &request.body].map(str::to_owned));
        server.write_all(lines.join("\r\n").as_bytes())?;
        io::copy(&mut server, answer).map(drop)
    }
}

fn refuse(client: &mut TcpStream, code: u16, headers: &str, message: &str) -> io::Result<()> {
    let status = json!({"kind": "Status", "code": code, "message": message});
    let head = format!("HTTP/1.1 {code} Injected\r\nconnection: close\r\n{headers}");
    client.write_all(format!("{head}\r\n{status}").as_bytes())
}

/// Serves each connection to a new port on loopback on a thread of its own.
pub fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, serve) = (listener.local_addr().unwrap(), Arc::new(serve));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = Arc::clone(&serve);
            // A client that hangs up is no fault of the relay.
            thread::spawn(move || drop(serve(client)));
        }
    });
    address
}

#[expect(
    deprecated,
    reason = "the other provider, aws-lc, takes minutes to compile"
)]
fn trusting_the_lab() -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    let authority = CertificateDer::from_pem_file(lab().join("ca.crt")).unwrap();
    roots.add(authority).unwrap();
    let config = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config)
}
