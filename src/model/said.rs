//! "Say it once": a state that holds still gets one log line or Event, however often it is met.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// Topics can come from outside, so the oldest is forgotten beyond this many.
const MOST_TOPICS: usize = 1024;

/// What was last said on each topic. Both are kept as hashes.
#[derive(Clone, Debug, Default)]
pub struct Said(Vec<(u64, u64)>);

impl Said {
    /// True unless `words` is what was last said on `topic`. Notes it as said.
    pub fn is_news(&mut self, topic: impl Hash, words: impl Hash) -> bool {
        let entry = (hash(&topic), hash(words));
        if self.0.contains(&entry) {
            return false;
        }
        self.forget(topic);
        if self.0.len() == MOST_TOPICS {
            self.0.remove(0);
        }
        self.0.push(entry);
        true
    }

    /// Ends the matter, so that it is news if it comes back. True if anything was said on it.
    pub fn forget(&mut self, topic: impl Hash) -> bool {
        let (topic, before) = (hash(topic), self.0.len());
        self.0.retain(|(known, _)| *known != topic);
        self.0.len() < before
    }

    pub fn clear(&mut self) {
        self.0 = Vec::new();
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_on_a_topic_is_news_once() {
        let mut said = Said::default();
        let states = ["down", "down", "slow", "down"];
        let news = states.map(|state| said.is_news("east", state));
        assert_eq!(news, [true, false, true, true]);
        assert!(said.is_news("west", "down"));
        assert!(said.forget("east") && !said.forget("east"));
        assert!(said.is_news("east", "down") && !said.is_news("west", "down"));
    }

    #[test]
    fn ever_new_topics_push_out_the_oldest() {
        let mut said = Said::default();
        assert!((0..=MOST_TOPICS).all(|topic| said.is_news(topic, ())));
        assert!(!said.is_news(MOST_TOPICS, ()));
        assert!(said.is_news(0_usize, ()));
    }
}
