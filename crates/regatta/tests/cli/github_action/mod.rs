//! The GitHub Action's scripts, with a real cluster and a stand-in for GitHub.

mod github;
mod job;

use std::fs;
use std::path::Path;

use serde_json::json;

use self::github::{FORK_TOKEN, JOB_TOKEN, PERSONAL_TOKEN};
use self::job::{ACTION_REPOSITORY, Job, action};
use crate::scene::run;
use crate::stock::flags;

const MARKER: &str = "<!-- regatta: plan -->";

#[test]
fn one_comment_follows_the_pull_request_through_changes_failure_and_no_changes() {
    let job = Job::new();
    let comment = || <[String; 1]>::try_from(job.github.comments()).unwrap()[0].clone();
    job.scene.source(&flags("debug"));
    job.plan(json!({})).succeeds().never_says(JOB_TOKEN);
    assert!(comment().contains("+ create ConfigMap") && comment().contains("c0ffee"));
    assert_eq!(job.result("GITHUB_OUTPUT"), "changes=true\n");
    let summary = job.result("GITHUB_STEP_SUMMARY");
    assert_eq!(comment(), format!("{MARKER}\n{summary}"));

    job.scene.source("kind: [");
    job.plan(json!({})).exits(1).says("app.yaml");
    assert!(comment().contains("The plan failed") && !comment().contains("create"));
    assert_eq!(job.result("GITHUB_OUTPUT"), "");

    job.scene.source(&flags("debug"));
    job.scene.regatta("apply app --yes").succeeds();
    job.plan(json!({})).succeeds();
    assert!(comment().contains("Regatta plan") && !comment().contains("failed"));
    assert_eq!(job.result("GITHUB_OUTPUT"), "changes=false\n");
}

#[test]
fn it_finds_its_comment_on_a_later_page_and_leaves_all_others_alone() {
    let job = Job::new();
    job.scene.source(&flags("debug"));
    for _ in 0..100 {
        job.github.state().comment("reviewer", MARKER);
    }
    for inputs in [
        json!({}),
        json!({"name": "prod"}),
        json!({"token": PERSONAL_TOKEN}),
    ] {
        let before = job.github.comments();
        job.plan(inputs.clone()).succeeds();
        job.plan(inputs).succeeds();
        assert_eq!(job.github.comments().split_last().unwrap().1, before);
    }
}

#[test]
fn inputs_stay_text() {
    for step in action()["runs"]["steps"].as_array().unwrap() {
        assert!(!step["run"].as_str().unwrap().contains("${{"), "{step}");
    }
    let job = Job::new();
    let odd = r#"it's "$(echo odd)"; *"#;
    let path = format!("--{odd}");
    job.scene.write(&format!("{path}/a.yaml"), &flags("debug"));
    for (flag, file) in [("--out ", "one"), ("--out=", "two")] {
        let arguments = format!("\r\n  {flag}{file} {odd}\r\n");
        job.plan(json!({"path": path, "arguments": arguments}))
            .succeeds();
        assert!(job.scene.folder().join(format!("{file} {odd}")).exists());
    }
    job.plan(json!({"name": "a --> b"}))
        .exits(1)
        .says("only letters");
}

#[test]
fn the_plan_cannot_read_the_token() {
    let job = Job::new();
    job.scene.source(&flags("${{ secrets.token }}"));
    let project = "
        name: acme
        secrets: {token: {env: INPUT_TOKEN}}
        apps: {shop: {path: app, namespace: NS, expressions: true}}
    ";
    job.scene.write("regatta.yaml", project);
    job.plan_with(&json!({})).exits(1).says("INPUT_TOKEN");
}

#[test]
fn where_it_cannot_comment_the_plan_is_in_the_summary() {
    let mut job = Job::new();
    job.scene.source(&flags("debug"));
    job.plan(json!({"token": FORK_TOKEN}))
        .exits(1)
        .says("403 to POST")
        .says("pull-requests: write")
        .never_says(FORK_TOKEN);
    assert!(job.result("GITHUB_STEP_SUMMARY").contains("+ create"));

    job.event = json!({"ref": "refs/heads/main"});
    job.plan(json!({})).succeeds();
    assert!(job.result("GITHUB_STEP_SUMMARY").contains("for decade"));
    assert!(job.github.comments().is_empty());
}

#[test]
fn it_installs_its_own_version_if_there_is_none_and_the_checksum_is_right() {
    let mut job = Job::new();
    job.install().succeeds();
    assert_eq!(job.result("GITHUB_PATH"), "");
    job.keep_only("bash curl grep gzip mktemp sed sha256sum tar");
    job.install().exits(1).says("Cannot download");

    let version = env!("CARGO_PKG_VERSION");
    let name = format!("regatta-{version}-linux-amd64");
    let archive = format!("{name}.tar.gz");
    job.scene.write(&format!("{name}/bin/regatta"), "released");
    let shell = |program, line: &str| run(&mut job.scene.command(program, line), "").succeeds();
    shell("tar", &format!("-czf {archive} {name}"));
    let publish = |file: &str, bytes: Vec<u8>| {
        let path = format!("/{ACTION_REPOSITORY}/releases/download/v{version}/{file}");
        job.github.state().downloads.insert(path, bytes);
    };
    publish("SHA256SUMS", shell("sha256sum", &archive).stdout.into());

    publish(&archive, b"damaged".into());
    job.install().exits(1).says("does not have the checksum");
    assert_eq!(job.result("GITHUB_PATH"), "");

    publish(
        &archive,
        fs::read(job.scene.folder().join(&archive)).unwrap(),
    );
    job.install().succeeds();
    let installed = Path::new(job.result("GITHUB_PATH").trim()).join("regatta");
    assert_eq!(fs::read_to_string(installed).unwrap(), "released");
}
