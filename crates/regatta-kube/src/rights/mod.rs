//! Works out the rights that a release needs, and says which of them the user lacks.

mod review;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regatta_core::check::{Check, Grade};
use regatta_core::desired::{Desired, HomeMetadata};
use regatta_core::logs::is_workload;
use regatta_core::object::{Object, ObjectId, group_of};
use regatta_core::record::{Entry, Role};
use regatta_core::{Result, health};

use self::review::Right;
use crate::discovery::{Resource, namespace_path};
use crate::release::Release;
use crate::store;

/// In the order in which a Role would list them.
const VERBS: [&str; 7] = [
    "get", "list", "watch", "create", "update", "patch", "delete",
];

/// What a right is needed for, the most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Apply,
    LaterChanges,
    Causes,
}

/// Each right with the names of the objects that it is needed on. An empty name stands for any.
#[derive(Default)]
struct Needs(BTreeMap<(Right, Purpose), BTreeSet<String>>);

pub async fn check(release: &Release, desired: &Desired, comes_later: bool) -> Result<Vec<Check>> {
    let (mut needs, mut checks) = (Needs::default(), Vec::new());
    let home = &release.owner.namespace;
    let for_the_record = ["get", "list", "create", "update", "delete"];
    needs.add(Purpose::Apply, &for_the_record, &store::secrets(), home, "");

    let namespaces = Resource::built_in("v1", "Namespace");
    // A user who may not ask can hardly create it, so it is taken to exist.
    if matches!(release.api().find(namespace_path(home)).await, Ok(None)) {
        needs.add(Purpose::Apply, &["create", "patch"], &namespaces, "", home);
    }
    if desired.home != HomeMetadata::default() {
        needs.add(Purpose::Apply, &["get", "patch"], &namespaces, "", home);
    }

    let objects = desired.objects.iter().map(|it| (it, Purpose::LaterChanges));
    let hooks = desired.hooks.iter().map(|it| (it, Purpose::Apply));
    let mut unknown = BTreeMap::new();
    for (object, deleted_for) in objects.chain(hooks) {
        match resource_of(release, desired, object) {
            Some(resource) => needs.declare(release, object, &resource, deleted_for),
            None => drop(unknown.insert((object.api_version(), &object.id.kind), object)),
        }
    }
    let may_come = comes_later || !desired.hooks.is_empty();
    checks.extend(
        unknown
            .values()
            .flat_map(|it| unserved(release, it, may_come)),
    );

    // That it cannot be read shows among the rights.
    let stored = store::read(release.api(), &release.owner).await;
    let declared: BTreeSet<&ObjectId> = desired.objects.iter().map(|it| &it.id).collect();
    let is_pruned = |it: &Entry| it.role == Role::Object && !it.kept && !declared.contains(&it.id);
    let recorded = (stored.ok().flatten().into_iter()).flat_map(|it| it.record.inventory);
    for Entry {
        id, api_version, ..
    } in recorded.filter(is_pruned)
    {
        if let Some(resource) = release.resource(&api_version, &id.kind) {
            let verbs = ["get", "delete"];
            needs.add(Purpose::Apply, &verbs, &resource, &id.namespace, &id.name);
        }
    }

    let lacking = review::lacking(release.api(), needs.0).await?;
    checks.extend(summarize(lacking));
    Ok(checks)
}

impl Needs {
    fn add(
        &mut self,
        purpose: Purpose,
        verbs: &[&'static str],
        on: &Resource,
        namespace: &str,
        name: &str,
    ) {
        for &verb in verbs {
            let right = Right {
                namespace: namespace.to_owned(),
                group: group_of(&on.api_version).to_owned(),
                resource: on.plural.clone(),
                verb,
            };
            let names = self.0.entry((right, purpose)).or_default();
            names.insert(name.to_owned());
        }
    }

    fn declare(&mut self, release: &Release, object: &Object, on: &Resource, deleted_for: Purpose) {
        let (namespace, name) = (&object.id.namespace, &object.id.name);
        let to_write = ["get", "create", "patch"];
        self.add(Purpose::Apply, &to_write, on, namespace, name);
        self.add(Purpose::LaterChanges, &["update"], on, namespace, name);
        self.add(deleted_for, &["delete"], on, namespace, name);
        if health::needs_watching(object.body(), on.has_status, &release.health_rules) {
            self.add(Purpose::Apply, &["list", "watch"], on, namespace, "");
        }
        if is_workload(&object.id) && !object.id.is_custom() {
            for (version, kind) in crate::watch::SURROUNDINGS {
                let around = Resource::built_in(version, kind);
                self.add(Purpose::Causes, &["list", "watch"], &around, namespace, "");
            }
            let logs = Resource {
                plural: "pods/log".to_owned(),
                ..Resource::built_in("v1", "Pod")
            };
            self.add(Purpose::Causes, &["get"], &logs, namespace, "");
        }
    }
}

fn resource_of(release: &Release, desired: &Desired, object: &Object) -> Option<Resource> {
    let defines_it = |it: &&Arc<Object>| {
        let spec = &it.body()["spec"];
        it.id.is_definition()
            && spec["group"] == object.id.group
            && spec["names"]["kind"] == object.id.kind
    };
    let discovery = release.cluster.discovery();
    if let Some(served) = discovery.exactly(object.api_version(), &object.id.kind) {
        return Some(Resource::clone(&served));
    }
    let mut all = desired.objects.iter().chain(&desired.hooks);
    Resource::defined_by(all.find(defines_it)?, object)
}

fn unserved(release: &Release, object: &Object, may_come: bool) -> Vec<Check> {
    let error = release.cluster.discovery().unknown_kind(object);
    let message = format!("the kind {} is not served", object.id.kind);
    let mut checks = Check::failed(&message, &error, "");
    for check in checks.iter_mut().filter(|_| may_come) {
        check.grade = Grade::Warning;
        "a dependency or a hook has to bring it; its rights are not checked"
            .clone_into(&mut check.hint);
    }
    checks
}

/// One check for the resources of a namespace that lack the same verbs for the same purpose.
fn summarize(mut lacking: Vec<(Right, Purpose)>) -> impl Iterator<Item = Check> {
    lacking.sort();
    lacking.dedup_by(|later, first| later.0 == first.0);
    let mut verbs = BTreeMap::<_, Vec<&str>>::new();
    for (right, purpose) in lacking {
        let key = (purpose, right.namespace.clone(), right.qualified_resource());
        verbs.entry(key).or_default().push(right.verb);
    }
    let mut resources = BTreeMap::<_, Vec<String>>::new();
    for ((purpose, namespace, resource), mut verbs) in verbs {
        verbs.sort_by_key(|verb| VERBS.iter().position(|it| it == verb));
        let key = (purpose, namespace, verbs.join(", "));
        resources.entry(key).or_default().push(resource);
    }
    (resources.into_iter()).map(|((purpose, namespace, verbs), resources)| {
        let (detail, role) = match namespace.as_str() {
            "" => ("across the cluster".to_owned(), "ClusterRole"),
            _ => (format!("in namespace {namespace}"), "Role"),
        };
        let (grade, reason) = match purpose {
            Purpose::Apply => (Grade::Problem, "or use a context that has it"),
            Purpose::LaterChanges => (Grade::Warning, "to prune, replace and adopt objects"),
            Purpose::Causes => (Grade::Warning, "to see logs and the causes of failures"),
        };
        Check {
            grade,
            message: format!("lacks {verbs} on {}", resources.join(", ")),
            detail,
            hint: format!("ask for a {role} with this, {reason}"),
        }
    })
}
