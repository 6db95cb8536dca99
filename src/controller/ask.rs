//! Puts the cache's queries to Proxmox. That blocks, so each runs on a thread of its own.

use crate::cache::{Answer, Occupant, ProbeResult, Query, VmidProbe};
use crate::model::{Connection, Failure, Listing, Proxmox};

/// Proxmox closes a connection after 100 requests.
const MOST_REPEATS: usize = 32;

pub fn ask(query: &Query, proxmox: &dyn Proxmox) -> Answer {
    match query {
        Query::Listing { ask_quorum } => Answer::Listing(proxmox.listing(*ask_quorum)),
        Query::HaGroups => Answer::HaGroups(proxmox.ha_groups()),
        Query::ManagerStatus => Answer::ManagerStatus(proxmox.manager_status()),
        Query::RetryFailedUrl => {
            proxmox.retry_failed_url();
            Answer::RetriedUrl
        }
        Query::Config(place) => Answer::Config(place.clone(), proxmox.config(place)),
        Query::Status(place) => Answer::Status(place.clone(), proxmox.status(place)),
        Query::StatusAtEveryUrl(place) => {
            Answer::Status(place.clone(), proxmox.status_at_every_url(place))
        }
        Query::Addresses(place) => Answer::Addresses(place.clone(), proxmox.addresses(place)),
        Query::Probe(probe) => Answer::Probe(*probe, run_probe(*probe, proxmox).map(Box::new)),
    }
}

/// All on one connection, so that a load balancer cannot mix hosts.
fn run_probe(probe: VmidProbe, proxmox: &dyn Proxmox) -> Result<ProbeResult, Failure> {
    let (listing, mut connection) = proxmox.connect()?;
    let membership = listing.membership.clone();
    let mut result = ProbeResult {
        membership,
        witness: None,
        occupant: Occupant::NotAsked,
    };
    let place = |vmid| {
        listing
            .guests
            .iter()
            .map(|row| &row.place)
            .find(|p| p.vmid == vmid)
    };

    let Some(witness) = place(probe.witness).filter(|_| listing.has_quorum()) else {
        return Ok(result);
    };
    if probe.read_witness {
        result.witness = Some(connection.config(witness)?);
    }
    result.occupant = match place(probe.vmid) {
        Some(place) => Occupant::Guest(place.kind, connection.config(place)?),
        None => ask_if_free(probe, &mut *connection, &listing)?,
    };
    Ok(result)
}

fn ask_if_free(
    probe: VmidProbe,
    connection: &mut dyn Connection,
    listing: &Listing,
) -> Result<Occupant, Failure> {
    // An HTTP load balancer spreads even one connection over the hosts. While one of them may
    // be cut off, ask often enough to go round them all.
    let members = listing.membership.hosts.len();
    let repeats = match listing.membership.online() == members {
        true => 1,
        false => members.min(MOST_REPEATS),
    };
    for _ in 0..repeats {
        if !connection.is_free(probe.vmid)? {
            return Ok(Occupant::Hidden);
        }
    }
    // Last, because "taken" is an error status and ends the connection.
    Ok(if connection.is_free(probe.witness)? {
        Occupant::Nonsense
    } else {
        Occupant::Nobody
    })
}
