//! Every request that the client can make.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Host, Kind, Place, Secret, VmId};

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
    fn get(name: &'static str, path: impl Into<String>) -> Self {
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

    fn about(guest: &Place, name: &'static str, what: &str) -> Self {
        let kind = match guest.kind {
            Kind::Vm => "qemu",
            Kind::Container => "lxc",
        };
        let (host, vmid) = (encode(&guest.host), guest.vmid);
        Self {
            host: Some(guest.host.clone()),
            privilege: "VM.Audit",
            ..Self::get(name, format!("/nodes/{host}/{kind}/{vmid}/{what}"))
        }
    }

    pub fn login(username: &str, password: &Secret) -> Self {
        let (username, password) = (encode(username), encode(password.expose()));
        let form = format!("username={username}&password={password}");
        Self {
            form: Some(Secret::new(form)),
            ..Self::get("login", "/access/ticket")
        }
    }

    pub fn version() -> Self {
        Self::get("getVersion", "/version")
    }

    pub fn privileges() -> Self {
        Self::get("getPermissions", "/access/permissions")
    }

    pub fn users() -> Self {
        Self {
            limit: LARGE,
            ..Self::get("getUsers", "/access/users?full=1")
        }
    }

    pub fn listing() -> Self {
        Self {
            limit: LARGE,
            privilege: "VM.Audit",
            ..Self::get("getClusterResources", "/cluster/resources")
        }
    }

    pub fn quorum() -> Self {
        Self {
            // It has a row for every HA guest, so it grows as the listing does.
            limit: LARGE,
            ..Self::get("getQuorum", "/cluster/ha/status/current")
        }
    }

    pub fn options() -> Self {
        Self::get("getClusterOptions", "/cluster/options")
    }

    pub fn host_addresses() -> Self {
        Self::get("getClusterStatus", "/cluster/status")
    }

    pub fn tasks() -> Self {
        Self::get("getClusterTasks", "/cluster/tasks")
    }

    pub fn manager_status() -> Self {
        Self {
            limit: 32 * MIB,
            ..Self::get("getHAManagerStatus", "/cluster/ha/status/manager_status")
        }
    }

    pub fn next_id(vmid: VmId) -> Self {
        Self::get("getVmInfo", format!("/cluster/nextid?vmid={vmid}"))
    }

    pub fn ha_rules() -> Self {
        Self::get("getHARules", "/cluster/ha/rules")
    }

    pub fn ha_groups() -> Self {
        Self::get("getHAGroups", "/cluster/ha/groups")
    }

    pub fn config(guest: &Place) -> Self {
        Self::about(guest, "getVMConfig", "config?current=1")
    }

    pub fn status(guest: &Place) -> Self {
        Self::about(guest, "getVmState", "status/current")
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
