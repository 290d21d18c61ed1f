//! Divides an app's targets into waves, and says when one more target of a wave may start.

use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::fragment::Fragment;
use crate::printable::listed;
use crate::schedule::Schedule;
use crate::selector::Selector;
use crate::target::Target;

/// A number of targets, or a share of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Count(usize),
    Percent(usize),
}

/// How an app is rolled out.
#[derive(Clone, Debug)]
pub struct Strategy {
    pub rules: Vec<Rule>,
    pub on_failure: OnFailure,
    pub partitioning: Partitioning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Stop,
    Rollback,
}

/// A wave as it is written.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub selector: Selector,
    /// Of the matching targets that no earlier wave took, in name order.
    pub take: Amount,
    pub parallel: Amount,
    pub tolerate: Amount,
    pub soak: Option<Duration>,
    pub approval: bool,
    pub schedule: Schedule,
    /// Steps that run before its first change, and once it is healthy.
    pub before: Vec<Fragment>,
    pub after: Vec<Fragment>,
}

/// A wave of at least `from` targets goes in partitions of `size`, one after the other.
#[derive(Clone, Copy, Debug)]
pub struct Partitioning {
    pub from: usize,
    pub size: Amount,
}

#[derive(Clone, Debug)]
pub struct Wave<'a> {
    pub rule: &'a Rule,
    /// Positions among the targets that were divided, in name order.
    pub targets: Vec<usize>,
    pub parallel: usize,
    pub tolerate: usize,
    pub partition_size: usize,
}

impl Amount {
    pub const ALL: Self = Self::Percent(100);
    pub const NONE: Self = Self::Count(0);

    /// A share is rounded down, but not to nothing.
    pub fn of(self, whole: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (whole * percent / 100).max(1),
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.strip_suffix('%').map(|share| share.trim().parse()) {
            Some(share) => share.ok().filter(|share| *share <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        amount.ok_or_else(|| format!("`{text}` is no number of targets, such as 3 or 25%"))
    }
}

impl Rule {
    /// Takes every target that is left, all at once.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            selector: Selector::default(),
            take: Amount::ALL,
            parallel: Amount::ALL,
            tolerate: Amount::NONE,
            soak: None,
            approval: false,
            schedule: Schedule::default(),
            before: Vec::new(),
            after: Vec::new(),
        }
    }

    pub fn has_steps(&self) -> bool {
        !self.before.is_empty() || !self.after.is_empty()
    }
}

impl Default for Partitioning {
    fn default() -> Self {
        Self {
            from: 200,
            size: Amount::Percent(25),
        }
    }
}

impl Default for Strategy {
    /// One target goes first, and then the rest, a quarter at a time.
    fn default() -> Self {
        let first = Rule {
            take: Amount::Count(1),
            ..Rule::named("first")
        };
        let rest = Rule {
            parallel: Amount::Percent(25),
            ..Rule::named("rest")
        };
        Self {
            rules: vec![first, rest],
            on_failure: OnFailure::default(),
            partitioning: Partitioning::default(),
        }
    }
}

impl Strategy {
    /// `targets` are in name order. Each joins the first wave that takes it; no wave is empty.
    pub fn waves(&self, targets: &[&Target]) -> Result<Vec<Wave<'_>>> {
        let mut left: Vec<usize> = (0..targets.len()).collect();
        let mut waves = Vec::new();
        for rule in &self.rules {
            let matches = |at: &mut usize| rule.selector.matches(targets[*at]);
            let mut taken: Vec<usize> = left.extract_if(.., matches).collect();
            left.extend(taken.split_off(rule.take.of(taken.len()).min(taken.len())));
            left.sort_unstable();
            let size = taken.len();
            let partition_size = if size < self.partitioning.from {
                size
            } else {
                self.partitioning.size.of(size)
            };
            waves.extend((size > 0).then(|| Wave {
                rule,
                targets: taken,
                parallel: rule.parallel.of(size).clamp(1, size),
                tolerate: rule.tolerate.of(size),
                partition_size: partition_size.max(1),
            }));
        }
        if left.is_empty() {
            return Ok(waves);
        }
        let names: Vec<&str> = left.iter().map(|&at| targets[at].name.as_str()).collect();
        Err(Error::new(format!("no wave takes {}", listed(&names)))
            .hint("end `rollout.waves` with one that has no `where` and no `take`"))
    }
}

/// What is known of a target before its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Fine,
    /// It cannot be reached or planned, so it will fail without being touched.
    Doomed,
    /// An earlier run failed there with this very version.
    Failed,
}

/// Counts the failures of one app in one wave.
#[derive(Debug)]
pub struct Budget {
    parallel: usize,
    tolerate: usize,
    /// Positions in the wave, rising.
    doomed: Vec<usize>,
    failed: Vec<usize>,
}

impl Budget {
    pub fn new(wave: &Wave, prospects: &[Prospect]) -> Self {
        let with = |wanted| {
            let positions = 0..prospects.len();
            positions.filter(|&at| prospects[at] == wanted).collect()
        };
        Self {
            parallel: wave.parallel,
            tolerate: wave.tolerate,
            doomed: with(Prospect::Doomed),
            failed: with(Prospect::Failed),
        }
    }

    /// Whether the target at this position may start. One that has failed may try again.
    ///
    /// A doomed target does not stop those that would have started together with it. That depends
    /// on positions alone, so running again gets no further.
    pub fn admits(&self, position: usize) -> bool {
        let ahead = (self.doomed).partition_point(|&doomed| doomed + self.parallel <= position);
        self.has_failed(position) || ahead + self.failed.len() <= self.tolerate
    }

    pub fn has_failed(&self, position: usize) -> bool {
        self.failed.contains(&position)
    }

    pub fn note(&mut self, position: usize, has_failed: bool) {
        self.failed.retain(|&other| other != position);
        if has_failed && self.doomed.binary_search(&position).is_err() {
            self.failed.push(position);
        }
    }

    /// The position of a target that has used it up.
    pub fn culprit(&self) -> Option<usize> {
        self.failed.first().or(self.doomed.first()).copied()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::{Amount, Budget, Prospect, Rule, Wave};
    use crate::target::{Access, Target};

    fn targets(count: usize) -> Vec<Target> {
        let target = |at| {
            let mut target = Target::new(format!("t{at:04}"), Access::Imaginary);
            let env = if at % 4 == 3 { "staging" } else { "prod" };
            target.labels.insert("env".to_owned(), env.to_owned());
            target
        };
        (0..count).map(target).collect()
    }

    fn strategy(rules: &[(&str, &str)]) -> super::Strategy {
        let rule = |&(selector, take): &(&str, &str)| Rule {
            selector: selector.parse().unwrap(),
            take: take.parse().unwrap(),
            ..Rule::named(selector)
        };
        super::Strategy {
            rules: rules.iter().map(rule).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn a_target_joins_the_first_wave_that_takes_it() {
        let strategy = strategy(&[
            ("env=staging", "100%"),
            ("env=dev", "100%"),
            ("env=prod", "10%"),
            ("env", "100%"),
        ]);
        let waves = strategy.waves(&Vec::from_iter(&targets(6))).unwrap();
        let members: Vec<_> = waves.into_iter().map(|wave| wave.targets).collect();
        assert_eq!(members, [vec![3], vec![0], vec![1, 2, 4, 5]]);
    }

    #[test]
    fn a_target_that_no_wave_takes_is_named() {
        let strategy = strategy(&[("env=prod", "2")]);
        let error = strategy.waves(&Vec::from_iter(&targets(4))).unwrap_err();
        assert_eq!(error.to_string(), "no wave takes t0002, t0003");
    }

    #[test]
    fn by_default_one_goes_first_and_a_large_rest_goes_in_partitions() {
        let strategy = super::Strategy::default();
        let shape = |count| {
            let waves = strategy.waves(&Vec::from_iter(&targets(count))).unwrap();
            let shape = |wave: &Wave| (wave.targets.len(), wave.parallel, wave.partition_size);
            waves.iter().map(shape).collect::<Vec<_>>()
        };
        assert_eq!(shape(3), [(1, 1, 1), (2, 1, 2)]);
        assert_eq!(shape(200), [(1, 1, 1), (199, 49, 199)]);
        assert_eq!(shape(201), [(1, 1, 1), (200, 50, 50)]);
    }

    #[test]
    fn an_amount_is_a_count_or_a_share_of_at_most_all() {
        assert_eq!("0%".parse::<Amount>().unwrap().of(9), 0);
        assert_eq!("1%".parse::<Amount>().unwrap().of(9), 1);
        for text in ["101%", "-1", "half", "2.5", "%"] {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
    }

    fn amount() -> impl Strategy<Value = Amount> {
        prop_oneof![
            (0..9_usize).prop_map(Amount::Count),
            Just(Amount::Count(usize::MAX)),
            (0..=100_usize).prop_map(Amount::Percent),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn every_target_is_in_one_wave_and_no_wave_is_wider_than_it_may_be(
            count in 1..260_usize,
            written in prop::collection::vec((0..3_usize, amount(), amount(), amount()), 0..5),
        ) {
            let rule = |&(selector, take, parallel, tolerate): &(usize, _, _, _)| Rule {
                selector: ["env=prod", "env=staging", "env"][selector].parse().unwrap(),
                take,
                parallel,
                tolerate,
                ..Rule::named("some")
            };
            let rules = written.iter().map(rule).chain([Rule::named("rest")]).collect();
            let (strategy, targets) = (super::Strategy { rules, ..Default::default() }, targets(count));
            let is_within = |found: usize, amount, whole: usize| match amount {
                Amount::Count(most) => found <= most.max(1),
                Amount::Percent(share) => found <= 1 || found * 100 <= whole * share,
            };
            let mut members = Vec::new();
            for wave in strategy.waves(&Vec::from_iter(&targets)).unwrap() {
                let (rule, size) = (wave.rule, wave.targets.len());
                prop_assert!(wave.targets.iter().all(|&at| rule.selector.matches(&targets[at])));
                prop_assert!(is_within(size, rule.take, count - members.len()));
                prop_assert!(wave.parallel > 0 && is_within(wave.parallel, rule.parallel, size));
                prop_assert!(is_within(wave.tolerate, rule.tolerate, size));
                members.extend(wave.targets);
            }
            members.sort_unstable();
            prop_assert_eq!(members, (0..count).collect::<Vec<_>>());
        }

        /// However often it is run, a version that always fails reaches one batch beyond the budget.
        #[test]
        fn a_bad_version_never_gets_past_its_budget(
            doomed in prop::collection::vec(prop::bool::weighted(0.1), 1..30),
            parallel in 1..8_usize,
            tolerate in 0..4_usize,
        ) {
            let rule = Rule::named("rest");
            let (targets, partition_size) = (Vec::new(), 1);
            let wave = Wave { rule: &rule, targets, parallel, tolerate, partition_size };
            let prospect = |&doomed| if doomed { Prospect::Doomed } else { Prospect::Fine };
            let mut prospects: Vec<_> = doomed.iter().map(prospect).collect();
            for _ in 0..3 {
                let (mut budget, mut running) = (Budget::new(&wave, &prospects), Vec::new());
                for position in (0..doomed.len()).filter(|&at| !doomed[at]) {
                    if running.len() == parallel {
                        budget.note(running.remove(0), true);
                    }
                    if budget.admits(position) {
                        prospects[position] = Prospect::Failed;
                        running.push(position);
                    }
                }
            }
            let reached = prospects.iter().filter(|&&it| it == Prospect::Failed).count();
            prop_assert!(reached <= tolerate + parallel);
            prop_assert!(reached > 0 || doomed[0]);
        }
    }
}
