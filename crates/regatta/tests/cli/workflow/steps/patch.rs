//! The step `patch`.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{Flow, boat, definition};
use crate::relay::Fate;
use crate::stock::{deployment, flags};

const WEB: &str = "apiVersion: apps/v1, kind: Deployment, name: web";

fn with_web() -> Flow {
    let flow = Flow::new();
    let mut web = deployment("web", "1");
    web["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["first"]);
    flow.by_hand("--server-side", &web.to_string());
    flow
}

fn append(word: &str) -> String {
    let path = "/spec/template/spec/containers/0/args/-";
    format!("patch: {{{WEB}, json: [{{op: add, path: {path}, value: {word}}}]}}")
}

#[test]
fn a_merge_sets_and_removes_fields_and_the_preview_shows_them() {
    let flow = Flow::new();
    flow.kubectl("create configmap flags --from-literal a=1 --from-literal b=2")
        .succeeds();
    let step = "patch: {FLAGS, merge: {data: {a: '3', b: null}}}";
    flow.preview(&[step])
        .succeeds()
        .says("1 → 3")
        .says("data.b");
    assert_eq!(flow.data(), json!({"a": "1", "b": "2"}));
    assert_eq!(flow.result(step, "it.data.a"), "3");
    assert_eq!(flow.data(), json!({"a": "3"}));
}

#[test]
fn a_strategic_patch_matches_list_items_by_key() {
    let flow = with_web();
    let name = flow.web_container()["name"].take();
    let changes = json!({"spec": {"template": {"spec": {"containers": [{"name": name, "image": "lab/web:2"}]}}}});
    flow.run(&[&format!("patch: {{{WEB}, strategic: {changes}}}")])
        .succeeds()
        .says("image");
    assert_eq!(flow.web_container()["image"], "lab/web:2");
    assert_eq!(flow.web_container()["args"], json!(["first"]));
}

#[test]
fn patches_that_run_together_lose_nothing() {
    let flow = with_web();
    let steps: Vec<_> = (0..12).map(|at| append(&format!("w{at}"))).collect();
    flow.run(&steps.iter().map(String::as_str).collect::<Vec<_>>())
        .succeeds();
    let Value::Array(mut words) = flow.web_container()["args"].take() else {
        panic!("the container has no arguments");
    };
    assert_eq!(words.len(), 13);
    words.sort_by_key(Value::to_string);
    words.dedup();
    assert_eq!(words.len(), 13);
}

#[test]
fn a_json_patch_is_made_once_in_each_run_though_its_reply_is_lost() {
    let flow = with_web();
    let relay = flow.relay();
    let remove = "{op: remove, path: /spec/template/spec/containers/0/args}";
    for (step, expected) in [
        (append("more"), json!(["first", "more"])),
        (append("more"), json!(["first", "more", "more"])),
        (format!("patch: {{{WEB}, json: [{remove}]}}"), Value::Null),
    ] {
        let is_lost = AtomicBool::new(false);
        relay.rule(move |request| {
            if request.writes("deployments") && !is_lost.swap(true, Ordering::SeqCst) {
                return Fate::LoseReply;
            }
            Fate::Pass
        });
        flow.run(&[&step])
            .succeeds()
            .never_says("regatta.dev/patched");
        assert_eq!(flow.web_container()["args"], expected);
    }
}

#[test]
fn a_version_that_the_patch_names_is_a_precondition() {
    let flow = Flow::new();
    flow.kubectl("create configmap flags --from-literal a=1")
        .succeeds();
    let seen = flow.live("configmap/flags")["metadata"]["resourceVersion"].take();
    let step = |value| {
        format!(
            "patch: {{FLAGS, merge: {{metadata: {{resourceVersion: {seen}}}, data: {{a: {value}}}}}}}"
        )
    };
    flow.run(&[&step("two")]).succeeds();
    flow.fails(&[&step("three")]).says("it has changed since");
    assert_eq!(flow.data()["a"], "two");
}

#[test]
fn a_patch_that_cannot_be_made_says_why() {
    let flow = Flow::new();
    flow.fails(&["patch: {FLAGS, merge: {}}"])
        .says("there is no ConfigMap flags");
    flow.kubectl("create configmap flags --from-literal a=1")
        .succeeds();
    for (keys, message) in [
        ("", "exactly one of `merge`, `strategic` and `json`"),
        (", merge: [1]", "`merge` must be a map"),
        (
            ", json: [{op: set, path: /a}]",
            "must be a list of operations",
        ),
        (", merge: {dat: {}}", "unknown field \"dat\""),
        (", merge: {data: {a: 2}}", "cannot unmarshal number"),
        (
            ", json: [{op: test, path: /data/a, value: '2'}]",
            "a `test` failed",
        ),
    ] {
        flow.fails(&[&format!("patch: {{FLAGS{keys}}}")])
            .says("regatta.yaml:11")
            .says(message);
    }
    flow.run(&[&format!("apply: {}", json!([definition(), boat()]))])
        .succeeds();
    let custom =
        "patch: {apiVersion: NS.example.com/v1, kind: Boat, name: ark, strategic: {crew: []}}";
    flow.fails(&[custom]).says("takes no strategic patch");
}

#[test]
fn neither_old_nor_new_values_of_a_secret_are_shown() {
    let flow = Flow::new();
    flow.kubectl("create secret generic db --from-literal a=open-sesame")
        .succeeds();
    let patch = |keys| format!("patch: {{apiVersion: v1, kind: Secret, name: db, {keys}}}");
    for ran in [
        flow.fails(&[&patch("merge: {stringData: {b: new-sesame}, dat: 1}")]),
        flow.fails(&[&patch(
            "merge: {stringData: {b: new-sesame}, immutable: maybe}",
        )]),
        flow.fails(&[&patch(
            "json: [{op: add, path: /data/b, value: new-sesame}]",
        )]),
        flow.run(&[&patch("merge: {stringData: {a: new-sesame}}")])
            .succeeds(),
    ] {
        ran.never_says("sesame")
            .never_says("b3Blbi1zZXNhbWU")
            .never_says("bmV3LXNlc2FtZQ");
    }
    assert_eq!(flow.live("secret/db")["data"]["a"], "bmV3LXNlc2FtZQ==");
}

#[test]
fn a_release_and_its_record_are_patched_only_when_asked() {
    let flow = Flow::new();
    flow.apply(&flags("one"));
    let step = |more| format!("patch: {{FLAGS, merge: {{data: {{level: two}}}}{more}}}");
    flow.fails(&[&step("")])
        .says("it belongs to the release shop");
    let record = "patch: {apiVersion: v1, kind: Secret, name: regatta.shop, merge: {data: null}}";
    flow.fails(&[record]).says("part of a record");
    flow.has_nothing_to_do("");

    flow.run(&[&step(", changeReleases: true")]).succeeds();
    assert_eq!(flow.level(), "two");
    flow.apply(&flags("one"));
    assert_eq!(flow.level(), "one");
}
