//! What a file with mistakes is answered with.

use super::*;

#[track_caller]
fn assert_refused(checkout: &Checkout, expected: &[&str]) {
    assert_start(&problems(checkout.read_in(&contexts())), expected);
}

#[test]
fn mistakes_of_every_kind_come_together_and_each_once() {
    let checkout = Checkout::of(
        "name: Acme
targets:
  a: {context: a, hosts: []}
  b: {contexts: 'prod-*'}
  c: {context: c, paused: maybe}
  d: {context: d, schedule: {cron: nightly}}
secrets: {db: {}}
health: [{group: a/v1, kind: A, healthy: true}]
apps:
  web:
    pth: chart
    depends_on: [db]
    where:
    valuesFiles: values.yaml
    timeout: 5
    ignore: [spec.replicas]
    colour: blue
    overrides:
      - values: {a: '${{ target.lables.env }}'}
  db: {dependsOn: [wbe]}
rollout:
  onFailure: undo
  waves:
    - {name: a, parallel: 0}
    - {name: a, take: half}",
    );
    assert_refused(
        &checkout,
        &[
            "1: `Acme` cannot name a project",
            "3: target a needs exactly one of",
            "4: no context in the kubeconfig matches `prod-*` | it has staging",
            "5: `paused` must be true or false",
            "6: `duration` is missing",
            "6: `nightly` is no cron expression",
            "7: secret db needs exactly one of",
            "8: the health rule for A has a mistake in `group`",
            "11: unknown key `pth` | did you mean `path`?",
            "12: unknown key `depends_on` | did you mean `dependsOn`?",
            "13: `where` must be text | give it a value",
            "14: `valuesFiles` must be a list",
            "15: `timeout` is not valid: write a time with its unit",
            "16: write KIND:PATH",
            "17: unknown key `colour` | the keys here are correctDrift, dependsOn",
            "19: `where` is missing",
            "19: `target` has no field `lables` | did you mean `labels`?",
            "20: app db has no source",
            "20: there is no app `wbe` to depend on | did you mean `web`?",
            "22: `onFailure` must be stop or rollback",
            "24: `parallel` must be more than 0",
            "25: `a` cannot name this wave",
            "25: `take` is not valid",
        ],
    );
}

#[test]
fn a_file_that_is_no_project_says_what_it_lacks() {
    for (text, expected) in [
        ("# nothing", "0: the file is empty"),
        ("apps: {}", "1: `name` is missing"),
        ("- name: a", "1: the file must be a map"),
        (
            "name: a\n---\napps: {}",
            "3: a project is one YAML document",
        ),
        (
            "name: a\napps: {}\ntargets:\n#  a: {context: a}",
            "3: `targets` is empty",
        ),
        (
            "name: a\napps: {}\ntargets: {a: {contexts: '*'}, b: {contexts: oth*}}",
            "3: two targets",
        ),
    ] {
        assert_refused(&Checkout::of(text), &[expected]);
    }
}

#[test]
fn a_cycle_is_listed() {
    let apps = "apps:
  a: {path: plain, dependsOn: [b]}
  b: {path: plain, dependsOn: [c]}
  c: {path: plain, dependsOn: [a]}";
    let expected = "7: apps depend on each other: a → b → c → a";
    assert_refused(&Checkout::with_targets(apps), &[expected]);
}

#[test]
fn a_target_that_no_wave_takes_is_named() {
    let rest = "apps: {web: {path: plain}}\nrollout: {waves: [{name: a, where: env=prod}]}";
    assert_refused(&Checkout::with_targets(rest), &["7: no wave takes staging"]);
}

#[test]
fn a_key_that_would_have_no_effect_is_refused() {
    let apps = "apps:
  a: {path: plain, values: {a: 1}}
  b: {path: site, overrides: [{where: env=dev, patches: []}]}
  c: {path: chart, profiles: [debug]}
  d: {path: site, values: {PATH: /bin}}
  e: {path: plain, values: {a: 1}, expressions: true}
  f: {path: chart, helm: {chart: 'oci://example.com/f'}}";
    assert_refused(
        &Checkout::with_targets(apps),
        &[
            "7: `values` has no effect on manifests",
            "8: `patches` has no effect on a Compose project",
            "9: `profiles` has no effect",
            "10: `PATH` cannot be a variable",
            "12: `helm` cannot go with `path`",
        ],
    );
}

#[test]
fn a_secret_is_refused_where_it_would_be_shown() {
    for setting in [
        "path: '${{ secrets.db }}'",
        "helm: {chart: a, repo: 'https://me:${{ secrets.db }}@example.com'}",
        "path: chart, namespace: \"${{ secrets['d' + 'b'] }}\"",
        "path: chart, releaseName: '${{ secrets.db }}'",
        "path: chart, namespaceAnnotations: {a: '${{ secrets.db }}'}",
        "path: chart, valuesFiles: ['${{ secrets.db }}']",
    ] {
        let rest = format!("secrets: {{db: {{env: DB}}}}\napps: {{web: {{{setting}}}}}");
        assert_refused(
            &Checkout::with_targets(&rest),
            &["7: a secret cannot be used here"],
        );
    }
}

#[test]
fn an_undeclared_secret_is_refused() {
    let rest =
        "secrets: {db: {env: DB}}\napps: {web: {path: chart, values: {a: '${{ secrets.bd }}'}}}";
    let expected = "7: `bd` is not under `secrets` | did you mean `db`?";
    assert_refused(&Checkout::with_targets(rest), &[expected]);
}

#[test]
fn a_variable_that_nothing_knows_is_refused() {
    let rest = "vars: {tag: v1}\napps: {web: {path: chart, values: {a: '${{ vars.size }}'}}}";
    let project = Checkout::with_targets(rest).read();
    assert_eq!(
        project.check_vars(&vars(&[("tag", ""), ("size", "")])),
        Ok(())
    );
    assert_start(
        &problems(project.check_vars(&vars(&[("tga", "")]))),
        &["0: nothing uses the variable `tga` | did you mean `tag`?"],
    );
}
