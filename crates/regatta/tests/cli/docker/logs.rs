//! `regatta logs` on Docker hosts.

use super::site::{Site, socket};
use super::web::{project, service};
use crate::running::Running;
use crate::scene::{run, until};

/// A service that runs `script`, and then stays. It is healthy once the script has ended.
fn talker(name: &str, script: &str, keys: &str) -> String {
    let command = format!("{script}; touch /done; trap 'exit 0' TERM; sleep 9999 & wait");
    let check = "{test: [CMD, test, -e, /done], interval: 500ms, retries: 100}";
    let keys = format!("entrypoint: [sh, -c, {command:?}], healthcheck: {check}, {keys}");
    service(name, "1", &keys)
}

#[test]
fn a_dead_target_is_reported_while_the_others_are_read_and_masked() {
    let site = Site::shared();
    // The engine stores a line in parts of 16 KiB, and the secret lies across two.
    let script = "printf '%16380s%s\\n' '' $$TOKEN; echo oops >&2";
    let token = "environment: {TOKEN: open-sesame}";
    site.compose(&project(&[
        talker("web", script, token),
        talker("console", "echo on a terminal", "tty: true"),
    ]));
    let gone = site.scene.folder().join("absent.sock");
    let (live, gone) = (socket(1), gone.display());
    let targets = format!("{{a: {{hosts: ['{live}']}}, b: {{hosts: ['unix://{gone}']}}}}");
    let file = format!("name: NS\ntargets: {targets}\napps: {{NS: {{path: .}}}}\n");
    site.scene.write("regatta.yaml", &file);
    let regatta = |line: &str| run(&mut site.scene.bare(line), "");
    regatta("apply --yes --target a").succeeds();

    until("all is logged", || {
        regatta("logs").stdout.lines().count() == 3
    });
    let app = site.app();
    regatta("logs")
        .exits(1)
        .says(&format!("a {app}-web-1 │ oops\n"))
        .says(&format!("a {app}-console-1 │ on a terminal\n"))
        .says("  (hidden)\n")
        .says(&format!("error: {app} → b: cannot reach"));
    let ran = regatta("logs --target a --service console").succeeds();
    ran.says("on a terminal").never_says("oops");
}

#[test]
fn following_over_ssh_goes_on_through_a_restart_and_a_replacement_without_repeats() {
    let mut site = Site::on(&[2]);
    site.urls = vec!["ssh://box-2".to_owned()];
    let web = |word: &str| {
        let script = format!("echo . >>/runs; echo {word} $$(wc -l </runs)");
        project(&[talker("web", &script, "")])
    };
    site.apply(&web("old"));
    let mut logs = Running::start(site.prepared("logs --follow"));
    logs.says("│ old 1");

    site.docker("restart NS-web-1").succeeds();
    logs.says("│ old 2");
    let before = site.regatta("logs --previous --tail 1").succeeds();
    before.says("│ old 1").never_says("old 2");

    site.apply(&web("new"));
    logs.says("│ new 1");
    let ran = logs.interrupt().succeeds();
    assert_eq!(ran.stdout.lines().count(), 3, "{}", ran.stdout);
}
