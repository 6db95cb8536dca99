//! Waiting on conditions. Time-outs are generous: they end a broken test, and measure nothing.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    wait_for_ok(what, || probe().ok_or_else(String::new))
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `probe` gives `expected`. A failure shows the last value.
#[track_caller]
pub fn wait_for_eq<T: PartialEq<E> + Debug, E: Debug>(mut probe: impl FnMut() -> T, expected: E) {
    wait_for_ok(&format!("{expected:#?}"), || match probe() {
        value if value == expected => Ok(()),
        value => Err(format!("last seen: {value:#?}")),
    });
}

/// Polls until `probe` succeeds. A failure shows its last error.
#[track_caller]
pub fn wait_for_ok<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > PATIENCE => panic!("gave up waiting for {what}\n{last}"),
            Err(_) => {}
        }
        // Quick at first, then easy on the processor.
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}
