//! Has Kustomize apply patches to rendered objects, and finds the patches that match none.

use std::collections::{BTreeSet, HashMap};

use regatta_core::object::{group_of, text};
use regatta_core::origin::Place;
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::kustomize;
use crate::program::Scratch;
use crate::recipe::Patch;
use crate::yaml::{self, Document};

/// Kustomize passes over a patch whose target is not there. So each patch has a twin that leaves
/// this annotation, with the patch's position, on the objects that it matches.
const MARK: &str = "patched.regatta.dev/";

type Identity = [String; 4];

/// One entry of a kustomization's `patches`.
struct Entry {
    target: Value,
    patch: Value,
}

pub(super) fn apply(documents: Vec<Document>, patches: &[Patch]) -> Result<Vec<Document>> {
    let Some(first) = patches.first() else {
        return Ok(documents);
    };
    let entries = patches.iter().map(Entry::of).collect::<Result<Vec<_>>>()?;
    let (mut result, mut matched) = (Vec::new(), BTreeSet::new());
    for batch in batches(documents) {
        // Kustomize does not say which patch it failed on.
        let culprit = |error| {
            let mut starts = (1..=entries.len()).zip(patches);
            let failed = starts.find_map(|(count, patch)| {
                run(&batch, &entries[..count], None, &patch.place).err()
            });
            failed.unwrap_or(error)
        };
        let mut built = run(&batch, &entries, None, &first.place).map_err(culprit)?;
        take_marks(&mut built, &mut matched);
        // A mark goes with the object or the annotations that a patch deletes.
        for (at, entry) in entries.iter().enumerate() {
            if !matched.contains(&at) {
                let mut probed = run(&batch, &entries[..at], Some(entry), &first.place)?;
                take_marks(&mut probed, &mut matched);
            }
        }
        restore_origins(&mut built, &batch);
        result.append(&mut built);
    }
    let idle = (patches.iter().enumerate()).filter(|(at, _)| !matched.contains(at));
    Error::all(idle.map(|(_, patch)| {
        Error::new("this patch matches no object")
            .at(&patch.place)
            .hint("correct its kind, name or namespace, or limit it to the targets that have the object")
    }))?;
    Ok(result)
}

/// Gives objects that went through Kustomize the places that they had before.
pub(super) fn restore_origins(built: &mut [Document], before: &[Document]) {
    let origins: HashMap<Identity, _> = (before.iter())
        .map(|document| (identity(&document.value), &document.origin))
        .collect();
    for document in built {
        if let Some(&origin) = origins.get(&identity(&document.value)) {
            document.origin = origin.clone();
        }
    }
}

/// The documents as one file.
pub(super) fn stream(documents: &[Document]) -> Result<String> {
    let each = |document: &Document| Ok(format!("---\n{}", yaml::write(&document.value)?));
    documents.iter().map(each).collect()
}

impl Entry {
    fn of(written: &Patch) -> Result<Self> {
        let mut patch = written.patch.clone();
        let target = match (&written.target, &patch) {
            (Some(target), Value::Array(_) | Value::Object(_)) => target.clone(),
            (None, Value::Object(_)) if patch["metadata"]["name"].is_string() => target_of(&patch),
            _ => {
                return Err(Error::new("this patch does not say which object it is for")
                    .at(&written.place)
                    .hint("give it a `target`, or its own `kind` and `metadata.name`"));
            }
        };
        // Kustomize wants these even where the target decides, and then ignores them.
        for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"]].map(FieldPath::of) {
            if patch.is_object() && path.get(&patch).is_none() {
                path.set(&mut patch, "any".into());
            }
        }
        Ok(Self {
            target: target.into(),
            patch,
        })
    }

    fn json(&self, patch: &Value) -> Value {
        json!({"target": self.target, "patch": super::json_for_yaml(patch)})
    }

    fn mark(&self, at: usize) -> Value {
        let annotations = json!({format!("{MARK}{at}"): "yes"});
        let metadata = json!({"name": "any", "annotations": annotations});
        self.json(&json!({"apiVersion": "any", "kind": "any", "metadata": metadata}))
    }
}

/// The target that is this very object. A target's fields are regular expressions.
pub(crate) fn target_of(object: &Value) -> Map<String, Value> {
    let fields = ["group", "kind", "namespace", "name"].into_iter();
    let named = fields
        .zip(identity(object))
        .filter(|(_, value)| !value.is_empty());
    named
        .map(|(field, value)| (field.to_owned(), value.replace('.', "\\.").into()))
        .collect()
}

fn identity(object: &Value) -> Identity {
    let metadata = &object["metadata"];
    [
        group_of(text(&object["apiVersion"])),
        text(&object["kind"]),
        text(&metadata["namespace"]),
        text(&metadata["name"]),
    ]
    .map(str::to_owned)
}

/// Kustomize refuses two objects with one name, but a hook may share its name with another.
fn batches(documents: Vec<Document>) -> Vec<Vec<Document>> {
    let mut batches: Vec<Vec<Document>> = Vec::new();
    let mut seen: HashMap<Identity, usize> = HashMap::new();
    for document in documents {
        let namesakes = seen.entry(identity(&document.value)).or_default();
        match batches.get_mut(*namesakes) {
            Some(batch) => batch.push(document),
            None => batches.push(vec![document]),
        }
        *namesakes += 1;
    }
    batches
}

/// Applies `entries`, and then only marks what `next` matches.
fn run(
    batch: &[Document],
    entries: &[Entry],
    next: Option<&Entry>,
    place: &Place,
) -> Result<Vec<Document>> {
    let patches: Vec<Value> = (entries.iter().enumerate())
        .flat_map(|(at, entry)| [entry.mark(at), entry.json(&entry.patch)])
        .chain(next.map(|entry| entry.mark(entries.len())))
        .collect();
    let folder = Scratch::new()?;
    folder.write("objects.yaml", stream(batch)?)?;
    let kustomization = json!({"resources": ["objects.yaml"], "patches": patches});
    folder.write("kustomization.yaml", kustomization.to_string())?;
    kustomize::build(folder.path(), place)
}

fn take_marks(documents: &mut [Document], matched: &mut BTreeSet<usize>) {
    for Document { value, .. } in documents {
        let Some(Value::Object(annotations)) = value.pointer_mut("/metadata/annotations") else {
            continue;
        };
        annotations.retain(|key, _| {
            let at = key.strip_prefix(MARK).and_then(|at| at.parse().ok());
            at.map(|at| matched.insert(at)).is_none()
        });
        if annotations.is_empty() {
            FieldPath::of(&["metadata", "annotations"]).remove(value);
        }
    }
}
