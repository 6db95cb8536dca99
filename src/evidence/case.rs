//! What is remembered of one Node between examinations. Losing it only makes the controller wait.

use std::time::{Duration, Instant};

use super::{AgentAddresses, Reason};
use crate::model::{NodeView, Ready, Url};

/// A kubelet renews its Lease every 10 s.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const FIRST_SEARCH_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(30 * 60);

/// A heartbeat Lease's `renewTime` as text, which is never read as a time. `None` without a Lease.
pub type Heartbeat = Result<Option<String>, String>;

pub struct Case {
    /// When the Node was first seen as the machine that it now is.
    pub seen: Instant,
    /// An examination uses facts read from this time on. It holds still while one is pending.
    pub round: Instant,
    /// Since when every examination has been pending.
    pub pending: Option<Instant>,
    /// When to examine it again though no answer has come.
    pub alarm: Option<Instant>,
    /// When its guest was last found, and through which URLs.
    pub matched_at: Option<Instant>,
    pub matched_through: Vec<Url>,
    /// When its guest was first shown to be gone, with no other reading since.
    pub absent_since: Option<Instant>,
    /// Since when every reading has shown its guest stopped, with no lock.
    pub stopped_since: Option<Instant>,
    /// The agent's last answer while the Node has no address. It stands until the next is in.
    pub why_no_address: Option<AgentAddresses>,
    pub wants_heartbeat: bool,
    pulse: Option<Box<Pulse>>,
    searched: (Instant, Duration),
}

struct Pulse {
    last: Heartbeat,
    unchanged_since: Instant,
    asked: Instant,
    has_changed: bool,
}

impl Case {
    pub fn new(now: Instant) -> Self {
        Self {
            seen: now,
            round: now,
            pending: None,
            alarm: None,
            matched_at: None,
            matched_through: Vec::new(),
            absent_since: None,
            stopped_since: None,
            why_no_address: None,
            wants_heartbeat: false,
            pulse: None,
            searched: (now, FIRST_SEARCH_PAUSE),
        }
    }

    pub fn node_changed(&mut self, old: &NodeView, new: &NodeView, now: Instant) {
        let joined_again = new.is_uninitialized() && !old.is_uninitialized();
        if old.uid != new.uid || old.system_uuid != new.system_uuid || joined_again {
            *self = Self {
                alarm: self.alarm,
                ..Self::new(now)
            };
        } else if old.ready != new.ready {
            self.pulse = None;
            self.absent_since = None;
            if new.is_ready() {
                self.stopped_since = None;
            } else {
                self.round = now;
            }
        }
    }

    pub fn wake_at(&mut self, time: Instant) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// For a Node that matches nothing: what was read goes out of date, ever more slowly.
    pub fn renew_search(&mut self) {
        let (since, pause) = self.searched;
        if self.round >= since + pause {
            self.searched = (self.round, (pause * 2).min(LONGEST_SEARCH_PAUSE));
        }
    }

    pub fn last_search(&self) -> Instant {
        self.searched.0
    }

    pub fn take_heartbeat(&mut self, heartbeat: Heartbeat, asked: Instant, now: Instant) {
        match &mut self.pulse {
            Some(pulse) if pulse.last == heartbeat => pulse.asked = asked,
            before => {
                let has_changed = before.as_ref().is_some_and(|pulse| pulse.last.is_ok());
                let pulse = Pulse {
                    last: heartbeat,
                    unchanged_since: now,
                    asked,
                    has_changed,
                };
                *before = Some(Box::new(pulse));
            }
        }
    }

    /// `Ok` if the kubelet is silent.
    pub fn silence(&mut self, node: &NodeView, now: Instant) -> Result<(), Reason> {
        match node.ready {
            Ready::True => return Err(Reason::KubeletAlive),
            Ready::Unknown => return Ok(()),
            Ready::False => {}
        }
        let Some(pulse) = self
            .pulse
            .as_ref()
            .filter(|pulse| now < pulse.asked + HEARTBEAT_INTERVAL)
        else {
            self.wants_heartbeat = true;
            return Err(Reason::Pending);
        };
        match &pulse.last {
            Err(why) => Err(Reason::NoHeartbeat(why.clone())),
            Ok(_) if pulse.asked >= pulse.unchanged_since + SILENCE => Ok(()),
            Ok(_) if pulse.has_changed => Err(Reason::KubeletAlive),
            Ok(_) => Err(Reason::Pending),
        }
    }
}
