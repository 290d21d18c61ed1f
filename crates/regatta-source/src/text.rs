//! Loads a file within the limit on its size, and turns its bytes into text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use regatta_core::origin::Place;
use regatta_core::{Error, Result};

pub(crate) const LARGEST_FILE: u64 = 64 << 20;

const AS_UTF_8: &str = "save the file as UTF-8";
pub(crate) const PLAIN_SPACES: &str = "indent with plain spaces";

/// A file that says that it is too large is not read at all.
pub(crate) fn load_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    load(file)
}

/// Stops at the limit, as a pipe or a device has no size to ask for.
pub(crate) fn load(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    check_size(source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(bytes)
}

fn check_size(size: u64) -> io::Result<()> {
    if size > LARGEST_FILE {
        let message = format!("it is larger than {} MiB", LARGEST_FILE >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(())
}

/// UTF-8, or UTF-16 after a byte order mark. Anything else is refused, not guessed.
pub(crate) fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let (at, message) = match text.find('\0') {
        Some(at) => (
            at,
            "the text has a zero byte, as in UTF-16 without a byte order mark".to_owned(),
        ),
        None if is_malformed => (
            text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default(),
            format!("the text is not valid {}", encoding.name()),
        ),
        None => return Ok(text),
    };
    let place = Place::new(file, Some(text[..at].split('\n').count()));
    Err(Error::new(message).at(&place).hint(AS_UTF_8))
}

/// For a file that `program` reads itself, and takes for UTF-8 whatever it is.
pub(crate) fn check_utf_8(file: &str, bytes: &[u8], program: &str) -> Result<()> {
    if Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8) {
        let error = Error::new(format!("the text is UTF-16, which {program} cannot read"));
        return Err(error.at(&Place::new(file, None)).hint(AS_UTF_8));
    }
    decode(file, bytes).map(drop)
}

/// Why another program may have refused a YAML file, in plainer words than its own.
pub(crate) fn flaw(file: &str, bytes: &[u8]) -> Option<Error> {
    let text = match decode(file, bytes) {
        Ok(text) => text,
        Err(error) => return Some(error),
    };
    let indented = (1..).zip(text.lines()).find_map(|(number, line)| {
        let first = line.chars().next().filter(|_| !line.trim().is_empty())?;
        let error = Error::new(wrong_indentation(first)?);
        Some(error.at(&Place::new(file, Some(number))).hint(PLAIN_SPACES))
    });
    indented.or_else(|| no_break_after_a_key(file, &text))
}

/// To YAML that is no key. In a value it is harmless, so it only explains a refusal.
pub(crate) fn no_break_after_a_key(file: &str, text: &str) -> Option<Error> {
    let line = 1 + text.lines().position(|line| line.contains(":\u{a0}"))?;
    let error = Error::new("a no-break space follows the colon").hint("type a plain space there");
    Some(error.at(&Place::new(file, Some(line))))
}

/// What is wrong with a line that starts so. Text that is copied from a page has no-break spaces.
pub(crate) fn wrong_indentation(first: char) -> Option<&'static str> {
    match first {
        '\t' => Some("this line is indented with tabs"),
        '\u{a0}' => Some("this line is indented with no-break spaces"),
        _ => None,
    }
}
