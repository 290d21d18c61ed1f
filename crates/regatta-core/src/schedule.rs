//! The windows of time in which changes may start.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// With no window it is always open.
#[derive(Clone, Debug, Default)]
pub struct Schedule(pub Vec<Window>);

#[derive(Clone, Debug)]
pub struct Window {
    opens: Cron,
    lasts: Duration,
    zone: TimeZone,
}

/// A schedule that is not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed {
    /// `None` if it never opens again.
    pub until: Option<Timestamp>,
}

impl Window {
    /// `cron` has five fields, or six with the seconds first. Without a zone it is in UTC.
    pub fn new(cron: &str, lasts: Duration, zone: Option<&str>) -> Result<Self, String> {
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .sloppy_ranges(true);
        let opens = parser.build().parse(cron).map_err(|error| {
            format!("`{cron}` is no cron expression, such as `0 0 2 * * MON-FRI`: {error}")
        })?;
        let zone = zone.map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name)
                .map_err(|_| format!("`{name}` is no time zone, such as Europe/Berlin"))
        })?;
        Ok(Self { opens, lasts, zone })
    }

    /// The start of the window that is open at `now`, or else of the next one.
    fn start(&self, now: Timestamp) -> Option<Timestamp> {
        let now = Timestamp::from_second(now.as_second()).ok()?;
        let earliest = now.checked_sub(self.lasts).ok()?;
        let earliest = earliest.to_zoned_datetime(self.zone.clone());
        let start = self.opens.find_next_occurrence(&earliest, false).ok()?;
        Some(start.timestamp())
    }
}

impl Schedule {
    pub fn closed(&self, now: Timestamp) -> Option<Closed> {
        let until = self.0.iter().filter_map(|window| window.start(now)).min();
        (!self.0.is_empty() && until.is_none_or(|start| start > now)).then_some(Closed { until })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nightly(cron: &str) -> Schedule {
        let window = Window::new(cron, Duration::from_hours(2), Some("Europe/Berlin"));
        Schedule(vec![window.unwrap()])
    }

    fn closed_until(schedule: &Schedule, now: &str) -> Option<String> {
        let closed = schedule.closed(now.parse().unwrap())?;
        Some(closed.until.map_or("never".to_owned(), |at| at.to_string()))
    }

    #[test]
    fn a_window_includes_its_start_and_not_its_end_in_its_own_zone() {
        for schedule in [nightly("0 0 23 * * *"), nightly("0 23 * * *")] {
            let until = |now| closed_until(&schedule, now);
            assert_eq!(
                until("2027-01-04T21:59:59.9Z").unwrap(),
                "2027-01-04T22:00:00Z"
            );
            assert_eq!(until("2027-01-04T22:00:00Z"), None);
            assert_eq!(until("2027-01-04T23:59:59.9Z"), None);
            assert_eq!(
                until("2027-01-05T00:00:00Z").unwrap(),
                "2027-01-05T22:00:00Z"
            );
            assert_eq!(until("2027-07-04T21:00:00Z"), None);
        }
    }

    #[test]
    fn a_window_that_never_comes_stays_closed_and_no_window_is_always_open() {
        let now = "2027-01-04T12:00:00Z";
        assert_eq!(
            closed_until(&nightly("0 0 0 30 2 *"), now).unwrap(),
            "never"
        );
        assert_eq!(closed_until(&Schedule::default(), now), None);
    }

    #[test]
    fn a_clock_at_the_start_of_time_finds_no_window() {
        let closed = nightly("0 23 * * *").closed(Timestamp::MIN);
        assert_eq!(closed, Some(Closed { until: None }));
    }
}
