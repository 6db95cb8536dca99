//! The words for what becomes of a Node.

use std::fmt;

use crate::evidence::{Guest, Reason};
use crate::model::{EventReason, NodeView, Notice, Problem, ProviderId, Ready, Taint};

pub fn held_back(why: impl fmt::Display) -> Notice {
    Notice::event(
        EventReason::DeletionHeldBack,
        format!("not Ready, and not deleted: {why}"),
    )
}

pub fn overdue() -> Notice {
    held_back(
        "Proxmox answers too slowly to tell what became of its guest; look for a slow host with proxmox-ccm check",
    )
}

pub(super) fn cannot_initialize(why: impl fmt::Display) -> Notice {
    Notice::event(
        EventReason::InitializationFailed,
        format!("cannot be initialised: {why}"),
    )
}

/// How a Node gets a new start, which a providerID needs in order to change.
pub fn register_anew(node: &NodeView) -> String {
    format!(
        "`kubectl delete node {}` and restart its kubelet{}",
        node.name,
        etcd_warning(node)
    )
}

/// To follow any advice to delete the Node.
pub fn etcd_warning(node: &NodeView) -> &'static str {
    let has_role = |role| {
        node.labels
            .get(&format!("node-role.kubernetes.io/{role}"))
            .is_some()
    };
    let is_distribution = matches!(node.provider_id, ProviderId::Distribution(_));
    if has_role("etcd") || (is_distribution && (has_role("control-plane") || has_role("master"))) {
        ". Careful: deleting a k3s or RKE2 server's Node also removes its etcd member, so take a \
         snapshot, do one server at a time, and never the only one"
    } else {
        ""
    }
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
            "for a providerID, set features.adopt_nodes. For addresses too, give the kubelet that \
             flag, {}",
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
            what: format!("{what}, so it gets labels only, and would outlive {guest}"),
            fix,
        },
    };
    Notice::event(EventReason::JoinedWithoutCloudProvider, problem.to_string())
}

pub(super) fn about_unknown(
    node: &NodeView,
    reason: &Reason,
    joining: bool,
    watched: bool,
) -> Vec<Notice> {
    let left_alone = || format!("left alone: {reason}");
    let silent = node.ready == Ready::Unknown;
    let notice = match reason {
        Reason::Stale(_) => Notice::event(EventReason::StaleProviderID, left_alone()),
        Reason::Ambiguous(_) => Notice::event(EventReason::AmbiguousGuest, left_alone()),
        Reason::Foreign(_) | Reason::NoProviderId if silent || joining => {
            Notice::info(left_alone())
        }
        Reason::Foreign(_) | Reason::NoProviderId => return Vec::new(),
        Reason::Marked(_) => Notice::info(format!("not Ready, and not deleted: {reason}")),
        // A kubelet that is not Ready yet is no news; one that has fallen silent is.
        _ if joining && !(watched && silent) => cannot_initialize(reason),
        _ if watched && !node.is_ready() => held_back(format_args!(
            "{reason}. If its machine is gone for good: kubectl delete node {}",
            node.name
        )),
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
    vec![notice]
}
