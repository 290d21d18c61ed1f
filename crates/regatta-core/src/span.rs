//! A length of time as people write it: `90s`, `10m`, `1h30m`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

const LONGEST: Duration = Duration::from_hours(24 * 365);

/// Positive, and at most a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

/// The end of what starts at `start`. Records and servers may give any time, also the last one.
pub fn end(start: Timestamp, length: Duration) -> Timestamp {
    start.checked_add(length).unwrap_or(Timestamp::MAX)
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse::<SignedDuration>().ok();
        parsed
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
            .map(Self)
            .ok_or_else(|| "write a time with its unit, such as 90s, 5m or 1h30m".to_owned())
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        write!(f, "{signed:#}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_ends_after_the_last_time_that_there_is() {
        assert_eq!(end(Timestamp::MAX, LONGEST), Timestamp::MAX);
        assert_eq!(
            end(Timestamp::UNIX_EPOCH, Duration::from_mins(1)).as_second(),
            60
        );
    }
}
