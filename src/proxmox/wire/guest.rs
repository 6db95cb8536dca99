//! A guest's config and live status.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::json::{Entries, Scalar, amount, folded};
use super::{NOT_THE_API, Parsed, flaw, printable, property};
use crate::model::{GuestConfig, Kind, LiveStatus, VmId};

const MAX_NICS: u8 = 32;
const DEFAULT_MEMORY_MIB: u64 = 512;

struct GuestKeys(Entries<Scalar>);

impl GuestKeys {
    fn get(&self, key: &str) -> &Scalar {
        self.0.get(key).unwrap_or(&Scalar::Absent)
    }

    /// Zero means the same as absent.
    fn count(&self, key: &str) -> Parsed<Option<u32>> {
        let count = self.get(key).strictly(|text| amount(text)?.try_into().ok());
        Ok(count?.filter(|count| *count > 0))
    }

    /// `net0`, `net1` and so on.
    fn numbered(&self, prefix: &str) -> impl Iterator<Item = &str> {
        (0..MAX_NICS).filter_map(move |index| self.get(&format!("{prefix}{index}")).text())
    }

    fn addresses(&self, prefix: &str, keys: [&str; 2]) -> Box<[IpAddr]> {
        let values = self.numbered(prefix);
        let values = values.flat_map(|text| keys.map(|key| property::get(text, key)));
        let addresses = values.filter_map(|value| value?.split('/').next()?.parse().ok());
        addresses.collect()
    }

    fn vm_cpus(&self) -> Parsed<u32> {
        let cores = self.count("cores")?.unwrap_or(1);
        let plugged = cores.saturating_mul(self.count("sockets")?.unwrap_or(1));
        Ok(self.count("vcpus")?.unwrap_or(plugged))
    }
}

pub fn config(body: &[u8], kind: Kind) -> Parsed<GuestConfig> {
    let options = GuestKeys(folded(body)?);
    // The one key that is always there: without it, `{}` would pass for a guest with no UUID.
    options.get("digest").text().ok_or(NOT_THE_API)?;

    let memory = |text| amount(property::get_default(text, "current")?);
    // The key is the NIC's model, of which there are ever more, or `macaddr` or `hwaddr`.
    let mac = |nic| property::items(nic).find_map(|(_, value)| property::mac(value));
    let memory_mib = options.get("memory").strictly(memory)?;
    let common = GuestConfig {
        template: options.get("template").flag()?,
        onboot: options.get("onboot").flag().unwrap_or(false),
        lock: options.get("lock").word()?,
        memory_mib: memory_mib.unwrap_or(DEFAULT_MEMORY_MIB),
        macs: options.numbered("net").filter_map(mac).collect(),
        ..GuestConfig::default()
    };
    Ok(match kind {
        Kind::Vm => {
            let smbios = options.get("smbios1").strictly(Some)?.unwrap_or_default();
            let agent = options.get("agent").text().unwrap_or_default();
            let agent = property::get_default(agent, "enabled").and_then(property::boolean);
            GuestConfig {
                name: options.get("name").word()?,
                uuid: property::get(smbios, "uuid").and_then(|uuid| uuid.parse().ok()),
                sku: sku(smbios),
                cpus: Some(options.vm_cpus()?),
                agent: agent.unwrap_or(false),
                static_addresses: options.addresses("ipconfig", ["ip", "ip6"]),
                gateways: options.addresses("ipconfig", ["gw", "gw6"]),
                ..common
            }
        }
        Kind::Container => GuestConfig {
            name: options.get("hostname").word()?,
            cpus: options.count("cores")?.or(options.count("cpulimit")?),
            agent: true,
            static_addresses: options.addresses("net", ["ip", "ip6"]),
            gateways: options.addresses("net", ["gw", "gw6"]),
            ..common
        },
    })
}

fn sku(smbios: &str) -> Option<Box<str>> {
    let value = property::get(smbios, "sku")?;
    let sku = if property::get(smbios, "base64").and_then(property::boolean) == Some(true) {
        let bytes = STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?;
        printable(&String::from_utf8_lossy(&bytes))
    } else {
        printable(value)
    };
    (!sku.is_empty()).then(|| sku.into())
}

pub fn status(body: &[u8], vmid: VmId) -> Parsed<LiveStatus> {
    let status = GuestKeys(folded(body)?);
    let echo = status.get("vmid").strictly(|text| text.parse().ok())?;
    if echo.is_some_and(|echo: VmId| echo != vmid) {
        return Err(flaw("is about another guest"));
    }
    Ok(LiveStatus {
        running: match status.get("status").text() {
            Some("running") => true,
            Some("stopped") => false,
            _ => return Err(flaw("says neither `running` nor `stopped`")),
        },
        lock: status.get("lock").word()?,
    })
}
