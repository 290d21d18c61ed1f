//! Storms on a rollout to three targets in two waves.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};

use super::weather::{Ordeal, Report, Weather};
use super::{for_each_seed, is_closed_history};
use crate::relay::{RELAYED, Reader, Relay};
use crate::scene::{Ran, Scene, lab, run, until};
use crate::stock::{config_map, deployment, documents, each, secret, unpacked};

const TARGETS: [&str; 3] = ["t1", "t2", "t3"];
const PASSWORD: &str = "planted-password-of-";
const FLAGS: &str = "--yes --allow-mass-delete";

#[test]
fn one_more_apply_puts_a_rollout_right() {
    for_each_seed(0..24, 24, schedule);
}

/// A source, in a folder that has its name. Every object carries that name as its level.
struct Version {
    name: &'static str,
    /// By `KIND/NAME`.
    objects: BTreeMap<String, Value>,
}

/// What is in one target's namespace.
struct Found {
    /// By `KIND/NAME`: its level and its UID.
    objects: BTreeMap<String, (Value, Value)>,
    record: Value,
    stored_revisions: Vec<Value>,
}

fn schedule(seed: u64) -> Report {
    let rng = &mut Rng::with_seed(seed);
    let mut ordeals = [
        Ordeal::None,
        Ordeal::None,
        Ordeal::Kill,
        Ordeal::Kill,
        Ordeal::Race,
        Ordeal::Interrupt,
    ]
    .repeat(2);
    ordeals.push(Ordeal::Restart);
    let weather = Weather::draw(rng, &ordeals, 60);
    let is_shaky = weather.ordeal == Ordeal::Restart;
    let _lease = is_shaky.then(lease_shaky);
    let scene = Scene::without_namespace(if is_shaky { "shaky" } else { "c1" });
    let relay = Relay::before(&scene);
    let reader = Reader::of(&scene);
    let look = |target| Found::in_namespace(&reader, &format!("{}-{target}", scene.namespace));
    let [one, two, three] = ["one", "two", "three"].map(|name| Version::draw(rng, name, &scene));

    let has_past = rng.u8(..4) > 0;
    if has_past {
        apply(&scene, &one);
        scene
            .kubectl("create configmap foreign --from-literal level=foreign -n NS-t1")
            .succeeds();
    }
    let before = TARGETS.map(look);

    let first_wave = watch_waves(&scene, &relay, &weather);
    let mut runs = vec![&two];
    runs.extend((weather.ordeal == Ordeal::Race).then_some(&three));
    let command = |it: &&Version| {
        scene.bare(&format!(
            "apply {} {FLAGS} --timeout 90s {RELAYED}",
            it.name
        ))
    };
    let ended = weather.endure(runs.iter().map(command).collect(), restart_shaky);
    for ran in &ended {
        keeps_the_password(ran);
    }
    if let Some(revisions) = first_wave.get() {
        let new = &each(revisions, "outcome")[usize::from(has_past)..];
        assert!(
            new.contains(&"healthy".into()),
            "the second wave began early: {revisions:#}"
        );
    }
    if let [only] = &ended[..] {
        for found in TARGETS.map(look) {
            let claims_it =
                found.record["revisions"][usize::from(has_past)]["outcome"] == "healthy";
            assert!(claims_it || only.code != Some(0), "{:#}", found.record);
            assert!(
                !claims_it || found.has(&two),
                "the history is not true: {:?}",
                found.objects
            );
        }
    }

    let last = *rng.choice([&one, &two, &two, &three]).as_ref().unwrap();
    apply(&scene, last);
    run(
        &mut scene.bare(&format!("plan {} --exit-code --refresh", last.name)),
        "",
    )
    .succeeds();
    for (before, after) in before.iter().zip(TARGETS.map(look)) {
        let must_stay = |name: &String| {
            name.ends_with("/foreign")
                || name.ends_with("/ledger")
                || runs
                    .iter()
                    .chain([&last])
                    .all(|it| it.objects.contains_key(name))
        };
        for (name, (_, uid)) in before.objects.iter().filter(|(name, _)| must_stay(name)) {
            assert_eq!(
                after.objects.get(name).map(|it| &it.1),
                Some(uid),
                "{name} was deleted"
            );
        }
        assert!(
            after.has(last),
            "it should have {}: {:?}",
            last.name,
            after.objects
        );
        assert!(after.record["lock"].is_null(), "{:#}", after.record);
        is_closed_history(&after.record["revisions"]);
        let numbers = each(&after.record["revisions"], "number");
        assert!(
            after.stored_revisions.iter().all(|it| numbers.contains(it)),
            "{:?}",
            after.stored_revisions
        );
        assert!(after.stored_revisions.contains(numbers.last().unwrap()));
    }
    remove_records(&scene, &reader);
    weather.report()
}

/// Every plan lists the records of all namespaces, so they would slow later schedules down.
fn remove_records(scene: &Scene, reader: &Reader) {
    for target in TARGETS {
        let secrets = format!("/api/v1/namespaces/{}-{target}/secrets", scene.namespace);
        reader.ask("DELETE", &secrets);
    }
}

#[track_caller]
fn apply(scene: &Scene, version: &Version) {
    let ran = run(
        &mut scene.bare(&format!("apply {} {FLAGS}", version.name)),
        "",
    );
    keeps_the_password(&ran.succeeds());
}

#[track_caller]
fn keeps_the_password(ran: &Ran) {
    for form in [PASSWORD.to_owned(), BASE64_STANDARD.encode(&PASSWORD[..18])] {
        assert!(!ran.all().contains(&form), "{}", ran.all());
    }
}

/// Lets the weather loose. Gives the first wave's revisions as they were at the first write to the second.
fn watch_waves(scene: &Scene, relay: &Relay, weather: &Weather) -> Arc<OnceLock<Value>> {
    let first_wave = Arc::new(OnceLock::new());
    let (noted, weather, reader) = (Arc::clone(&first_wave), weather.clone(), Reader::of(scene));
    let [first, later @ ..] = TARGETS.map(|it| format!("{}-{it}", scene.namespace));
    relay.rule(move |request| {
        let is_later = later
            .iter()
            .any(|it| request.target.contains(it) || request.body.contains(it));
        if is_later
            && request.is_write()
            && let Some(record) = Found::record(&reader, &first)
        {
            noted.get_or_init(|| record.get("revisions").cloned().unwrap_or(json!([])));
        }
        weather.fate_of(request)
    });
    first_wave
}

fn lease_shaky() -> File {
    let file = File::create(lab().join("shaky.lease")).unwrap();
    file.lock().unwrap();
    file
}

fn restart_shaky() {
    let trigger = lab().join("shaky-api.restart");
    File::create(&trigger).unwrap();
    until("the server has been killed", || !trigger.exists());
    let scene = Scene::without_namespace("shaky");
    until("it is back", || {
        scene.kubectl("get --raw /readyz").code == Some(0)
    });
}

impl Version {
    fn draw(rng: &mut Rng, name: &'static str, scene: &Scene) -> Self {
        let mut objects = vec![
            config_map("flags", name),
            secret("db", &format!("{PASSWORD}{name}")),
        ];
        for number in (0..5).filter(|_| rng.bool()) {
            objects.push(config_map(&format!("flags-{number}"), name));
        }
        if name == "one" {
            objects.push(config_map("ledger", name));
        }
        // Without controllers it would never be healthy.
        if rng.bool() && scene.context == "c1" {
            let mut web = deployment("web", name);
            web["spec"]["replicas"] = json!(0);
            objects.push(web);
        }
        for object in &mut objects {
            object["metadata"]["labels"]["level"] = json!(name);
            if object["metadata"]["name"] == "ledger" {
                object["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
            }
        }
        let target = json!({"context": scene.context});
        let project = json!({
            "name": "NS",
            "targets": {"t1": target, "t2": target, "t3": target},
            "apps": {"shop": {"path": "app", "namespace": "NS-${{ target.name }}"}},
            "rollout": {"waves": [{"name": "canary", "take": 1}, {"name": "rest"}]},
        });
        scene.write(&format!("{name}/regatta.yaml"), &project.to_string());
        scene.write(&format!("{name}/app/app.yaml"), &documents(&objects));
        let named = |it: Value| (handle(it["kind"].as_str().unwrap(), &it), it);
        Self {
            name,
            objects: objects.into_iter().map(named).collect(),
        }
    }
}

impl Found {
    fn in_namespace(reader: &Reader, namespace: &str) -> Self {
        let mut found = Self {
            objects: BTreeMap::new(),
            record: Value::Null,
            stored_revisions: Vec::new(),
        };
        for (kind, group) in [
            ("ConfigMap", "api/v1"),
            ("Secret", "api/v1"),
            ("Deployment", "apis/apps/v1"),
        ] {
            let list = reader.get(&format!(
                "/{group}/namespaces/{namespace}/{}s",
                kind.to_lowercase()
            ));
            for object in list.unwrap()["items"].as_array().unwrap() {
                let metadata = &object["metadata"];
                if object["type"] == "regatta.dev/record" {
                    found.record = unpacked(object);
                } else if let Some(number) = metadata["labels"]["regatta.dev/revision"].as_str() {
                    found.stored_revisions.push(number.parse().unwrap());
                } else if metadata["name"] != "kube-root-ca.crt" {
                    let facts = (metadata["labels"]["level"].clone(), metadata["uid"].clone());
                    found.objects.insert(handle(kind, object), facts);
                }
            }
        }
        found
    }

    /// Null if there is none, and `None` if the server does not say.
    fn record(reader: &Reader, namespace: &str) -> Option<Value> {
        let secret = reader.get(&format!(
            "/api/v1/namespaces/{namespace}/secrets/regatta.shop"
        ))?;
        match secret["code"].as_u64() {
            None => Some(unpacked(&secret)),
            Some(code) => (code == 404).then_some(Value::Null),
        }
    }

    /// Whether it has that and nothing else, but for what is kept and what is someone else's.
    fn has(&self, version: &Version) -> bool {
        let is_spared = |name: &str| name.ends_with("/foreign") || name.ends_with("/ledger");
        version.objects.keys().all(|name| {
            self.objects
                .get(name)
                .is_some_and(|it| it.0 == version.name)
        }) && self
            .objects
            .keys()
            .all(|name| version.objects.contains_key(name) || is_spared(name))
    }
}

fn handle(kind: &str, object: &Value) -> String {
    format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap())
}
