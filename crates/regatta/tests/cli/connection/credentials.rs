//! Tokens from plugins and files, and their renewal.

use std::fs;

use serde_json::{Value, json};

use super::{CONFIG, status_with};
use crate::access::Access;
use crate::fleet::Fleet;
use crate::relay::{Fate, RELAYED, Relay};
use crate::scene::Scene;
use crate::stock::many_flags;

/// A user whose plugin prints these tokens in turn.
pub fn plugin_user(scene: &Scene, tokens: &[&str]) -> Value {
    let step = |token| format!("echo '{}'", json!({"status": {"token": token}}));
    scripted_user(scene, &tokens.iter().map(step).collect::<Vec<_>>())
}

/// A user whose plugin runs these lines of shell in turn, and adds a line to `runs` each time.
pub fn scripted_user(scene: &Scene, steps: &[String]) -> Value {
    let steps = steps.join("\n").replace(
        r#"{"status""#,
        r#"{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status""#,
    );
    fs::write(scene.folder().join("steps"), steps).unwrap();
    let script = r#"cd "$0"; echo run >>runs; sed -n "$(wc -l <runs)p" steps | sh"#;
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "sh",
        "args": ["-c", script, scene.folder()],
    }})
}

fn plugin_runs(scene: &Scene) -> usize {
    let runs = fs::read_to_string(scene.folder().join("runs"));
    runs.unwrap_or_default().lines().count()
}

fn relay_for(scene: &Scene, user: Value) -> Relay {
    let (relay, file) = (Relay::before(scene), scene.folder().join("relayed"));
    let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    config["users"][0]["user"] = user;
    fs::write(file, config.to_string()).unwrap();
    relay
}

/// Applies while any token is good until the first object is written. Then it calls `expire`.
fn apply_across_an_expiry(scene: &Scene, user: Value, expire: impl FnOnce() + Send + 'static) {
    let (token, mut expire) = (Access::to(scene).token(), Some(expire));
    relay_for(scene, user).rule(move |request| {
        if let Some(expire) = expire.take_if(|_| request.writes("configmaps")) {
            expire();
        } else if expire.is_some() {
            *request.header("authorization").unwrap() = format!("Bearer {token}");
        }
        Fate::Pass
    });
    scene.source(&many_flags(20, "info"));
    scene
        .regatta(&format!("apply app --yes {RELAYED}"))
        .succeeds();
    scene.has_nothing_to_do("");
}

#[test]
fn a_credential_plugin_runs_once_for_all_the_targets_of_its_user() {
    let fleet = Fleet::new(3, "");
    let mut access = Access::to(&fleet);
    access.user = plugin_user(&fleet, &[&access.token()]);
    access.save(&fleet, "config");
    fleet.run(&format!("apply --yes {CONFIG}")).succeeds();
    assert_eq!(plugin_runs(&fleet), 1);
    assert_eq!(fleet.levels(3), "one one one");
}

#[test]
fn a_token_that_expires_amid_many_writes_is_renewed_once() {
    let scene = Scene::on("c2");
    let user = plugin_user(&scene, &["short-lived", &Access::to(&scene).token()]);
    apply_across_an_expiry(&scene, user, || {});
    assert_eq!(plugin_runs(&scene), 2);
}

#[test]
fn a_token_file_is_read_again_when_its_token_expires() {
    let scene = Scene::on("c2");
    let (file, token) = (scene.folder().join("token"), Access::to(&scene).token());
    scene.write("token", "short-lived\n");
    let rotate = move || fs::write(file, token + "\r\n").unwrap();
    apply_across_an_expiry(&scene, json!({"tokenFile": "token"}), rotate);
}

#[test]
fn refused_credentials_are_reported_and_not_shown() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    access.user = plugin_user(&scene, &["stale-token"; 4]);
    let ran = status_with(&scene, &access).exits(1);
    ran.says("log in again").never_says("stale-token");
}

#[test]
fn a_plugin_is_not_run_beside_another_credential_nor_without_the_terminal_that_it_needs() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    fs::write(scene.folder().join("token"), access.token()).unwrap();
    access.user = plugin_user(&scene, &["other"]);
    access.user["exec"]["interactiveMode"] = json!("Always");
    status_with(&scene, &access)
        .exits(1)
        .says("needs a terminal");
    access.user["tokenFile"] = json!("token");
    status_with(&scene, &access).succeeds();
    assert_eq!(plugin_runs(&scene), 0);
}

#[test]
fn an_auth_provider_works_by_its_stored_token_or_is_answered_with_the_way_out() {
    let scene = Scene::on("c2");
    let status = |name: &str, config: Value| {
        let mut access = Access::to(&scene);
        access.user = json!({"auth-provider": {"name": name, "config": config}});
        status_with(&scene, &access)
    };
    status("oidc", json!({"id-token": Access::to(&scene).token()})).succeeds();
    let expired = status("oidc", json!({"id-token": "expired"}));
    expired.exits(1).says("run kubectl once");
    status("gcp", json!({}))
        .exits(1)
        .says("gke-gcloud-auth-plugin");
}
