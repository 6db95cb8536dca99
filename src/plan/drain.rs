//! Whether a host's Nodes can be spared: is there room for their Pods, and does etcd keep a majority?

use crate::model::{NodeView, Problem};

/// RKE2 can run etcd apart from the API server.
const CONTROL_PLANE: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];

/// Without one such Node, an eviction only ends a Pod sooner.
pub fn takes_pods(node: &NodeView) -> bool {
    node.is_ready() && !node.cordoned && !node.terminating
}

pub fn is_control_plane(node: &NodeView) -> bool {
    CONTROL_PLANE
        .iter()
        .any(|role| node.labels.get(role).is_some())
}

/// Set if the Ready control-plane Nodes elsewhere are no majority.
pub fn lost_majority<'a>(
    nodes: impl Iterator<Item = &'a NodeView>,
    host: &str,
    is_on_host: impl Fn(&NodeView) -> bool,
) -> Option<Problem> {
    let all: Vec<_> = nodes.filter(|node| is_control_plane(node)).collect();
    let left = all.iter().filter(|it| it.is_ready() && !is_on_host(it));
    let (left, all) = (left.count(), all.len());
    (all > 0 && left * 2 <= all).then(|| {
        Problem::new(
            format!(
                "without host {host}, {left} of {all} control-plane Nodes would be Ready, so \
                 Kubernetes stops while the host is down"
            ),
            "migrate a control-plane guest to another host, or bring back one that is not Ready",
        )
    })
}
