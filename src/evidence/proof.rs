//! What it takes to delete a Node, in words for the Event.

use std::fmt;
use std::time::Duration;

use crate::cache::GuestId;
use crate::model::{NodeName, Url, Uuid};

pub const BETWEEN_READINGS: Duration = Duration::from_secs(5);

/// Only `evidence` can make one, and no Node is deleted without one.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    pub(super) guest: GuestId,
    pub(super) vacancy: Vacancy,
    pub(super) url: Url,
    pub(super) witness: Option<NodeName>,
}

/// What has become of the Node's VMID.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vacancy {
    Free,
    Template,
    Container,
    OtherVm(Uuid),
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            guest,
            vacancy,
            url,
            witness,
        } = self;
        match vacancy {
            Vacancy::Free => write!(f, "{guest} is free")?,
            Vacancy::Template => write!(f, "{guest} is now a template")?,
            Vacancy::Container => write!(f, "{guest} is now a container")?,
            Vacancy::OtherVm(uuid) => write!(f, "{guest} is now another VM, with UUID {uuid}")?,
        }
        let seconds = BETWEEN_READINGS.as_secs();
        write!(
            f,
            ", as {url} said twice with quorum, at least {seconds} s apart; "
        )?;
        match witness {
            Some(node) => write!(f, "the guest of Node {node} is there as a witness")?,
            None => write!(f, "its own guest was found through that URL before")?,
        }
        write!(
            f,
            "; its kubelet is silent, and no running guest has its UUID"
        )
    }
}
