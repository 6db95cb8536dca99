//! `/nodes/<host>/{qemu,lxc}/<vmid>/...`, answered by the host that the path names.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::{Call, Outcome, check_pmxcfs, ha};
use crate::proxmox::guest::Interface;
use crate::proxmox::http::Reply;
use crate::proxmox::{Agent, Guest, Profile, sha256_hex};

type Handler = fn(Call, &Guest) -> Outcome;

pub(super) fn route(call: Call, node: &str, kind: &str, vmid: &str, rest: &[&str]) -> Outcome {
    let audit: &[&str] = &["VM.Audit"];
    let (handler, privileges, parameters): (Handler, _, &[&str]) = match (kind, rest) {
        ("qemu" | "lxc", ["config"]) => (config, audit, &["current"]),
        ("qemu" | "lxc", ["status", "current"]) => (status, audit, &[]),
        ("qemu", ["agent", "network-get-interfaces"]) => (agent, agent_privileges(call), &[]),
        ("lxc", ["interfaces"]) if call.host.profile > Profile::Pve7 => (interfaces, audit, &[]),
        _ => return Err(call.not_implemented()),
    };
    call.require(&format!("/vms/{vmid}"), privileges)?;
    let call = forward(call, node)?;
    call.allow(parameters)?;
    let vmid = call.vmid(vmid)?;

    let here = |guest: &&Guest| guest.host == node && guest.kind() == kind;
    let known = call.replica().guests.get(&vmid).filter(here);
    // A cut-off host's replica is frozen, but it still sees its own guests stop and start.
    let live = call.state.shared.guests.get(&vmid).filter(here);
    match known.map(|known| live.unwrap_or(known)) {
        Some(guest) => handler(call, guest),
        None if rest == ["interfaces"] => Ok(Reply::data(Value::Null)),
        None => {
            let folder = if kind == "lxc" { "lxc" } else { "qemu-server" };
            let file = format!("nodes/{node}/{folder}/{vmid}.conf");
            Err(call.error(500, &format!("Configuration file '{file}' does not exist")))
        }
    }
}

fn agent_privileges(call: Call) -> &'static [&'static str] {
    match call.host.profile {
        Profile::Pve9 => &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"],
        Profile::Pve7 | Profile::Pve8 => &["VM.Monitor"],
    }
}

fn forward<'a>(call: Call<'a>, node: &str) -> Result<Call<'a>, Reply> {
    let Some(host) = call.state.find_host(node) else {
        let cause = format!("failed to get address info for: {node}: Name or service not known");
        return Err(call.error(500, &format!("hostname lookup '{node}' failed - {cause}")));
    };
    if host.id != call.host.id && (host.isolated || call.host.isolated) {
        return Err(Reply::new(595, "No route to host", "").after(2 * call.state.error_delay));
    }
    if !host.alive {
        return Err(Reply::new(595, "No route to host", "").after(call.state.error_delay));
    }
    check_pmxcfs(call.state, host)?;
    Ok(Call { host, ..call })
}

fn config(call: Call, guest: &Guest) -> Outcome {
    let mut config = Map::new();
    if guest.is_stub() {
        config.insert("lock".into(), json!(guest.get("lock")));
    } else {
        config = if guest.container {
            container_config(guest)
        } else {
            vm_config(guest)
        };
        config.extend(guest.options.clone());
        if !matches!(call.parameter("current"), Some("1" | "true" | "yes" | "on")) {
            config.extend(guest.pending.clone());
        }
        config.retain(|_, value| !value.is_null() && value != "");
    }
    if !guest.container
        && call.host.profile > Profile::Pve7
        && let Some(memory) = config.get_mut("memory").filter(|memory| memory.is_number())
    {
        *memory = memory.to_string().into();
    }
    let mut config = Value::from(config);
    config["digest"] = sha256_hex(config.to_string().as_bytes())[..40].into();
    Ok(Reply::data(config))
}

fn vm_config(guest: &Guest) -> Map<String, Value> {
    let uuid = guest.uuid.iter().map(|uuid| format!("uuid={uuid}"));
    let sku = guest
        .sku
        .iter()
        .map(|sku| format!("sku={},base64=1", BASE64_STANDARD.encode(sku)));
    let smbios: Vec<_> = uuid.chain(sku).collect();
    let mut config = Map::new();
    config.insert("name".into(), json!(guest.name));
    config.insert("smbios1".into(), smbios.join(",").into());
    config.insert("ostype".into(), "l26".into());
    if guest.agent != Agent::NotConfigured {
        config.insert("agent".into(), "1,fstrim_cloned_disks=1".into());
    }
    for (nic, mac) in guest.macs.iter().enumerate() {
        config.insert(
            format!("net{nic}"),
            format!("virtio={mac},bridge=vmbr{nic}").into(),
        );
    }
    config
}

fn container_config(guest: &Guest) -> Map<String, Value> {
    let mut config = Map::new();
    config.insert("hostname".into(), json!(guest.name));
    config.insert("arch".into(), "amd64".into());
    for (nic, mac) in guest.macs.iter().enumerate() {
        let net = format!("name=eth{nic},bridge=vmbr{nic},hwaddr={mac},ip=dhcp,type=veth");
        config.insert(format!("net{nic}"), net.into());
    }
    config
}

fn status(call: Call, guest: &Guest) -> Outcome {
    let running = guest.is_running();
    let mut status = json!({
        "vmid": guest.vmid,
        "name": guest.listed_name(),
        "status": if running { "running" } else { "stopped" },
        "cpus": guest.cpus(),
        "maxmem": guest.memory_bytes(),
        "uptime": guest.uptime(call.state.uptime_clock()),
        "ha": match ha::guest_state(call, guest) {
            Some(state) => json!({ "managed": 1, "state": state }),
            None => json!({ "managed": 0 }),
        },
    });
    if !guest.container {
        status["qmpstatus"] = if running { &guest.state } else { "stopped" }.into();
    }
    for key in ["lock", "tags", "template"] {
        if let Some(value) = guest.get(key) {
            status[key] = value.clone();
        }
    }
    Ok(Reply::data(status))
}

fn agent(call: Call, guest: &Guest) -> Outcome {
    let vmid = guest.vmid;
    let late = |message: &str| call.error(500, message).after(call.state.error_delay);
    let result = match guest.agent {
        Agent::NotConfigured => return Err(call.error(500, "No QEMU guest agent configured")),
        _ if !guest.is_running() => {
            return Err(call.error(500, &format!("VM {vmid} is not running")));
        }
        Agent::NotRunning => return Err(late("QEMU guest agent is not running")),
        Agent::TimesOut => {
            let command = "qmp command 'guest-network-get-interfaces'";
            return Err(late(&format!("VM {vmid} {command} failed - got timeout")));
        }
        Agent::Refuses => json!({
            "error": { "class": "CommandNotFound", "desc": "The command has been disabled" },
        }),
        Agent::Running => {
            let seen = seen_inside(guest);
            let rows = seen
                .iter()
                .map(|interface| interface_row(interface, ["ipv4", "ipv6"]));
            rows.collect()
        }
    };
    Ok(Reply::data(json!({ "result": result })))
}

fn interfaces(_: Call, guest: &Guest) -> Outcome {
    if !guest.is_running() {
        return Ok(Reply::data(Value::Null));
    }
    let seen = seen_inside(guest);
    let rows = seen.iter().map(|interface| {
        let mut row = interface_row(interface, ["inet", "inet6"]);
        row["hwaddr"] = json!(interface.mac);
        for cidr in &interface.cidrs {
            row[if cidr.contains(':') { "inet6" } else { "inet" }] = json!(cidr);
        }
        row
    });
    Ok(Reply::data(Value::from_iter(rows)))
}

/// The guest's interfaces, between those of a Kubernetes node that are no address of the Node.
fn seen_inside(guest: &Guest) -> Vec<Interface> {
    let mut own = guest.interfaces.clone();
    for interface in &mut own {
        interface.cidrs.push("fe80::be24:11ff:fe00:1/64".into());
    }
    let before = vec![
        Interface::new("lo", "00:00:00:00:00:00", &["127.0.0.1/8", "::1/128"]),
        Interface::new(
            "cni0",
            "6a:01:5c:77:20:01",
            &["10.244.1.1/24", "fd00:10:244:1::1/64"],
        ),
    ];
    let after = vec![
        Interface::new(
            "kube-ipvs0",
            "6a:01:5c:77:20:02",
            &["10.96.0.1/32", "10.96.0.10/32"],
        ),
        Interface::new("cilium_host", "6a:01:5c:77:20:03", &["10.244.1.87/32"]),
        Interface::new("veth3f9a21c4", "6a:01:5c:77:20:04", &[]),
        Interface::new("tunl0", "", &["10.244.1.0/32"]),
    ];
    [before, own, after].concat()
}

fn interface_row(interface: &Interface, [v4, v6]: [&str; 2]) -> Value {
    let mut row = json!({ "name": interface.name });
    if !interface.mac.is_empty() {
        row["hardware-address"] = json!(interface.mac);
    }
    let addresses = interface.cidrs.iter().map(|cidr| {
        let (family, usual) = if cidr.contains(':') {
            (v6, "64")
        } else {
            (v4, "24")
        };
        let (address, prefix) = cidr.split_once('/').unwrap_or((cidr, usual));
        let prefix = prefix.parse::<u8>().ok();
        json!({ "ip-address": address, "ip-address-type": family, "prefix": prefix })
    });
    if !interface.cidrs.is_empty() {
        row["ip-addresses"] = addresses.collect();
    }
    row
}
