//! Remembers results, so that work which many threads ask for is done by one of them.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub(crate) struct Memo<K, V> {
    state: Mutex<State<K, V>>,
    budget: usize,
    weigh: fn(&V) -> usize,
}

struct State<K, V> {
    cells: HashMap<K, Arc<OnceLock<V>>>,
    /// The finished cells with their weights, oldest first.
    finished: VecDeque<(K, usize)>,
    weight: usize,
}

impl<K: Clone + Eq + Hash, V: Clone> Memo<K, V> {
    /// Forgets the oldest results once they weigh more than `budget`, but never the newest.
    pub fn bounded(budget: usize, weigh: fn(&V) -> usize) -> Self {
        let state = State {
            cells: HashMap::new(),
            finished: VecDeque::new(),
            weight: 0,
        };
        Self {
            state: Mutex::new(state),
            budget,
            weigh,
        }
    }

    pub fn get(&self, key: &K, work: impl FnOnce() -> V) -> V {
        let cell = Arc::clone(self.state().cells.entry(key.clone()).or_default());
        let value = cell.get_or_init(|| {
            let value = work();
            self.admit(key.clone(), (self.weigh)(&value));
            value
        });
        value.clone()
    }

    fn admit(&self, key: K, weight: usize) {
        let mut state = self.state();
        state.weight += weight;
        while state.weight > self.budget
            && let Some((oldest, freed)) = state.finished.pop_front()
        {
            state.cells.remove(&oldest);
            state.weight -= freed;
        }
        state.finished.push_back((key, weight));
    }

    fn state(&self) -> MutexGuard<'_, State<K, V>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Default for Memo<K, V> {
    /// Forgets nothing.
    fn default() -> Self {
        Self::bounded(0, |_| 0)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use super::*;

    #[test]
    fn threads_that_ask_at_the_same_moment_share_one_result() {
        let (memo, runs) = (Memo::default(), AtomicUsize::new(0));
        let work = || {
            std::thread::sleep(Duration::from_millis(20));
            runs.fetch_add(1, Ordering::Relaxed)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(memo.get(&"key", work), 0));
            }
        });
    }

    #[test]
    fn the_oldest_results_are_forgotten_first() {
        let memo = Memo::bounded(2, |_| 1);
        for key in 0..3 {
            memo.get(&key, || "first");
        }
        let again = [2, 1, 0].map(|key| memo.get(&key, || "again"));
        assert_eq!(again, ["first", "first", "again"]);
    }
}
