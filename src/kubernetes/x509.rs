//! The names in a certificate request, and in the API server's certificate.

use std::net::IpAddr;

use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::{COMMON_NAME, ORGANIZATION_NAME};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Decode, DecodePem};
use x509_cert::ext::Extensions;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::{DirectoryString, GeneralName};
use x509_cert::request::{CertReq, ExtensionReq};

use crate::model::{AltNames, RequestContent};

/// A kubelet's takes about 500 bytes.
const LARGEST_REQUEST: usize = 16 * 1024;
const UNREADABLE: &str = "is not one well-formed PEM certificate request";

/// Takes only the shape that a kubelet sends, so that the signer's parser can find nothing in it
/// that this one has passed over. The signer checks the signature.
pub fn request(pem: &[u8]) -> Result<RequestContent, &'static str> {
    if pem.len() > LARGEST_REQUEST {
        return Err("is over 16 KiB");
    }
    // Parsers disagree on what may come before the first block.
    if !pem.starts_with(b"-----BEGIN ") {
        return Err(UNREADABLE);
    }
    let info = CertReq::from_pem(pem).map_err(|_| UNREADABLE)?.info;

    let part = |oid: ObjectIdentifier| info.subject.by_oid::<DirectoryString>(oid).ok().flatten();
    let parts = info.subject.iter().count();
    let (2, Some(common_name), Some(organization)) =
        (parts, part(COMMON_NAME), part(ORGANIZATION_NAME))
    else {
        return Err("has a subject other than one common name and one organisation");
    };

    const NOT_ONLY_NAMES: &str = "does not ask for just one list of alternative names";
    let attribute = only(info.attributes.as_slice()).filter(|it| it.oid == ExtensionReq::OID);
    let value = attribute.and_then(|attribute| only(attribute.values.as_slice()));
    let extensions = value.ok_or(NOT_ONLY_NAMES)?.decode_as::<Extensions>();
    let extensions = extensions.map_err(|_| UNREADABLE)?;
    let extension = only(&extensions).filter(|it| it.extn_id == SubjectAltName::OID);
    let list = SubjectAltName::from_der(extension.ok_or(NOT_ONLY_NAMES)?.extn_value.as_bytes());
    let list = list.map_err(|_| UNREADABLE)?;

    let names = dns_and_ips(&list);
    if names.dns.len() + names.ips.len() != list.0.len() {
        return Err("has a name that is neither a DNS name nor an IP address");
    }
    Ok(RequestContent {
        common_name: common_name.into(),
        organization: organization.into(),
        names,
    })
}

/// `None` if it cannot be read.
pub fn certificate_names(der: &[u8]) -> Option<AltNames> {
    let certificate = Certificate::from_der(der).ok()?;
    let list = certificate.tbs_certificate().get_extension().ok()?;
    Some(list.map_or_else(AltNames::default, |(_, list)| dns_and_ips(&list)))
}

fn only<T>(items: &[T]) -> Option<&T> {
    items.first().filter(|_| items.len() == 1)
}

fn dns_and_ips(list: &SubjectAltName) -> AltNames {
    let mut names = AltNames::default();
    for name in &list.0 {
        match name {
            GeneralName::DnsName(name) => names.dns.push(name.as_str().to_ascii_lowercase()),
            GeneralName::IpAddress(bytes) => names.ips.extend(ip(bytes.as_bytes())),
            _ => {}
        }
    }
    names
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let either = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    either.ok().map(|ip| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair, SanType};

    use super::*;

    fn kubelets() -> CertificateParams {
        let names = ["Worker-1", "192.0.2.31", "::ffff:192.0.2.32", "2001:db8::1"];
        let mut params = CertificateParams::new(names.map(String::from)).unwrap();
        let subject = &mut params.distinguished_name;
        subject.push(DnType::CommonName, "system:node:worker-1");
        subject.push(DnType::OrganizationName, "system:nodes");
        params
    }

    fn pem(change: impl FnOnce(&mut CertificateParams)) -> String {
        let mut params = kubelets();
        change(&mut params);
        let request = params.serialize_request(&KeyPair::generate().unwrap());
        request.unwrap().pem().unwrap()
    }

    fn normalised() -> AltNames {
        let ips = ["192.0.2.31", "192.0.2.32", "2001:db8::1"];
        AltNames {
            dns: vec!["worker-1".into()],
            ips: ips.map(|ip| ip.parse().unwrap()).into(),
        }
    }

    #[test]
    fn a_kubelets_request_is_read_with_its_names_normalised() {
        let expected = RequestContent {
            common_name: "system:node:worker-1".into(),
            organization: "system:nodes".into(),
            names: normalised(),
        };
        assert_eq!(request(pem(|_| {}).as_bytes()), Ok(expected));
    }

    #[test]
    fn a_request_of_any_other_shape_is_refused() {
        let also = |name: SanType| pem(|it| it.subject_alt_names.push(name));
        let extension = |oid: &[u64], content: &[u8]| {
            let extension = CustomExtension::from_oid_content(oid, content.into());
            pem(|it| it.custom_extensions.push(extension))
        };
        let part = |kind| pem(|it| it.distinguished_name.push(kind, "more"));
        let long = SanType::DnsName("a".repeat(LARGEST_REQUEST).try_into().unwrap());
        let honest = pem(|_| {});
        for (pem, flaw) in [
            (also(long), "16 KiB"),
            (
                also(SanType::Rfc822Name("a@b".try_into().unwrap())),
                "neither",
            ),
            (
                also(SanType::URI("spiffe://a".try_into().unwrap())),
                "neither",
            ),
            (extension(&[2, 5, 29, 17], b"\x30\x03\x82\x01a"), "one list"),
            (
                extension(&[2, 5, 29, 19], b"\x30\x03\x01\x01\xff"),
                "one list",
            ),
            (pem(|it| it.subject_alt_names.clear()), "one list"),
            (part(DnType::CustomDnType(vec![2, 5, 4, 3])), "subject"),
            (part(DnType::CustomDnType(vec![2, 5, 4, 10])), "subject"),
            (part(DnType::OrganizationalUnitName), "subject"),
            (format!("{honest}{honest}"), "PEM"),
            (format!("note\n{honest}"), "PEM"),
            (String::new(), "PEM"),
        ] {
            let error = request(pem.as_bytes()).unwrap_err();
            assert!(error.contains(flaw), "{error}, not {flaw}:\n{pem}");
        }
    }

    #[test]
    fn no_damage_to_a_request_makes_the_parser_panic() {
        let (honest, mut random) = (pem(|_| {}), fastrand::Rng::with_seed(1));
        let refused = (0..2000).filter(|_| {
            let mut damaged = honest.clone().into_bytes();
            damaged[random.usize(..honest.len())] = random.alphanumeric() as u8;
            request(&damaged).is_err()
        });
        assert!(refused.count() > 200);
    }

    #[test]
    fn a_certificates_names_are_read_and_other_kinds_passed_over() {
        let mut params = kubelets();
        let uri = SanType::URI("spiffe://a".try_into().unwrap());
        params.subject_alt_names.push(uri);
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        assert_eq!(certificate_names(certificate.der()), Some(normalised()));
        assert_eq!(certificate_names(b"junk"), None);
    }
}
