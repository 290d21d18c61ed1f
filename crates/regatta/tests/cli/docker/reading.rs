//! A Compose file means what it means to Compose, and what cannot be honoured is refused.

use super::site::Site;
use crate::scene::{Ran, run};

const WEB: &str = "services:\n  web: {image: 'lab/web:1'}\n";

impl Site {
    /// Plans a project that has to be refused.
    #[track_caller]
    pub fn refuses(&self, project: &str) -> Ran {
        self.compose(project);
        self.regatta("plan").exits(1)
    }

    /// What a command prints inside a container on the first host.
    #[track_caller]
    pub fn output_in(&self, container: &str, line: &str) -> String {
        self.docker(&format!("exec {container} {line}"))
            .succeeds()
            .stdout
    }
}

#[test]
fn every_unsupported_key_is_refused_with_its_file_and_line() {
    let project = "\
services:
  web:
    image: lab/web:1
    post_start: [{command: 'true'}]
    deploy:
      update_config:
        delay: 1s
    healthcheck: {test: 'true', start_interval: 1s}
    pull_policy: daily
networks:
  default:
    enable_ipv4: false
";
    Site::shared()
        .refuses(project)
        .says("compose.yaml:4: Service web: `post_start` is not supported")
        .says("compose.yaml:7: Service web: `deploy.update_config.delay` is not supported")
        .says("compose.yaml:8: Service web: `healthcheck.start_interval` needs Docker 25")
        .says("compose.yaml:9: Service web: `pull_policy` has a value that is not supported")
        .says("compose.yaml:12: Network ")
        .says("`enable_ipv4` is not supported");
}

#[test]
fn a_project_is_never_named_after_its_folder() {
    let site = Site::shared();
    let plan = || run(&mut site.scene.bare("plan shop"), "");
    site.scene.write("shop/compose.yaml", WEB);
    plan().exits(2).says("--app");

    site.scene.write(
        "shop/.env",
        "COMPOSE_PROJECT_NAME=\nCOMPOSE_PROJECT_NAME_OLD=a\n",
    );
    plan().exits(2).says("--app");

    site.scene
        .write("shop/compose.yaml", &format!("name: shop${{STAGE}}\n{WEB}"));
    plan().exits(2).says("--app");
}

#[test]
fn the_flag_names_a_project_before_the_variable_and_the_variable_before_the_file() {
    let site = Site::shared();
    let plan = |flags: &str| run(&mut site.scene.bare(&format!("plan {flags}")), "").succeeds();
    site.compose(&format!("name: NS-file\n{WEB}"));
    plan("").says("-file-web-1");

    site.scene
        .write(".env", "COMPOSE_PROJECT_NAME=NS-variable\n");
    plan("").says("-variable-web-1");
    plan("--app NS-flag").says("-flag-web-1");
}

#[test]
fn the_files_of_a_project_in_another_folder_are_found() {
    let site = Site::shared();
    site.scene
        .write("shop/.env", "COMPOSE_FILE=base.yaml:live.yaml\n");
    site.scene.write("shop/base.yaml", WEB);
    site.scene.write(
        "shop/live.yaml",
        "services:\n  web: {env_file: web.env, label_file: web.labels}\n",
    );
    site.scene.write("shop/web.env", "A=1\n");
    site.scene.write("shop/web.labels", "team=checkout\n");
    site.regatta("plan shop").succeeds().says("checkout");
}

#[test]
fn the_usual_files_never_stand_in_for_a_list_with_a_mistake() {
    let site = Site::shared();
    for list in ["compose.yaml:live.yml", "live.yml"] {
        site.scene.write(".env", &format!("COMPOSE_FILE={list}\n"));
        site.refuses(WEB).says("live.yml");
    }
    site.scene.write("live.yml", "services: {web: {user: me}}");
    let settings = "COMPOSE_PATH_SEPARATOR=,\nCOMPOSE_FILE=compose.yaml,live.yml\n";
    site.scene.write(".env", settings);
    site.regatta("render").succeeds().says("user: me");
}

#[test]
fn a_file_from_windows_keeps_its_dollars_and_its_lines() {
    let project = "\u{feff}\
services:
  web:
    image: lab/web:1
    environment: {PRICE: $$5 $$$$, FROM_ENV: '${WORD}'}
    configs: [script]
configs:
  script:
    content: |
      echo $$HOME
      done
";
    let site = Site::shared();
    site.scene.write(".env", "\u{feff}WORD='a$b'\r\n");
    site.apply(&project.replace('\n', "\r\n"));
    assert_eq!(
        site.output_in("NS-web-1", "cat /script"),
        "echo $HOME\ndone\n"
    );
    let variables = site.output_in("NS-web-1", "env");
    assert!(variables.contains("PRICE=$5 $$\n"), "{variables}");
    assert!(variables.contains("FROM_ENV=a$b\n"), "{variables}");
}

#[test]
fn an_unset_variable_is_noted_and_may_not_blank_out_a_live_value() {
    let project = "\
services:
  web:
    image: lab/web:1
    hostname: web${SUFFIX}
    env_file: web.env
    environment: ['DIRECT=${ONE}', PASSED]
    configs: [login]
configs:
  login: {content: 'me${ONE}${ONE}${ONE}'}
";
    let site = Site::shared();
    site.scene.write("web.env", "URL=pg://me:${TWO}@db\n");
    site.compose(project);
    site.regatta("plan")
        .succeeds()
        .says("not set, and count as empty: ONE, SUFFIX, TWO");

    site.scene
        .write(".env", "ONE=a\nTWO=b\nPASSED=c\nSUFFIX=d\n");
    site.apply(project);
    site.scene.write(".env", "");
    site.refuses(project)
        .says("ONE is not set, which would blank out the live value of `environment.DIRECT`")
        .says("`environment.URL`")
        .says("`environment.PASSED`")
        .says("`files./login.content`")
        .says("`hostname`");

    site.scene.write(".env", "ONE=\nTWO=\nPASSED=\nSUFFIX=\n");
    site.regatta("plan --exit-code").exits(3);
}

#[test]
fn secrets_come_from_files_and_variables_and_must_exist() {
    let project = "\
services:
  web:
    image: lab/web:1
    secrets: [key, {source: token, target: api, uid: '7', mode: 0400}]
secrets:
  key: {file: key.txt}
  token: {environment: TOKEN}
";
    let site = Site::shared();
    site.scene.write("key.txt", "from a file");
    site.refuses(project).says("TOKEN");

    site.scene.write(".env", "TOKEN='from a $variable'\n");
    site.refuses(&project.replace("key.txt", "lost.txt"))
        .says("compose.yaml:4")
        .says("lost.txt");

    site.apply(project);
    let inside = |line| site.output_in("NS-web-1", line);
    assert_eq!(inside("cat /run/secrets/key"), "from a file");
    assert_eq!(inside("cat /run/secrets/api"), "from a $variable");
    assert_eq!(inside("stat -c %u:%a /run/secrets/api"), "7:400\n");
}

#[test]
fn a_service_of_an_inactive_profile_is_left_alone_and_a_removed_one_is_not() {
    let project = "\
services:
  web:
    image: lab/web:1
    depends_on: {debug: {condition: service_started, required: false}}
  debug: {image: 'lab/web:1', profiles: [debug], volumes: ['dumps:/dumps']}
  mail: {image: 'lab/web:1', profiles: [mail], env_file: absent.env}
volumes: {dumps: }
";
    let site = Site::shared();
    site.apply_with(project, "--profile debug")
        .never_says("mail");
    site.apply(project).says("No changes");
    assert_eq!(site.inspect("NS-debug-1")["State"]["Running"], true);

    site.compose(WEB);
    site.regatta("plan").succeeds().says("delete Service debug");
}
