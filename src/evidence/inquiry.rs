//! One reading of "who has this VMID now?", taken on a single connection.

use super::overview::Overview;
use crate::model::{Connection, Failure, GuestConfig, HostState, Kind, Listing, Proxmox, VmId};

/// Proxmox closes a connection after 100 requests.
const MOST_REPEATS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inquiry {
    pub(super) vmid: VmId,
    /// A guest that is known to exist in the right cluster.
    pub(super) witness: VmId,
    /// Whether the witness is a Node's guest, whose config then has to match that Node.
    pub(super) read_witness: bool,
}

#[derive(Clone, Debug)]
pub struct Testimony {
    pub(super) overview: Overview,
    pub(super) witness: Option<GuestConfig>,
    pub(super) occupant: Occupant,
}

#[derive(Clone, Debug)]
pub enum Occupant {
    /// Not asked: the host has no quorum, or does not list the witness.
    Unheard,
    Nobody,
    Hidden,
    /// The witness's VMID was called free too, as every VMID is while pmxcfs restarts.
    Nonsense,
    Guest(Kind, GuestConfig),
}

impl Inquiry {
    pub(super) fn hear(self, proxmox: &dyn Proxmox) -> Result<Testimony, Failure> {
        let (listing, mut connection) = proxmox.connect()?;
        let overview = Overview::of(&listing);
        let mut testimony = Testimony {
            overview,
            witness: None,
            occupant: Occupant::Unheard,
        };
        let place = |vmid| {
            listing
                .guests
                .iter()
                .map(|row| &row.place)
                .find(|p| p.vmid == vmid)
        };

        let Some(witness) = place(self.witness).filter(|_| listing.has_quorum()) else {
            return Ok(testimony);
        };
        if self.read_witness {
            testimony.witness = Some(connection.config(witness)?);
        }
        testimony.occupant = match place(self.vmid) {
            Some(place) => Occupant::Guest(place.kind, connection.config(place)?),
            None => self.ask_if_free(&mut *connection, &listing)?,
        };
        Ok(testimony)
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
