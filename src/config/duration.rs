//! Durations such as `15s`, `1m30s` and `1.5h`.

use std::time::Duration;

use crate::model::Problem;

/// Takes Go's forms, and those with words, such as `1 hour 30 mins`.
pub fn parse(text: &str) -> Result<Duration, Problem> {
    const FIX: &str = "write a number and its unit (ms, s, m or h), such as 90s or 1m30s";
    let in_words = text.parse::<jiff::SignedDuration>().ok();
    // kube takes an empty text, or a sign alone, for zero.
    let has_number = text.contains(|c: char| c.is_ascii_digit());
    let as_in_go = text
        .parse::<kube::core::Duration>()
        .ok()
        .filter(|_| has_number);
    let as_in_go = as_in_go
        .filter(|time| !time.is_negative())
        .map(Duration::from);
    let time = in_words.and_then(|time| time.try_into().ok()).or(as_in_go);
    let time = time.ok_or_else(|| Problem::new("not a duration", FIX))?;
    // Go's limit, which also keeps a sum with an `Instant` from overflowing.
    match i64::try_from(time.as_nanos()) {
        Ok(_) => Ok(time),
        Err(_) => Err(Problem::new("too long", "use less than 292 years")),
    }
}
