//! The proxy that the apps of a host share: its routes, its certificates, its start and its end.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::site::Site;
use super::traffic::{address, get, serves};
use super::web::{containers, fails, id, web};
use crate::scene::{Ran, run, until};

fn routed(tag: &str, hostname: &str) -> String {
    web(tag, &format!("x-ports: ['{hostname}:8080/http']"))
}

/// `regatta LINE` for a second app on the site's host.
fn neighbour(site: &Site, line: &str, project: &str) -> Ran {
    site.scene.write("other/compose.yaml", project);
    let flags = "other --app NS-other --proxy-image lab/caddy:2 --host";
    let line = format!("{line} {flags} {}", site.urls[0]);
    run(&mut site.scene.bare(&line), "")
}

#[test]
fn https_works_with_the_internal_authority_and_the_targets_domain() {
    let site = Site::on(&[6]);
    let caddy = r#"x-caddy: "http://admin.test {\n reverse_proxy {{upstreams 8080}}\n}""#;
    let keys = format!("x-ports: [8080/https], {caddy}");
    site.apply_with(&web("1", &keys), "--domain lab.test")
        .says("https://web.lab.test");
    serves(&site, "admin.test", "1");

    let root = "regatta-proxy:/data/caddy/pki/authorities/local/root.crt";
    site.docker(&format!("cp {root} root.crt")).succeeds();
    let resolve = format!("web.lab.test:443:{}", address(&site));
    until("the certificate is issued", || {
        let mut curl = Command::new("curl");
        curl.current_dir(site.scene.folder())
            .args(["--noproxy", "*", "--cacert", "root.crt"])
            .args(["--resolve", &resolve, "https://web.lab.test"]);
        run(&mut curl, "").stdout == "1\n"
    });
    assert!(get(&site, "web.lab.test").unwrap_err().contains(" 308 "));
}

#[test]
fn a_bad_caddyfile_or_a_taken_hostname_is_refused_and_the_other_app_goes_on() {
    let site = Site::on(&[4]);
    site.apply(&web(
        "1",
        "x-ports: ['a.test:8080/http', 'a.test:8080/https']",
    ));
    let caddy = |text: &str| web("2", &format!("x-caddy: \"{text}\""));
    let taken = format!("already routed to the app {}", site.app());
    for (project, reason) in [
        (routed("2", "a.test"), taken.as_str()),
        (caddy(r"A.test {\n respond mine\n}"), &taken),
        (caddy(r"http://b.test {\n nonsense\n}"), "nonsense"),
        (caddy(r"{\n admin :2019\n}"), "Caddy on h4 says"),
    ] {
        neighbour(&site, "apply --yes", &project)
            .exits(1)
            .says(reason)
            .never_says("/tmp/regatta-");
    }
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
    site.docker("restart regatta-proxy").succeeds();
    until("it serves again", || get(&site, "a.test") == Ok("1".into()));
}

#[test]
fn a_caddy_that_cannot_read_the_slots_is_refused() {
    let site = Site::on(&[6]);
    let script = "#!/bin/sh\n[ $1 = version ] && echo v2.7.6 h1:a || exec /usr/bin/caddy \"$@\"\n";
    site.scene.write("old/caddy", script);
    let executable = fs::Permissions::from_mode(0o755);
    fs::set_permissions(site.scene.folder().join("old/caddy"), executable).unwrap();
    let steps = "FROM lab/caddy:2\nCOPY caddy /usr/local/bin/\n";
    site.scene.write("old/Dockerfile", steps);
    site.docker("build --tag NS old").succeeds();
    site.compose(&routed("1", "a.test"));
    let line = format!(
        "apply --yes --app NS --proxy-image NS --host {}",
        site.urls[0]
    );
    run(&mut site.scene.bare(&line), "")
        .exits(1)
        .says("it is v2.7.6, and Regatta needs 2.8 or later");
}

#[test]
fn the_proxy_listens_on_no_port_but_those_of_its_routes() {
    let site = Site::on(&[5]);
    site.apply(&routed("1", "a.test"));
    let sockets = site.docker("exec regatta-proxy netstat -ltn").stdout;
    // The engine's name server is on this address.
    let own = |line: &&str| line.contains("LISTEN") && !line.contains("127.0.0.11:");
    let listening: Vec<&str> = sockets.lines().filter(own).collect();
    assert!(
        matches!(listening[..], [only] if only.contains(":80 ")),
        "{sockets}"
    );
    assert_eq!(site.inspect("NS-web-1")["Mounts"], serde_json::json!([]));
}

#[test]
fn a_proxy_that_was_stopped_or_removed_comes_back_for_every_app() {
    let site = Site::on(&[5]);
    let (ours, theirs) = (routed("1", "a.test"), routed("2", "b.test"));
    site.apply(&ours);
    neighbour(&site, "apply --yes", &theirs).succeeds();
    let container = id(&site, "web-1");
    for by_hand in ["stop", "pause", "rm --force"] {
        site.docker(&format!("{by_hand} regatta-proxy")).succeeds();
        site.apply(&ours).says("Proxy h5");
        serves(&site, "a.test", "1");
        serves(&site, "b.test", "2");
    }
    assert_eq!(id(&site, "web-1"), container);
    neighbour(&site, "plan --exit-code", &theirs).succeeds();

    site.regatta("destroy --yes").succeeds();
    serves(&site, "b.test", "2");
    neighbour(&site, "destroy --yes", &theirs).succeeds();
    assert!(site.inspect("regatta-proxy").is_null());
}

#[test]
fn an_app_that_was_destroyed_while_there_was_no_proxy_keeps_no_hostname() {
    let site = Site::on(&[6]);
    site.apply(&routed("1", "a.test"));
    site.docker("rm --force regatta-proxy").succeeds();
    site.regatta("destroy --yes").succeeds();
    neighbour(&site, "apply --yes", &routed("2", "a.test")).succeeds();
    serves(&site, "a.test", "2");
}

#[test]
fn destroying_an_app_that_never_worked_removes_its_proxy() {
    let site = Site::on(&[4]);
    fails(&site, &routed("crash", "a.test"), "").says("exit code 1");
    assert!(!site.inspect("regatta-proxy").is_null());
    site.regatta("destroy --yes").succeeds();
    assert!(site.inspect("regatta-proxy").is_null());
}

#[test]
fn a_service_on_port_80_hands_it_over_to_the_proxy() {
    let site = Site::on(&[6]);
    site.apply(&web("1", "ports: ['80:8080']"));
    site.apply(&web("2", "ports: ['80:8080']"))
        .says("replace (stop-first)")
        .says("publish it through x-ports");
    site.compose(&web("1", "x-caddy: 'a.test { no_such_directive }'"));
    site.regatta("apply --yes")
        .exits(1)
        .says("Caddy on h6 says");
    serves(&site, "a.test", "2");
    site.apply(&routed("1", "a.test")).says("until Caddy is up");
    serves(&site, "a.test", "1");
    assert!(get(&site, "other.test").is_err());
}
