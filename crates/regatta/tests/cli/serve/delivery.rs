//! Each commit goes through the waves and their gates.

use std::io::Write;
use std::sync::{Arc, Mutex};

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{Served, commit};
use crate::fleet::Fleet;
use crate::relay::{Fate, RELAYED, Relay, Request, listen};
use crate::scene::until;
use crate::stock::{config_map, documents, each};

#[test]
fn a_commit_goes_through_the_waves_and_its_revisions_name_it() {
    let waves =
        "rollout: {waves: [{name: canary, take: 1, soak: 2s}, {name: rest, approval: true}]}";
    let served = Served::start(Fleet::new(3, waves));
    served.settles_at("ready held held");
    served.run("approve").succeeds();
    served.settles_at("ready ready ready");

    let id = served.push_level("one", "two");
    let board = served.settles_at("ready held held");
    assert_eq!(served.levels(3), "two one one");
    served.post(
        "/api/actions/approve",
        &json!({"app": "shop", "version": board["apps"][0]["version"]}),
    );
    served.settles_at("ready ready ready");

    // The command line finds what it would have left itself.
    served.run("plan --exit-code").succeeds();
    let history = served.run("history --target t3 -o json").json();
    assert_eq!(history["releases"][0]["revisions"][1]["commit"], id);
}

#[test]
fn polling_finds_a_commit_and_a_folder_is_followed_too() {
    let served = Served::start_with(Fleet::new(1, ""), "--interval 1s", |_| {});
    served.settles_at("ready");
    served.edit("level: one", "level: two");
    commit(&served, "Go to two");
    until("the commit is there", || served.levels(1) == "two");

    let fleet = served.stop();
    let _server = fleet.start("serve . --listen 127.0.0.1:0 --interval 1s --state-dir state");
    fleet.edit("level: two", "level: three");
    until("the edit is there", || fleet.levels(1) == "three");
}

#[test]
fn the_last_app_leaves_the_board_when_it_leaves_the_project() {
    let served = Served::start(Fleet::new(1, ""));
    served.settles_at("ready");
    served.describe(1, "", "");
    served.push("Remove the app");
    assert_eq!(served.settles_at("")["apps"], json!([]));
}

#[test]
fn a_broken_commit_is_shown_and_changes_nothing() {
    let fleet = Fleet::on("c1", "1");
    fleet.write("other/app.yaml", &documents([&config_map("other", "one")]));
    fleet.describe(1, "shop: APP, other: {path: other, namespace: NS-t1}", "");
    let served = Served::start(fleet);
    let good = served.settles_at("ready ready")["source"]["commit"].take();

    served.write("other/app.yaml", "kind: [");
    served.push_level("one", "two");
    let source = served.settles_at("ready ready")["source"].take();
    assert_eq!(source["commit"], good);
    assert!(
        source["trouble"]["problems"][0]
            .as_str()
            .unwrap()
            .starts_with("other/app.yaml:"),
        "{source}"
    );
    assert_eq!(served.levels(1), "one");

    served.write("other/app.yaml", &documents([&config_map("other", "two")]));
    served.push("Repair");
    until("the repaired commit is there", || served.levels(1) == "two");
}

#[test]
fn one_apps_soak_holds_up_no_other_and_a_newer_commit_takes_its_place() {
    let fleet = Fleet::on("c1", "1");
    let slow = "rollout: {waves: [{name: canary, take: 1, soak: 1h}, {name: rest}]}";
    fleet.describe(2, &format!("shop: APP + {slow}}}, search: APP"), "");
    let served = Served::start(fleet);
    for (old, new) in [("", "one"), ("one", "two")] {
        if !old.is_empty() {
            served.push_level(old, new);
        }
        until("both have gone as far as they may", || {
            served.level_of("search", 2) == new && served.levels(2) == format!("{new} -")
        });
    }
    until("the soak is shown", || {
        served.get("/api/board").contains("soaksUntil")
    });
}

#[test]
fn a_window_that_opens_and_a_pause_that_ends_let_the_rollout_go_on() {
    let opens = (Timestamp::now() + 40.seconds())
        .strftime("%S %M %H * * *")
        .to_string();
    let waves =
        format!("rollout: {{waves: [{{name: all, schedule: {{cron: '{opens}', duration: 1h}}}}]}}");
    let fleet = Fleet::new(2, &waves);
    fleet.run("pause --target t2").succeeds();
    let served = Served::start(fleet);
    served.settles_at("held held");
    served.settles_at("ready held");
    served.post("/api/actions/resume", &json!({"target": "t2"}));
    served.settles_at("ready ready");
}

#[test]
fn a_rollout_goes_on_after_a_pause_that_no_watch_told_of() {
    let fleet = Fleet::new(1, "");
    let relay = Relay::before(&fleet);
    relay.rule(|request| {
        if request.is_watch() && request.target.contains("/secrets") {
            Fate::GoSilent
        } else {
            Fate::Pass
        }
    });
    let served = Served::start_with(fleet, RELAYED, |_| {});
    served.settles_at("ready");
    served.run("pause").succeeds();
    served.push_level("one", "two");
    served.settles_at("held");
    served.run("resume").succeeds();
    relay.rule(|_| Fate::Pass);
    until("the commit is there", || served.levels(1) == "two");
}

#[test]
fn a_mass_deletion_waits_for_an_approval_of_its_own() {
    let fleet = Fleet::new(1, "");
    fleet.source(&crate::stock::many_flags(8, "one"));
    let served = Served::start(fleet);
    served.settles_at("ready");
    served.source(&crate::stock::many_flags(1, "one"));
    served.push("Delete nearly all");
    let cell = served.settles_at("held")["apps"][0]["cells"][0].take();
    assert_eq!(cell["remedy"], "approve");
    served
        .run("status")
        .says("would delete 7 of the release's 8 objects");
    assert!(served.has("configmap/flags-7 -n NS-t1"));

    served
        .run("approve")
        .succeeds()
        .says("approved the deletions");
    served.settles_at("ready");
    assert!(!served.has("configmap/flags-7 -n NS-t1"));
}

#[test]
fn a_webhook_hears_once_of_each_rollout_that_waits_ends_or_fails() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&heard);
    let address = listen(move |mut client| {
        noted.lock().unwrap().push(serde_json::from_str::<Value>(
            &Request::read(&client)?.body,
        )?);
        client.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
    });
    let fleet = Fleet::on("c1", "1");
    fleet.describe(
        2,
        "shop: APP + timeout: 15s}",
        "rollout: {waves: [{name: a, take: 1}, {name: b, approval: true}]}",
    );
    let served = Served::start_with(fleet, "", |command| {
        command.env("REGATTA_NOTIFY_URL", format!("http://{address}/hook"));
    });
    let outcomes = || each(&json!(*heard.lock().unwrap()), "outcome");
    until("it has said that it waits", || !outcomes().is_empty());
    served.run("approve").succeeds();
    served.settles_at("ready ready");
    served.edit("replicas: '0'", "replicas: '1'");
    served.push("Run a pod");
    until("it has told of the failure", || outcomes().len() > 2);
    assert_eq!(outcomes(), ["held", "done", "failed"]);
    assert!(served.get("/metrics").contains("ending=\"failed\"} 1"));
}

#[test]
fn pulling_for_one_target_leaves_the_others_alone_and_keeps_its_gate() {
    let fleet = Fleet::new(
        2,
        "rollout: {waves: [{name: canary, take: 1}, {name: rest, approval: true}]}",
    );
    fleet.edit("targets:", "targets:\n  stores: {contexts: 'store-*'}");
    let served = Served::start_with(fleet, "--as-target t2", |_| {});
    let version = served.settles_at("held")["apps"][0]["version"].take();
    served.post("/api/actions/approve", &json!({"version": version}));
    served.settles_at("ready");
    assert_eq!(served.levels(2), "- one");
}

#[test]
fn the_steps_of_a_wave_run_for_each_commit_and_not_for_a_repair() {
    let calls = Arc::new(Mutex::new(0));
    let counted = Arc::clone(&calls);
    let address = listen(move |mut client| {
        Request::read(&client)?;
        *counted.lock().unwrap() += 1;
        client.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
    });
    let call = format!("[{{name: call, http: {{url: 'http://{address}'}}}}]");
    let waves = format!(
        "rollout: {{waves: [{{name: canary, take: 1, before: {call}, after: {call}}}, {{name: rest}}]}}"
    );
    let fleet = Fleet::on("c1", "1");
    fleet.describe(2, "shop: APP + correctDrift: true}", &waves);
    let served = Served::start(fleet);
    served.settles_at("ready ready");
    served
        .kubectl("delete configmap/shop-flags -n NS-t1")
        .succeeds();
    until("it is repaired", || served.levels(2) == "one one");
    served.settles_at("ready ready");
    served.push_level("one", "two");
    until("the commit is everywhere", || served.levels(2) == "two two");
    assert_eq!(*calls.lock().unwrap(), 4);
}
