//! What one lookup leaves for the next. Losing any of it only makes the controller wait longer.

use std::time::Instant;

use crate::model::{Host, LrmStatus, Url};

/// What has held in every reading so far. A Node is on one of these ways at most, and any other
/// reading takes it back to the start.
#[derive(Clone)]
pub enum Progress {
    /// It joins, and its guest's agent was first asked then.
    AwaitsAgent(Instant),
    /// Its guest has been stopped since then, with no lock.
    Stopped(Instant),
    /// A host has called its guest gone, in a reading that was begun and answered at these times.
    Absent {
        began: Instant,
        answered: Instant,
    },
    HostLost(Box<Loss>),
}

/// An unbroken run of readings with quorum, in which a host was offline with the same last word.
#[derive(Clone)]
pub struct Loss {
    pub host: Host,
    pub last_word: LrmStatus,
    pub since: Instant,
    /// When the latest reading was asked for, and the manager's timestamp in it.
    pub read: (Instant, Option<u64>),
    /// The timestamp has changed since then.
    pub manager_worked: Option<Instant>,
}

/// How far it has been shown that the Node's kubelet runs somewhere else than in its guest.
#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    /// Its guest has not been found running since then.
    Missed(Instant),
    /// Proxmox then called it gone or stopped.
    CalledOff { missed: Instant, at: Instant },
    /// A heartbeat from long after that was seen then. Proxmox is asked once more.
    Outlived(Instant),
    /// Until the Node's record says so.
    Certain,
}

/// When this process last found the Node's own guest, and through which URLs it ever has.
#[derive(Default)]
pub struct LastFound {
    pub at: Option<Instant>,
    pub through: Vec<Url>,
}
