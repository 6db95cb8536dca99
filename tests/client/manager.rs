//! HA's `manager_status`, through the loss of a host.

use proxmox_ccm::model::{ManagerStatus, Proxmox as _};

use super::*;

#[test]
fn a_lost_hosts_record_stands_still_while_its_resource_moves() {
    let pve = start(Proxmox::builder());
    let client = client(&pve);
    let read = || client.manager_status().unwrap();
    assert!(read().hosts.is_empty());

    pve.create(Guest::vm(201, "anchor").on("pve2"));
    pve.ha_manage(201);
    pve.kill("pve2");
    let lost = read();
    assert!(lost.hosts["pve2"].lrm.is_armed() && !lost.hosts["pve3"].lrm.is_armed());

    let states = |status: &ManagerStatus| {
        let resource = &status.resources[&id(201)];
        let host = &status.hosts["pve2"].state;
        format!("{host}, {} on {}", resource.state, resource.host)
    };
    assert_eq!(states(&lost), "unknown, started on pve2");
    pve.advance(Duration::from_secs(60));
    assert_eq!(states(&read()), "fence, fence on pve2");
    pve.advance(Duration::from_secs(60));
    let fenced = read();
    assert_eq!(states(&fenced), "unknown, started on pve1");
    assert_eq!(fenced.hosts["pve2"].lrm, lost.hosts["pve2"].lrm);
    assert_ne!(fenced.timestamp, lost.timestamp);

    assert_eq!(fenced.quorate_host.as_deref(), Some("pve1"));
    pve.cut_off("pve1");
    assert_eq!(read().quorate_host, None);
}
