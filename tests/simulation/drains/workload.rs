//! Pods, their controllers, budgets and volumes, and the scheduler.

use proxmox_ccm::model::{Effect, NodeName, NodeView, Owner, Ready, Taint};

use crate::cluster::{Time, seconds};
use crate::nodes::Store;

pub const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";
/// Until Kubernetes deletes the Pods of a Node that is not Ready.
const TOLERATION: Time = seconds(300);

/// What a set of Pods has in common.
#[derive(Clone, Debug, Default)]
pub struct App {
    pub owner: Owner,
    /// How many Pods its controller keeps. Others are put on their Nodes by hand.
    pub replicas: usize,
    /// A Pod is replaced only once it has gone.
    pub is_stateful: bool,
    /// Its budget's `minAvailable`.
    pub least_ready: Option<usize>,
    pub tolerates_control_plane: bool,
    pub is_node_critical: bool,
    pub starts_in: Time,
    pub ends_in: Time,
    /// Set if each Pod has a volume: from the Pod's end until that is unmounted, and then detached.
    pub volume: Option<(Time, Time)>,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub id: usize,
    pub app: usize,
    pub node: Option<NodeName>,
    pub created: Time,
    /// Since when its Node has been able to run it.
    pub runs_since: Option<Time>,
    pub ready: bool,
    pub finished: bool,
    pub deleted: Option<Time>,
}

#[derive(Debug)]
pub struct Attachment {
    pub pod: usize,
    pub node: NodeName,
    /// Once its Pod has gone: when that was, when it is unmounted, and when detached.
    pub leaves: Option<[Time; 3]>,
}

#[derive(Default)]
pub struct Workload {
    pub apps: Vec<App>,
    pub pods: Vec<Pod>,
    pub attachments: Vec<Attachment>,
    pods_made: usize,
}

impl App {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        taint.effect == Effect::PreferNoSchedule
            || (self.tolerates_control_plane && taint.key == CONTROL_PLANE_TAINT)
    }

    pub fn fits(&self, node: &NodeView) -> bool {
        node.is_ready() && !node.cordoned && node.taints.iter().all(|it| self.tolerates(it))
    }
}

impl Pod {
    pub fn is_on(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }
}

impl Workload {
    pub fn add_pod(&mut self, app: usize, node: Option<NodeName>, now: Time) -> &mut Pod {
        self.pods_made += 1;
        self.pods.push(Pod {
            id: self.pods_made,
            app,
            node,
            created: now,
            runs_since: None,
            ready: false,
            finished: false,
            deleted: None,
        });
        self.pods.last_mut().unwrap()
    }

    /// Whether a budget forbids the loss of this Pod.
    pub fn is_guarded(&self, pod: &Pod) -> bool {
        let is_healthy = |it: &&Pod| it.app == pod.app && it.ready && it.deleted.is_none();
        let others = self
            .pods
            .iter()
            .filter(is_healthy)
            .filter(|it| it.id != pod.id);
        let is_exempt = pod.finished || pod.deleted.is_some() || pod.node.is_none();
        !is_exempt && self.apps[pod.app].least_ready > Some(others.count())
    }

    /// One second of the kubelets' and the controllers' work.
    pub fn tick(&mut self, store: &Store, has_kubelet: impl Fn(&str) -> bool, now: Time) {
        for mut pod in std::mem::take(&mut self.pods) {
            let app = &self.apps[pod.app];
            let node = pod.node.as_ref().and_then(|name| store.nodes.get(name));
            let is_served = node.is_some_and(|it| has_kubelet(&it.view.name));
            let is_lost = node.is_some_and(|it| it.view.ready != Ready::True);
            pod.runs_since = is_served.then(|| pod.runs_since.unwrap_or(now));
            pod.ready = match pod.runs_since {
                _ if is_lost || pod.finished || pod.deleted.is_some() => false,
                Some(since) => now >= since + app.starts_in,
                // Nobody has noticed yet.
                None => pod.ready,
            };
            let is_overdue = node.is_some_and(|it| is_lost && now >= it.changed + TOLERATION);
            if is_overdue && app.replicas > 0 {
                pod.deleted.get_or_insert(now);
            }
            let has_ended = pod.deleted.is_some_and(|at| now >= at + app.ends_in) && is_served;
            if !has_ended && (node.is_some() || pod.node.is_none()) {
                self.pods.push(pod);
            } else if let Some(it) = self.attachments.iter_mut().find(|it| it.pod == pod.id) {
                let (unmounting, detaching) = app.volume.unwrap();
                it.leaves = Some([now, now + unmounting, now + unmounting + detaching]);
            }
        }
        self.attachments
            .retain(|it| it.leaves.is_none_or(|[.., detached]| now < detached));
        self.replace_pods(now);
        self.schedule(store);
    }

    fn replace_pods(&mut self, now: Time) {
        for index in 0..self.apps.len() {
            let app = &self.apps[index];
            let counts = |it: &&Pod| it.app == index && (app.is_stateful || it.deleted.is_none());
            for _ in self.pods.iter().filter(counts).count()..app.replicas {
                self.add_pod(index, None, now);
            }
        }
    }

    /// Each Pod goes to the Node that has the fewest of its kind.
    fn schedule(&mut self, store: &Store) {
        for index in 0..self.pods.len() {
            let Pod {
                app, node: None, ..
            } = self.pods[index]
            else {
                continue;
            };
            let peers = |node: &&NodeView| {
                let peers = self.pods.iter().filter(|it| it.app == app);
                peers.filter(|it| it.is_on(&node.name)).count()
            };
            let nodes = store.nodes.values().map(|node| &node.view);
            if let Some(node) = nodes.filter(|it| self.apps[app].fits(it)).min_by_key(peers) {
                self.bind(index, node.name.clone());
            }
        }
    }

    pub fn bind(&mut self, index: usize, node: NodeName) {
        let pod = &mut self.pods[index];
        pod.node = Some(node.clone());
        if self.apps[pod.app].volume.is_some() {
            let (pod, leaves) = (pod.id, None);
            self.attachments.push(Attachment { pod, node, leaves });
        }
    }
}
