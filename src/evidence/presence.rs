//! What a lookup concludes.

use std::fmt;
use std::net::IpAddr;

use super::absence::Proof;
use super::agent::AgentAddresses;
use super::host_down::HostDown;
use super::power::Power;
use super::reason::Reason;
use super::stop::DeletionRule;
use crate::model::{Failure, Kind, Mac, Place, Region, Uuid};

#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    Present(Box<Guest>),
    /// Not knowing is not absence: it changes nothing.
    Unknown(Reason),
    /// Its guest cannot be read, but is off with its whole host.
    HostDown(Box<HostDown>),
    Gone(Proof),
}

/// A presence, and how the Node stands against the rules of deletion.
#[derive(Clone, Debug, PartialEq)]
pub struct Conclusion {
    pub presence: Presence,
    /// The rules that were seen to hold before one did not.
    pub met: Vec<DeletionRule>,
    /// `None` for a guest that is proven gone.
    pub stopped_by: Option<DeletionRule>,
    /// The running guest with its UUID, where its providerID keeps it from being `Present`.
    pub unmanaged: Option<Box<Guest>>,
    /// Whether its machine has moved to another Proxmox cluster. `None` leaves the record as it is.
    pub moved: Option<bool>,
}

impl Conclusion {
    /// The Node's machine, whatever its providerID says.
    pub fn guest(&self) -> Option<&Guest> {
        match &self.presence {
            Presence::Present(guest) => Some(guest),
            _ => self.unmanaged.as_deref(),
        }
    }
}

impl From<Presence> for Conclusion {
    fn from(presence: Presence) -> Self {
        Self {
            presence,
            met: Vec::new(),
            stopped_by: None,
            unmanaged: None,
            moved: None,
        }
    }
}

/// A Node's own guest.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub region: Region,
    pub place: Place,
    /// `None` when it was matched by providerID or by name.
    pub uuid: Option<Uuid>,
    pub power: Power,
    pub sku: Option<Box<str>>,
    pub cpus: u32,
    pub memory_mib: u64,
    pub tags: Box<[Box<str>]>,
    /// The groups that its host is in, sorted. `Ok(None)` when nobody has asked.
    pub ha_groups: Result<Option<Vec<String>>, Failure>,
    pub ha_managed: bool,
    /// It is on its way to another host.
    pub migrating: bool,
    pub host_in_maintenance: bool,
    pub agent: AgentAddresses,
    /// Of its `netN`.
    pub macs: Box<[Mac]>,
    pub static_addresses: Box<[IpAddr]>,
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { host, kind, vmid } = &self.place;
        let kind = match kind {
            Kind::Vm => "VM",
            Kind::Container => "container",
        };
        write!(f, "{kind} {vmid} on {host} in {}", self.region)
    }
}
