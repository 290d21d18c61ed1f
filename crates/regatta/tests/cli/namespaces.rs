//! Labels and annotations on a namespace that apps share, and what a dependency is about to bring.

use serde_json::{Value, json};

use crate::manifests::{BOATS, boat};
use crate::relay::{RELAYED, Relay};
use crate::scene::{Ran, Scene, run};
use crate::stock::{config_map, documents, flags};

/// Writes a project of `apps`, each a name and its settings, with a `ConfigMap` of that name.
fn project(scene: &Scene, apps: &[(&str, &str)]) {
    let mut file = vec!["name: NS\ntargets: {lab: {context: c1}}\napps:\n".to_owned()];
    for (name, settings) in apps {
        file.push(format!(
            "  {name}: {{path: {name}, namespace: NS, {settings}}}\n"
        ));
        scene.write(
            &format!("{name}/map.yaml"),
            &documents([&config_map(name, "first")]),
        );
    }
    scene.write("regatta.yaml", &file.concat());
}

fn regatta(scene: &Scene, line: &str) -> Ran {
    run(&mut scene.bare(line), "")
}

#[track_caller]
fn apply(scene: &Scene) -> Ran {
    let ran = regatta(scene, "apply --yes --no-wait").succeeds();
    regatta(scene, "plan --exit-code").succeeds();
    ran
}

/// Without the one that the server sets.
fn labels(scene: &Scene) -> Value {
    let mut labels = scene.live("namespace/NS")["metadata"]["labels"].take();
    labels
        .as_object_mut()
        .unwrap()
        .remove("kubernetes.io/metadata.name");
    labels
}

#[test]
fn each_app_sets_and_removes_only_its_own_labels() {
    let scene = Scene::new();
    scene.kubectl("label namespace NS by=hand").succeeds();
    let blog = ("blog", "namespaceLabels: {team: web}");
    let settings = "namespaceLabels: {team: web, tier: gold}, namespaceAnnotations: {pager: ann}";
    project(&scene, &[("shop", settings), blog]);
    apply(&scene)
        .says("update Namespace")
        .says("labels.tier:")
        .says("annotations.pager:");
    assert_eq!(
        labels(&scene),
        json!({"by": "hand", "team": "web", "tier": "gold"})
    );

    project(&scene, &[("shop", ""), blog]);
    apply(&scene).says("- gold");
    assert_eq!(labels(&scene), json!({"by": "hand", "team": "web"}));
    assert!(scene.live("namespace/NS")["metadata"]["annotations"].is_null());

    regatta(&scene, "destroy --yes --all")
        .succeeds()
        .never_says("delete Namespace");
    assert_eq!(labels(&scene), json!({"by": "hand"}));
    assert!(!scene.has("secret/regatta.blog"));
}

#[test]
fn a_changed_label_is_drift_and_another_apps_value_is_not_overwritten() {
    let scene = Scene::without_namespace("c1");
    let shop = ("shop", "namespaceLabels: {tier: gold}");
    project(&scene, &[shop]);
    apply(&scene);
    scene
        .kubectl("label namespace NS --overwrite tier=tin")
        .succeeds();
    assert_eq!(
        regatta(&scene, "status -o json").json()["releases"][0]["state"],
        "drifted"
    );
    apply(&scene).says("(drift: set by kubectl-label)");

    project(&scene, &[shop, ("blog", "namespaceLabels: {tier: tin}")]);
    regatta(&scene, "apply --yes")
        .exits(1)
        .says("is managed by regatta-namespace/shop");
    assert_eq!(labels(&scene), json!({"tier": "gold"}));
}

#[test]
fn labels_are_set_before_the_pods_that_they_admit() {
    let scene = Scene::new();
    let level = |level| format!("namespaceLabels: {{pod-security.kubernetes.io/enforce: {level}}}");
    project(&scene, &[("shop", &level("restricted"))]);
    apply(&scene);

    project(&scene, &[("shop", &level("privileged"))]);
    let spec = json!({"containers": [{"name": "web", "image": "lab/web:1"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    scene.write("shop/pod.yaml", &documents([&pod]));
    apply(&scene);
    assert!(scene.has("pod/web"));

    regatta(&scene, "rollback --yes --no-wait --app shop").succeeds();
    assert_eq!(
        labels(&scene)["pod-security.kubernetes.io/enforce"],
        "restricted"
    );
}

#[test]
fn the_source_may_declare_the_namespace_too_but_not_with_another_value() {
    let scene = Scene::without_namespace("c1");
    let namespace = |labels| {
        format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: NS, labels: {labels}}}}}")
    };
    project(&scene, &[("shop", "namespaceLabels: {tier: gold}")]);
    scene.write("shop/namespace.yaml", &namespace("{team: web}"));
    apply(&scene);
    project(&scene, &[("shop", "namespaceLabels: {tier: silver}")]);
    scene.write("shop/namespace.yaml", &namespace("{team: shop}"));
    apply(&scene);
    assert_eq!(
        [&labels(&scene)["team"], &labels(&scene)["tier"]],
        ["shop", "silver"]
    );

    scene.write("shop/namespace.yaml", &namespace("{tier: tin}"));
    regatta(&scene, "plan")
        .exits(1)
        .says("namespace.yaml:1")
        .says("another value");
}

#[test]
fn a_release_without_labels_does_not_ask_for_its_namespace() {
    let scene = Scene::new();
    scene.apply(&flags("first"));
    let relay = Relay::before(&scene);
    scene
        .regatta(&format!("apply app --yes {RELAYED}"))
        .succeeds();
    relay.saw_none(|request| {
        request.target.ends_with(&scene.namespace) && !request.target.contains('?')
    });
}

#[test]
fn objects_may_need_a_kind_and_a_namespace_that_a_dependency_brings() {
    let scene = Scene::new();
    project(&scene, &[("yard", ""), ("shop", "dependsOn: [yard]")]);
    scene.write("yard/boats.yaml", BOATS);
    scene.write(
        "yard/dock.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: NS-dock}}",
    );
    scene.write(
        "shop/moored.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: moored, namespace: NS-dock}}",
    );
    scene.write("shop/ark.yaml", &boat("ark", "mast: 1"));
    regatta(&scene, "plan")
        .exits(1)
        .says("unknown field `spec.mast`");

    scene.write("shop/ark.yaml", &boat("ark", "masts: 1"));
    apply(&scene).says("2 changes marked * can only be fully validated once yard is applied");
    assert!(scene.has("boats.NS.example.com/ark"));
}
