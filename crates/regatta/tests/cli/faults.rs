//! Requests that are throttled, lost, refused or left hanging, and how many are made.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::access::ClosedPort;
use crate::relay::{Fate, RELAYED, Relay, Request};
use crate::running::Running;
use crate::scene::{Scene, until};
use crate::stock::{deployment, documents, flags, many_flags};

/// A Deployment that is healthy without a pod.
fn idle(name: &str) -> Value {
    let mut idle = deployment(name, "1");
    idle["spec"]["replicas"] = json!(0);
    idle
}

#[test]
fn a_throttled_request_is_repeated_only_after_the_time_that_the_server_names() {
    // The record's writes skip the queue that the others wait in.
    for plural in ["configmaps", "secrets"] {
        let scene = Scene::on("c2");
        let relay = Relay::before(&scene);
        let mut refused: Option<Instant> = None;
        relay.rule(move |request| match refused {
            None if request.writes(plural) => {
                refused = Some(Instant::now());
                Fate::Throttle(2)
            }
            Some(at) if request.writes(plural) && at.elapsed() < Duration::from_secs(2) => {
                Fate::Refuse(400, "this came too early".to_owned())
            }
            _ => Fate::Pass,
        });
        scene.apply_with(&flags("info"), RELAYED);
    }
}

#[test]
fn a_list_is_paged_and_begun_anew_when_its_pages_expire() {
    let scene = Scene::on("c2");
    scene.apply(&many_flags(5, "info"));
    let relay = Relay::before(&scene);
    let mut has_expired = false;
    relay.rule(move |request| {
        request.target = request.target.replace("limit=2000", "limit=2");
        if request.target.contains("continue=") && !std::mem::replace(&mut has_expired, true) {
            return Fate::Refuse(410, "the continue parameter is too old".to_owned());
        }
        Fate::Pass
    });
    scene
        .regatta(&format!("plan app --exit-code {RELAYED}"))
        .succeeds();

    let lists = relay.seen(|request| request.target.contains("/configmaps"));
    let is_continued: Vec<bool> = lists
        .iter()
        .map(|it| it.target.contains("continue="))
        .collect();
    assert_eq!(is_continued, [false, true, false, true, true]);
}

#[test]
fn a_watch_that_goes_silent_or_expires_is_begun_anew() {
    let scene = Scene::on("c2");
    let relay = Relay::before(&scene);
    let mut faults = vec![Fate::GoSilent, Fate::Refuse(410, "too old".to_owned())];
    relay.rule(move |request| {
        let is_watched = request.is_watch() && request.target.contains("/deployments");
        is_watched
            .then(|| faults.pop())
            .flatten()
            .unwrap_or(Fate::Pass)
    });
    scene.declare([&idle("web")]);
    let mut apply = Running::start(scene.prepared(&format!("apply app --yes {RELAYED}")));
    apply.says("created Deployment");
    until("the watch is silent", || {
        relay
            .seen(|it| it.is_watch() && it.target.contains("/deployments"))
            .len()
            >= 2
    });

    // This cluster has no controller, so the change comes only now.
    let seen = r#"{"status":{"observedGeneration":1}}"#;
    let line = format!("patch deployment web --subresource status --type merge -p {seen}");
    scene.kubectl(&line).succeeds();
    apply.finish().succeeds().says("is healthy");
    scene.has_nothing_to_do("");
}

#[test]
fn every_write_survives_the_loss_of_its_reply() {
    let scene = Scene::without_namespace("c1");
    let relay = Relay::before(&scene);
    let mut sent = HashSet::new();
    relay.rule(move |request| {
        if request.is_write() && sent.insert((request.line(), request.body.clone())) {
            Fate::LoseReply
        } else {
            Fate::Pass
        }
    });
    scene
        .apply_with(&many_flags(3, "debug"), RELAYED)
        .says("3 created");
    scene
        .apply_with(&many_flags(2, "info"), RELAYED)
        .says("2 updated · 1 deleted");
    assert_eq!(scene.outcomes(), ["applied", "applied"]);
    assert!(scene.record()["lock"].is_null());

    scene
        .regatta(&format!("destroy --yes {RELAYED}"))
        .succeeds();
    assert!(scene.live("secret/regatta.shop").is_null());
}

#[test]
fn a_webhook_that_cannot_be_reached_is_tried_until_it_is_out_of_the_way() {
    let (scene, port) = (Scene::on("c2"), ClosedPort::new());
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "NS"},
        "webhooks": [{
            "name": "down.example.com",
            "clientConfig": {"url": port.url()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "NS"}},
            "matchConditions": [{"name": "real", "expression": "!request.dryRun"}],
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    });
    scene
        .kubectl_with("create -f -", &webhook.to_string())
        .succeeds();
    until("the webhook counts", || {
        let line = format!("create configmap probe-{}", fastrand::u32(..));
        scene
            .kubectl(&line)
            .stderr
            .contains("failed calling webhook")
    });

    let relay = Relay::before(&scene);
    scene.source(&flags("info"));
    let apply = Running::start(scene.prepared(&format!("apply app --yes {RELAYED}")));
    until("it has tried again", || {
        relay.seen(|it| it.writes("configmaps")).len() > 1
    });
    scene
        .kubectl("delete validatingwebhookconfiguration NS")
        .succeeds();
    apply.finish().succeeds();
    scene.has_nothing_to_do("");
}

#[test]
fn a_webhook_that_says_no_is_asked_once_whatever_its_code() {
    for code in [403, 409, 500] {
        let scene = Scene::on("c2");
        let relay = Relay::before(&scene);
        let denial = r#"admission webhook "policy.example.com" denied the request: not today"#;
        relay.rule(move |request| {
            if request.writes("configmaps") {
                Fate::Refuse(code, denial.to_owned())
            } else {
                Fate::Pass
            }
        });
        scene.source(&flags("info"));
        scene
            .regatta(&format!("apply app --yes {RELAYED}"))
            .exits(1)
            .says("not today");
        assert_eq!(relay.seen(|it| it.writes("configmaps")).len(), 1);
        assert_eq!(scene.outcomes(), ["failed"]);
    }
}

#[test]
fn watching_takes_requests_for_each_kind_and_none_for_each_object() {
    let scene = Scene::new();
    let workloads: Vec<Value> = (0..40)
        .map(|number| idle(&format!("web-{number}")))
        .collect();
    scene.source(&documents(&workloads));
    let relay = Relay::before(&scene);
    scene
        .regatta(&format!("apply app --yes {RELAYED}"))
        .succeeds();
    scene.has_nothing_to_do("");

    relay.saw_none(|it| it.method == "GET" && it.target.contains("/web-"));
    // A slow run renews its watches, so what counts is the collections.
    let collection = |it: &Request| it.target.split("resourceVersion").next().map(str::to_owned);
    let watched: HashSet<_> = relay
        .seen(Request::is_watch)
        .iter()
        .map(collection)
        .collect();
    assert!((1..=5).contains(&watched.len()), "{watched:#?}");
    assert!(relay.seen(|it| it.method == "GET").len() < workloads.len());
}

#[test]
fn a_missing_right_to_watch_stops_the_run_before_its_first_write() {
    let scene = Scene::on("c2");
    let relay = Relay::before(&scene);
    relay.rule(|request| {
        if request.method == "GET" && request.target.contains("/deployments?") {
            Fate::Refuse(
                403,
                r#"User "ci" cannot list resource "deployments""#.to_owned(),
            )
        } else {
            Fate::Pass
        }
    });
    scene.declare([&idle("web")]);
    let ran = scene.regatta(&format!("apply app --yes {RELAYED}"));
    ran.exits(1).says("cannot watch Deployment objects");
    relay.saw_none(Request::is_write);
}
