//! The state of a run while it is at work, and the one loop that stores it.

use std::cell::{Ref, RefCell};

use regatta_core::Error;
use regatta_core::run::{Ask, Log, Run, Signal};
use regatta_engine::Held;
use serde_json::Value;
use tokio::sync::watch;

pub struct Journal {
    /// The runs before this one, and what steps remember.
    earlier: RefCell<Log>,
    run: RefCell<Run>,
    signals: watch::Sender<Vec<Signal>>,
    edits: watch::Sender<u64>,
    /// How many of the edits are stored. `None` if none will ever be.
    stored: Option<watch::Sender<u64>>,
}

impl Journal {
    /// For a dry run, and for the steps of a wave.
    pub fn unstored(earlier: Log, run: Run, signals: Vec<Signal>) -> Self {
        Self {
            earlier: earlier.into(),
            run: run.into(),
            signals: watch::Sender::new(signals),
            edits: watch::Sender::new(0),
            stored: None,
        }
    }

    /// [`Self::keep`] has to run beside whatever edits it.
    pub fn stored(earlier: Log, run: Run, signals: Vec<Signal>) -> Self {
        Self {
            stored: Some(watch::Sender::new(0)),
            ..Self::unstored(earlier, run, signals)
        }
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub fn run(&self) -> Ref<'_, Run> {
        self.run.borrow()
    }

    pub fn log(&self) -> Log {
        let mut log = self.earlier.borrow().clone();
        log.push(self.run().clone());
        log
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Run)) {
        edit(&mut self.run.borrow_mut());
        self.edits.send_modify(|count| *count += 1);
    }

    pub fn remembered(&self, key: &str) -> Option<Value> {
        self.earlier.borrow().memory.get(key).cloned()
    }

    pub fn remember(&self, key: String, value: Value) {
        let memory = &mut self.earlier.borrow_mut().memory;
        match value {
            Value::Null => memory.remove(&key),
            value => memory.insert(key, value),
        };
        self.edits.send_modify(|count| *count += 1);
    }

    /// Waits until every edit so far would outlast a crash.
    pub async fn flush(&self) {
        let edits = *self.edits.borrow();
        if let Some(stored) = &self.stored {
            let _ = stored.subscribe().wait_for(|count| *count >= edits).await;
        }
    }

    /// What a person has asked of this run, as of the last write.
    pub fn signal(&self, is_meant: impl Fn(&Ask) -> bool) -> Option<Signal> {
        let (number, signals) = (self.run().number, self.signals.borrow());
        (signals.iter())
            .find(|it| it.run == number && is_meant(&it.ask))
            .cloned()
    }

    pub async fn asked_to_end(&self) {
        let mut signals = self.signals.subscribe();
        while self.signal(|ask| *ask == Ask::End).is_none() {
            let _ = signals.changed().await;
        }
    }

    /// Stores the edits and renews the lease, for as long as it is polled. Those that come during
    /// one write share the next. Ends only when the lock is lost.
    pub async fn keep(&self, held: &Held<'_>) -> Error {
        let mut edits = self.edits.subscribe();
        loop {
            let _ = tokio::time::timeout(Held::RENEWAL, edits.changed()).await;
            let (count, log) = (*edits.borrow_and_update(), self.log());
            let renewed = held.renew(|record| record.log = Some(log)).await;
            self.signals.send_replace(held.record().gates.signals);
            // Nobody may be left waiting for a write that will never come.
            if let Some(stored) = &self.stored {
                stored.send_replace(renewed.as_ref().map_or(u64::MAX, |()| count));
            }
            if let Err(error) = renewed {
                return error;
            }
        }
    }
}
