//! Finds the definitions and namespaces that a cluster lacks, in the release or in its dependencies.

use std::collections::HashMap;

use regatta_core::Error;
use regatta_core::desired::Desired;
use regatta_core::object::{Object, ObjectId, text};
use regatta_core::survey::Trial;

use super::Observer;
use crate::cluster::Foreseen;

/// By the group and the kind that each defines.
pub type Definitions<'a> = HashMap<(&'a str, &'a str), Definition<'a>>;

#[derive(Clone, Copy)]
pub struct Definition<'a> {
    pub object: &'a Object,
    /// The dependency that brings it, if the release does not.
    dependency: Option<&'a Foreseen>,
}

impl Definition<'_> {
    /// For an object that fits this definition, and was refused with `error` for lack of it.
    pub fn trial(&self, mut other_cures: Vec<ObjectId>, error: Error) -> Trial {
        if let Some(dependency) = self.dependency {
            return once_applied(dependency);
        }
        other_cures.push(self.object.id.clone());
        Trial::Blocked {
            by: other_cures,
            error,
        }
    }
}

impl<'a> Observer<'a> {
    /// The definition of an object's kind, if the release or a dependency has it.
    pub(super) fn definition(&self, id: &ObjectId) -> Option<Definition<'a>> {
        self.definitions
            .get(&(id.group.as_str(), id.kind.as_str()))
            .copied()
    }

    pub(super) fn foreseen_namespace(&self, name: &str) -> Option<Trial> {
        let id = ObjectId::namespace_named(name);
        let brings = |it: &&Foreseen| {
            it.namespace == name || it.objects.iter().any(|object| object.id == id)
        };
        self.release.foreseen.iter().find(brings).map(once_applied)
    }
}

/// The release's own come before those of its dependencies.
pub fn definitions<'a>(desired: &'a Desired, foreseen: &'a [Foreseen]) -> Definitions<'a> {
    let own = [&desired.objects, &desired.hooks].map(|objects| (objects, None));
    let foreseen = foreseen.iter().map(|it| (&it.objects, Some(it)));
    let mut definitions = Definitions::new();
    for (objects, dependency) in own.into_iter().chain(foreseen) {
        for object in objects.iter().filter(|object| object.id.is_definition()) {
            let spec = &object.body()["spec"];
            let defined = (text(&spec["group"]), text(&spec["names"]["kind"]));
            definitions
                .entry(defined)
                .or_insert(Definition { object, dependency });
        }
    }
    definitions
}

fn once_applied(dependency: &Foreseen) -> Trial {
    Trial::Later(format!("once {} is applied", dependency.app))
}
