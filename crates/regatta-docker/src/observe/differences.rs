//! Says how a service differs from what it was, and from its containers.

use regatta_core::diff::{Difference, Edit, diff};
use regatta_core::object::{Object, entries, text};
use regatta_core::operation::{Condition, Kind};
use regatta_core::path::FieldPath;
use regatta_core::survey::Divergence;
use serde_json::{Value, json};

use super::course::Course;
use crate::container::Container;
use crate::images::Pin;
use crate::service::Service;
use crate::translate;

/// What can differ between two revisions with no container having to.
const WITHOUT_A_CONTAINER: [&str; 7] = [
    "depends_on",
    "deploy",
    "pull_policy",
    "x-caddy",
    "x-machines",
    "x-ports",
    "x-pre_deploy",
];

const SIZES: [&str; 6] = [
    "mem_limit",
    "mem_reservation",
    "memswap_limit",
    "shm_size",
    "deploy.resources.limits.memory",
    "deploy.resources.reservations.memory",
];

/// Compose adds these from the user's Docker configuration, which is no part of a release.
const PROXIES: [&str; 5] = [
    "ALL_PROXY",
    "FTP_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
];

/// `before` is the service as it was last written.
pub fn of(course: &Course, before: Option<&Object>, app: &str) -> Vec<Divergence> {
    let new = course.service.spec();
    let mut found = match (before, course.live.first()) {
        (Some(before), _) => between(before.body(), new),
        (None, Some(container)) => from_container(container, new),
        (None, None) => Vec::new(),
    };
    if course.steps.is_empty() {
        found.retain(|difference| {
            WITHOUT_A_CONTAINER
                .iter()
                .any(|key| difference.path.starts_with(&[key]))
        });
    }
    let is_drift = before.is_some_and(|before| before.digest() == course.service.object.digest());
    for step in course
        .steps
        .iter()
        .filter(|step| ![Kind::PreDeploy, Kind::Stop].contains(&step.kind))
    {
        let name = course.service.container_name(app, step.slot);
        let changed = |from: &str, to: &str| Difference {
            path: FieldPath::of(&[&name]),
            edit: Edit::Changed(from.into(), to.into()),
        };
        let Some((container, replica)) = step
            .replica
            .map(|at| (&course.live[at], course.replicas[at]))
        else {
            found.extend(is_drift.then(|| changed("missing", "running")));
            continue;
        };
        match (step.kind, replica.condition) {
            (Kind::Remove, _) => found.extend(is_drift.then(|| changed("surplus", "removed"))),
            (_, Condition::Failed) => found.push(changed(&container.complaint(), "running")),
            (_, Condition::Stopped) => found.push(changed(
                if container.status() == "paused" {
                    "paused"
                } else {
                    "stopped"
                },
                "running",
            )),
            _ if !is_drift => {}
            _ => {
                let adjustments = adjustments(&course.service, container, app);
                found.extend(
                    adjustments
                        .is_empty()
                        .then(|| changed("out of date", "as declared")),
                );
                found.extend(
                    adjustments
                        .into_iter()
                        .map(|Difference { path, edit }| Difference {
                            path: FieldPath::of(&[&name, &path.to_string()]),
                            edit,
                        }),
                );
            }
        }
    }
    found
        .into_iter()
        .map(|difference| Divergence {
            difference,
            rival: None,
        })
        .collect()
}

fn between(old: &Value, new: &Value) -> Vec<Difference> {
    let is_same_name = old["image"] == new["image"];
    let comparable = |spec: &Value| {
        let mut spec = spec.clone();
        let mut take = |path: &[&str]| FieldPath::of(path).remove(&mut spec);
        let (replicas, scale, pins) = (
            take(&["deploy", "replicas"]),
            take(&["scale"]),
            take(&["pins"]).unwrap_or_default(),
        );
        spec["replicas"] = replicas.or(scale).unwrap_or(1.into());
        if is_same_name {
            let pins = entries(&pins)
                .filter_map(|(_, pin)| serde_json::from_value::<Pin>(pin.clone()).ok());
            spec["image-id"] = pins
                .map(|pin| pin.short().to_owned())
                .collect::<Vec<_>>()
                .join(", ")
                .into();
        }
        for path in SIZES
            .iter()
            .filter_map(|path| path.parse::<FieldPath>().ok())
        {
            if let Some(size) = path.get_mut(&mut spec) {
                *size = in_units(size);
            }
        }
        spec
    };
    let (mut old, mut new) = (comparable(old), comparable(new));
    make_room(&mut old, &new);
    make_room(&mut new, &old);
    diff(&old, &new)
}

/// Gives `spec` an empty map wherever only `other` has a map. A section that comes or goes is then
/// compared field by field, which is how secret fields are told from the rest.
fn make_room(spec: &mut Value, other: &Value) {
    let Some(fields) = spec.as_object_mut() else {
        return;
    };
    for (key, inner) in entries(other).filter(|(_, inner)| entries(inner).next().is_some()) {
        make_room(fields.entry(key).or_insert_with(|| json!({})), inner);
    }
}

/// Compose prints sizes in bytes, which is not how they were written.
fn in_units(bytes: &Value) -> Value {
    let count: u64 = text(bytes).parse().unwrap_or(0);
    let fits = |(shift, _): &(u32, &str)| count > 0 && count.trailing_zeros() >= *shift;
    let unit = [(30, "g"), (20, "m"), (10, "k")].into_iter().find(fits);
    unit.map_or_else(
        || bytes.clone(),
        |(shift, unit)| format!("{}{unit}", count >> shift).into(),
    )
}

/// As far as a container that Compose made tells what it was made from.
fn from_container(container: &Container, new: &Value) -> Vec<Difference> {
    let mut declared = new["environment"].as_object().cloned().unwrap_or_default();
    declared.retain(|_, value| !value.is_null());
    let names = declared.keys().cloned().chain(
        PROXIES
            .iter()
            .flat_map(|name| [(*name).to_owned(), name.to_lowercase()]),
    );
    let live: Value = names
        .filter_map(|name| container.variable(&name).map(|value| (name, value)))
        .collect();
    diff(
        &json!({"image": container.body["Config"]["Image"], "environment": live}),
        &json!({"image": new["image"], "environment": declared}),
    )
}

/// The differences in what can be changed on a running container.
pub fn adjustments(service: &Service, container: &Container, app: &str) -> Vec<Difference> {
    let mut wanted = translate::adjustable(service.spec());
    let mut live: Value = entries(&wanted)
        .map(|(key, _)| (key.clone(), container.body["HostConfig"][key].clone()))
        .collect();
    if live["RestartPolicy"]["Name"] == "" {
        live["RestartPolicy"]["Name"] = "no".into();
    }
    if live["PidsLimit"].as_i64().is_some_and(|limit| limit <= 0) {
        live["PidsLimit"] = Value::Null;
    }
    // A kernel that cannot limit swap makes the engine store no limit.
    if live["MemorySwap"] == -1 || service.spec().get("memswap_limit").is_none() {
        live["MemorySwap"] = wanted["MemorySwap"].clone();
    }
    live["Name"] = container.name().into();
    wanted["Name"] = service.container_name(app, container.slot()).into();
    diff(&live, &wanted)
}

/// To the engine, no limit in an update means to leave the limit as it is.
pub fn lifts_a_limit(Difference { path, edit }: &Difference) -> bool {
    !path.starts_with(&["RestartPolicy"])
        && matches!(edit, Edit::Changed(_, new) if new.is_null() || *new == 0 || new == "")
}
