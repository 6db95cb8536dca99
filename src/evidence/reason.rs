//! Why a Node's guest is neither found nor proven gone, in words that say what to do about it.

use std::fmt;

use super::obstacle::Obstacle;
use crate::cache::GuestId;
use crate::model::{Failure, Host, Problem, Region, Uuid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    // The Node is not ours to judge.
    Marked(&'static str),
    Foreign(String),
    Malformed(String),
    Unconfigured(Region),
    NoProviderId,
    LifecycleOff,
    DeletionOff,

    // Proxmox cannot tell.
    Region(Region, Failure),
    Unreadable(GuestId, Failure),
    /// With what keeps its Pods from being freed, where that was asked for.
    HostOffline(GuestId, Host, Option<Obstacle>),
    NoQuorum(Region),
    Locked(GuestId, Box<str>),
    /// A command has given up waiting.
    TooSlow,

    // No guest, or not just one, is the Node's.
    NoGuest(Uuid),
    NoUuid,
    NotListed(GuestId),
    OtherMachine(GuestId),
    NotRunning(GuestId),
    Ambiguous(Vec<GuestId>),
    Stale(GuestId),

    // Its guest is not found, but not proven gone either.
    NoHome,
    KubeletAlive,
    NoHeartbeat(String),
    Hidden(GuestId),
    Rebuilt(GuestId),
    Namesake(GuestId),
    Contradicts(Region),
    NoWitness(Region),
}

impl Reason {
    /// A remedy that depends on the Node or the config is added by `plan::notice::explain`.
    pub fn problem(&self) -> Problem {
        let plain = |what: String| Problem::without_fix(what);
        let caused = |why: &Failure, what: String| Problem::clone(&why.problem).within(what);
        match self {
            Self::Marked(mark) => plain(format!("it is marked {mark}")),
            Self::Foreign(id) => plain(format!("its providerID {id:?} is another provider's")),
            Self::Malformed(id) => plain(format!(
                "its providerID {id:?} is neither proxmox://<region>/<vmid> nor proxmox://<uuid>"
            )),
            Self::Unconfigured(region) => plain(format!(
                "its providerID names the region {region}, which is not in the config"
            )),
            Self::NoProviderId => Problem::without_fix("it has no Proxmox providerID"),
            Self::LifecycleOff => {
                Problem::without_fix("cloud-node-lifecycle is not among the controllers")
            }
            Self::DeletionOff => Problem::without_fix("lifecycle.delete_nodes is false"),

            Self::Region(region, why) => caused(why, format!("region {region} cannot be read")),
            Self::Unreadable(guest, why) => caused(why, format!("{guest} cannot be read")),
            Self::HostOffline(guest, host, _) => Problem::new(
                format!("{guest} is on host {host}, which is offline"),
                format!(
                    "if that host is powered off, `proxmox-ccm confirm-down {}/{host}` frees its Nodes' Pods",
                    guest.0
                ),
            ),
            Self::NoQuorum(region) => Problem::new(
                format!(
                    "the host that answers for {region} has no quorum, or shows too few hosts \
                     online to tell"
                ),
                "see `pvecm status` on that host, and list the other hosts under urls",
            ),
            Self::Locked(guest, lock) => Problem::new(
                format!("{guest} is locked ({lock})"),
                format!(
                    "wait for that job, or end a stale lock with `qm unlock {}`",
                    guest.1
                ),
            ),
            Self::TooSlow => Problem::new(
                "Proxmox did not answer in time",
                "look for an overloaded host, and try again",
            ),

            Self::NoGuest(uuid) => Problem::new(
                format!("no guest has its UUID {uuid}, and none without a UUID has its name"),
                "check that the token has VM.Audit on its VM, or label the Node \
                 proxmox-ccm/bare-metal=true if it has none",
            ),
            Self::NoUuid => Problem::new(
                "its systemUUID is empty or only a machine ID, and no guest without a UUID is \
                 known to be its own",
                "give its VM an smbios1 UUID that the kubelet can read",
            ),
            Self::NotListed(guest) => Problem::new(
                format!("{guest} is not listed, so it was destroyed or the token cannot see it"),
                "if it exists, give the token VM.Audit on it",
            ),
            Self::OtherMachine(guest) => Problem::new(
                format!("{guest} does not have its UUID, and no running guest does"),
                "if its VM exists, give the token VM.Audit on it",
            ),
            Self::NotRunning(guest) => Problem::new(
                format!("{guest} matches it, but is not running"),
                "start it. If that is only a copy, give the token VM.Audit on the VM that runs",
            ),
            Self::Ambiguous(guests) => {
                let guests = Vec::from_iter(guests.iter().map(GuestId::to_string)).join(", ");
                Problem::new(
                    format!("several running guests match it ({guests})"),
                    "give each copy its own smbios1 UUID and name, or set the kubelet's --provider-id",
                )
            }
            Self::Stale(guest) => plain(format!(
                "its providerID is stale: its VM is now {guest}, and a providerID cannot change"
            )),

            Self::NoHome => Problem::without_fix(
                "its guest is not found, and the Node does not say which VMID it had",
            ),
            Self::KubeletAlive => Problem::new(
                "its guest is not found, but its kubelet still sends heartbeats",
                "find where it runs, and give the token VM.Audit on that VM",
            ),
            Self::NoHeartbeat(why) => {
                plain(format!("its kubelet's heartbeat cannot be read: {why}"))
            }
            Self::Hidden(guest) => Problem::new(
                format!("{guest} exists, but the token cannot see it"),
                "give the token VM.Audit on it",
            ),
            Self::Rebuilt(guest) => plain(format!(
                "{guest} was rebuilt under the Node's name, so its kubelet may be about to register"
            )),
            Self::Namesake(guest) => Problem::new(
                format!(
                    "{guest} runs under its name and has no UUID, so it may be a restored copy"
                ),
                "if it is another machine, rename it",
            ),
            Self::Contradicts(region) => Problem::new(
                format!("{region} calls a VMID free that it also lists, as a restarting host does"),
                "if this lasts, see `systemctl status pve-cluster` on the host of its URL",
            ),
            Self::NoWitness(region) => Problem::new(
                format!(
                    "its guest is not found, but no other Node's guest shows that the URL of {region} leads to the right Proxmox cluster"
                ),
                "check url, and that the token has VM.Audit on the VMs",
            ),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}
