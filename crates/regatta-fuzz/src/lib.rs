//! Feeds a parser mutations of valid inputs, which get further into it than random text does.
//!
//! Every run tries the same cases. `PROPTEST_CASES` asks for more, and `PROPTEST_RNG_SEED` for others.

use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

const CASES: u32 = 500;
const MOST_EDITS: usize = 4;
const LONGEST_STRETCH: usize = 12;
/// For one case, on a machine that is busy with much else.
const PATIENCE: Duration = Duration::from_mins(1);

const PUNCTUATION: &str = "\"'`\\{}[]()<>,.:;=!?*&|#%@$/~^+-_ \t\n\r\0";
/// Characters of every width, ones whose other case has another width, and numbers at their ends.
const WORDS: &str = "é ß İ 中 😀 \u{a0} \u{85} \u{2028} \u{feff} ٣ 0 00 -1 255 65536 4294967296 \
    9223372036854775807 18446744073709551615 99999999999999999999999 1e999 0.5 NaN null true";

#[derive(Clone, Debug)]
enum Edit {
    Insert(String),
    Replace(usize, String),
    Remove(usize),
    Repeat(usize, usize),
    /// Inserts a stretch of one of the valid inputs.
    Borrow(Index, Index, usize),
    CutOff,
}

/// Runs `holds` on each of `valid`, and on mutations of them.
///
/// # Panics
///
/// With the smallest mutation for which `holds` panics. If it hangs, the process ends.
pub fn mutate(valid: &[&str], holds: impl Fn(&str)) {
    valid.iter().copied().for_each(&holds);
    let mut runner = TestRunner::new(contextualize_config(Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }));
    let (started, cases) = mpsc::channel();
    std::thread::spawn(move || watch(&cases));
    let outcome = runner.run(&mutations(valid), |text| {
        drop(started.send(text.clone()));
        holds(&text);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// A thread that hangs cannot be stopped, so the whole process is.
fn watch(cases: &Receiver<String>) {
    let mut latest = String::new();
    loop {
        match cases.recv_timeout(PATIENCE) {
            Ok(case) => latest = case,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                // What `eprintln!` prints is held back until the test ends.
                drop(writeln!(std::io::stderr(), "it hangs on {latest:?}"));
                std::process::abort();
            }
        }
    }
}

fn mutations(valid: &[&str]) -> impl Strategy<Value = String> + use<> {
    let valid: Vec<Vec<char>> = valid.iter().map(|text| text.chars().collect()).collect();
    let edits = prop::collection::vec((any::<Index>(), edit()), 1..=MOST_EDITS);
    (any::<Index>(), edits).prop_map(move |(which, edits)| {
        let mut text = which.get(&valid).clone();
        for (at, edit) in edits {
            let at = at.index(text.len() + 1);
            edit.make(&mut text, at, &valid);
        }
        text.into_iter().collect()
    })
}

fn edit() -> impl Strategy<Value = Edit> {
    let marks = PUNCTUATION.chars().map(String::from);
    let words: Vec<String> = marks.chain(WORDS.split(' ').map(String::from)).collect();
    let (word, length) = (select(words), 1..=LONGEST_STRETCH);
    prop_oneof![
        4 => word.clone().prop_map(Edit::Insert),
        3 => (1..=3_usize, word).prop_map(|(length, word)| Edit::Replace(length, word)),
        3 => length.clone().prop_map(Edit::Remove),
        2 => (length.clone(), select(vec![1, 2, 300]))
            .prop_map(|(length, times)| Edit::Repeat(length, times)),
        3 => (any::<Index>(), any::<Index>(), length)
            .prop_map(|(which, start, length)| Edit::Borrow(which, start, length)),
        1 => Just(Edit::CutOff),
    ]
}

impl Edit {
    fn make(self, text: &mut Vec<char>, at: usize, valid: &[Vec<char>]) {
        let (removed, inserted) = match self {
            Self::Insert(word) => (0, word.chars().collect()),
            Self::Replace(length, word) => (length, word.chars().collect()),
            Self::Remove(length) => (length, Vec::new()),
            Self::Repeat(length, times) => (0, stretch(text, at, length).repeat(times)),
            Self::Borrow(which, start, length) => {
                let other = which.get(valid);
                let start = start.index(other.len() + 1);
                (0, stretch(other, start, length).to_vec())
            }
            Self::CutOff => (text.len(), Vec::new()),
        };
        text.splice(at..text.len().min(at + removed), inserted);
    }
}

fn stretch(text: &[char], start: usize, length: usize) -> &[char] {
    &text[start..text.len().min(start + length)]
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic(expected = "minimal failing input")]
    fn a_slice_through_a_character_is_found() {
        super::mutate(&["key=value"], |text| {
            assert_ne!(&text[..text.len().min(3)], "\u{1}");
        });
    }
}
