//! The right to write, which runs out by the monotonic clock unless the Lease is renewed.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Instant;

use super::error::ApiError;
use crate::sync::lock;

#[derive(Clone)]
pub struct Term {
    /// `None` without leader election.
    deadline: Arc<Mutex<Option<Instant>>>,
}

impl Term {
    pub fn without_end() -> Self {
        Self {
            deadline: Arc::default(),
        }
    }

    pub(super) fn until(deadline: Instant) -> Self {
        Self {
            deadline: Arc::new(Mutex::new(Some(deadline))),
        }
    }

    pub(super) fn set_deadline(&self, deadline: Instant) {
        *lock(&self.deadline) = Some(deadline);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        *lock(&self.deadline)
    }

    /// Checks the clock before each step of a write, since the process may be frozen between any two.
    pub(super) async fn guard<T>(
        term: Option<&Self>,
        write: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let mut write = pin!(write);
        std::future::poll_fn(|context| match term.and_then(Self::deadline) {
            Some(deadline) if Instant::now() >= deadline => Poll::Ready(Err(ApiError::NotLeader)),
            _ => write.as_mut().poll(context),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_under_way_goes_no_further_once_the_term_is_over() {
        let term = Term::without_end();
        let mut sent = false;
        let write = async {
            term.set_deadline(Instant::now());
            tokio::task::yield_now().await;
            sent = true;
            Ok(())
        };
        assert_eq!(
            Term::guard(Some(&term), write).await,
            Err(ApiError::NotLeader)
        );
        assert!(!sent);
    }
}
