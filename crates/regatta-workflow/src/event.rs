//! Who hears what steps tell of themselves.

pub use regatta_fleet::{StepEvent as Event, StepLabel as Label};

pub trait Observer {
    fn step(&self, label: Label<'_>, event: Event<'_>);
}
