//! When a wait ends, told as sightings at given seconds.

use super::*;
use crate::health::{Health, LogSource};

fn id(name: &str) -> ObjectId {
    ObjectId::new("apps", "Deployment", "shop", name)
}

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn stamp(sequence: u64) -> Stamp {
    Stamp {
        uid: "u".into(),
        sequence,
        undated_status: None,
    }
}

fn seen(name: &str, outlook: Outlook) -> Sighting {
    let verdict = Verdict {
        health: Health::Progressing,
        reason: "why".into(),
        outlook,
        rollout: None,
    };
    Sighting {
        id: id(name),
        stamp: Some(stamp(2)),
        verdict,
        explanations: Vec::new(),
        unprobed: false,
    }
}

fn crashed(name: &str, crashes: i64) -> Sighting {
    let persistence = Persistence::Repeated;
    let (pod, container) = (String::new(), String::new());
    let logs = Some(LogSource {
        pod,
        container,
        previous: true,
        restarts: crashes - 1,
    });
    let cause = Cause {
        message: "crash".into(),
        pods: 1,
        persistence,
        logs,
    };
    Sighting {
        explanations: vec![Explanation {
            cause,
            logs: Vec::new(),
        }],
        ..seen(name, Outlook::Wait)
    }
}

fn unprobed(name: &str) -> Sighting {
    Sighting {
        unprobed: true,
        ..seen(name, Outlook::Done)
    }
}

fn board(names: &[&str]) -> Board {
    let mut board = Board::default();
    for name in names {
        board.expect(id(name));
        board.wrote(&id(name), Some(stamp(2)), at(0));
        board.saw(seen(name, Outlook::Wait), at(0));
    }
    board
}

#[test]
fn health_from_before_the_write_does_not_pass() {
    let mut board = board(&["web"]);
    board.saw(
        Sighting {
            stamp: Some(stamp(1)),
            ..seen("web", Outlook::Done)
        },
        at(1),
    );
    assert_eq!(board.decide(None, at(60)), Decision::Wait);
}

#[test]
fn crashes_end_the_wait_only_if_they_go_on_after_the_rest_is_up() {
    let mut board = board(&["web", "db"]);
    board.saw(crashed("web", 4), at(30));
    assert_eq!(board.decide(None, at(30)), Decision::Wait);
    board.saw(seen("db", Outlook::Done), at(40));
    assert_eq!(board.decide(None, at(69)), Decision::Wait);
    board.saw(crashed("web", 5), at(70));
    assert_eq!(
        board.decide(None, at(70)),
        Decision::Fail(vec![(id("web"), "crash".into())])
    );
}

#[test]
fn a_moment_of_health_between_crashes_does_not_pass() {
    let mut board = board(&["web"]);
    board.saw(crashed("web", 1), at(1));
    board.saw(seen("web", Outlook::Done), at(10));
    assert_eq!(board.decide(None, at(11)), Decision::Wait);
    assert_eq!(board.decide(None, at(13)), Decision::Pass);
}

#[test]
fn only_a_workload_without_a_probe_has_to_stay_up_before_it_passes() {
    let mut board = board(&["probed", "unprobed"]);
    board.saw(seen("probed", Outlook::Done), at(1));
    board.saw(unprobed("unprobed"), at(1));
    assert_eq!(board.decide(Some(&id("probed")), at(1)), Decision::Pass);
    assert_eq!(board.decide(None, at(3)), Decision::Wait);
    assert_eq!(board.decide(None, at(4)), Decision::Pass);
}

#[test]
fn health_at_the_first_look_is_doubted_unless_an_earlier_run_saw_it_pass() {
    for (has_passed_before, decision) in [(true, Decision::Pass), (false, Decision::Wait)] {
        let mut board = Board::default();
        board.include(id("web"), has_passed_before);
        board.saw(unprobed("web"), at(0));
        assert_eq!(board.decide(None, at(0)), decision);
    }
}

#[test]
fn a_hold_ends_the_wait_once_the_rest_is_done() {
    let mut board = board(&["web", "db"]);
    board.saw(seen("web", Outlook::Held("resume it".into())), at(1));
    assert_eq!(board.decide(None, at(1)), Decision::Wait);
    board.saw(seen("db", Outlook::Done), at(2));
    assert_eq!(
        board.decide(None, at(2)),
        Decision::Held(vec![(id("web"), "resume it".into())])
    );
}

#[test]
fn silence_and_an_undated_old_status_are_unknown_after_a_grace() {
    let undated = Stamp {
        undated_status: Some(Digest::of(&"ready".into())),
        ..stamp(2)
    };
    let mut board = board(&["silent", "old"]);
    board.wrote(&id("old"), Some(undated.clone()), at(0));
    board.saw(
        Sighting {
            stamp: Some(undated),
            ..seen("old", Outlook::Done)
        },
        at(0),
    );
    board.saw(seen("silent", Outlook::Silent), at(0));
    assert!(
        board
            .standings(at(1))
            .all(|(_, standing, _)| standing == Standing::Waiting)
    );
    assert!(
        board
            .standings(GRACE)
            .all(|(_, standing, _)| standing == Standing::Unknown)
    );
    assert_eq!(board.decide(None, GRACE), Decision::Pass);
}
