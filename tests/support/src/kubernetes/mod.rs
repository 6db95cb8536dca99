//! A real etcd and kube-apiserver, and the means to play a kubelet and watch the outcome.

mod api;
mod certificates;
mod control_plane;
mod fixture;
mod kubeconfig;
mod nodes;
mod pods;
mod protobuf;
mod proxy;
mod relay;
mod rights;
mod runtime;
mod servers;
mod tools;
mod tunnel;
mod views;
mod workload;

pub use api::{Api, Reply};
pub use certificates::SigningRequest;
pub use control_plane::{ControlPlane, ControllerManager};
pub use fixture::{Node, Ready};
pub use kubeconfig::Kubeconfig;
pub use nodes::Heartbeat;
pub use pods::{BUDGETS, Kubelets, PODS, Pod};
pub use proxy::{Hold, Proxy, Request};
pub use rights::Rights;
pub use runtime::serve_container_runtime;
pub use tools::tool;
pub use tunnel::Tunnel;
pub use views::{Event, Lease, NodeState};
pub use workload::Workload;

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub const NODES: &str = "/api/v1/nodes";
pub const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const HEARTBEATS: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
pub const SIGNING_REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const LEASE_NAME: &str = "cloud-controller-manager-proxmox";
