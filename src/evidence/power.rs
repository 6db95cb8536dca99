//! Does the Node's guest run, and if not, is that certain enough to taint the Node?

use std::time::Instant;

use super::copies::{check_no_namesake, check_runs_nowhere};
use super::lookup::Lookup;
use super::matching::Match;
use super::reason::Reason;
use super::stop::Stop;
use crate::cache::POLL;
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
        lookup.pace.stopped_since = None;
        return Ok(Power::Running);
    }
    let status = lookup.guest_status(&guest.id)?;
    let lock = [&status.lock, &guest.config.lock, &guest.row.lock]
        .into_iter()
        .flatten()
        .next();
    // A backup, a migration or a restore stops a guest only to start it again.
    if let Some(lock) = lock.filter(|lock| &***lock != "suspended") {
        return Err(Reason::Locked(guest.id.clone(), lock.clone()).into());
    }
    // A hibernated VM resumes with its volumes mounted.
    let period = lookup.out_of_service_after().filter(|_| lock.is_none());
    // Else the period would run again and again, only to end at the same copy.
    if period.is_some() && lookup.node.has_taint(Taint::SHUTDOWN) {
        check_no_namesake(lookup)?;
    }
    check_quorum(lookup, &guest.id.0, period.is_some())?;
    let Some(period) = period else {
        lookup.pace.stopped_since = None;
        return Ok(Power::Stopped);
    };
    let since = *lookup.pace.stopped_since.get_or_insert(lookup.now);
    let Some(due) = since.checked_add(period) else {
        return Ok(Power::Stopped);
    };
    // Every reading of the period counts, so none is left out.
    lookup.pace.stir(lookup.now);
    Ok(match is_out_of_service(lookup, due)? {
        true => Power::OutOfService,
        false => Power::Stopped,
    })
}

/// A host that is cut off calls a guest stopped that HA has started elsewhere.
fn check_quorum(
    lookup: &mut Lookup,
    region: &Region,
    may_go_out_of_service: bool,
) -> Result<(), Stop> {
    let will_taint =
        lookup.is_watched() && (!lookup.node.has_taint(Taint::SHUTDOWN) || may_go_out_of_service);
    for ask_quorum in [will_taint, true] {
        lookup.membership(region, ask_quorum)?;
        if lookup.is_quorate(region) {
            return Ok(());
        }
    }
    Err(Reason::NoQuorum(region.clone()).into())
}

fn is_out_of_service(lookup: &mut Lookup, due: Instant) -> Result<bool, Stop> {
    if lookup.now < due {
        lookup.wake_at(due);
        return Ok(false);
    }
    if lookup.check_silent().is_err() {
        return Ok(false);
    }
    check_runs_nowhere(lookup, due)?;
    // Last, since the scan may take long.
    if lookup.pace.live_since < due || lookup.now > lookup.pace.live_since + POLL {
        return Err(lookup.read_all_again());
    }
    Ok(true)
}
