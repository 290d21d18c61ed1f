//! What has to carry on when a container, a name or a route changes.

use super::site::Site;
use super::traffic::serves;
use super::web::{containers, fails, project, service, status, web};

#[test]
fn an_anonymous_volume_passes_from_the_hook_to_the_service_and_outlasts_its_container() {
    let site = Site::shared();
    let keys = "volumes: [/data], x-pre_deploy: {command: [sh, -c, 'echo run >> /data/log']}";
    site.apply(&web("1", keys));
    site.docker("rm --force NS-web-1").succeeds();
    site.apply(&web("1", keys)).never_says("pre-deploy");
    site.apply(&web("1", &format!("scale: 0, {keys}")));
    site.apply(&web("2", keys));
    assert_eq!(site.output_in("NS-web-1", "cat /data/log"), "run\nrun\n");
}

#[test]
fn a_route_is_not_pointed_at_a_port_that_is_closed() {
    let site = Site::on(&[3]);
    site.apply(&web("1", "x-ports: ['a.test:8080/http']"));
    for tag in ["1", "2"] {
        fails(
            &site,
            &web(tag, "x-ports: ['a.test:3000/http']"),
            "--timeout 8s",
        )
        .says("port 3000");
        serves(&site, "a.test", "1");
    }
}

#[test]
fn a_service_serves_again_if_its_successor_under_another_name_crashes() {
    let site = Site::on(&[3]);
    let named = |name, tag| project(&[service(name, tag, "ports: ['9001:8080']")]);
    site.apply(&named("old", "1"));
    fails(&site, &named("new", "crash"), "").says("is running again");
    assert_eq!(containers(&site), ["old-1 lab/web:1 running"]);
    assert_eq!(status(&site)["drifted"], serde_json::json!([]));
    site.apply(&named("new", "2"));
    assert_eq!(containers(&site), ["new-1 lab/web:2 running"]);
}

#[test]
fn a_worker_is_not_replaced_by_a_version_that_ends_at_once() {
    let site = Site::shared();
    site.apply(&project(&[service("worker", "1", "")]));
    fails(
        &site,
        &project(&[service("worker", "1", "command: echo usage")]),
        "",
    )
    .says("usage");
    site.docker("compose --project-name NS ps")
        .succeeds()
        .says("worker-1");
}

#[test]
fn absurd_values_are_refused_in_the_plan() {
    let site = Site::shared();
    for (keys, said) in [
        ("scale: 1001", "at most 1000 replicas"),
        (
            "x-pre_deploy: {command: ls, timeout: soon}",
            "`x-pre_deploy.timeout`",
        ),
    ] {
        site.compose(&web("1", keys));
        site.regatta("plan").exits(1).says(said);
    }
}
