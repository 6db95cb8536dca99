//! Which certificates to accept, and what to tell the admin about the others.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::wire::printable;
use crate::config::Trust;
use crate::model::Problem;

/// The certificate that a host showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// SHA-256, as the Proxmox UI shows it.
    pub fingerprint: String,
    pub expires: Option<Timestamp>,
}

impl Certificate {
    pub fn new(der: &CertificateDer<'_>) -> Self {
        Self {
            fingerprint: as_in_the_ui(digest(&SHA256, der).as_ref()),
            expires: expiry(der),
        }
    }

    pub fn has_fingerprint(&self, pin: &[u8; 32]) -> bool {
        as_in_the_ui(pin) == self.fingerprint
    }
}

fn as_in_the_ui(hash: &[u8]) -> String {
    let pairs: Vec<_> = hash.iter().map(|byte| format!("{byte:02X}")).collect();
    pairs.join(":")
}

/// rustls tells the end of a certificate's validity only when it refuses it as expired.
fn expiry(der: &CertificateDer<'_>) -> Option<Timestamp> {
    let parsed = ParsedCertificate::try_from(der).ok()?;
    let end_of_time = UnixTime::since_unix_epoch(Duration::MAX);
    let roots = RootCertStore::empty();
    match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], end_of_time, &[]) {
        Err(Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. })) => {
            Timestamp::from_second(not_after.as_secs().try_into().ok()?).ok()
        }
        _ => None,
    }
}

pub fn client_config(trust: &Trust) -> Result<Arc<ClientConfig>, Error> {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = rustls::crypto::ring::default_provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match trust {
        Trust::Insecure => Vec::new(),
        Trust::System => rustls_native_certs::load_native_certs().certs,
        Trust::Own { roots, .. } => roots.clone(),
    });
    let verifier = Verifier {
        trust: trust.clone(),
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    // A resumed session would skip the verifier, and hide a certificate that has been replaced.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn accepts_outright(&self, der: &CertificateDer<'_>) -> bool {
        match &self.trust {
            Trust::Insecure => true,
            Trust::System => false,
            Trust::Own { fingerprints, .. } => {
                let hash = digest(&SHA256, der);
                fingerprints.iter().any(|pin| pin == hash.as_ref())
            }
        }
    }

    fn explain(&self, error: &Error, name: &ServerName<'_>) -> (String, String) {
        use CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext};
        const CLUSTER_CA: &str = "a copy of the cluster's /etc/pve/pve-root-ca.pem";
        let use_ca = format!("set `ca_file` to {CLUSTER_CA}");
        match (&self.trust, error) {
            (Trust::Own { roots, .. }, _) if roots.is_empty() => {
                ("is not among `fingerprints`".into(), use_ca)
            }
            (_, Error::InvalidCertificate(NotValidForNameContext { presented, .. })) => {
                // Each reads `DnsName("pve1")` or `IpAddress(192.0.2.11)`.
                let names = presented.iter().filter_map(|name| name.split_once('('));
                let names: Vec<_> = names.map(|(_, n)| n.trim_matches(['"', ')'])).collect();
                let names = printable(&names.join(", "));
                (
                    format!("is not for {}", name.to_str()),
                    format!("put one of its names in the URL ({names})"),
                )
            }
            (_, Error::InvalidCertificate(ExpiredContext { .. })) => (
                "has expired".into(),
                "renew it (`pvecm updatecerts --force` for the built-in one)".into(),
            ),
            (_, Error::InvalidCertificate(NotValidYetContext { .. })) => (
                "is not valid yet".into(),
                "correct the clock of this machine or of that host".into(),
            ),
            (Trust::Own { .. }, _) => (
                "is not signed by a CA in `ca_file`".into(),
                format!("{use_ca} or to the issuer of the host's custom certificate"),
            ),
            _ => (
                "is not signed by a CA that this system trusts".into(),
                use_ca,
            ),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.accepts_outright(der) {
            return Ok(ServerCertVerified::assertion());
        }
        let verified = ParsedCertificate::try_from(der).and_then(|parsed| {
            let (roots, all) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            verify_server_name(&parsed, name)
        });
        let Err(error) = verified else {
            return Ok(ServerCertVerified::assertion());
        };
        let (what, fix) = self.explain(&error, name);
        let problem = Problem::new(
            format!("the certificate {what}"),
            format!(
                "{fix}, or compare its fingerprint with the Proxmox UI and add it to \
                 `fingerprints`: {}",
                Certificate::new(der).fingerprint
            ),
        );
        Err(Error::Other(rustls::OtherError(Arc::new(problem))))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, der, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
