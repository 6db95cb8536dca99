//! One write, and the words for it.

use std::fmt;

use crate::evidence::Proof;
use crate::model::{Address, EventReason, Notice, Update};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    SetAddresses(Vec<Address>),
    Update(Box<Update>),
    Delete(Proof),
}

impl Action {
    /// What to say once it is written.
    pub fn announcements(&self) -> Vec<Notice> {
        match self {
            Self::Delete(proof) => vec![Notice::event(
                EventReason::DeletingNode,
                format!("deleted: {proof}"),
            )],
            Self::Update(update) if update.initializes => update.announcements.clone(),
            Self::Update(update) => {
                let change = update.is_visible().then(|| Notice::info(self.to_string()));
                change
                    .into_iter()
                    .chain(update.announcements.clone())
                    .collect()
            }
            Self::SetAddresses(_) => vec![Notice::info(self.to_string())],
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetAddresses(addresses) => {
                let each = addresses
                    .iter()
                    .map(|it| format!("{} {}", it.kind, it.address));
                write!(f, "set addresses {}", each.collect::<Vec<_>>().join(", "))
            }
            Self::Update(update) => update.fmt(f),
            Self::Delete(proof) => write!(f, "delete the Node: {proof}"),
        }
    }
}
