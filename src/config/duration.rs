//! Durations as Go writes them: `15s`, `1m30s`, `1.5h`.

use std::time::Duration;

const RULE: &str =
    "not a duration; write a number and its unit (ms, s, m or h), such as 90s or 1m30s";

/// Takes what Go's `time.ParseDuration` takes, except a negative duration.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: u128 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(RULE)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total = total.saturating_add(nanoseconds(number, unit).ok_or(RULE)?);
        rest = tail;
        if rest.is_empty() {
            // Go's limit, which also keeps a sum with an `Instant` from overflowing.
            let total = i64::try_from(total).map_err(|_| "too long; use less than 292 years")?;
            return Ok(Duration::from_nanos(total.unsigned_abs()));
        }
    }
}

fn nanoseconds(number: &str, unit: &str) -> Option<u128> {
    let unit: u128 = match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let fraction = fraction.get(..18).unwrap_or(fraction);
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)? / 10_u128.pow(fraction.len() as u32))
}
