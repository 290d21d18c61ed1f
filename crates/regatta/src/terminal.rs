//! The three streams: results on standard output, all else on standard error, answers from a person.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Write};

use regatta_core::{Error, Result, printable};
use serde::Serialize;

/// Prints a result. Colours are dropped unless it goes to a terminal.
pub fn print(text: &str) -> Result<()> {
    // A reader that has seen enough, such as `head`, is no reason to stop a release.
    print_if_read(text).map(drop)
}

/// False if the reader has gone.
pub fn print_if_read(text: &str) -> Result<bool> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::new(format!("cannot print the result: {error}"))),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&json_text(value, true)?)
}

pub fn json_text(value: &impl Serialize, indented: bool) -> Result<String> {
    let json = if indented {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    let json = json.map_err(|error| Error::new(format!("cannot write JSON: {error}")))?;
    Ok(printable::json(json + "\n"))
}

/// Prints progress or an error. If that fails there is nowhere left to say so.
pub fn say(text: &str) {
    drop(anstream::stderr().write_all(text.as_bytes()));
}

/// Whether a person is there to answer. With the source on standard input they still can.
pub fn has_person(input_is_source: bool) -> bool {
    io::stderr().is_terminal()
        && (io::stdin().is_terminal() || input_is_source)
        && File::open("/dev/tty").is_ok()
}

pub async fn ask(question: &str) -> Result<String> {
    say(question);
    let read = || {
        let mut answer = String::new();
        BufReader::new(File::open("/dev/tty")?)
            .read_line(&mut answer)
            .map(|_| answer.trim().to_owned())
    };
    let answer = tokio::task::spawn_blocking(read)
        .await
        .map_err(io::Error::from)
        .flatten();
    answer.map_err(|error| Error::new(format!("cannot read the answer: {error}")))
}
