//! Taking a release over from Helm, and giving it back.

use serde_json::{Value, json};

use crate::hooks::{changes, chart, hook, install};
use crate::relay::{RELAYED, Relay};
use crate::scene::{Ran, Scene, run};
use crate::stock::{config_map, deployment, documents, flags, secret};

fn helm(scene: &Scene, line: &str) -> Ran {
    run(
        &mut scene.command("helm", &format!("{line} --kube-context c1 -n NS")),
        "",
    )
}

fn shop(level: &str) -> String {
    let seed = hook(config_map("seed", "hook"), "pre-install,pre-upgrade");
    flags(level) + &documents([&deployment("web", "1")]) + &seed
}

fn by_helm(template: &str) -> Scene {
    let scene = Scene::new();
    chart(&scene, template);
    helm(&scene, "install shop app").succeeds();
    scene
}

fn pods(scene: &Scene) -> Value {
    scene.live("deployment/web")["spec"]["template"].take()
}

#[test]
fn a_release_of_helm_3_or_4_is_taken_over_with_no_restart_and_no_hook() {
    for program in [
        std::env::var("REGATTA_LAB_HELM3").unwrap() + "/helm",
        "helm".to_owned(),
    ] {
        let scene = Scene::new();
        chart(&scene, &shop("first"));
        let line = "install shop app --kube-context c1 -n NS";
        run(&mut scene.command(&program, line), "").succeeds();
        let before = (pods(&scene), scene.live("configmap/seed"));

        let expected = [
            "update ConfigMap/flags",
            "update Deployment/web",
            "update HelmRecord/shop",
        ];
        assert_eq!(changes(&scene, "plan app"), expected);
        install(&scene, &shop("first"))
            .says("is imported as revision 1")
            .never_says("meta.helm.sh");
        assert_eq!((pods(&scene), scene.live("configmap/seed")), before);
        assert_eq!(scene.outcomes(), ["applied", "applied"]);

        helm(&scene, "uninstall shop").exits(1).says("not found");
        assert!(scene.has("deployment/web"));
        scene.regatta("destroy --yes").succeeds();
        assert_eq!(
            scene.live("secrets")["items"]
                .as_array()
                .map_or(0, Vec::len),
            0
        );
        assert!(!scene.has("configmap/seed"));
    }
}

#[test]
fn a_takeover_with_changes_is_an_upgrade_that_prunes_and_can_be_rolled_back() {
    let scene = by_helm(&(shop("first") + &documents([&config_map("old", "first")])));
    install(&scene, &shop("second"))
        .says("pre-upgrade hook")
        .says("1 deleted");
    assert!(!scene.has("configmap/old"));

    scene.regatta("rollback --yes --no-wait").succeeds();
    assert_eq!(scene.level(), "first");
    assert!(scene.has("configmap/old"));
}

#[test]
fn a_secret_changes_only_when_it_is_named() {
    let scene = by_helm(&documents([&secret("db", "{{ randAlphaNum 16 }}")]));
    let before = scene.live("secret/db");
    scene
        .regatta("apply app --yes")
        .exits(1)
        .says("would change `data.password`")
        .says("--allow-replace Secret/db");
    assert_eq!(scene.live("secret/db"), before);

    scene
        .regatta("apply app --yes --allow-replace Secret/db")
        .succeeds();
    scene.has_nothing_to_do("");
    scene.regatta("rollback --yes").succeeds();
    assert_eq!(scene.live("secret/db")["data"], before["data"]);
}

#[test]
fn a_release_that_helm_is_working_on_is_refused() {
    let scene = by_helm(&flags("first"));
    let line = "label secret sh.helm.release.v1.shop.v1 --overwrite status=pending-upgrade";
    scene.kubectl(line).succeeds();
    scene
        .regatta("apply app --yes")
        .exits(1)
        .says("the Helm release shop is pending-upgrade");
    assert!(!scene.has("secret/regatta.shop"));
}

#[test]
fn helm_keeps_its_record_until_the_release_is_healthy() {
    let scene = by_helm(&shop("first"));
    scene.regatta("apply app --yes --timeout 1s").exits(1);
    helm(&scene, "status shop").succeeds();
    assert_eq!(changes(&scene, "plan app"), ["update HelmRecord/shop"]);
}

#[test]
fn a_takeover_that_stops_at_any_write_is_finished_by_its_saved_plan() {
    let writes = [
        "secrets",
        "configmaps/flags",
        "configmaps/old",
        "secrets/sh.helm.release.v1.shop.v2",
    ];
    for write in writes {
        let scene = by_helm(&(flags("first") + &documents([&config_map("old", "first")])));
        helm(&scene, "upgrade shop app").succeeds();
        chart(&scene, &flags("second"));
        scene.regatta("plan app --out saved").succeeds();
        let relay = Relay::before(&scene);
        relay.refuse_writes(write, 400, "not now");
        scene
            .regatta(&format!("apply app --yes {RELAYED}"))
            .exits(1);

        run(&mut scene.bare("apply saved --yes"), "").succeeds();
        scene.has_nothing_to_do("");
        assert!(!scene.has("configmap/old"));
        helm(&scene, "status shop").exits(1);
        scene.regatta("rollback --yes --to 1").succeeds();
        assert_eq!(scene.level(), "first");
    }
}

/// The steps in docs/helm.md.
#[test]
fn a_release_can_be_given_back_to_helm() {
    let scene = by_helm(&shop("first"));
    install(&scene, &shop("second"));
    scene.regatta("rollback --yes --no-wait --to 1").succeeds();
    let before = pods(&scene);

    for line in [
        "label secrets -l owner=regatta,name=shop --overwrite owner=helm",
        "delete secrets -l regatta.dev/record=shop",
        "delete secrets -l regatta.dev/revision-of=shop",
    ] {
        scene.kubectl(line).succeeds();
    }
    let manifest = helm(&scene, "get manifest shop").succeeds().stdout;
    scene.write("manifest.yaml", &manifest);
    let live = scene.kubectl("get -f manifest.yaml -o yaml --show-managed-fields");
    let manager = format!("manager: regatta/{}/shop", scene.namespace);
    let live = live.succeeds().stdout.replace(&manager, "manager: helm");
    scene.kubectl_with("replace -f -", &live).succeeds();
    scene
        .kubectl("label -f manifest.yaml regatta.dev/app- regatta.dev/namespace-")
        .succeeds();
    helm(&scene, "rollback shop 1 --no-hooks").succeeds();
    assert_eq!(pods(&scene), before);

    chart(&scene, &shop("third").replacen("level", "mode", 1));
    helm(&scene, "upgrade shop app").succeeds();
    assert_eq!(
        scene.live("configmap/flags")["data"],
        json!({"mode": "third"})
    );
    helm(&scene, "uninstall shop").succeeds();
    assert!(!scene.has("deployment/web"));
}

#[test]
fn a_first_install_asks_for_helm_releases_once() {
    let scene = Scene::new();
    chart(&scene, &flags("first"));
    let relay = Relay::before(&scene);
    scene
        .regatta(&format!("apply app --yes {RELAYED}"))
        .succeeds();
    assert_eq!(relay.seen(|it| it.target.contains("owner%3Dhelm")).len(), 1);
}
