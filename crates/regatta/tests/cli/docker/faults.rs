//! Requests to a host that fail, one kind at a time.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::site::Site;
use super::web::{checked, containers, fails, project, service, web};
use crate::relay::{Fate, Relay, Request};
use crate::scene::run;

const STOP_FIRST: &str = "deploy: {update_config: {order: stop-first}}";

fn relayed() -> (Site, Relay) {
    let mut site = Site::shared();
    let relay = Relay::before_hosts(&mut site).remove(0);
    (site, relay)
}

fn is_a_start(request: &Request) -> bool {
    request.writes("containers") && request.target.ends_with("/start")
}

#[test]
fn an_update_outlasts_a_failure_of_each_request_that_can_be_repeated() {
    let (site, relay) = relayed();
    site.apply(&web("1", STOP_FIRST));
    for (tag, fate) in [
        ("2", (|| Fate::LoseReply) as fn() -> Fate),
        ("1", || Fate::Throttle(0)),
    ] {
        let mut seen = HashSet::from(["GET /version".to_owned()]);
        relay.rule(move |request| {
            let is_repeatable = request.method != "POST" || request.writes("volumes");
            if is_repeatable && seen.insert(request.line() + &request.body) {
                fate()
            } else {
                Fate::Pass
            }
        });
        site.apply(&web(tag, STOP_FIRST));
        assert_eq!(containers(&site), [format!("web-1 lab/web:{tag} running")]);
    }
}

#[test]
fn a_job_is_not_started_twice_when_the_reply_is_lost() {
    let (site, relay) = relayed();
    relay.rule(|request| {
        if is_a_start(request) {
            Fate::LoseReply
        } else {
            Fate::Pass
        }
    });
    fails(
        &site,
        &project(&[service("job", "1", "command: ['true']")]),
        "",
    )
    .says("cannot reach");
    assert_eq!(relay.seen(is_a_start).len(), 1);
}

#[test]
fn the_old_container_is_started_again_through_a_broken_connection() {
    let (site, relay) = relayed();
    site.apply(&web("1", STOP_FIRST));
    let mut starts = 0;
    relay.rule(move |request| {
        starts += usize::from(is_a_start(request));
        if is_a_start(request) && starts <= 2 {
            Fate::Drop
        } else {
            Fate::Pass
        }
    });
    fails(&site, &web("2", STOP_FIRST), "").says("is running again");
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
}

#[test]
fn a_miscounted_network_is_left_with_a_warning_and_one_in_use_is_an_error() {
    let (site, relay) = relayed();
    site.apply(&web("1", ""));
    let guest = "run --detach --name NS-guest --network NS_default lab/web:1";
    let mut guest = Some(site.scene.command("docker", guest));
    relay.rule(move |request| {
        if let Some(mut guest) = guest.take_if(|_| request.writes("networks")) {
            run(&mut guest, "").succeeds();
        }
        Fate::Pass
    });
    let ran = site.regatta("destroy --yes");
    site.docker("rm --force NS-guest").succeeds();
    ran.exits(1).says("remove the containers that still use it");

    relay.refuse_writes("networks", 403, "network has active endpoints");
    site.regatta("destroy --yes").succeeds().says(&format!(
        "warning: h1: the empty network {}_default stays",
        site.app()
    ));
}

#[test]
fn a_stop_that_arrives_without_a_reply_signals_only_once_and_a_lost_one_is_made_up_for() {
    let (site, relay) = relayed();
    let script = "trap \"echo TERM >>/data/signals; (sleep 2; kill -USR1 1) &\" TERM; \
        trap \"exit 0\" USR1; while :; do sleep 0.1; done";
    let release = |tag| {
        let keys = format!(
            "command: [sh, -c, '{script}'], stop_grace_period: 8s, volumes: ['data:/data']"
        );
        project(&[service("web", tag, &keys)]) + "volumes: {data: {}}\n"
    };
    site.apply(&release("1"));
    for (tag, fate) in [("2", Fate::ArriveLate(Duration::ZERO)), ("1", Fate::Drop)] {
        let mut fate = Some(fate);
        relay.rule(move |request| {
            (fate.take_if(|_| request.target.ends_with("/stop"))).unwrap_or(Fate::Pass)
        });
        site.apply(&release(tag));
    }
    let signals = site.docker("exec NS-web-1 cat /data/signals").succeeds();
    assert_eq!(signals.stdout, "TERM\nTERM\n");
}

#[test]
fn a_removal_that_is_already_under_way_is_waited_for() {
    let (site, relay) = relayed();
    site.apply(&web("1", ""));
    let mut conflict = Some(Fate::Refuse(
        409,
        "removal is already in progress".to_owned(),
    ));
    relay.rule(move |request| {
        let is_a_removal = request.method == "DELETE" && request.writes("containers");
        conflict.take_if(|_| is_a_removal).unwrap_or(Fate::Pass)
    });
    site.apply(&web("2", ""));
    assert_eq!(containers(&site), ["web-1 lab/web:2 running"]);
}

#[test]
fn only_an_engine_that_could_deadlock_has_its_containers_stopped_in_turn() {
    const STOP: Duration = Duration::from_millis(300);
    let (site, relay) = relayed();
    site.apply(&project(
        &["a", "b", "c"].map(|name| checked(name, "1", "")),
    ));
    let (asked, times) = mpsc::channel();
    relay.rule(move |request| {
        if !request.target.ends_with("/stop") {
            return Fate::Pass;
        }
        asked.send(Instant::now()).unwrap();
        Fate::Delay(STOP)
    });
    site.regatta("destroy --yes").succeeds();

    let times: Vec<Instant> = times.try_iter().collect();
    let is_old = !relay.seen(|it| it.target.starts_with("/v1.41/")).is_empty();
    assert_eq!(times[2] - times[0] >= STOP, is_old);
}
