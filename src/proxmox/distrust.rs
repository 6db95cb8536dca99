//! What to tell the admin about a host's certificate.

use super::wire::printable;
use crate::model::Problem;
use crate::tls::{Distrust, Untrusted};

pub fn explain(untrusted: &Untrusted) -> Problem {
    const RENEW: &str = "`pvecm updatecerts --force && systemctl restart pveproxy`";
    let fix = match &untrusted.why {
        Distrust::Issuer => "set `ca_file` to a copy of the cluster's /etc/pve/pve-root-ca.pem, \
                             or of the CA that signed the host's custom certificate (for a public \
                             CA such as Let's Encrypt, remove `ca_file` and `fingerprints`)"
            .into(),
        Distrust::Name { names, .. } if !names.is_empty() => {
            let names = printable(&names.join(", "));
            format!("put one of its names in the URL ({names})")
        }
        Distrust::Name { .. } | Distrust::Version1 => {
            "give the host a certificate with its name as a subjectAltName".into()
        }
        Distrust::Expired => format!("renew it (the built-in one with {RENEW} on that host)"),
        Distrust::NotYetValid => "correct the clock of this machine or of that host".into(),
        Distrust::Signature => "add the host's own certificate to `ca_file`".into(),
        Distrust::Key => "give the host a certificate with an RSA, P-256 or P-384 key, or go back \
                          to the built-in one with `pvenode cert delete 1` on that host"
            .into(),
    };
    let pin = untrusted.shown.as_ref().map(|shown| {
        format!(
            ", or compare its fingerprint with the Proxmox UI and add it to `fingerprints`: {}",
            shown.fingerprint
        )
    });
    Problem::new(untrusted, fix + &pin.unwrap_or_default())
}
