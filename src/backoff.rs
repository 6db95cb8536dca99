//! Trying again, with pauses that double up to a limit.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// Repeats `attempt` while its outcome is worth another and `patience` lasts. Gives the last outcome.
pub async fn retry<T>(
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> T,
    is_worth_another: impl Fn(&T) -> bool,
) -> T {
    let (began, mut pauses) = (Instant::now(), Backoff::new(FIRST_PAUSE, patience / 32));
    loop {
        let outcome = attempt().await;
        if !is_worth_another(&outcome) || began.elapsed() >= patience {
            return outcome;
        }
        sleep(pauses.pause()).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            next: first,
        }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest).max(self.first);
        pause
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tries_end_with_success_or_with_the_patience() {
        let (patience, began) = (Duration::from_secs(10), Instant::now());
        let mut numbers = 1..;
        let third = retry(patience, async || numbers.next(), |it| *it < Some(3));
        assert_eq!(third.await, Some(3));
        assert!(began.elapsed() < patience / 10);
        retry(patience, async || (), |()| true).await;
        assert!((patience..patience * 11 / 10).contains(&began.elapsed()));
    }

    #[test]
    fn pauses_double_up_to_the_limit_and_start_again() {
        let mut pauses = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let seconds = [(); 5].map(|()| pauses.pause().as_secs());
        assert_eq!(seconds, [1, 2, 4, 5, 5]);
        pauses.reset();
        assert_eq!(pauses.pause().as_secs(), 1);
    }
}
