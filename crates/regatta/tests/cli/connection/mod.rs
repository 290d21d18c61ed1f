//! The ways to a cluster as a kubeconfig gives them, and what is said when there is none.

mod certificates;
mod credentials;
mod proxies;

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::access::{Access, ClosedPort};
use crate::scene::{Ran, Scene, lab, run};
use crate::stock::flags;

const CONFIG: &str = "--kubeconfig config";

fn status_with(scene: &Scene, access: &Access) -> Ran {
    access.save(scene, "config");
    scene.regatta(&format!("status {CONFIG}"))
}

/// As the program `base64` prints it.
fn wrapped(bytes: impl AsRef<[u8]>) -> String {
    let lines = bytes.as_ref().chunks(57);
    lines
        .map(|line| BASE64_STANDARD.encode(line) + "\n")
        .collect()
}

#[test]
fn empty_fields_and_wrapped_base64_mean_what_they_mean_to_kubectl() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    access.cluster = json!({
        "server": access.cluster["server"],
        "certificate-authority": "",
        "certificate-authority-data": wrapped(fs::read(lab().join("ca.crt")).unwrap()),
        "tls-server-name": "",
        "proxy-url": "",
    });
    access.user = credentials::plugin_user(&scene, &[access.token().as_str(); 2]);
    for field in ["token", "tokenFile", "username", "as", "as-uid"] {
        access.user[field] = json!("");
    }
    for field in ["certificate", "certificate-data", "key", "key-data"] {
        access.user[format!("client-{field}")] = json!("");
    }
    status_with(&scene, &access).succeeds();
    scene.kubectl(&format!("get secrets {CONFIG}")).succeeds();
}

#[test]
fn an_empty_current_context_leaves_the_choice_to_the_next_file() {
    let scene = Scene::on("c2");
    scene.write("first", "current-context: ''");
    Access::to(&scene).save(&scene, "second");
    let mut status = scene.bare("status --app shop -n NS -o json");
    let ran = run(status.env("KUBECONFIG", "first:second"), "").succeeds();
    assert_eq!(ran.json()["releases"][0]["target"], "c2");
}

#[test]
fn a_server_that_is_down_is_unreachable() {
    let (scene, port) = (Scene::without_namespace("c1"), ClosedPort::new());
    let mut access = Access::to(&scene);
    access.cluster["server"] = json!(port.url());
    access.save(&scene, "config");
    scene.source(&flags("info"));
    for line in [
        "plan app",
        "apply app --yes",
        "status",
        "rollback --yes",
        "destroy --yes",
    ] {
        let ran = scene.regatta(&format!("{line} {CONFIG} -o json")).exits(1);
        let ran = ran
            .says(&format!("cannot reach {}", port.url()))
            .says("hint:");
        let release = &ran.json()["releases"][0];
        assert_eq!(release["state"], "unreachable");
        assert_eq!(release["target"], "c1");
    }
}

#[test]
fn a_missing_context_is_answered_with_those_that_exist() {
    let scene = Scene::without_namespace("prod");
    let ran = scene.regatta("status -o json").exits(1);
    let ran = ran
        .says("no context in the kubeconfig matches `prod`")
        .says("c1, c2");
    assert!(ran.json()["releases"].is_array());
}

#[test]
fn a_user_without_rights_is_told_which_one_is_missing() {
    let scene = Scene::on("c2");
    let mut access = Access::to(&scene);
    access.user["as"] = json!("visitor");
    access.save(&scene, "config");
    scene.source(&flags("info"));
    scene
        .regatta(&format!("apply app --yes {CONFIG}"))
        .exits(1)
        .says(r#"User "visitor" cannot get resource "secrets""#)
        .says("ask an administrator");
    assert!(scene.level().is_null());
}
