//! The planner's guards, on surveys that are made up.

use serde_json::json;

use super::*;
use crate::desired::tests::desired;
use crate::digest::Digest;
use crate::object::Object;
use crate::object::tests::object;
use crate::plan::Payload;
use crate::record::Role;
use crate::survey::{Fate, Pending, Retired, Trial};

fn entry(id: ObjectId) -> Entry {
    Entry::new(id, "v1", Role::Object)
}

fn map(name: &str) -> ObjectId {
    ObjectId::new("", "ConfigMap", "shop", name)
}

fn present(name: &str, precious: Option<&str>) -> Retired {
    let (basis, payload) = (Digest::of(&json!(0)), Payload::new(()));
    let precious = precious.map(str::to_owned);
    Retired {
        entry: entry(map(name)),
        fate: Fate::Present {
            precious,
            basis,
            operations: Vec::new(),
            payload,
        },
    }
}

fn missing(trial: Trial, displaces: Vec<ObjectId>) -> Finding {
    let (basis, payload) = (Digest::of(&json!(0)), Payload::new(()));
    let (gap, notes) = (Gap::Missing, Vec::new());
    Finding::Pending(Box::new(Pending {
        gap,
        trial,
        basis,
        displaces,
        notes,
        operations: Vec::new(),
        payload,
    }))
}

/// Plans config maps named by their position in `findings`.
fn plan(findings: Vec<Finding>, retired: Vec<Retired>, permits: &Permits) -> Result<Plan> {
    let objects =
        (0..findings.len()).map(|at| object("v1", "ConfigMap", &at.to_string(), json!({})));
    let desired = Arc::new(desired(objects.collect()));
    let observe = |(object, finding): (&Arc<Object>, Finding)| Observation {
        object: Arc::clone(object),
        entry: entry(object.id.clone()),
        finding,
        after: Vec::new(),
        additions: Vec::new(),
        is_chore: false,
    };
    let declared: Vec<_> = desired.objects.iter().zip(findings).map(observe).collect();
    let recorded: Vec<_> = (declared.iter().map(|seen| seen.entry.clone()))
        .chain(retired.iter().map(|retired| retired.entry.clone()))
        .collect();
    let address = Address {
        app: "shop".into(),
        target: "c".into(),
        namespace: "shop".into(),
    };
    Planner {
        address: &address,
        purpose: Purpose::Apply,
        desired,
        recorded: &recorded,
        permits,
        predecessor: None,
    }
    .plan(
        Survey {
            declared,
            retired,
            ..Survey::default()
        },
        None,
        Vec::new(),
    )
}

#[test]
fn a_mass_deletion_is_over_half_and_at_least_five_or_everything() {
    let refused = |staying: usize, leaving: usize| {
        let retired = (0..leaving)
            .map(|at| present(&format!("old-{at}"), None))
            .collect();
        let same = (0..staying).map(|_| Finding::Same).collect();
        plan(same, retired, &Permits::default())
            .unwrap()
            .refusal
            .is_some()
    };
    assert!(refused(4, 5) && refused(0, 1));
    assert!(!refused(5, 5) && !refused(1, 4));
}

#[test]
fn a_precious_object_stays_on_record_until_it_is_named() {
    let run = |permits| {
        plan(
            vec![Finding::Same],
            vec![present("db", Some("data"))],
            &permits,
        )
        .unwrap()
    };
    let kept = run(Permits::default());
    assert!(kept.changes.is_empty() && kept.inventory.iter().any(|entry| entry.kept));
    let delete_kept = vec!["ConfigMap/db".parse().unwrap()];
    assert_eq!(
        run(Permits {
            delete_kept,
            ..Permits::default()
        })
        .counts()
        .delete,
        1
    );
}

#[test]
fn a_failed_trial_is_put_off_only_if_its_blocker_changes() {
    let run = |blocker| {
        let trial = Trial::Blocked {
            by: vec![map("0")],
            error: Error::new("no"),
        };
        plan(
            vec![blocker, missing(trial, Vec::new())],
            Vec::new(),
            &Permits::default(),
        )
    };
    assert!(run(Finding::Same).is_err());
    let put_off = run(missing(Trial::Passed, Vec::new())).unwrap();
    assert!(put_off.changes[1].preview.unchecked.is_some());
}

#[test]
fn the_holder_of_a_port_is_deleted_before_its_successor() {
    let findings = vec![missing(Trial::Passed, vec![map("holder")])];
    let retired = vec![present("holder", None), present("other", None)];
    let changes = plan(findings, retired, &Permits::default())
        .unwrap()
        .changes;
    assert_eq!(changes[0].after[0].after, map("holder"));
    assert_eq!(
        [changes[1].stage, changes[2].stage],
        [Stage::Write, Stage::Prune(3)]
    );
}
