//! Fleet's four ways to pick clusters, applied to targets.

use std::collections::BTreeSet;

use regatta_core::selector::{Requirement, Selector};
use regatta_core::target::{Labels, Target};
use regatta_core::{Error, Result};

use super::fields::Fields;
use crate::project::reader::Ground;

const DISPLAY_NAME: &str = "management.cattle.io/cluster-display-name";
const IMPLICIT_LABELS: [&str; 2] = [DISPLAY_NAME, "management.cattle.io/cluster-name"];

/// All that is given must hold. If nothing is, it matches no target.
#[derive(Default, PartialEq)]
pub(super) struct Matcher {
    name: Option<String>,
    selector: Option<Selector>,
    /// The target must be in one of these.
    groups: Option<BTreeSet<String>>,
}

impl Matcher {
    pub fn read(fields: &mut Fields, ground: &Ground) -> Result<Self> {
        let group = fields.text("clusterGroup")?;
        let group_selector = selector(fields, "clusterGroupSelector")?;
        let unlabelled = Labels::new();
        let is_meant = |name: &&String| {
            let labels = ground.groups.get(*name).unwrap_or(&unlabelled);
            group.iter().all(|it| it == *name)
                && group_selector.iter().all(|it| it.matches_labels(labels))
        };
        let known = ground.targets.iter().flat_map(|target| &target.groups);
        let asks_for_a_group = group.is_some() || group_selector.is_some();
        Ok(Self {
            name: fields.text("clusterName")?,
            selector: selector(fields, "clusterSelector")?,
            groups: asks_for_a_group.then(|| known.filter(is_meant).cloned().collect()),
        })
    }

    pub fn matches(&self, target: &Target) -> bool {
        let labels = labels(target);
        let is_it = |name: &String| *name == target.name || *name == labels[DISPLAY_NAME];
        *self != Self::default()
            && self.name.iter().all(is_it)
            && self.selector.iter().all(|it| it.matches_labels(&labels))
            && self.groups.iter().all(|it| !it.is_disjoint(&target.groups))
    }
}

/// The target's labels, and those that Rancher gives every cluster.
pub(super) fn labels(target: &Target) -> Labels {
    let implicit = IMPLICIT_LABELS.map(|key| (key.to_owned(), target.name.clone()));
    implicit.into_iter().chain(target.labels.clone()).collect()
}

/// A Kubernetes label selector, written as a map.
pub(super) fn selector(fields: &mut Fields, key: &str) -> Result<Option<Selector>> {
    let Some(mut fields) = fields.section(key)? else {
        return Ok(None);
    };
    let labels = fields.labels("matchLabels")?.into_iter();
    let labels = labels.map(|(key, value)| Ok(Requirement::In(key, [value].into())));
    let expressions = fields.sections("matchExpressions")?.into_iter();
    labels
        .chain(expressions.map(requirement))
        .collect::<Result<_>>()
        .map(Some)
}

fn requirement(mut fields: Fields) -> Result<Requirement> {
    let values = fields.texts("values")?.into_iter().collect();
    match (fields.text("key")?, fields.text("operator")?.as_deref()) {
        (Some(key), Some("In")) => Ok(Requirement::In(key, values)),
        (Some(key), Some("NotIn")) => Ok(Requirement::NotIn(key, values)),
        (Some(key), Some("Exists")) => Ok(Requirement::Exists(key)),
        (Some(key), Some("DoesNotExist")) => Ok(Requirement::Missing(key)),
        _ => Err(Error::new("this is no requirement on a label")
            .at(&fields.place())
            .hint("give it a `key`, and the `operator` In, NotIn, Exists or DoesNotExist")),
    }
}
