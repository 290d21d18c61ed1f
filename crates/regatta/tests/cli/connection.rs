//! The ways to a cluster: credentials, proxies, names, and what is said when there is none.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, io, thread};

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::access::{Access, ClosedPort};
use crate::relay::{Fate, RELAYED, Relay, Request, listen};
use crate::scene::{Scene, lab, run};
use crate::stock::{flags, many_flags};

const CONFIG: &str = "--kubeconfig config";

/// A proxy that takes every `CONNECT` to the scene's server, whichever host is asked for.
struct Proxy {
    url: String,
    asked_for: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn to(scene: &Scene) -> Self {
        let (server, asked_for) = (Access::to(scene).address(), Arc::<Mutex<Vec<_>>>::default());
        let log = Arc::clone(&asked_for);
        let address = listen(move |client| {
            let request = Request::read(&client)?;
            log.lock().unwrap().push(request.target);
            let server = TcpStream::connect(server)?;
            io::Write::write_all(&mut &client, b"HTTP/1.1 200 OK\r\n\r\n")?;
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &server, &mut &client));
                drop(io::copy(&mut &client, &mut &server));
                server.shutdown(Shutdown::Both)
            })
        });
        let url = format!("http://{address}");
        Self { url, asked_for }
    }

    fn connections(&self) -> Vec<String> {
        self.asked_for.lock().unwrap().clone()
    }
}

/// A user whose plugin prints these tokens in turn, and adds a line to `runs` each time.
fn plugin_user(scene: &Scene, tokens: &[&str]) -> Value {
    let credential =
        |token| json!({"kind": "ExecCredential", "status": {"token": token}}).to_string();
    let lines: Vec<String> = tokens.iter().map(credential).collect();
    scene.write("credentials", &lines.join("\n"));
    let script = r#"echo run >>runs; sed -n "$(wc -l <runs)p" credentials"#;
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}})
}

fn plugin_runs(scene: &Scene) -> usize {
    let runs = fs::read_to_string(scene.folder().join("runs")).unwrap();
    runs.lines().count()
}

#[test]
fn a_credential_plugin_runs_once() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    access.user = plugin_user(&scene, &[&access.token()]);
    access.save(&scene, "config");
    scene.source(&many_flags(20, "info"));
    scene
        .regatta(&format!("apply app --yes {CONFIG}"))
        .succeeds();
    assert_eq!(plugin_runs(&scene), 1);
    scene.has_nothing_to_do("");
}

#[test]
fn a_token_that_expires_amid_many_writes_is_renewed_once() {
    let scene = Scene::on("c2");
    let (relay, token) = (Relay::before(&scene), Access::to(&scene).token());
    let file = scene.folder().join("relayed");
    let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    config["users"][0]["user"] = plugin_user(&scene, &["short-lived", &token]);
    fs::write(file, config.to_string()).unwrap();

    let mut has_expired = false;
    relay.rule(move |request| {
        has_expired |= request.writes("configmaps");
        if !has_expired {
            *request.header("authorization").unwrap() = format!("Bearer {token}");
        }
        Fate::Pass
    });
    scene.source(&many_flags(20, "info"));
    scene
        .regatta(&format!("apply app --yes {RELAYED}"))
        .succeeds();
    assert_eq!(plugin_runs(&scene), 2);
    scene.has_nothing_to_do("");
}

#[test]
fn refused_credentials_are_reported_and_not_shown() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    access.user = plugin_user(&scene, &["stale-token"; 4]);
    access.save(&scene, "config");
    let ran = scene.regatta(&format!("status {CONFIG}")).exits(1);
    ran.says("log in again").never_says("stale-token");
}

#[test]
fn a_client_certificate_logs_in() {
    let authority_key = fs::read_to_string(lab().join("ca.key")).unwrap();
    let mut authority = CertificateParams::default();
    authority
        .distinguished_name
        .push(DnType::CommonName, "lab-ca");
    let issuer = Issuer::new(authority, KeyPair::from_pem(&authority_key).unwrap());
    let (mut client, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    client.distinguished_name.push(DnType::CommonName, "tester");
    client
        .distinguished_name
        .push(DnType::OrganizationName, "system:masters");
    client.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];

    let scene = Scene::on("c2");
    let certificate = client.signed_by(&key, &issuer).unwrap();
    fs::write(scene.folder().join("client.crt"), certificate.pem()).unwrap();
    fs::write(scene.folder().join("client.key"), key.serialize_pem()).unwrap();
    let mut access = Access::to(&scene);
    access.user = json!({"client-certificate": "client.crt", "client-key": "client.key"});
    access.save(&scene, "config");
    scene.apply_with(&flags("info"), CONFIG);
}

#[test]
fn hundreds_of_requests_share_one_connection_through_the_proxy_of_the_context() {
    let scene = Scene::on("c2");
    let (proxy, mut access) = (Proxy::to(&scene), Access::to(&scene));
    access.cluster["proxy-url"] = json!(proxy.url);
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
            command.env("HTTPS_PROXY", &proxy.url).env("NO_PROXY", ""),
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
        command.env("HTTPS_PROXY", &proxy.url).env("NO_PROXY", host),
        "",
    )
    .succeeds();
    assert_eq!(proxy.connections(), [""; 0]);
}

#[test]
fn a_server_that_is_down_is_unreachable() {
    let (scene, port) = (Scene::without_namespace("c1"), ClosedPort::new());
    let mut access = Access::to(&scene);
    access.cluster["server"] = json!(port.url());
    access.save(&scene, "config");
    scene.source(&flags("info"));
    for line in [
        "plan app",
        "apply app --yes",
        "status",
        "rollback --yes",
        "destroy --yes",
    ] {
        let ran = scene.regatta(&format!("{line} {CONFIG} -o json")).exits(1);
        let ran = ran
            .says(&format!("cannot reach {}", port.url()))
            .says("hint:");
        let release = &ran.json()["releases"][0];
        assert_eq!(release["state"], "unreachable");
        assert_eq!(release["target"], "c1");
    }
}

#[test]
fn a_missing_context_is_answered_with_those_that_exist() {
    let scene = Scene::without_namespace("prod");
    let ran = scene.regatta("status -o json").exits(1);
    let ran = ran
        .says("no context in the kubeconfig matches `prod`")
        .says("c1, c2");
    assert!(ran.json()["releases"].is_array());
}

#[test]
fn a_user_without_rights_is_told_which_one_is_missing() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    access.user["as"] = json!("visitor");
    access.save(&scene, "config");
    scene.source(&flags("info"));
    scene
        .regatta(&format!("apply app --yes {CONFIG}"))
        .exits(1)
        .says(r#"User "visitor" cannot get resource "secrets""#)
        .says("ask an administrator");
    assert!(scene.level().is_null());
}
