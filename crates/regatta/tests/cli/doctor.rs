//! `regatta doctor` on clusters.

use std::fs;

use serde_json::{Value, json};

use crate::access::{Access, ClosedPort};
use crate::scene::{Scene, run, until};
use crate::stock::{config_map, deployment, documents, flags};

/// Saves the kubeconfig `config`, for a service account of the scene's namespace.
pub fn act_as_account(scene: &Scene, account: &str) {
    let token = scene.kubectl(&format!("create token {account}")).succeeds();
    let mut access = Access::to(scene);
    access.user = json!({"token": token.stdout.trim()});
    access.save(scene, "config");
}

/// The messages of the checks that have this grade.
fn graded<'a>(report: &'a Value, grade: &str) -> Vec<&'a Value> {
    let checks = report["checks"].as_array().unwrap().iter();
    let checks = checks.filter(|it| it["grade"] == grade);
    checks.map(|it| &it["message"]).collect()
}

#[test]
fn it_names_the_missing_rights_and_an_apply_works_once_it_finds_no_problem() {
    let scene = Scene::new();
    scene.kubectl("create serviceaccount ci").succeeds();
    act_as_account(&scene, "ci");
    let ci = |line: &str| scene.regatta(&format!("{line} --kubeconfig config"));
    let mut idle = deployment("web", "1");
    idle["spec"]["replicas"] = json!(0);
    scene.declare([&idle, &config_map("flags", "info")]);

    let report = ci("doctor app -o json").exits(1).json();
    assert_eq!(
        graded(&report, "problem"),
        [
            "lacks get, create, patch on configmaps",
            "lacks get, list, create, update, delete on secrets",
            "lacks get, list, watch, create, patch on deployments.apps",
        ]
    );
    let roles = [
        "--resource=configmaps --verb=get,create,patch --resource-name=flags",
        "--resource=secrets --verb=get,list,create,update,delete",
        "--resource=deployments.apps --verb=get,list,watch,create,patch",
    ];
    for (name, rule) in roles.iter().enumerate() {
        let binding = format!("create rolebinding r{name} --role=r{name} --serviceaccount=NS:ci");
        scene
            .kubectl(&format!("create role r{name} {rule}"))
            .succeeds();
        scene.kubectl(&binding).succeeds();
    }
    until("the roles count", || ci("doctor app").code == Some(0));
    ci("doctor app")
        .says("! lacks update, delete on configmaps, deployments.apps: shop → c1")
        .says("! lacks get on pods/log");
    assert!(scene.live("secret/regatta.shop").is_null());
    ci("apply app --yes").succeeds().says("is healthy");

    scene.declare([&idle]);
    let ran = ci("doctor app").exits(1);
    ran.says("✗ lacks delete on configmaps");
}

#[test]
fn a_missing_program_comes_with_the_way_to_install_it_and_a_missing_kind_is_a_problem() {
    let scene = Scene::new();
    scene.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    scene.write("chart/templates/flags.yaml", &flags("info"));
    scene.regatta("doctor chart").succeeds().says("✓ Helm 4.");
    run(
        scene.prepared("doctor chart").env("PATH", scene.folder()),
        "",
    )
    .exits(1)
    .says("✗ Helm is needed")
    .says("https://helm.sh/")
    .says("✓ Kubernetes 1.");

    let unknown = json!({"apiVersion": "none.test/v1", "kind": "Gizmo", "metadata": {"name": "a"}});
    scene.source(&documents([&unknown]));
    let ran = scene.regatta("doctor app").exits(1);
    ran.says("✗ the kind Gizmo is not served");
}

#[test]
fn equal_results_are_shown_once_and_dead_targets_hold_up_no_other() {
    let (scene, closed) = (Scene::without_namespace("c2"), ClosedPort::new());
    Access::to(&scene).save(&scene, "config");
    let file = scene.folder().join("config");
    let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let dead = json!({"server": closed.url(), "insecure-skip-tls-verify": true});
    let mut add = |list: &str, item| config[list].as_array_mut().unwrap().push(item);
    add("clusters", json!({"name": "dead", "cluster": dead}));
    add(
        "contexts",
        json!({"name": "dead", "context": {"cluster": "dead", "user": "tester"}}),
    );
    fs::write(file, config.to_string()).unwrap();

    let targets = "{a: {context: c2}, b: {context: dead}, c: {context: c2}, d: {context: dead}}";
    let project =
        format!("name: NS\napps: {{shop: {{path: app, namespace: NS}}}}\ntargets: {targets}");
    scene.write("regatta.yaml", &project);
    scene.source(&flags("info"));

    run(&mut scene.bare("doctor --kubeconfig config"), "")
        .exits(1)
        .says("✓ may plan and apply: shop → a, c\n")
        .says("✗ cannot connect: b, d\n")
        .says("1 problem would stop an apply · 4 targets");
    assert!(scene.live("namespace/NS").is_null());
}
