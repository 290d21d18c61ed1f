//! Containers, networks and volumes are what Compose makes of the same file.

use std::collections::BTreeMap;

use regatta_core::object::{entries, items, text};
use regatta_core::path::FieldPath;
use serde_json::{Value, json};

use super::site::Site;

const PROJECT: &str = include_str!("parity.yaml");
const CONTAINERS: &str = "NS-named NS-limited-1 NS-deployed-1 NS-connected-1 NS-mounted-1";
const MAC_ADDRESS: &str = "NS-connected-1.Config.MacAddress";

/// Supported keys that no container here has, and why.
const ELSEWHERE: [(&str, &str); 7] = [
    (
        "needs a newer engine",
        "annotations healthcheck.start_interval networks.*.mac_address volumes.*.volume.subpath",
    ),
    ("needs a GPU", "gpus deploy.resources.reservations.devices"),
    (
        "needs other storage or another kernel",
        "storage_opt cpu_rt_period cpu_rt_runtime",
    ),
    ("would leave the lab's own cgroup", "cgroup_parent"),
    ("needs Windows", "cpu_percent"),
    ("needs capabilities that the lab may lack", "privileged"),
    (
        "is Regatta's own",
        "files pins key variables volumes.*.relocated",
    ),
];

#[test]
fn every_supported_key_gives_what_compose_gives() {
    let site = site_with_the_project(Site::on(&[3]));
    // An earlier run in this lab has left its subnet taken.
    site.docker("network prune --force --filter label=subnet=fixed")
        .succeeds();
    site.docker("network create NS-outer").succeeds();
    site.docker("volume create NS-outside").succeeds();
    site.docker("compose -p NS up --detach").succeeds();
    let mut theirs = facts(&site);
    site.docker("compose -p NS down --volumes --timeout 0")
        .succeeds();

    site.apply(PROJECT);
    let mut ours = facts(&site);
    // Compose asks for this in a way that an engine before Docker 25 ignores.
    let address = ours.remove(MAC_ADDRESS);
    theirs.remove(MAC_ADDRESS);
    assert_eq!(address, Some(json!("02:42:ac:11:00:77")));
    site.output_in("NS-connected-1", "ping -c 1 other-name");

    let differences: BTreeMap<_, _> = theirs
        .keys()
        .chain(ours.keys())
        .map(|path| (path, (theirs.get(path), ours.get(path))))
        .filter(|(_, (theirs, ours))| theirs != ours)
        .map(|(path, (theirs, ours))| {
            (
                path,
                format!("Compose {}, Regatta {}", json!(theirs), json!(ours)),
            )
        })
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");
    assert_eq!(ours["NS-limited-1.HostConfig.PidsLimit"], 50);
}

#[test]
fn no_supported_key_is_left_out_of_the_comparison() {
    let site = site_with_the_project(Site::shared());
    let project = site.docker("compose -p NS config --format json").json();
    let is_used = |section: &str, key: &str| {
        let path: FieldPath = format!("{section}.*.{key}").parse().unwrap();
        !path.matches(&project).is_empty()
    };
    let is_excused = |key: &str| {
        ELSEWHERE
            .iter()
            .any(|(_, keys)| keys.split(' ').any(|other| other == key))
    };
    let mut missing = Vec::new();
    for (section, kind) in [
        ("services", "Service"),
        ("networks", "Network"),
        ("volumes", "Volume"),
    ] {
        let keys = regatta_docker::Release::supported_keys(kind).into_iter();
        missing.extend(keys.filter(|key| !is_used(section, key) && !is_excused(key)));
    }
    assert_eq!(missing, [""; 0]);
}

fn site_with_the_project(site: Site) -> Site {
    site.compose(PROJECT);
    site.scene.write("process.env", "FROM_A_FILE='x $y'\n");
    site.scene.write("process.labels", "from-a-file=1\n");
    site
}

/// Each setting that says something, by its path.
fn facts(site: &Site) -> BTreeMap<String, Value> {
    let inspect = |line: &str| site.docker(line).succeeds().json();
    let containers = inspect(&format!("container inspect {CONTAINERS}"));
    let mut all = json!({});
    for container in items(&containers) {
        all[text(&container["Name"]).trim_start_matches('/')] = settings(container);
    }
    for line in [
        "network inspect NS_fixed NS-closed NS_default",
        "volume inspect NS_data NS_memory",
    ] {
        for mut resource in items(&inspect(line)).iter().cloned() {
            let name = text(&resource["Name"]).to_owned();
            remove(&mut resource, &["Id", "Created", "CreatedAt", "Containers"]);
            if !name.ends_with("fixed") {
                remove(&mut resource, &["IPAM.Config"]);
            }
            all[name] = resource;
        }
    }

    let mut printed = all.to_string();
    for container in items(&containers) {
        let (id, name) = (text(&container["Id"]), text(&container["Name"]));
        printed = printed.replace(id, name).replace(&id[..12], name);
    }
    // The engine takes a capability with or without its prefix, and `no` is its default policy.
    let printed = printed
        .replace(site.app(), "NS")
        .replace("\"CAP_", "\"")
        .replace(r#""Name":"no""#, r#""Name":"""#);
    let mut facts = BTreeMap::new();
    flatten("", &serde_json::from_str(&printed).unwrap(), &mut facts);
    facts.retain(|path, _| !is_bookkeeping(path));
    facts
}

fn settings(container: &Value) -> Value {
    let mut settings = json!({
        "Config": container["Config"],
        "HostConfig": container["HostConfig"],
    });
    // A mount can be asked for in two ways, so what counts is the outcome.
    remove(
        &mut settings,
        &["HostConfig.Binds", "HostConfig.Mounts", "Config.Volumes"],
    );
    for mount in items(&container["Mounts"]) {
        let mut mount = mount.clone();
        if text(&mount["Name"]).len() == 64 {
            remove(&mut mount, &["Name", "Source"]);
        }
        // The rest of this text is also in `RW` and `Propagation`.
        mount["Mode"] = text(&mount["Mode"]).contains('z').into();
        let target = text(&mount["Destination"]).to_owned();
        settings["Mounts"][target] = mount;
    }
    for asked in items(&container["HostConfig"]["Mounts"]) {
        for options in ["TmpfsOptions", "VolumeOptions", "Consistency"] {
            settings["Mounts"][text(&asked["Target"])][options] = asked[options].clone();
        }
    }
    for (network, endpoint) in entries(&container["NetworkSettings"]["Networks"]) {
        for key in ["Aliases", "IPAMConfig", "DriverOpts"] {
            settings["Networks"][network][key] = endpoint[key].clone();
        }
    }
    settings
}

fn remove(value: &mut Value, paths: &[&str]) {
    for path in paths {
        path.parse::<FieldPath>().unwrap().remove(value);
    }
}

/// The labels by which each program knows its own work. Those that identify a thing must agree.
fn is_bookkeeping(path: &str) -> bool {
    let shared = [
        "project",
        "service",
        "container-number",
        "oneoff",
        "network",
        "volume",
    ];
    path.contains("Labels.regatta.dev/")
        || path
            .split_once("Labels.com.docker.compose.")
            .is_some_and(|(_, label)| !shared.contains(&label))
}

fn flatten(path: &str, value: &Value, facts: &mut BTreeMap<String, Value>) {
    let is_unordered = ["Env", "Aliases", "Ulimits", "ExtraHosts"]
        .iter()
        .any(|key| path.ends_with(key));
    match value {
        Value::Object(fields) if !path.ends_with("ExposedPorts") && !path.ends_with("Tmpfs") => {
            for (key, inner) in fields {
                flatten(
                    format!("{path}.{key}").trim_start_matches('.'),
                    inner,
                    facts,
                );
            }
        }
        Value::Null | Value::Bool(false) => {}
        _ if [json!(""), json!([]), json!({})].contains(value) => {}
        Value::Array(list) if is_unordered => {
            let mut list = list.clone();
            list.sort_by_key(Value::to_string);
            list.dedup();
            facts.insert(path.to_owned(), list.into());
        }
        _ => drop(facts.insert(path.to_owned(), value.clone())),
    }
}
