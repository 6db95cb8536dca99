//! Which certificates to accept from Proxmox and from the API server, and why not the others.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError,
    RootCertStore, SignatureScheme,
};
use x509_cert::der::Decode;

use crate::config::Trust;

/// A client's certificate chain and its key.
pub type ClientIdentity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

pub fn client_config(trust: &Trust, own: Option<ClientIdentity>) -> Result<ClientConfig, Error> {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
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
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match own {
        None => builder.with_no_client_auth(),
        // rustls's own way reads the certificate, and so refuses X.509 version 1.
        Some((chain, key)) => {
            let key = provider.key_provider.load_private_key(key)?;
            let certificate = chain.first().ok_or(Error::NoCertificatesPresented)?;
            if key.public_key() != Some(public_key(certificate)?) {
                return Err(rustls::InconsistentKeys::KeyMismatch.into());
            }
            let identity = SingleCertAndKey::from(CertifiedKey::new(chain, key));
            builder.with_client_cert_resolver(Arc::new(identity))
        }
    };
    // A resumed session would skip the verifier, and hide a certificate that has been replaced.
    config.resumption = Resumption::disabled();
    Ok(config)
}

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
#[derive(Clone, Debug, PartialEq, Eq)]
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

impl fmt::Display for Untrusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.why.fmt(f)
    }
}

impl std::error::Error for Untrusted {}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn verify(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Distrust> {
        let (is_pinned, is_a_root) = match &self.trust {
            Trust::Insecure => (true, false),
            Trust::System => (false, false),
            Trust::Own {
                roots,
                fingerprints,
            } => {
                let hash = digest(&SHA256, der);
                let is_pinned = fingerprints.iter().any(|pin| pin == hash.as_ref());
                (is_pinned, roots.contains(der))
            }
        };
        if is_pinned {
            return Ok(());
        }
        let parsed = ParsedCertificate::try_from(der).map_err(distrust)?;
        let (roots, all) = (&self.roots, self.algorithms.all);
        let chain =
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all);
        match chain.map_err(distrust) {
            // As in Go, a certificate vouches for itself. Its dates were checked first.
            Err(Distrust::Issuer | Distrust::Signature) if is_a_root => {}
            chain => chain?,
        }
        verify_server_name(&parsed, name).map_err(distrust)
    }
}

fn distrust(error: Error) -> Distrust {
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

/// webpki reads X.509 version 1 only as a trust anchor.
fn public_key(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(der).or(Err(CertificateError::BadEncoding))?;
    Ok(webpki::spki_for_anchor(&anchor))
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
        self.verify(der, intermediates, name, now).map_err(|why| {
            let shown = Some(Certificate::new(der));
            Error::Other(OtherError(Arc::new(Untrusted { why, shown })))
        })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(der)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key);
        let key = key.or(Err(CertificateError::BadEncoding))?;
        // In TLS 1.2 a scheme leaves the curve open, so it stands for several algorithms.
        let schemes = self.algorithms.mapping.iter();
        let schemes = schemes.filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|it| {
            key.verify_signature(*it, message, signed.signature())
                .is_ok()
        }) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(der)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_vouches_for_itself_only_between_its_dates() {
        for is_ca in [
            rcgen::IsCa::NoCa,
            rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained),
        ] {
            let mut params = rcgen::CertificateParams::new(["pve".to_owned()]).unwrap();
            params.is_ca = is_ca;
            params.not_before = rcgen::date_time_ymd(1971, 1, 1);
            params.not_after = rcgen::date_time_ymd(1972, 1, 1);
            let certificate = params.self_signed(&rcgen::KeyPair::generate().unwrap());
            let der = certificate.unwrap().der().clone();
            let verifier = Verifier {
                trust: Trust::Own {
                    roots: vec![der.clone()],
                    fingerprints: Vec::new(),
                },
                roots: RootCertStore::empty(),
                algorithms: WebPkiSupportedAlgorithms {
                    all: &[],
                    mapping: &[],
                },
            };
            let on_day = |day: u64| {
                let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs(day * 86_400));
                verifier.verify(&der, &[], &"pve".try_into().unwrap(), now)
            };
            let expected = [Err(Distrust::NotYetValid), Ok(()), Err(Distrust::Expired)];
            assert_eq!([1, 400, 800].map(on_day), expected);
        }
    }

    /// A certificate is public, so a pin is worth nothing unless the server also has its key.
    #[test]
    fn a_server_without_the_key_of_its_certificate_is_refused() {
        let [own, other] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
        let der = rcgen::CertificateParams::default()
            .self_signed(&own)
            .unwrap()
            .der()
            .clone();
        let trust = Trust::Own {
            roots: Vec::new(),
            fingerprints: vec![digest(&SHA256, &der).as_ref().try_into().unwrap()],
        };
        let client = Arc::new(client_config(&trust, None).unwrap());
        let handshake = |version, key: &rcgen::KeyPair| -> Result<(), Error> {
            let provider = client.crypto_provider().clone();
            let key = key.serialize_der().try_into().unwrap();
            let key = provider.key_provider.load_private_key(key)?;
            let shown = SingleCertAndKey::from(CertifiedKey::new(vec![der.clone()], key));
            let server = rustls::ServerConfig::builder_with_provider(provider)
                .with_protocol_versions(&[version])?
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(shown));
            let mut server = rustls::ServerConnection::new(Arc::new(server))?;
            let name = "pve".try_into().unwrap();
            let mut client = rustls::ClientConnection::new(client.clone(), name)?;
            let (mut hello, mut answer) = (Vec::new(), Vec::new());
            client.write_tls(&mut hello).unwrap();
            server.read_tls(&mut &*hello).unwrap();
            server.process_new_packets()?;
            server.write_tls(&mut answer).unwrap();
            client.read_tls(&mut &*answer).unwrap();
            client.process_new_packets().map(drop)
        };
        for version in rustls::ALL_VERSIONS {
            assert_eq!(handshake(version, &own), Ok(()));
            assert_eq!(
                handshake(version, &other),
                Err(CertificateError::BadSignature.into())
            );
        }
    }
}
