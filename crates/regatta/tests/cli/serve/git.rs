//! Which commit the server follows.

use serde_json::json;

use super::{Served, commit, git};
use crate::fleet::Fleet;
use crate::scene::until;

/// Its first commit has the level `one`, and its second `two`.
fn repository() -> Fleet {
    let fleet = Fleet::new(1, "");
    git(&fleet, "init --quiet --initial-branch main");
    fleet.write(".gitignore", "state\n");
    commit(&fleet, "Start");
    fleet.edit("level: one", "level: two");
    commit(&fleet, "Go to two");
    fleet
}

#[track_caller]
fn goes_to(served: &Served, level: &str) {
    served.post("/api/refresh", &json!({}));
    until(&format!("the level is {level}"), || {
        served.levels(1) == level
    });
}

#[test]
fn a_branch_is_followed_through_a_force_push_and_its_deletion_changes_nothing() {
    let fleet = repository();
    git(&fleet, "branch live");
    let served = Served::start_with(fleet, "--branch live", |_| {});
    goes_to(&served, "two");
    git(&served, "branch --force live HEAD~");
    goes_to(&served, "one");

    git(&served, "branch --delete live");
    served.post("/api/refresh", &json!({}));
    until("the missing branch is shown", || {
        served.get("/api/board").contains("has no branch live")
    });
    let source = served.settles_at("ready")["source"].take();
    assert_eq!(source["commit"]["subject"], "Start");

    git(&served, "branch live");
    goes_to(&served, "two");
}

#[test]
fn the_highest_tag_that_matches_is_rolled_out() {
    let fleet = repository();
    git(&fleet, "tag v1.9.0 HEAD~");
    git(&fleet, "tag v2.0.0");
    let served = Served::start_with(fleet, "--tag v1.*", |_| {});
    goes_to(&served, "one");
    git(&served, "tag --message=Release v1.10.0");
    goes_to(&served, "two");
}

#[test]
fn a_submodule_among_the_manifests_is_shown_and_changes_nothing() {
    let served = Served::start(repository());
    served.settles_at("ready");
    let entry = format!("160000,{},app/vendor", git(&served, "rev-parse HEAD"));
    std::fs::create_dir(served.folder().join("app/vendor")).unwrap();
    git(&served, &format!("update-index --add --cacheinfo {entry}"));
    served.push_level("two", "three");

    let trouble = served.settles_at("ready")["source"]["trouble"].to_string();
    assert!(
        trouble.contains("app/vendor is in a submodule"),
        "{trouble}"
    );
    assert_eq!(served.levels(1), "two");
}

/// The lab's `sshd` is on a Docker host, which shares this machine's files.
mod docker {
    use super::*;

    #[test]
    fn a_repository_is_followed_over_ssh_in_both_spellings() {
        for origin in ["ssh://box-2", "root@box-2:"] {
            let served = Served::start_at(origin, repository(), "", |_| {});
            goes_to(&served, "two");
            served.push_level("two", "three");
            goes_to(&served, "three");
        }
    }

    #[test]
    fn an_unknown_host_key_is_shown_and_never_asked_about() {
        let ssh = "ssh -o StrictHostKeyChecking=ask -o UserKnownHostsFile=/dev/null";
        let served = Served::start_at("ssh://box-2", repository(), "", |command| {
            command.env("GIT_SSH_COMMAND", ssh);
        });
        until("the cause is shown", || {
            (served.get("/api/board")).contains("Host key verification failed")
        });
    }
}
