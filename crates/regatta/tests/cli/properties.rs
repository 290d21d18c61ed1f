//! What holds for any sequence of sources, on a real API server. Every run tries the same ones,
//! and `REGATTA_TEST_SEEDS` asks for more.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::scene::Scene;
use crate::stock::{deployment, documents, secret};

const ROUNDS: usize = 6;
const NAMES: [&str; 3] = ["a", "b", "c"];
const TEXTS: [&str; 9] = [
    "", "on", "0644", "1e3", "null", " é ", "a\r\nb\n", "<&>\"\\", "\u{2028}",
];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("REGATTA_TEST_SEEDS").map_or(2, |count| count.parse().unwrap())
}

fn one<T: Clone>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())].clone()
}

/// In any order.
fn some<T: Clone>(random: &mut Rng, all: &[T]) -> Vec<T> {
    let mut some = all.to_vec();
    random.shuffle(&mut some);
    some.split_off(random.usize(..=all.len()))
}

fn texts(random: &mut Rng) -> Value {
    let keys = some(random, &NAMES).into_iter();
    keys.map(|key| (key, one(random, &TEXTS))).collect()
}

fn object(kind: &str, name: &str, field: &str, value: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: value})
}

/// With fields that the server fills in, rewrites, or merges by key.
fn workload(random: &mut Rng, name: &str) -> Value {
    let mut workload = deployment(name, one(random, &["1", "2"]));
    let variable = |name| match random.u8(..3) {
        0 => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": name, "key": "a"}}}),
        1 => json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": name, "key": "a"}}}),
        _ => json!({"name": name, "value": one(random, &TEXTS)}),
    };
    let mut variables: Vec<Value> = NAMES.map(variable).into();
    variables = some(random, &variables);
    let ports = [
        json!({"containerPort": 53}),
        json!({"containerPort": 53, "protocol": "UDP"}),
        json!({"containerPort": 80, "name": "web"}),
    ];
    let spec = &mut workload["spec"];
    spec["replicas"] = one(random, &[json!(0), json!(2), Value::Null]);
    let container = &mut spec["template"]["spec"]["containers"][0];
    container["env"] = variables.into();
    container["ports"] = some(random, &ports).into();
    container["args"] = some(random, &TEXTS).into();
    container["resources"] = json!({"limits": {
        "cpu": one(random, &[json!(0.5), json!("500m"), json!(1), json!("1000m")]),
        "memory": one(random, &[json!("1024Mi"), json!("1Gi"), json!("0.5Gi"), json!(1e9)]),
    }});
    workload
}

fn source(random: &mut Rng) -> Vec<Value> {
    let mut objects = Vec::new();
    for name in NAMES {
        let mut ports = some(
            random,
            &[json!({"name": "b", "port": 81, "targetPort": "web"})],
        );
        ports.insert(
            random.usize(..=ports.len()),
            json!({"name": "a", "port": 80}),
        );
        objects.extend([
            object("ConfigMap", name, "data", &texts(random)),
            object("Secret", name, "stringData", &texts(random)),
            object(
                "Service",
                name,
                "spec",
                &json!({"clusterIP": "None", "ports": ports}),
            ),
            workload(random, name),
        ]);
    }
    for object in &mut objects {
        object["metadata"]["annotations"] = texts(random);
    }
    random.shuffle(&mut objects);
    objects.split_off(random.usize(..6))
}

/// Nothing else writes to these objects, so their versions tell the order of the writes.
fn follows_its_references(scene: &Scene, since: &mut u64, context: &str) {
    let live = scene.kubectl("get deployments,configmaps,secrets -l regatta.dev/app -o json");
    let live = live.succeeds().json()["items"].take();
    let live = live.as_array().unwrap();
    let version = |it: &Value| -> u64 {
        it["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    for user in live.iter().filter(|it| version(it) > *since) {
        let variables = user.pointer("/spec/template/spec/containers/0/env");
        for variable in variables.and_then(Value::as_array).into_iter().flatten() {
            for (kind, key) in [("Secret", "secretKeyRef"), ("ConfigMap", "configMapKeyRef")] {
                let name = &variable["valueFrom"][key]["name"];
                let used = live
                    .iter()
                    .find(|it| it["kind"] == kind && it["metadata"]["name"] == *name);
                assert!(
                    used.is_none_or(|used| version(used) < version(user)),
                    "{context}"
                );
            }
        }
    }
    *since = live.iter().map(version).max().unwrap_or(*since);
}

#[test]
fn after_any_source_a_second_plan_is_empty_and_the_writes_were_in_order() {
    for seed in seeds() {
        let (scene, mut random, mut since) = (Scene::on("c2"), Rng::with_seed(seed), 0);
        for round in 0..ROUNDS {
            let source = documents(&source(&mut random));
            let context = format!("seed {seed}, round {round}");
            eprintln!("{context}");
            scene.apply_with(&source, "--allow-mass-delete");
            follows_its_references(&scene, &mut since, &context);
        }
    }
}

/// Letters that give it away in any spelling, around characters that get escaped.
fn password(random: &mut Rng) -> String {
    let mut letters = || (0..9).map(|_| random.alphabetic()).collect::<String>();
    let (start, end) = (letters(), letters());
    format!(
        "{start}{}{end}",
        one(random, &["", "\"", "\\", "&<", "é", " ", "/+@"])
    )
}

/// A Secret with the `current` password, and other objects with any of those that are `copied`.
fn with_copies(random: &mut Rng, current: &str, copied: &[String]) -> Vec<Value> {
    let mut copy = || match some(random, copied).pop() {
        Some(password) => format!("pg://shop:{password}@db"),
        None => "none".to_owned(),
    };
    let mut web = deployment("web", "1");
    let container = &mut web["spec"]["template"]["spec"]["containers"][0];
    container["env"] = json!([{"name": "URL", "value": copy()}]);
    container["args"] = json!(["--db", copy()]);
    web["metadata"]["annotations"] = json!({"db": copy()});
    let data = json!({
        "file": format!("a = 1\nurl = {}\nb = 2\n", copy()),
        "json": json!({"url": copy()}).to_string(),
        "encoded": BASE64_STANDARD.encode(copy()),
    });
    vec![
        secret("db", current),
        web,
        object("ConfigMap", "a", "data", &data),
    ]
}

#[test]
fn however_passwords_are_copied_and_rotated_none_is_printed_or_saved() {
    for seed in seeds() {
        let (scene, mut random) = (Scene::on("c2"), Rng::with_seed(seed));
        let (mut all, mut copied) = (Vec::<String>::new(), Vec::new());
        for round in 0..ROUNDS {
            if round == 0 || random.bool() {
                all.push(password(&mut random));
                copied.extend(all.last().cloned());
            }
            let source = documents(&with_copies(&mut random, all.last().unwrap(), &copied));
            scene.source(&source);
            // A value that has left every object is forgotten.
            copied.retain(|password| source.contains(&password[..9]));

            let mut lines = vec![
                "plan app",
                "plan app -o markdown",
                "plan app -o json --out plan.json",
                "apply plan.json --yes --no-wait",
                "history -o json",
            ];
            if round > 0 {
                lines.splice(..0, ["status app -o json"]);
                lines.push("rollback --dry-run");
            }
            let shown = lines
                .iter()
                .map(|line| scene.regatta(line).succeeds().all());
            let mut shown: String = shown.collect();
            shown += &std::fs::read_to_string(scene.folder().join("plan.json")).unwrap();
            for password in &all {
                let encoded = BASE64_STANDARD.encode(format!("pg://shop:{password}@db"));
                for part in [
                    &password[..9],
                    &password[password.len() - 9..],
                    &encoded[16..28],
                ] {
                    assert!(
                        !shown.contains(part),
                        "seed {seed}, round {round}: {part} in {shown}"
                    );
                }
            }
        }
    }
}
