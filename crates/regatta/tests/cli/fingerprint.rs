//! The shortcut that spares unmoved objects a dry run agrees with the full comparison.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::manifests::{BOATS, boat, config_map, secret, service, web, web_with_pod};
use crate::scene::{Scene, until};
use crate::webhook::{Answer, Webhook};

const SEED: u64 = 1;
/// How often each edit is made, each time in other company.
const PASSES: usize = 2;
const METADATA: &str = "labels: {team: a}, annotations: {note: a}";
const POD: &str = "containers: [
    {name: web, image: 'lab/web:1', env: [{name: A, value: a}, {name: B, value: b}],
     ports: [{containerPort: 80}, {containerPort: 81}]},
    {name: log, image: 'lab/web:1'}]";
const DEPLOYMENT: &str = "deployment/web";
const BOAT: &str = "boats.NS.example.com/a";
const OBJECTS: [&str; 5] = [DEPLOYMENT, BOAT, "configmap/a", "secret/a", "service/a"];

#[derive(Clone, Copy, Debug)]
enum Edit {
    /// Swaps the first two items of the list at this pointer into the pod's containers.
    Reorder(&'static str),
    StringData,
    ApplyUnderOurName,
    /// A harmless write, which the webhook turns into a harmful one.
    ProvokeWebhook,
    /// Sets or removes a declared or another key of the labels or annotations.
    Metadata(&'static str),
    CustomSpec,
    Status,
    DeleteWithFinalizer,
}

const EDITS: [Edit; 13] = [
    Edit::Reorder(""),
    Edit::Reorder("/0/env"),
    Edit::Reorder("/0/ports"),
    Edit::StringData,
    Edit::ApplyUnderOurName,
    Edit::ProvokeWebhook,
    Edit::Metadata("labels"),
    Edit::Metadata("labels"),
    Edit::Metadata("annotations"),
    Edit::Metadata("annotations"),
    Edit::CustomSpec,
    Edit::Status,
    Edit::DeleteWithFinalizer,
];

fn deployment() -> String {
    web_with_pod("replicas: 0", POD).replacen("name: web", &format!("name: web, {METADATA}"), 1)
}

fn source() -> String {
    let named = format!("a, {METADATA}");
    [
        deployment(),
        boat(&named, "masts: 1"),
        config_map(&named, "k: v"),
        secret(&named, "k: v"),
        service(&named, "ports: [{port: 80}]"),
        BOATS.to_owned(),
    ]
    .concat()
}

impl Edit {
    /// Returns the object that a finalizer now holds, if any.
    fn make(self, scene: &Scene, random: &mut fastrand::Rng) -> Option<&'static str> {
        let merge = |manager, object: &str, patch: Value| {
            scene.patch_as(manager, &format!("{object} --type merge"), &patch);
        };
        let any = random.choice(OBJECTS).unwrap();
        match self {
            Self::Reorder(list) => {
                let list = format!("/spec/template/spec/containers{list}");
                let swap = json!([{"op": "move", "from": format!("{list}/1"), "path": format!("{list}/0")}]);
                // Only one container has lists to reorder, and it may have been moved itself.
                if scene.live(DEPLOYMENT).pointer(&list).is_some() {
                    scene.patch_as("editor", &format!("{DEPLOYMENT} --type json"), &swap);
                }
            }
            Self::StringData => merge("editor", "secret/a", json!({"stringData": {"k": "w"}})),
            Self::ApplyUnderOurName => {
                let labels = "team: a, regatta.dev/app: shop, regatta.dev/namespace: NS";
                let (old, new) = random
                    .choice([("value: a", "value: x"), ("note: a", "note: a, more: b")])
                    .unwrap();
                scene.by_hand(
                    "--server-side --force-conflicts --field-manager regatta/NS/shop",
                    &deployment().replace("team: a", labels).replace(old, new),
                );
            }
            Self::ProvokeWebhook => {
                let poke =
                    json!({"metadata": {"annotations": {"poke": random.u32(..).to_string()}}});
                merge("provoker", DEPLOYMENT, poke);
            }
            Self::Metadata(section) => {
                let declared = if section == "labels" { "team" } else { "note" };
                let key = random.choice([declared, declared, "other"]).unwrap();
                let value = random.choice([json!("b"), Value::Null]).unwrap();
                merge("editor", any, json!({"metadata": {section: {key: value}}}));
            }
            Self::CustomSpec => merge("editor", BOAT, json!({"spec": {"masts": 2}})),
            Self::Status => {
                let status = json!({"status": {"seen": random.u32(..)}});
                merge("operator", &format!("{BOAT} --subresource status"), status);
            }
            Self::DeleteWithFinalizer => {
                let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
                merge("holder", any, hold);
                scene
                    .kubectl(&format!("delete {any} --wait=false"))
                    .succeeds();
                return Some(any);
            }
        }
        None
    }
}

#[test]
fn the_shortcut_agrees_with_the_full_comparison_under_random_edits() {
    let scene = Scene::new();
    let _webhook = Webhook::mutating(&scene, |request| {
        let path = "/spec/template/spec/containers/0/image";
        if request["options"]["fieldManager"] == "provoker" {
            Answer::Patch(json!([{"op": "replace", "path": path, "value": "lab/web:2"}]))
        } else {
            Answer::Allow
        }
    });
    scene.apply(&source());
    let changes = |depth: &str| {
        let plan = scene.regatta(&format!("plan app --take-over -o json {depth}"));
        plan.succeeds().json()["releases"][0]["changes"].take()
    };

    let mut random = fastrand::Rng::with_seed(SEED);
    let mut edits = EDITS.repeat(PASSES);
    random.shuffle(&mut edits);
    let (mut rounds, mut rounds_with_changes) = (0, 0);
    while !edits.is_empty() {
        let round = edits.split_off(edits.len().saturating_sub(random.usize(1..=2)));
        let held: Vec<_> = round
            .iter()
            .filter_map(|edit| edit.make(&scene, &mut random))
            .collect();

        let full = changes("--refresh");
        assert_eq!(changes(""), full, "after {round:?}");
        rounds += 1;
        rounds_with_changes += usize::from(full != json!([]));

        for object in held {
            let release = r#"--type merge -p {"metadata":{"finalizers":null}}"#;
            scene.kubectl(&format!("patch {object} {release}"));
        }
        // A new revision seals every object, so that the next round tests the shortcut on all.
        let mark = config_map("round", &format!("number: '{rounds}'"));
        scene.source(&(source() + &mark));
        scene
            .regatta("apply app --yes --no-wait --take-over")
            .succeeds();
    }
    scene.has_nothing_to_do("");
    assert!(rounds_with_changes * 2 > rounds);
}

#[test]
fn what_a_controller_writes_after_an_apply_costs_no_dry_run() {
    let scene = Scene::new();
    let dry_runs = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&dry_runs);
    let _webhook = Webhook::validating(&scene, move |request| {
        seen.fetch_add(usize::from(request["dryRun"] == true), Ordering::SeqCst);
        Answer::Allow
    });
    let source = web("", "") + &config_map("a", "");
    scene.apply(&source);
    until("the controller has annotated the Deployment", || {
        scene.live(DEPLOYMENT)["metadata"]["annotations"].is_object()
    });

    dry_runs.store(0, Ordering::SeqCst);
    scene.plan_of(&source).says("No changes");
    assert_eq!(dry_runs.load(Ordering::SeqCst), 0);
    scene.regatta("plan app --refresh").succeeds();
    assert!(dry_runs.load(Ordering::SeqCst) >= 2);
}
