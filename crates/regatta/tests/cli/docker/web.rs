//! Small projects of the lab's web server, and what has become of their containers.

use serde_json::Value;

use super::site::Site;
use crate::scene::Ran;
use crate::stock::each;

/// With it a container works as soon as it answers, without the wait for a crash.
pub const CHECKED: &str = "healthcheck: {test: [CMD, wget, -q, -O, /dev/null, \
    'http://127.0.0.1:8080/'], interval: 500ms, retries: 100}";

/// A line under `services:`, with further `keys` as in a flow mapping.
pub fn service(name: &str, tag: &str, keys: &str) -> String {
    format!("  {name}: {{image: 'lab/web:{tag}', {keys}}}\n")
}

pub fn checked(name: &str, tag: &str, keys: &str) -> String {
    service(name, tag, &format!("{CHECKED}, {keys}"))
}

pub fn project(services: &[String]) -> String {
    format!("services:\n{}", services.concat())
}

/// One service, `web`, with a healthcheck.
pub fn web(tag: &str, keys: &str) -> String {
    project(&[checked("web", tag, keys)])
}

#[track_caller]
pub fn fails(site: &Site, project: &str, flags: &str) -> Ran {
    site.compose(project);
    site.regatta(&format!("apply --yes {flags}")).exits(1)
}

/// `web-1 lab/web:1 running` for each of the app's containers, hooks too, on all its hosts.
pub fn containers(site: &Site) -> Vec<String> {
    let format = "{{.Names}},{{.Image}},{{.State}},{{.Labels}}";
    let list = |&host: &usize| site.docker_on(host, &format!("ps --all --format {format}"));
    let listed: String = site.hosts.iter().map(list).map(|it| it.stdout).collect();
    let prefix = format!("{}-", site.app());
    let describe = |line: &str| {
        let words: Vec<&str> = line.trim_start_matches(&prefix).split(',').collect();
        words[..3].join(" ")
    };
    let own = listed.lines().filter(|line| line.contains(site.app()));
    let mut containers: Vec<String> = own.map(describe).collect();
    containers.sort();
    containers
}

#[track_caller]
pub fn id(site: &Site, container: &str) -> String {
    let inspected = site.inspect(&format!("NS-{container}"));
    inspected["Id"].as_str().unwrap().to_owned()
}

pub fn status(site: &Site) -> Value {
    site.regatta("status . -o json").succeeds().json()["releases"][0].take()
}

pub fn outcomes(site: &Site) -> Vec<Value> {
    let history = site.regatta("history -o json").succeeds().json();
    each(&history["releases"][0]["revisions"], "outcome")
}
