//! The manifests of a bundle that has neither a chart nor a kustomization, with its overlays.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::manifests;
use crate::recipe::Patch;
use crate::render::patch::target_of;
use crate::yaml::Document;

pub(super) const FOLDER: &str = "overlays";

/// A file of the result, and the files that patch it. All paths are within the bundle.
struct Stack<'a> {
    base: &'a Path,
    patches: Vec<&'a Path>,
}

/// In an overlay, a file replaces its namesake, and `NAME_patch.yaml` patches `NAME.yaml`.
pub(super) fn resolve(
    folder: &Path,
    files: &[&Path],
    overlays: &[String],
) -> Result<(Vec<PathBuf>, Vec<Patch>)> {
    let alone = |base| Stack {
        base,
        patches: Vec::new(),
    };
    let plain = files.iter().filter(|file| !file.starts_with(FOLDER));
    let mut stacks: BTreeMap<PathBuf, Stack> =
        plain.map(|&it| (it.to_owned(), alone(it))).collect();
    for overlay in overlays {
        let root = Path::new(FOLDER).join(overlay);
        // In name order, so a file comes before its patch.
        for &file in files {
            let Ok(name) = file.strip_prefix(&root) else {
                continue;
            };
            let Some(patched) = patched_by(name) else {
                stacks.insert(name.to_owned(), alone(file));
                continue;
            };
            let stack = stacks.get_mut(&patched).ok_or_else(|| {
                Error::new(format!("there is no {} to patch", patched.display()))
                    .at(&manifests::place(&folder.join(file)))
                    .hint("give the patch the path and the extension of the file that it is for")
            })?;
            stack.patches.push(file);
        }
    }
    let mut patches = Vec::new();
    for stack in stacks.values().filter(|stack| !stack.patches.is_empty()) {
        let read = |file| manifests::documents(&folder.join(file), &mut Vec::new());
        let objects = read(stack.base)?;
        for file in &stack.patches {
            patches.extend(
                read(file)?
                    .into_iter()
                    .flat_map(|patch| aim(patch, &objects)),
            );
        }
    }
    Ok((
        stacks.values().map(|it| folder.join(it.base)).collect(),
        patches,
    ))
}

fn patched_by(file: &Path) -> Option<PathBuf> {
    let (stem, extension) = file.file_name()?.to_str()?.split_once("_patch.")?;
    Some(file.with_file_name(format!("{stem}.{extension}")))
}

/// A patch is for the object of its file that it names, or else for the first.
fn aim(Document { value, origin }: Document, objects: &[Document]) -> Vec<Patch> {
    let agrees = |object: &&Document| {
        let is_same = |at| {
            value
                .pointer(at)
                .is_none_or(|it| object.value.pointer(at) == Some(it))
        };
        is_same("/kind") && is_same("/metadata/name")
    };
    let object = objects.iter().find(agrees).or(objects.first());
    // Kustomize's merge keeps an object's name and namespace, which Fleet's can change.
    let moves = ["/metadata/name", "/metadata/namespace"]
        .into_iter()
        .filter_map(|path| {
            let new = value
                .pointer(path)
                .filter(|new| object.is_some_and(|it| it.value.pointer(path) != Some(new)));
            Some(json!({"op": "add", "path": path, "value": new?}))
        });
    let moves: Vec<Value> = moves.collect();
    let steps = std::iter::once(value).chain((!moves.is_empty()).then(|| moves.into()));
    let patch = |patch| Patch {
        target: object.map(|object| target_of(&object.value)),
        patch,
        formulas: Vec::new(),
        place: origin.place().clone(),
    };
    steps.map(patch).collect()
}
