//! An HTTP relay before a scene's API server or a Docker host. It notes requests and injects faults.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use crate::access::Access;
use crate::docker::site::Site;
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
    /// 503, likewise.
    Unavailable(u64),
    /// The server carries it out, and the connection breaks before its answer.
    LoseReply,
    /// The answer begins, and nothing ever follows.
    GoSilent,
    /// The connection breaks, and the server never hears of it.
    Drop,
    /// The server carries it out, and its answer takes this much longer.
    Delay(Duration),
    /// The connection breaks, and the server gets it this much later all the same.
    ArriveLate(Duration),
}

type Rule = Box<dyn FnMut(&mut Request) -> Fate + Send>;

pub struct Relay(Arc<Shared>);

struct Shared {
    server: Server,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Request>>,
}

enum Server {
    Cluster(SocketAddr, Arc<ClientConfig>),
    Host(PathBuf),
}

/// Reads from a scene's API server, past any relay and far more cheaply than kubectl.
pub struct Reader {
    server: Server,
    token: String,
}

impl Relay {
    pub fn before(scene: &Scene) -> Self {
        let mut access = Access::to(scene);
        let relay = Self::new(Server::Cluster(access.address(), trusting_the_lab()));
        let shared = Arc::clone(&relay.0);
        let address = listen(move |client| shared.serve(client));
        access.cluster = json!({"server": format!("http://{address}")});
        access.save(scene, "relayed");
        relay
    }

    /// From now on the site's commands go through these, one for each host.
    pub fn before_hosts(site: &mut Site) -> Vec<Self> {
        let before = |(url, host): (&mut String, &usize)| {
            let relay = Self::new(Server::Host(url.trim_start_matches("unix://").into()));
            let socket = site.scene.folder().join(format!("h{host}.sock"));
            let (listener, shared) = (UnixListener::bind(&socket).unwrap(), Arc::clone(&relay.0));
            serve_each(
                move || Ok(listener.accept()?.0),
                move |client| shared.serve(client),
            );
            *url = format!("unix://{}", socket.display());
            relay
        };
        site.urls.iter_mut().zip(&site.hosts).map(before).collect()
    }

    fn new(server: Server) -> Self {
        Self(Arc::new(Shared {
            server,
            rule: Mutex::new(Box::new(|_| Fate::Pass)),
            seen: Mutex::default(),
        }))
    }

    /// `rule` decides on each request from now on, and may edit it.
    pub fn rule(&self, rule: impl FnMut(&mut Request) -> Fate + Send + 'static) {
        *self.0.rule.lock().unwrap() = Box::new(rule);
    }

    /// The rule that refuses every write to `plural`, and passes all else.
    pub fn refuse_writes(&self, plural: &'static str, code: u16, message: &'static str) {
        self.rule(move |request| {
            if request.writes(plural) {
                Fate::Refuse(code, message.to_owned())
            } else {
                Fate::Pass
            }
        });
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

impl Reader {
    pub fn of(scene: &Scene) -> Self {
        let access = Access::to(scene);
        Self {
            server: Server::Cluster(access.address(), trusting_the_lab()),
            token: access.token(),
        }
    }

    /// The body of the answer, whatever its code, or `None` if there was no answer.
    pub fn get(&self, path: &str) -> Option<Value> {
        self.ask("GET", path)
    }

    pub fn ask(&self, method: &str, path: &str) -> Option<Value> {
        // With HTTP/1.0 the answer comes in one piece.
        let request = format!(
            "{method} {path} HTTP/1.0\r\nauthorization: Bearer {}\r\n\r\n",
            self.token
        );
        let mut answer = Vec::new();
        drop(self.server.exchange(&request, &mut answer));
        serde_json::from_str(str::from_utf8(&answer).ok()?.split_once("\r\n\r\n")?.1).ok()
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

    pub fn read(client: impl Read) -> io::Result<Self> {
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
    fn serve(&self, mut client: impl Read + Write) -> io::Result<()> {
        let mut request = Request::read(&mut client)?;
        self.seen.lock().unwrap().push(request.clone());
        let fate = self.rule.lock().unwrap()(&mut request);
        match fate {
            Fate::Pass => self.forward(&request, &mut client),
            Fate::LoseReply => self.forward(&request, &mut io::sink()),
            Fate::Drop => Ok(()),
            Fate::Delay(delay) => self.forward(&request, &mut Late(client, Some(delay))),
            Fate::ArriveLate(delay) => {
                drop(client);
                thread::sleep(delay);
                self.forward(&request, &mut io::sink())
            }
            Fate::Refuse(code, message) => refuse(&mut client, code, "", &message),
            Fate::Throttle(seconds) => put_off(&mut client, 429, seconds, "too many requests"),
            Fate::Unavailable(seconds) => put_off(&mut client, 503, seconds, "unavailable"),
            Fate::GoSilent => {
                client.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")?;
                io::copy(&mut client, &mut io::sink()).map(drop)
            }
        }
    }

    fn forward(&self, request: &Request, answer: &mut impl Write) -> io::Result<()> {
        let mut lines = vec![format!("{} HTTP/1.1", request.line())];
        lines.extend((request.headers.iter()).map(|(name, value)| format!("{name}: {value}")));
        lines.extend(["connection: close", "", &request.body].map(str::to_owned));
        self.server.exchange(&lines.join("\r\n"), answer)
    }
}

impl Server {
    fn exchange(&self, request: &str, answer: &mut impl Write) -> io::Result<()> {
        fn over(
            mut server: impl Read + Write,
            request: &str,
            answer: &mut impl Write,
        ) -> io::Result<()> {
            server.write_all(request.as_bytes())?;
            io::copy(&mut server, answer).map(drop)
        }
        match self {
            Self::Host(socket) => over(UnixStream::connect(socket)?, request, answer),
            Self::Cluster(address, tls) => {
                let tls = ClientConnection::new(Arc::clone(tls), address.ip().into());
                let socket = TcpStream::connect(address)?;
                socket.set_nodelay(true)?;
                over(StreamOwned::new(tls.unwrap(), socket), request, answer)
            }
        }
    }
}

/// Holds back the first bytes that are written to it.
struct Late<W>(W, Option<Duration>);

impl<W: Write> Write for Late<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        thread::sleep(self.1.take().unwrap_or_default());
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn put_off(client: &mut impl Write, code: u16, seconds: u64, message: &str) -> io::Result<()> {
    refuse(
        client,
        code,
        &format!("retry-after: {seconds}\r\n"),
        message,
    )
}

fn refuse(client: &mut impl Write, code: u16, headers: &str, message: &str) -> io::Result<()> {
    let status = json!({"kind": "Status", "code": code, "message": message});
    let head = format!("HTTP/1.1 {code} Injected\r\nconnection: close\r\n{headers}");
    client.write_all(format!("{head}\r\n{status}").as_bytes())
}

/// Serves each connection to a new port on loopback on a thread of its own.
pub fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    serve_each(move || Ok(listener.accept()?.0), serve);
    address
}

fn serve_each<Client: Send + 'static>(
    accept: impl Fn() -> io::Result<Client> + Send + 'static,
    serve: impl Fn(Client) -> io::Result<()> + Send + Sync + 'static,
) {
    let serve = Arc::new(serve);
    thread::spawn(move || {
        for client in std::iter::repeat_with(accept).flatten() {
            let serve = Arc::clone(&serve);
            // A client that hangs up is no fault of the relay.
            thread::spawn(move || drop(serve(client)));
        }
    });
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
