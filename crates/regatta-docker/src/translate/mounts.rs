//! Turns a service's mounts into the engine's two ways to mount.
//!
//! Only the older, `Binds`, makes a missing folder and relabels for `SELinux`. Only the newer,
//! `Mounts`, has the other options.

use regatta_core::object::{entries, items, text};
use serde_json::{Value, json};

use super::{Surroundings, size};

use crate::files;
use crate::service::Service;

/// `Binds` and `Mounts`.
pub fn of(service: &Service, around: &Surroundings) -> (Value, Value) {
    let (short, long): (Vec<_>, Vec<_>) =
        service.mounts().iter().partition(|mount| is_short(mount));
    let mut mounts: Vec<Value> = long
        .into_iter()
        .map(|mount| long_form(mount, around))
        .collect();

    for (target, name) in around
        .carried
        .iter()
        .filter(|(target, _)| !covers(service, target))
    {
        mounts.push(json!({"Type": "volume", "Source": name, "Target": target}));
    }
    for (number, bundle) in around.files.iter().enumerate() {
        // Mounting the volume itself keeps `docker volume prune` from taking it.
        let suffix = if number == 0 {
            String::new()
        } else {
            format!("-{number}")
        };
        let target = format!("{}{suffix}", files::MOUNT);
        mounts.push(json!({
            "Type": "volume", "Source": bundle.volume, "Target": target, "ReadOnly": true,
        }));
    }
    (short.into_iter().map(short_form).collect(), mounts.into())
}

fn is_short(mount: &Value) -> bool {
    match text(&mount["type"]) {
        "bind" => mount["bind"]["create_host_path"] != false,
        "volume" => mount["source"].is_string() && entries(&mount["volume"]).next().is_none(),
        _ => false,
    }
}

fn short_form(mount: &Value) -> String {
    let mut options = vec![
        if mount["read_only"] == true {
            "ro"
        } else {
            "rw"
        },
        text(&mount["bind"]["selinux"]),
        text(&mount["bind"]["propagation"]),
    ];
    options.retain(|option| !option.is_empty());
    let (source, target) = (text(&mount["source"]), text(&mount["target"]));
    format!("{source}:{target}:{}", options.join(","))
}

fn long_form(mount: &Value, around: &Surroundings) -> Value {
    let target = text(&mount["target"]);
    let mut long = json!({
        "Type": mount["type"],
        "Source": mount["source"],
        "Target": target,
        "ReadOnly": mount["read_only"] == true,
        "Consistency": mount["consistency"],
    });
    match text(&mount["type"]) {
        "shipped" => {
            let writable = (mount["read_only"] != true).then_some(target);
            let bundle = around
                .files
                .iter()
                .find(|bundle| bundle.writable.as_deref() == writable);
            let folder = bundle.map_or("", |bundle| &bundle.folder);
            long["Type"] = "bind".into();
            long["Source"] = format!("{folder}{target}").into();
        }
        "bind" => long["BindOptions"] = json!({"Propagation": mount["bind"]["propagation"]}),
        "tmpfs" => {
            let options = &mount["tmpfs"];
            long["TmpfsOptions"] =
                json!({"SizeBytes": size(&options["size"]), "Mode": options["mode"]});
        }
        _ => {
            let options = &mount["volume"];
            long["VolumeOptions"] =
                json!({"NoCopy": options["nocopy"], "Subpath": options["subpath"]});
            if mount["source"].is_null()
                && let Some(name) = around.carried.get(target)
            {
                long["Source"] = name.as_str().into();
            }
        }
    }
    long
}

fn covers(service: &Service, target: &str) -> bool {
    let mounted = service.mounts().iter().map(|mount| text(&mount["target"]));
    let temporary = items(&service.spec()["tmpfs"])
        .iter()
        .filter_map(|entry| text(entry).split(':').next());
    mounted
        .chain(temporary)
        .any(|other| other.trim_end_matches('/') == target)
}
