//! Finds the definitions and namespaces that a cluster lacks, in the release or in its dependencies.

use std::sync::Arc;

use regatta_core::Error;
use regatta_core::object::{Object, ObjectId, text};
use regatta_core::survey::Trial;

use super::Observer;
use crate::cluster::Foreseen;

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
        let defines = |object: &&Arc<Object>| {
            object.id.is_definition() && {
                let spec = &object.body()["spec"];
                (text(&spec["group"]), text(&spec["names"]["kind"])) == id.group_kind()
            }
        };
        let own = [&self.desired.objects, &self.desired.hooks].map(|objects| (objects, None));
        let foreseen = (self.release.foreseen.iter()).map(|it| (&it.objects, Some(it)));
        own.into_iter()
            .chain(foreseen)
            .find_map(|(objects, dependency)| {
                let object = objects.iter().find(defines)?;
                Some(Definition { object, dependency })
            })
    }

    pub(super) fn foreseen_namespace(&self, name: &str) -> Option<Trial> {
        let id = ObjectId::namespace_named(name);
        let brings = |it: &&Foreseen| {
            it.namespace == name || it.objects.iter().any(|object| object.id == id)
        };
        self.release.foreseen.iter().find(brings).map(once_applied)
    }
}

fn once_applied(dependency: &Foreseen) -> Trial {
    Trial::Later(format!("once {} is applied", dependency.app))
}
