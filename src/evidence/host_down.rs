//! Is a guest on an offline host certain to be off? Proxmox's "offline" does not say so: a host
//! that is merely cut off looks the same, and its guests go on writing.
//!
//! The rules are numbered as in `docs/internals/proofs.md`. The first four are in `fence`.

use std::fmt;
use std::time::{Duration, Instant};

use super::copies::check_runs_nowhere;
use super::fence::{Fenced, Halt, Loss};
use super::lookup::Lookup;
use super::obstacle::Obstacle;
use super::reason::Reason;
use super::stop::Stop;
use crate::cache::{GuestId, Miss, OfflineReply, POLL};
use crate::model::{Host, Taint};

/// For how long the lost host's silence counts.
const REPLY_LASTS: Duration = Duration::from_secs(30);

/// Only `evidence` can make one, and no Node on an offline host is tainted without one.
#[derive(Clone, Debug, PartialEq)]
pub struct HostDown {
    guest: GuestId,
    host: Host,
    /// `None` where an administrator has confirmed it.
    fenced: Option<Fenced>,
}

impl HostDown {
    pub fn guest(&self) -> &GuestId {
        &self.guest
    }

    pub fn host(&self) -> &Host {
        &self.host
    }
}

impl fmt::Display for HostDown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is on host {}, which ", self.guest, self.host)?;
        match &self.fenced {
            Some(fenced) => write!(f, "has reset itself: {fenced}"),
            None => write!(f, "an administrator has confirmed to be powered off"),
        }
    }
}

/// What is remembered of a Node's offline host.
#[derive(Default)]
pub struct HostWatch {
    loss: Option<Box<Loss>>,
    /// The host that `confirm-down` was run for.
    pub confirmed: Option<Host>,
}

impl HostWatch {
    /// Any reading that does not show the host offline starts the clock again.
    pub fn restart(&mut self) {
        self.loss = None;
    }

    /// For a watched Node whose guest the latest listing has on this offline host.
    pub fn judge(
        &mut self,
        lookup: &mut Lookup,
        guest: GuestId,
        host: Host,
    ) -> Result<HostDown, Stop> {
        let is_asked_for =
            lookup.config.lifecycle.out_of_service_when_fenced || self.confirmed.is_some();
        let outcome = match is_asked_for && !lookup.node.has_taint(Taint::OUT_OF_SERVICE) {
            true => self.check(lookup, &guest, &host),
            false => {
                self.restart();
                Err(Halt::NotYet)
            }
        };
        match outcome {
            Ok(fenced) => Ok(HostDown {
                guest,
                host,
                fenced,
            }),
            Err(Halt::NotYet) => Err(Reason::HostOffline(guest, host, None).into()),
            Err(Halt::Obstacle(it)) => Err(Reason::HostOffline(guest, host, Some(it)).into()),
            Err(Halt::Stop(stop)) => Err(stop),
        }
    }

    fn check(
        &mut self,
        lookup: &mut Lookup,
        guest: &GuestId,
        host: &Host,
    ) -> Result<Option<Fenced>, Halt> {
        check_eligible(lookup, guest).inspect_err(|_| self.restart())?;
        let fenced = match self.confirmed.as_ref() == Some(host) {
            true if lookup.membership(&guest.0, true)?.has_quorum() => None,
            true => return Err(Obstacle::NoQuorum.into()),
            false => Some(Loss::prove(&mut self.loss, lookup, guest, host)?),
        };
        let due = fenced.as_ref().map_or(lookup.pace.seen, |it| it.due);
        match lookup.check_silent() {
            Err(Stop::Unknown(..)) => return Err(Obstacle::KubeletAlive.into()),
            other => other?,
        }
        check_runs_nowhere(lookup, due)?;
        let silent_until = ask_host(
            lookup,
            guest,
            fenced.as_ref().and_then(|it| it.last_word),
            due,
        )?;
        // A scan and a silence take time, and the silence may have been that of our own URL.
        let live_since = lookup.pace.live_since;
        if lookup.now > live_since + POLL || silent_until > Some(live_since) {
            return Err(lookup.read_all_again().into());
        }
        Ok(fenced)
    }
}

/// What rules 5 and 6 can tell from the Node and the listing.
fn check_eligible(lookup: &Lookup, guest: &GuestId) -> Result<(), Halt> {
    let (node, cached) = (lookup.node, lookup.cache.guest(guest));
    let cached = cached.ok_or(Miss::NotListed(guest.clone()))?;
    let row = &cached.row;
    // Its config cannot be read now, and a name alone may have led to it. One from before its row
    // changed may be another guest's.
    let is_current = cached
        .config
        .as_ref()
        .is_some_and(|it| it.asked >= cached.changed);
    let is_its_own = match (node.system_uuid, cached.last_uuid.filter(|_| is_current)) {
        (Some(own), Some(its)) => own.same_machine(its),
        (own, _) => {
            lookup.home().as_ref() == Some(guest) && (own.is_some() || node.home_record().is_some())
        }
    };
    match &row.lock {
        _ if node.marks.keep => Err(Obstacle::Kept.into()),
        _ if !is_its_own => Err(Obstacle::NeverMatched.into()),
        _ if row.ha_managed => Err(Obstacle::HaGuest.into()),
        // A hibernated VM resumes with its mounts, and one that was migrating may have arrived.
        Some(lock) => Err(Obstacle::Locked(lock.clone()).into()),
        None => Ok(()),
    }
}

/// The end of rule 5. If the host did not answer, returns when that was given up.
fn ask_host(
    lookup: &mut Lookup,
    guest: &GuestId,
    absence: Option<u64>,
    due: Instant,
) -> Result<Option<Instant>, Halt> {
    let need = lookup
        .fresh()
        .since(lookup.now.checked_sub(REPLY_LASTS).max(Some(due)));
    match lookup
        .cache
        .region(&guest.0)?
        .ask_offline_host(guest.1, absence, need)?
    {
        OfflineReply::Runs(vmid) => Err(Obstacle::StillRuns(vmid).into()),
        OfflineReply::NotRunning { lock: Some(lock) } => Err(Obstacle::Locked(lock).into()),
        OfflineReply::NotRunning { lock: None } => Ok(None),
        OfflineReply::Silence(until) => Ok(Some(until)),
    }
}
