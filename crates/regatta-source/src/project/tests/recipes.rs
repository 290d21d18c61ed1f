//! What one target gets of one app.

use std::time::Duration;

use regatta_core::error::Category;
use regatta_core::mask::Secret;
use serde_json::{Value, json};

use super::*;
use crate::recipe::{Chart, Source};
use crate::render::Facts;

#[test]
fn every_matching_override_applies_in_order() {
    let checkout = Checkout::with_targets(
        "apps:
  web:
    path: chart
    labels: {team: shop}
    namespace: ${{ app.labels.team }}-${{ target.labels.env }}
    namespaceLabels: {team: shop, level: 1}
    valuesFiles: [common.yaml]
    values: {image: {tag: v2}, host: '${{ target.name }}.example.com', debug: true}
    ignore: ['Deployment:spec.replicas']
    overrides:
      - {where: env=prod, values: {replicas: 9, debug: null}, timeout: 10m, releaseName: live}
      - {where: env=staging, namespaceLabels: {sandbox: true}}
      - {where: tier=edge, valuesFiles: [edge.yaml], namespaceLabels: {level: 2}, correctDrift: true}",
    )
    .with(&[
        ("common.yaml", "image: {name: web, tag: v1}\nrule: ${{ not ours }}"),
        ("edge.yaml", "replicas: 1"),
    ]);
    let store = checkout.recipe("store-1", &[]).unwrap();
    let values = json!({
        "image": {"name": "web", "tag": "v2"}, "rule": "${{ not ours }}",
        "host": "store-1.example.com", "replicas": 1, "debug": null,
    });
    assert_eq!(Value::from(store.values), values);
    assert_eq!(store.location.release_name, "live");
    assert_eq!(store.location.namespace.as_deref(), Some("shop-prod"));
    assert_eq!(store.home.labels, vars(&[("team", "shop"), ("level", "2")]));
    assert_eq!(
        (store.timeout, store.correct_drift),
        (Some(Duration::from_mins(10)), true)
    );
    assert_eq!(store.ignore.len(), 1);

    let staging = checkout.recipe("staging", &[]).unwrap();
    assert_eq!(
        (&*staging.location.release_name, staging.timeout),
        ("web", None)
    );
    assert_eq!(staging.home.labels["sandbox"], "true");
}

#[test]
fn an_override_keeps_the_parts_of_a_chart_that_it_does_not_name() {
    let checkout = Checkout::with_targets(
        "apps:
  web:
    helm: {chart: web, repo: https://example.com, version: 4.10}
    overrides: [{where: env=staging, helm: {version: 5.0}}]",
    );
    for (on, version) in [("store-1", "4.10"), ("staging", "5.0")] {
        let expected = Chart::Remote {
            chart: "web".into(),
            repo: Some("https://example.com".into()),
            version: Some(version.into()),
        };
        let source = checkout.recipe(on, &[]).unwrap().source;
        assert!(
            matches!(&source, Source::Chart(it) if *it == expected),
            "{source:?}"
        );
    }
}

#[test]
fn a_charts_values_mean_what_they_mean_to_helm_with_a_note() {
    let checkout = Checkout::with_targets(
        "apps:\n  web:\n    path: chart\n    values:\n      tag: 1.10\n      on: ['1.10', 3, True]",
    );
    let values = checkout.recipe("staging", &[]).unwrap().values;
    assert_eq!(
        Value::from(values),
        json!({"tag": 1.1, "true": ["1.10", 3, true]})
    );
    assert_start(
        &checkout.notes(),
        &["11: `on` is read as true", "10: `1.10` is read as 1.1"],
    );
}

#[test]
fn compose_gets_its_files_and_its_values_as_text() {
    let checkout = Checkout::with_targets(
        "apps:
  web:
    files: [site/compose.yaml, site/more.yaml]
    envFiles: ['${{ target.labels.env }}.env']
    profiles: [debug]
    values: {TAG: 1.10, CACHE: on, WORKERS: '${{ 1 + 1 }}', LEFT: null}",
    )
    .with(&[("site/more.yaml", ""), ("dev.env", "")]);
    let Source::Compose(files, options) = checkout.recipe("office", &[]).unwrap().source else {
        panic!("it is no Compose project");
    };
    assert!(format!("{files:?}").contains("more.yaml"));
    assert_eq!(
        options.variables.values,
        vars(&[("TAG", "1.10"), ("CACHE", "on"), ("WORKERS", "2")])
    );
    assert!(!format!("{options:?}").contains("1.10"));
    assert_eq!(options.env_files, [checkout.0.path().join("dev.env")]);
    assert_eq!(options.profiles, ["debug"]);
    assert_eq!(options.domain.as_deref(), Some("office.example.com"));
    assert_eq!(checkout.notes(), [""; 0]);
}

#[test]
fn a_patch_may_be_yaml_text_or_a_file() {
    let checkout = Checkout::with_targets(
        "apps:
  web:
    path: plain
    patches:
      - {target: {kind: ConfigMap}, patch: [{op: add, path: /a, value: 1}]}
      - patch: |
          data:
            note: ${{ vars.note }}
      - path: patch.yaml",
    )
    .with(&[("patch.yaml", "b: 2")]);
    let patches = checkout
        .recipe("staging", &[("note", "x\nkind: Secret")])
        .unwrap()
        .patches;
    let patches: Value = patches
        .iter()
        .map(|it| json!([it.target, it.patch]))
        .collect();
    let expected = json!([
        [{"kind": "ConfigMap"}, [{"op": "add", "path": "/a", "value": 1}]],
        [null, {"data": {"note": "x\nkind: Secret"}}],
        [null, {"b": 2}],
    ]);
    assert_eq!(patches, expected);
}

#[test]
fn a_given_variable_wins_over_its_default_and_an_unset_one_fails() {
    let checkout = Checkout::with_targets(
        "vars: {tag: 1.10, size: }
apps: {web: {path: chart, values: {both: '${{ vars.tag }} ${{ vars.size }}'}}}",
    );
    let both = |given| {
        checkout
            .recipe("staging", given)
            .map(|it| it.values["both"].clone())
    };
    assert_eq!(both(&[("size", "s")]), Ok("1.10 s".into()));
    assert_eq!(both(&[("size", "s"), ("tag", "v2")]), Ok("v2 s".into()));
    assert!(both(&[]).unwrap_err().is(Category::Unset));
    assert_start(
        &problems(both(&[])),
        &["7: `vars.size` is not set | pass --var size=VALUE"],
    );
}

#[test]
fn a_release_needs_only_the_secrets_that_reach_it() {
    let checkout = Checkout::with_targets(
        "secrets:
  live: {env: REGATTA_TEST_NEVER_SET}
  test: {file: password}
  other: {file: regatta.yaml}
apps:
  web:
    path: chart
    values: {db: {password: '${{ secrets.live }}'}}
    overrides:
      - {where: env=prod, values: }
      - {where: env=staging, values: {db: {password: '${{ secrets.test.upperAscii() }}'}}}",
    )
    .with(&[("password", "\u{feff}hunter22\r\n")]);
    let staging = checkout.recipe("staging", &[]).unwrap();
    assert_eq!(staging.values["db"]["password"], "HUNTER22");
    assert_eq!(staging.secrets, ["hunter22", "HUNTER22"].map(Secret::new));

    let missing = checkout.recipe("store-1", &[]).map(drop);
    assert!(
        missing
            .as_ref()
            .is_err_and(|error| error.is(Category::Unset))
    );
    assert_eq!(
        problems(missing),
        ["13: `secrets.live` is not set | set the environment variable REGATTA_TEST_NEVER_SET"]
    );
}

#[test]
fn manifests_see_expressions_only_if_their_app_asks() {
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\ndata:
  line: ${{ values.a }} ${{ vars.b }} ${{ secrets.c }} ${{ target.name }}";
    let checkout = Checkout::with_targets(
        "secrets: {c: {file: c}, other: {file: regatta.yaml}}
apps:
  web: {path: plain, values: {a: A}, overrides: [{where: env=staging, expressions: true}]}",
    )
    .with(&[("plain/map.yaml", map), ("c", "C")]);
    let given = [("b", "B"), ("unused", "")];
    let line = |on| {
        let recipe = checkout.recipe(on, &given).unwrap();
        let rendered = Renderer::default()
            .render(&recipe, &Facts::default())
            .unwrap();
        (
            rendered.manifests.objects[0].body()["data"]["line"].clone(),
            recipe.secrets.len(),
        )
    };
    assert_eq!(line("staging"), ("A B C staging".into(), 1));
    assert_eq!(
        line("store-1"),
        (map.split_once("line: ").unwrap().1.into(), 0)
    );
    let recorded = app(&checkout.read(), "web").definition.vars(&vars(&given));
    assert_eq!(recorded, vars(&[("b", "B")]));
}

#[test]
fn what_one_target_lacks_fails_that_target_alone() {
    let checkout = Checkout::with_targets(
        "apps:
  web:
    path: envs/${{ target.labels.env }}
    namespace: ${{ vars.namespace }}",
    )
    .with(&[("envs/prod/map.yaml", MAP)]);
    let given = [("namespace", "shop")];
    assert!(checkout.recipe("store-1", &given).is_ok());
    assert!(checkout.version(&given).is_ok());
    let lacking = problems(checkout.recipe("staging", &given));
    assert!(lacking[0].starts_with("8: ") && lacking[0].contains("envs/staging does not exist"));
    assert_start(
        &problems(checkout.recipe("store-1", &[("namespace", "--all")])),
        &["9: `--all` cannot name a namespace"],
    );
}
