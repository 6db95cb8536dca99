//! Durations such as `15s`, `1m30s` and `1.5h`.

use std::time::Duration;

use jiff::SignedDuration;

use crate::model::Problem;

pub fn parse(text: &str) -> Result<Duration, Problem> {
    const FIX: &str = "write a number and its unit (ms, s, m or h), such as 90s or 1m30s";
    let time = read(text).or_else(|| sum_of_terms(text.strip_prefix('+').unwrap_or(text)));
    let time = time.ok_or_else(|| Problem::new("not a duration", FIX))?;
    // Go's limit, which also keeps a sum with an `Instant` from overflowing.
    match i64::try_from(time.as_nanos()) {
        Ok(_) => Ok(time),
        Err(_) => Err(Problem::new("too long", "use less than 292 years")),
    }
}

fn read(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

/// Go also takes `0`, units in any order, and a fraction in any term, as in `.5s1.5m`.
fn sum_of_terms(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut sum) = (if text == "0" { "0s" } else { text }, Duration::ZERO);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = read(&format!("1{}", unit.replace('\u{3bc}', "u")))?;
        let seconds = number.parse::<f64>().ok()? * unit.as_secs_f64();
        sum = sum.checked_add(Duration::try_from_secs_f64(seconds).ok()?)?;
        if tail.is_empty() {
            return Some(sum);
        }
        rest = tail;
    }
}
