//! Why the Pods of a Node on an offline host are not freed.

use std::fmt;

use crate::cache::GuestId;
use crate::model::{Failure, Marks, NodeName, VmId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    // Nothing proves that the host has reset itself.
    NoMajority,
    Unreadable(Failure),
    Disarmed,
    NoManager,
    NotArmed,
    NotRecovered,

    // An administrator's word would not help either.
    NoQuorum,
    Kept,
    NeverMatched,
    HaGuest,
    Locked(Box<str>),
    UnseenCopy(GuestId),
    KubeletAlive,
    /// This Node of the host, which may be another, is not silent.
    NodeAlive(NodeName),
    StillRuns(VmId),
}

impl Obstacle {
    pub fn is_lack_of_proof(&self) -> bool {
        use Obstacle::{Disarmed, NoMajority, NoManager, NotArmed, NotRecovered, Unreadable};
        matches!(
            self,
            NoMajority | Unreadable(_) | Disarmed | NoManager | NotArmed | NotRecovered
        )
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoMajority => "no host that answers has quorum and sees more than half of the hosts online",
            Self::Unreadable(why) => return write!(f, "HA's status cannot be read ({why})"),
            Self::Disarmed => "HA is disarmed",
            Self::NoManager => "no HA manager is at work",
            Self::NotArmed => "its watchdog was not armed to reset it (HA ran no guest there, was restarting, or was in maintenance)",
            Self::NotRecovered => "HA has not recovered any guest that it ran there",
            Self::NoQuorum => "the host that answers has no quorum",
            Self::Kept => return write!(f, "it is marked {}", Marks::KEEP),
            Self::NeverMatched => "the guest listed there was never confirmed to be this Node's machine",
            Self::HaGuest => "HA manages its guest, and is to start it on another host",
            Self::Locked(lock) => return write!(f, "its guest is locked ({lock}), and may yet go on from where it was"),
            Self::UnseenCopy(copy) => return write!(f, "{copy} may be a copy of it, and cannot be read"),
            Self::KubeletAlive => "its kubelet may still be sending heartbeats",
            Self::NodeAlive(node) => return write!(f, "Node {node} on that host still sends heartbeats, as far as Kubernetes knows"),
            Self::StillRuns(vmid) => return write!(f, "the host has answered that it still runs guest {vmid}"),
        })
    }
}
