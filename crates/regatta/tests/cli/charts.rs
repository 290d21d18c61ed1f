//! Helm charts as a source: from a folder, an archive, a repository and a registry.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::scene::{Ran, Scene, lab, run};

const SETTINGS: &str = r"
apiVersion: v1
kind: ConfigMap
metadata: {name: '{{ .Release.Name }}'}
data:
  values: {{ toJson .Values | quote }}
  namespace: {{ .Release.Namespace }}
";
const PASSWORD: &str = r"
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: '{{ randAlphaNum 24 }}'}
";
const DEFINITION: &str = r"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: boats.NS.example}
spec:
  group: NS.example
  scope: Namespaced
  names: {kind: Boat, plural: boats}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
";
const BOAT: &str = "{apiVersion: NS.example/v1, kind: Boat, metadata: {name: dinghy}}";

#[derive(Clone, Copy)]
enum Helm {
    Three,
    Four,
}

impl Helm {
    const BOTH: [Self; 2] = [Self::Three, Self::Four];

    fn run(self, mut command: Command) -> Ran {
        if matches!(self, Self::Three) {
            let [first, rest] = ["REGATTA_LAB_HELM3", "PATH"].map(setting);
            command.env("PATH", format!("{first}:{rest}"));
        }
        run(&mut command, "")
    }

    /// Applies the source, and holds that a second plan is empty.
    #[track_caller]
    fn apply(self, scene: &Scene, source: &str) {
        for line in ["apply --yes --no-wait", "plan --exit-code --refresh"] {
            self.run(scene.prepared(&format!("{line} {source}")))
                .succeeds();
        }
    }
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap()
}

/// A chart named `web` in `folder`, with one template.
pub fn chart(scene: &Scene, folder: &str, template: &str) {
    scene.write(
        &format!("{folder}/Chart.yaml"),
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    scene.write(&format!("{folder}/templates/main.yaml"), template);
}

/// A chart whose `ConfigMap`, named after the release, has the values that it got.
pub fn mirror(scene: &Scene, folder: &str) {
    chart(scene, folder, SETTINGS);
}

pub fn values_in(settings: &Value) -> Value {
    serde_json::from_str(settings["data"]["values"].as_str().unwrap()).unwrap()
}

/// `regatta LINE` with only these programs on its `PATH`.
pub fn with_only(scene: &Scene, programs: &[&str], line: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for program in programs {
        let path = setting("PATH");
        let mut places = std::env::split_paths(&path).map(|it| it.join(program));
        symlink(
            places.find(|it| it.exists()).unwrap(),
            folder.path().join(program),
        )
        .unwrap();
    }
    run(scene.prepared(line).env("PATH", folder.path()), "")
}

fn helm(scene: &Scene, line: &str) {
    run(&mut scene.command("helm", line), "").succeeds();
}

/// Puts the chart in `web` into a repository of the lab's, and gives that one's address.
fn publish(scene: &Scene) -> String {
    let folder: PathBuf = lab().join("charts").join(&scene.namespace);
    helm(
        scene,
        &format!("package web --destination {}", folder.display()),
    );
    helm(scene, &format!("repo index {}", folder.display()));
    format!("{}/{}", setting("REGATTA_LAB_CHARTS"), scene.namespace)
}

fn project(scene: &Scene, contexts: &str, app: &str) {
    let targets = format!("targets: {{lab: {{contexts: '{contexts}'}}}}");
    scene.write(
        "regatta.yaml",
        &format!("name: NS\n{targets}\napps: {{shop: {{namespace: NS, {app}}}}}"),
    );
}

fn apply_project(scene: &Scene, helm: Helm) {
    for line in ["apply --yes", "plan --exit-code"] {
        helm.run(scene.bare(line)).succeeds();
    }
}

#[test]
fn values_keep_their_types_and_set_is_laid_over_them() {
    for helm in Helm::BOTH {
        let scene = Scene::new();
        mirror(&scene, "app");
        scene.write("app/values.yaml", "{kept: 1, removed: 1, tag: old}");
        scene.write(
            "mine.yaml",
            r#"{a: "on", b: "1e3", c: "0123", d: 9007199254740991, e: "\x85é\x7f", removed: null, tag: mine}"#,
        );
        helm.apply(&scene, "app --values mine.yaml --set tag=new");

        let settings = scene.live("configmap/shop");
        assert_eq!(settings["data"]["namespace"], scene.namespace);
        let expected = json!({
            "a": "on", "b": "1e3", "c": "0123", "d": 9_007_199_254_740_991_u64,
            "e": "\u{85}é\u{7f}", "kept": 1, "tag": "new",
        });
        assert_eq!(values_in(&settings), expected);
    }
}

#[test]
fn a_chart_sees_the_cluster_and_its_own_definitions_and_loses_its_tests() {
    for helm in Helm::BOTH {
        let scene = Scene::new();
        let if_served = r#"{{ if and (.Capabilities.APIVersions.Has "NS.example/v1/Boat") (eq .Capabilities.KubeVersion.Minor "34") }}"#;
        chart(
            &scene,
            "app",
            &format!("{if_served}\n{BOAT}\n{{{{ end }}}}"),
        );
        scene.write("app/crds/boat.yaml", DEFINITION);
        scene.write(
            "app/templates/test.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: probe, annotations: {helm.sh/hook: test}}}",
        );
        helm.apply(&scene, "app/Chart.yaml");
        assert!(scene.live("boats.NS.example/dinghy").is_object());
        assert!(scene.live("configmap/probe").is_null());
    }
}

#[test]
fn a_chart_that_prefers_an_api_which_the_cluster_has_dropped_gets_the_new_one() {
    let budget = r#"
apiVersion: policy/v1{{ if .Capabilities.APIVersions.Has "policy/v1beta1" }}beta1{{ end }}
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 1}
"#;
    let looking = r#"{{ $_ := lookup "v1" "ConfigMap" .Release.Namespace "seed" }}"#;
    for helm in Helm::BOTH {
        let scene = Scene::on("c2");
        for start in ["", looking] {
            chart(&scene, "app", &format!("{start}{budget}"));
            helm.apply(&scene, "app");
        }
        assert!(scene.live("poddisruptionbudget/web").is_object());
    }
}

#[test]
fn a_plan_says_that_a_chart_is_not_told_its_revision() {
    let scene = Scene::new();
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: 'a{{ $.Release.Revision }}'}}";
    chart(&scene, "app", map);
    (scene.regatta("plan app").succeeds()).says("`.Release.Revision`, which is always 1");
}

#[test]
fn lookup_in_an_archived_subchart_reads_the_target_even_beside_a_new_kind() {
    for version in Helm::BOTH {
        let scene = Scene::on("c2");
        scene
            .kubectl("create configmap seed --from-literal word=ahoy")
            .succeeds();
        let copy = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data: {{ (lookup "v1" "ConfigMap" .Release.Namespace "seed").data | toJson }}"#;
        chart(&scene, "web", copy);
        helm(&scene, "package web --destination app/charts");
        scene.write(
            "app/Chart.yaml",
            "{apiVersion: v2, name: app, version: 1.0.0}",
        );
        scene.write("app/crds/boat.yaml", DEFINITION);
        scene.write("app/templates/boat.yaml", BOAT);
        version.apply(&scene, "app");
        assert_eq!(scene.live("configmap/copy")["data"]["word"], "ahoy");
    }
}

#[test]
fn each_cluster_gets_a_password_of_its_own_and_keeps_it() {
    let mut scene = Scene::new();
    chart(&scene, "web", PASSWORD);
    scene.write(
        "regatta.yaml",
        "name: NS\ntargets: {a: {context: c1}, b: {context: c2}}\napps: {shop: {namespace: NS, path: web}}",
    );
    apply_project(&scene, Helm::Four);
    let first = scene.live("secret/login")["data"].take();
    scene.context = "c2";
    assert_ne!(scene.live("secret/login")["data"], first);
}

#[test]
fn a_saved_plan_beside_the_chart_does_not_change_the_chart() {
    let scene = Scene::new();
    chart(&scene, "app", PASSWORD);
    Helm::Four.apply(&scene, "app");
    scene.regatta("plan app --out app/plan.json").succeeds();
    scene.write("app/.git/HEAD", "moved");
    scene.has_nothing_to_do("");
}

#[test]
fn an_archive_is_a_source() {
    let scene = Scene::new();
    mirror(&scene, "web");
    helm(&scene, "package web");
    Helm::Four.apply(&scene, "web-1.0.0.tgz");
    assert!(scene.live("configmap/shop").is_object());
}

#[test]
fn charts_come_from_a_repository_and_from_a_registry() {
    for version in Helm::BOTH {
        let scene = Scene::new();
        mirror(&scene, "web");
        let (repo, registry) = (publish(&scene), setting("REGATTA_LAB_REGISTRY"));
        helm(&scene, "package web");
        helm(
            &scene,
            &format!("push web-1.0.0.tgz oci://{registry}/NS --plain-http"),
        );
        let sources = [
            format!("chart: web, repo: '{repo}', version: 1.0.0"),
            format!("chart: 'oci://{registry}/NS/web', version: 1.0.0"),
            format!("chart: web, repo: 'oci://{registry}/NS'"),
            format!("chart: '{repo}/web-1.0.0.tgz'"),
        ];
        for (at, source) in sources.iter().enumerate() {
            project(
                &scene,
                "c1",
                &format!("helm: {{{source}}}, values: {{at: {at}}}"),
            );
            apply_project(&scene, version);
            assert_eq!(values_in(&scene.live("configmap/shop"))["at"], at);
        }
        project(
            &scene,
            "c1",
            &format!("helm: {{chart: web, repo: '{repo}', version: 9.0.0}}"),
        );
        version
            .run(scene.bare("plan"))
            .exits(1)
            .says("cannot fetch the chart web");
    }
}

#[test]
fn a_repository_that_was_added_to_helm_is_used_by_its_name_and_is_in_no_others_way() {
    let [scene, other] = [(); 2].map(|()| Scene::without_namespace("c1"));
    let [repo, not_added] = [&scene, &other].map(|scene| {
        mirror(scene, "web");
        publish(scene)
    });
    let configured = |version: Helm, mut command: Command| {
        command.env(
            "HELM_REPOSITORY_CONFIG",
            scene.folder().join("repositories.yaml"),
        );
        version.run(command).succeeds()
    };
    configured(
        Helm::Four,
        scene.command("helm", &format!("repo add NS {repo}")),
    );
    for source in [
        format!("chart: web, repo: '{repo}/'"),
        "chart: web, repo: '@NS'".to_owned(),
        format!("chart: '{repo}/web-1.0.0.tgz'"),
        format!("chart: web, repo: '{not_added}'"),
        format!("chart: '{not_added}/web-1.0.0.tgz'"),
    ] {
        project(&scene, "c1", &format!("helm: {{{source}}}"));
        for version in Helm::BOTH {
            configured(version, scene.bare("render --offline")).says("kind: ConfigMap");
        }
    }
}

#[test]
fn missing_dependencies_are_fetched_and_the_folder_stays_as_it_is() {
    let scene = Scene::new();
    mirror(&scene, "web");
    let repo = publish(&scene);
    chart(&scene, "login", PASSWORD);
    scene.write(
        "login/Chart.yaml",
        "{apiVersion: v2, name: login, version: 2.0.0}",
    );
    let dependencies = format!(
        "[{{name: web, version: 1.x, repository: '{repo}'}}, {{name: login, version: 2.0.0, repository: 'file://../login'}}]"
    );
    scene.write(
        "app/Chart.yaml",
        &format!("{{apiVersion: v2, name: app, version: 1.0.0, dependencies: {dependencies}}}"),
    );
    Helm::Four.apply(&scene, "app --set web.size=2");
    assert_eq!(values_in(&scene.live("configmap/shop"))["size"], 2);
    assert!(scene.live("secret/login").is_object());
    assert_eq!(scene.folder().join("app").read_dir().unwrap().count(), 1);
}

#[test]
fn errors_name_the_template_and_hide_secrets() {
    let scene = Scene::new();
    chart(
        &scene,
        "app",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, dta: {}}",
    );
    scene
        .regatta("plan app")
        .exits(1)
        .says("app/templates/main.yaml");

    chart(
        &scene,
        "app",
        r#"{{ fail (print "refused " .Values.key) }}"#,
    );
    scene.write("key", "correct-horse");
    scene.write(
        "regatta.yaml",
        "name: NS\ntargets: {a: {context: c1}}\nsecrets: {key: {file: key}}\n\
         apps: {shop: {path: app, namespace: NS, values: {key: '${{ secrets.key }}'}}}",
    );
    let ran = run(&mut scene.bare("plan"), "").exits(1);
    ran.says("templates/main.yaml:1")
        .says("refused (hidden)")
        .never_says("correct-horse");
}

#[test]
fn without_helm_a_chart_says_how_to_install_it() {
    let scene = Scene::new();
    mirror(&scene, "app");
    with_only(&scene, &[], "plan app")
        .exits(1)
        .says("Helm, which is not installed")
        .says("https://helm.sh");
}
