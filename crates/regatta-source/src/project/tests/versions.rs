//! What the version of an app depends on.

use super::*;

const PROJECT: &str = "name: acme
targets:
  staging: {context: staging, labels: {env: staging}}
vars: {tag: v1, unused: a}
secrets: {db: {file: password}}
apps:
  other: {path: chart}
  web:
    path: plain
    expressions: true
    values: {tag: '${{ vars.tag }}', password: '${{ secrets.db }}', size: 1.10}
    overrides:
      - {where: env=nowhere, path: elsewhere, valuesFiles: [far.yaml], namespace: far}
      - {where: env=staging, valuesFiles: ['${{ target.name }}.yaml']}
";

fn checkout() -> Checkout {
    Checkout::of(PROJECT).with(&[
        ("password", "hunter22"),
        ("far.yaml", "a: 1"),
        ("staging.yaml", "a: 1"),
        ("elsewhere/map.yaml", &MAP.replace("web", "far")),
    ])
}

fn version_with(file: &str, text: &str) -> Digest {
    checkout().with(&[(file, text)]).version(&[]).unwrap()
}

#[test]
fn it_follows_all_that_any_target_can_get() {
    let before = checkout().version(&[]).unwrap();
    let changed = MAP.replace("web", "new");
    for (file, text) in [
        ("plain/map.yaml", &*changed),
        ("elsewhere/map.yaml", &changed),
        ("far.yaml", "a: 2"),
        ("staging.yaml", "a: 2"),
        ("regatta.yaml", &PROJECT.replace("tag: v1", "tag: v2")),
        ("regatta.yaml", &PROJECT.replace("1.10", "'1.10'")),
        (
            "regatta.yaml",
            &PROJECT.replace("namespace: far", "namespace: near"),
        ),
    ] {
        assert_ne!(version_with(file, text), before, "{file}: {text}");
    }
}

#[test]
fn it_ignores_secrets_other_apps_targets_and_the_checkout() {
    let before = checkout().version(&[]).unwrap();
    for (file, text) in [
        ("password", ""),
        ("far.yaml", "# A comment.\na: 1"),
        ("regatta.yaml", &PROJECT.replace("unused: a", "unused: b")),
        (
            "regatta.yaml",
            &PROJECT.replace("{path: chart}", "{path: site}"),
        ),
        (
            "regatta.yaml",
            &PROJECT.replace("targets:", "targets:\n  new: {context: new}"),
        ),
        (
            "regatta.yaml",
            &format!("{PROJECT}    paused: true\n    where: env\nrollout: {{}}"),
        ),
    ] {
        assert_eq!(version_with(file, text), before, "{file}: {text}");
    }
}

#[test]
fn only_the_variables_that_the_app_refers_to_count() {
    let simple = Checkout::with_targets(
        "vars: {tag: v1}\napps: {web: {path: plain, namespace: '${{ vars.tag }}'}}",
    );
    let before = simple.version(&[]);
    assert_eq!(simple.version(&[("tag", "v1"), ("unused", "b")]), before);
    assert_ne!(simple.version(&[("tag", "v2")]), before);
}

#[test]
fn an_app_without_its_source_has_none() {
    let lost = Checkout::with_targets("apps: {web: {path: absent}}");
    assert!(problems(lost.version(&[]))[0].contains("absent does not exist"));
}
