//! Hosts that are reached over ssh and over TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::site::Site;
use super::traffic::serves;
use super::web::{checked, containers, outcomes, project, service, web};
use crate::running::Running;
use crate::scene::{lab, run, until};

fn over_ssh() -> Site {
    let mut site = Site::on(&[2]);
    site.urls = vec!["ssh://box-2".to_owned()];
    site
}

#[test]
fn more_services_than_sshd_takes_connections_are_deployed_together() {
    let site = over_ssh();
    let release = |tag| {
        let keys = |number| format!("x-ports: ['s{number}.test:8080/http']");
        let services = (1..=12).map(|number| service(&format!("s{number}"), tag, &keys(number)));
        project(&services.collect::<Vec<_>>())
    };
    site.apply(&release("1")).says("on box-2");
    site.apply(&release("2"));
    serves(&site, "s12.test", "2");
    assert_eq!(containers(&site).len(), 12);
}

#[test]
fn a_host_whose_key_is_unknown_is_not_connected_to() {
    let site = over_ssh();
    site.compose(&web("1", ""));
    // An ssh that reads the lab's configuration, and looks the key up under a name that has none.
    let path = std::env::var("PATH").unwrap();
    let script = format!("#!/bin/sh\nPATH='{path}' exec ssh -o HostKeyAlias=new \"$@\"\n");
    site.scene.write("bin/ssh", &script);
    let folder = site.scene.folder().join("bin");
    fs::set_permissions(folder.join("ssh"), fs::Permissions::from_mode(0o755)).unwrap();

    let mut apply = site.prepared("apply --yes");
    run(
        apply.env("PATH", format!("{}:{path}", folder.display())),
        "",
    )
    .exits(1)
    .says("cannot reach box-2")
    .says("Host key verification failed");
    assert_eq!(containers(&site), [""; 0]);
}

#[test]
fn ctrl_c_in_a_terminal_leaves_ssh_alive_to_finish_the_change_in_flight() {
    let site = over_ssh();
    let hook = "x-pre_deploy: {command: [sleep, '999']}, init: true";
    site.compose(&project(&[checked("web", "1", hook)]));
    let apply = site.prepared("apply --yes");
    // A terminal signals the whole process group. The shell tells the test which one that is.
    let mut job = site.scene.command("sh", "-c");
    job.arg(r#"echo $$ >group; exec "$0" "$@""#)
        .arg(apply.get_program())
        .args(apply.get_args())
        .process_group(0);
    let apply = Running::start(job);
    until("the hook runs", || {
        containers(&site).concat().ends_with("running")
    });

    let mut kill = Command::new("sh");
    kill.args(["-c", "kill -INT -$(cat group)"]);
    run(kill.current_dir(site.scene.folder()), "").succeeds();
    apply.finish().exits(1).never_says("cannot reach");
    assert_eq!(outcomes(&site), ["interrupted"]);
}

#[test]
fn tcp_takes_the_users_certificates_and_never_goes_without() {
    let mut site = Site::on(&[3]);
    site.urls = vec!["tcp://10.231.0.3:2376".to_owned()];
    let regatta = |line: &str| {
        let mut command = site.prepared(line);
        run(
            command.env("DOCKER_CERT_PATH", lab().join("docker-tls")),
            "",
        )
    };
    site.compose(&web("1", "x-ports: ['a.test:8080/http']"));
    site.regatta("apply --yes")
        .exits(1)
        .says("DOCKER_CERT_PATH");
    regatta("apply --yes").succeeds();
    regatta("plan --exit-code").succeeds();
    serves(&site, "a.test", "1");
}

#[test]
fn docker_host_has_tls_exactly_when_docker_would_use_it() {
    let site = Site::on(&[3]);
    site.compose(&web("1", ""));
    let plan = |verify: &str| {
        let mut command = site.scene.bare("plan --app NS");
        command
            .env("DOCKER_HOST", "tcp://10.231.0.3:2376")
            .env("DOCKER_CERT_PATH", lab().join("docker-tls"));
        run(command.env("DOCKER_TLS_VERIFY", verify), "")
    };
    plan("1").succeeds();
    plan("").exits(1).says("HTTP request to an HTTPS server");
}
