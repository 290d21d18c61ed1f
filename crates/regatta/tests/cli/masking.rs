//! No secret value reaches any output.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::manifests::{config_map, secret, web};
use crate::scene::{Ran, Scene};
use crate::webhook::{Answer, Webhook};

const OLD: &str = "old-horse-battery";
const NEW: &str = "new-staple-cannon";

#[track_caller]
fn keeps_secrets(ran: Ran) -> Ran {
    [OLD, NEW].into_iter().fold(ran, |ran, value| {
        ran.never_says(value)
            .never_says(&BASE64_STANDARD.encode(value))
    })
}

/// The password in its Secret, and where a chart has filled it in.
fn source(password: &str) -> String {
    let env = format!("env: [{{name: URL, value: 'pg://shop:{password}@db'}}]");
    let file = format!(r#"file: "user = shop\npassword = {password}\n""#);
    secret("db", &format!("password: {password}")) + &web("", &env) + &config_map("a", &file)
}

#[test]
fn a_rotated_password_shows_nowhere() {
    let scene = Scene::on("c2");
    keeps_secrets(scene.apply(&source(OLD)));
    scene.source(&source(NEW));
    for command in [
        "plan app -o json --out plan.json",
        "render app",
        "status app",
    ] {
        keeps_secrets(scene.regatta(command)).says("web");
    }
    let saved = std::fs::read_to_string(scene.folder().join("plan.json")).unwrap();
    assert!(!saved.contains(OLD) && !saved.contains(NEW));

    keeps_secrets(scene.apply(&source(NEW))).says("env.URL:  (changed)");
    keeps_secrets(scene.regatta("rollback --yes --no-wait").succeeds()).says("3 updated");
}

#[test]
fn the_last_applied_annotation_of_an_adopted_secret_is_neither_shown_nor_kept() {
    let scene = Scene::on("c2");
    scene.by_hand("", &source(OLD));
    keeps_secrets(scene.apply(&source(NEW))).says("(adopted)");
    let live = scene.live("secret/db").to_string();
    assert!(!live.contains(OLD), "{live}");
}

#[test]
fn a_password_that_is_no_longer_in_its_secret_is_hidden_where_it_lingers() {
    let scene = Scene::on("c2");
    scene.apply(&source(OLD));
    // As after a run that failed between the Secret and its users.
    scene.by_hand("", &secret("db", &format!("password: {NEW}")));
    keeps_secrets(scene.apply(&source(NEW)))
        .says("env.URL:  (changed)")
        .says("data.file:  (changed)");
}

#[test]
fn what_a_password_replaces_is_hidden_even_if_no_revision_knows_it() {
    let scene = Scene::on("c2");
    scene.by_hand("", &source(OLD));
    scene.by_hand("", &secret("db", &format!("password: {NEW}")));
    keeps_secrets(scene.apply(&source(NEW)))
        .says("env.URL:  (changed)")
        .says("user = shop");
}

#[test]
fn a_password_that_was_rotated_long_ago_is_hidden_when_its_last_copy_goes() {
    let scene = Scene::on("c2");
    let (password, copy) = (
        |value: &str| secret("db", &format!("password: {value}")),
        web(
            "",
            &format!("env: [{{name: URL, value: 'pg://shop:{OLD}@db'}}]"),
        ),
    );
    scene.apply(&(password(OLD) + &copy));
    // More revisions than the record keeps.
    for number in 0..12 {
        scene.source(&(password(NEW) + &copy + &config_map("a", &format!("k: v{number}"))));
        keeps_secrets(scene.regatta("apply app --yes --no-wait").succeeds());
    }
    keeps_secrets(scene.apply(&(password(NEW) + &web("", "")))).says("pg://shop:(hidden)@db");
    keeps_secrets(scene.regatta("rollback --yes --no-wait").succeeds()).says("(hidden)");
}

#[test]
fn the_value_of_a_secret_that_is_pruned_is_hidden_too() {
    let scene = Scene::on("c2");
    scene.apply(&source(OLD));
    keeps_secrets(scene.apply(&(web("", "") + &config_map("a", "")))).says("(hidden)");
}

#[test]
fn errors_that_echo_a_value_are_masked() {
    let scene = Scene::new();
    let invalid = web("", &format!("imagePullPolicy: {NEW}"));
    let password = secret("db", &format!("password: {NEW}"));
    keeps_secrets(scene.refuses(&(password + &invalid), "")).says("(hidden)");

    let _webhook = Webhook::validating(&scene, |request| match request["dryRun"].as_bool() {
        Some(true) => Answer::Allow,
        _ => Answer::Deny(format!("not {}", request["object"])),
    });
    keeps_secrets(scene.refuses(&source(NEW), "-o json")).says("(hidden)");
    keeps_secrets(scene.regatta("history")).says("failed");
}
