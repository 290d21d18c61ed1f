//! A Compose project as objects: the form that the source writes and the Docker driver reads.
//!
//! A body is what `docker compose config` prints for one service, network or volume, beside the
//! usual `apiVersion`, `kind` and `metadata.name`. Networks and volumes go by their real names.
//! A service also has these keys:
//!
//! | key | holds |
//! |---|---|
//! | `files` | by path in the container: `content` in base64 (none for a folder), `mode`, `uid`, `gid`, `secret` |
//! | `pins` | by platform: the `id` or `digest` that `image` stands for |
//! | `variables` | by name: the secret values that Compose filled into other keys than `environment`, to be masked |
//! | `x-ports` | `HOSTNAME:PORT/SCHEME` for each route; host ports have moved to `ports` |
//!
//! A mount of the type `shipped` is filled from `files`.

use std::path::PathBuf;

use serde_json::Value;

use crate::object::ObjectId;
use crate::path::FieldPath;

pub const GROUP: &str = "compose";
pub const API_VERSION: &str = "compose/v1";
pub const SERVICE: &str = "Service";
pub const NETWORK: &str = "Network";
pub const VOLUME: &str = "Volume";

/// On a remote host, each app's writable folders are in a folder of its name in here.
pub const DATA_FOLDER: &str = "/var/lib/regatta";

/// Stands for `..` in the path of such a folder.
pub const PARENT_FOLDER: &str = "_up";

/// What a render knows beyond the objects, and a stored revision does not.
#[derive(Clone, Debug, Default)]
pub struct Circumstances {
    pub folder: PathBuf,
    /// Objects that only inactive profiles have. They are neither applied nor pruned.
    pub dormant: Vec<ObjectId>,
    pub blanks: Vec<Blank>,
}

/// A field that has an unset variable in it, which Compose has made empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Blank {
    pub service: String,
    pub path: FieldPath,
    pub variable: String,
}

pub fn id(kind: &str, name: &str) -> ObjectId {
    ObjectId::new(GROUP, kind, "", name)
}

/// The network on which the proxy reaches an app's published services, and nothing else.
pub fn ingress_network(app: &str) -> String {
    format!("{app}_regatta-ingress")
}

pub fn is_published(service: &Value) -> bool {
    service.get("x-ports").is_some() || service.get("x-caddy").is_some()
}

/// Whether the field of a service is hidden in plans, whatever its value.
pub(crate) fn is_secret_field(path: &FieldPath) -> bool {
    path.starts_with(&["environment"])
        || path.starts_with(&["variables"])
        || path.starts_with(&["x-pre_deploy", "environment"])
        || (path.starts_with(&["files"]) && path.last_field() == Some("content"))
}

/// What the plan shows of a new service, beside its image.
pub(crate) fn headlines() -> [FieldPath; 6] {
    let paths = [
        &["deploy", "mode"][..],
        &["deploy", "replicas"],
        &["x-ports"],
        &["x-caddy"],
        &["deploy", "labels"],
        &["labels"],
    ];
    paths.map(FieldPath::of)
}
