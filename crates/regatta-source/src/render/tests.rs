//! These run the real Helm, Kustomize and Compose.

use std::path::Path;

use super::*;
use crate::program::Scratch;
use crate::recipe::{Location, ValuesFrom};
use crate::tree::planted;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
const CHART: (&str, &str) = (
    "app/Chart.yaml",
    "{apiVersion: v2, name: a, version: 1.0.0}",
);

fn recipe(folder: &Scratch) -> Recipe {
    let location = Location {
        release_name: "a".to_owned(),
        namespace: None,
    };
    Recipe::new(
        Source::detect(&folder.path().join("app")).unwrap(),
        location,
    )
}

fn on(context: &str) -> Facts {
    Facts {
        cluster: Some(ClusterAccess {
            kubeconfig: None,
            context: Some(context.to_owned()),
        }),
        ..Facts::default()
    }
}

fn is_shared(recipe: &Recipe, first: &Facts, second: &Facts) -> bool {
    let renderer = Renderer::default();
    let [first, second] = [first, second].map(|facts| renderer.render(recipe, facts).unwrap());
    Arc::ptr_eq(&first, &second)
}

/// Holds that a second checkout of `files` has another digest exactly when one of `counted` is in it.
#[track_caller]
fn digest_follows(files: &[(&str, &str)], counted: &[(&str, &str)], others: &[(&str, &str)]) {
    let digest = |more: &[(&str, &str)]| {
        let folder = planted(&[files, more].concat());
        Renderer::default().digest(&recipe(&folder).source).unwrap()
    };
    let first = digest(&[]);
    assert_eq!(digest(others), first);
    for file in counted {
        assert_ne!(digest(&[*file]), first, "{}", file.0);
    }
}

#[test]
fn clusters_share_a_render_unless_the_chart_or_a_value_draws_on_chance() {
    let template = format!("{MAP}\n# {{{{ tpl .Values.note . }}}}");
    let folder = planted(&[CHART, ("app/templates/a.yaml", &template)]);
    let mut recipe = recipe(&folder);
    recipe.values.insert("note".to_owned(), "plain".into());
    assert!(is_shared(&recipe, &on("east"), &on("west")));

    recipe.values["note"] = "{{ uuidv4 }}".into();
    assert!(is_shared(&recipe, &on("east"), &on("east")));
    assert!(!is_shared(&recipe, &on("east"), &on("west")));
    assert!(!is_shared(&recipe, &Facts::default(), &Facts::default()));
}

#[test]
fn what_a_cluster_gives_is_kept_apart_from_what_the_source_gives() {
    let (folder, renderer) = (planted(&[CHART]), Renderer::default());
    let digests = |edit: fn(&mut Facts)| {
        let mut facts = Facts::default();
        edit(&mut facts);
        let render = renderer
            .chart(&recipe(&folder), &facts)
            .unwrap()
            .unwrap()
            .render;
        (render.inputs, render.facts)
    };
    let first = digests(|_| ());
    let changes = |edit| (digests(edit).0 != first.0, digests(edit).1 != first.1);
    assert_eq!(changes(|it| it.is_upgrade = true), (false, false));
    assert_eq!(changes(|it| it.namespace = "b".to_owned()), (true, false));
    assert_eq!(
        changes(|it| it.kube_version = Some("1.30.0".to_owned())),
        (false, true)
    );
}

#[test]
fn a_value_from_a_secret_on_the_cluster_is_hidden_in_errors() {
    let folder = planted(&[CHART, ("app/templates/a.yaml", "{{ fail .Values.db.key }}")]);
    let mut recipe = recipe(&folder);
    recipe.values_from.push(ValuesFrom {
        is_secret: true,
        namespace: None,
        name: "db".to_owned(),
        key: "values.yaml".to_owned(),
    });
    let facts = Facts {
        cluster_values: vec![values::parse("", b"db: {key: correct-horse}").unwrap()],
        ..Facts::default()
    };
    let error = Renderer::default().render(&recipe, &facts).unwrap_err();
    assert!(error.to_string().ends_with("(hidden)"), "{error}");
}

#[test]
fn a_release_name_is_never_taken_for_a_flag() {
    let folder = planted(&[CHART]);
    let mut recipe = recipe(&folder);
    recipe.location.release_name = "--help".to_owned();
    let error = Renderer::default().render(&recipe, &Facts::default());
    assert!(error.unwrap_err().to_string().contains("release name"));
}

#[test]
fn a_chart_counts_without_what_helm_ignores() {
    digest_follows(
        &[CHART, ("app/.helmignore", "*.bak")],
        &[("app/files/motd", "ahoy")],
        &[
            ("app/templates/a.bak", "old"),
            ("app/regatta.yaml", "apps: {}"),
        ],
    );
}

#[test]
fn a_kustomization_counts_with_its_bases() {
    digest_follows(
        &[
            ("app/kustomization.yaml", "resources: [../base]"),
            ("base/kustomization.yaml", "resources: [a.yaml]"),
            ("base/a.yaml", MAP),
        ],
        &[("base/a.yaml", &MAP.replace("name: a", "name: b"))],
        &[("app/notes.yaml", "unlisted")],
    );
}

#[test]
fn a_compose_project_counts_with_what_it_ships_and_builds() {
    let compose = "services: {web: {build: web, env_file: web.env, volumes: ['./site:/site:ro', './data:/data']}}";
    digest_follows(
        &[
            ("app/compose.yaml", compose),
            ("app/web.env", "A=1"),
            ("app/web/Dockerfile", "FROM scratch"),
            ("app/web/.dockerignore", "target"),
            ("app/site/index.html", "old"),
        ],
        &[
            ("app/web.env", "A=2"),
            ("app/web/main.c", ""),
            ("app/site/index.html", "new"),
        ],
        &[
            ("app/data/db", ""),
            ("app/web/target/main", ""),
            ("app/README.md", ""),
        ],
    );
}

#[test]
fn a_path_that_is_not_there_is_named() {
    let error = Source::detect(Path::new("no/such")).unwrap_err();
    assert!(error.to_string().starts_with("no/such: cannot read it"));
}
