//! Does the Node's guest run, and if not, is that certain enough to taint the Node?

use super::confirm::{check_no_namesake, confirm, unseen_copies};
use super::freshness::Fresh;
use super::lookup::Lookup;
use super::matching::Match;
use super::progress::Progress;
use super::reason::Reason;
use super::stop::Stop;
use crate::model::{Region, Taint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    /// By its own host's word, and that host is in a cluster with quorum.
    Stopped,
    /// Stopped for all of `out_of_service_after`, with a silent kubelet and no running copy.
    OutOfService,
}

pub fn power(lookup: &mut Lookup, guest: &Match) -> Result<Power, Stop> {
    if guest.running {
        return Ok(Power::Running);
    }
    let status = lookup.guest_status(&guest.id, Fresh::Live)?;
    let locks = [&status.lock, &guest.config.lock, &guest.row.lock];
    let lock = locks.into_iter().flatten().next();
    // A backup, a migration or a restore stops a guest only to start it again.
    if let Some(lock) = lock.filter(|lock| &***lock != "suspended") {
        return Err(Reason::Locked(guest.id.clone(), lock.clone()).into());
    }
    // A hibernated VM resumes with its volumes mounted, and a copy that cannot be read may run.
    let may_write = lock.is_some() || !unseen_copies(lookup).is_empty();
    let period = (lookup.out_of_service_after()).filter(|_| lookup.is_watched() && !may_write);
    lookup.notes.progress.take_if(|_| period.is_none());
    // Else the period would run again and again, only to end at the same copy.
    if period.is_some() && lookup.node.has_taint(Taint::SHUTDOWN) {
        check_no_namesake(lookup)?;
    }
    check_quorum(lookup, &guest.id.0, period.is_some())?;
    let Some(period) = period else {
        return Ok(Power::Stopped);
    };
    let since = match lookup.notes.progress {
        Some(Progress::Stopped(since)) => since,
        _ => lookup.now,
    };
    lookup.notes.progress = Some(Progress::Stopped(since));
    match since.checked_add(period) {
        Some(due) if lookup.has_come(due) && lookup.check_silent().is_ok() => {
            confirm(lookup, due, |_| Ok((Power::OutOfService, due)))
        }
        _ => Ok(Power::Stopped),
    }
}

/// A host that is cut off calls a guest stopped that HA has started elsewhere.
fn check_quorum(lookup: &mut Lookup, region: &Region, may_be_freed: bool) -> Result<(), Stop> {
    let will_taint =
        lookup.is_watched() && (!lookup.node.has_taint(Taint::SHUTDOWN) || may_be_freed);
    // While a listing hangs no poll ends, so what was read for the last one grows old.
    if will_taint && lookup.memory.freshness.has_missed_a_poll(lookup.now) {
        return Err(Stop::ReadAgain);
    }
    for ask_quorum in [will_taint, true] {
        lookup.membership(region, ask_quorum)?;
        if lookup.is_quorate(region, lookup.last_host()) {
            return Ok(());
        }
    }
    Err(Reason::NoQuorum(region.clone()).into())
}
