//! A release from its first apply to its end.

use serde_json::json;

use crate::scene::{Scene, until};

#[test]
fn a_release_is_applied_changed_rolled_back_and_destroyed() {
    let flags = |level: &str| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: flags}}\ndata: {{level: {level}}}\n"
        )
    };
    let scene = Scene::new();
    scene
        .apply(&flags("debug"))
        .says("Revision 1 applied · 1 created");
    scene
        .apply(&flags("info"))
        .says("data.level:  debug → info");

    let back = scene.regatta("rollback --yes -o json").succeeds().json();
    assert_eq!(back["releases"][0]["revision"], 3);
    assert_eq!(
        scene.live("configmap/flags")["data"],
        json!({"level": "debug"})
    );

    scene.regatta("destroy --yes").succeeds().never_says("kept");
    until("the object is gone", || {
        scene.live("configmap/flags").is_null()
    });
    assert_eq!(
        scene.live("secrets")["items"]
            .as_array()
            .map_or(0, Vec::len),
        0
    );
}
