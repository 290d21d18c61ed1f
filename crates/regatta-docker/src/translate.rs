//! Turns a service into the request that creates its container, as Compose would make it.

mod mounts;

use std::collections::{BTreeMap, HashMap};

use regatta_core::object::{entries, items, text};
use regatta_core::path::{FieldPath, plain};
use serde_json::{Map, Value, json};

use crate::files::Bundle;
use crate::service::{Service, duration};

/// Keys that go to the engine as they are: the key, the section, and the engine's name for it.
/// Sizes come as text and go as numbers.
pub const COPIED: [(&str, &str, &str); 42] = [
    ("command", "", "Cmd"),
    ("domainname", "", "Domainname"),
    ("entrypoint", "", "Entrypoint"),
    ("hostname", "", "Hostname"),
    ("mac_address", "", "MacAddress"),
    ("stdin_open", "", "OpenStdin"),
    ("stop_signal", "", "StopSignal"),
    ("tty", "", "Tty"),
    ("user", "", "User"),
    ("working_dir", "", "WorkingDir"),
    ("annotations", HOST, "Annotations"),
    ("cap_add", HOST, "CapAdd"),
    ("cap_drop", HOST, "CapDrop"),
    ("cgroup", HOST, "CgroupnsMode"),
    ("cgroup_parent", HOST, "CgroupParent"),
    ("cpu_count", HOST, "CpuCount"),
    ("cpu_percent", HOST, "CpuPercent"),
    ("cpu_period", HOST, "CpuPeriod"),
    ("cpu_quota", HOST, "CpuQuota"),
    ("cpu_rt_period", HOST, "CpuRealtimePeriod"),
    ("cpu_rt_runtime", HOST, "CpuRealtimeRuntime"),
    ("cpu_shares", HOST, "CpuShares"),
    ("cpuset", HOST, "CpusetCpus"),
    ("device_cgroup_rules", HOST, "DeviceCgroupRules"),
    ("dns", HOST, "Dns"),
    ("dns_opt", HOST, "DnsOptions"),
    ("dns_search", HOST, "DnsSearch"),
    ("group_add", HOST, "GroupAdd"),
    ("init", HOST, "Init"),
    ("isolation", HOST, "Isolation"),
    ("mem_swappiness", HOST, "MemorySwappiness"),
    ("oom_kill_disable", HOST, "OomKillDisable"),
    ("oom_score_adj", HOST, "OomScoreAdj"),
    ("privileged", HOST, "Privileged"),
    ("read_only", HOST, "ReadonlyRootfs"),
    ("runtime", HOST, "Runtime"),
    ("security_opt", HOST, "SecurityOpt"),
    ("shm_size", HOST, "ShmSize"),
    ("storage_opt", HOST, "StorageOpt"),
    ("sysctls", HOST, "Sysctls"),
    ("userns_mode", HOST, "UsernsMode"),
    ("uts", HOST, "UTSMode"),
];
const HOST: &str = "HostConfig";
const SIZES: [&str; 2] = ["mem_swappiness", "shm_size"];

/// What a container's request needs from its host.
#[derive(Default)]
pub struct Surroundings<'a> {
    pub image: &'a str,
    pub files: Vec<Bundle>,
    /// The container of each service that this one is joined to.
    pub companions: HashMap<&'a str, String>,
    /// The anonymous volumes that go over to the new container, by their paths in it.
    pub carried: BTreeMap<String, String>,
}

/// Without its networks, its name and Regatta's labels.
pub fn container(service: &Service, around: &Surroundings) -> Value {
    let spec = service.spec();
    let mut body = json!({
        "Image": around.image,
        "AttachStdout": true,
        "AttachStderr": true,
        "Env": environment(&spec["environment"]),
        "Labels": spec.get("labels").unwrap_or(&json!({})),
        "Healthcheck": spec.get("healthcheck").map(healthcheck),
        "StopTimeout": service.grace().map(|grace| grace.as_secs()),
        HOST: adjustable(spec),
    });
    for (key, section, name) in COPIED {
        if let Some(value) = spec.get(key) {
            let value = if SIZES.contains(&key) {
                size(value).into()
            } else {
                value.clone()
            };
            match section {
                "" => body[name] = value,
                _ => body[section][name] = value,
            }
        }
    }
    (body["ExposedPorts"], body[HOST]["PortBindings"]) = ports(spec);

    let host = &mut body[HOST];
    let joined = |mode: &str| match mode
        .strip_prefix("service:")
        .and_then(|name| around.companions.get(name))
    {
        Some(id) => format!("container:{id}"),
        None => mode.to_owned(),
    };
    for (key, name) in [
        ("network_mode", "NetworkMode"),
        ("pid", "PidMode"),
        ("ipc", "IpcMode"),
    ] {
        host[name] = joined(text(&spec[key])).into();
    }
    host["VolumesFrom"] = each(&spec["volumes_from"], |from| {
        let from = text(from);
        let (service, mode) = from.split_at(from.find(':').unwrap_or(from.len()));
        match around.companions.get(service) {
            Some(id) => format!("{id}{mode}").into(),
            None => from.trim_start_matches("container:").into(),
        }
    });
    host["ExtraHosts"] = each(&spec["extra_hosts"], |entry| {
        text(entry)
            .replacen('=', ":", 1)
            .replace(['[', ']'], "")
            .into()
    });
    host["Tmpfs"] = items(&spec["tmpfs"])
        .iter()
        .map(|entry| text(entry).split_once(':').unwrap_or((text(entry), "")))
        .collect();
    host["LogConfig"] =
        json!({"Type": spec["logging"]["driver"], "Config": spec["logging"]["options"]});
    host["Ulimits"] = entries(&spec["ulimits"]).map(ulimit).collect();
    unmask_system_paths(host);
    devices(spec, host);
    block_limits(&spec["blkio_config"], host);
    (host["Binds"], host["Mounts"]) = mounts::of(service, around);
    body
}

fn ulimit((name, limit): (&String, &Value)) -> Value {
    let bound = |which: &str| size(limit.get(which).unwrap_or(limit));
    json!({"Name": name, "Soft": bound("soft"), "Hard": bound("hard")})
}

/// Docker's own programs act on this option, and the engine does not know it.
fn unmask_system_paths(host: &mut Value) {
    let (unmasking, others): (Vec<_>, Vec<_>) = items(&host["SecurityOpt"])
        .iter()
        .cloned()
        .partition(|option| option == "systempaths=unconfined");
    if !unmasking.is_empty() {
        host["SecurityOpt"] = others.into();
        host["MaskedPaths"] = json!([]);
        host["ReadonlyPaths"] = json!([]);
    }
}

/// The settings that the engine can change on a running container. Zero is no limit.
pub fn adjustable(spec: &Value) -> Value {
    let resources = &spec["deploy"]["resources"];
    let either =
        |own: &str, section: &str, key: &str| resources[section].get(key).unwrap_or(&spec[own]);
    let memory = size(either("mem_limit", "limits", "memory"));
    let cpus = plain(either("cpus", "limits", "cpus"))
        .parse::<f64>()
        .unwrap_or(0.0);
    json!({
        "Memory": memory,
        // The engine's own default, which an update has to spell out.
        "MemorySwap": spec.get("memswap_limit").map_or(memory.saturating_mul(2), size),
        "MemoryReservation": size(either("mem_reservation", "reservations", "memory")),
        "NanoCpus": format!("{:.0}", cpus * 1e9).parse::<i64>().unwrap_or(0),
        "CpuPeriod": size(&spec["cpu_period"]),
        "CpuQuota": size(&spec["cpu_quota"]),
        "CpuShares": size(&spec["cpu_shares"]),
        "CpusetCpus": text(&spec["cpuset"]),
        "PidsLimit": Some(size(either("pids_limit", "limits", "pids"))).filter(|limit| *limit > 0),
        "RestartPolicy": restart_policy(spec),
    })
}

pub fn restart_policy(spec: &Value) -> Value {
    let policy = &spec["deploy"]["restart_policy"];
    let (name, attempts) = text(&spec["restart"])
        .split_once(':')
        .unwrap_or((text(&spec["restart"]), "0"));
    let name = policy["condition"].as_str().unwrap_or(name);
    let attempts = policy
        .get("max_attempts")
        .map_or(attempts.parse().unwrap_or(0), size);
    let name = match name {
        "" | "none" => "no",
        "any" => "always",
        name => name,
    };
    json!({"Name": name, "MaximumRetryCount": if name == "on-failure" { attempts } else { 0 }})
}

/// Each network with the container's settings on it, the one for its default route first.
pub fn endpoints(service: &Service, names: &[&str]) -> Vec<(String, Value)> {
    let links = each(&service.spec()["links"], |link| match text(link) {
        link if link.contains(':') => link.into(),
        link => format!("{link}:{link}").into(),
    });
    let mut networks: Vec<_> = entries(&service.spec()["networks"]).collect();
    networks.sort_by_key(|(_, settings)| std::cmp::Reverse(size(&settings["priority"])));
    let endpoint = |(network, settings): (&String, &Value)| {
        let aliases: Vec<&str> = names
            .iter()
            .copied()
            .chain(items(&settings["aliases"]).iter().map(text))
            .collect();
        let addresses = json!({
            "IPv4Address": settings["ipv4_address"],
            "IPv6Address": settings["ipv6_address"],
            "LinkLocalIPs": settings["link_local_ips"],
        });
        let is_fixed = entries(&addresses).any(|(_, value)| !value.is_null());
        let endpoint = json!({
            "Aliases": aliases, "Links": links, "IPAMConfig": is_fixed.then_some(addresses),
            "MacAddress": settings["mac_address"], "DriverOpts": settings["driver_opts"],
        });
        (network.clone(), endpoint)
    };
    networks.into_iter().map(endpoint).collect()
}

/// A name without a value unsets the image's variable.
pub fn environment(variables: &Value) -> Vec<String> {
    entries(variables)
        .map(|(name, value)| match value {
            Value::Null => name.clone(),
            value => format!("{name}={}", plain(value)),
        })
        .collect()
}

fn healthcheck(check: &Value) -> Value {
    let mut result = json!({"Test": check["test"], "Retries": check["retries"]});
    if check["disable"] == true {
        result["Test"] = json!(["NONE"]);
    }
    for (key, name) in [
        ("interval", "Interval"),
        ("timeout", "Timeout"),
        ("start_period", "StartPeriod"),
        ("start_interval", "StartInterval"),
    ] {
        result[name] =
            json!(duration(&check[key]).and_then(|time| u64::try_from(time.as_nanos()).ok()));
    }
    result
}

fn ports(spec: &Value) -> (Value, Value) {
    let (mut exposed, mut bindings) = (Map::new(), Map::new());
    for entry in items(&spec["expose"]).iter().map(plain) {
        let (range, protocol) = entry.split_once('/').unwrap_or((&entry, "tcp"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first
            .parse::<u16>()
            .ok()
            .zip(last.parse::<u16>().ok())
            .into_iter()
            .flat_map(|(first, last)| first..=last);
        exposed.extend(numbers.map(|number| (format!("{number}/{protocol}"), json!({}))));
    }
    for port in items(&spec["ports"]) {
        let inside = format!(
            "{}/{}",
            port["target"],
            port["protocol"].as_str().unwrap_or("tcp")
        );
        exposed.insert(inside.clone(), json!({}));
        let published = port.get("published").map(plain).unwrap_or_default();
        let binding = json!({"HostIp": text(&port["host_ip"]), "HostPort": published});
        let known = bindings.entry(inside).or_insert(Value::Null);
        *known = items(known).iter().cloned().chain([binding]).collect();
    }
    (exposed.into(), bindings.into())
}

fn devices(spec: &Value, host: &mut Value) {
    // A name such as `vendor.com/gpu=all` is resolved by the engine, and a path is not.
    let (paths, named): (Vec<&Value>, Vec<&Value>) = items(&spec["devices"])
        .iter()
        .partition(|device| text(&device["source"]).starts_with('/'));
    let mapping = |device: &Value| {
        json!({
            "PathOnHost": device["source"],
            "PathInContainer": device.get("target").unwrap_or(&device["source"]),
            "CgroupPermissions": device["permissions"].as_str().unwrap_or("rwm"),
        })
    };
    host["Devices"] = paths.into_iter().map(mapping).collect();
    let request = |device: &Value, extra: Option<&str>| {
        let capabilities: Vec<&str> = items(&device["capabilities"])
            .iter()
            .map(text)
            .chain(extra)
            .collect();
        json!({
            "Driver": device["driver"],
            "Count": device["count"],
            "DeviceIDs": device["device_ids"],
            "Capabilities": [capabilities],
            "Options": device["options"],
        })
    };
    let reserved = items(&spec["deploy"]["resources"]["reservations"]["devices"])
        .iter()
        .map(|device| request(device, None));
    let gpus = items(&spec["gpus"])
        .iter()
        .map(|device| request(device, Some("gpu")));
    host["DeviceRequests"] = reserved
        .chain(gpus)
        .chain(
            named
                .iter()
                .map(|device| json!({"Driver": "cdi", "DeviceIDs": [device["source"]]})),
        )
        .collect();
}

fn block_limits(blocks: &Value, host: &mut Value) {
    // Compose prints the keys of these devices with capitals, unlike any other.
    let limit = |device: &Value, name: &str| {
        let field = |key: &str| device.get(key).unwrap_or(&device[key.to_lowercase()]);
        json!({"Path": field("Path"), name: size(field(name))})
    };
    host["BlkioWeight"] = blocks["weight"].clone();
    host["BlkioWeightDevice"] = each(&blocks["weight_device"], |device| limit(device, "Weight"));
    let rates = [
        ("read_bps", "ReadBps"),
        ("write_bps", "WriteBps"),
        ("read_iops", "ReadIOps"),
        ("write_iops", "WriteIOps"),
    ];
    for (key, name) in rates {
        host[format!("BlkioDevice{name}")] = each(&blocks[format!("device_{key}")], |device| {
            limit(device, "Rate")
        });
    }
}

/// Removes what a hook's container must not share with the service's own.
pub fn make_one_off(body: &mut Value) {
    for path in [
        &[HOST, "PortBindings"][..],
        &[HOST, "RestartPolicy"],
        &["MacAddress"],
        &["Labels"],
    ] {
        FieldPath::of(path).remove(body);
    }
    body["Healthcheck"] = json!({"Test": ["NONE"]});
}

fn size(value: &Value) -> i64 {
    plain(value).parse().unwrap_or(0)
}

fn each(list: &Value, convert: impl Fn(&Value) -> Value) -> Value {
    items(list).iter().map(convert).collect()
}
