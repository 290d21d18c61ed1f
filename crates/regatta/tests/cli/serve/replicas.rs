//! Two servers that share a fleet, each behind a relay that shows what it writes.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use crate::fleet::Fleet;
use crate::relay::{Fate, Relay, Request};
use crate::running::Running;
use crate::scene::until;

struct Replica {
    process: Running,
    relay: Relay,
}

impl Replica {
    fn start(fleet: &Fleet, name: &str, private: &tempfile::TempDir) -> Self {
        let relay = Relay::before(fleet);
        let kubeconfig = private.path().join(format!("{name}.kubeconfig"));
        fs::copy(fleet.folder().join("relayed"), &kubeconfig).unwrap();
        let mut command = fleet
            .bare("serve --listen 127.0.0.1:0 --interval 1s --replicas-namespace NS --state-dir");
        command
            .arg(private.path().join(name))
            .env("KUBECONFIG", kubeconfig);
        Self {
            process: Running::start(command),
            relay,
        }
    }

    /// The namespaces in which it has set the app to `level`.
    fn delivered(&self, level: &str) -> BTreeSet<String> {
        let text = format!(r#""level":"{level}""#);
        let writes = self
            .relay
            .seen(|it| it.writes("configmaps") && it.body.contains(&text));
        let namespace = |write: &Request| write.target.split('/').nth(4).unwrap().to_owned();
        writes.iter().map(namespace).collect()
    }
}

/// A fleet at the level `one`, evenly split.
struct Pair {
    first: Replica,
    second: Replica,
    fleet: Fleet,
    targets: usize,
    _private: tempfile::TempDir,
}

impl Pair {
    fn new(targets: usize, apps: &str, waves: &str) -> Self {
        let fleet = Fleet::on("c1", "1");
        fleet.describe(targets, apps, &format!("rollout: {{waves: {waves}}}"));
        fleet.kubectl("create namespace NS").succeeds();
        let private = tempfile::tempdir().unwrap();
        let pair = Self {
            first: Replica::start(&fleet, "first", &private),
            second: Replica::start(&fleet, "second", &private),
            fleet,
            targets,
            _private: private,
        };
        until("they have split the targets", || {
            let line = "get leases -l regatta.dev/lease-of=target -o jsonpath={..holderIdentity}";
            let holders = pair.fleet.kubectl(line).stdout;
            let holders: Vec<_> = holders.split_whitespace().collect();
            let of_one = holders.iter().filter(|it| **it == holders[0]).count();
            (holders.len(), of_one) == (targets, targets / 2)
        });
        pair.comes_to("one");
        pair
    }

    /// Goes to the level `two`, which the first keeps trying to write under a release's lock.
    fn stall_the_first(&self) {
        self.first
            .relay
            .refuse_writes("configmaps", 503, "try again");
        self.fleet.edit("level: one", "level: two");
        until("it is trying to write", || {
            !self.first.delivered("two").is_empty()
        });
    }

    #[track_caller]
    fn comes_to(&self, level: &str) {
        let everywhere = |word| vec![word; self.targets].join(" ");
        until(&format!("every target is ready at {level}"), || {
            self.fleet.levels(self.targets) == everywhere(level)
                && self.fleet.states() == everywhere("ready")
        });
    }
}

#[test]
fn each_changes_its_own_half_and_a_killed_one_is_taken_over() {
    let pair = Pair::new(4, "shop: APP", "[{name: all}]");
    pair.fleet.edit("level: one", "level: two");
    pair.comes_to("two");
    let halves = [&pair.first, &pair.second].map(|it| it.delivered("two"));
    assert!(halves.iter().all(|it| it.len() == 2), "{halves:?}");

    pair.first.process.signal("KILL");
    pair.fleet.edit("level: two", "level: three");
    until("the other has changed every target", || {
        pair.second.delivered("three").len() == 4
    });
    pair.comes_to("three");
}

#[test]
fn a_release_that_a_kill_cut_short_is_finished_by_the_other_with_no_new_commit() {
    let pair = Pair::new(2, "shop: APP", "[{name: all}]");
    pair.stall_the_first();
    pair.first.process.signal("KILL");
    pair.comes_to("two");
}

#[test]
fn one_that_is_stopped_deletes_its_lease_as_it_ends() {
    let pair = Pair::new(2, "shop: APP", "[{name: all}]");
    let (first, second, fleet) = (pair.first, &pair.second, &pair.fleet);
    first.process.signal("TERM");
    first.process.finish().succeeds();
    let replicas = fleet.kubectl("get leases -l regatta.dev/lease-of=replica -o name");
    assert_eq!(replicas.stdout.lines().count(), 1);

    fleet.edit("level: one", "level: two");
    until("the other has changed every target", || {
        second.delivered("two").len() == 2
    });
}

#[test]
fn one_that_was_frozen_in_the_middle_of_a_release_writes_nothing_on_waking() {
    let pair = Pair::new(2, "shop: APP", "[{name: all}]");
    let frozen = &pair.first;
    pair.stall_the_first();
    frozen.process.signal("STOP");

    pair.fleet.edit("level: two", "level: three");
    pair.comes_to("three");
    frozen.relay.rule(|_| Fate::Pass);
    let before = frozen.relay.seen(Request::is_write).len();
    frozen.process.signal("CONT");

    let writes = || frozen.relay.seen(Request::is_write).split_off(before);
    let takes_a_target = |write: &Request| write.body.contains("regatta.dev/target\"");
    until("it has a target again", || {
        writes().iter().any(takes_a_target)
    });
    for write in writes().iter().take_while(|it| !takes_a_target(it)) {
        assert!(write.writes("leases"), "{}", write.line());
    }
    assert_eq!(pair.fleet.levels(2), "three three");
}

#[test]
fn a_bad_release_stays_within_its_wave_and_parallel_across_both() {
    // Each replica has three targets, so both have some in the first wave.
    let waves = "[{name: early, take: 4, parallel: 1}, {name: rest}]";
    let pair = Pair::new(6, "shop: APP + timeout: 8s}", waves);
    let (good, bad) = ("level: one, replicas: '0'", "level: bad, replicas: '1'");
    pair.fleet.edit(good, bad);
    until("the first target has failed", || {
        pair.fleet.states().starts_with("failed")
    });
    thread::sleep(Duration::from_secs(5));
    assert_eq!(pair.fleet.levels(6), "bad one one one one one");

    pair.fleet.edit(bad, "level: two, replicas: '0'");
    pair.comes_to("two");
    let reached = [&pair.first, &pair.second].map(|it| it.delivered("bad").len());
    assert_eq!(reached.iter().sum::<usize>(), 1);
}
