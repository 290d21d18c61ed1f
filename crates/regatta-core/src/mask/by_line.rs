//! Masks text that is never seen whole.

use super::{Mask, SHORTEST};

impl Mask {
    /// Hides each line of a value by itself. A log comes line by line, and its tail may begin in
    /// the middle of a value.
    pub fn hide_each_line(&mut self) {
        let spanning = self.values.iter().filter(|value| value.contains('\n'));
        let lines: Vec<String> = (spanning.flat_map(|value| value.lines()).map(str::trim))
            .filter(|line| line.len() >= SHORTEST && !self.public.contains(*line))
            .map(str::to_owned)
            .collect();
        self.values.extend(lines);
        self.index.take();
    }
}
