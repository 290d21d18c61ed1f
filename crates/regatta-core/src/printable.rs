//! Makes text from files and clusters safe to put on a terminal or in a log.

use std::borrow::Cow;
use std::fmt::Write;

use jiff::Timestamp;

/// Control codes, and the invisible characters that reorder or hide the text around them.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

/// One line, with each unprintable character spelled out.
pub fn line(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// A value, in quotes wherever it could not be seen for what it is without them.
pub fn value(text: &str) -> Cow<'_, str> {
    if text.is_empty() || text.trim() != text || text.contains(is_unprintable) {
        quoted(text).into()
    } else {
        text.into()
    }
}

/// The same JSON, with `\u` escapes for the characters that JSON allows raw and that terminals act
/// on or YAML forbids.
pub fn json(json: String) -> String {
    let needs_escape = |character| character != '\n' && is_unprintable(character);
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if needs_escape(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        line(&text.replace('\\', "\\\\").replace('"', "\\\""))
    )
}

/// "1 pod", "2 pods".
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A time for a message that may be read in any zone.
pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// The first few of `names`, and how many more there are.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 8;
    let first: Vec<&str> = names.iter().take(MOST).map(AsRef::as_ref).collect();
    match names.len().saturating_sub(MOST) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_direction_marks_become_text() {
        assert_eq!(line("\x1b[2Ja\r\n\u{202e}é"), r"\u{1b}[2Ja\r\n\u{202e}é");
    }

    #[test]
    fn only_values_that_would_mislead_are_quoted() {
        assert_eq!(
            ["", " a", "a\tb", "a b"].map(value),
            [r#""""#, r#"" a""#, r#""a\tb""#, "a b"]
        );
    }
}
