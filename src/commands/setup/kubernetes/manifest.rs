//! The ServiceAccount, its token and its roles, as YAML for people to read.

use crate::commands::rights::{RbacRole, Right};
use crate::commands::setup::scalar;

const ACCOUNT: &str = "\
# Everything that proxmox-ccm may do in a cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proxmox-ccm
  namespace: kube-system
---
# A token that does not expire. Delete this Secret to revoke it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: proxmox-ccm-token
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: proxmox-ccm
";

pub fn text<'a>(roles: impl IntoIterator<Item = &'a RbacRole>) -> String {
    ACCOUNT.to_owned() + &roles.into_iter().map(role).collect::<String>()
}

fn role(role: &RbacRole) -> String {
    let RbacRole { name, purpose, .. } = role;
    let (kind, scope) = match &role.namespace {
        Some(namespace) => ("Role", format!("\n  namespace: {}", word(namespace))),
        None => ("ClusterRole", String::new()),
    };
    let are_alike = |a: &Right, b: &Right| (a.resource, &a.name) == (b.resource, &b.name);
    let rules: String = role.rights.chunk_by(are_alike).map(rule).collect();
    format!(
        "\
---
# {purpose}
apiVersion: rbac.authorization.k8s.io/v1
kind: {kind}
metadata:
  name: {name}{scope}
rules:
{rules}---
apiVersion: rbac.authorization.k8s.io/v1
kind: {kind}Binding
metadata:
  name: {name}{scope}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: {name}}}
subjects:
  - {{kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}}
"
    )
}

/// Of rights that differ only in their verbs.
fn rule(rights: &[Right]) -> String {
    let first = &rights[0];
    let verbs: Vec<_> = rights.iter().map(|right| right.verb).collect();
    let names = first.name.as_deref().map(word);
    let names = names.map(|name| format!("    resourceNames: [{name}]\n"));
    format!(
        "  - apiGroups: [{}]\n    resources: [{}]\n{}    verbs: [{}]\n",
        word(first.group),
        first.resource,
        names.unwrap_or_default(),
        verbs.join(", ")
    )
}

/// A Kubernetes name, in quotes only if YAML could take it for a number, or for a word like `false`.
fn word(name: &str) -> String {
    if name.starts_with(char::is_alphabetic) && name.len() > "false".len() {
        name.into()
    } else {
        scalar(name)
    }
}
