//! Says each doubt about one kubelet once, however often it asks.

use std::time::{Duration, Instant};

/// Less than the 15 minutes after which a kubelet replaces its request, so that the latest Event
/// names one that is worth approving.
const PERIOD: Duration = Duration::from_secs(600);
const MOST_IN_A_PERIOD: usize = 4;

/// When each was given, about which request, and why.
#[derive(Default)]
pub struct Warnings(Vec<(Instant, Box<str>, String)>);

impl Warnings {
    /// Notes it as given, if it is to be given.
    pub fn is_news(&mut self, request: &str, why: String, now: Instant) -> bool {
        self.0
            .retain(|(at, about, _)| now < *at + PERIOD || **about == *request);
        let recent = self.0.iter().filter(|(at, ..)| now < *at + PERIOD).count();
        let is_news = recent < MOST_IN_A_PERIOD && self.0.iter().all(|(.., given)| *given != why);
        self.0.extend(is_news.then(|| (now, request.into(), why)));
        is_news
    }

    pub fn are_old(&self, now: Instant) -> bool {
        self.0.iter().all(|(at, ..)| now >= *at + PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_is_repeated_only_for_a_new_request_and_after_a_while() {
        let (mut warnings, start) = (Warnings::default(), Instant::now());
        let mut is_news = |request, now| warnings.is_news(request, "why".into(), now);
        assert!(is_news("a", start));
        assert!(!is_news("b", start));
        assert!(is_news("c", start + PERIOD));
        assert!(!is_news("c", start + PERIOD * 9));
    }

    #[test]
    fn ever_new_doubts_are_cut_short() {
        let (mut warnings, now) = (Warnings::default(), Instant::now());
        let given = (0..100).filter(|number| warnings.is_news("a", number.to_string(), now));
        assert_eq!(given.count(), MOST_IN_A_PERIOD);
    }
}
