//! Runs Kustomize on a folder.

use std::collections::BTreeSet;
use std::path::Path;

use regatta_core::origin::{Origin, Place};
use regatta_core::{Error, Result};

use crate::manifests::{self, Written};
use crate::prerequisite::Prerequisite;
use crate::program::{self, Turn};
use crate::recipe::KUSTOMIZATIONS;
use crate::yaml::{self, Document};
use crate::{bounds, tree};

const PROGRAMS: [(&str, &str); 2] = [("kustomize", "build"), ("kubectl", "kustomize")];

pub(super) fn read(folder: &Path) -> Result<Written> {
    let mut written = Written::default();
    written.add(Ok(build(folder, &place(folder))?))?;
    Ok(written)
}

/// The folder's kustomization.
pub(super) fn place(folder: &Path) -> Place {
    let mut files = KUSTOMIZATIONS.iter().map(|name| folder.join(name));
    manifests::place(
        &files
            .find(|file| file.is_file())
            .unwrap_or(folder.to_owned()),
    )
}

/// Kustomize does not say where an object came from, so all of them are said to be at `place`.
pub(super) fn build(folder: &Path, place: &Place) -> Result<Vec<Document>> {
    // A relative path could be taken for a flag, or for the address of a repository.
    let folder = std::path::absolute(folder).map_err(|error| manifests::unreadable(&error))?;
    bounds::kustomize::check(&folder).map_err(|error| error.at(place))?;
    let _turn = Turn::wait();
    for (program, verb) in PROGRAMS {
        let mut command = bounds::kustomize::command(program);
        let Some(ran) = program::run(command.arg(verb).arg(&folder), &[])? else {
            continue;
        };
        if !ran.status.success() {
            let words = program::last_words(&String::from_utf8_lossy(&ran.stderr));
            let refusal = Error::new(format!("Kustomize says: {words}")).at(place);
            return Err(flaws(&folder, &words).fold(refusal, Error::and));
        }
        let mut documents = yaml::read("Kustomize's output", &ran.stdout, &mut Vec::new())?;
        for document in &mut documents {
            document.origin = Origin::new(place.clone(), Vec::new());
        }
        return Ok(documents);
    }
    Err(
        Error::new("this needs Kustomize, and neither kustomize nor kubectl is installed")
            .at(place)
            .hint(Prerequisite::Kustomize.how_to_install()),
    )
}

/// Of the kustomization, and of the files that Kustomize's `words` name.
fn flaws(folder: &Path, words: &str) -> impl Iterator<Item = Error> {
    let quoted = words.split('\'').skip(1).step_by(2);
    let names: BTreeSet<&str> = quoted.chain(KUSTOMIZATIONS).collect();
    (names.into_iter()).filter_map(|name| tree::flaw(&folder.join(name)))
}
