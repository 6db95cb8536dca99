//! A way into a control plane.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Api, ControlPlane, Rights};

/// While one exists, its control plane is not handed to another test.
#[derive(Clone)]
pub struct Kubeconfig {
    plane: ControlPlane,
    pub server: String,
    pub token: String,
}

impl Kubeconfig {
    pub(super) fn new(plane: ControlPlane, rights: Rights) -> Self {
        Self {
            server: plane.url().to_owned(),
            token: rights.token(plane.servers()),
            plane,
        }
    }

    pub fn with_rights(self, rights: Rights) -> Self {
        Self {
            token: rights.token(self.plane.servers()),
            ..self
        }
    }

    pub fn with_token(self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self
        }
    }

    /// The same credentials, for another address.
    pub fn at(self, server: &str) -> Self {
        Self {
            server: server.to_owned(),
            ..self
        }
    }

    /// A client with these credentials.
    pub fn api(&self) -> Api {
        Api::new(
            self.server.clone(),
            &self.plane.servers().ca_pem,
            &self.token,
        )
    }

    pub fn text(&self) -> String {
        let Self {
            plane,
            server,
            token,
        } = self;
        let ca = BASE64_STANDARD.encode(&plane.servers().ca_pem);
        format!(
            "\
apiVersion: v1
kind: Config
current-context: test
contexts:
  - name: test
    context: {{cluster: test, user: test}}
clusters:
  - name: test
    cluster:
      server: {server}
      certificate-authority-data: {ca}
users:
  - name: test
    user:
      token: {token}
"
        )
    }
}
