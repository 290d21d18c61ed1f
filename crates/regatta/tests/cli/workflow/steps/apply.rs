//! The step `apply`.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{Flow, TOKEN, boat, config_map, definition, labelled};
use crate::relay::{Fate, Request};
use crate::scene::until;
use crate::stock::{deployment, flags};

fn apply(data: &Value) -> String {
    format!("apply: {}", config_map("flags", data))
}

fn lifting(guard: &str, data: &Value) -> String {
    format!(
        "apply: {{{guard}: true, objects: {}}}",
        config_map("flags", data)
    )
}

#[test]
fn a_field_that_leaves_the_step_is_removed_and_those_of_others_stay() {
    let flow = Flow::new();
    flow.run(&[&apply(&json!({"a": "1", "b": "2"}))]).succeeds();
    flow.patch_as(
        "operator",
        "configmap/flags",
        &json!({"data": {"theirs": "3"}}),
    );

    let next = apply(&json!({"a": "4"}));
    flow.preview(&[&next])
        .succeeds()
        .says("data.a")
        .says("1 → 4")
        .says("data.b");
    assert_eq!(flow.data()["a"], "1");
    flow.run(&[&next]).succeeds();

    assert_eq!(flow.data(), json!({"a": "4", "theirs": "3"}));
    let labels = flow.live("configmap/flags")["metadata"]["labels"].take();
    assert_eq!(
        labels,
        json!({"regatta.dev/workflow": "flow", "team": "data"})
    );
    flow.preview(&[&next]).succeeds().never_says("update");
}

#[test]
fn the_result_has_what_the_server_assigned_and_no_managed_fields() {
    let flow = Flow::new();
    let service =
        "{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 1}]}}";
    let address = flow.result(&format!("apply: {service}"), "it.spec.clusterIP");
    assert_eq!(address, flow.live("service/db")["spec"]["clusterIP"]);
    let managed = flow.result(
        &format!("apply: [{service}]"),
        "has(it[0].metadata.managedFields)",
    );
    assert_eq!(managed, "false");
}

#[test]
fn a_field_is_taken_from_a_person_and_from_a_controller_only_when_asked() {
    let flow = Flow::new();
    let data = json!({"a": "ours"});
    flow.kubectl("create configmap flags --from-literal a=by-hand")
        .succeeds();
    flow.run(&[&apply(&data)]).succeeds();
    assert_eq!(flow.data(), data);

    flow.patch_as(
        "operator",
        "configmap/flags",
        &json!({"data": {"a": "theirs"}}),
    );
    let refused = flow.fails(&[&apply(&data)]).says("regatta.yaml:11");
    refused
        .says("`data.a` is set by operator")
        .says("takeOver: true");
    assert_eq!(flow.data()["a"], "theirs");
    flow.run(&[&lifting("takeOver", &data)]).succeeds();
    assert_eq!(flow.data(), data);
}

#[test]
fn a_later_step_may_change_what_an_earlier_one_applied() {
    let flow = Flow::new();
    let second = format!("needs: [s1], {}", apply(&json!({"mode": "open"})));
    for _ in 0..2 {
        flow.run(&[&apply(&json!({"mode": "closed"})), &second])
            .succeeds();
        assert_eq!(flow.data()["mode"], "open");
    }
}

#[test]
fn a_namespace_and_a_definition_come_before_their_content() {
    let flow = Flow::new();
    let mut ark = boat();
    ark["metadata"]["namespace"] = "NS-new".into();
    let mut settings = config_map("flags", &json!({}));
    settings["metadata"]["namespace"] = "NS-new".into();
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "NS-new"}});
    let step = format!("apply: {}", json!([ark, settings, definition(), namespace]));

    let preview = flow.preview(&[&step]).succeeds();
    preview
        .says("once the cluster has the kind Boat")
        .says("-new exists");
    assert!(!flow.has("namespace/NS-new"));
    flow.run(&[&step]).succeeds();
    assert!(flow.has("boats.NS.example.com/ark -n NS-new"));
}

#[test]
fn what_an_earlier_step_brings_does_not_fail_the_preview() {
    let flow = Flow::new();
    let second = format!("needs: [s1], apply: {}", boat());
    flow.run(&[&format!("apply: {}", definition()), &second])
        .succeeds();
    assert!(flow.has("boats.NS.example.com/ark"));
}

#[test]
fn the_objects_of_a_list_do_not_wait_for_each_other() {
    let flow = Flow::new();
    let relay = flow.relay();
    let is_first = |request: &Request| request.writes("configmaps/item-0");
    relay.rule(move |request| {
        if is_first(request) {
            Fate::GoSilent
        } else {
            Fate::Pass
        }
    });
    let item = |at| config_map(&format!("item-{at}"), &json!({}));
    let _running = flow.start(&[&format!("apply: {}", (0..20).map(item).collect::<Value>())]);

    let count = || {
        flow.kubectl("get configmaps -l team=data -o name")
            .stdout
            .lines()
            .count()
    };
    until("all but the first are there", || count() == 19);
    assert_eq!(relay.seen(is_first).len(), 1);
}

#[test]
fn a_create_whose_reply_is_lost_succeeds() {
    let flow = Flow::new();
    let is_lost = AtomicBool::new(false);
    flow.relay().rule(move |request| {
        if request.writes("configmaps") && !is_lost.swap(true, Ordering::SeqCst) {
            return Fate::LoseReply;
        }
        Fate::Pass
    });
    assert_eq!(flow.result(&apply(&json!({"a": "1"})), "it.data.a"), "1");
}

#[test]
fn a_dry_run_finds_mistakes_and_points_at_their_line() {
    let flow = Flow::new();
    let good = config_map("good", &json!({}));
    let object = "apiVersion: v1, kind: ConfigMap, metadata";
    for (bad, message) in [
        (
            format!("{object}: {{name: a}}, dat: {{}}"),
            "unknown field `dat`",
        ),
        (
            format!("{object}: {{name: a, namespace: NS-none}}"),
            "does not exist",
        ),
        (format!("{object}: {{name: good}}"), "it is also at"),
        (format!("{object}: {{}}"), "`metadata.name` is missing"),
        (
            "apiVersion: v1, kind: ConfigMop, metadata: {name: a}".into(),
            "did you mean ConfigMap",
        ),
    ] {
        let ran = flow.preview(&[&format!("apply: [{good}, {{{bad}}}]")]);
        ran.exits(1).says("regatta.yaml:11").says(message);
    }
    let misspelt = flow.fails(&[&lifting("takeOvr", &json!({}))]);
    misspelt.says("did you mean `takeOver`?");
    assert!(!flow.has("configmap/good"));

    let unknown = format!("apply: {{{object}: {{name: a}}, dat: {{}}}}");
    flow.fails(&[&unknown]).says("unknown field `dat`");
    assert!(!flow.has("configmap/a"));
}

#[test]
fn what_cannot_be_changed_in_place_needs_a_delete_before_it() {
    let flow = Flow::new();
    let with_selector = |name| {
        let mut web = deployment(name, "1");
        web["metadata"]["name"] = "web".into();
        format!("apply: {web}")
    };
    flow.run(&[&with_selector("old")]).succeeds();
    flow.fails(&[&with_selector("new")])
        .says("spec.selector cannot be changed");
    let delete = "delete: {apiVersion: apps/v1, kind: Deployment, name: web}";
    flow.run(&[delete, &format!("needs: [s1], {}", with_selector("new"))])
        .succeeds();
    let selector = flow.live("deployment/web")["spec"]["selector"].take();
    assert_eq!(selector, deployment("new", "1")["spec"]["selector"]);
}

#[test]
fn a_secret_loses_a_key_that_leaves_and_shows_no_value() {
    let flow = Flow::new();
    let secret = |data: &str| {
        format!(
            "apply: {{apiVersion: v1, kind: Secret, metadata: {{name: db}}, stringData: {data}}}"
        )
    };
    flow.run(&[&secret("{a: first-value, b: other-value}")])
        .succeeds()
        .never_says("-value");
    let ran = flow
        .run(&[&secret("{a: '${{ secrets.token }}'}")])
        .succeeds();
    ran.says("data.a")
        .never_says("-value")
        .never_says(TOKEN)
        .never_says("Zmlyc3Q");
    assert_eq!(
        flow.live("secret/db")["data"],
        json!({"a": "Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5"})
    );
}

#[test]
fn an_object_of_a_release_is_changed_only_when_asked_and_the_release_takes_it_back() {
    let flow = Flow::new();
    flow.apply(&flags("one"));
    let data = json!({"level": "two"});
    let other = config_map("other", &data);
    let both = format!("apply: [{other}, {}]", config_map("flags", &data));
    flow.fails(&[&both])
        .says("it belongs to the release shop")
        .says("changeReleases: true");
    assert!(!flow.has("configmap/other"));

    flow.run(&[&lifting("changeReleases", &data)]).succeeds();
    assert_eq!(flow.level(), "two");
    flow.apply(&flags("one"));
    assert_eq!(flow.level(), "one");
}

#[test]
fn a_copy_of_an_object_of_a_release_belongs_to_none() {
    let flow = Flow::new();
    let marks = json!({"regatta.dev/app": "shop", "regatta.dev/namespace": "NS"});
    let copy = labelled(config_map("flags", &json!({})), marks);
    flow.run(&[&format!("apply: {copy}")]).succeeds();
    let labels = flow.live("configmap/flags")["metadata"]["labels"].take();
    assert_eq!(labels["regatta.dev/app"], Value::Null);
}

#[test]
fn many_objects_are_looked_up_together_and_guarded_all_the_same() {
    let flow = Flow::new();
    flow.apply(&flags("one"));
    let relay = flow.relay();
    let many = |level: &str, more: &[&str]| {
        let names = (0..40).map(|at| format!("item-{at}"));
        let names = names.chain(more.iter().map(ToString::to_string));
        let objects = names.map(|name| config_map(&name, &json!({"level": level})));
        format!("apply: {}", objects.collect::<Value>())
    };
    flow.fails(&[&many("one", &["flags"])])
        .says("it belongs to the release shop");
    assert!(!flow.has("configmap/item-0"));

    flow.run(&[&many("one", &[])]).succeeds();
    flow.run(&[&many("two", &[])]).succeeds().says("one → two");
    assert_eq!(flow.live("configmap/item-39")["data"]["level"], "two");
    relay.saw_none(|it| it.method == "GET" && it.target.contains("/item-"));
}
