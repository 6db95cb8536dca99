//! What `setup kubernetes` writes, as YAML for people to read: the manifest with the ServiceAccount,
//! its token and its roles, and the controller's kubeconfig.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use kube::api::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde_json::Value;

use crate::commands::rights::{Grant, RbacRole};
use crate::commands::setup::{Fallible, files, scalar};
use crate::model::{Problem, Secret};

pub const INSECURE: &str = "insecure-skip-tls-verify: true";
const ACCOUNT: &str = "\
# The account of proxmox-ccm, and the rights that its config needs.
# Those of a feature that is off are there as comments.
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

/// A role that the config does not call for is a comment, unless `all` are wanted.
pub fn text(roles: &[RbacRole], all: bool) -> String {
    let mut text = ACCOUNT.to_owned();
    for it in roles {
        let Some(setting) = it.lacks.filter(|_| !all) else {
            text += &role(it);
            continue;
        };
        text += &format!("\n# With `{setting}` in the config:\n");
        text.extend(role(it).lines().map(|line| format!("#{line}\n")));
    }
    text
}

fn role(role: &RbacRole) -> String {
    let RbacRole { name, purpose, .. } = role;
    let (kind, scope) = match &role.namespace {
        Some(namespace) => ("Role", format!("\n  namespace: {}", word(namespace))),
        None => ("ClusterRole", String::new()),
    };
    let rules: String = role.rules.iter().map(rule).collect();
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

fn rule((verbs, group, resource, name): &Grant) -> String {
    let (group, verbs) = (word(group), Vec::from_iter(verbs.split(' ')).join(", "));
    let names = name.map(|name| format!("    resourceNames: [{}]\n", word(name)));
    let names = names.unwrap_or_default();
    format!("  - apiGroups: [{group}]\n    resources: [{resource}]\n{names}    verbs: [{verbs}]\n")
}

/// A Kubernetes name, in quotes only if YAML could take it for a number, or for a word like `false`.
fn word(name: &str) -> String {
    if name.starts_with(char::is_alphabetic) && name.len() > "false".len() {
        name.into()
    } else {
        scalar(name)
    }
}

/// Of `config` it takes only where the API server is and how to recognise it.
pub fn kubeconfig(config: &kube::Config, token: &Secret) -> String {
    let mut cluster = vec![format!("server: {}", scalar(&url(&config.cluster_url)))];
    if config.accept_invalid_certs {
        cluster.push(INSECURE.into());
    } else if let Some(roots) = &config.root_cert {
        let data = BASE64_STANDARD.encode(files::pem(roots));
        cluster.push(format!("certificate-authority-data: {data}"));
    }
    let name = config.tls_server_name.as_deref();
    cluster.extend(name.map(|name| format!("tls-server-name: {}", scalar(name))));
    let (cluster, token) = (cluster.join("\n      "), scalar(token.expose()));
    format!(
        "\
apiVersion: v1
kind: Config
current-context: proxmox-ccm
contexts:
  - name: proxmox-ccm
    context: {{cluster: kubernetes, user: proxmox-ccm}}
clusters:
  - name: kubernetes
    cluster:
      {cluster}
users:
  - name: proxmox-ccm
    user:
      token: {token}
"
    )
}

/// The API server's URL, without any user and password in it.
pub fn url(url: &Uri) -> String {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host = authority.rsplit('@').next().unwrap_or_default();
    let scheme = url.scheme_str().unwrap_or("https");
    format!("{scheme}://{host}{}", url.path().trim_end_matches('/'))
}

/// One document of the manifest.
#[derive(Clone)]
pub struct Object(pub Value);

impl Object {
    pub fn all(manifest: &str) -> Fallible<Vec<Self>> {
        let documents = serde_yaml::Deserializer::from_str(manifest);
        let objects = documents.map(|document| Value::deserialize(document).map(Self));
        objects
            .collect::<Result<_, _>>()
            .map_err(Problem::without_fix)
    }

    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str()
    }

    pub fn resource(&self) -> ApiResource {
        let version = self.0["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.kind()))
    }

    /// Fields that others have added do not matter, but lists must be equal: a rule or a subject
    /// more is a right more.
    pub fn is_met_by(&self, found: &Value) -> bool {
        fn is_within(wanted: &Value, found: &Value) -> bool {
            match wanted.as_object() {
                Some(fields) => fields
                    .iter()
                    .all(|(key, value)| is_within(value, &found[key])),
                None => wanted == found,
            }
        }
        is_within(&self.0, found)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = (self.kind(), self.name());
        match self.namespace() {
            Some(namespace) => write!(f, "{kind} {namespace}/{name}"),
            None => write!(f, "{kind} {name}"),
        }
    }
}
