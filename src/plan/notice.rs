//! The words for what becomes of a Node.

use std::fmt;

use crate::evidence::{Guest, Reason};
use crate::model::{EventReason, NodeView, Notice, Ready, label};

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

pub(super) fn label_left_alone(key: &str, ours: &str) -> Notice {
    let twin = label::beta_twin(key).map(|twin| format!(" and {twin}"));
    Notice::info(format!(
        "label {key} was set by somebody else, and is left alone; to have it kept at \
             {ours:?}, remove it{}",
        twin.unwrap_or_default()
    ))
}

pub(super) fn joined_without_provider(guest: &Guest, adopted: bool) -> Notice {
    let (gets, remedy) = if adopted {
        ("labels and a providerID", "")
    } else {
        (
            "labels only",
            "With features.adopt_nodes it would get a providerID too, and be deleted with its guest. ",
        )
    };
    Notice::event(
        EventReason::JoinedWithoutCloudProvider,
        format!(
            "is {guest}, and gets {gets}, as it joined without --cloud-provider=external. \
                 {remedy}To have its addresses managed as well, set that kubelet flag, delete the \
                 Node and restart the kubelet"
        ),
    )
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
        Reason::Pending => return Vec::new(),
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
