//! The keys of a Compose file that are honoured. Any other is refused by name.

use regatta_core::compose::{NETWORK, SERVICE};
use regatta_core::object::{Object, entries, items, text};
use regatta_core::path::{FieldPath, Step};
use regatta_core::{Error, Result};
use serde_json::Value;

use crate::host::Host;
use crate::release::Release;
use crate::service::duration;
use crate::translate::COPIED;

/// Keys of a service beside the ones that are copied as they are. A key that has no entries below
/// it here is taken whole.
const SERVICE_KEYS: &str = "\
    blkio_config container_name cpus depends_on devices environment expose extra_hosts files \
    gpus image ipc labels links logging mac_address mem_limit mem_reservation memswap_limit \
    network_mode pid pids_limit pins platform pull_policy restart scale stop_grace_period tmpfs \
    ulimits variables volumes_from deploy.labels deploy.mode deploy.replicas \
    deploy.placement.constraints deploy.update_config.order deploy.restart_policy.condition \
    deploy.restart_policy.max_attempts deploy.resources.limits.cpus \
    deploy.resources.limits.memory deploy.resources.limits.pids \
    deploy.resources.reservations.memory deploy.resources.reservations.devices \
    healthcheck.disable healthcheck.interval healthcheck.retries healthcheck.start_interval \
    healthcheck.start_period healthcheck.test healthcheck.timeout networks.*.aliases \
    networks.*.driver_opts networks.*.ipv4_address networks.*.ipv6_address \
    networks.*.link_local_ips networks.*.mac_address networks.*.priority ports.*.app_protocol \
    ports.*.host_ip ports.*.mode ports.*.name ports.*.protocol ports.*.published ports.*.target \
    volumes.*.type volumes.*.source volumes.*.target volumes.*.read_only volumes.*.consistency \
    volumes.*.relocated volumes.*.bind.create_host_path volumes.*.bind.propagation \
    volumes.*.bind.selinux volumes.*.volume.nocopy volumes.*.volume.subpath volumes.*.tmpfs.size \
    volumes.*.tmpfs.mode";
const NETWORK_KEYS: &str =
    "attachable driver driver_opts enable_ipv6 external internal ipam key labels";
const VOLUME_KEYS: &str = "driver driver_opts external key labels";

/// Keys that need a newer engine, with the minor number of its API and its version.
const RECENT: [(&str, u32, &str); 4] = [
    ("annotations", 43, "24"),
    ("healthcheck.start_interval", 44, "25"),
    ("networks.*.mac_address", 44, "25"),
    ("volumes.*.volume.subpath", 45, "26"),
];

/// What an engine says that its kernel can do, and the keys that it discards if not.
const LIMITS: [(&str, &str); 6] = [
    (
        "MemoryLimit",
        "mem_limit mem_reservation deploy.resources.limits.memory \
         deploy.resources.reservations.memory",
    ),
    ("CpuCfsPeriod", "cpu_period"),
    ("CpuCfsQuota", "cpu_quota cpus deploy.resources.limits.cpus"),
    ("CPUShares", "cpu_shares"),
    ("CPUSet", "cpuset"),
    ("PidsLimit", "pids_limit deploy.resources.limits.pids"),
];

impl Release {
    /// The keys that an object of this kind may have, with `*` for any item or name.
    pub fn supported_keys(kind: &str) -> Vec<&'static str> {
        match kind {
            SERVICE => {
                let copied = COPIED.iter().map(|(key, ..)| *key);
                SERVICE_KEYS.split(' ').chain(copied).collect()
            }
            NETWORK => NETWORK_KEYS.split(' ').collect(),
            _ => VOLUME_KEYS.split(' ').collect(),
        }
    }
}

/// `api` is the minor number of the oldest API among the hosts.
pub fn check(object: &Object, api: u32) -> Result<()> {
    let known: Vec<Vec<&str>> = Release::supported_keys(&object.id.kind)
        .into_iter()
        .chain(["apiVersion", "kind", "metadata"])
        .map(|key| key.split('.').collect())
        .collect();
    let mut refused = Vec::new();
    unknown(
        object.body(),
        &FieldPath::default(),
        &known.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        &mut refused,
    );

    let refuse = |path: &FieldPath, why: &str, hint: &str| {
        Error::new(format!("`{path}` {why}"))
            .at(&object.place_of(path))
            .hint(hint)
    };
    let mut errors: Vec<Error> = refused
        .iter()
        .map(|path| refuse(path, "is not supported", "remove it from the file"))
        .collect();
    for (key, _, version) in RECENT.iter().filter(|(_, needed, _)| api < *needed) {
        let paths = key
            .parse::<FieldPath>()
            .unwrap_or_default()
            .matches(object.body());
        errors.extend(paths.iter().map(|path| {
            refuse(
                path,
                &format!("needs Docker {version} or later"),
                "upgrade the host, or remove it",
            )
        }));
    }
    errors.extend(
        odd_values(object.body())
            .map(|(path, hint)| refuse(&path, "has a value that is not supported", hint)),
    );
    Error::all(errors)
}

/// A limit that the host discards would protect nothing, and be drift for ever.
pub fn check_limits(service: &Object, host: &Host) -> Result<()> {
    let lacking = LIMITS.iter().filter(|(fact, _)| host.info[fact] == false);
    let keys = lacking.flat_map(|(_, keys)| keys.split(' '));
    let paths = keys.filter_map(|key| key.parse::<FieldPath>().ok());
    let refuse = |path: FieldPath| {
        Error::new(format!("`{path}` cannot be enforced on {}", host.name()))
            .at(&service.place_of(&path))
            .hint("turn on the cgroup controller that `docker info` warns of there, or remove it")
    };
    let declared = paths.filter(|path| path.get(service.body()).is_some());
    Error::all(declared.map(refuse))
}

fn unknown(value: &Value, here: &FieldPath, known: &[&[&str]], found: &mut Vec<FieldPath>) {
    let fields = entries(value).map(|(key, inner)| (Step::Field(key.clone()), key.as_str(), inner));
    let list = items(value)
        .iter()
        .enumerate()
        .map(|(index, inner)| (Step::Index(index), "*", inner));
    for (step, key, inner) in fields.chain(list) {
        let below: Vec<&[&str]> = known
            .iter()
            .filter(|path| path[0] == key || path[0] == "*")
            .map(|path| &path[1..])
            .collect();
        let says_nothing = key.starts_with("x-")
            || inner.is_null()
            || inner.as_object().is_some_and(serde_json::Map::is_empty);
        if says_nothing || below.iter().any(|rest| rest.is_empty()) {
            continue;
        }
        if below.is_empty() {
            found.push(here.then(step));
        } else {
            unknown(inner, &here.then(step), &below, found);
        }
    }
}

fn odd_values(spec: &Value) -> impl Iterator<Item = (FieldPath, &'static str)> {
    let is_file = |option: &Value| {
        text(option).strip_prefix("seccomp").is_some_and(|profile| {
            !profile.ends_with("unconfined") && !profile.ends_with("builtin")
        })
    };
    let is_odd_mount =
        |mount: &Value| !["bind", "volume", "tmpfs", "shipped"].contains(&text(&mount["type"]));
    let hook_timeout = &spec["x-pre_deploy"]["timeout"];
    let checks = [
        (
            !(spec["labels"].is_object() || spec["labels"].is_null()),
            &["labels"][..],
            "write them as a map",
        ),
        (
            !hook_timeout.is_null() && duration(hook_timeout).is_none(),
            &["x-pre_deploy", "timeout"][..],
            "write a time with its unit, such as 90s",
        ),
        (
            items(&spec["volumes"])
                .iter()
                .any(|mount| !text(&mount["target"]).starts_with('/')),
            &["volumes"],
            "a path in a container starts with /; Compose reads a one-letter name as a drive",
        ),
        (
            !["", "replicated", "global"].contains(&text(&spec["deploy"]["mode"])),
            &["deploy", "mode"][..],
            "use replicated or global",
        ),
        (
            !["", "always", "never", "missing", "if_not_present", "build"]
                .contains(&text(&spec["pull_policy"])),
            &["pull_policy"],
            "use always, missing, never or build",
        ),
        (
            items(&spec["security_opt"]).iter().any(is_file),
            &["security_opt"],
            "set the seccomp profile in the engine's configuration",
        ),
        (
            items(&spec["volumes"]).iter().any(is_odd_mount),
            &["volumes"],
            "a mount's type must be volume, bind or tmpfs",
        ),
    ];
    checks
        .into_iter()
        .filter(|(is_odd, ..)| *is_odd)
        .map(|(_, path, hint)| (FieldPath::of(path), hint))
}

#[cfg(test)]
mod tests {
    use regatta_core::origin::Origin;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_refused_by_its_whole_path() {
        let body = json!({
            "apiVersion": "compose/v1", "kind": "Service", "metadata": {"name": "web"},
            "image": "a", "environment": {"ANY": "1"}, "post_start": [{}], "x-mine": 1,
            "deploy": {"replicas": 2, "placement": {}, "update_config": {"delay": "1s"}},
            "healthcheck": {"start_interval": "1s"},
        });
        let error = check(&Object::new(body, Origin::named("f")).unwrap(), 41).unwrap_err();
        let messages: Vec<&str> = error
            .problems()
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        let expected = [
            "`deploy.update_config.delay` is not supported",
            "`post_start` is not supported",
            "`healthcheck.start_interval` needs Docker 25 or later",
        ];
        assert_eq!(messages, expected);
    }

    #[test]
    fn a_timeout_past_the_end_of_time_and_labels_that_are_no_map_are_refused() {
        let body = json!({
            "apiVersion": "compose/v1", "kind": "Service", "metadata": {"name": "web"},
            "labels": ["a=b"], "x-pre_deploy": {"timeout": "9223372036854775807s"},
        });
        let error = check(&Object::new(body, Origin::named("f")).unwrap(), 47).unwrap_err();
        let expected = "f: `labels` has a value that is not supported\n\
                        f: `x-pre_deploy.timeout` has a value that is not supported";
        assert_eq!(error.to_string(), expected);
    }
}
