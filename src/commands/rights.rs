//! The RBAC rights that a config needs. `check` asks about them, and `setup kubernetes` grants them.

use crate::config::{Config, Election};
use crate::kubernetes::Rule;
use crate::model::SigningRequest;

const CORE: &str = "";
const CERTIFICATES: &str = "certificates.k8s.io";
const COORDINATION: &str = "coordination.k8s.io";
const REQUESTS: &str = "certificatesigningrequests";
const APPROVAL: &str = "certificatesigningrequests/approval";

/// Verbs with spaces between them, an API group, a resource, and the one object that they are for.
pub type Grant<'a> = (&'static str, &'static str, &'static str, Option<&'a str>);

/// A Role or ClusterRole, and its binding of the same name.
#[derive(Default)]
pub struct RbacRole<'a> {
    pub name: &'static str,
    /// `None` for a ClusterRole.
    pub namespace: Option<&'a str>,
    /// The manifest's comment.
    pub purpose: &'static str,
    pub rules: Vec<Grant<'a>>,
    /// The setting that it is for, if the config lacks that.
    pub lacks: Option<&'static str>,
}

/// Every role that any config can call for. A feature that is off by default has a role of its
/// own, so that turning it on changes no role that exists.
pub fn roles<'a>(config: &Config, election: &'a Election) -> [RbacRole<'a>; 7] {
    let approve = (!config.certificates.approve).then_some("certificates: {approve: true}");
    [
        RbacRole {
            name: "proxmox-ccm",
            purpose: "Nodes are initialised, labelled, tainted and deleted.",
            rules: vec![
                ("get list watch patch delete", CORE, "nodes", None),
                ("patch", CORE, "nodes/status", None),
            ],
            ..RbacRole::default()
        },
        RbacRole {
            name: "proxmox-ccm-events",
            namespace: Some("default"),
            purpose: "Events about Nodes live in the namespace \"default\".",
            rules: vec![("create", CORE, "events", None)],
            lacks: None,
        },
        RbacRole {
            name: "proxmox-ccm-heartbeats",
            namespace: Some("kube-node-lease"),
            purpose: "A kubelet's heartbeat tells a sick Node from a silent one.",
            rules: vec![("get", COORDINATION, "leases", None)],
            lacks: None,
        },
        RbacRole {
            name: "proxmox-ccm-election",
            namespace: Some(&election.namespace),
            purpose: "One instance leads. Kubernetes cannot limit \"create\" to one name.",
            rules: vec![
                (
                    "get watch update",
                    COORDINATION,
                    "leases",
                    Some(&election.name),
                ),
                ("create", COORDINATION, "leases", None),
            ],
            lacks: None,
        },
        RbacRole {
            name: "proxmox-ccm-drain",
            namespace: None,
            purpose: "A drain lists a Node's Pods, and evicts them as far as their budgets allow.",
            rules: vec![
                ("list", CORE, "pods", None),
                ("create", CORE, "pods/eviction", None),
            ],
            lacks: config.drain.is_none().then_some("drain: {}"),
        },
        RbacRole {
            name: "proxmox-ccm-certificates",
            namespace: None,
            purpose: "Kubelets' serving certificates are approved, unless they name a Service's address.",
            rules: vec![
                ("get list watch", CERTIFICATES, REQUESTS, None),
                ("update", CERTIFICATES, APPROVAL, None),
                (
                    "approve",
                    CERTIFICATES,
                    "signers",
                    Some(SigningRequest::SIGNER),
                ),
                ("list", "networking.k8s.io", "servicecidrs", None),
                ("list", CORE, "services", None),
            ],
            lacks: approve,
        },
        RbacRole {
            name: "proxmox-ccm-api-addresses",
            namespace: Some("default"),
            purpose: "No worker gets a certificate for an address of the API server.",
            rules: vec![
                ("get", CORE, "services", Some("kubernetes")),
                (
                    "get",
                    "discovery.k8s.io",
                    "endpointslices",
                    Some("kubernetes"),
                ),
            ],
            lacks: approve,
        },
    ]
}

pub struct Need<'a> {
    pub rule: Rule<'a>,
    pub name: Option<&'a str>,
    /// What is lost without it, if the controller still works.
    pub loss: Option<&'static str>,
}

/// The rights that this config uses. The others are granted with their role all the same.
pub fn needs<'a>(config: &Config, election: &'a Election) -> Vec<Need<'a>> {
    let (controllers, mut needs) = (config.controllers, Vec::new());
    for role in roles(config, election)
        .iter()
        .filter(|it| it.lacks.is_none())
    {
        let namespace = role.namespace;
        for &(verbs, group, resource, name) in &role.rules {
            for verb in verbs.split(' ') {
                let (is_used, loss) = match (verb, resource) {
                    ("delete", "nodes") => {
                        (controllers.lifecycle && config.lifecycle.delete_nodes, None)
                    }
                    (_, "nodes/status") => (controllers.cloud_node, None),
                    (_, "events") => (true, Some("Nodes get no Events")),
                    ("get", "leases") if name.is_none() => (
                        controllers.lifecycle,
                        Some("a kubelet counts as silent only once Ready is Unknown"),
                    ),
                    ("watch", "leases") => (
                        election.enabled,
                        Some("a standby polls, and takes over a little later"),
                    ),
                    (_, "leases") => (election.enabled, None),
                    _ => (true, None),
                };
                let rule = Rule {
                    verb,
                    group,
                    resource,
                    namespace,
                };
                needs.extend(is_used.then_some(Need { rule, name, loss }));
            }
        }
    }
    needs
}
