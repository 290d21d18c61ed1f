//! Requests that are throttled, lost, refused or left hanging, and how many are made.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::access::ClosedPort;
use crate::relay::{Fate, RELAYED, Relay, Request};
use crate::running::Running;
use crate::scene::{Scene, until};
use crate::stock::{config_map, deployment, documents, flags, many_flags};

/// A Deployment that is healthy without a pod.
fn idle(name: &str) -> Value {
    let mut idle = deployment(name, "1");
    idle["spec"]["replicas"] = json!(0);
    idle
}

#[test]
fn a_throttled_request_is_repeated_only_after_the_time_that_the_server_names() {
    // The record's writes skip the queue that the others wait in.
    for (plural, code) in [("configmaps", 429), ("secrets", 429), ("configmaps", 503)] {
        let scene = Scene::on("c2");
        let relay = Relay::before(&scene);
        let mut refused: Option<Instant> = None;
        relay.rule(move |request| match refused {
            None if request.writes(plural) => {
                refused = Some(Instant::now());
                if code == 429 {
                    Fate::Throttle(2)
                } else {
                    Fate::Unavailable(2)
                }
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
    for code in [401, 403, 409, 429, 500] {
        let scene = Scene::on("c2");
        let relay = Relay::before(&scene);
        let denial = r#"admission webhook "policy.example.com" denied the request: not today"#;
        relay.refuse_writes("configmaps", code, denial);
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

#[test]
fn a_kind_whose_cache_never_starts_is_read_by_name() {
    let scene = Scene::on("c2");
    scene.apply(&many_flags(6, "info"));
    let relay = Relay::before(&scene);
    relay.rule(|request| {
        if request.method == "GET" && request.target.contains("/configmaps?") {
            Fate::Refuse(429, "storage is (re)initializing".to_owned())
        } else {
            Fate::Pass
        }
    });
    scene.source(&many_flags(5, "debug"));
    let plan = scene.regatta(&format!("plan app -o json {RELAYED}"));
    let summary = plan.succeeds().json()["summary"].take();
    assert_eq!([&summary["update"], &summary["delete"]], [5, 1]);
    assert!(
        relay
            .seen(|it| it.method == "GET" && it.target.contains("/configmaps?"))
            .len()
            < 10
    );
}

#[test]
fn a_create_that_loses_a_race_for_the_quota_is_made_again() {
    let scene = Scene::on("c2");
    let relay = Relay::before(&scene);
    let mut sent = HashSet::new();
    let lost =
        r#"Operation cannot be fulfilled on resourcequotas "all": the object has been modified"#;
    relay.rule(move |request| {
        if request.is_write() && request.method == "POST" && sent.insert(request.body.clone()) {
            Fate::Refuse(409, lost.to_owned())
        } else {
            Fate::Pass
        }
    });
    scene.apply_with(&flags("info"), RELAYED);
    assert_eq!(scene.outcomes(), ["applied"]);
}

#[test]
fn an_object_too_large_for_etcd_is_noted_in_the_plan_and_sent_once() {
    let scene = Scene::on("c2");
    let relay = Relay::before(&scene);
    // The first is over the limit of etcd, and the second over that of its client.
    for (tries, size) in [(1, 1_800_000), (2, 2_300_000)] {
        let mut large = idle("web");
        large["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["x".repeat(size)]);
        let ran = scene.refuses(&documents([&large]), RELAYED);
        ran.says("it is over 1.5 MiB").says("make it smaller");
        assert_eq!(relay.seen(|it| it.writes("deployments")).len(), tries);
    }
}

#[test]
fn a_webhook_that_allows_no_dry_run_is_answered_with_the_way_out() {
    let scene = Scene::on("c2");
    let refusal = r#"admission webhook "old.example.com" does not support dry run"#;
    Relay::before(&scene).rule(|request| {
        if request.is_dry_run() {
            Fate::Refuse(400, refusal.to_owned())
        } else {
            Fate::Pass
        }
    });
    scene.refuses(&flags("info"), RELAYED).says("sideEffects");
}

#[test]
fn a_warning_of_a_policy_is_shown_in_any_language() {
    let scene = Scene::on("c2");
    let object = |kind, spec| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "NS"},
            "spec": spec,
        })
    };
    let policy = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "NS"}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        },
        "validations": [{"expression": "false", "message": "die Größe fehlt"}],
    });
    let binding = json!({"policyName": "NS", "validationActions": ["Warn"]});
    scene.by_hand(
        "",
        &documents([
            &object("ValidatingAdmissionPolicy", policy),
            &object("ValidatingAdmissionPolicyBinding", binding),
        ]),
    );
    until("the policy counts", || {
        scene
            .kubectl("create configmap probe --dry-run=server")
            .stderr
            .contains("Größe")
    });
    scene.plan_of(&flags("info")).says("die Größe fehlt");
}

#[test]
fn a_few_objects_of_a_kind_are_looked_for_by_name_and_many_by_label() {
    let scene = Scene::on("c2");
    let relay = Relay::before(&scene);
    for (count, by_name, by_label) in [(2, 2, 0), (9, 0, 1)] {
        let objects: Vec<_> = (0..count)
            .map(|at| config_map(&format!("c{at}"), "one"))
            .collect();
        scene.apply(&documents(&objects));
        let before = relay.seen(|_| true).len();
        scene
            .regatta(&format!("plan app --exit-code {RELAYED}"))
            .succeeds();
        let mut asked = relay.seen(|_| true).split_off(before);
        asked.retain(|it| it.target.contains("/configmaps"));
        let named = asked
            .iter()
            .filter(|it| it.target.contains("metadata.name"))
            .count();
        assert_eq!((named, asked.len() - named), (by_name, by_label));
    }
}
