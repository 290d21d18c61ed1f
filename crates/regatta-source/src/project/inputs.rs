//! What the parts of a file share: variables, secrets and files, each read once and when needed.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_core::mask::Secret;
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde_json::Value;

use super::findings::{Findings, suggestion};
use super::{Vars, format};
use crate::recipe::Source;
use crate::render::memo::Memo;
use crate::template::{Reference, SECRETS};
use crate::values::{self, Values};
use crate::{bounds, manifests, text};

#[derive(Default)]
pub struct Inputs {
    /// The folder of the file, which its paths start from.
    folder: PathBuf,
    pub defaults: Vars,
    secrets: BTreeMap<String, Option<Store>>,
    secret_values: Memo<String, Result<Secret, Remedy>>,
    sources: Memo<PathBuf, Result<Source>>,
    values: Memo<PathBuf, Result<Arc<Values>>>,
    documents: Memo<PathBuf, Result<Vec<Value>>>,
}

/// What to do about a secret that cannot be had.
type Remedy = String;

enum Store {
    Variable(String),
    File(PathBuf),
}

impl Inputs {
    pub(super) fn read(file: &format::File, folder: &Path, findings: &mut Findings) -> Self {
        let defaults = (file.vars.iter())
            .filter_map(|(name, default)| Some((name.clone(), default.as_ref()?.0.clone())));
        let store = |(name, secret): (&String, &format::Secret)| {
            let store = match (&secret.env, &secret.file) {
                (Some(variable), None) => Ok(Store::Variable(variable.clone())),
                (None, Some(file)) => Ok(Store::File(folder.join(file))),
                _ => Err(Error::new(format!(
                    "secret {name} needs exactly one of `env` and `file`"
                ))
                .hint("write one such as {env: DB_PASSWORD}")),
            };
            let path = FieldPath::of(&["secrets", name]);
            (name.clone(), findings.keep(&path, store))
        };
        Self {
            folder: folder.to_owned(),
            defaults: defaults.collect(),
            secrets: file.secrets.iter().map(store).collect(),
            secret_values: Memo::default(),
            sources: Memo::default(),
            values: Memo::default(),
            documents: Memo::default(),
        }
    }

    /// Never `-`, which would stand for standard input.
    pub fn path(&self, written: &str) -> PathBuf {
        self.folder.join(written).components().collect()
    }

    pub fn source(&self, path: &Path) -> Result<Source> {
        self.sources.get(&path.to_owned(), || Source::detect(path))
    }

    pub fn values(&self, file: &Path) -> Result<Arc<Values>> {
        (self.values).get(&file.to_owned(), || values::read(file).map(Arc::new))
    }

    pub fn documents(&self, file: &Path) -> Result<Vec<Value>> {
        self.documents.get(&file.to_owned(), || {
            let documents = manifests::documents(file, &mut Vec::new())?;
            Ok(documents.into_iter().map(|it| it.value).collect())
        })
    }

    /// Fails if `reference` names a secret that the file does not declare.
    pub fn check(&self, reference: &Reference) -> Result<()> {
        match (reference.variable(), reference.field()) {
            (SECRETS, Some(name)) if !self.secrets.contains_key(name) => {
                let known: Vec<&str> = self.secrets.keys().map(String::as_str).collect();
                Err(Error::new(format!("`{name}` is not under `secrets`"))
                    .at(&reference.place)
                    .hint(suggestion(name, &known, "secrets")))
            }
            _ => Ok(()),
        }
    }

    /// Reads the secrets that `references` may read, and no others.
    pub fn secrets(&self, references: &[&Reference]) -> Vec<(&String, Result<Secret, Remedy>)> {
        (self.secrets.iter())
            .filter(|(name, _)| references.iter().any(|it| it.may_read(SECRETS, name)))
            .filter_map(|(name, store)| Some((name, store.as_ref()?)))
            .map(|(name, store)| (name, self.secret_values.get(name, || store.read())))
            .collect()
    }
}

pub(super) fn exists(path: &Path) -> Result<()> {
    bounds::check(path)?;
    if matches!(path.try_exists(), Ok(false)) {
        let shown = manifests::place(path);
        return Err(Error::new(format!("{shown} does not exist"))
            .hint("paths start from the folder of this file"));
    }
    Ok(())
}

impl Store {
    /// An empty one counts as missing, since that is how CI passes a secret that it does not have.
    fn read(&self) -> Result<Secret, Remedy> {
        let (value, missing) = match self {
            Self::Variable(name) if !bounds::allow_variable(name) => {
                return Err(bounds::remedy(name));
            }
            Self::Variable(name) => (
                std::env::var(name).unwrap_or_default(),
                format!("set the environment variable {name}"),
            ),
            Self::File(file) => (text_of(file)?, format!("put it in {}", file.display())),
        };
        if value.is_empty() {
            return Err(missing);
        }
        Ok(Secret::new(value))
    }
}

/// Editors end a password with a line end that is no part of it. A certificate needs its own.
fn text_of(file: &Path) -> Result<String, Remedy> {
    let shown = file.display();
    if !bounds::admit(file) {
        return Err(format!(
            "take it from `env`, since {shown} leads out of the checkout"
        ));
    }
    let bytes = match bounds::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|error| format!("make {shown} readable: {error}"))?,
    };
    let text = text::decode("", &bytes)
        .map_err(|_| format!("save {shown} as UTF-8, or encode it as base64 if it is not text"))?;
    let line = text.trim_end_matches(['\r', '\n']);
    Ok(if line.contains('\n') { &text } else { line }.to_owned())
}
