//! What a kustomization can make Kustomize read.

use crate::{CHART, Checkout, LEADS_OUT, ONE_APP, WITHHELD, map, refused, rendered};

fn with(kustomization: &str) -> [(&str, &str); 6] {
    [
        ("regatta.yaml", ONE_APP),
        ("web/kustomization.yaml", kustomization),
        ("web/link", "-> OUT/base"),
        ("web/token", "-> OUT/token"),
        ("web/deep", "-> a/b/c/d"),
        (
            "relay/kustomization.yml",
            "resources: [../../../outside/base]",
        ),
    ]
}

#[test]
fn a_base_elsewhere_in_the_checkout_works() {
    let files = [
        ("regatta.yaml", ONE_APP),
        ("web/kustomization.yaml", "resources: [../alias]"),
        ("alias", "-> base"),
        ("base/kustomization.yaml", "resources: [map.yaml]"),
        ("base/map.yaml", &map("shared")),
    ];
    assert!(rendered(&files).contains("shared"));
}

#[test]
fn no_list_of_a_kustomization_leads_out() {
    for key in [
        "resources",
        "bases",
        "components",
        "generators",
        "transformers",
        "Resources",
    ] {
        refused(&with(&format!("{key}: [../../../outside/base]")), LEADS_OUT);
    }
    for entry in [
        "OUT/base",
        "link",
        "../relay",
        "deep/../../../../outside/base",
    ] {
        refused(&with(&format!("resources: [{entry}]")), LEADS_OUT);
    }
}

#[test]
fn a_file_outside_is_refused_by_kustomize_itself() {
    for kustomization in [
        "configMapGenerator: [{name: web, files: [OUT/token]}]",
        "configMapGenerator: [{name: web, files: [token]}]",
        "secretGenerator: [{name: web, envs: [../../../outside/vars.env]}]",
        "patches: [{path: OUT/manifests/map.yaml}]",
        "generators:\n- |\n  apiVersion: builtin\n  kind: ConfigMapGenerator\n  \
         metadata: {name: web}\n  files: [OUT/token]",
    ] {
        refused(&with(kustomization), "is not in or below");
    }
}

#[test]
fn a_base_is_no_repository_on_this_machine() {
    for address in ["file://OUT//base", "git::FILE://OUT"] {
        refused(&with(&format!("resources: ['{address}']")), "own machine");
    }
}

#[test]
fn a_generator_finds_no_variable() {
    let names = format!("{}\nPATH\n", WITHHELD.0);
    let generator = with("configMapGenerator: [{name: web, envs: [names]}]");
    let objects = rendered(&[&generator[..], &[("web/names", &names)]].concat());
    let empty = format!(r#"{{"{}":"","PATH":""}}"#, WITHHELD.0);
    assert!(objects.contains(&empty), "{objects}");
}

#[test]
fn a_kustomization_over_a_chart_stays_inside_its_copy() {
    let template = map("own");
    let over = |kustomization| {
        [
            ("fleet.yaml", "{name: web, helm: {chart: web}}"),
            ("web/Chart.yaml", CHART),
            ("web/templates/map.yaml", &template),
            ("kustomization.yaml", kustomization),
        ]
    };
    let prefixed = Checkout::with(&over("namePrefix: my-")).render();
    assert!(prefixed.unwrap().contains("my-web"));
    refused(&over("resources: [../../outside/base]"), LEADS_OUT);
}
