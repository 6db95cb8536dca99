//! A request, with its deadline and the limit on its reply.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Host, Kind, Place, Secret};

/// Well above the 3 s for which Proxmox holds back a 401.
pub const DEADLINE: Duration = Duration::from_secs(7);
pub const MIB: u64 = 1024 * 1024;
/// With the limits on a listing's rows, this keeps us under the unit's `MemoryMax`.
const LARGE: u64 = 16 * MIB;

pub struct Request {
    /// The metrics' `request` label: the Go controller's value, where it has one.
    pub name: &'static str,
    pub path: String,
    /// The host that it is passed on to.
    pub host: Option<Host>,
    /// Makes it a POST.
    pub form: Option<Secret>,
    pub deadline: Duration,
    /// The size at which a reply is refused.
    pub limit: u64,
    /// What to grant after a 403.
    pub privilege: &'static str,
}

pub fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Request {
    pub fn new(name: &'static str, path: impl Into<String>) -> Self {
        Self {
            name,
            path: path.into(),
            host: None,
            form: None,
            deadline: DEADLINE,
            limit: MIB,
            privilege: "Sys.Audit",
        }
    }

    /// For a reply that has a row for each guest or user.
    pub fn large(name: &'static str, path: &str) -> Self {
        Self {
            limit: LARGE,
            ..Self::new(name, path)
        }
    }

    pub fn about(guest: &Place, name: &'static str, what: &str) -> Self {
        let kind = match guest.kind {
            Kind::Vm => "qemu",
            Kind::Container => "lxc",
        };
        let (host, vmid) = (encode(&guest.host), guest.vmid);
        Self {
            host: Some(guest.host.clone()),
            privilege: "VM.Audit",
            ..Self::new(name, format!("/nodes/{host}/{kind}/{vmid}/{what}"))
        }
    }

    pub fn login(username: &str, password: &Secret) -> Self {
        let (username, password) = (encode(username), encode(password.expose()));
        let form = format!("username={username}&password={password}");
        Self {
            form: Some(Secret::new(form)),
            ..Self::new("login", "/access/ticket")
        }
    }

    pub fn addresses(guest: &Place) -> Self {
        let (what, privilege) = match guest.kind {
            Kind::Vm => (
                "agent/network-get-interfaces",
                "VM.GuestAgent.Audit (VM.Monitor before Proxmox VE 9)",
            ),
            Kind::Container => ("interfaces", "VM.Audit"),
        };
        Self {
            // Proxmox itself waits up to 8 s for the agent.
            deadline: Duration::from_secs(10),
            privilege,
            ..Self::about(guest, "getVmInfo", what)
        }
    }
}
