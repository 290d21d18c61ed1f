//! Storms on the update of a Compose project that has data.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::weather::{Ordeal, Report, Weather};
use super::{for_each_seed, is_closed_history};
use crate::docker::site::Site;
use crate::docker::traffic::serves;
use crate::docker::web::{containers, project, service};
use crate::relay::Relay;

const FLAGS: &str = "--yes --allow-mass-delete";

#[test]
fn one_more_apply_puts_a_project_right() {
    for_each_seed(0..6, 6, schedule);
}

/// A project, in a folder that has its name.
struct Version {
    name: &'static str,
    /// The tag of each service's image.
    tags: BTreeMap<&'static str, &'static str>,
}

fn schedule(seed: u64) -> Report {
    let rng = &mut Rng::with_seed(seed);
    let ordeals = [
        Ordeal::None,
        Ordeal::Kill,
        Ordeal::Kill,
        Ordeal::Race,
        Ordeal::Interrupt,
    ];
    let weather = Weather::draw(rng, &ordeals, 70);
    // Nearly all requests are reads, and a run would seldom get to a write that fails.
    if rng.u8(..3) > 0 {
        weather.spare_reads();
    }
    let has_ingress = seed.is_multiple_of(4);
    let mut site = match (has_ingress, rng.bool()) {
        (false, _) => Site::shared(),
        (true, false) => Site::on(&[rng.usize(2..=4)]),
        (true, true) => Site::on(&[5, 6]),
    };
    let relays = Relay::before_hosts(&mut site);
    let [one, two, three] =
        ["one", "two", "three"].map(|name| Version::draw(rng, name, &site, has_ingress));
    site.regatta(&format!("apply one {FLAGS}")).succeeds();
    let in_db = |line: &str| {
        let on =
            |&host: &usize| site.docker_on(host, &format!("exec NS-db-1 {line}")).code == Some(0);
        assert!(site.hosts.iter().any(on), "`{line}` failed");
    };
    in_db("touch /data/rows /anonymous/rows");

    for relay in &relays {
        let weather = weather.clone();
        relay.rule(move |request| weather.fate_of(request));
    }
    let mut runs = vec![&two];
    runs.extend((weather.ordeal == Ordeal::Race).then_some(&three));
    let command = |it: &&Version| site.prepared(&format!("apply {} {FLAGS} --timeout 2m", it.name));
    let ended = weather.endure(runs.iter().map(command).collect(), || {});
    let revisions =
        || site.regatta("history one -o json").succeeds().json()["releases"][0]["revisions"].take();
    if let [only] = &ended[..] {
        let claims_it = revisions()[1]["outcome"] == "healthy";
        assert!(claims_it || only.code != Some(0));
        if claims_it {
            two.runs_on(&site);
        }
    }

    let last = *rng.choice([&one, &two, &two, &three]).as_ref().unwrap();
    site.regatta(&format!("apply {} {FLAGS}", last.name))
        .succeeds();
    site.regatta(&format!("plan {} --exit-code", last.name))
        .succeeds();
    last.runs_on(&site);
    in_db("ls /data/rows /anonymous/rows");
    is_closed_history(&revisions());
    if has_ingress {
        serves(&site, "web.test", last.tags["web"]);
    }

    let destroyed = site.regatta(&format!("destroy {} --yes", last.name));
    let said = destroyed.succeeds().stderr;
    assert_eq!(containers(&site), [""; 0]);
    let listed = |what: &str| -> String {
        let on = |&host: &usize| {
            site.docker_on(
                host,
                &format!("{what} ls --format {{{{.Name}}}} --filter name=NS"),
            )
            .stdout
        };
        site.hosts.iter().map(on).collect()
    };
    let volumes = listed("volume");
    assert!(
        volumes.contains("_data") && volumes.contains("_old") && !volumes.contains(".revision."),
        "{volumes}"
    );
    for network in listed("network").lines() {
        assert!(
            said.contains(&format!("the empty network {network} stays")),
            "{network}"
        );
        weather.note("networks that the engine miscounted");
    }
    weather.report()
}

impl Version {
    fn draw(rng: &mut Rng, name: &'static str, site: &Site, has_ingress: bool) -> Self {
        let mut tags = BTreeMap::new();
        for service in ["db", "web", "mailer", "search"] {
            if matches!(service, "db" | "web") || rng.bool() {
                tags.insert(service, if rng.bool() { "1" } else { "2" });
            }
        }
        let line = |(&service_name, &tag): (&&str, &&str)| {
            let keys = match service_name {
                "db" => "volumes: ['data:/data', /anonymous]",
                "web" if has_ingress => "x-ports: ['web.test:8080/http'], depends_on: [db]",
                _ => "",
            };
            service(
                service_name,
                tag,
                &format!("labels: {{level: {name}}}, {keys}"),
            )
        };
        let mut services: Vec<String> = tags.iter().map(line).collect();
        if name == "one" {
            services.push(service(
                "archive",
                "1",
                "labels: {level: one}, volumes: ['old:/old']",
            ));
            tags.insert("archive", "1");
        }
        let file = format!("{}volumes: {{data: , old: }}\n", project(&services));
        site.scene.write(&format!("{name}/compose.yaml"), &file);
        Self { name, tags }
    }

    /// Exactly its containers run, and no others exist.
    #[track_caller]
    fn runs_on(&self, site: &Site) {
        let expected = self
            .tags
            .iter()
            .map(|(name, tag)| format!("{name}-1 lab/web:{tag} running"));
        assert_eq!(containers(site), expected.collect::<Vec<_>>());
        let line = format!(
            "ps --quiet --filter label=com.docker.compose.project=NS --filter label=level={}",
            self.name
        );
        let on = |&host: &usize| site.docker_on(host, &line).stdout.lines().count();
        assert_eq!(site.hosts.iter().map(on).sum::<usize>(), self.tags.len());
    }
}
