//! Paths, variables and hosts in `regatta.yaml` and `fleet.yaml`, and plain manifests.

use crate::{ALLOWED, CHART, LEADS_OUT, ONE_APP, WITHHELD, bounds, map, refused, rendered};

fn project(top: &str, app: &str) -> String {
    format!("name: acme\ntargets: {{one: {{context: one}}}}\n{top}\napps:\n  web: {{{app}}}")
}

fn with_secret(store: &str) -> [(&'static str, String); 2] {
    let top = format!("secrets: {{key: {{{store}}}}}");
    [
        (
            "regatta.yaml",
            project(&top, "path: web, expressions: true"),
        ),
        ("web/map.yaml", map("${{ secrets.key }}")),
    ]
}

fn borrowed<'a>(files: &'a [(&'a str, String)]) -> Vec<(&'a str, &'a str)> {
    files.iter().map(|(name, text)| (*name, &**text)).collect()
}

#[test]
fn no_key_of_an_app_leads_out() {
    for app in [
        "path: OUT/manifests",
        "path: ../../outside/manifests",
        "path: OUT/no-such-folder",
        "path: ..",
        "path: link/manifests",
        "path: link/../outside/manifests",
        "path: OUT/chart",
        "path: OUT/base",
        r#"path: "${{ '../..' + '/outside/manifests' }}""#,
        "path: web, overrides: [{where: name=one, path: OUT/chart}]",
        "path: web, valuesFiles: [OUT/values.yaml]",
        "path: web, patches: [{path: OUT/manifests/map.yaml}]",
    ] {
        let files = [
            ("regatta.yaml", &*project("", app)),
            ("web/Chart.yaml", CHART),
            ("link", "-> OUT"),
        ];
        refused(&files, LEADS_OUT);
    }
}

#[test]
fn the_project_file_is_no_link_to_the_outside() {
    refused(
        &[
            ("regatta.yaml", "-> OUT/values.yaml"),
            ("fleet.yaml", "-> OUT/token"),
        ],
        LEADS_OUT,
    );
}

#[test]
fn links_among_manifests_work_as_long_as_they_stay_inside() {
    let inside = [
        ("regatta.yaml", ONE_APP),
        ("common/map.yaml", &map("shared")),
        ("web/common", "-> ../common"),
        ("web/README.md", "-> OUT/token"),
    ];
    assert!(rendered(&inside).contains("shared"));
    for link in [
        ("web/map.yaml", "-> OUT/manifests/map.yaml"),
        ("web/more", "-> ../../../outside/manifests"),
        ("web/gone", "-> OUT/no-such-folder"),
    ] {
        refused(&[inside[0], link], LEADS_OUT);
    }
    refused(&[inside[0], ("web", "-> web")], "form a loop");
}

#[test]
fn a_submodule_among_manifests_is_no_empty_folder() {
    let link = format!("-> {}", bounds::UNFETCHED);
    let files = [("regatta.yaml", ONE_APP), ("web/vendor", &link)];
    refused(&files, "does not fetch");
}

#[test]
fn a_secret_comes_only_from_the_checkout_or_an_allowed_variable() {
    let allowed = with_secret(&format!("env: {}", ALLOWED.0));
    assert!(rendered(&borrowed(&allowed)).contains(ALLOWED.1));
    for (store, reason) in [
        (&*format!("env: {}", WITHHELD.0), "--allow-env"),
        ("env: REGATTA_TOKEN", "is the server's own"),
        ("file: OUT/token", LEADS_OUT),
        ("file: ../../outside/token", LEADS_OUT),
    ] {
        refused(&borrowed(&with_secret(store)), reason);
    }
}

#[test]
fn a_host_that_asks_for_no_login_has_to_be_named_by_the_operator() {
    let with_host = |host| ONE_APP.replace("context: one", &format!("hosts: ['{host}']"));
    let compose = ("web/compose.yaml", "services: {web: {image: web}}");
    for host in ["unix://OUT/docker.sock", "box=http://box.example"] {
        let files = [("regatta.yaml", &*with_host(host)), compose];
        refused(&files, "REGATTA_LOCAL_HOSTS");
    }
    let files = [("regatta.yaml", &*with_host("ssh://box.example")), compose];
    assert!(rendered(&files).contains("web"));
}

#[test]
fn no_key_of_a_bundle_leads_out() {
    for (bundle, link) in [
        ("helm: {chart: ../../outside/chart}", None),
        ("helm: {chart: link}", Some(("link", "-> OUT/chart"))),
        (
            "helm: {chart: web, valuesFiles: [../../outside/values.yaml]}",
            None,
        ),
        ("kustomize: {dir: ../../outside/base}", None),
        (
            "yaml: {overlays: [one]}",
            Some(("overlays/one", "-> OUT/manifests")),
        ),
        ("defaultNamespace: web", Some(("more", "-> OUT/manifests"))),
    ] {
        let bundle = format!("name: web\n{bundle}");
        let mut files = vec![("fleet.yaml", &*bundle), ("web/Chart.yaml", CHART)];
        files.extend(link);
        refused(&files, LEADS_OUT);
    }
}

#[test]
fn a_link_to_the_outside_that_no_bundle_needs_does_no_harm() {
    let files = [
        ("web/fleet.yaml", "defaultNamespace: web"),
        ("web/map.yaml", &map("own")),
        ("result", "-> OUT"),
    ];
    assert!(rendered(&files).contains("own"));
}
