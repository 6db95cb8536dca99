//! The RBAC rights that a config needs. `check` asks about them, and `setup kubernetes` grants them.

use crate::config::{Config, Election};
use crate::kubernetes::Rule;
use crate::model::SigningRequest;

/// The command that grants them.
pub const GRANT: &str = "proxmox-ccm setup kubernetes --admin-kubeconfig FILE --apply";

const APPROVE: &str = "certificates: {approve: true}";
const CORE: &str = "";
const CERTIFICATES: &str = "certificates.k8s.io";
const COORDINATION: &str = "coordination.k8s.io";

/// Every role that any config can call for. A feature that is off by default has a role of its
/// own, `only_if` it is on, so that turning it on changes no role that exists.
pub fn roles(config: &Config, election: &Election) -> Vec<RbacRole> {
    let controllers = config.controllers;
    let deletes = controllers.lifecycle && config.lifecycle.delete_nodes;
    let nodes = |verb| Right::to(verb, CORE, "nodes");
    let leases = |verb| Right::to(verb, COORDINATION, "leases");
    let our_lease = |verb| leases(verb).named(&election.name);
    let requests = |verb| Right::to(verb, CERTIFICATES, "certificatesigningrequests");
    vec![
        RbacRole::new(
            "proxmox-ccm",
            "Nodes are initialised, labelled, tainted and deleted.",
            [
                nodes("get"),
                nodes("list"),
                nodes("watch"),
                nodes("patch"),
                nodes("delete").used_if(deletes),
                Right::to("patch", CORE, "nodes/status").used_if(controllers.cloud_node),
            ],
        ),
        RbacRole::new(
            "proxmox-ccm-events",
            "Events about Nodes live in the namespace \"default\".",
            [Right::to("create", CORE, "events").or_else("Nodes get no Events")],
        )
        .within("default"),
        RbacRole::new(
            "proxmox-ccm-heartbeats",
            "A kubelet's heartbeat tells a sick Node from a silent one.",
            [leases("get")
                .or_else("a kubelet counts as silent only once Ready is Unknown")
                .used_if(controllers.lifecycle)],
        )
        .within("kube-node-lease"),
        RbacRole::new(
            "proxmox-ccm-election",
            "One instance leads. Kubernetes cannot limit \"create\" to one name.",
            [
                our_lease("get"),
                our_lease("watch").or_else("a standby polls, and takes over a little later"),
                our_lease("update"),
                leases("create"),
            ]
            .map(|right| right.used_if(election.enabled)),
        )
        .within(&election.namespace),
        RbacRole::new(
            "proxmox-ccm-drain",
            "A drain lists a Node's Pods, and evicts them as far as their budgets allow.",
            [
                Right::to("list", CORE, "pods"),
                Right::to("create", CORE, "pods/eviction"),
            ],
        )
        .only_if("drain: {}", config.drain.is_some()),
        RbacRole::new(
            "proxmox-ccm-certificates",
            "Kubelets' serving certificates are approved, unless they name a Service's address.",
            [
                requests("get"),
                requests("list"),
                requests("watch"),
                Right::to(
                    "update",
                    CERTIFICATES,
                    "certificatesigningrequests/approval",
                ),
                Right::to("approve", CERTIFICATES, "signers").named(SigningRequest::SIGNER),
                Right::to("list", "networking.k8s.io", "servicecidrs"),
                Right::to("list", CORE, "services"),
            ],
        )
        .only_if(APPROVE, config.certificates.approve),
        RbacRole::new(
            "proxmox-ccm-api-addresses",
            "No worker gets a certificate for an address of the API server.",
            [
                Right::to("get", CORE, "services").named("kubernetes"),
                Right::to("get", "discovery.k8s.io", "endpointslices").named("kubernetes"),
            ],
        )
        .within("default")
        .only_if(APPROVE, config.certificates.approve),
    ]
}

/// The rights that this config uses, each with the rule to ask about.
pub fn used(roles: &[RbacRole]) -> Vec<(Rule<'_>, &Right)> {
    let mut used = Vec::new();
    for role in roles.iter().filter(|role| role.is_wanted) {
        for right in role.rights.iter().filter(|right| right.is_used) {
            let rule = Rule {
                verb: right.verb,
                group: right.group,
                resource: right.resource,
                namespace: role.namespace.as_deref(),
            };
            used.push((rule, right));
        }
    }
    used
}

/// A Role or ClusterRole, and its binding of the same name.
pub struct RbacRole {
    pub name: &'static str,
    /// `None` for a ClusterRole.
    pub namespace: Option<String>,
    /// The manifest's comment.
    pub purpose: &'static str,
    pub rights: Vec<Right>,
    pub is_wanted: bool,
    /// What turns it on, if it is optional.
    pub setting: &'static str,
}

impl RbacRole {
    fn new(name: &'static str, purpose: &'static str, rights: impl Into<Vec<Right>>) -> Self {
        Self {
            name,
            namespace: None,
            purpose,
            rights: rights.into(),
            is_wanted: true,
            setting: "",
        }
    }

    fn within(self, namespace: &str) -> Self {
        let namespace = Some(namespace.into());
        Self { namespace, ..self }
    }

    fn only_if(self, setting: &'static str, is_wanted: bool) -> Self {
        Self {
            is_wanted,
            setting,
            ..self
        }
    }
}

pub struct Right {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource, as in `nodes/status`.
    pub resource: &'static str,
    pub name: Option<String>,
    /// What is lost without it, if the controller still works.
    pub loss: Option<&'static str>,
    /// One that is not used is granted with its role all the same, and `check` does not ask.
    is_used: bool,
}

impl Right {
    fn to(verb: &'static str, group: &'static str, resource: &'static str) -> Self {
        Self {
            verb,
            group,
            resource,
            name: None,
            loss: None,
            is_used: true,
        }
    }

    fn named(self, name: &str) -> Self {
        let name = Some(name.into());
        Self { name, ..self }
    }

    fn or_else(self, loss: &'static str) -> Self {
        let loss = Some(loss);
        Self { loss, ..self }
    }

    fn used_if(self, is_used: bool) -> Self {
        Self { is_used, ..self }
    }
}
