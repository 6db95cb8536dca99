//! Which certificates to accept.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

use super::certificate::{Certificate, public_key};
use super::distrust::{Distrust, Untrusted, distrust};
use crate::config::Trust;

#[derive(Debug)]
pub struct Verifier {
    pub trust: Trust,
    pub roots: RootCertStore,
    pub algorithms: WebPkiSupportedAlgorithms,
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
}
