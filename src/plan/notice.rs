//! The words for what becomes of a Node.

use crate::config::{Config, spelling};
use crate::evidence::{Guest, Obstacle, Presence, Reason};
use crate::model::{
    EventReason, Marks, NodeView, Notice, Problem, ProviderId, Ready, Region, Taint,
};

const HELD_BACK: &str = "not Ready, and not deleted";
const ETCD_WARNING: &str = ". Careful: deleting a k3s or RKE2 server's Node also removes its etcd \
    member, so take a snapshot, do one server at a time, and never the only one";

pub fn held_back(why: String) -> Notice {
    held_back_by(Problem::without_fix(why))
}

pub(super) fn held_back_by(why: Problem) -> Notice {
    Notice::about(EventReason::DeletionHeldBack, why.within(HELD_BACK))
}

pub fn overdue() -> Notice {
    held_back_by(Problem::new(
        "Proxmox answers too slowly to tell what became of its guest",
        "look in Proxmox for a host that is overloaded, or whose storage hangs",
    ))
}

pub(super) fn cannot_initialize(why: Problem) -> Notice {
    Notice::about(
        EventReason::InitializationFailed,
        why.within("cannot be initialised"),
    )
}

pub(super) fn moved(node: &NodeView, reason: &Reason, config: &Config) -> Notice {
    let problem = explain(node, reason, config).within("is neither deleted nor freed from now on");
    Notice::about(EventReason::GuestMoved, problem)
}

/// Whether this is what a host's reboot makes of its Nodes' guests.
pub(super) fn comes_with_a_reboot(presence: &Presence, node: &NodeView) -> bool {
    use Reason::{HostOffline, NoQuorum, NotRunning, Region, Unreadable};
    match presence {
        Presence::Unknown(why) => matches!(
            why,
            HostOffline(..) | Region(..) | Unreadable(..) | NoQuorum(_) | NotRunning(_)
        ),
        _ => node.ready == Ready::Unknown,
    }
}

/// The reason, with the remedy that fits this Node and this config.
pub fn explain(node: &NodeView, reason: &Reason, config: &Config) -> Problem {
    match reason {
        Reason::Stale(_) | Reason::Malformed(_) => reason.problem().or_fix(format_args!(
            "correct any --provider-id of its kubelet, {}",
            register_anew(node)
        )),
        Reason::Moved(_) => reason.problem().or_fix(format_args!(
            "move the VM back, or see that its new cluster is in the config, {}",
            register_anew(node)
        )),
        Reason::HostOffline(..) if node.has_taint(Taint::OUT_OF_SERVICE) => Problem::new(
            format_args!("{}, and its Pods have been freed", reason.problem().what),
            "bring that host back",
        ),
        Reason::HostOffline(..) if node.carried_drain().is_some() => Problem::new(
            format_args!("{} after a drain", reason.problem().what),
            "wait for it to reboot. If it stays off, see \"A host has died\" in the manual",
        ),
        Reason::Unconfigured(region) => unconfigured(node, region, reason.problem(), config),
        Reason::NoGuest(_) => {
            let (name, mark) = (&node.name, Marks::BARE_METAL);
            or_else(
                reason.problem(),
                format!("if it is a physical machine, run: kubectl label node {name} {mark}=true"),
            )
        }
        _ => reason.problem(),
    }
}

/// Adds a last remedy.
fn or_else(Problem { what, fix }: Problem, last: String) -> Problem {
    Problem::new(
        what,
        fix.map_or(last.clone(), |fix| format!("{fix}. Or, {last}")),
    )
}

/// Listing one Proxmox cluster under two regions would give each Node two guests.
fn unconfigured(node: &NodeView, region: &Region, problem: Problem, config: &Config) -> Problem {
    let regions = config.clusters.iter().map(|it| it.region.as_str());
    let anew = register_anew(node);
    let is_same = |it: &&str| spelling::letters(it) == spelling::letters(region.as_str());
    problem.or_fix(match regions.clone().find(is_same) {
        Some(ours) => format!(
            "the config spells it {ours}. If all Nodes call it {region}, correct region in the \
             config and reload. Otherwise write {ours} in the kubelet's --provider-id, {anew}"
        ),
        None => format!(
            "if {region} is another Proxmox cluster than {}, add it under clusters and reload the \
             service. If it is the same one and all Nodes call it {region}, correct region in the \
             config and reload. Otherwise correct the kubelet's --provider-id, {anew}",
            Vec::from_iter(regions).join(" and ")
        ),
    })
}

/// How a Node gets a new start, which a providerID needs in order to change.
pub fn register_anew(node: &NodeView) -> String {
    format!(
        "then drain the Node, run `kubectl delete node {}` and restart its kubelet. The Node \
         loses the labels that were set by hand{}",
        node.name,
        if is_etcd_member(node) {
            ETCD_WARNING
        } else {
            ""
        }
    )
}

/// What is left to do about a silent Node that is not deleted.
pub fn way_out(node: &NodeView) -> String {
    let etcd = match is_etcd_member(node) {
        true => ", and its etcd member is to be removed with it",
        false => "",
    };
    let name = &node.name;
    format!("if its machine is gone for good{etcd}, run: kubectl delete node {name}")
}

fn is_etcd_member(node: &NodeView) -> bool {
    let has_role = |role| {
        node.labels
            .get(&format!("node-role.kubernetes.io/{role}"))
            .is_some()
    };
    let is_distribution = matches!(node.provider_id, ProviderId::Distribution(_));
    has_role("etcd") || (is_distribution && (has_role("control-plane") || has_role("master")))
}

/// Why a Node has neither a providerID nor the taint that asks for one.
pub fn without_provider_id(node: &NodeView) -> Problem {
    // Only a kubelet with --cloud-provider=external announces its --node-ip.
    if !node.provided_ips.is_empty() {
        return Problem::new(
            "had its uninitialized taint removed before it was initialised",
            format_args!(
                "to put the taint back, run: kubectl taint node {} {}=true:NoSchedule",
                node.name,
                Taint::UNINITIALIZED
            ),
        );
    }
    Problem::new(
        "joined without --cloud-provider=external",
        format_args!(
            "for a providerID, set features.adopt_nodes to true and reload the service. For \
             addresses too, give the kubelet that flag, {}",
            register_anew(node)
        ),
    )
}

pub(super) fn joined_without_provider(node: &NodeView, guest: &Guest, adopted: bool) -> Notice {
    let Problem { what, fix } = without_provider_id(node);
    let problem = match adopted {
        true => Problem::without_fix(format_args!(
            "{what}, so it is adopted as {guest}, and keeps its addresses"
        )),
        false => Problem {
            what: format!("{what}, so it gets labels only, and stays even if {guest} is destroyed"),
            fix,
        },
    };
    Notice::event(EventReason::JoinedWithoutCloudProvider, problem.to_string())
}

pub(super) fn about_unknown(
    node: &NodeView,
    reason: &Reason,
    config: &Config,
    joining: bool,
    watched: bool,
) -> Vec<Notice> {
    let problem = || explain(node, reason, config);
    let left_alone = || format!("left alone: {}", problem());
    let silent = node.ready == Ready::Unknown;
    let notice = match reason {
        Reason::Stale(_) => Notice::event(EventReason::StaleProviderID, left_alone()),
        Reason::Ambiguous(_) => Notice::event(EventReason::AmbiguousGuest, left_alone()),
        Reason::Foreign(_) | Reason::NoProviderId if silent || joining => {
            Notice::info(left_alone())
        }
        Reason::Foreign(_) | Reason::NoProviderId => return Vec::new(),
        Reason::Marked(_) => Notice::info(format!("{HELD_BACK}: {reason}")),
        // A kubelet that is not Ready yet is no news; one that has fallen silent is.
        _ if joining && !(watched && silent) => cannot_initialize(problem()),
        _ if watched && !node.is_ready() => held_back_by(or_else(problem(), way_out(node))),
        // An outage is said once for its region, not for each healthy Node.
        Reason::Region(..)
        | Reason::Unreadable(..)
        | Reason::HostOffline(..)
        | Reason::NoQuorum(_)
            if !silent =>
        {
            return Vec::new();
        }
        _ => Notice::warning(left_alone()),
    };
    [notice].into_iter().chain(pods_not_freed(reason)).collect()
}

fn pods_not_freed(reason: &Reason) -> Option<Notice> {
    let Reason::HostOffline(_, host, Some(obstacle)) = reason else {
        return None;
    };
    let problem = match obstacle {
        // Just as it should be.
        Obstacle::Kept | Obstacle::HaGuest => return None,
        _ if obstacle.is_lack_of_proof() => Problem {
            what: format!("{host} is offline, but may still be running its guests: {obstacle}"),
            fix: reason.problem().fix,
        },
        Obstacle::UnseenCopy(_) => Problem::new(
            format_args!("{host} is offline, but {obstacle}"),
            format_args!("bring back {host}, or that guest's host"),
        ),
        _ => Problem::without_fix(format_args!("{host} is offline, but {obstacle}")),
    };
    Some(Notice::about(
        EventReason::OutOfServiceHeldBack,
        problem.within("its Pods are not freed"),
    ))
}
