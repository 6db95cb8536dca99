//! What has been said about one Node, so that a state which holds still is said once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::{Duration, Instant};

use crate::cache::{LONGEST_PAUSE, POLL};
use crate::model::{EventReason, Notice};
use crate::plan::Action;

const MOST_REMEMBERED: usize = 32;
/// The same write again within this time means that somebody keeps undoing it.
const FIGHT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Said {
    /// Each with how long the Node has to be well before it is news again.
    notices: Vec<(u64, Duration)>,
    well_since: Option<Instant>,
    /// What was announced of the last write of addresses, and of the last of anything else.
    writes: [Vec<(u64, Instant)>; 2],
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Said {
    /// True once for each notice, until the Node has been well for a while.
    pub fn is_news(&mut self, notice: &Notice) -> bool {
        self.well_since = None;
        let hash = hash(notice);
        let is_news = self.notices.iter().all(|(said, _)| *said != hash);
        if is_news {
            if self.notices.len() == MOST_REMEMBERED {
                self.notices.remove(0);
            }
            // Behind a load balancer, one bad host makes a Ready Node look well and unwell by turns.
            let forgotten_after = match notice.event {
                Some(EventReason::DeletionHeldBack) => POLL,
                _ => LONGEST_PAUSE,
            };
            self.notices.push((hash, forgotten_after));
        }
        is_news
    }

    pub fn is_well(&mut self, now: Instant) {
        let since = *self.well_since.get_or_insert(now);
        self.notices.retain(|(_, after)| now < since + *after);
    }

    /// What to say about a write that went through: nothing that only repeats the last.
    pub fn announce(&mut self, action: &Action, now: Instant) -> Vec<Notice> {
        let mut notices = action.announcements();
        if notices.is_empty() {
            return notices;
        }
        let last = &mut self.writes[usize::from(matches!(action, Action::SetAddresses(_)))];
        let hashes = Vec::from_iter(notices.iter().map(hash));
        last.retain(|(_, at)| now < *at + FIGHT);
        notices.retain(|notice| last.iter().all(|(said, _)| *said != hash(notice)));
        // A write that only adds taints leaves all that was said before true.
        let only_adds = matches!(action, Action::Update(it) if it.labels.is_empty() && it.remove_taints.is_empty());
        last.retain(|(said, _)| only_adds && !hashes.contains(said));
        last.extend(hashes.into_iter().map(|it| (it, now)));
        last.shrink_to_fit();
        notices
    }
}
