//! Which hosts a service runs on, and what may keep it from running.

use super::site::{Site, socket};

/// The hosts `a` and `b`. The first has the label `zone=b`, and the second `zone=a`.
fn two_hosts() -> Site {
    let mut site = Site::on(&[2, 3]);
    site.urls = vec![format!("a={}", socket(2)), format!("b={}", socket(3))];
    site
}

/// How many containers of the service each host runs.
fn spread(site: &Site, service: &str) -> [usize; 2] {
    let line = format!("ps --quiet --filter name=NS-{service}-");
    [2, 3].map(|host| {
        site.docker_on(host, &line)
            .succeeds()
            .stdout
            .lines()
            .count()
    })
}

/// Services with no network, so that nothing ties them together.
fn loners(services: &[(&str, &str)]) -> String {
    let lines = services.iter().map(|(name, keys)| {
        format!("  {name}: {{image: 'lab/web:1', network_mode: none, {keys}}}\n")
    });
    format!("services:\n{}", lines.collect::<Vec<_>>().concat())
}

#[test]
fn replicas_spread_and_go_where_the_file_allows() {
    let project = |replicas: &str| {
        loners(&[
            ("web", replicas),
            ("agent", "deploy: {mode: global}"),
            ("named", "x-machines: b"),
            (
                "zoned",
                "deploy: {placement: {constraints: [engine.labels.zone != a]}}",
            ),
            ("off", "deploy: {replicas: 0}"),
        ])
    };
    let site = two_hosts();
    site.apply(&project("scale: 4")).says("across 2 hosts");
    let found = ["web", "agent", "named", "zoned", "off"].map(|name| spread(&site, name));
    assert_eq!(found, [[2, 2], [1, 1], [0, 1], [1, 0], [0, 0]]);

    site.apply(&project("scale: 2"))
        .says("containers: 2 remove ·");
    assert_eq!(spread(&site, "web"), [1, 1]);
    site.refuses(&project("deploy: {mode: global}"))
        .says("mode cannot change")
        .says("another name");
    site.apply(&project("scale: 0"));
    assert_eq!(spread(&site, "web"), [0, 0]);
}

#[test]
fn a_service_follows_its_volume_and_leaves_it_only_when_allowed() {
    let project = |keys: &str| {
        format!(
            "services:
  db: {{image: 'lab/web:1', volumes: ['data:/data'], {keys}}}
  web: {{image: 'lab/web:1'}}
volumes: {{data: }}
"
        )
    };
    let mut site = two_hosts();
    site.docker_on(3, "volume create NS_data").succeeds();
    site.apply(&project("")).says("--allow-swarm");
    assert_eq!([spread(&site, "db"), spread(&site, "web")], [[0, 1]; 2]);

    site.refuses(&project("x-machines: a"))
        .says("_data is on b, and would stay there");
    site.apply_with(&project("x-machines: a"), "--allow-replace Service/db");
    assert_eq!([spread(&site, "db"), spread(&site, "web")], [[1, 0]; 2]);
    // The volume that it left behind is out of date by now.
    site.refuses(&project("x-machines: b"))
        .says("_data is on a, and would stay there");

    site.urls.remove(0);
    site.refuses(&project(""))
        .says("also on a")
        .says("--forget-host a");
    site.urls.push(format!(
        "a=unix://{}/absent.sock",
        site.scene.folder().display()
    ));
    site.regatta("apply --yes").exits(1).says("absent.sock");
    assert_eq!(spread(&site, "db"), [1, 0]);
}

#[test]
fn a_service_that_no_host_suits_is_refused() {
    let site = Site::shared();
    site.refuses(&loners(&[("web", "x-machines: elsewhere")]))
        .says("`x-machines` names elsewhere");
    let constrained = |constraint| {
        let keys = format!("deploy: {{placement: {{constraints: [{constraint}]}}}}");
        site.refuses(&loners(&[("web", &keys)]))
    };
    constrained("engine.labels.zone == z").says("no host meets");
    constrained("node.id == 1").says("`node.id == 1` is not supported");
}

#[test]
fn a_renamed_service_is_a_removal_and_a_creation_that_takes_over_its_container_name() {
    let site = Site::shared();
    site.apply(&loners(&[("old", "container_name: NS-app")]));
    site.apply_with(
        &loners(&[("new", "container_name: NS-app")]),
        "--allow-mass-delete",
    )
    .says("delete Service old")
    .says("create Service new");
    let labels = &site.inspect("NS-app")["Config"]["Labels"];
    assert_eq!(labels["com.docker.compose.service"], "new");
}

#[test]
fn a_port_or_a_name_that_is_taken_is_refused_before_anything_stops() {
    let web = |keys: &str| format!("services:\n  web: {{image: 'lab/web:1', {keys}}}\n");
    let site = Site::on(&[3]);
    site.docker("run --detach --name NS-other --publish 18080:8080 lab/web:1")
        .succeeds();
    site.apply(&web("ports: ['18081:8080']"));

    site.refuses(&web("ports: ['18080:8080']"))
        .says("port 18080/tcp")
        .says("-other");
    site.refuses(&web("ports: ['18081:8080'], container_name: NS-other"))
        .says("already has a container named");
    site.refuses(&web("ports: ['18081:8080'], scale: 2"))
        .says("each need a host of their own");

    site.compose(&web("ports: ['18081:8080'], hostname: new"));
    site.regatta("plan")
        .succeeds()
        .says("port 18081/tcp is closed")
        .says("x-ports");
}
