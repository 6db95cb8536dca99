//! A guest's interfaces. For a VM the guest itself writes this, and Proxmox checks none of it.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use super::json::{Fold, Folded, Scalar, data};
use super::{Flaw, NOT_THE_API, Parsed, flaw, printable, property};
use crate::model::{GuestAddress, Kind};

/// The rest are dropped: kube-proxy may put every Service's address on one interface.
const MAX_PER_INTERFACE: usize = 256;
const MAX_ADDRESSES: usize = 4096;

pub fn addresses(body: &[u8], kind: Kind) -> Parsed<Vec<GuestAddress>> {
    #[derive(Deserialize)]
    struct Agent<T> {
        result: T,
    }
    let interfaces: Folded<Interfaces> = match kind {
        Kind::Vm => match data::<Agent<_>>(body) {
            Ok(agent) => agent.result,
            Err(_) if data::<Agent<Scalar>>(body).is_ok() => {
                return Err(Flaw {
                    what: "is no list of interfaces",
                    fix: Some("allow guest-network-get-interfaces in the guest's agent"),
                });
            }
            Err(_) => return Err(NOT_THE_API),
        },
        Kind::Container => {
            data::<Option<_>>(body)?.ok_or(flaw("is empty: the container is stopped"))?
        }
    };
    Ok(interfaces.0?.0)
}

#[derive(Default)]
struct Interfaces(Vec<GuestAddress>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Interface {
    name: Scalar,
    hardware_address: Scalar,
    ip_addresses: Option<Folded<Ips>>,
    // All that a container has before Proxmox VE 8.4.
    hwaddr: Scalar,
    inet: Scalar,
    inet6: Scalar,
}

impl Fold for Interfaces {
    type Row = Interface;

    fn add(&mut self, _: String, row: Interface) -> Parsed<()> {
        let mac = row.hardware_address.text().or(row.hwaddr.text());
        let mac = mac.and_then(property::mac).filter(|mac| *mac != [0; 6]);
        let name: Arc<str> = printable(row.name.text().unwrap_or_default()).into();
        let ips = match row.ip_addresses {
            Some(ips) => ips.0?.0,
            None => {
                let cidrs = [&row.inet, &row.inet6].into_iter();
                let cidrs = cidrs.filter_map(|cidr| cidr.text()?.split_once('/'));
                let ips = cidrs.filter_map(|(ip, prefix)| address(ip, Some(prefix)));
                ips.collect()
            }
        };
        let found = ips.into_iter();
        self.0.extend(found.map(|(ip, prefix)| GuestAddress {
            interface: name.clone(),
            mac,
            ip,
            prefix,
        }));
        if self.0.len() > MAX_ADDRESSES {
            return Err(flaw("has more than 4096 addresses"));
        }
        Ok(())
    }
}

#[derive(Default)]
struct Ips(Vec<(IpAddr, Option<u8>)>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Ip {
    ip_address: Scalar,
    prefix: Scalar,
}

impl Fold for Ips {
    type Row = Ip;

    fn add(&mut self, _: String, row: Ip) -> Parsed<()> {
        if self.0.len() < MAX_PER_INTERFACE {
            let ip = row.ip_address.text();
            self.0
                .extend(ip.and_then(|ip| address(ip, row.prefix.text())));
        }
        Ok(())
    }
}

fn address(ip: &str, prefix: Option<&str>) -> Option<(IpAddr, Option<u8>)> {
    let ip: IpAddr = ip.parse().ok()?;
    let bits = if ip.is_ipv4() { 32 } else { 128 };
    let prefix = prefix.and_then(|prefix| prefix.parse().ok());
    Some((ip, prefix.filter(|prefix| *prefix <= bits)))
}
