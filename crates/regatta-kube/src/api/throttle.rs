//! Adapts the number of requests in flight: halved when the server says 429, raised again slowly.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until};

/// Enough to keep a server busy from 100 ms away, and less than one HTTP/2 connection carries.
pub const MOST_IN_FLIGHT: usize = 96;

pub struct Throttle {
    permits: Semaphore,
    state: Mutex<State>,
}

struct State {
    limit: usize,
    /// Permits that are in use and must not come back.
    debt: usize,
    successes: usize,
    paused_until: Instant,
}

pub struct Turn<'a> {
    throttle: &'a Throttle,
    permit: Option<SemaphorePermit<'a>>,
}

impl Default for Throttle {
    fn default() -> Self {
        let state = State {
            limit: MOST_IN_FLIGHT,
            debt: 0,
            successes: 0,
            paused_until: Instant::now(),
        };
        Self {
            permits: Semaphore::new(MOST_IN_FLIGHT),
            state: Mutex::new(state),
        }
    }
}

impl Throttle {
    pub async fn turn(&self) -> Turn<'_> {
        let turn = Turn {
            throttle: self,
            permit: self.permits.acquire().await.ok(),
        };
        let paused_until = self.state().paused_until;
        if paused_until > Instant::now() {
            sleep_until(paused_until).await;
        }
        turn
    }

    pub fn slow_down(&self, pause: Duration) {
        let (mut state, now) = (self.state(), Instant::now());
        // One burst is refused many times over, and that is one signal.
        if state.paused_until <= now {
            let cut = state.limit / 2;
            state.limit -= cut;
            state.debt += cut - self.permits.forget_permits(cut);
            state.successes = 0;
        }
        state.paused_until = state.paused_until.max(now + pause);
    }

    pub fn succeeded(&self) {
        let mut state = self.state();
        state.successes += 1;
        if state.limit < MOST_IN_FLIGHT && state.successes >= state.limit {
            state.limit += 1;
            state.successes = 0;
            self.permits.add_permits(1);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.throttle.state();
        if let Some(permit) = self.permit.take_if(|_| state.debt > 0) {
            state.debt -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refused_burst_halves_the_limit_once_and_success_raises_it() {
        let throttle = Throttle::default();
        let turns = futures::future::join_all((0..MOST_IN_FLIGHT).map(|_| throttle.turn())).await;
        for turn in turns {
            throttle.slow_down(Duration::from_mins(1));
            drop(turn);
        }
        assert_eq!(throttle.permits.available_permits(), MOST_IN_FLIGHT / 2);
        (0..MOST_IN_FLIGHT / 2).for_each(|_| throttle.succeeded());
        assert_eq!(throttle.permits.available_permits(), MOST_IN_FLIGHT / 2 + 1);
    }
}
