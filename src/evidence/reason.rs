//! Why a Node's guest is neither found nor proven gone, in words that say what to do about it.

use std::fmt;

use crate::model::{Failure, Host, Region, Uuid, VmId};

/// A guest, or the place for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestId(pub Region, pub VmId);

impl fmt::Display for GuestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VMID {} in {}", self.1, self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// An answer is on its way.
    #[error("it is being looked up")]
    Pending,

    // The Node is not ours to judge.
    #[error("it is marked {0}")]
    Marked(&'static str),
    #[error("its providerID {0:?} is another provider's")]
    Foreign(String),
    #[error(
        "its providerID {0:?} is neither proxmox://<region>/<vmid> nor proxmox://<uuid>; correct \
         the kubelet's --provider-id, delete the Node and restart the kubelet"
    )]
    Malformed(String),
    #[error("its region {0} is not in the config; add it under clusters")]
    Unconfigured(Region),
    #[error("it has no Proxmox providerID")]
    NoProviderId,
    #[error("cloud-node-lifecycle is not among the controllers")]
    LifecycleOff,
    #[error("lifecycle.delete_nodes is false")]
    DeletionOff,

    // Proxmox cannot tell.
    #[error("region {0} cannot be read: {1}")]
    Region(Region, Failure),
    #[error("{0} cannot be read: {1}")]
    Unreadable(GuestId, Failure),
    #[error("{0} is on host {1}, which is offline")]
    HostOffline(GuestId, Host),
    #[error(
        "the host that answers for {0} has no quorum, or shows too few hosts online to tell; add \
         the other hosts to urls, and give the token Sys.Audit so that it can read quorum"
    )]
    NoQuorum(Region),
    #[error("{0} is locked ({1})")]
    Locked(GuestId, Box<str>),

    // No guest, or not just one, is the Node's.
    #[error(
        "no guest has its UUID {0}, and none without a UUID has its name; check that the token has \
         VM.Audit on its VM, or label the Node proxmox-ccm/bare-metal=true if it has none"
    )]
    NoGuest(Uuid),
    #[error(
        "its systemUUID is empty or only a machine ID, and no guest without a UUID is known to be \
         its own; give its VM an smbios1 UUID that the kubelet can read"
    )]
    NoUuid,
    #[error("{0} is not listed, which alone proves nothing")]
    NotListed(GuestId),
    #[error("{0} does not have its UUID, and no running guest does")]
    OtherMachine(GuestId),
    #[error("{0} matches it, but is not running")]
    NotRunning(GuestId),
    #[error(
        "several running guests match it ({}); give each copy its own smbios1 UUID and name, or \
         set the kubelet's --provider-id",
        .0.iter().map(GuestId::to_string).collect::<Vec<_>>().join(", ")
    )]
    Ambiguous(Vec<GuestId>),
    #[error(
        "its providerID is stale: the guest with its UUID is {0}, and a providerID cannot change; \
         correct any --provider-id, delete the Node and restart its kubelet"
    )]
    Stale(GuestId),

    // Its guest is not found, but not proven gone either.
    #[error("nothing on the Node says which VMID it had")]
    NoHome,
    #[error("its guest is not found, but its kubelet still sends heartbeats")]
    KubeletAlive,
    #[error("its kubelet's heartbeat cannot be read: {0}")]
    NoHeartbeat(String),
    #[error("{0} exists, but the token cannot see it; give the token VM.Audit on it")]
    Hidden(GuestId),
    #[error("{0} was rebuilt under the Node's name, so its kubelet may be about to register")]
    Rebuilt(GuestId),
    #[error("{0} runs under its name and has no UUID, so it may be a restored copy")]
    Namesake(GuestId),
    #[error("{0} calls a VMID free that it also lists, so its word is not taken")]
    Contradicts(Region),
    #[error(
        "its guest is not found, but no other Node's guest shows that the URL of {0} leads to the \
         right Proxmox cluster; check url, and that the token has VM.Audit on the VMs"
    )]
    NoWitness(Region),
}
