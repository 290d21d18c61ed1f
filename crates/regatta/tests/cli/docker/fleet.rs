//! One rollout across a cluster and Docker hosts.

use super::site::Site;
use crate::scene::run;
use crate::stock::{each, flags};

#[test]
fn one_rollout_spans_a_cluster_and_docker_hosts() {
    let site = Site::shared();
    let scene = &site.scene;
    scene.source(&flags("${{ vars.tag }}"));
    scene.write(
        "web/compose.yaml",
        "services: {web: {image: 'lab/web:${TAG}'}}",
    );
    let project = |apps: &str| {
        let targets = format!(
            "{{cloud: {{context: c2}}, office: {{hosts: ['{}']}}}}",
            site.urls[0]
        );
        let settings = "settings: {path: app, namespace: NS, expressions: true}";
        scene.write(
            "regatta.yaml",
            &format!("name: NS\ntargets: {targets}\napps: {{{settings}, {apps}}}"),
        );
    };
    let regatta = |line: &str| run(&mut scene.bare(line), "");
    project(
        "web: {path: web, releaseName: NS, dependsOn: [settings], values: {TAG: '${{ vars.tag }}'}}",
    );
    let image = || site.inspect("NS-web-1")["Config"]["Image"].take();

    let applied = regatta("apply --yes --var tag=1").succeeds();
    applied.reports_in_order("settings → cloud  healthy", "web → office  healthy");
    regatta("plan --exit-code --var tag=1").succeeds();
    let status = regatta("status -o json").succeeds().json();
    assert_eq!(each(&status["releases"], "state"), ["ready", "ready"]);
    let first = image();

    regatta("pause --target office").succeeds();
    regatta("apply --yes --var tag=2").exits(4);
    assert_eq!((scene.level(), image()), ("2".into(), first));
    regatta("resume").succeeds();
    regatta("apply --yes --var tag=2")
        .succeeds()
        .says("web → office  healthy");

    project("");
    regatta("plan --var tag=2").says("left over:");
    regatta("apply --yes --var tag=2 --prune-leftovers").succeeds();
    assert_eq!(
        site.docker("ps --quiet --filter label=com.docker.compose.project=NS")
            .stdout,
        ""
    );
}
