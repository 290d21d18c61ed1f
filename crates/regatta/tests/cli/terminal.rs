//! The prompt and the live progress, on a pseudo-terminal that `script` provides.

use std::io::{Read, Write};
use std::process::Stdio;

use crate::scene::Scene;
use crate::stock::flags;

/// Runs an apply, calls `meanwhile` at its question, and answers. Gives all that the screen got.
fn answering(scene: &Scene, answer: &str, meanwhile: impl FnOnce()) -> (Option<i32>, String) {
    let (program, namespace) = (env!("CARGO_BIN_EXE_regatta"), &scene.namespace);
    let line = format!("'{program}' apply app --app shop -n {namespace} --context c2");
    let mut script = scene.command("script", "--quiet --return /dev/null --command");
    script.arg(line).env("TERM", "xterm").env_remove("NO_COLOR");
    let mut child = script
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut keys, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());

    let (mut screen, mut byte) = (Vec::new(), [0]);
    while !screen.ends_with(b"[y/N] ") && output.read(&mut byte).unwrap() == 1 {
        screen.extend(byte);
    }
    meanwhile();
    writeln!(keys, "{answer}").unwrap();
    output.read_to_end(&mut screen).unwrap();
    (
        child.wait().unwrap().code(),
        String::from_utf8(screen).unwrap(),
    )
}

#[test]
fn nothing_is_written_until_a_person_says_yes() {
    let scene = Scene::on("c2");
    scene.source(&flags("debug"));
    assert_eq!(answering(&scene, "", || {}).0, Some(1));
    assert!(scene.live("configmap/flags").is_null());

    let (code, screen) = answering(&scene, "y", || {});
    assert_eq!(code, Some(0), "{screen}");
    assert!(
        screen.contains("\u{1b}[32m+ create") && screen.contains("/1 changes"),
        "{screen}"
    );
    scene.has_nothing_to_do("");
}

#[test]
fn an_edit_while_the_question_is_open_makes_the_plan_stale() {
    let scene = Scene::on("c2");
    scene.apply(&flags("debug"));
    scene.source(&flags("info"));
    let patch = r#"patch configmap/flags -p {"data":{"level":"trace"}}"#;
    let edit = || drop(scene.kubectl(patch).succeeds());
    let (code, screen) = answering(&scene, "y", edit);
    assert_eq!(code, Some(1), "{screen}");
    assert!(
        screen.contains("data.level changed on the target since"),
        "{screen}"
    );
    assert_eq!(scene.live("configmap/flags")["data"]["level"], "trace");
}
