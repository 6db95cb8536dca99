//! A drain's Events. They are posted in the background, so that none holds it up.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::kubernetes::{Api, Term};
use crate::model::{NodeView, Notice};

/// For the last Events to be posted.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Events<'a> {
    api: &'a Api,
    posts: JoinSet<()>,
}

impl<'a> Events<'a> {
    pub fn new(api: &'a Api) -> Self {
        let posts = JoinSet::new();
        Self { api, posts }
    }

    pub fn post(&mut self, node: &NodeView, notice: Notice) {
        let (api, name, uid) = (self.api.clone(), node.name.clone(), node.uid.clone());
        self.posts.spawn(async move {
            api.post_event(&Term::without_end(), &name, &uid, &notice)
                .await;
        });
    }

    pub async fn finish(&mut self) {
        let _ = timeout(FAREWELL, std::mem::take(&mut self.posts).join_all()).await;
    }
}
