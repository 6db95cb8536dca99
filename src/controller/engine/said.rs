//! When what was said about one Node is news again.

use std::time::{Duration, Instant};

use crate::cache::{LONGEST_PAUSE, POLL};
use crate::model::{EventReason, Notice, Said};
use crate::plan::Action;

/// The same write again within this time means that somebody keeps undoing it.
const FIGHT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct SaidOfNode {
    held_back: Said,
    troubles: Said,
    well_since: Option<Instant>,
    /// The last write of addresses, and the last of labels, cordons or lifted taints.
    writes: Said,
    /// What is still true of those and later writes.
    announced: Said,
    last_write: Option<Instant>,
}

impl SaidOfNode {
    /// True once for each notice, until the Node has been well for a while.
    pub fn is_news(&mut self, notice: &Notice) -> bool {
        self.well_since = None;
        match notice.event {
            Some(EventReason::DeletionHeldBack) => self.held_back.is_news(notice, ()),
            _ => self.troubles.is_news(notice, ()),
        }
    }

    pub fn is_well(&mut self, now: Instant) {
        let since = *self.well_since.get_or_insert(now);
        if now >= since + POLL {
            self.held_back.clear();
        }
        // Behind a load balancer, one bad host makes a Ready Node look well and unwell by turns.
        if now >= since + LONGEST_PAUSE {
            self.troubles.clear();
        }
    }

    /// What to say about a write that went through: nothing that only repeats the last.
    pub fn announce(&mut self, action: &Action, now: Instant) -> Vec<Notice> {
        if (self.last_write.replace(now)).is_some_and(|last| now >= last + FIGHT) {
            self.writes.clear();
            self.announced.clear();
        }
        let mut notices = action.announcements();
        let is_news = match action {
            Action::Update(it) if it.only_adds() => true,
            Action::Update(it) => {
                match (
                    it.remove_taints.is_empty() && it.cordon.is_none(),
                    notices.first(),
                ) {
                    // Labels undo nothing else, and may come back to an earlier value.
                    (true, Some(labels)) => _ = self.announced.forget(labels),
                    _ => self.announced.clear(),
                }
                self.writes.is_news("update", &notices)
            }
            _ => return Vec::from_iter(notices.pop_if(|it| self.writes.is_news("other", it))),
        };
        notices.retain(|it| self.announced.is_news(it, ()) && is_news);
        notices
    }
}
