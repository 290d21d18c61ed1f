//! What leaves the source leaves the cluster, last, and only where nothing is lost by it.

use std::process::Command;

use serde_json::json;

use crate::manifests::{BOATS, boat, claim, config_map, object, service, web};
use crate::scene::{Scene, run, until};
use crate::webhook::{Answer, Webhook};

fn maps(count: usize) -> String {
    (0..count)
        .map(|at| config_map(&format!("m{at}"), ""))
        .collect()
}

#[test]
fn pruning_waits_for_health_and_both_inventories_stay_on_record() {
    let scene = Scene::new();
    scene.apply(&config_map("old", ""));
    // No pod gets ready on this cluster.
    scene.source(&web("", ""));
    scene.regatta("apply app --yes --timeout 2s").exits(1);
    assert!(scene.has("configmap/old") && scene.has("deployment/web"));

    scene
        .apply(&config_map("new", ""))
        .reports_in_order("created ConfigMap", "deleted ConfigMap")
        .says("2 deleted");
    assert!(!scene.has("configmap/old") && !scene.has("deployment/web"));
}

#[test]
fn the_holder_of_a_port_or_a_route_goes_before_its_successor() {
    let scene = Scene::on("c2");
    let source = |name: &str| {
        // The server gives out the lowest node ports only when they are asked for.
        let ports = "type: NodePort, ports: [{port: 80, nodePort: 30017}]";
        let backend = "{service: {name: web, port: {number: 80}}}";
        let path = format!("{{path: /, pathType: Prefix, backend: {backend}}}");
        let rules =
            format!("spec: {{rules: [{{host: NS.example.com, http: {{paths: [{path}]}}}}]}}");
        service(name, ports)
            + &object(
                "networking.k8s.io/v1",
                "Ingress",
                &format!("name: {name}"),
                &rules,
            )
    };
    scene.apply(&source("old"));
    scene.source(&source("new"));
    let ran = scene.regatta("apply app --yes --no-wait");
    let second = scene.regatta("plan app --exit-code --refresh");
    // The port is freed before anything can fail, since a lab may see this test again.
    scene.kubectl("delete services --all").succeeds();
    ran.succeeds()
        .says("goes first, to make way for Service")
        .reports_in_order("deleted Service", "created Service")
        .reports_in_order("deleted Ingress", "created Ingress");
    second.succeeds();
}

#[test]
fn an_object_that_is_no_longer_ours_is_left_alone() {
    let scene = Scene::on("c2");
    scene.apply(&maps(2));
    scene.kubectl("delete configmap/m1").succeeds();
    scene.kubectl("create configmap m1").succeeds();
    scene
        .apply(&maps(1))
        .says("no longer belongs to this release");
    assert!(scene.has("configmap/m1"));
}

#[test]
fn a_namesake_that_appears_during_the_run_is_not_deleted() {
    let scene = Scene::on("c2");
    scene.apply(&config_map("old", ""));
    let namespace = scene.namespace.clone();
    // The write of the new object lies between the plan and the pruning.
    let _webhook = Webhook::validating(&scene, move |request| {
        if request["name"] == "new" && request["dryRun"] == false {
            for verb in ["delete", "create"] {
                let mut kubectl = Command::new("kubectl");
                kubectl.args([
                    "--context",
                    "c2",
                    "-n",
                    &namespace,
                    verb,
                    "configmap",
                    "old",
                ]);
                run(&mut kubectl, "").succeeds();
            }
        }
        Answer::Allow
    });
    scene
        .refuses(&config_map("new", ""), "")
        .says("another object has taken its name");
    assert!(scene.has("configmap/old"));
    scene.apply(&config_map("new", ""));
}

#[test]
fn what_may_hold_data_is_kept_until_it_is_named() {
    let scene = Scene::new();
    let precious = [
        object("v1", "Namespace", "name: NS-extra", ""),
        config_map("marked, annotations: {helm.sh/resource-policy: keep}", ""),
        claim("data"),
        BOATS.to_owned(),
        boat("database", ""),
    ];
    scene.apply(&(maps(1) + &precious.concat() + &boat("plain", "")));
    let database = scene.live("boats.NS.example.com/database");
    let owner = json!({
        "apiVersion": database["apiVersion"], "kind": "Boat",
        "name": "database", "uid": database["metadata"]["uid"],
    });
    scene.by_hand("", &claim(&format!("owned, ownerReferences: [{owner}]")));

    scene
        .apply(&maps(1))
        .says("= keep Namespace")
        .says("= keep CustomResourceDefinition")
        .says("= keep PersistentVolumeClaim")
        .says("it is marked helm.sh/resource-policy: keep")
        .says("it owns a volume claim")
        .says("1 deleted · 1 unchanged · 5 kept");
    scene.regatta("destroy --yes").succeeds().says("5 kept");
    assert!(scene.has("pvc/data") && scene.has("configmap/marked"));

    scene
        .regatta("destroy --yes --delete-kept PersistentVolumeClaim/data")
        .succeeds()
        .says("1 deleted · 4 kept");
    assert!(!scene.has("pvc/data"));
}

#[test]
fn a_kept_object_can_return_to_the_source() {
    let scene = Scene::on("c2");
    scene.apply(&(maps(1) + &claim("data")));
    scene.apply(&maps(1)).says("1 kept");
    scene
        .apply(&(maps(1) + &claim("data")))
        .says("2 unchanged")
        .never_says("kept");
}

#[test]
fn a_mass_deletion_needs_its_own_flag() {
    let scene = Scene::on("c2");
    scene.apply(&maps(9));
    scene
        .refuses(&maps(4), "")
        .says("this would delete 5 of the release's 9 objects")
        .says("--allow-mass-delete");
    scene.apply(&maps(5)).says("4 deleted");
    scene.apply(&maps(1)).says("4 deleted");

    scene
        .refuses("# nothing\n", "")
        .says("the source has no objects");
    assert!(scene.has("configmap/m0"));
    scene
        .apply_with("# nothing\n", "--allow-mass-delete")
        .says("1 deleted");
}

#[test]
fn a_group_whose_api_service_is_down_is_unknown_and_not_empty() {
    let scene = Scene::on("c2");
    scene.by_hand("", BOATS);
    scene.source(&boat("a", ""));
    until("the kind is served", || {
        scene.regatta("plan app").code == Some(0)
    });
    scene.apply(&(maps(1) + &boat("a", "")));

    // The group is handed to a Service that does not exist.
    let api_service = "apiservice/v1.NS.example.com";
    let handed_over = json!({
        "metadata": {"labels": null},
        "spec": {"service": {"namespace": "NS", "name": "absent"}},
    });
    scene.patch_as("test", api_service, &handed_over);
    let is_down = || {
        scene
            .regatta("plan app")
            .all()
            .contains("example.com is down")
    };
    until("the group is down", is_down);
    scene.source(&maps(1));
    let ran = scene.regatta("apply app --yes --no-wait");
    // Other tests share the cluster, so the group comes back before anything can fail.
    scene.kubectl(&format!("delete {api_service}")).succeeds();
    ran.succeeds().says("is not deleted and stays on record");

    until("the object is to be deleted", || {
        scene.regatta("plan app").stdout.contains("- delete Boat")
    });
    scene.apply(&maps(1)).says("1 deleted");
}
