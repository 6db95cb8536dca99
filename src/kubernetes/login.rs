//! How the kubeconfig says that we and the API server know each other.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::ExposeSecret;

use crate::config::Trust;
use crate::model::Problem;
use crate::tls::{self, ClientIdentity};

const PLUGIN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Authentication {
    /// Adds the token, if there is one.
    pub header: Option<AuthLayer>,
    pub tls: ClientConfig,
}

impl Authentication {
    /// It runs an exec plugin. No error quotes kube's, which can hold the plugin's output.
    pub async fn new(config: &kube::Config) -> Result<Arc<Self>, Problem> {
        let config = config.clone();
        let made = tokio::task::spawn_blocking(|| Self::make(config));
        match tokio::time::timeout(PLUGIN_TIMEOUT, made).await {
            Ok(Ok(login)) => login.map(Arc::new),
            _ => Err(no_credentials()),
        }
    }

    fn make(mut config: kube::Config) -> Result<Self, Problem> {
        let trust = match config.root_cert.take() {
            _ if config.accept_invalid_certs => Trust::Insecure,
            None => Trust::System,
            Some(roots) => Trust::Own {
                roots: roots.into_iter().map(Into::into).collect(),
                fingerprints: Vec::new(),
            },
        };
        let header = config.extra_headers_layer().and(config.auth_layer());
        let header = header.map_err(|_| no_credentials())?;
        let own = identity(&config.auth_info)?;
        let mut tls = tls::client_config(&trust, own).map_err(|_| unusable())?;
        if let Some(exec) = config.auth_info.exec.take().filter(|_| header.is_none()) {
            // kube hands over a plugin's certificate only inside TLS settings of its own.
            config.auth_info = AuthInfo {
                exec: Some(exec),
                ..AuthInfo::default()
            };
            config.root_cert = Some(Vec::new());
            let kubes = config.rustls_client_config().map_err(|_| unusable())?;
            if kubes.client_auth_cert_resolver.has_certs() {
                tls.client_auth_cert_resolver = kubes.client_auth_cert_resolver;
            }
        }
        Ok(Self { header, tls })
    }
}

/// The one that the user shows, if that can be read.
pub fn client_certificate(user: &AuthInfo) -> Option<CertificateDer<'static>> {
    let chain = decode(user.client_certificate_data.as_deref());
    CertificateDer::from_pem_slice(&chain.ok()??).ok()
}

fn identity(user: &AuthInfo) -> Result<Option<ClientIdentity>, Problem> {
    let key = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    match (
        decode(user.client_certificate_data.as_deref())?,
        decode(key)?,
    ) {
        (None, None) => Ok(None),
        (Some(chain), Some(key)) => {
            let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>();
            let both = chain.ok().zip(PrivateKeyDer::from_pem_slice(&key).ok());
            both.map(Some).ok_or_else(unusable)
        }
        _ => Err(Problem::new(
            "it has only one of client-certificate and client-key",
            "add the other",
        )),
    }
}

fn decode(data: Option<&str>) -> Result<Option<Vec<u8>>, Problem> {
    let decoded = data.map(|data| BASE64_STANDARD.decode(data)).transpose();
    let what = "its client certificate or key is not base64";
    decoded.map_err(|_| Problem::new(what, "copy it again, whole"))
}

fn unusable() -> Problem {
    Problem::new(
        "its client certificate or key cannot be used",
        "check that they are PEM, whole, and belong together",
    )
}

fn no_credentials() -> Problem {
    Problem::new(
        "its user gives no credentials",
        "check the token, or run the exec plugin by hand",
    )
}
