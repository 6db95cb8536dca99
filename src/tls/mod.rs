//! TLS for Proxmox and for the API server alike.

mod certificate;
mod distrust;
mod verifier;

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error, RootCertStore};

use crate::config::Trust;
pub use certificate::Certificate;
use certificate::public_key;
pub use distrust::{Distrust, Untrusted};
use verifier::Verifier;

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

#[cfg(test)]
mod tests {
    use ring::digest::{SHA256, digest};
    use rustls::CertificateError;

    use super::*;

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
