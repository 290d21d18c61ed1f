//! What a run tells of itself. Secret values are masked before they get here.

use regatta_core::Error;
use regatta_core::object::ObjectId;
use regatta_core::plan::{Address, Change};
use regatta_core::record::Lock;
use regatta_core::wait::{Sighting, Standing};

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Another run holds the lock.
    Queued {
        behind: &'a Lock,
    },
    Began {
        changes: usize,
        watched: usize,
    },
    Started(&'a Change),
    Made(&'a Change),
    Warned(&'a Error),
    Failed(&'a Change),
    /// It will not be tried, because what it depends on failed.
    Skipped {
        change: &'a Change,
        after: Option<&'a ObjectId>,
    },
    /// Something new is known about an object that the run waits for.
    Seen {
        sighting: &'a Sighting,
        standing: &'a Standing,
    },
    Ended,
}

pub trait Reporter: Sync {
    fn report(&self, release: &Address, event: Event<'_>);
}
