//! Hooks that really run.

use super::Node;
use crate::hooks::{changes, chart, hook, install, job};
use crate::running::Running;
use crate::stock::{deployment, documents, flags, secret};

#[test]
fn a_failed_hook_fails_the_release_with_its_masked_lines_and_a_corrected_one_passes() {
    let node = Node::new();
    let objects = flags("first") + &documents([&secret("db", "open-sesame")]);
    let migrate = |script| objects.clone() + &hook(job("migrate", script), "pre-install");
    chart(
        &node,
        &migrate("echo no such table for open-sesame; exit 7"),
    );
    node.regatta("apply app --yes --no-wait")
        .exits(1)
        .says("exit code 7")
        .says("│ no such table for (hidden)")
        .never_says("open-sesame");
    assert!(!node.has("configmap/flags"));

    install(&node, &migrate("true"));
    assert_eq!(node.live("job/migrate")["status"]["succeeded"], 1);
}

#[test]
fn a_post_hook_waits_for_health_and_may_delete_itself_as_it_ends() {
    let node = Node::new();
    let mut check = job("check", "true");
    check["spec"]["ttlSecondsAfterFinished"] = 0.into();
    chart(
        &node,
        &(documents([&deployment("web", "slow")]) + &hook(check, "post-install;hook-succeeded")),
    );
    node.regatta("apply app --yes")
        .succeeds()
        .reports_in_order("healthy Deployment", "/check");
    node.has_nothing_to_do("");
    assert_eq!(node.status("app")["state"], "ready");
}

#[test]
fn a_run_that_is_killed_in_a_post_hook_goes_on_from_there() {
    let node = Node::new();
    let hooks =
        hook(job("before", "true"), "pre-install") + &hook(job("after", "sleep 3"), "post-install");
    chart(&node, &(flags("first") + &hooks));
    let mut apply = Running::start(node.prepared("apply app --yes"));
    apply.says(&format!("waiting Job {}/after", node.namespace));
    apply.signal("KILL");
    apply.finish();

    assert_eq!(
        changes(&node, "apply app --yes"),
        ["create Job/after post-install"]
    );
    node.has_nothing_to_do("");
}
