//! Reads `targets` and `groups`, and finds the targets of a file that names none.

use std::collections::{BTreeMap, BTreeSet};

use regatta_core::path::FieldPath;
use regatta_core::printable::listed;
use regatta_core::selector::Selector;
use regatta_core::target::{Access, Hosts, Labels, Target};
use regatta_core::{Error, Result};
use wildmatch::WildMatch;

use super::findings::Findings;
use super::{Surroundings, format, rollout};

/// The name of a target that stands in for one that cannot be known offline.
const STAND_IN: &str = "offline";

pub(super) struct Groups {
    selectors: Vec<(String, Selector)>,
    pub labels: BTreeMap<String, Labels>,
}

impl Groups {
    pub fn read(written: &BTreeMap<String, format::Group>, findings: &mut Findings) -> Self {
        let (mut selectors, mut labels) = (Vec::new(), BTreeMap::new());
        for (name, group) in written {
            let path = FieldPath::of(&["groups", name]);
            let selector = findings.parse(&path, "where", group.r#where.as_ref());
            selectors.extend(selector.map(|selector| (name.clone(), selector)));
            labels.insert(name.clone(), format::labels(&group.labels));
        }
        Self { selectors, labels }
    }

    /// Each selector sees only the groups that the target names, so their order does not matter.
    fn admit(&self, mut target: Target) -> Target {
        let joined = self.selectors.iter().filter(|(_, it)| it.matches(&target));
        let joined: Vec<String> = joined.map(|(name, _)| name.clone()).collect();
        target.groups.extend(joined);
        target
    }
}

/// In name order. Without `written`, the current context if there is one.
pub(super) fn read(
    written: Option<&BTreeMap<String, format::Target>>,
    groups: &Groups,
    surroundings: &Surroundings,
    findings: &mut Findings,
) -> Vec<Target> {
    let listed = written.map(|written| listed_targets(written, surroundings, findings));
    let targets = match (surroundings, listed) {
        (Surroundings::Offline(Some(labels)), _) => vec![imaginary(labels)],
        (_, Some(listed)) => listed,
        (Surroundings::Offline(None), None) => vec![imaginary(&Labels::new())],
        (Surroundings::Only(name), None) => vec![cluster(name)],
        (Surroundings::Contexts { current, .. }, None) => current.iter().map(cluster).collect(),
    };
    targets.into_iter().map(|it| groups.admit(it)).collect()
}

/// Adds the target of Compose apps to those of a file that names none.
pub(super) fn add_docker(targets: &mut Vec<Target>, groups: &Groups) {
    let name = docker_name(targets.first().map(|current| &current.name));
    targets.push(groups.admit(Target::new(name, Access::Hosts(Hosts::default()))));
    targets.sort_by(|a, b| a.name.cmp(&b.name));
}

/// The name of the current Docker context as a target, beside a context of the kubeconfig.
pub(super) fn docker_name(context: Option<&String>) -> &'static str {
    match context {
        Some(taken) if taken == "docker" => "hosts",
        _ => "docker",
    }
}

fn cluster(context: &String) -> Target {
    Target::new(context, Access::Cluster(context.clone()))
}

/// A label `name` would hide the target's name from selectors, so it may as well be that name.
fn imaginary(labels: &Labels) -> Target {
    let name = labels.get("name").map_or(STAND_IN, String::as_str);
    Target {
        labels: labels.clone(),
        ..Target::new(name, Access::Imaginary)
    }
}

fn listed_targets(
    written: &BTreeMap<String, format::Target>,
    surroundings: &Surroundings,
    findings: &mut Findings,
) -> Vec<Target> {
    if written.is_empty() {
        let error = Error::new("`targets` is empty");
        let hint = "add a target, or remove the key to use the current context";
        findings.error(&FieldPath::of(&["targets"]), error.hint(hint));
    }
    let mut claimed: BTreeSet<&String> = BTreeSet::new();
    let mut targets: BTreeMap<String, Target> = BTreeMap::new();
    for (key, target) in written {
        if let Some(context) = target.context.as_ref().filter(|it| !claimed.insert(it)) {
            let remark = format!("another target has the context `{context}` too");
            findings.note(&FieldPath::of(&["targets", key, "context"]), remark);
        }
    }
    for (key, target) in written {
        let path = FieldPath::of(&["targets", key]);
        let schedule = rollout::schedule(target.schedule.as_ref(), &path, findings);
        let members = members(key, target, &claimed, surroundings);
        let mut repeated = Vec::new();
        for member in findings.keep(&path, members).unwrap_or_default() {
            let member = Target {
                labels: format::labels(&target.labels),
                groups: target.groups.iter().cloned().collect(),
                paused: target.paused,
                schedule: schedule.clone(),
                ..member
            };
            repeated.extend((targets.insert(member.name.clone(), member)).map(|it| it.name));
        }
        if !repeated.is_empty() {
            let error = Error::new(format!("two targets are named {}", listed(&repeated)));
            let hint = "narrow the glob in `contexts`, or rename the other target";
            findings.error(&path, error.hint(hint));
        }
    }
    targets.into_values().collect()
}

/// The targets that one entry stands for. A glob leaves out the contexts that are `claimed`.
fn members(
    key: &str,
    written: &format::Target,
    claimed: &BTreeSet<&String>,
    surroundings: &Surroundings,
) -> Result<Vec<Target>> {
    if written.hosts.is_none() && (written.domain.is_some() || written.proxy_image.is_some()) {
        return Err(Error::new("`domain` and `proxyImage` are for Docker hosts")
            .hint("remove them, or add `hosts`"));
    }
    if let Some(urls) = &written.hosts {
        crate::bounds::check_hosts(urls)?;
    }
    let access = match (&written.context, &written.contexts, &written.hosts) {
        (Some(context), None, None) => Access::Cluster(context.clone()),
        (None, Some(glob), None) => match surroundings {
            Surroundings::Contexts { names, .. } => return matching(glob, names, claimed),
            Surroundings::Only(name) => {
                return Ok(matching(glob, std::slice::from_ref(name), claimed).unwrap_or_default());
            }
            Surroundings::Offline(_) => Access::Cluster(glob.clone()),
        },
        (None, None, Some(urls)) => Access::Hosts(Hosts {
            urls: urls.clone(),
            domain: written.domain.clone(),
            proxy_image: written.proxy_image.clone(),
        }),
        _ => {
            return Err(Error::new(format!(
                "target {key} needs exactly one of `context`, `contexts` and `hosts`"
            ))
            .hint("name a cluster with `context`, several with `contexts`, or Docker's `hosts`"));
        }
    };
    Ok(vec![Target::new(key, access)])
}

fn matching(glob: &str, contexts: &[String], claimed: &BTreeSet<&String>) -> Result<Vec<Target>> {
    let pattern = WildMatch::new(glob);
    let matches: BTreeSet<&String> = contexts.iter().filter(|it| pattern.matches(it)).collect();
    if matches.is_empty() {
        let error = Error::new(format!("no context in the kubeconfig matches `{glob}`"));
        return Err(error.hint(match contexts {
            [] => "it has none; check --kubeconfig or KUBECONFIG".to_owned(),
            _ => format!("it has {}", listed(contexts)),
        }));
    }
    Ok(matches.difference(claimed).copied().map(cluster).collect())
}
