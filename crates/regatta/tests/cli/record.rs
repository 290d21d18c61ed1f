//! The record of a release: where it lives, what it keeps, and how seldom it is written.

use serde_json::{Value, json};

use crate::access::Access;
use crate::relay::{RELAYED, Relay, Request};
use crate::scene::{Ran, Scene, run, until};
use crate::stock::{config_map, deployment, documents, each, flags, many_flags, unpacked};

/// `regatta LINE` with no `-n`. The app is named after the scene, as records are searched by name.
fn unplaced(scene: &Scene, line: &str) -> Ran {
    run(&mut scene.bare(&format!("{line} --app NS")), "")
}

fn placed(name: &str, namespace: &str) -> Value {
    let mut object = config_map(name, "info");
    object["metadata"]["namespace"] = json!(namespace);
    object
}

fn stored_parts(scene: &Scene) -> Vec<Value> {
    let secrets = scene.live("secrets -l regatta.dev/revision-of=shop");
    each(&each(&secrets["items"], "metadata").into(), "name")
}

#[test]
fn an_apply_without_changes_writes_nothing_and_tries_nothing() {
    let scene = Scene::new();
    scene.apply(&documents([
        &deployment("web", "1"),
        &config_map("flags", "info"),
    ]));
    until("the controller has annotated it", || {
        scene.live("deployment/web")["metadata"]["annotations"].is_object()
    });
    let relay = Relay::before(&scene);
    scene
        .regatta(&format!("apply app --yes --no-wait {RELAYED}"))
        .succeeds();
    relay.saw_none(|request| request.method != "GET");
    assert_eq!(scene.outcomes(), ["applied"]);
}

#[test]
fn the_record_is_written_once_to_begin_and_once_to_end() {
    let scene = Scene::new();
    scene.apply(&many_flags(5, "debug"));
    let relay = Relay::before(&scene);
    scene.apply_with(&many_flags(5, "info"), RELAYED);

    let writes = relay.seen(|it| it.is_write() && it.body.contains("regatta.dev/record"));
    let without_expiry = |write: &Request| {
        let mut record = unpacked(&serde_json::from_str(&write.body).unwrap());
        record.pointer_mut("/lock/expires").map(Value::take);
        record
    };
    // On a slow machine the lease is renewed in between, which changes nothing else.
    let mut records: Vec<Value> = writes.iter().map(without_expiry).collect();
    records.dedup();
    let is_locked: Vec<bool> = records.iter().map(|it| it["lock"].is_object()).collect();
    assert_eq!(is_locked, [true, false]);
    assert_eq!(relay.seen(Request::is_write)[0].line(), writes[0].line());
}

#[test]
fn a_dry_run_shows_progress_and_counts_and_writes_nothing() {
    let scene = Scene::without_namespace("c1");
    let relay = Relay::before(&scene);
    let dry = |line: &str, counts: &str| {
        let ran = scene.regatta(&format!("{line} --dry-run {RELAYED}"));
        ran.succeeds().says("(dry run").says(counts);
    };
    scene.source(&flags("debug"));
    dry("apply app", "1 created");

    scene.apply(&many_flags(3, "debug"));
    scene.apply(&many_flags(3, "info"));
    scene.source(&many_flags(2, "warn"));
    dry("apply app", "2 updated · 1 deleted");
    dry("rollback", "3 updated");
    dry("destroy", "3 deleted");
    relay.saw_none(Request::is_write);
}

#[test]
fn a_revision_of_over_a_mebibyte_is_split_and_can_be_gone_back_to() {
    let scene = Scene::on("c2");
    let noise = |name| {
        let text: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(800_000)
            .collect();
        config_map(name, &text)
    };
    let large = documents(&["flags", "more"].map(noise));
    scene.apply(&large);
    assert_eq!(
        stored_parts(&scene),
        ["regatta.shop.1.0", "regatta.shop.1.1"]
    );

    scene.apply(&documents([&config_map("other", "info")]));
    scene.regatta("rollback --yes").succeeds();
    scene.source(&large);
    scene.has_nothing_to_do("");
}

#[test]
fn a_revision_that_claims_countless_parts_is_not_stored() {
    let scene = Scene::on("c2");
    scene.apply(&flags("one"));
    scene.apply(&flags("two"));
    let label = "label secret/regatta.shop.1.0 --overwrite regatta.dev/parts=999999999999999999";
    scene.kubectl(label).succeeds();
    let refused = scene.regatta("rollback --yes").exits(1);
    refused.says("cannot read revision 1: its contents are not stored");
}

#[test]
fn the_last_ten_revisions_are_kept_and_the_last_healthy_one() {
    let scene = Scene::on("c2");
    scene.source(&flags("healthy"));
    scene.regatta("apply app --yes").succeeds();
    for number in 2..=13 {
        scene.source(&flags(&format!("v{number}")));
        scene.regatta("apply app --yes --no-wait").succeeds();
    }
    scene.has_nothing_to_do("");

    let numbers = each(&scene.record()["revisions"], "number");
    assert_eq!(numbers, [1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]);
    assert_eq!(stored_parts(&scene).len(), numbers.len());
    let gone = scene.regatta("rollback --yes --to 3").exits(1);
    gone.says("there is no revision 3").says("1, 4, 5");
    scene.regatta("rollback --yes --to 1").succeeds();
    assert_eq!(scene.level(), "healthy");
}

#[test]
fn the_record_lives_in_the_one_namespace_that_the_objects_name() {
    let scene = Scene::without_namespace("c1");
    scene.declare([&placed("flags", "NS"), &placed("more", "NS-other")]);
    unplaced(&scene, "apply app --yes").exits(2).says("pass -n");

    scene.declare([&placed("flags", "NS")]);
    unplaced(&scene, "apply app --yes").succeeds();
    unplaced(&scene, "plan app --exit-code").succeeds();
    assert!(scene.live("secret/regatta.NS").is_object());
    unplaced(&scene, "destroy --yes")
        .succeeds()
        .says("1 deleted");
}

#[test]
fn the_record_falls_back_on_the_namespace_of_the_context() {
    let scene = Scene::new();
    let mut access = Access::to(&scene);
    access.context["namespace"] = json!(scene.namespace);
    access.save(&scene, "config");
    scene.source(&flags("info"));
    unplaced(&scene, "apply app --yes --kubeconfig config").succeeds();
    unplaced(&scene, "plan app --exit-code -n NS").succeeds();
}

#[test]
fn a_forgotten_namespace_flag_starts_no_second_release() {
    let scene = Scene::new();
    scene.source(&flags("info"));
    unplaced(&scene, "apply app --yes -n NS").succeeds();
    unplaced(&scene, "plan app --exit-code -n NS").succeeds();

    let hint = format!("pass -n {}", scene.namespace);
    for line in ["apply app --yes", "destroy --yes"] {
        unplaced(&scene, line).exits(2).says(&hint);
    }
    unplaced(&scene, "status").succeeds().says("ready");
}

#[test]
fn rights_to_one_namespace_are_enough() {
    let scene = Scene::new();
    for line in [
        "create serviceaccount ci",
        "create role ci --verb=* --resource=configmaps,secrets,deployments.apps",
        "create rolebinding ci --role=ci --serviceaccount=NS:ci",
    ] {
        scene.kubectl(line).succeeds();
    }
    let mut access = Access::to(&scene);
    access.user = json!({"token": scene.kubectl("create token ci").succeeds().stdout.trim()});
    access.save(&scene, "config");
    let ci = |line: &str| scene.regatta(&format!("{line} --kubeconfig config"));
    until("the role counts", || ci("status").code == Some(0));

    let mut idle = deployment("web", "1");
    idle["spec"]["replicas"] = json!(0);
    for level in ["debug", "info"] {
        scene.declare([&idle, &config_map("flags", level)]);
        ci("plan app --out plan.json").succeeds();
        ci("apply plan.json --yes").succeeds().says("is healthy");
        scene.has_nothing_to_do("--kubeconfig config");
    }
    for line in ["history", "rollback --yes", "destroy --yes"] {
        ci(line).succeeds();
    }
    assert!(scene.level().is_null());
}
