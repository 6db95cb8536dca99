//! Why a handshake failed, in an admin's terms.

use rustls::{AlertDescription, CertificateError, Error};

use super::certificate::Certificate;

/// Why a server was not trusted. The remedy depends on the file that describes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("the certificate is not signed by a trusted CA")]
    Issuer,
    /// `names` come from the other side.
    #[error("the certificate is not for {wanted}")]
    Name { wanted: String, names: Vec<String> },
    #[error("the certificate has expired")]
    Expired,
    #[error("the certificate is not valid yet")]
    NotYetValid,
    #[error("the certificate is X.509 version 1, which names no host")]
    Version1,
    #[error(
        "the certificate has a signature that proxmox-ccm cannot check, such as ECDSA with \
         SHA-512 or one by a P-521 key"
    )]
    Signature,
    /// The server gave up before it showed a certificate.
    #[error(
        "the server offers no TLS algorithm that proxmox-ccm has, most likely because its \
         certificate has a P-521 key"
    )]
    Key,
}

/// A failed handshake that has a known cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{why}")]
pub struct Untrusted {
    pub why: Distrust,
    pub shown: Option<Certificate>,
}

impl Untrusted {
    pub fn find(error: &Error) -> Option<Self> {
        match error {
            Error::Other(other) => other.0.downcast_ref().cloned(),
            Error::AlertReceived(AlertDescription::HandshakeFailure) => Some(Self {
                why: Distrust::Key,
                shown: None,
            }),
            _ => None,
        }
    }
}

pub fn distrust(error: Error) -> Distrust {
    use CertificateError::*;
    let Error::InvalidCertificate(error) = error else {
        return Distrust::Issuer;
    };
    match error {
        NotValidForNameContext {
            expected,
            presented,
        } => {
            // Each reads `DnsName("pve1")` or `IpAddress(192.0.2.11)`.
            let names = presented.iter().filter_map(|name| name.split_once('('));
            let names = names.map(|(_, name)| name.trim_matches(['"', ')']).into());
            Distrust::Name {
                wanted: expected.to_str().into(),
                names: names.collect(),
            }
        }
        Expired | ExpiredContext { .. } => Distrust::Expired,
        NotValidYetContext { .. } => Distrust::NotYetValid,
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => Distrust::Signature,
        Other(other) if other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) => {
            Distrust::Version1
        }
        _ => Distrust::Issuer,
    }
}
