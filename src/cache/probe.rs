//! One reading of "who has this VMID now?", taken on a single connection.

use crate::model::{GuestConfig, Kind, Membership, VmId};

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
