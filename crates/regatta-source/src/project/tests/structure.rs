//! Which file is read, and the targets, apps and waves that come of it.

use std::time::Duration;

use regatta_core::target::Access;
use regatta_core::wave::{Amount, OnFailure};

use super::*;

fn names(project: &Project) -> Vec<&str> {
    project.targets.iter().map(|it| &*it.name).collect()
}

#[test]
fn a_project_is_found_by_its_name_or_its_keys() {
    let checkout = Checkout::empty().with(&[
        ("both/Regatta.YML", "name: a"),
        ("both/fleet.yaml", ""),
        ("bundle/Fleet.yaml", ""),
        ("game/fleet.yaml", "apiVersion: agones.dev/v1\nkind: Fleet"),
        ("prod.yaml", "name: a\n\"apps\": {}"),
        ("object.yaml", "kind: Thing\ntargets: []"),
        ("compose.yaml", "services:\n  apps: {}"),
    ]);
    let root = checkout.0.path();
    for (path, expected) in [
        ("both", Some("both/Regatta.YML")),
        ("bundle", Some("bundle/Fleet.yaml")),
        ("prod.yaml", Some("prod.yaml")),
        ("game", None),
        ("object.yaml", None),
        ("compose.yaml", None),
        ("absent", None),
        ("", None),
    ] {
        let expected = expected.map(|file| root.join(file));
        assert_eq!(Project::find(&root.join(path)), expected, "{path}");
    }
}

#[test]
fn an_app_goes_to_the_matching_targets_that_can_run_it() {
    let project = Checkout::with_targets(
        "groups: {shops: {where: tier=edge}}
apps:
  plain: {path: plain}
  edge: {path: chart, where: group=shops}
  site: {path: site}
  lost: {path: absent}
  lost-chart: {path: absent, namespace: a, where: env!=prod}",
    )
    .read();
    assert_eq!(names(&project), ["office", "staging", "store-1", "store-2"]);
    assert_eq!(
        target(&project, "store-2").access,
        Access::Cluster("store-2".into())
    );
    assert_eq!(
        targets_of(&project, "plain"),
        ["staging", "store-1", "store-2"]
    );
    assert_eq!(targets_of(&project, "edge"), ["store-1", "store-2"]);
    assert_eq!(targets_of(&project, "site"), ["office"]);
    assert_eq!(targets_of(&project, "lost"), names(&project));
    assert_eq!(targets_of(&project, "lost-chart"), ["staging"]);
}

#[test]
fn a_named_context_need_not_exist_and_is_left_out_of_globs() {
    let project = Checkout::of(
        "name: a\napps: {}\ntargets:
  all: {contexts: 'store-*'}
  first: {context: store-1, paused: yes}
  gone: {context: gone}",
    )
    .read();
    assert_eq!(names(&project), ["first", "gone", "store-2"]);
    assert!(target(&project, "first").paused);
}

#[test]
fn without_targets_apps_go_to_what_is_current() {
    let both = Checkout::of("name: a\napps: {web: {path: plain}, site: {path: site}}");
    assert_eq!(targets_of(&both.read(), "web"), ["staging"]);
    assert_eq!(targets_of(&both.read(), "site"), ["docker"]);

    let nothing = Surroundings::Contexts {
        names: Vec::new(),
        current: None,
    };
    assert_start(
        &problems(both.read_in(&nothing)),
        &["1: there are no `targets`"],
    );
    let compose = Checkout::of("name: a\napps: {site: {path: site}}");
    assert_eq!(names(&compose.read_in(&nothing).unwrap()), ["docker"]);
}

#[test]
fn offline_a_glob_is_one_target_and_labels_replace_them_all() {
    let checkout = Checkout::with_targets("apps: {web: {path: plain, where: env=prod}}");
    let offline = |labels| checkout.read_in(&Surroundings::Offline(labels)).unwrap();
    assert_eq!(targets_of(&offline(None), "web"), ["stores"]);
    let imagined = offline(Some(vars(&[("env", "prod")])));
    assert_eq!(names(&imagined), ["offline"]);
    assert_eq!(targets_of(&imagined, "web"), ["offline"]);
}

#[test]
fn apps_come_after_those_that_they_depend_on() {
    let project = Checkout::with_targets(
        "apps:
  a: {path: plain, dependsOn: [tier=infra, b]}
  b: {path: plain, labels: {tier: infra}, dependsOn: tier=infra}
  c: {path: plain, labels: {tier: infra}}",
    )
    .read();
    let order: Vec<_> = (project.apps.iter().map(|it| (&*it.name, &*it.depends_on))).collect();
    assert_eq!(order, [("c", &[][..]), ("b", &[0]), ("a", &[0, 1])]);
}

#[test]
fn an_apps_rollout_replaces_the_projects() {
    let project = Checkout::with_targets(
        "apps:
  web: {path: plain}
  own: {path: plain, rollout: {partitions: {from: 10, size: 5}}}
rollout:
  onFailure: rollback
  waves:
    - {name: canary, take: 1, soak: 10m, schedule: {cron: '0 2 * * *', duration: 1h}}
    - name: rest
      parallel: 25%
      tolerate: 2
      approval: true
      schedule:
        - {cron: '0 2 * * *', duration: 1h, timeZone: UTC}
        - {cron: '0 9 * * SAT', duration: 2h}",
    )
    .read();
    let (shared, own) = (
        &app(&project, "web").strategy,
        &app(&project, "own").strategy,
    );
    let [canary, rest] = &shared.rules[..] else {
        panic!("{shared:?}")
    };
    assert_eq!(shared.on_failure, OnFailure::Rollback);
    assert_eq!(
        (canary.take, canary.parallel),
        (Amount::Count(1), Amount::ALL)
    );
    assert_eq!(canary.soak, Some(Duration::from_mins(10)));
    assert_eq!(
        (rest.parallel, rest.tolerate),
        (Amount::Percent(25), Amount::Count(2))
    );
    assert_eq!((canary.approval, rest.approval), (false, true));
    assert_eq!((canary.schedule.0.len(), rest.schedule.0.len()), (1, 2));

    assert_eq!(
        (own.on_failure, &*own.rules[0].name),
        (OnFailure::Stop, "first")
    );
    assert_eq!(
        (own.partitioning.from, own.partitioning.size),
        (10, Amount::Count(5))
    );
}

#[test]
fn health_rules_join_the_built_in_ones() {
    let rules = "apps: {}\nhealth: [{group: acme.io, kind: [Db, Queue], healthy: true}]";
    assert!(
        Checkout::with_targets(rules)
            .read()
            .health
            .covers("acme.io", "Queue")
    );
}

#[test]
fn names_and_labels_stay_as_they_were_written_however_the_file_was_saved() {
    let text = "# Läden\r\nname: 010\r\napps: {}\r\ntargets:\r\n  no:\r\n    context: 1e3\r\n    \
        labels: &all {on: off, k8s: &v 1.30, same: *v}\r\n  1.10: {context: x, labels: *all}\r\n";
    let utf_16 = [0xfeff].into_iter().chain(text.encode_utf16());
    let checkout = Checkout::empty();
    for bytes in [
        text.into(),
        utf_16.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    ] {
        std::fs::write(checkout.0.path().join("regatta.yml"), bytes).unwrap();
        let project = checkout.read();
        assert_eq!(project.name.as_deref(), Some("010"));
        assert_eq!(target(&project, "no").access, Access::Cluster("1e3".into()));
        let labels = vars(&[("on", "off"), ("k8s", "1.30"), ("same", "1.30")]);
        assert_eq!(target(&project, "1.10").labels, labels);
    }
}

#[test]
fn a_selector_that_matches_nothing_is_noted() {
    let checkout = Checkout::with_targets(
        "apps:
  a: {path: plain, where: env=prd}
  b: {path: site, where: env=prod}
  c: {path: plain, overrides: [{where: env=dev, namespace: a}]}
rollout: {waves: [{name: canary, where: env=stage}, {name: rest}]}",
    );
    let mut notes = checkout.notes();
    notes.sort();
    assert_eq!(
        notes,
        [
            "10: wave canary matches no target",
            "7: a goes to no target: its `where` matches none",
            "8: b goes to no target: it needs Docker hosts",
            "9: this override matches no target of c",
        ]
    );
}
