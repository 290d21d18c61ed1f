//! Brings what Compose 2 prints to the form of Compose 5, so that both give the same containers.

use regatta_core::object::{items, text};
use regatta_core::path::FieldPath;
use serde_json::{Value, json};

/// `raw` is the service as it was written, or null.
pub(super) fn update(service: &mut Value, raw: &Value) {
    for (at, mount) in list(service, "volumes").enumerate() {
        let written = items(&raw["volumes"]);
        let same = written.iter().find(|it| it["target"] == mount["target"]);
        // A target with a variable in it is known by its position.
        let by_position = || {
            written
                .get(at)
                .filter(|it| text(&it["target"]).contains('$'))
        };
        update_mount(mount, same.or_else(by_position).unwrap_or(&Value::Null));
    }
    for device in list(service, "devices") {
        if let Some(written) = device.as_str() {
            let mut parts = written.split(':');
            let source = parts.next().unwrap_or_default();
            let (target, permissions) = (parts.next().unwrap_or(source), parts.next());
            let permissions = permissions.unwrap_or("rwm");
            *device = json!({"source": source, "target": target, "permissions": permissions});
        }
    }
}

/// Compose 2 prints this setting only if it is true, and Compose 5 only if it is false.
fn update_mount(mount: &mut Value, written: &Value) {
    let creates = FieldPath::of(&["bind", "create_host_path"]);
    if creates.get(written).is_some_and(|it| *it == false) {
        mount["bind"]["create_host_path"] = false.into();
    } else if creates.get(mount).is_some_and(|it| *it == true) {
        creates.remove(mount);
    }
}

fn list<'a>(service: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    let list = service.get_mut(key).and_then(Value::as_array_mut);
    list.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compose_2_gives_what_compose_5_does() {
        let service = |short: Value, strict: Value, devices: Value| {
            let mounts = json!([{"target": "/a", "bind": short}, {"target": "/b", "bind": strict}]);
            json!({"volumes": mounts, "devices": devices})
        };
        let [yes, no] = [true, false].map(|creates| json!({"create_host_path": creates}));
        let raw = service(yes.clone(), no.clone(), Value::Null);
        let old = service(yes, json!({}), json!(["/dev/a", "/dev/b:/dev/c:r"]));
        let devices = json!([
            {"source": "/dev/a", "target": "/dev/a", "permissions": "rwm"},
            {"source": "/dev/b", "target": "/dev/c", "permissions": "r"},
        ]);
        let new = service(json!({}), no, devices);
        for mut printed in [old, new.clone()] {
            update(&mut printed, &raw);
            assert_eq!(printed, new);
        }
    }
}
