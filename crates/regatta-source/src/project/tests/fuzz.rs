//! No mutation of a project's files makes their readers panic or hang, and every refusal says why.

use regatta_fuzz::mutate;

use super::*;
use crate::recipe::Source;
use crate::render::Facts;

const PROJECT: &str = "name: acme
vars: {tag: '1.10', size: }
groups: {shops: {where: tier=edge, labels: {a: b}}}
targets:
  staging: {context: staging, labels: {env: staging}}
  stores: {contexts: 'store-*', labels: {env: prod, tier: edge}}
secrets: {db: {file: plain/map.yaml}}
apps:
  db: {path: plain, namespace: 'db-${{ target.name }}', ignore: ['Deployment:spec.replicas']}
  web:
    path: plain
    expressions: true
    dependsOn: [db]
    where: env in (staging, prod)
    values: &values {on: no, url: 'pg://${{ secrets.db }}/${{ vars.tag }}'}
    overrides:
    - {where: tier=edge, values: {<<: *values, replicas: 1}}
rollout:
  onFailure: rollback
  waves:
  - {name: canary, where: env=staging, take: 1, soak: 10m}
  - {name: rest, parallel: 25%, tolerate: 2, approval: true}
";

const BUNDLE: &str = "defaultNamespace: shop
labels: {a: b}
namespaceLabels: {team: web}
yaml: {overlays: [none]}
targetCustomizations:
- name: prod
  clusterSelector:
    matchLabels: {env: prod}
    matchExpressions: [{key: tier, operator: In, values: [edge]}]
  namespace: edge
diff:
  comparePatches:
  - {apiVersion: v1, kind: ConfigMap, name: web, jsonPointers: [/data/a]}
rolloutStrategy:
  maxUnavailable: 15%
  autoPartitionSize: 2
  partitions: [{name: all, clusterSelector: {}, maxUnavailable: 1}]
";

/// Goes as far as it can without another program.
fn follow(checkout: &Checkout) -> Result<()> {
    let Some(file) = Project::find(checkout.0.path()) else {
        return Ok(());
    };
    let project = Project::read(&file, &contexts())?;
    let (given, renderer) = (Vars::new(), Renderer::default());
    for app in &project.apps {
        let targets: Vec<_> = app.targets.iter().map(|&at| &project.targets[at]).collect();
        app.strategy.waves(&targets)?;
        for target in targets {
            let recipe = app.definition.recipe(target, &given, &renderer)?;
            // A mutated path may lead to any folder of this machine.
            if matches!(&recipe.source, Source::Manifests(it) if it.ends_with("plain")) {
                renderer.render(&recipe, &Facts::default())?;
            }
        }
    }
    Ok(())
}

fn survives(checkout: &Checkout, file: &str, valid: &str) {
    let attempt = |text: &str| {
        std::fs::write(checkout.0.path().join(file), text).unwrap();
        follow(checkout)
    };
    attempt(valid).unwrap();
    mutate(&[valid], |text| {
        if let Err(error) = attempt(text) {
            assert!(error.problems().iter().all(|it| !it.message.is_empty()));
        }
    });
}

#[test]
fn any_regatta_yaml_is_read_or_refused() {
    survives(&Checkout::of(""), "regatta.yaml", PROJECT);
}

#[test]
fn any_fleet_yaml_is_read_or_refused() {
    let files = [
        ("regatta.yaml", TARGETS),
        ("web/map.yaml", MAP),
        ("web/overlays/none/a.yaml", ""),
    ];
    survives(&Checkout::empty().with(&files), "web/fleet.yaml", BUNDLE);
}

#[test]
fn any_manifest_is_read_or_refused() {
    let manifest = "apiVersion: v1
kind: Secret
metadata: {name: a, namespace: b, annotations: {helm.sh/hook-weight: '1'}}
data: {a: aGk=}
stringData: {url: '${{ values.url }} ${{ objects.ConfigMap.web.data.a }}'}
";
    let project = "name: a\napps: {web: {path: plain, expressions: true, values: {url: u}}}";
    survives(&Checkout::of(project), "plain/more.yaml", manifest);
}

#[test]
fn any_ignore_file_leaves_a_list_of_files() {
    use crate::tree::{self, Dialect};

    let checkout = Checkout::of("");
    mutate(
        &["# a\n*.md\nchart/**/m[^x]p.y?ml # b\n!/chart/templates/\n./site"],
        |rules| {
            for (name, dialect) in [
                (".helmignore", Dialect::Helm),
                (".fleetignore", Dialect::Fleet),
                (".dockerignore", Dialect::Docker),
            ] {
                std::fs::write(checkout.0.path().join(name), rules).unwrap();
                tree::files(checkout.0.path(), dialect).unwrap();
            }
        },
    );
}
