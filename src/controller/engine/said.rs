//! What has been said about one Node, so that a state which holds still is said once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::model::Notice;

const MOST_REMEMBERED: usize = 32;

#[derive(Default)]
pub struct Said {
    notices: Vec<u64>,
}

impl Said {
    /// True once for each notice, until the Node is well again.
    pub fn is_news(&mut self, notice: &Notice) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(notice);
        let is_news = !self.notices.contains(&hash);
        if is_news {
            if self.notices.len() == MOST_REMEMBERED {
                self.notices.remove(0);
            }
            self.notices.push(hash);
        }
        is_news
    }

    pub fn is_well(&mut self) {
        *self = Self::default();
    }
}
