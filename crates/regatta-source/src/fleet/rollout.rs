//! Turns a `rolloutStrategy` into waves.

use regatta_core::Result;
use regatta_core::selector::Requirement;
use regatta_core::wave::{Amount, Partitioning, Rule, Strategy};

use super::fields::Fields;
use super::matcher::Matcher;
use crate::project::reader::Ground;

/// Each partition is a wave. Fleet's `maxUnavailable` both paces a rollout and lets it carry on
/// past failures; here it only paces, as its default would let a bad release reach every cluster.
pub(super) fn read(mut fields: Fields, ground: &Ground) -> Result<Strategy> {
    let parallel = amount(&mut fields, "maxUnavailable")?.unwrap_or(Amount::ALL);
    let from = fields.parsed("autoPartitionThreshold", "a whole number", |it| {
        it.parse().ok()
    })?;
    let mut partitioning = Partitioning::default();
    partitioning.from = from.unwrap_or(partitioning.from);
    partitioning.size = amount(&mut fields, "autoPartitionSize")?.unwrap_or(partitioning.size);
    if amount(&mut fields, "maxUnavailablePartitions")?.is_some_and(|it| it.of(1) > 0) {
        fields.pass_over("maxUnavailablePartitions");
    }

    let mut rules = Vec::new();
    for (at, mut partition) in fields.sections("partitions")?.into_iter().enumerate() {
        let name = partition.text("name")?;
        let matcher = Matcher::read(&mut partition, ground)?;
        let members = ground
            .targets
            .iter()
            .filter(|target| matcher.matches(target));
        let members = Requirement::Named(members.map(|it| it.name.clone()).collect());
        rules.push(Rule {
            selector: [members].into_iter().collect(),
            parallel: amount(&mut partition, "maxUnavailable")?.unwrap_or(parallel),
            ..Rule::named(name.unwrap_or_else(|| format!("partition-{}", at + 1)))
        });
    }
    if !rules.is_empty() || partitioning.size.of(1) == 0 {
        partitioning.from = usize::MAX;
    }
    if rules.is_empty() {
        rules.push(Rule {
            parallel,
            ..Rule::named("all")
        });
    }
    Ok(Strategy {
        rules,
        on_failure: ground.strategy.map(|it| it.on_failure).unwrap_or_default(),
        partitioning,
    })
}

fn amount(fields: &mut Fields, key: &str) -> Result<Option<Amount>> {
    fields.parsed(key, "a number or a share, such as 3 or 25%", |it| {
        it.parse().ok()
    })
}
