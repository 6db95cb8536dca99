//! The addresses that a guest reports, and what their interfaces are for.

use std::net::IpAddr;
use std::sync::Arc;

pub type Mac = [u8; 6];

/// One address of one interface, as the guest reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestAddress {
    pub interface: Arc<str>,
    /// A tunnel has none.
    pub mac: Option<Mac>,
    pub ip: IpAddr,
    pub prefix: Option<u8>,
}

/// What an interface is for, from the surest sign of a Node's own address to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InterfaceKind {
    /// It has the MAC of one of the guest's `netN`.
    Nic,
    /// It is named like a bridge, a bond, a VLAN or a passed-through NIC.
    NicByName,
    /// A VPN, or anything else.
    Other,
    /// It is there to hold addresses that move between machines.
    Floating,
    /// Of a CNI, kube-proxy or a container runtime.
    Internal,
}

const NICS: &str = "en eth em wl ib br vmbr bond team vlan nm- lan wan mgmt";
const FLOATING: &str = "dummy vrrp vip";
const INTERNAL: &str = "antrea cali cbr cilium cni docker flannel genev kube- lxc lxdbr incusbr \
                        nerdctl nodelocaldns ovn podman tunl veth virbr vxlan weave wireguard.cali \
                        wg-v6.cali";

/// Whether another machine could reach it.
pub fn is_routable(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

impl GuestAddress {
    pub fn is_routable(&self) -> bool {
        is_routable(self.ip)
    }

    /// `nics` are the MACs in the guest's config.
    pub fn kind(&self, nics: &[Mac]) -> InterfaceKind {
        let name = &*self.interface;
        let starts_with = |list: &str| list.split(' ').any(|start| name.starts_with(start));
        let is_dockers = |id: &str| id.len() == 12 && id.bytes().all(|it| it.is_ascii_hexdigit());
        if self.mac.is_some_and(|mac| nics.contains(&mac)) {
            InterfaceKind::Nic
        } else if starts_with(INTERNAL) || name.strip_prefix("br-").is_some_and(is_dockers) {
            InterfaceKind::Internal
        } else if starts_with(FLOATING) || name.split(':').next() == Some("lo") {
            InterfaceKind::Floating
        } else if starts_with(NICS) {
            InterfaceKind::NicByName
        } else {
            InterfaceKind::Other
        }
    }

    /// Tells interfaces apart. An alias such as `eth0:1` has a name of its own, but the same MAC.
    pub fn link(&self) -> Result<Mac, &str> {
        self.mac.ok_or(&self.interface)
    }
}
