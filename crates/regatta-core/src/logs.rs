//! What containers print: how a driver offers it, and how its bytes become lines that may be shown.

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
use serde_json::Value;

use crate::compose;
use crate::error::Result;
use crate::mask::Mask;
use crate::object::ObjectId;
use crate::plan::Payload;

/// In bytes. The rest of a line is dropped.
const LONGEST_LINE: usize = 1 << 20;
/// A secret value that is cut in two is not recognized, so this much before a cut is dropped too.
const MARGIN: usize = 64 << 10;

#[async_trait]
pub trait Logs: Send + Sync {
    /// One for each container of `workloads` that has something to show in this `mode`.
    async fn list(&self, workloads: &[ObjectId], mode: Mode) -> Result<Vec<Log>>;

    /// Each line begins with its time in RFC 3339 and a space. A container that is gone has none.
    async fn open(&self, log: &Log, window: Window) -> Result<BoxStream<'_, Result<Vec<u8>>>>;

    /// Those of `secrets` that exist, as they are now.
    async fn live_secrets(&self, _secrets: &[ObjectId]) -> Result<Vec<Value>> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// What has been printed so far.
    Current,
    /// What was printed before the last restart.
    Previous,
    /// What has been printed so far, and all that comes.
    Follow,
}

/// The log of one container, over all of its restarts.
pub struct Log {
    /// No other container of the release has had it.
    pub id: String,
    pub workload: ObjectId,
    /// The pod or the container, as a person would look for it.
    pub name: String,
    /// While the container does not run: text that tells this end from its others.
    pub end: Option<String>,
    pub payload: Payload,
}

/// Which part of a log is read.
#[derive(Clone, Copy)]
pub struct Window {
    pub mode: Mode,
    pub tail: Option<u32>,
    /// A driver may round it down.
    pub since: Option<Timestamp>,
}

/// It is masked, and may still hold control codes.
#[derive(Debug, PartialEq)]
pub struct Line {
    /// `None` for a remark of the container's runtime.
    pub time: Option<Timestamp>,
    pub text: String,
}

/// Holds the start of a line until its end has come.
#[derive(Default)]
pub struct Splitter(Vec<u8>);

/// Whether objects of this kind may have containers.
pub fn is_workload(id: &ObjectId) -> bool {
    match id.group_kind() {
        ("apps" | "batch", _)
        | ("", "Pod" | "ReplicationController")
        | (compose::GROUP, compose::SERVICE) => true,
        ("regatta.dev", _) => false,
        _ => id.is_custom(),
    }
}

impl Splitter {
    /// The lines that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8], mask: &Mask) -> Vec<Line> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE - self.0.len();
            self.0.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                lines.extend(self.finish(mask));
            }
        }
        lines
    }

    /// The line that has begun.
    pub fn finish(&mut self, mask: &Mask) -> Option<Line> {
        let bytes = Some(std::mem::take(&mut self.0)).filter(|it| !it.is_empty())?;
        let whole = String::from_utf8_lossy(&bytes);
        let stamp = whole.split_inclusive(' ').next().unwrap_or_default();
        let time = stamp.trim_end().parse().ok();
        // Docker repeats the time after each 16 KiB of a line, which may be within a secret value.
        let text = time.map_or_else(|| whole.to_string(), |_| whole.replace(stamp, ""));
        let text = without_colours(text.trim_end_matches(['\r', '\n']));
        let mut text = mask.text(&text).into_owned();
        if bytes.len() == LONGEST_LINE {
            text.truncate(text.floor_char_boundary(text.len().saturating_sub(MARGIN)));
            text.push_str(" (cut)");
        }
        Some(Line { time, text })
    }
}

/// Spelled out like other control codes, they would make many a log unreadable.
fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_numbers = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        match after_numbers.strip_prefix('m') {
            Some(rest) => plain.push_str(rest),
            None => plain.extend(["\x1b[", part]),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mask::tests::mask;

    const TIME: &str = "2026-01-02T03:04:05.000000006Z";

    fn texts(log: &str, chunk: usize) -> Vec<String> {
        let (mask, mut splitter) = (mask(&json!({"a": "open-sesame"})), Splitter::default());
        let chunks = log.as_bytes().chunks(chunk);
        let mut lines: Vec<Line> = chunks.flat_map(|it| splitter.push(it, &mask)).collect();
        lines.extend(splitter.finish(&mask));
        lines.into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn lines_are_the_same_however_their_bytes_arrive() {
        let log = format!("{TIME} é open-sesame\r\n{TIME} \nno such file\n{TIME} unended");
        for chunk in 1..=log.len() {
            assert_eq!(
                texts(&log, chunk),
                ["é (hidden)", "", "no such file", "unended"]
            );
        }
    }

    #[test]
    fn a_secret_is_hidden_although_a_time_or_a_colour_stands_within_it() {
        let log = format!("{TIME} open-{TIME} sesame \x1b[1;31mopen\x1b[0m-sesame\x1b[2J\n");
        assert_eq!(texts(&log, 100), ["(hidden) (hidden)\x1b[2J"]);
    }

    #[test]
    fn an_endless_line_is_cut_without_leaving_half_a_secret() {
        let log = format!("{}open-sesame\nnext\n", "x".repeat(LONGEST_LINE - 8));
        let lines = texts(&log, 4096);
        assert!(lines[0].ends_with("xxx (cut)"));
        assert_eq!(lines[1..], ["next"]);
    }
}
