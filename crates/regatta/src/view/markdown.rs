//! A plan as a comment for a pull request. Whatever came from a file or a cluster stands in code.

use std::fmt::Write;

use regatta_fleet::{Fleet, Rollout};

use super::rollout::{Group, groups, remarks, summary};

/// GitHub takes 65,536 characters in a comment.
const LONGEST: usize = 60_000;
/// A longer plan starts folded.
const MOST_OPEN_LINES: usize = 60;

pub fn plan(fleet: &Fleet, rollout: &Rollout) -> String {
    let summary = plain(&summary(rollout)).trim_end().replace('\n', "  \n");
    let mut text = format!("### Regatta plan\n\n{summary}\n");
    let problems = super::errors(rollout.errors().chain(rollout.refusals()));
    for part in [problems, remarks(fleet, rollout)]
        .iter()
        .filter(|it| !it.is_empty())
    {
        text += &fenced("text", &plain(part), LONGEST / 4);
    }
    let groups = groups(rollout);
    let lines: usize = groups.iter().map(|group| group.body.lines().count()).sum();
    let open = if lines <= MOST_OPEN_LINES {
        " open"
    } else {
        ""
    };
    for (at, Group { heading, body }) in groups.iter().enumerate() {
        let Some(room) = LONGEST.checked_sub(text.len()) else {
            let _ = write!(
                text,
                "\n{} more groups do not fit here; `regatta plan` shows them.\n",
                groups.len() - at
            );
            break;
        };
        let heading = html_escape::encode_text(&plain(heading)).into_owned();
        let body = fenced("diff", &plain(body), room);
        let _ = write!(
            text,
            "\n<details{open}><summary><code>{heading}</code></summary>\n{body}\n</details>\n"
        );
    }
    text
}

fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).into_owned()
}

/// The fence is longer than any run of backticks in `text`.
fn fenced(language: &str, text: &str, room: usize) -> String {
    let shown = &text[..text.floor_char_boundary(room)];
    let cut = if shown.len() < text.len() {
        "\n… the rest does not fit here; `regatta plan` shows it\n"
    } else {
        ""
    };
    let longest = shown.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("\n{fence}{language}\n{shown}{cut}{fence}\n")
}
