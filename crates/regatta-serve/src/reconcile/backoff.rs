//! Waits longer each time that the same thing goes wrong again.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_secs(1);
/// After this long without trouble, beyond the last wait, it starts afresh.
const CALM: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Backoff {
    pub until: Instant,
    wait: Duration,
}

impl Backoff {
    /// The wait after one more try. `earlier` is the one after the try before.
    pub fn after(earlier: Option<Self>, now: Instant, longest: Duration) -> Self {
        let recent = earlier.filter(|it| now < it.until + CALM);
        let wait = recent
            .map_or(FIRST, |it| it.wait * 2)
            .min(longest.max(FIRST));
        Self {
            until: now + wait,
            wait,
        }
    }

    pub fn is_forgotten(self, now: Instant) -> bool {
        now >= self.until + CALM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_a_limit_and_starts_afresh_after_a_calm() {
        let longest = Duration::from_secs(5);
        let next = |it: &Backoff| Some(Backoff::after(Some(*it), it.until, longest));
        let all: Vec<_> =
            std::iter::successors(Some(Backoff::after(None, Instant::now(), longest)), next)
                .take(5)
                .collect();
        assert_eq!(
            all.iter().map(|it| it.wait.as_secs()).collect::<Vec<_>>(),
            [1, 2, 4, 5, 5]
        );
        assert_eq!(
            Backoff::after(Some(all[4]), all[4].until + CALM, longest).wait,
            FIRST
        );
    }
}
