//! `regatta doctor` on Docker hosts.

use super::site::Site;
use super::web::{containers, web};

#[test]
fn it_checks_compose_ssh_and_each_engine_and_leaves_nothing_behind() {
    let mut site = Site::shared();
    site.compose(&web("1", ""));
    // Nothing is written there, so the host need not be free of other tests.
    site.urls.push("ssh://box-2".to_owned());
    site.regatta("doctor")
        .succeeds()
        .says("✓ Docker Compose")
        .says("✓ ssh ")
        .says("✓ Docker 2")
        .says("✓ may plan and apply");
    assert_eq!(containers(&site), [""; 0]);
    site.docker("volume ls").succeeds().never_says(site.app());

    let absent = site.scene.folder().join("absent.sock");
    site.urls.push(format!("gone=unix://{}", absent.display()));
    site.regatta("doctor")
        .exits(1)
        .says("cannot reach gone")
        .says("check that Docker is running");
}
