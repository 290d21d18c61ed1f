//! Services that wait for each other, that run to an end, or that share a network stack.

use super::site::{Site, socket};
use super::web::{checked, containers, fails, id, project, service, web};
use crate::scene::run;

/// Keys that make a container run `script` and end.
fn once(script: &str) -> String {
    format!("command: [sh, -c, '{script}']")
}

/// Keys for a server that crashes unless `check` succeeds as it starts.
fn needing(check: &str) -> String {
    let script = format!("{check} || exit 3; echo up >/index.html; exec httpd -f -p 8080 -h /");
    format!("init: true, {}", once(&script))
}

#[test]
fn a_service_starts_after_its_dependencies_and_a_one_shot_runs_once() {
    let site = Site::shared();
    let release = |tag| {
        let after_db = "depends_on: {db: {condition: service_healthy}}";
        let migrate = once("wget -qO- db:8080 >>/data/log");
        let after_migrate = "depends_on: {migrate: {condition: service_completed_successfully}}";
        let check = needing("grep slow /data/log");
        project(&[
            checked("db", "slow", ""),
            service(
                "migrate",
                "1",
                &format!("{after_db}, {migrate}, volumes: ['data:/data']"),
            ),
            checked(
                "web",
                tag,
                &format!("{after_migrate}, {check}, volumes: ['data:/data:ro']"),
            ),
        ]) + "volumes: {data: {}}\n"
    };
    site.apply(&release("1"));
    site.apply(&release("2")).never_says("migrate-1");
    let log = site.docker("exec NS-web-1 cat /data/log").succeeds();
    assert_eq!(log.stdout, "slow\n");
}

#[test]
fn a_one_shot_that_fails_keeps_its_dependents_from_starting() {
    let site = Site::shared();
    let after = "depends_on: {migrate: {condition: service_completed_successfully}}";
    let release = |script| {
        project(&[
            service("migrate", "1", &once(script)),
            checked("web", "1", after),
        ])
    };
    fails(&site, &release("echo bad column; exit 7"), "")
        .says("exit code 7")
        .says("│ bad column");
    assert_eq!(containers(&site), [""; 0]);
    site.apply(&release("true"));
    let expected = ["migrate-1 lab/web:1 exited", "web-1 lab/web:1 running"];
    assert_eq!(containers(&site), expected);
}

#[test]
fn a_service_may_crash_until_another_is_up() {
    let site = Site::shared();
    let keys = format!(
        "restart: always, {}",
        needing("timeout 1 wget -qO- db:8080")
    );
    site.apply(&project(&[
        checked("db", "slow", ""),
        checked("web", "1", &keys),
    ]));
    assert_ne!(site.inspect("NS-web-1")["RestartCount"], 0);
}

#[test]
fn a_hook_runs_once_for_each_version_and_its_failure_changes_nothing() {
    let site = Site::shared();
    let release = |tag, count, script| {
        let hook = format!(
            "x-pre_deploy: {{{}, environment: [WORD=ran]}}",
            once(script)
        );
        let keys = format!("{hook}, scale: {count}, volumes: ['data:/data']");
        web(tag, &keys) + "volumes: {data: {}}\n"
    };
    let note = "echo $$WORD >>/data/log";
    site.apply(&release("1", 2, note)).says("pre-deploy");
    site.apply(&release("1", 1, note)).never_says("pre-deploy");
    let old = id(&site, "web-1");

    fails(&site, &release("2", 1, "echo locked; exit 4"), "")
        .says("`x-pre_deploy` failed")
        .says("exit code 4")
        .says("│ locked");
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
    assert_eq!(id(&site, "web-1"), old);

    site.apply(&release("2", 1, note));
    let log = site.docker("exec NS-web-1 cat /data/log").succeeds();
    assert_eq!(log.stdout, "ran\nran\n");
}

#[test]
fn a_service_on_the_network_of_another_follows_its_replacement() {
    let site = Site::shared();
    let sidecar = "network_mode: 'service:web', init: true, command: [sleep, '999']";
    for tag in ["1", "2"] {
        site.apply(&project(&[
            checked("side", "1", sidecar),
            checked("web", tag, ""),
        ]));
        let seen = site.docker("exec NS-side-1 wget -qO- 127.0.0.1:8080");
        assert_eq!(seen.succeeds().stdout.trim(), tag);
    }
}

#[test]
fn a_stopped_worker_is_no_finished_job_even_after_the_engine_has_forgotten_the_stop() {
    let site = Site::on(&[4]);
    let after = "depends_on: {migrate: {condition: service_completed_successfully}}";
    let file = project(&[
        service("migrate", "1", &once("sleep 3")),
        service("quick", "1", &once("true")),
        service("seed", "1", &format!("restart: 'no', {}", once("sleep 3"))),
        service("worker", "1", after),
    ]);
    site.apply(&file);
    site.docker("stop NS-worker-1").succeeds();
    assert_eq!(site.inspect("NS-worker-1")["State"]["ExitCode"], 0);
    // An engine keeps its last 256 events.
    let mut flood = site.scene.command("sh", "-c");
    flood.arg("for i in $(seq 256); do echo $0; done | xargs docker update --restart no");
    flood
        .arg(format!("{}-quick-1", site.app()))
        .env("DOCKER_HOST", socket(4));
    run(&mut flood, "").succeeds();

    site.regatta("status .").says("0/1 running");
    site.apply(&file)
        .says(&format!("start {}-worker-1", site.app()))
        .never_says("migrate-1")
        .never_says("quick-1")
        .never_says("seed-1");
    assert!(containers(&site).contains(&"worker-1 lab/web:1 running".to_owned()));
}
