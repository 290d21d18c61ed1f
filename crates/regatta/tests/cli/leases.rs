//! How replicas split targets on a real API server, seen through their shares.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use regatta_core::Result;
use regatta_kube::{Cluster, Contexts};
use regatta_serve::{Claim, Share};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::relay::{Fate, Relay, Request};
use crate::scene::{Scene, until};

/// A share behind a relay of its own.
struct Replica {
    share: Share,
    relay: Relay,
    keeper: JoinHandle<()>,
    runtime: Runtime,
}

impl Replica {
    fn join(scene: &Scene) -> Result<Self> {
        let (relay, runtime) = (Relay::before(scene), Runtime::new().unwrap());
        let contexts = Contexts::load(Some(&scene.folder().join("relayed")))?;
        let (share, keeper) = runtime.block_on(async {
            let cluster = Cluster::connect(contexts.context(scene.context, "home").await?).await?;
            Share::join(cluster, &scene.namespace, "acme", "pod").await
        })?;
        Ok(Self {
            share,
            relay,
            keeper: runtime.spawn(keeper),
            runtime,
        })
    }

    /// Half of the names cannot be part of an object's name.
    fn wanting(scene: &Scene, targets: usize) -> Self {
        let replica = Self::join(scene).unwrap();
        let name = |at: usize| format!("{}{at}", ["eu-", "arn:aws:eks/Store_"][at % 2]);
        replica.share.want((0..targets).map(name).collect());
        replica
    }

    fn held(&self) -> BTreeSet<String> {
        self.share.held().borrow().clone()
    }

    #[track_caller]
    fn comes_to_hold(&self, count: usize) {
        until(&format!("it holds {count} targets"), || {
            self.held().len() == count
        });
    }
}

fn pair(scene: &Scene, each: usize) -> [Replica; 2] {
    let pair = [(); 2].map(|()| Replica::wanting(scene, 2 * each));
    until("they have split the targets", || {
        pair.iter().all(|it| it.held().len() == each)
    });
    assert!(pair[0].held().is_disjoint(&pair[1].held()));
    pair
}

#[test]
fn at_rest_a_replica_neither_reads_nor_writes_the_leases_of_its_targets() {
    let scene = Scene::on("c2");
    let [first, _second] = pair(&scene, 100);
    let renewals = || first.relay.seen(|it| it.line().contains(".replica.")).len();
    let rounds_pass = |rounds| {
        let before = renewals();
        until("it has renewed", || renewals() >= before + rounds);
        first.relay.seen(|_| true).len()
    };

    let settled = rounds_pass(3);
    rounds_pass(3);
    let lines: Vec<_> = first.relay.seen(|_| true)[settled..]
        .iter()
        .map(Request::line)
        .collect();
    let is_routine = |line: &&String| line.contains(".replica.") || line.contains("%3Dreplica");
    // The list that comes once a minute may be among them.
    assert!(
        lines.len() <= lines.iter().filter(is_routine).count() + 1,
        "{lines:#?}"
    );
}

#[test]
fn a_target_is_handed_over_only_when_its_claim_is_dropped() {
    let scene = Scene::on("c2");
    let first = Replica::wanting(&scene, 2);
    first.comes_to_hold(2);
    let claims = first
        .held()
        .into_iter()
        .filter_map(|it| first.share.claim(&it));
    let claims: Vec<_> = claims.collect();

    let second = Replica::wanting(&scene, 2);
    first.comes_to_hold(1);
    assert_eq!(claims.iter().filter(|it| it.is_revoked()).count(), 1);
    std::thread::sleep(Duration::from_secs(6));
    assert!(second.held().is_empty());

    drop(claims);
    second.comes_to_hold(1);
    assert!(first.held().is_disjoint(&second.held()));
}

#[test]
fn one_that_leaves_frees_its_targets_at_once_and_a_dropped_target_loses_its_lease() {
    let scene = Scene::on("c2");
    let [first, second] = pair(&scene, 2);
    first.runtime.block_on(first.share.leave());
    let replicas = scene.kubectl("get leases -l regatta.dev/lease-of=replica -o name");
    assert_eq!(replicas.stdout.lines().count(), 1);
    second.comes_to_hold(4);

    second.share.want(vec!["eu-0".to_owned()]);
    until("only the Leases of a replica and a target are left", || {
        scene.kubectl("get leases -o name").stdout.lines().count() == 2
    });
    assert!(!scene.live("lease/regatta.acme.target.eu-0").is_null());
}

#[test]
fn the_targets_of_one_that_dies_are_taken_over_once_its_lease_has_run_out() {
    let scene = Scene::on("c2");
    let [first, second] = pair(&scene, 2);
    first.keeper.abort();
    let start = Instant::now();
    second.comes_to_hold(4);
    assert!(start.elapsed() > Duration::from_secs(5));
}

#[test]
fn one_that_is_cut_off_stops_well_before_it_is_replaced_and_joins_again() {
    let scene = Scene::on("c2");
    let [first, second] = pair(&scene, 1);
    let claim = first.share.claim(first.held().first().unwrap()).unwrap();

    first.relay.rule(|_| Fate::GoSilent);
    first
        .runtime
        .block_on(Claim::any_lost(std::slice::from_ref(&claim)));
    let stopped = Instant::now();
    assert!(first.held().is_empty());
    second.comes_to_hold(2);
    assert!(stopped.elapsed() > Duration::from_secs(3));

    drop(claim);
    first.relay.rule(|_| Fate::Pass);
    first.comes_to_hold(1);
    assert!(first.held().is_disjoint(&second.held()));
}

#[test]
fn a_take_whose_answer_is_lost_is_made_again() {
    let scene = Scene::on("c2");
    let replica = Replica::join(&scene).unwrap();
    replica.relay.rule(|request| match request.method.as_str() {
        "POST" => Fate::LoseReply,
        _ => Fate::Pass,
    });
    replica.share.want(vec!["eu".to_owned()]);
    replica.comes_to_hold(1);
}

#[test]
fn one_that_has_read_no_project_gets_no_share() {
    let scene = Scene::on("c2");
    let _empty = Replica::join(&scene).unwrap();
    Replica::wanting(&scene, 4).comes_to_hold(4);
}

#[test]
fn a_missing_namespace_is_an_error_at_the_start() {
    let error = Replica::join(&Scene::without_namespace("c2"))
        .err()
        .unwrap();
    let problem = &error.problems()[0];
    assert!(
        problem
            .message
            .starts_with("cannot create Leases in namespace")
    );
    assert!(
        problem
            .hint
            .as_ref()
            .unwrap()
            .contains("--replicas-namespace")
    );
}
