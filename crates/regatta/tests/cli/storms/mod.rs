//! Seeded schedules of faults against real applies. After each, one more apply must put all right.
//!
//! `REGATTA_STORMS=FIRST..END` runs those seeds in place of the quick set.

mod docker;
mod kubernetes;
mod weather;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use serde_json::Value;

use self::weather::Report;
use crate::stock::each;

/// Runs `schedule` for each seed, `at_once` of them together, since most of a schedule is waiting
/// for a dead run's lock.
fn for_each_seed(quick: Range<u64>, at_once: usize, schedule: fn(u64) -> Report) {
    let seeds = std::env::var("REGATTA_STORMS").map_or(quick, |range| {
        let (first, end) = range.split_once("..").expect("FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (seeds, results) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let named = thread::Builder::new().name(format!("seed {seed}"));
            let result = named.spawn(move || schedule(seed)).unwrap().join();
            results.lock().unwrap().push(result.map_err(|_| seed));
        }
    };
    thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));

    let (mut happened, mut failed) = (BTreeMap::<_, usize>::new(), Vec::new());
    for result in results.into_inner().unwrap() {
        match result {
            Ok(report) => {
                for (what, times) in report {
                    *happened.entry(what).or_default() += times;
                }
            }
            Err(seed) => failed.push(seed),
        }
    }
    println!("{happened:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// What must hold of the revisions once an apply has succeeded.
#[track_caller]
fn is_closed_history(revisions: &Value) {
    let (numbers, outcomes) = (each(revisions, "number"), each(revisions, "outcome"));
    let counted: Vec<Value> = (1..=numbers.len()).map(Value::from).collect();
    assert_eq!(numbers, counted, "{revisions:#}");
    assert!(!outcomes.contains(&"applying".into()), "{revisions:#}");
    assert_eq!(outcomes.last().unwrap(), "healthy", "{revisions:#}");
}
