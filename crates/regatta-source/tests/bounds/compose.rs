//! What a project can make Compose read, and what is shipped or built from it.

use std::process::Command;

use crate::{ALLOWED, Checkout, LEADS_OUT, WITHHELD, refused, rendered};

const PROJECT: (&str, &str) = (
    "regatta.yaml",
    "{name: acme, targets: {one: {hosts: [ssh://box.example]}}, apps: {web: {path: .}}}",
);

fn service(keys: &str) -> String {
    format!("services:\n  web: {{image: web, {keys}}}\n")
}

#[track_caller]
fn refuses(compose: &str, reason: &str) {
    let files = [
        PROJECT,
        ("compose.yaml", compose),
        ("link", "-> OUT"),
        ("site/token", "-> OUT/token"),
        ("plain/compose.yaml", "services: {db: {image: db}}"),
        ("linked/compose.yaml", "services: {db: {image: db}}"),
        ("linked/.env", "-> OUT/vars.env"),
        (
            "relay/compose.yaml",
            "services: {db: {image: db, env_file: ../../../outside/vars.env}}",
        ),
    ];
    refused(&files, reason);
}

#[test]
fn files_elsewhere_in_the_checkout_work() {
    let compose = "include: [../db/compose.yaml]\nservices:\n  web:\n    \
        extends: {file: ../common/base/web.yaml, service: base}\n    volumes: ['${PWD}/site:/site:ro']";
    let objects = rendered(&[
        (PROJECT.0, &PROJECT.1.replace("path: .", "path: web")),
        ("web/compose.yaml", compose),
        ("web/site/index.html", "-> ../../vars.env"),
        ("vars.env", "WORD=shared"),
        (
            "common/base/web.yaml",
            "services: {base: {image: web, env_file: ../../vars.env}}",
        ),
        ("db/compose.yaml", "services: {db: {image: 'db:$TAG'}}"),
        ("db/.env", "TAG=7"),
    ]);
    for expected in ["shared", "db:7", "/site/index.html"] {
        assert!(objects.contains(expected), "{objects}");
    }
}

#[test]
fn an_include_does_not_lead_out() {
    for include in [
        "OUT/compose.yaml",
        "link/compose.yaml",
        "relay/compose.yaml",
        "linked/compose.yaml",
        "{path: [plain/compose.yaml, ../../outside/compose.yaml]}",
        "{path: plain/compose.yaml, env_file: OUT/vars.env}",
        "{path: plain/compose.yaml, project_directory: OUT}",
    ] {
        refuses(&format!("include: [{include}]\n{}", service("")), LEADS_OUT);
    }
}

#[test]
fn no_key_of_a_service_leads_out() {
    for keys in [
        "extends: {file: OUT/compose.yaml, service: db}",
        "extends: {file: relay/compose.yaml, service: db}",
        "env_file: OUT/vars.env",
        "env_file: [{path: link/vars.env, required: false}]",
        "env_file: OUT/vars.env, <<: {env_file: own.env}",
        "label_file: [../../outside/vars.env]",
        "volumes: ['../../outside/token:/token']",
        "volumes: ['./link:/all:ro']",
        "volumes: ['./site:/site:ro']",
        "build: ../../outside",
        "build: {context: plain, dockerfile: OUT/token}",
        "build: {context: plain, additional_contexts: {more: OUT}}",
        "x-caddy: link/token",
    ] {
        refuses(&service(keys), LEADS_OUT);
    }
}

#[test]
fn a_config_or_a_secret_does_not_lead_out() {
    for section in ["configs", "secrets"] {
        let used = service(&format!("{section}: [key]"));
        let from = |source: &str| format!("{used}{section}: {{key: {{{source}}}}}");
        refuses(&from("file: OUT/token"), LEADS_OUT);
        refuses(&from("file: site/token"), LEADS_OUT);
        refuses(&from("environment: PATH"), "is needed for a secret");
    }
}

#[test]
fn a_path_that_only_compose_could_work_out_is_refused() {
    for path in ["${UNSET:-OUT}/vars.env", "~/vars.env"] {
        refuses(&service(&format!("env_file: '{path}'")), "cannot tell");
    }
    refuses("include: ['oci://registry.example/web']", "cannot tell");
    refuses(
        "services:\n  web:\n    image: web # \u{2028}    env_file: OUT/vars.env",
        "cannot tell",
    );
}

#[test]
fn the_files_of_a_project_do_not_lead_out() {
    let compose = ("compose.yaml", &*service("hostname: 'a$WORD'"));
    for key in ["files: [OUT/compose.yaml]", "envFiles: [OUT/vars.env]"] {
        let project = PROJECT.1.replace("path: .", &format!("path: ., {key}"));
        refused(&[(PROJECT.0, &project), compose], LEADS_OUT);
    }
    for file in [
        (".env", "-> OUT/vars.env"),
        (".env", "COMPOSE_FILE=compose.yaml:OUT/compose.yaml"),
        ("compose.override.yaml", "-> OUT/compose.yaml"),
    ] {
        refused(&[PROJECT, compose, file], LEADS_OUT);
    }
    let settings = (".env", "COMPOSE_ENV_FILES=OUT/vars.env");
    assert!(rendered(&[PROJECT, compose, settings]).contains(r#""hostname":"a""#));
}

#[test]
fn a_project_sees_only_the_allowed_variables() {
    let (allowed, withheld) = (ALLOWED.0, WITHHELD.0);
    let keys = format!(
        "environment: [{withheld}, 'ALL=<${allowed}${withheld}$PATH$HOME$DOCKER_HOST$REGATTA_LAB>']"
    );
    let objects = rendered(&[PROJECT, ("compose.yaml", &service(&keys))]);
    assert!(objects.contains(&format!("<{}>", ALLOWED.1)), "{objects}");
    assert!(!objects.contains(WITHHELD.1), "{objects}");
}

#[test]
fn a_value_cannot_steer_compose() {
    for name in ["PATH", "LD_LIBRARY_PATH", "DOCKER_CONFIG", "GCONV_PATH"] {
        let project = (PROJECT.1).replace("path: .", &format!("path: ., values: {{{name}: x}}"));
        let files = [(PROJECT.0, &*project), ("compose.yaml", &service(""))];
        refused(&files, "cannot be a variable");
    }
}

#[test]
fn a_build_gets_no_key_cache_or_secret_from_outside() {
    for (keys, reason) in [
        ("ssh: [default]", "the server's keys"),
        ("cache_from: ['type=local,src=OUT']", "kind of cache"),
        (
            "additional_contexts: {more: 'oci-layout://OUT'}",
            "kind of context",
        ),
        ("secrets: [key]", LEADS_OUT),
    ] {
        let compose = service(&format!("build: {{context: image, {keys}}}"));
        let compose = format!("{compose}secrets: {{key: {{file: image/key}}}}");
        let checkout = Checkout::with(&[
            PROJECT,
            ("compose.yaml", &compose),
            ("image/Dockerfile", "FROM scratch"),
            ("image/key", "-> OUT/token"),
        ]);
        let built = checkout.composed().and_then(|it| it.build(false, &[]));
        assert!(built.unwrap_err().to_string().contains(reason), "{keys}");
    }
}

mod docker {
    use super::*;

    #[test]
    fn a_build_sees_only_the_allowed_variables() {
        const IMAGE: &str = "regatta-bounds-test";
        std::env::var("REGATTA_LAB").expect("this needs a Docker host of the lab");
        let arguments = format!("[{}, HOME, 'WORD=$WORD$HOME$$HOME']", ALLOWED.0);
        let compose = format!(
            "services: {{web: {{image: {IMAGE}, build: {{context: ., args: {arguments}}}}}}}"
        );
        let recipe = format!(
            "FROM scratch\nARG {0}\nARG HOME\nARG WORD\nLABEL seen=\"${0}|$HOME|$WORD\"",
            ALLOWED.0
        );
        let checkout = Checkout::with(&[
            PROJECT,
            ("compose.yaml", &compose),
            (".env", "WORD=own"),
            ("Dockerfile", &recipe),
            ("localtime", "-> OUT/token"),
        ]);
        checkout.composed().unwrap().build(false, &[]).unwrap();

        let docker = |words: &[&str]| Command::new("docker").args(words).output().unwrap().stdout;
        let seen = docker(&["inspect", "--format={{.Config.Labels.seen}}", IMAGE]);
        docker(&["image", "rm", IMAGE]);
        assert_eq!(
            String::from_utf8_lossy(&seen).trim(),
            format!("{}||own$HOME", ALLOWED.1)
        );
    }
}
