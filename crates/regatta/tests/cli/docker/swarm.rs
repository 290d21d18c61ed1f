//! Services that reach each other across hosts.

use super::site::Site;
use super::web::{checked, containers, fails, project};
use crate::scene::until;

/// Takes the hosts out of the swarm, also after a failure.
struct Members(Site);

impl Drop for Members {
    fn drop(&mut self) {
        for &host in self.0.hosts.iter().rev() {
            self.0.docker_on(host, "swarm leave --force");
        }
    }
}

#[test]
fn names_resolve_across_hosts_once_a_swarm_is_allowed() {
    let Members(site) = &Members(Site::on(&[5, 6]));
    let release = |tag| {
        project(&[
            checked("api", tag, "x-machines: h6"),
            checked("cache", "1", "x-machines: h6"),
            checked("web", "1", "x-machines: h5"),
        ])
    };
    let answers = |tag: &str| {
        until("the name resolves", || {
            let asked = site.docker("exec NS-web-1 timeout 2 wget -qO- api:8080");
            asked.stdout.trim() == tag
        });
    };
    fails(site, &release("1"), "").says("--allow-swarm");
    site.docker("info").says("Swarm: inactive");

    site.apply_with(&release("1"), "--allow-swarm")
        .says("turns on Docker's swarm mode");
    answers("1");
    site.apply(&release("2")).says("replace (start-first)");
    answers("2");
    site.apply(&release("1"));
    answers("1");
    assert_eq!(containers(site).len(), 3);

    site.regatta("destroy --yes").succeeds();
    assert_eq!(containers(site), [""; 0]);
    for host in [5, 6] {
        until("the networks are gone", || {
            let networks = site.docker_on(host, "network ls").succeeds();
            !networks.stdout.contains(site.app())
        });
    }
}
