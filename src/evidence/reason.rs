//! Why a Node's guest is neither found nor proven gone, in words that say what to do about it.

use std::fmt;

use super::obstacle::Obstacle;
use crate::cache::GuestId;
use crate::model::{Failure, Host, Problem, Region, Uuid};

/// A token has only the rights that its user has too, and NoAccess overrules any role.
const LET_IT_SEE: &str = "give both the token and its user VM.Audit on it, and remove any NoAccess \
                          on it or on its pool";
/// A running VM keeps its old UUID through a reboot from inside.
const SET_UUID: &str = "UUID (Options, SMBIOS settings), then stop and start it";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    // The Node is not ours to judge.
    Marked(&'static str),
    Terminating,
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
    /// A guest with its UUID that is not known to run.
    StoppedCopy(GuestId),
    /// One that has its name, or that its record calls a copy.
    UnreadCopy(GuestId),
    /// Its kubelet has outlived this guest.
    Moved(GuestId),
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
            Self::Terminating => Problem::without_fix("it is being deleted"),
            Self::Foreign(id) => plain(format!("its providerID {id:?} is another provider's")),
            Self::Malformed(id) => plain(format!(
                "its providerID {id:?} is neither proxmox://<region>/<vmid> nor proxmox://<uuid>"
            )),
            Self::Unconfigured(region) => plain(format!(
                "its providerID names the region {region}, which is not in the config"
            )),
            Self::NoProviderId => Problem::without_fix("it has no Proxmox providerID"),
            Self::LifecycleOff => {
                Problem::without_fix("the cloud-node-lifecycle controller is turned off")
            }
            Self::DeletionOff => Problem::without_fix("lifecycle.delete_nodes is false"),

            Self::Region(region, why) => caused(why, format!("region {region} cannot be read")),
            Self::Unreadable(guest, why) => caused(why, format!("{guest} cannot be read")),
            Self::HostOffline(guest, host, _) => Problem::new(
                format!("{guest} is on host {host}, which is offline"),
                format!(
                    "bring that host back; if it is powered off and stays so, `proxmox-ccm \
                     confirm-down {}/{host}` shows how to free its Nodes' Pods",
                    guest.0
                ),
            ),
            Self::NoQuorum(region) => Problem::new(
                format!(
                    "the Proxmox host that answers for {region} has no quorum, or too few hosts \
                     are online to be sure of it"
                ),
                "bring the other hosts back, or list them in `urls` and reload the service. If \
                 `pvecm status` shows quorum and the guest's own host is online, give the token \
                 and its user Sys.Audit on /",
            ),
            // No task ends this lock, and it is not stale.
            Self::Locked(guest, lock) if &**lock == "suspended" => {
                plain(format!("{guest} is locked ({lock}), as it is hibernated"))
            }
            Self::Locked(guest, lock) => Problem::new(
                format!("{guest} is locked ({lock})"),
                format!(
                    "wait for that task to end. Only if no host runs such a task, run `qm unlock \
                     {0}` on the guest's host (for a container, `pct unlock {0}`)",
                    guest.1
                ),
            ),
            Self::TooSlow => Problem::new(
                "Proxmox did not answer in time",
                "look for an overloaded host, and try again",
            ),

            Self::NoGuest(uuid) => Problem::new(
                format!("no guest has its UUID {uuid}, and none without a UUID has its name"),
                format!(
                    "if it is a VM, check that its Proxmox cluster is in the config, {LET_IT_SEE}"
                ),
            ),
            Self::NoUuid => Problem::new(
                "its systemUUID is empty or only a machine ID, so its guest cannot be told from \
                 others",
                format!("give its VM a {SET_UUID}. Give a container the Node's name"),
            ),
            Self::NotListed(guest) => Problem::new(
                format!("{guest} is not listed, so it was destroyed or the token cannot see it"),
                format!("if it exists, {LET_IT_SEE}"),
            ),
            Self::OtherMachine(guest) => Problem::new(
                format!("{guest} does not have its UUID, and no running guest does"),
                format!("if its VM exists, {LET_IT_SEE}"),
            ),
            Self::NotRunning(guest) => Problem::new(
                format!("{guest} matches it, but is not running"),
                format!("start it. If that is only a copy, find the VM that runs, {LET_IT_SEE}"),
            ),
            Self::Ambiguous(guests) => {
                let guests = Vec::from_iter(guests.iter().map(GuestId::to_string)).join(", ");
                Problem::new(
                    format!("several running guests match it ({guests})"),
                    format!(
                        "stop those that are not this Node's machine, or give each of them its \
                         own name and {SET_UUID}"
                    ),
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
                format!("find the VM that it runs in, {LET_IT_SEE}"),
            ),
            Self::NoHeartbeat(why) => {
                plain(format!("its kubelet's heartbeat cannot be read: {why}"))
            }
            Self::Hidden(guest) => Problem::new(
                format!("{guest} exists, but the token cannot see it"),
                LET_IT_SEE,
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
            Self::StoppedCopy(guest) => Problem::new(
                format!("{guest} has its UUID, so its machine may be about to start there"),
                "start that guest, or destroy it if it is only left over",
            ),
            Self::UnreadCopy(guest) => Problem::new(
                format!("{guest} may be a copy of its VM, and cannot be read"),
                "see that its host and its region answer; `proxmox-ccm check` shows which do not",
            ),
            Self::Moved(guest) => plain(format!(
                "its kubelet went on sending heartbeats after {guest} was gone or stopped, so \
                     its machine runs elsewhere, as after `qm remote-migrate`"
            )),
            Self::Contradicts(region) => Problem::new(
                format!("{region} calls a VMID free that it also lists, as a restarting host does"),
                "if this lasts, see `systemctl status pve-cluster` on the host of its URL",
            ),
            Self::NoWitness(region) => Problem::new(
                format!(
                    "its guest is not found, but no other Node's guest can be read either, so \
                     the URL of {region} may lead to the wrong Proxmox cluster"
                ),
                "check that URL, that the other guests' hosts are online, and that both the \
                 token and its user have VM.Audit on the VMs",
            ),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}
