//! The `certificates` section. A misspelt key could let more through, so none passes with a warning.

use ipnet::IpNet;

use super::Certificates;
use super::features::{Range, range};
use super::field::Field;
use crate::model::Problem;

const APPROVE: &str = "approve";
const ADDRESSES: &str = "addresses";
const DENY: &str = "deny_cidrs";

pub fn read(section: &Field) -> Result<Certificates, Problem> {
    let mut certificates = Certificates::default();
    for (key, field) in section.entries()? {
        match key {
            APPROVE => certificates.approve = field.boolean(false)?,
            ADDRESSES => {
                certificates.proven_only = match field.text()?.to_ascii_lowercase().as_str() {
                    "unclaimed" => false,
                    "proven" => true,
                    _ => return Err(field.problem("unknown value", "write unclaimed or proven")),
                }
            }
            DENY => certificates.deny = field.words(denied)?,
            _ => return Err(section.unknown_key(key, &[APPROVE, ADDRESSES, DENY], "unknown key")),
        }
    }
    Ok(certificates)
}

fn denied(word: &str) -> Result<IpNet, Problem> {
    match range(word)? {
        Range::Plain(net) => Ok(net),
        Range::Hidden(_) => Err(Problem::new(
            "starts with '!'",
            "list only the ranges to keep out",
        )),
    }
}
