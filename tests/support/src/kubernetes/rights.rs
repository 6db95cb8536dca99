//! The identities that the controller runs under.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::servers::{ADMIN_TOKEN, Servers};
use crate::wait_until;

const SHIPPED: &str = include_str!("../../../../packaging/rbac.yaml");
const ACCOUNT: &str = "proxmox-ccm";
const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rights {
    /// The ServiceAccount of `packaging/rbac.yaml`.
    Shipped,
    /// The shipped rights, less a verb on a resource: `Without("patch", "nodes/status")`.
    Without(&'static str, &'static str),
    /// The shipped rights, less one role: `WithoutRole("proxmox-ccm-heartbeats")`.
    WithoutRole(&'static str),
    /// The shipped rights, and those that a config with a `drain` section gets.
    Draining,
    /// What the Go controller's chart grants.
    GoController,
    Admin,
}

impl Rights {
    pub(super) fn token(self, servers: &Servers) -> String {
        let mut tokens = servers.tokens.lock().unwrap();
        let variant = format!("variant-{}", tokens.len());
        let token = tokens.entry(self).or_insert_with(|| {
            let roles = match self {
                Self::Admin => return ADMIN_TOKEN.to_owned(),
                Self::Shipped => return issue_token(&servers.api, ACCOUNT),
                Self::Without(verb, resource) => without_verb(verb, resource),
                Self::WithoutRole(name) => without_role(name),
                Self::Draining => [shipped_roles(), vec![drain_role()]].concat(),
                Self::GoController => vec![go_controller_role()],
            };
            grant(&servers.api, &variant, roles);
            issue_token(&servers.api, &variant)
        });
        token.clone()
    }
}

pub(super) fn apply_shipped(api: &Api) {
    for object in shipped() {
        create(api, &object);
    }
    wait_until_in_force(api, ACCOUNT, &shipped_roles());
}

fn shipped() -> impl Iterator<Item = Value> {
    serde_yaml::Deserializer::from_str(SHIPPED)
        .map(|document| Value::deserialize(document).expect("packaging/rbac.yaml is YAML"))
}

fn shipped_roles() -> Vec<Value> {
    shipped()
        .filter(|object| object["rules"].is_array())
        .collect()
}

fn without_role(name: &str) -> Vec<Value> {
    let mut roles = shipped_roles();
    roles.retain(|role| role["metadata"]["name"] != name);
    assert_ne!(roles, shipped_roles(), "there is no role {name}");
    roles
}

fn without_verb(verb: &str, resource: &str) -> Vec<Value> {
    let mut roles = shipped_roles();
    for role in &mut roles {
        let rules = role["rules"].as_array_mut().unwrap();
        for rule in rules
            .iter_mut()
            .filter(|rule| rule["resources"] == json!([resource]))
        {
            rule["verbs"]
                .as_array_mut()
                .unwrap()
                .retain(|granted| granted != verb);
        }
        rules.retain(|rule| rule["verbs"] != json!([]));
    }
    assert_ne!(
        roles,
        shipped_roles(),
        "no rule grants {verb} on {resource}"
    );
    roles
}

fn drain_role() -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "proxmox-ccm-drain"},
        "rules": [
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
            {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        ],
    })
}

fn go_controller_role() -> Value {
    let rule = |group, resource, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "go-controller"},
        "rules": [
            rule("", "nodes", &["get", "list", "watch", "update", "patch", "delete"]),
            rule("", "nodes/status", &["patch"]),
            rule("", "events", &["create", "patch", "update"]),
            rule("", "serviceaccounts", &["create", "get"]),
            rule("", "serviceaccounts/token", &["create"]),
            rule("coordination.k8s.io", "leases", &["get", "create", "update"]),
        ],
    })
}

/// Makes a ServiceAccount that has its own copy of each role.
fn grant(api: &Api, account: &str, mut roles: Vec<Value>) {
    api.create(ACCOUNTS, &json!({"metadata": {"name": account}}));
    for role in &mut roles {
        let name = format!("{account}-{}", role["metadata"]["name"].as_str().unwrap());
        role["metadata"]["name"] = json!(name);
        create(api, role);
        let binding = json!({
            "apiVersion": role["apiVersion"],
            "kind": format!("{}Binding", role["kind"].as_str().unwrap()),
            "metadata": role["metadata"],
            "roleRef": {"kind": role["kind"], "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "kube-system"}],
        });
        create(api, &binding);
    }
    wait_until_in_force(api, account, &roles);
}

fn create(api: &Api, object: &Value) {
    let group = match object["apiVersion"].as_str().unwrap() {
        "v1" => "/api/v1".to_owned(),
        other => format!("/apis/{other}"),
    };
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map_or(String::new(), |namespace| {
            format!("/namespaces/{namespace}")
        });
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    api.create(&format!("{group}{scope}/{kind}s"), object);
}

/// The authorizer learns of a role a moment after it is stored.
fn wait_until_in_force(api: &Api, account: &str, roles: &[Value]) {
    for role in roles.iter().filter(|role| role["rules"] != json!([])) {
        let rule = &role["rules"][0];
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:kube-system:{account}"),
            "resourceAttributes": {
                "namespace": role["metadata"]["namespace"],
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "name": rule["resourceNames"][0],
                "verb": rule["verbs"][0],
            },
        }});
        wait_until(&format!("{review} to be allowed"), || {
            let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            api.create(reviews, &review)["status"]["allowed"] == true
        });
    }
}

fn issue_token(api: &Api, account: &str) -> String {
    let a_year = json!({"spec": {"expirationSeconds": 365 * 24 * 3600}});
    let issued = api.create(&format!("{ACCOUNTS}/{account}/token"), &a_year);
    issued["status"]["token"].as_str().unwrap().to_owned()
}
