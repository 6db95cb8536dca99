//! The kubeconfig that the controller gets.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::admin::url;
use crate::commands::setup::{files, scalar};
use crate::model::Secret;

/// Of `config` it takes only where the API server is and how to recognise it.
pub fn text(config: &kube::Config, token: &Secret) -> String {
    let mut cluster = vec![format!("server: {}", scalar(&url(&config.cluster_url)))];
    if config.accept_invalid_certs {
        cluster.push("insecure-skip-tls-verify: true".into());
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

pub fn names_another(server: &str, text: &str) -> bool {
    text.contains("server:") && !text.contains(server)
}

/// The instance whose kubeconfig names this server, unless the main one at `path` does too.
pub fn instance_for(server: &str, path: &Path) -> Option<String> {
    let line = format!("server: {}", scalar(server));
    let names_it =
        |path: &Path| matches!(files::read(path), Ok(Some(text)) if text.contains(&line));
    let mut folders = path.parent()?.read_dir().ok()?.flatten();
    let folder = folders.find(|folder| names_it(&folder.path().join("kubeconfig")))?;
    (!names_it(path)).then(|| folder.file_name().to_string_lossy().into())
}
