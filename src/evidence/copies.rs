//! Rule 4: the Node's guest runs nowhere else.

use std::time::Instant;

use super::candidates::Candidates;
use super::lookup::Lookup;
use super::matching::proven_uuid;
use super::reason::Reason;
use super::stop::{DeletionRule, Stop};
use crate::cache::{Depth, GuestId};

/// By what every VM's config was at some time since then.
pub fn check_runs_nowhere(lookup: &mut Lookup, since: Instant) -> Result<(), Stop> {
    check_none_runs(
        &Candidates::by_uuid(lookup, Depth::All { since })?,
        Reason::Stale,
    )?;
    check_no_namesake(lookup)
}

pub fn check_no_namesake(lookup: &mut Lookup) -> Result<(), Stop> {
    match proven_uuid(lookup.node) {
        Some(_) => Ok(()),
        None => check_none_runs(&Candidates::by_name(lookup)?, Reason::Namesake),
    }
}

fn check_none_runs(copies: &Candidates, runs: fn(GuestId) -> Reason) -> Result<(), Stop> {
    if let Some(copy) = copies.running.first() {
        return Err(runs(copy.id.clone()).under(DeletionRule::RunsNowhere));
    }
    copies.check_sure()?;
    copies.check_complete()
}
