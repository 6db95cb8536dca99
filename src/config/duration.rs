//! Durations such as `15s`, `1m30s` and `1.5h`.

use std::time::Duration;

use jiff::SignedDuration;

use crate::model::Problem;

pub fn parse(text: &str) -> Result<Duration, Problem> {
    const FIX: &str = "write a number and its unit (ms, s, m or h), such as 90s or 1m30s";
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let time = text.parse::<SignedDuration>().ok();
    let time = time.and_then(|time| Duration::try_from(time).ok());
    let time = time.ok_or_else(|| Problem::new("not a duration", FIX))?;
    // Go's limit, which also keeps a sum with an `Instant` from overflowing.
    match i64::try_from(time.as_nanos()) {
        Ok(_) => Ok(time),
        Err(_) => Err(Problem::new("too long", "use less than 292 years")),
    }
}
