//! The cluster's private CA and the certificates of its hosts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::{colon_pairs, locked, sha256_hex};

type Authority = CertifiedIssuer<'static, KeyPair>;

pub(super) struct Certificates {
    authority: Authority,
    hosts: Mutex<BTreeMap<String, Identity>>,
}

struct Identity {
    config: Arc<ServerConfig>,
    fingerprint: String,
}

impl Certificates {
    pub fn new() -> Self {
        Self {
            authority: authority("Proxmox Virtual Environment"),
            hosts: Mutex::default(),
        }
    }

    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    pub fn issue(&self, host: &str, names: Vec<String>) {
        self.install(host, names, &self.authority);
    }

    pub fn issue_elsewhere(&self, host: &str, names: Vec<String>) -> String {
        let authority = authority("Another CA");
        self.install(host, names, &authority);
        authority.pem()
    }

    pub fn fingerprint(&self, host: &str) -> String {
        locked(&self.hosts)[host].fingerprint.clone()
    }

    pub fn config(&self, host: &str) -> Arc<ServerConfig> {
        locked(&self.hosts)[host].config.clone()
    }

    fn install(&self, host: &str, names: Vec<String>, authority: &Authority) {
        let mut params = params(host, names, 2);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = key();
        let certificate = params.signed_by(&key, authority).expect("sign for a host");
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("default TLS versions")
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())
            .expect("a key that fits its certificate");
        let identity = Identity {
            config: Arc::new(config),
            fingerprint: colon_pairs(&sha256_hex(certificate.der())),
        };
        locked(&self.hosts).insert(host.into(), identity);
    }
}

#[expect(deprecated, reason = "loopback needs no post-quantum key exchange")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Like the CA of a cluster made before 2026, it has no key usage. Its unit is unique, as in
/// Proxmox, so another cluster's certificate reads as "unknown issuer" and not as "bad signature".
fn authority(name: &str) -> Authority {
    let mut params = params(name, Vec::new(), 10);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let unit = format!("{:032x}", fastrand::u128(..));
    let subject = &mut params.distinguished_name;
    subject.push(DnType::OrganizationalUnitName, unit);
    CertifiedIssuer::self_signed(params, key()).expect("sign the CA")
}

fn params(subject: &str, names: Vec<String>, years: i32) -> CertificateParams {
    let now = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC);
    let year = i32::from(now.year());
    let mut params = CertificateParams::new(names).expect("names fit for a certificate");
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = rcgen::date_time_ymd(year - 1, 1, 1);
    params.not_after = rcgen::date_time_ymd(year + years, 1, 1);
    params
}

fn key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("generate a key")
}
