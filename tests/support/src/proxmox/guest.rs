//! The chainable fixture of a VM or a container.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{colon_pairs, sha256_hex, strings};

/// A guest. By default it runs on the first host, with 2 cores, 2 GiB, one NIC and no agent.
///
/// Its UUID and MAC follow from its VMID and name, so the same fixture is the same machine in
/// every test and every cluster. [`Guest::rebuilt`] gives another machine of that VMID and name.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    pub vmid: u32,
    pub name: String,
    /// Empty, for "the first host", until the guest is created.
    pub host: String,
    pub uuid: Option<String>,
    /// Of `net0`, `net1` and so on.
    pub macs: Vec<String>,
    pub(super) container: bool,
    pub(super) state: String,
    /// When its process began, on the clock of uptimes.
    pub(super) started_at: Option<u64>,
    pub(super) sku: Option<String>,
    pub(super) pool: Option<String>,
    pub(super) agent: Agent,
    pub(super) interfaces: Vec<Interface>,
    /// Laid over the config that the fields give. A `null` removes its key.
    pub(super) options: BTreeMap<String, Value>,
    pub(super) pending: BTreeMap<String, Value>,
}

/// How a VM's guest agent answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    NotConfigured,
    Running,
    NotRunning,
    TimesOut,
    /// A 200 that carries an error object.
    Refuses,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Interface {
    pub name: String,
    pub mac: String,
    pub cidrs: Vec<String>,
}

impl Guest {
    /// A VM. With an empty name it has none, and is listed as `VM 101`.
    pub fn vm(vmid: u32, name: &str) -> Self {
        let blank = Self {
            vmid,
            name: name.into(),
            host: String::new(),
            uuid: None,
            macs: vec![String::new()],
            container: false,
            state: "running".into(),
            started_at: None,
            sku: None,
            pool: None,
            agent: Agent::NotConfigured,
            interfaces: Vec::new(),
            options: BTreeMap::new(),
            pending: BTreeMap::new(),
        };
        blank.with_identity("").cores(2).memory(2048)
    }

    pub fn container(vmid: u32, name: &str) -> Self {
        Self {
            container: true,
            ..Self::vm(vmid, name).no_uuid()
        }
    }

    /// What a kubelet in this guest reports as its `systemUUID`.
    pub fn system_uuid(&self) -> String {
        let uuid = self.uuid.as_deref().map(str::to_lowercase);
        uuid.unwrap_or_else(|| panic!("guest {} has no UUID", self.vmid))
    }

    pub fn on(mut self, host: &str) -> Self {
        self.host = host.into();
        self
    }

    /// Changes the name and keeps the UUID.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    pub fn uuid(mut self, uuid: &str) -> Self {
        self.uuid = Some(uuid.into());
        self
    }

    pub fn no_uuid(mut self) -> Self {
        self.uuid = None;
        self
    }

    /// The same guest with a new UUID and new MACs.
    pub fn rebuilt(self) -> Self {
        let salt = self.macs.concat();
        self.with_identity(&salt)
    }

    pub fn cores(self, cores: u32) -> Self {
        self.option("cores", cores)
    }

    pub fn sockets(self, sockets: u32) -> Self {
        self.option("sockets", sockets)
    }

    /// In MiB, and sent in the form of the host's version.
    pub fn memory(self, mib: u64) -> Self {
        self.option("memory", mib)
    }

    /// The SMBIOS SKU, which is sent in base64.
    pub fn sku(mut self, sku: &str) -> Self {
        self.sku = Some(sku.into());
        self
    }

    /// As Proxmox stores them: `"k8s;gpu"`. An empty string removes them.
    pub fn tags(self, tags: &str) -> Self {
        self.option("tags", (!tags.is_empty()).then_some(tags))
    }

    pub fn pool(mut self, pool: &str) -> Self {
        self.pool = Some(pool.into());
        self
    }

    pub fn onboot(self) -> Self {
        self.option("onboot", 1)
    }

    pub fn template(self) -> Self {
        self.option("template", 1).stopped()
    }

    /// With `create`, `clone` or `destroyed` the guest is a stub, whose config is the lock alone.
    pub fn lock(self, lock: &str) -> Self {
        self.option("lock", lock)
    }

    pub fn stopped(self) -> Self {
        self.state("stopped")
    }

    /// `stopped`, or any of QEMU's run states, such as `paused` or `io-error`.
    pub fn state(mut self, state: &str) -> Self {
        self.state = state.into();
        self
    }

    /// Adds the next `netN`.
    pub fn nic(mut self, mac: &str) -> Self {
        self.macs.push(mac.into());
        self
    }

    /// Cloud-init's intent for one NIC: `"ip=192.0.2.5/24,gw=192.0.2.1"`.
    pub fn ipconfig(self, nic: usize, value: &str) -> Self {
        self.option(&format!("ipconfig{nic}"), value)
    }

    /// What the guest reports for `eth0`, its first NIC, among loopback and CNI interfaces.
    pub fn addresses(self, cidrs: &[&str]) -> Self {
        let mac = self.macs[0].clone();
        self.interface("eth0", &mac, cidrs)
    }

    /// Adds or replaces an interface that the guest reports, and starts the agent.
    pub fn interface(mut self, name: &str, mac: &str, cidrs: &[&str]) -> Self {
        self.interfaces.retain(|interface| interface.name != name);
        self.interfaces.push(Interface::new(name, mac, cidrs));
        self.agent(Agent::Running)
    }

    pub fn agent(mut self, agent: Agent) -> Self {
        self.agent = agent;
        self
    }

    /// Sets any config key: `.option("memory", "current=4096")`, `.option("vcpus", 3)`.
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Leaves a key out of the config, so that its default applies.
    pub fn without(self, key: &str) -> Self {
        self.option(key, Value::Null)
    }

    /// A change that shows only without `current=1`, until the guest is next started.
    pub fn pending(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.pending.insert(key.into(), value.into());
        self
    }

    fn with_identity(mut self, salt: &str) -> Self {
        let seed = format!("{}/{}/{salt}", self.vmid, self.name);
        let hex = sha256_hex(seed.as_bytes());
        let (a, b, c, d, e) = (
            &hex[..8],
            &hex[8..12],
            &hex[12..15],
            &hex[15..18],
            &hex[18..30],
        );
        self.uuid = (!self.container).then(|| format!("{a}-{b}-4{c}-8{d}-{e}"));
        for (nic, mac) in self.macs.iter_mut().enumerate() {
            let tail = sha256_hex(format!("{seed}/{nic}").as_bytes());
            let fresh = colon_pairs(&format!("bc2411{}", &tail[..6]));
            let on_nic = |interface: &&mut Interface| interface.mac.eq_ignore_ascii_case(mac);
            for interface in self.interfaces.iter_mut().filter(on_nic) {
                interface.mac = fresh.to_lowercase();
            }
            *mac = fresh;
        }
        self
    }

    pub(super) fn cloned_as(self, vmid: u32, name: &str) -> Self {
        let copy = Self { vmid, ..self }.name(name).without("template");
        copy.with_identity("")
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.options.get(key).filter(|value| !value.is_null())
    }

    /// An option that is a number, a number in a string, or `current=N`.
    pub(super) fn number(&self, key: &str) -> Option<f64> {
        match self.get(key)? {
            Value::String(text) => text.trim_start_matches("current=").parse().ok(),
            other => other.as_f64(),
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        if self.container { "lxc" } else { "qemu" }
    }

    pub(super) fn is_stub(&self) -> bool {
        let lock = self.get("lock").and_then(Value::as_str);
        matches!(lock, Some("create" | "clone" | "destroyed"))
    }

    pub(super) fn is_running(&self) -> bool {
        self.state != "stopped" && !self.is_stub()
    }

    pub(super) fn listed_name(&self) -> String {
        match (self.name.is_empty() || self.is_stub(), self.container) {
            (false, _) => self.name.clone(),
            (true, false) => format!("VM {}", self.vmid),
            (true, true) => format!("CT{}", self.vmid),
        }
    }

    pub(super) fn cpus(&self) -> Value {
        const HOST_CPUS: f64 = 32.0;
        let set = |key| self.number(key).filter(|count| *count > 0.0);
        let cpus = if self.container {
            set("cores").or(set("cpulimit")).unwrap_or(HOST_CPUS)
        } else {
            let product = set("cores").unwrap_or(1.0) * set("sockets").unwrap_or(1.0);
            set("vcpus").unwrap_or(product.min(HOST_CPUS))
        };
        if cpus.fract() == 0.0 {
            (cpus as u64).into()
        } else {
            cpus.into()
        }
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        (self.number("memory").unwrap_or(512.0) as u64) << 20
    }

    pub(super) fn uptime(&self, clock: u64) -> u64 {
        self.started_at.map_or(0, |start| (clock - start).max(1))
    }
}

impl Interface {
    pub fn new(name: &str, mac: &str, cidrs: &[&str]) -> Self {
        Self {
            name: name.into(),
            mac: mac.to_lowercase(),
            cidrs: strings(cidrs),
        }
    }
}
