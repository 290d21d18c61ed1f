//! The ways in which a container is updated, and what is left when the new one fails.

use std::net::TcpStream;

use super::site::Site;
use super::traffic::{address, serves};
use super::web::{containers, fails, id, project, service, web};
use crate::scene::until;

const STOP_FIRST: &str = "deploy: {update_config: {order: stop-first}}";

/// The engine's `start` and `die` events for the app, in order.
fn events(site: &Site) -> Vec<String> {
    let filters = "--filter label=com.docker.compose.project=NS -f event=start -f event=die";
    let line = format!("events --since 1h --until 0s {filters} --format {{{{.Action}}}}");
    let ran = site.docker(&line).succeeds();
    ran.stdout.lines().map(str::to_owned).collect()
}

#[test]
fn start_first_overlaps_and_stop_first_does_not() {
    // An engine forgets old events, so no other test may make any.
    let site = Site::on(&[4]);
    site.apply(&web("1", ""));
    site.apply(&web("2", "")).says("replace (start-first)");
    site.apply(&web("1", STOP_FIRST))
        .says("replace (stop-first)");
    assert_eq!(events(&site), ["start", "start", "die", "die", "start"]);
}

#[test]
fn after_a_failed_stop_first_the_old_container_runs_again() {
    let site = Site::shared();
    site.apply(&web("1", STOP_FIRST));
    let old = id(&site, "web-1");
    fails(&site, &web("crash", STOP_FIRST), "")
        .says("exit code 1")
        .says("cannot reach the database")
        .says("is running again");
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
    assert_eq!(id(&site, "web-1"), old);
}

#[test]
fn limits_and_the_restart_policy_change_in_place() {
    let site = Site::shared();
    site.apply(&web("1", "mem_limit: 32m"));
    let before = site.inspect("NS-web-1");
    site.apply(&web("1", "mem_limit: 256m, cpus: 0.5, restart: always"))
        .says("update (in place)");
    let after = site.inspect("NS-web-1");
    assert_eq!(after["State"]["StartedAt"], before["State"]["StartedAt"]);
    assert_eq!(after["HostConfig"]["Memory"], 256 << 20);
    assert_eq!(after["HostConfig"]["RestartPolicy"]["Name"], "always");
}

#[test]
fn a_container_that_does_not_work_is_explained_and_removed() {
    let site = Site::shared();
    site.apply(&web("1", ""));
    let check = "healthcheck: {test: 'echo no disk; false', interval: 200ms, retries";
    let (soon, never) = (format!("{check}: 1}}"), format!("{check}: 9999}}"));
    for (tag, keys, flags, reason) in [
        ("2", soon.as_str(), "", "fails its healthcheck: no disk"),
        ("2", &never, "--timeout 1s", "when the time is up"),
        ("2", "entrypoint: [/missing]", "", "/missing"),
        ("crash", "restart: always", "", "keeps crashing"),
    ] {
        fails(&site, &project(&[service("web", tag, keys)]), flags)
            .says(reason)
            .says("the old version is still serving");
        assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
    }
}

#[test]
fn a_port_that_another_program_holds_is_found_before_anything_stops() {
    let site = Site::on(&[5]);
    site.apply(&web("1", "ports: ['8001:8080']"));
    let started = || site.inspect("NS-web-1")["State"]["StartedAt"].clone();
    let before = started();

    // On the host's own network a server holds a port as any program does, unknown to the engine.
    for port in [8002, 80] {
        let holder = format!("--name holder-{port} --network host lab/web:1");
        site.docker(&format!("run --detach {holder} httpd -f -p {port}"))
            .succeeds();
        until("the port is held", || {
            TcpStream::connect((address(&site), port)).is_ok()
        });
    }
    let published = web("2", "ports: ['8001:8080'], x-ports: ['a.test:8080/http']");
    for project in [&web("2", "ports: ['8001:8080', '8002:8080']"), &published] {
        fails(&site, project, "")
            .says("address already in use")
            .says("free the port");
        assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
        assert_eq!(started(), before);
    }

    site.docker("rm --force holder-8002 holder-80").succeeds();
    site.apply(&published);
    serves(&site, "a.test", "2");
}
