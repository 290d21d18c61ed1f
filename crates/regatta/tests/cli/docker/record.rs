//! The record on the hosts, the lock in it, and runs that are stopped halfway.

use super::site::Site;
use super::traffic::loses_nothing;
use super::web::{containers, outcomes, project, service, web};
use crate::running::Running;
use crate::scene::until;

/// Keys for a server that ends or starts to listen when the test says so.
const OBEDIENT: &str = "init: true, command: [sh, -c, 'until [ -e /go ]; do \
    [ ! -e /fail ] || exit 9; sleep 0.1; done; echo new >/index.html; exec httpd -f -p 8080 -h /']";

/// Starts an apply, and waits until the new container runs beside the old. Gives its name too.
fn halfway(site: &Site, project: &str) -> (Running, String) {
    site.compose(project);
    let apply = Running::start(site.prepared("apply --yes"));
    let successor = || {
        let listed = site.docker("ps --filter name=NS-web-1-next --format {{.Names}}");
        listed.stdout.trim().to_owned()
    };
    until("the new container runs", || !successor().is_empty());
    (apply, successor())
}

#[test]
fn every_host_has_the_record_and_a_prune_leaves_it() {
    let mut site = Site::on(&[4, 5]);
    site.apply(&web("1", "deploy: {mode: global}"));
    site.apply(&web("2", "deploy: {mode: global}"));
    for host in [4, 5] {
        site.docker_on(host, "system prune --force --volumes")
            .succeeds();
    }
    let urls = std::mem::take(&mut site.urls);
    for (url, other) in urls.iter().zip(["h5", "h4"]) {
        site.urls = vec![url.clone()];
        site.regatta("plan")
            .exits(1)
            .says(&format!("--forget-host {other}"));
        site.regatta(&format!("rollback --dry-run --forget-host {other}"))
            .succeeds()
            .says("lab/web:2 → 1");
    }
}

#[test]
fn runs_that_start_together_take_turns() {
    let site = Site::on(&[4, 6]);
    let runs = ["a", "b", "c"].map(|name| {
        let keys = format!("environment: [RUN={name}], deploy: {{mode: global}}");
        site.scene
            .write(&format!("{name}/compose.yaml"), &web("1", &keys));
        Running::start(site.prepared(&format!("apply {name} --yes")))
    });
    for run in runs {
        run.finish().succeeds();
    }
    assert_eq!(outcomes(&site), ["healthy"; 3]);
    assert_eq!(containers(&site).len(), 2);
    let plan = |name| site.regatta(&format!("plan {name} --exit-code")).code;
    let mut codes = ["a", "b", "c"].map(plan);
    codes.sort();
    assert_eq!(codes, [0, 3, 3].map(Some));
}

#[test]
fn a_killed_run_is_completed_with_no_orphan_and_no_lost_request() {
    let site = Site::on(&[6]);
    let route = "x-ports: ['a.test:8080/http']";
    let next = web("2", &format!("{route}, {OBEDIENT}"));
    site.apply(&web("1", route));
    let (apply, successor) = halfway(&site, &next);
    apply.signal("KILL");
    apply.finish();
    assert_eq!(outcomes(&site), ["healthy", "applying"]);

    let answers = loses_nothing(&site, &["a.test"], || {
        site.docker(&format!("exec {successor} touch /go"))
            .succeeds();
        site.apply(&next);
    });
    assert_eq!(answers, ["1", "new"]);
    assert_eq!(containers(&site), ["web-1 lab/web:2 running"]);
}

#[test]
fn after_ctrl_c_the_lock_is_free_and_the_old_file_brings_the_old_version_back() {
    let site = Site::shared();
    let order = "deploy: {update_config: {order: stop-first}}";
    site.apply(&web("1", order));
    let (apply, _) = halfway(&site, &web("2", &format!("{order}, {OBEDIENT}")));
    apply.interrupt().exits(1).says("was interrupted");

    site.apply(&web("1", order)).never_says("holds the lock");
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
    assert_eq!(outcomes(&site), ["healthy", "interrupted", "healthy"]);
}

#[test]
fn a_successor_that_a_stopped_run_left_still_has_to_prove_itself() {
    let site = Site::shared();
    let order = "deploy: {update_config: {order: stop-first}}";
    site.apply(&web("1", order));
    let next = web("2", &format!("{order}, {OBEDIENT}"));
    halfway(&site, &next).0.interrupt().exits(1);
    site.regatta("apply --yes --timeout 1s")
        .exits(1)
        .says("is running again");
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);

    let (apply, successor) = halfway(&site, &next);
    apply.interrupt().exits(1);
    site.docker(&format!("exec {successor} touch /fail"));
    site.docker(&format!("wait {successor}")).says("9");
    site.compose(&project(&[service("web", "crash", order)]));
    site.regatta("apply --yes")
        .exits(1)
        .says("is running again");
    site.apply(&web("1", order));
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
}
