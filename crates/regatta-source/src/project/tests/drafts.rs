//! The first file that `regatta init` writes.

use super::*;

/// The draft, and the project that it reads as.
fn drafted(files: &[(&str, &str)], surroundings: &Surroundings) -> (String, Project) {
    let checkout = Checkout::empty().with(files);
    let text = draft(checkout.0.path(), surroundings).unwrap();
    let project = checkout
        .with(&[("regatta.yaml", &text)])
        .read_in(&contexts());
    let project = project.unwrap_or_else(|error| panic!("{error}\n{text}"));
    (text, project)
}

#[test]
fn each_source_becomes_an_app_and_only_the_current_context_a_target() {
    let more = [
        ("plain/more/map.yaml", MAP),
        ("chart/charts/sub/Chart.yaml", ""),
        ("node_modules/x/map.yaml", MAP),
        ("My App/k8s/map.yaml", MAP),
        ("mixed/job.yaml", MAP),
        ("mixed/settings.yaml", "colour: blue"),
    ];
    let (text, project) = drafted(&[&SOURCES[..], &more].concat(), &contexts());
    let name = project.name.as_deref().unwrap();
    let apps: Vec<&str> = project.apps.iter().map(|it| &*it.name).collect();
    assert!(name.starts_with("shop-"), "{name}");
    assert_eq!(apps, ["job", "my-app", "plain", name, "site"]);
    assert_eq!(targets_of(&project, "plain"), ["staging"]);
    assert_eq!(targets_of(&project, "site"), ["docker"]);
    assert!(text.contains("\n  # store-1: {context: store-1"), "{text}");
}

#[test]
fn overlays_of_one_base_are_one_app() {
    let overlay = "resources: [../../base]\ncomponents: [../../debug]";
    let (text, project) = drafted(
        &[
            ("web/base/kustomization.yaml", "resources: [parts/map.yaml]"),
            ("web/base/parts/map.yaml", MAP),
            ("web/debug/kustomization.yaml", "kind: Component"),
            ("web/overlays/prod/kustomization.yaml", overlay),
            ("web/overlays/staging/kustomization.yaml", overlay),
        ],
        &contexts(),
    );
    assert_eq!(project.apps.len(), 1, "{text}");
    assert!(
        text.contains("  web:\n    path: ./web/overlays/staging"),
        "{text}"
    );
    assert!(
        text.contains("#   - {where: env=prod, path: ./web/overlays/prod}"),
        "{text}"
    );
}

#[test]
fn any_name_of_a_context_stays_text() {
    for name in ["arn:aws:eks:eu-west-1:1:cluster/a", "no", "a\"}\napps: {"] {
        let surroundings = Surroundings::Contexts {
            names: vec![name.to_owned(), format!("{name}\nother")],
            current: Some(name.to_owned()),
        };
        let (_, project) = drafted(&[], &surroundings);
        assert_eq!(
            (project.targets.len(), &*project.targets[0].name),
            (1, name)
        );
    }
}

#[test]
fn a_fleet_tree_gets_targets_and_no_apps() {
    let checkout = Checkout::empty().with(&[("web/fleet.yaml", ""), ("web/map.yaml", MAP)]);
    let text = draft(checkout.0.path(), &contexts()).unwrap();
    assert!(
        text.contains("\ntargets:") && !text.contains("\napps:"),
        "{text}"
    );
}

#[test]
fn an_existing_file_is_not_drafted_again() {
    let checkout = Checkout::empty().with(&[("Regatta.yml", "")]);
    let refused = problems(draft(checkout.0.path(), &contexts()));
    assert_start(&refused, &["0: this file is there already"]);
}
