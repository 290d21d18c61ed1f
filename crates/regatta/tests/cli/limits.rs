//! Input that is past a limit is refused with the limit, under a cap on memory.

use std::fmt::Write;
use std::fs::File;

use crate::scene::{Ran, Scene, run};

/// Of writable memory, in KiB. A cap on address space would keep Go programs from starting.
const MEMORY: usize = 1 << 20;
/// Of the processor's time, in seconds, which does not depend on the machine's load.
const TIME: usize = 60;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: 'VALUE'}}";
const PROJECT: &str = "name: acme
secrets: {s: {file: secret.txt}}
apps: {web: {path: app, expressions: true, valuesFiles: [values.yaml]}}";

fn project(value: &str) -> Scene {
    let scene = Scene::without_namespace("c2");
    scene.write("regatta.yaml", PROJECT);
    scene.write("values.yaml", "a: b");
    scene.write("secret.txt", "sesame");
    scene.source(&MAP.replace("VALUE", &value.replace('\'', "''")));
    scene
}

fn capped(scene: &Scene, arguments: &str) -> Ran {
    let mut command = scene.command("sh", "-c");
    command
        .arg(format!(
            "ulimit -d {MEMORY} && ulimit -t {TIME} && exec \"$0\" {arguments}"
        ))
        .arg(env!("CARGO_BIN_EXE_regatta"));
    run(&mut command, "")
}

/// Spoils a file of each kind in turn.
fn every_kind_is_refused(spoil: impl Fn(&Scene, &str), message: &str) {
    for (file, source) in [
        ("regatta.yaml", "."),
        ("values.yaml", "."),
        ("app/app.yaml", "."),
        ("bundle/fleet.yaml", "bundle"),
        ("site/compose.yaml", "site --app a"),
    ] {
        let scene = project("${{ values.a }}");
        spoil(&scene, file);
        let ran = capped(&scene, &format!("render --offline {source}"));
        ran.exits(1).says(file).says(message);
    }
}

/// It takes no room on the disk.
fn enlarge(scene: &Scene, file: &str, mebibytes: u64) {
    scene.write(file, "");
    let file = File::create(scene.folder().join(file)).unwrap();
    file.set_len(mebibytes << 20).unwrap();
}

fn aliases_that_multiply() -> String {
    let mut text = "x-0: &a0 [{a: b}, {a: b}]\n".to_owned();
    for level in 1..40 {
        let below = level - 1;
        writeln!(text, "x-{level}: &a{level} [*a{below}, *a{below}]").unwrap();
    }
    text
}

#[test]
fn a_file_of_any_kind_may_not_be_too_large() {
    const MESSAGE: &str = "larger than 64 MiB";
    every_kind_is_refused(|scene, file| enlarge(scene, file, 4096), MESSAGE);

    let scene = project("${{ secrets.s }}");
    scene.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: a, version: 1.0.0}",
    );
    scene.write("site/compose.yaml", "services: {web: {image: web}}");
    for (file, source) in [
        ("secret.txt", "."),
        ("chart/values.yaml", "chart --app a"),
        ("site/.env", "site --app a"),
    ] {
        enlarge(&scene, file, 4096);
        let ran = capped(&scene, &format!("render --offline {source}"));
        ran.exits(1).says(file).says(MESSAGE);
    }
    let endless = capped(&scene, "render --offline --app a - </dev/zero");
    endless.exits(1).says(MESSAGE);
}

#[test]
fn aliases_may_not_multiply() {
    const MESSAGE: &str = "expand to over 128 MiB";
    let text = aliases_that_multiply();
    every_kind_is_refused(|scene, file| scene.write(file, &text), MESSAGE);
}

#[test]
fn values_may_not_nest_without_end() {
    for opening in ["[", "{\"a\":", "- ", "? "] {
        let text = opening.repeat(10_000);
        every_kind_is_refused(
            |scene, file| scene.write(file, &text),
            "nested over 100 levels",
        );
    }
}

#[test]
fn the_archives_in_a_chart_share_one_limit() {
    let scene = Scene::without_namespace("c2");
    scene.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: a, version: 1.0.0}",
    );
    scene.write("chart/charts/README", "");
    enlarge(&scene, "sub/zeros", 60);
    for line in ["-czf chart/charts/a.tgz sub", "-czf chart/charts/b.tgz sub"] {
        run(&mut scene.command("tar", line), "").succeeds();
    }
    let ran = capped(&scene, "render --offline chart --app a");
    ran.exits(1).says("larger than 100 MiB");
}

#[test]
fn an_expression_may_not_be_too_long_too_deep_or_too_costly() {
    let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let grown = |step: &str| format!("['aaaaaaaa']{}", format!(".map(a, {step})").repeat(20));
    for (expression, message) in [
        ("1 + ".repeat(2000) + "1", "longer than 4096 bytes"),
        ("1 + ".repeat(40) + "1", "more than 32 operations deep"),
        (
            format!("{digits}.all(a, ").repeat(7) + "true" + &")".repeat(7),
            "more than 100000 iterations",
        ),
        (grown("a + a + a + a"), "builds more than 128 MiB"),
        (grown("[a, {1: a}, a, a]"), "builds more than 128 MiB"),
        (grown("a.replace('a', a)"), "builds more than 128 MiB"),
    ] {
        let scene = project(&format!("${{{{ {expression} }}}}"));
        let ran = capped(&scene, "render --offline");
        ran.exits(1).says("app/app.yaml:1").says(message);
    }
}
