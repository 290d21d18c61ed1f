//! What is installed beside the binary: completions and manual pages.

use std::fs;

use crate::scene::{Scene, run};

#[test]
fn bash_completes_commands_and_their_flags() {
    let scene = Scene::without_namespace("c1");
    let script = run(&mut scene.bare("completions bash"), "").succeeds();
    fs::write(scene.folder().join("regatta.bash"), script.stdout).unwrap();
    let session = r#"
        source ./regatta.bash
        COMP_WORDS=(regatta roll) COMP_CWORD=1
        _regatta regatta roll regatta; echo "${COMPREPLY[@]}"
        COMP_WORDS=(regatta apply --on) COMP_CWORD=2
        _regatta regatta --on apply; echo "${COMPREPLY[@]}"
    "#;
    let offered = run(&mut scene.command("bash", ""), session).succeeds();
    assert_eq!(offered.stdout, "rollback\n--on-failure\n");
}

#[test]
fn a_manual_page_keeps_each_example_on_its_own_line() {
    let scene = Scene::without_namespace("c1");
    let written = run(&mut scene.bare("manual man/man1 -o json"), "").succeeds();
    assert_eq!(written.json()["files"][0], "man/man1/regatta.1");
    let page = fs::read_to_string(scene.folder().join("man/man1/regatta-apply.1")).unwrap();
    let (flags, examples) = page.split_once(".SH EXAMPLES\n.nf\n").unwrap();
    assert!(flags.contains(r"\-\-on\-failure") && !flags.contains("EXTRA"));
    assert!(examples.contains("\nregatta apply\n"));

    run(&mut scene.bare("manual man/man1/regatta.1"), "")
        .exits(1)
        .says("cannot write to man/man1/regatta.1");
}
