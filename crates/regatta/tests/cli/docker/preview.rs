//! What a plan for Docker hosts shows, and what it hides.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::site::{Site, socket};

const BEFORE: &str = "\
services:
  web:
    image: lab/web:1
    labels: {team: shop}
    deploy: {labels: {tier: front}}
    x-caddy: |
      http://shop.test {
        header X-Old yes
        reverse_proxy {{upstreams 8080}}
      }
  db: {image: 'lab/web:1', volumes: ['data:/data'], environment: {PASSWORD: first-one}}
  cache: {image: 'lab/web:1', mem_limit: 64m}
  old: {image: 'lab/web:1'}
volumes: {data: }
";
const AFTER: &str = "\
services:
  web:
    image: lab/web:2
    labels: {team: checkout, canary: 'yes'}
    deploy: {replicas: 2, labels: {tier: edge}}
    x-caddy: |
      http://shop.test {
        encode gzip
        reverse_proxy {{upstreams 8080}}
      }
  db: {image: 'lab/web:1', volumes: ['data:/data'], environment: {PASSWORD: second-one}}
  cache: {image: 'lab/web:1', mem_limit: 128m}
  worker: {image: 'lab/web:2', x-machines: box-2, network_mode: none, labels: {queue: mail}}
volumes: {data: }
";

#[test]
fn a_plan_shows_every_changed_attribute_and_each_operation_on_each_host() {
    let mut site = Site::on(&[2, 3]);
    site.urls = vec![
        format!("box-1={}", socket(2)),
        format!("box-2={}", socket(3)),
    ];
    site.apply(BEFORE);
    site.compose(AFTER);
    let plan = site.regatta("plan").succeeds().stdout;
    insta::assert_snapshot!(plan.replace(site.app(), "shop"));
}

#[test]
fn variables_and_files_are_hidden_when_they_come_change_and_go() {
    let plain = "services:\n  web: {image: 'lab/web:1'}\n";
    let with = |word: &str| {
        format!(
            "services:
  web:
    image: lab/web:1
    environment: {{MODE: {word}-mode, URL: 'pg://me:{word}-login@db', API_TOKEN: {word}-token}}
    labels: {{leak: '{word}-token {word}-login'}}
    healthcheck: {{test: 'true ${{CACHE_PASSWORD}}', interval: 200ms}}
    configs: [settings]
    x-pre_deploy: {{command: 'true', environment: {{STEP: {word}-step}}}}
configs:
  settings: {{content: {word}-settings}}
"
        )
    };
    let site = Site::shared();
    site.scene.write(".env", "CACHE_PASSWORD=sesame-cache\n");
    site.apply(plain);
    for project in [with("sesame"), with("sesame2"), plain.to_owned()] {
        site.compose(&project);
        for line in ["plan -o json", "render", "apply --yes"] {
            site.regatta(line)
                .succeeds()
                .never_says("sesame")
                .never_says(&BASE64_STANDARD.encode("sesame"));
        }
        site.regatta("plan --exit-code").succeeds();
    }
}

#[test]
fn a_secret_of_many_lines_is_hidden_whole_in_the_log_of_a_crash() {
    let site = Site::shared();
    let lines = (0..15).map(|number| format!("word {} of the phrase\n", number / 2));
    site.scene.write("key.txt", &lines.collect::<String>());
    site.compose(
        "services:
  web:
    image: lab/web:1
    command: [sh, -c, 'cat /run/secrets/key; echo bad key; exit 1']
    secrets: [key]
secrets: {key: {file: key.txt}}
",
    );
    let ran = site.regatta("apply --yes").exits(1).says("│ bad key");
    ran.says("│ (hidden)").never_says("of the phrase");
}
