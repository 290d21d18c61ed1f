//! A declared object: its identity, its untyped body, and where it was written.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::compose;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::origin::{Origin, Place};
use crate::path::FieldPath;
use crate::reference::{Computed, Formula};

/// kubectl's copy of a whole manifest, secret values included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Metadata that the server writes. An exported manifest still has it.
pub const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// What makes an object the same object. The API version is not part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    pub kind: String,
    /// Empty for an object that belongs to no namespace.
    pub namespace: String,
    pub name: String,
    pub group: String,
}

impl ObjectId {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            group: group.to_owned(),
        }
    }

    pub fn namespace_named(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }

    /// Group and kind, for matching on.
    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    pub fn is_definition(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_compose(&self) -> bool {
        self.group == compose::GROUP
    }

    pub fn is_job(&self) -> bool {
        self.group_kind() == ("batch", "Job")
    }

    /// Whether the kind comes from outside Kubernetes itself.
    pub fn is_custom(&self) -> bool {
        self.group.contains('.') && !is_kubernetes_group(&self.group)
    }

    /// The `KIND/NAME` that flags take.
    pub fn handle(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// An object as a person names it: `KIND/NAME` or `KIND/NAMESPACE/NAME`, the kind in any case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handle {
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl Handle {
    pub fn names(&self, id: &ObjectId) -> bool {
        self.kind.eq_ignore_ascii_case(&id.kind)
            && self.name == id.name
            && self
                .namespace
                .as_ref()
                .is_none_or(|namespace| *namespace == id.namespace)
    }
}

impl From<&ObjectId> for Handle {
    fn from(id: &ObjectId) -> Self {
        Self {
            kind: id.kind.clone(),
            namespace: Some(id.namespace.clone()),
            name: id.name.clone(),
        }
    }
}

impl FromStr for Handle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('/').collect();
        match parts.as_slice() {
            [kind, namespace @ .., name] if namespace.len() < 2 && !parts.contains(&"") => {
                Ok(Self {
                    kind: (*kind).to_owned(),
                    namespace: namespace.first().map(|&namespace| namespace.to_owned()),
                    name: (*name).to_owned(),
                })
            }
            _ => Err("write KIND/NAME, such as StatefulSet/db".to_owned()),
        }
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind, self.name),
            None => write!(f, "{}/{}", self.kind, self.name),
        }
    }
}

/// The body may hold secret values, so an object neither prints nor serializes.
#[derive(Clone)]
pub struct Object {
    /// Its namespace is the one that was written, until the object is placed on a target.
    pub id: ObjectId,
    /// Many releases may have it.
    body: Arc<Value>,
    pub(crate) digest: Digest,
    pub(crate) origin: Origin,
    pub(crate) formulas: Arc<[Formula]>,
    pub(crate) computed: Arc<Computed>,
}

impl Object {
    /// Checks that `body` is an object, and drops from it what only a server may write.
    pub fn new(mut body: Value, origin: Origin) -> Result<Self> {
        let place = |path: &FieldPath, body: &Value| origin.within(&path.written_in(body));
        let id = identify(&body).map_err(|(path, error)| error.at(place(&path, &body).place()))?;
        drop_server_metadata(&mut body);
        if id.is_secret() {
            fold_string_data(&mut body)
                .map_err(|(path, error)| error.about(&id).at(origin.within(&path).place()))?;
        }
        Ok(Self {
            id,
            digest: Digest::of(&body),
            body: body.into(),
            origin,
            formulas: Arc::default(),
            computed: Arc::default(),
        })
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    /// The same object from the same place, with more filled in.
    #[must_use]
    pub fn with_body(&self, body: Value) -> Self {
        Self {
            digest: match &*self.formulas {
                [] => Digest::of(&body),
                formulas => Digest::of(&json!([body, formulas])),
            },
            body: body.into(),
            ..self.clone()
        }
    }

    /// Whether the field is hidden wherever the object is shown, whatever its value.
    pub fn hides(&self, path: &FieldPath) -> bool {
        // A misspelt `stringData` holds secrets too.
        let is_public = ["metadata", "type", "immutable"]
            .iter()
            .any(|field| path.starts_with(&[field]));
        (self.id.is_secret() && !is_public)
            || (self.id.is_compose() && compose::is_secret_field(path))
            || self.computed.conceals(path)
    }

    /// The body, with the namespace that the object was placed in.
    pub fn placed_body(&self) -> Value {
        let mut body = self.body().clone();
        let path = FieldPath::of(&["metadata", "namespace"]);
        match self.id.namespace.as_str() {
            "" => drop(path.remove(&mut body)),
            namespace => path.set(&mut body, namespace.into()),
        }
        body
    }

    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].as_str().unwrap_or_default()
    }

    /// Whether it is a Job that the cluster deletes some time after it has run.
    pub fn cleans_itself_up(&self) -> bool {
        self.id.is_job() && self.body["spec"]["ttlSecondsAfterFinished"].is_number()
    }

    /// Of the declaration, whatever its formulas come to. It is the same on every target.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn place(&self) -> &Place {
        self.origin.place()
    }

    /// The line of a field, or of the nearest thing around it that was written.
    pub fn place_of(&self, path: &FieldPath) -> Place {
        self.origin
            .within(&path.written_in(&self.body))
            .place()
            .clone()
    }

    /// Says that `error` is about this object, at its first line unless it has a better one.
    pub fn blame(&self, error: Error) -> Error {
        error.about(&self.id).at(self.place())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.id, f)
    }
}

/// The group of an `apiVersion`; empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether the API server itself serves the group. A suffix can't tell: custom resources such as
/// the Gateway API's also live under `k8s.io`.
pub(crate) fn is_kubernetes_group(group: &str) -> bool {
    match group.strip_suffix(".k8s.io") {
        Some(name) => matches!(
            name,
            "admissionregistration"
                | "apiextensions"
                | "apiregistration"
                | "certificates"
                | "coordination"
                | "discovery"
                | "events"
                | "flowcontrol.apiserver"
                | "networking"
                | "node"
                | "rbac.authorization"
                | "resource"
                | "scheduling"
                | "storage"
        ),
        None => matches!(group, "" | "apps" | "autoscaling" | "batch" | "policy"),
    }
}

/// The items of a list; none if `value` is anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of a map; none if `value` is anything else.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The text of a string; empty if `value` is anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn drop_server_metadata(body: &mut Value) {
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    }
    FieldPath::of(&["metadata", "annotations", LAST_APPLIED]).remove(body);
}

fn identify(body: &Value) -> Result<ObjectId, (FieldPath, Error)> {
    if body.get("apiVersion").is_none() && body.get("kind").is_none() {
        let error = Error::new("this is not a Kubernetes object: it has no `apiVersion` or `kind`")
            .hint("add them, or move the file out of the folder that is applied");
        return Err((FieldPath::default(), error));
    }
    let field = |fields: &[&str], required: bool| {
        let path = FieldPath::of(fields);
        let error = match path
            .get(body)
            .filter(|value| !value.is_null() && *value != "")
        {
            Some(Value::String(text)) => return Ok(text.as_str()),
            None if !required => return Ok(""),
            None if fields.len() > 1 && body["metadata"].get("generateName").is_some() => {
                Error::new("`generateName` gives another object on every run")
                    .hint("set `metadata.name`; a Job that changes is replaced")
            }
            None => Error::new(format!("`{path}` is missing")).hint("every object needs one"),
            Some(_) => Error::new(format!("`{path}` must be text")).hint("put it in quotes"),
        };
        Err((path, error))
    };
    let id = ObjectId::new(
        group_of(field(&["apiVersion"], true)?),
        field(&["kind"], true)?,
        field(&["metadata", "namespace"], false)?,
        field(&["metadata", "name"], true)?,
    );
    // These would point a request at another resource.
    for (field, name) in [("name", &id.name), ("namespace", &id.namespace)] {
        if name == "." || name == ".." || name.contains(['/', '%']) {
            let error = Error::new(format!("{name:?} cannot be a {field}"))
                .hint("use letters, digits and dashes");
            return Err((FieldPath::of(&["metadata", field]), error));
        }
    }
    Ok(id)
}

/// The server stores `stringData` as `data` but tracks no owner for it there, so a removed key
/// would stay and an edit would go unseen. Errors name the key and never the value.
fn fold_string_data(secret: &mut Value) -> Result<(), (FieldPath, Error)> {
    for section in ["data", "stringData"] {
        let path = FieldPath::of(&[section]);
        let entries = match &secret[section] {
            Value::Null => continue,
            Value::Object(entries) => entries,
            _ => return Err((path, Error::new(format!("`{section}` must be a map")))),
        };
        if let Some((key, _)) = entries.iter().find(|(_, v)| !v.is_string() && !v.is_null()) {
            let error = Error::new(format!("`{section}.{key}` must be text"));
            return Err((path.field(key), error.hint("put the value in quotes")));
        }
    }
    if let Some(Value::Object(entries)) = FieldPath::of(&["stringData"]).remove(secret) {
        for (key, value) in entries {
            FieldPath::of(&["data", &key]).set(secret, BASE64_STANDARD.encode(text(&value)).into());
        }
    }
    Ok(())
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    /// An object in the namespace `shop`, with `rest` as its other top-level fields.
    pub(crate) fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Object {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"]["name"] = name.into();
        rest["metadata"]["namespace"] = "shop".into();
        Object::new(rest, Origin::named("test")).unwrap()
    }

    fn refusal(body: Value) -> String {
        Object::new(body, Origin::named("test"))
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn string_data_is_folded_into_data_and_wins() {
        let body = json!({"data": {"a": "eA==", "b": "eA=="}, "stringData": {"a": "y"}});
        let secret = object("v1", "Secret", "db", body);
        assert_eq!(secret.body()["data"], json!({"a": "eQ==", "b": "eA=="}));
        assert!(secret.body().get("stringData").is_none());
    }

    #[test]
    fn a_secret_value_of_the_wrong_type_is_not_echoed() {
        let message = refusal(json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"},
            "stringData": {"pin": 987_654},
        }));
        assert_eq!(message, "test: Secret db: `stringData.pin` must be text");
    }

    #[test]
    fn an_exported_object_equals_the_one_that_was_written() {
        let exported = json!({"metadata": {"uid": "1", "resourceVersion": "7"}});
        assert_eq!(
            object("v1", "ConfigMap", "a", exported).digest(),
            object("v1", "ConfigMap", "a", json!({})).digest()
        );
    }

    #[test]
    fn a_name_cannot_climb_out_of_its_collection() {
        let body = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "../secrets/a"}});
        assert!(refusal(body).contains("cannot be a name"));
    }

    #[test]
    fn a_handle_names_an_object_with_or_without_its_namespace() {
        let id = ObjectId::new("apps", "StatefulSet", "shop", "db");
        let names = |text: &str| text.parse::<Handle>().unwrap().names(&id);
        assert!(names("statefulset/db") && names("StatefulSet/shop/db"));
        assert!(!names("StatefulSet/other/db") && !names("Service/db"));
        assert!("db".parse::<Handle>().is_err());
    }

    #[test]
    fn a_kind_is_custom_unless_the_api_server_itself_serves_its_group() {
        let is_custom = |group| ObjectId::new(group, "Kind", "", "a").is_custom();
        let own = ["", "apps", "networking.k8s.io", compose::GROUP];
        assert_eq!(own.map(is_custom), [false; 4]);
        let added = [
            "example.com",
            "gateway.networking.k8s.io",
            "policy.networking.k8s.io",
        ];
        assert_eq!(added.map(is_custom), [true; 3]);
    }
}
