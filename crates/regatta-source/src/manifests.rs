//! Reads plain manifests from a file, a folder or standard input.

use std::io;
use std::path::{Path, PathBuf};

use regatta_core::desired::MOST_OBJECTS;
use regatta_core::object::Object;
use regatta_core::origin::Place;
use regatta_core::path::{FieldPath, Step};
use regatta_core::{Error, Result};
use serde_json::Value;
use walkdir::WalkDir;

use crate::recipe::{CHART_FILE, KUSTOMIZATIONS};
use crate::yaml::{self, Document};
use crate::{bounds, text, tree};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

/// The key that marks a saved plan. One that lies among the manifests is not one of them.
pub const SAVED_PLAN: &str = "regattaPlan";

/// Files that make their folder something other than plain manifests.
const OTHER_FORMATS: [(&str, &str); 2] = [
    (KUSTOMIZATIONS[0], "a Kustomize folder"),
    (CHART_FILE, "a Helm chart"),
];

/// What could be read, and what could not. The readable objects can still be validated, so that
/// one run reports everything.
#[derive(Clone, Debug, Default)]
pub struct Manifests {
    pub objects: Vec<Object>,
    pub errors: Vec<Error>,
    pub notes: Vec<String>,
}

/// [`Manifests`] as they were written: expressions and patches can still change them.
#[derive(Clone, Default)]
pub(crate) struct Written {
    pub documents: Vec<Document>,
    pub errors: Vec<Error>,
    pub notes: Vec<String>,
}

/// A folder is read with its subfolders, apart from hidden ones.
pub fn read(path: &Path) -> Result<Manifests> {
    Written::read(path).map(Manifests::from)
}

/// The YAML or JSON documents in one file, or on standard input.
pub fn documents(file: &Path, notes: &mut Vec<String>) -> Result<Vec<Document>> {
    if file != Path::new(STANDARD_INPUT) {
        return yaml::read(&place(file).file, &tree::read(file)?, notes);
    }
    bounds::check(file)?;
    let place = Place::new("(standard input)", None);
    let bytes = text::load(io::stdin()).map_err(|error| unreadable(&error).at(&place))?;
    yaml::read(&place.file, &bytes, notes)
}

/// A file as errors name it.
pub(crate) fn place(file: &Path) -> Place {
    let shown = file.strip_prefix(".").unwrap_or(file);
    let shown = if shown == Path::new("") { file } else { shown };
    Place::new(shown.display().to_string(), None)
}

/// The items of a `List`, a `RoleList` or the like; any other document as it is.
pub fn unlist(Document { mut value, origin }: Document) -> Vec<Document> {
    let item_kind = value["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"))
        .map(str::to_owned);
    let (Some(item_kind), Some(items)) = (item_kind, value.get_mut("items")) else {
        return vec![Document { value, origin }];
    };
    let items = match items.take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        other => vec![other],
    };
    let item = |(index, mut item): (usize, Value)| {
        // The server leaves these out of the items of a typed list.
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields
                .entry("kind")
                .or_insert_with(|| item_kind.as_str().into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| value["apiVersion"].clone());
        }
        let origin = origin.within(&FieldPath::of(&["items"]).then(Step::Index(index)));
        unlist(Document {
            value: item,
            origin,
        })
    };
    items.into_iter().enumerate().flat_map(item).collect()
}

impl Written {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_files(&files(path)?)
    }

    pub fn read_files(files: &[PathBuf]) -> Result<Self> {
        let mut written = Self::default();
        for file in files {
            let read = documents(file, &mut written.notes);
            written.add(read)?;
        }
        Ok(written)
    }

    /// Passes over the documents that are no objects, and says so.
    pub fn only_objects(mut self) -> Self {
        for other in self
            .documents
            .extract_if(.., |it| it.value.get("kind").is_none())
        {
            let place = other.origin.place();
            self.notes
                .push(format!("{place}: this has no `kind`, and is left out"));
        }
        self
    }

    pub fn into_objects(self, object: impl Fn(Document) -> Result<Object>) -> Manifests {
        let mut manifests = Manifests {
            objects: Vec::new(),
            errors: self.errors,
            notes: self.notes,
        };
        for document in self.documents {
            match object(document) {
                Ok(object) => manifests.objects.push(object),
                Err(error) => manifests.errors.push(error),
            }
        }
        manifests
    }

    /// Takes in what came of reading one file. Only too many objects end the reading.
    pub fn add(&mut self, read: Result<Vec<Document>>) -> Result<()> {
        match read {
            Ok(mut documents) => {
                documents.retain(|document| document.value.get(SAVED_PLAN).is_none());
                self.documents
                    .extend(documents.into_iter().flat_map(unlist));
            }
            Err(error) => self.errors.push(error),
        }
        if self.documents.len() > MOST_OBJECTS {
            return Err(
                Error::new(format!("a release can have at most {MOST_OBJECTS} objects"))
                    .hint("split it into several apps"),
            );
        }
        Ok(())
    }
}

impl From<Written> for Manifests {
    fn from(written: Written) -> Self {
        written.into_objects(|Document { value, origin }| Object::new(value, origin))
    }
}

/// Whether this is `regatta.yaml` or `fleet.yaml`, which may lie among the files that they describe.
pub(crate) fn is_configuration(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    ["regatta.yaml", "regatta.yml", "fleet.yaml", "fleet.yml"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

pub(crate) fn is_a_saved_plan(content: &[u8]) -> bool {
    let is_one = |json: &str| {
        json.starts_with('{')
            && serde_json::from_str::<Value>(json).is_ok_and(|it| it.get(SAVED_PLAN).is_some())
    };
    text::decode("", content).is_ok_and(|json| is_one(&json))
}

/// A manifest may go by the same name.
pub(crate) fn is_no_manifest(file: &Path) -> bool {
    let has_kind = |document: &Document| document.value.get("kind").is_some();
    is_configuration(file)
        && documents(file, &mut Vec::new()).is_ok_and(|read| !read.iter().any(has_kind))
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    bounds::check(path)?;
    if !path.is_dir() || path == Path::new(STANDARD_INPUT) {
        return Ok(vec![path.to_owned()]);
    }
    let walk = WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    let visible = walk.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    let mut files = Vec::new();
    for entry in visible {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.path().is_some_and(is_a_broken_link_to_no_manifest) => continue,
            // A folder that cannot be read is no empty folder: its objects would be pruned.
            Err(error) => {
                bounds::check(error.path().unwrap_or(path))?;
                let place = Place::new(error.path().unwrap_or(path).display().to_string(), None);
                return Err(unreadable(&error.into()).at(&place));
            }
        };
        if entry.file_type().is_dir() && entry.path_is_symlink() {
            bounds::check(entry.path())?;
        }
        if entry.file_type().is_dir() || !has_manifest_extension(entry.path()) {
            continue;
        }
        if is_no_manifest(entry.path()) {
            continue;
        }
        check_format(entry.path())?;
        files.push(entry.into_path());
    }
    Ok(files)
}

/// Refuses the file that makes its folder a chart or a kustomization, also under a name that Helm
/// and Kustomize would not find. A manifest may go by such a name in another letter case.
fn check_format(file: &Path) -> Result<()> {
    let is_a_manifest = |document: &Document| {
        let api = document.value["apiVersion"].as_str().unwrap_or_default();
        document.value.get("kind").is_some() && !api.starts_with("kustomize.config.k8s.io/")
    };
    let has_manifests =
        || documents(file, &mut Vec::new()).is_ok_and(|read| read.iter().any(is_a_manifest));
    let (found, stem) = (file.file_name(), file.file_stem().unwrap_or_default());
    for (name, format) in OTHER_FORMATS {
        let wanted = name.trim_end_matches(".yaml");
        if !stem.eq_ignore_ascii_case(wanted) || (stem != wanted && has_manifests()) {
            continue;
        }
        let is_found = |known: &&str| found == Some(known.as_ref());
        let hint = if KUSTOMIZATIONS.iter().chain([&CHART_FILE]).any(is_found) {
            format!("make the folder with {name} an app of its own, or move it out of this one")
        } else {
            format!("rename it to {name}, in just this spelling")
        };
        let error = Error::new(format!("this is part of {format}, not a plain manifest"));
        return Err(error.at(&place(file)).hint(hint));
    }
    Ok(())
}

pub(crate) fn has_manifest_extension(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    ["yaml", "yml", "json"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// One without an extension may have led to a folder.
fn is_a_broken_link_to_no_manifest(link: &Path) -> bool {
    let is_hidden = link
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !link.exists() && (is_hidden || (link.extension().is_some() && !has_manifest_extension(link)))
}

pub(crate) fn unreadable(error: &io::Error) -> Error {
    if error.kind() == io::ErrorKind::FileTooLarge {
        return Error::new(error.to_string()).hint("split it into several files");
    }
    Error::new(format!("cannot read it: {error}")).hint("check the path and its permissions")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn map(name: &str) -> String {
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
    }

    fn folder(files: &[(&str, &str)]) -> Result<Manifests> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(folder.path())
    }

    fn names(manifests: &Manifests) -> Vec<&str> {
        manifests
            .objects
            .iter()
            .map(|object| object.id.name.as_str())
            .collect()
    }

    #[test]
    fn a_folder_gives_its_manifests_and_nothing_else() {
        let read = folder(&[
            ("A.YML", &map("a")),
            ("sub folder/b.yaml", &map("b")),
            (".git/c.yaml", &map("c")),
            ("README.md", "text"),
            ("regatta.yaml", "apps: {}"),
            ("plan.json", r#"{"regattaPlan": 1}"#),
        ])
        .unwrap();
        assert_eq!((names(&read), read.errors.len()), (vec!["a", "b"], 0));
    }

    #[test]
    fn a_broken_file_does_not_hide_the_others() {
        let read = folder(&[
            ("a.yaml", "a: ["),
            ("b.yaml", &map("b")),
            ("c.yaml", "plain: text"),
        ])
        .unwrap();
        assert_eq!((names(&read), read.errors.len()), (vec!["b"], 2));
    }

    #[test]
    fn the_items_of_a_list_keep_their_own_lines() {
        let list = "apiVersion: v1\nkind: SecretList\nitems:\n- metadata: {name: a}\n- metadata: {name: b}\n";
        let read = folder(&[("list.yaml", list)]).unwrap();
        let second = &read.objects[1];
        assert_eq!(
            (second.id.kind.as_str(), second.place().line),
            ("Secret", Some(5))
        );
    }

    #[test]
    fn a_kustomize_folder_is_not_taken_for_manifests() {
        let error = folder(&[("kustomization.yaml", ""), ("patch.yaml", &map("a"))]).unwrap_err();
        assert!(error.to_string().contains("Kustomize"));
    }
}
