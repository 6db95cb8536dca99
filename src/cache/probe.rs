//! One reading of "who has this VMID now?", taken on a single connection.

use super::membership::Membership;
use crate::model::{Connection, Failure, GuestConfig, HostState, Kind, Listing, Proxmox, VmId};

/// Proxmox closes a connection after 100 requests.
const MOST_REPEATS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VmidProbe {
    pub vmid: VmId,
    /// A guest that is known to exist in the right cluster.
    pub witness: VmId,
    /// Whether the witness is a Node's guest, whose config then has to match that Node.
    pub read_witness: bool,
}

#[derive(Clone, Debug)]
pub struct ProbeResult {
    pub membership: Membership,
    pub witness: Option<GuestConfig>,
    pub occupant: Occupant,
}

#[derive(Clone, Debug)]
pub enum Occupant {
    /// Not asked: the host has no quorum, or does not list the witness.
    NotAsked,
    Nobody,
    Hidden,
    /// The witness's VMID was called free too, as every VMID is while pmxcfs restarts.
    Nonsense,
    Guest(Kind, GuestConfig),
}

impl VmidProbe {
    pub(super) fn run(self, proxmox: &dyn Proxmox) -> Result<ProbeResult, Failure> {
        let (listing, mut connection) = proxmox.connect()?;
        let membership = Membership::of(&listing);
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

        let Some(witness) = place(self.witness).filter(|_| listing.has_quorum()) else {
            return Ok(result);
        };
        if self.read_witness {
            result.witness = Some(connection.config(witness)?);
        }
        result.occupant = match place(self.vmid) {
            Some(place) => Occupant::Guest(place.kind, connection.config(place)?),
            None => self.ask_if_free(&mut *connection, &listing)?,
        };
        Ok(result)
    }

    fn ask_if_free(
        self,
        connection: &mut dyn Connection,
        listing: &Listing,
    ) -> Result<Occupant, Failure> {
        // An HTTP load balancer spreads even one connection over the hosts. While one of them may
        // be cut off, ask often enough to go round them all.
        let members = listing.members();
        let whole = members
            .iter()
            .all(|host| listing.hosts.get(*host) == Some(&HostState::Online));
        let repeats = if whole {
            1
        } else {
            members.len().min(MOST_REPEATS)
        };
        for _ in 0..repeats {
            if !connection.is_free(self.vmid)? {
                return Ok(Occupant::Hidden);
            }
        }
        // Last, because "taken" is an error status and ends the connection.
        Ok(if connection.is_free(self.witness)? {
            Occupant::Nonsense
        } else {
            Occupant::Nobody
        })
    }
}
