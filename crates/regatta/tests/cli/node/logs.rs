//! `regatta logs`, with pods that really run.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Node, container, pod, scripted};
use crate::running::Running;
use crate::scene::{run, until};
use crate::stock::secret;

const STAY: &str = "trap 'exit 0' TERM; sleep 9999 & wait";

/// A Deployment that runs `script`, and then stays.
fn talker(name: &str, script: &str) -> Value {
    let mut workload = scripted(name, &format!("{script}; {STAY}"));
    container(&mut workload)["readinessProbe"] = Value::Null;
    workload
}

/// It has the value of the Secret `db` in `$KEY`.
fn keyholder(script: &str) -> Value {
    let mut web = talker("web", script);
    let from = json!({"secretKeyRef": {"name": "db", "key": "password"}});
    container(&mut web)["env"] = json!([{"name": "KEY", "valueFrom": from}]);
    web
}

fn start<const N: usize>(node: &Node, objects: [&Value; N]) {
    node.ship(objects, "--no-wait").succeeds();
}

#[track_caller]
fn printed(node: &Node, line: &str, last: &str) -> String {
    until(last, || node.regatta(line).stdout.contains(last));
    node.regatta(line).succeeds().stdout
}

#[test]
fn lines_are_prefixed_masked_and_harmless_and_can_be_narrowed_down() {
    let node = Node::new();
    let web = keyholder(r#"printf '\033[31mred\033[0m \033]0;title\007\n'; echo "$KEY"; echo end"#);
    let key = secret("db", "user: the admin\npin: 12 34");
    start(&node, [&web, &talker("web-api", "echo other"), &key]);
    printed(&node, "logs", "│ other");

    let shown = printed(&node, "logs --workload web", "│ end");
    let (prefixes, texts): (Vec<_>, Vec<_>) = (shown.lines())
        .map(|it| it.split_once(" │ ").unwrap())
        .unzip();
    assert_eq!(
        texts,
        [r"red \u{1b}]0;title\u{7}", "(hidden)", "(hidden)", "end"]
    );
    assert!(prefixes[0].starts_with("node web-"), "{shown}");

    // The tail begins within the secret.
    let line = "logs --workload deployment/web --tail 2 --since 1h -o json";
    let ran = node.regatta(line).succeeds().never_says("12 34");
    let lines = ran
        .stdout
        .lines()
        .map(|it| serde_json::from_str(it).unwrap());
    let lines: Vec<Value> = lines.collect();
    assert_eq!(lines.len(), 2);
    assert_eq!(lines[1]["text"], "end");
    assert_eq!(lines[1]["workload"], "Deployment/web");
    assert!(lines[1]["time"].is_string());

    let ran = node.regatta("logs --workload wbe").exits(1);
    ran.says("the workloads are Deployment/web, Deployment/web-api");
    let ran = node.regatta("logs --previous").succeeds();
    ran.says("no container has restarted");
    let absent = run(&mut node.bare("logs --app absent -n NS --context node"), "");
    absent.exits(1).says("there is no release absent");
}

#[test]
fn following_picks_up_a_new_pod_and_its_new_secret() {
    let node = Node::new();
    let web = |word: &str| keyholder(&format!("echo {word} $KEY"));
    start(&node, [&web("first"), &secret("db", "open-sesame")]);
    let mut logs = Running::start(node.prepared("logs --follow"));
    logs.says("│ first (hidden)");

    start(&node, [&web("second"), &secret("db", "other-sesame")]);
    logs.says("│ second (hidden)");
    let ran = logs.interrupt().succeeds().never_says("sesame");
    assert_eq!(ran.stdout.matches("(hidden)").count(), 2, "{}", ran.stdout);
}

#[test]
fn the_run_before_a_restart_can_be_read_and_a_closed_pipe_ends_quietly() {
    let node = Node::new();
    let crash_once = "test -e /s/ran || { touch /s/ran; echo early; echo fatal; exit 1; }";
    let mut web = talker(
        "web",
        &format!("{crash_once}; while echo tick; do sleep 0.2; done"),
    );
    pod(&mut web)["volumes"] = json!([{"name": "s", "emptyDir": {}}]);
    container(&mut web)["volumeMounts"] = json!([{"name": "s", "mountPath": "/s"}]);
    start(&node, [&web]);
    printed(&node, "logs", "│ tick");
    let before = printed(&node, "logs --previous --tail 1", "│ fatal");
    assert_eq!(before.lines().count(), 1, "{before}");

    let mut logs = node.prepared("logs --follow");
    let logs = logs.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut logs = logs.spawn().unwrap();
    let first = BufReader::new(logs.stdout.take().unwrap()).lines().next();
    assert!(first.unwrap().unwrap().ends_with("│ tick"));
    until("it ends", || logs.try_wait().unwrap().is_some());
    let ended = logs.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}
