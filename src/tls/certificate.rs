//! What is read from a certificate.

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use rustls::{CertificateError, Error};
use x509_cert::der::Decode;

/// What an admin needs to know of a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// SHA-256, as the Proxmox UI shows it.
    pub fingerprint: String,
    pub expires: Option<Timestamp>,
}

impl Certificate {
    pub fn new(der: &CertificateDer<'_>) -> Self {
        let end = |parsed: x509_cert::Certificate| {
            let end = parsed.tbs_certificate().validity().not_after;
            Timestamp::UNIX_EPOCH
                .checked_add(end.to_unix_duration())
                .ok()
        };
        Self {
            fingerprint: as_in_the_ui(digest(&SHA256, der).as_ref()),
            expires: x509_cert::Certificate::from_der(der).ok().and_then(end),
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

/// webpki reads X.509 version 1 only as a trust anchor.
pub fn public_key(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(der).or(Err(CertificateError::BadEncoding))?;
    Ok(webpki::spki_for_anchor(&anchor))
}
