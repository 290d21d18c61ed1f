//! Proxies between Regatta and a cluster, and what they may see.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{CONFIG, status_with, wrapped};
use crate::access::{Access, ClosedPort};
use crate::relay::{Relay, Request, listen};
use crate::scene::{Scene, lab, run};
use crate::stock::many_flags;
use crate::webhook::identity;

/// A proxy that takes every connection to one server, whichever is asked for.
struct Proxy {
    address: SocketAddr,
    asked_for: Arc<Mutex<Vec<String>>>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// What the client asks for, and the stream on which it has been told yes.
type Greeted = io::Result<(String, Box<dyn Stream>)>;

impl Proxy {
    fn to(scene: &Scene) -> Self {
        Self::speaking(Access::to(scene).address(), greet_in_http)
    }

    fn speaking(
        server: SocketAddr,
        greet: impl Fn(TcpStream) -> Greeted + Send + Sync + 'static,
    ) -> Self {
        let asked_for = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&asked_for);
        let address = listen(move |socket| {
            let (wish, mut client) = greet(socket.try_clone()?)?;
            log.lock().unwrap().push(wish);
            let mut server = TcpStream::connect(server)?;
            // One thread serves both directions, since a TLS stream cannot be split.
            for socket in [&socket, &server] {
                socket.set_read_timeout(Some(Duration::from_millis(1)))?;
            }
            loop {
                pass_on(&mut client, &mut server)?;
                pass_on(&mut server, &mut client)?;
            }
        });
        Self { address, asked_for }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn connections(&self) -> Vec<String> {
        self.asked_for.lock().unwrap().clone()
    }
}

/// Copies until there is a pause, and fails at the end.
fn pass_on(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut bytes = [0; 8192];
    loop {
        match from.read(&mut bytes) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => to.write_all(&bytes[..count])?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn greet_in_http(mut client: impl Stream + 'static) -> Greeted {
    let request = Request::read(&mut client)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok((request.target, Box::new(client)))
}

/// RFC 1928, with the password of RFC 1929 and a host name.
fn greet_in_socks(client: TcpStream) -> Greeted {
    let skip = |count| (&client).read_exact(&mut vec![0; count]);
    let text = || {
        let (mut length, mut text) = ([0], String::new());
        (&client).read_exact(&mut length)?;
        (&client).take(length[0].into()).read_to_string(&mut text)?;
        io::Result::Ok(text)
    };
    let _methods = skip(1).and_then(|()| text())?;
    (&client).write_all(&[5, 2])?;
    let (user, password) = (skip(1).and_then(|()| text())?, text()?);
    (&client).write_all(&[1, 0])?;
    let host = skip(4).and_then(|()| text())?;
    skip(2)?;
    (&client).write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok((format!("{user}:{password}@{host}"), Box::new(client)))
}

#[test]
fn hundreds_of_requests_share_one_connection_through_the_proxy_of_the_context() {
    let scene = Scene::on("c2");
    let (proxy, mut access) = (Proxy::to(&scene), Access::to(&scene));
    access.cluster["proxy-url"] = json!(proxy.url());
    access.save(&scene, "config");
    scene.source(&many_flags(200, "info"));
    let mut apply = scene.prepared(&format!("apply app --yes {CONFIG}"));
    run(apply.env("NO_PROXY", "*"), "").succeeds();
    scene.has_nothing_to_do("");

    // The first two requests go out before the protocol is known.
    let connections = proxy.connections();
    assert!((1..=2).contains(&connections.len()), "{connections:?}");
}

#[test]
fn the_proxy_of_the_environment_is_used_and_the_server_checked_by_its_tls_name() {
    let scene = Scene::on("c2");
    let (proxy, mut access) = (Proxy::to(&scene), Access::to(&scene));
    let status = |access: &Access| {
        access.save(&scene, "config");
        let mut command = scene.prepared(&format!("status {CONFIG}"));
        run(
            command.env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", ""),
            "",
        )
    };
    access.cluster["server"] = json!("https://cluster.invalid");
    status(&access).exits(1).says("tls-server-name");
    access.cluster["tls-server-name"] = json!("localhost");
    status(&access).succeeds();
    assert_eq!(proxy.connections()[0], "cluster.invalid:443");
}

#[test]
fn a_server_that_no_proxy_names_is_reached_directly() {
    let scene = Scene::on("c2");
    let proxy = Proxy::to(&scene);
    let host = Access::to(&scene).address().ip().to_string();
    let mut command = scene.prepared("status");
    run(
        command
            .env("HTTPS_PROXY", proxy.url())
            .env("NO_PROXY", host),
        "",
    )
    .succeeds();
    assert_eq!(proxy.connections(), [""; 0]);
}

#[test]
fn a_socks_proxy_is_given_its_password_and_the_name_of_the_server() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    let proxy = Proxy::speaking(access.address(), greet_in_socks);
    access.cluster["server"] = json!(format!("https://localhost:{}", access.address().port()));
    access.cluster["proxy-url"] = json!(format!("socks5://me:p%40ss@{}", proxy.address));
    status_with(&scene, &access).succeeds();
    assert_eq!(proxy.connections()[0], "me:p@ss@localhost");
}

#[test]
fn an_https_proxy_is_used_once_the_authorities_of_the_cluster_vouch_for_it() {
    let scene = Scene::on("c2");
    let (mut access, (certificate, tls)) = (Access::to(&scene), identity());
    let proxy = Proxy::speaking(access.address(), move |client| {
        let tls = ServerConnection::new(Arc::clone(&tls)).unwrap();
        greet_in_http(StreamOwned::new(tls, client))
    });
    access.cluster["proxy-url"] = json!(format!("https://{}", proxy.address));
    let distrusted = status_with(&scene, &access).exits(1);
    distrusted
        .says("invalid peer certificate")
        .says("through the proxy");

    let authorities = fs::read_to_string(lab().join("ca.crt")).unwrap() + &certificate;
    access.cluster["certificate-authority-data"] = json!(wrapped(authorities));
    status_with(&scene, &access).succeeds();
    assert_eq!(proxy.connections()[0], access.address().to_string());
}

#[test]
fn a_proxy_that_is_down_is_named_without_its_password() {
    let (scene, port) = (Scene::without_namespace("c2"), ClosedPort::new());
    let (mut access, address) = (Access::to(&scene), port.url().replace("https://", ""));
    for scheme in ["http", "socks5"] {
        access.cluster["proxy-url"] = json!(format!("{scheme}://me:hunter2@{address}"));
        let ran = status_with(&scene, &access).exits(1);
        ran.says(&format!("through the proxy {address}"))
            .never_says("hunter2");
    }
}

#[test]
fn no_token_leaves_this_machine_in_clear_text() {
    let scene = Scene::on("c2");
    let (relay, mut access) = (Relay::before(&scene), Access::to(&scene));
    let relayed: Value =
        serde_json::from_slice(&fs::read(scene.folder().join("relayed")).unwrap()).unwrap();
    access.cluster = relayed["clusters"][0]["cluster"].clone();
    let server = access.cluster["server"].as_str().unwrap();
    let proxy = Proxy::speaking(server["http://".len()..].parse().unwrap(), greet_in_http);
    access.cluster["proxy-url"] = json!(proxy.url());
    status_with(&scene, &access)
        .exits(1)
        .says("only over https://");
    relay.saw_none(|request| request.clone().header("authorization").is_some());
}
