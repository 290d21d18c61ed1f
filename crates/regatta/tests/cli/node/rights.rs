//! The Role of the manual, applied as it is written there.

use super::{Node, container};
use crate::doctor::act_as_account;
use crate::scene::until;
use crate::stock::{config_map, deployment, secret};

#[test]
fn the_documented_role_is_enough_for_the_whole_life_of_a_release() {
    let node = Node::new();
    let manual = include_str!("../../../../../docs/rights.md");
    let (_, role) = manual.split_once("```yaml\n").unwrap();
    let (role, _) = role.split_once("```").unwrap();
    node.kubectl_with("apply -f -", role).succeeds();
    act_as_account(&node, "regatta");
    let regatta = |line: &str| node.regatta(&format!("{line} --kubeconfig config"));

    let mut web = deployment("web", "1");
    let serve = "echo serving; mkdir /w; touch /w/index.html; exec httpd -f -p 8080 -h /w";
    container(&mut web)["command"] = serde_json::json!(["sh", "-c", serve]);
    node.declare([&web, &config_map("flags", "info"), &secret("db", "sesame")]);
    until("the role counts", || regatta("doctor app").code == Some(0));
    regatta("doctor app").succeeds().never_says("warning");
    regatta("apply app --yes").succeeds().says("is healthy");
    regatta("logs").succeeds().says("│ serving");

    node.declare([&web, &secret("db", "sesame")]);
    regatta("apply app --yes").succeeds().says("1 deleted");
    for line in [
        "plan app --exit-code",
        "status",
        "rollback --yes",
        "destroy --yes",
    ] {
        regatta(line).succeeds();
    }
}
