//! What a bundle does to its objects after they are rendered: a kustomization over a chart, and a
//! namespace for all of them.

use regatta_core::desired::Scopes;
use regatta_core::{Error, Result};
use serde_json::Value;

use super::{chart, kustomize, patch};
use crate::manifests::{Manifests, Written};
use crate::program::Scratch;
use crate::recipe::{KUSTOMIZATIONS, Kustomization};
use crate::yaml::Document;
use crate::{tree, values};

/// Fleet's name for the chart's objects, which a kustomization may list itself.
const RENDERED: &str = "fleet-manifests.yaml";

/// The objects become the first of the kustomization's resources, in a copy of its files.
pub(super) fn kustomize(documents: Vec<Document>, over: &Kustomization) -> Result<Vec<Document>> {
    let is_a_hook = |document: &Document| chart::hook_events(&document.value).is_some();
    let (hooks, objects): (Vec<_>, Vec<_>) = documents.into_iter().partition(is_a_hook);
    let copy = Scratch::new()?;
    for file in over.files.iter() {
        let original = over.root.join(file);
        if !KUSTOMIZATIONS
            .iter()
            .any(|name| *file == over.dir.join(name))
        {
            copy.write(file, tree::read(&original)?)?;
            continue;
        }
        let mut fields = values::read(&original)?;
        let mut resources = fields
            .get("resources")
            .and_then(Value::as_array)
            .cloned()
            .unwrap_or_default();
        if !resources.contains(&RENDERED.into()) {
            resources.insert(0, RENDERED.into());
        }
        fields.insert("resources".to_owned(), resources.into());
        copy.write(file, super::json_for_yaml(&fields.into()))?;
        copy.write(over.dir.join(RENDERED), patch::stream(&objects)?)?;
    }
    let place = kustomize::place(&over.root.join(&over.dir));
    let mut built = kustomize::build(&copy.path().join(&over.dir), &place)?;
    patch::restore_origins(&mut built, &objects);
    built.extend(hooks);
    Ok(built)
}

/// Moves every object into `namespace`. One that belongs to no namespace is an error.
pub(super) fn confine(written: &mut Written, namespace: &str) -> Result<()> {
    let objects = Manifests::from(written.clone()).objects;
    let scopes = Scopes::built_in(&objects);
    let outside = objects.iter().filter(|it| !scopes.is_namespaced(&it.id));
    Error::all(outside.map(|object| {
        let error = Error::new(format!(
            "it belongs to no namespace, and the bundle is confined to {namespace}"
        ));
        object.blame(error.hint("write `defaultNamespace` in place of `namespace`"))
    }))?;
    for document in &mut written.documents {
        if let Some(written) = document.value.pointer_mut("/metadata/namespace") {
            *written = namespace.into();
        }
    }
    Ok(())
}
