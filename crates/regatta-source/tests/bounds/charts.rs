//! What a chart can make Helm read.

use crate::{CHART, LEADS_OUT, ONE_APP, map, refused, rendered};

const PROJECT: (&str, &str) = ("regatta.yaml", ONE_APP);

fn depending_on(repository: &str) -> String {
    let dependency = format!("{{name: web, version: 1.0.0, repository: '{repository}'}}");
    format!("{{apiVersion: v2, name: top, version: 1.0.0, dependencies: [{dependency}]}}")
}

#[test]
fn links_in_a_chart_work_as_long_as_they_stay_inside() {
    let template = format!("---\n{}", map(r#"{{ .Files.Get "word" }}"#));
    let chart = [
        PROJECT,
        ("web/Chart.yaml", CHART),
        ("web/templates/map.yaml", &template),
        ("word", "shared"),
    ];
    let with = |link| [&chart[..], &[link]].concat();
    assert!(rendered(&with(("web/word", "-> ../word"))).contains("shared"));
    refused(&with(("web/word", "-> OUT/token")), LEADS_OUT);
    refused(&with(("web/charts/db", "-> OUT/chart")), LEADS_OUT);
    refused(&with(("web/.helmignore", "-> OUT/token")), LEADS_OUT);
}

#[test]
fn a_local_dependency_has_to_be_in_the_checkout() {
    let files = [
        PROJECT,
        ("web/Chart.yaml", &depending_on("file://../lib")),
        ("lib/Chart.yaml", CHART),
        ("lib/templates/map.yaml", &map("shared")),
    ];
    assert!(rendered(&files).contains("shared"));
    for repository in ["file://OUT/chart", "file://../../../outside/chart"] {
        refused(
            &[PROJECT, ("web/Chart.yaml", &depending_on(repository))],
            LEADS_OUT,
        );
    }
}

#[test]
fn a_repository_of_charts_is_not_on_this_machine() {
    let app = "helm: {chart: web, repo: 'file://OUT', version: 1.0.0}";
    let project = ONE_APP.replace("path: web", app);
    refused(&[("regatta.yaml", &project)], "only from https://");
    let chart = depending_on("git+file://OUT");
    refused(&[PROJECT, ("web/Chart.yaml", &chart)], "only from https://");
}

#[test]
fn a_schema_counts_unless_it_refers_to_another_file() {
    let template = map("own");
    let with = |schema| {
        [
            PROJECT,
            ("web/Chart.yaml", CHART),
            ("web/values.yaml", "word: own"),
            ("web/templates/map.yaml", &template),
            ("web/values.schema.json", schema),
        ]
    };
    let own =
        r##"{"properties": {"word": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "number"}}}"##;
    refused(&with(own), "Helm says");
    let other = r#"{"properties": {"word": {"$ref": "file://OUT/schema.json"}}}"#;
    assert!(rendered(&with(other)).contains("own"));
}
