//! What goes wrong during one schedule, drawn from its seed.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;

use crate::relay::{Fate, Request};
use crate::running::Running;
use crate::scene::{Ran, until_within};

/// Longer than any run's timeout and wait for a lock together.
const LONGEST_RUN: Duration = Duration::from_mins(10);

/// How often each thing really happened.
pub type Report = BTreeMap<&'static str, usize>;

/// The one great fault of a schedule, beside the small ones that any request may meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordeal {
    None,
    Kill,
    Interrupt,
    /// Another apply, of another source, runs at the same time.
    Race,
    Restart,
}

#[derive(Clone)]
pub struct Weather {
    pub ordeal: Ordeal,
    state: Arc<Mutex<State>>,
}

struct State {
    rng: Rng,
    /// In percent of the requests.
    rate: u8,
    /// Requests until the ordeal, counted from the first write.
    countdown: usize,
    is_at_risk: fn(&Request) -> bool,
    has_written: bool,
    has_struck: bool,
    is_over: bool,
    report: Report,
}

impl Weather {
    /// `requests` is about how many a run makes from its first write on.
    pub fn draw(rng: &mut Rng, ordeals: &[Ordeal], requests: usize) -> Self {
        let ordeal = *rng.choice(ordeals).unwrap();
        let rates = [5, 15, 30, 50, 0, 0];
        let rates = if ordeal == Ordeal::None {
            &rates[..4]
        } else {
            &rates[..]
        };
        let state = State {
            rate: *rng.choice(rates).unwrap(),
            countdown: rng.usize(..requests),
            rng: rng.fork(),
            is_at_risk: |_| true,
            has_written: false,
            has_struck: false,
            is_over: false,
            report: [("schedules", 1)].into(),
        };
        Self {
            ordeal,
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub fn spare_reads(&self) {
        self.state.lock().unwrap().is_at_risk = Request::is_write;
    }

    pub fn fate_of(&self, request: &Request) -> Fate {
        let mut state = self.state.lock().unwrap();
        if state.is_over {
            return Fate::Pass;
        }
        // To the target, a process is dead from the instant at which it falls silent.
        if state.has_struck && self.ordeal == Ordeal::Kill {
            return Fate::Drop;
        }
        state.has_written |= request.is_write();
        if state.has_written && !state.has_struck {
            state.has_struck = state.countdown == 0;
            state.countdown = state.countdown.saturating_sub(1);
        }
        if !(state.is_at_risk)(request) || state.rng.u8(..100) >= state.rate {
            return Fate::Pass;
        }
        let (what, fate) = small_fault(&mut state.rng, request);
        *state.report.entry(what).or_default() += 1;
        fate
    }

    /// Runs the commands together, and brings the ordeal on the first when its time has come.
    pub fn endure(&self, commands: Vec<Command>, restart: impl FnOnce()) -> Vec<Ran> {
        let mut runs: Vec<_> = commands.into_iter().map(Running::start).collect();
        until_within(LONGEST_RUN, "it strikes or the run ends", || {
            self.state.lock().unwrap().has_struck || runs[0].has_ended()
        });
        if !runs[0].has_ended() {
            match self.ordeal {
                Ordeal::None => {}
                Ordeal::Kill => self.note_after("kills", || runs[0].signal("KILL")),
                Ordeal::Interrupt => self.note_after("interrupts", || runs[0].signal("INT")),
                Ordeal::Race => self.note("races"),
                Ordeal::Restart => self.note_after("restarts", restart),
            }
        }
        until_within(LONGEST_RUN, "the runs end", || {
            runs.iter_mut().all(Running::has_ended)
        });
        self.state.lock().unwrap().is_over = true;
        let ended: Vec<Ran> = runs.into_iter().map(Running::finish).collect();
        for ran in &ended {
            eprintln!(
                "{:?}: ended with {:?}\n{}",
                self.ordeal,
                ran.code,
                ran.all()
            );
            assert!(matches!(ran.code, None | Some(0 | 1)) && !ran.stderr.contains("panicked"));
            self.note(if ran.code == Some(0) {
                "runs that succeeded"
            } else {
                "runs that did not"
            });
        }
        ended
    }

    pub fn report(&self) -> Report {
        self.state.lock().unwrap().report.clone()
    }

    pub fn note(&self, what: &'static str) {
        *self.state.lock().unwrap().report.entry(what).or_default() += 1;
    }

    fn note_after(&self, what: &'static str, deed: impl FnOnce()) {
        deed();
        self.note(what);
    }
}

fn small_fault(rng: &mut Rng, request: &Request) -> (&'static str, Fate) {
    let refusal = |code| Fate::Refuse(code, "the relay refuses".to_owned());
    let delay = Duration::from_millis(rng.u64(..1500));
    match rng.u8(..12) {
        0 if request.method == "GET" => ("410", refusal(410)),
        0 => ("409", refusal(409)),
        1 => ("500", refusal(500)),
        2 => ("429", Fate::Throttle(rng.u64(..2))),
        3..6 if request.is_write() => ("lost replies to writes", Fate::LoseReply),
        6 if request.is_write() => ("writes that arrived late", Fate::ArriveLate(delay)),
        7..9 => ("dropped connections", Fate::Drop),
        _ => ("delayed replies", Fate::Delay(delay)),
    }
}
