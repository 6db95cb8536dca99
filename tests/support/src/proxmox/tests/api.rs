//! The traps in what Proxmox answers.

use super::*;

const NEXT_ID: &str = "/cluster/nextid?vmid=101";
const AGENT: &str = "/nodes/pve2/qemu/101/agent/network-get-interfaces";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_hidden_guest_leaves_the_listing_but_keeps_its_vmid() {
    let (pve, client) = lab(quick());
    let row = json!({
        "id": "qemu/101", "type": "qemu", "vmid": 101, "node": "pve2", "status": "running",
        "name": "worker-1", "template": 0, "maxcpu": 2, "maxmem": 2_u64 << 30, "uptime": 5120,
    });
    assert_eq!(client.data(LISTING), json!([row]));
    pve.hide(101);
    assert_eq!(client.data(LISTING), json!([]));
    assert_eq!(client.status(CONFIG), 403);
    assert_eq!(
        client.get(NEXT_ID).1["errors"],
        json!({ "vmid": "VM 101 already exists" })
    );
    pve.destroy(101);
    assert_eq!(
        (client.data(NEXT_ID), client.status(CONFIG)),
        (json!("101"), 500)
    );
}

#[test]
fn a_pool_token_gets_403_for_a_destroyed_guest() {
    let (pve, client) = lab(quick());
    pve.edit(101, |vm| vm.pool("kube"));
    pve.create(Guest::vm(102, "mail"));
    pve.scope_to_pool("kube");
    assert_eq!(
        client.columns(LISTING, &["vmid", "pool"]),
        json!([[101, "kube"]])
    );
    let rights = json!({
        "/pool/kube": { "Pool.Audit": 1, "VM.Audit": 1 },
        "/vms/101": { "Pool.Audit": 0, "VM.Audit": 0 },
    });
    assert_eq!(client.data("/access/permissions"), rights);
    pve.destroy(101);
    assert_eq!(client.status(CONFIG), 403);
}

#[test]
fn a_token_has_only_the_rights_that_its_user_has_too() {
    let (pve, client) = lab(quick());
    pve.grant_user("/", &["VM.Audit", "VM.Allocate"]);
    assert_eq!(
        client.data("/access/permissions?path=/"),
        json!({ "/": { "VM.Audit": 1 } })
    );
    assert_eq!(client.status("/cluster/status"), 403);
    pve.revoke_token(TOKEN_ID);
    assert_eq!(client.try_get(LISTING).unwrap(), (401, String::new()));
    pve.restore_rights();
    assert_eq!(client.status("/cluster/status"), 200);
}

#[test]
fn a_ticket_lasts_two_hours_and_can_renew_itself() {
    let (pve, mut client) = lab(quick());
    let (agent, url) = (
        client.agent.clone(),
        format!("{}/access/ticket", client.url),
    );
    let log_in = |password: &str| {
        let form = [("username", USER), ("password", password)];
        let body = agent
            .post(&url)
            .send_form(form)
            .unwrap()
            .body_mut()
            .read_to_string();
        let body: Value = serde_json::from_str(&body.unwrap()).unwrap();
        body["data"]["ticket"].as_str().map(String::from)
    };
    assert_eq!(log_in("wrong"), None);
    let first = log_in(PASSWORD).unwrap();
    pve.advance(seconds(7199));
    let second = log_in(&first).unwrap();
    pve.advance(seconds(1));
    for (ticket, status) in [(first, 401), (second, 200)] {
        client.credential = ("Cookie", format!("PVEAuthCookie={ticket}"));
        assert_eq!(client.status(CONFIG), status);
    }
}

#[test]
fn lagging_statistics_show_a_predecessor_and_leave_a_new_guest_nameless() {
    let (pve, client) = lab(quick());
    let listed = || client.columns(LISTING, &["vmid", "name", "status"]);
    pve.set_statistics(Statistics::Lagging);
    pve.replace(Guest::vm(101, "successor").stopped());
    pve.create(Guest::container(102, ""));
    pve.advance(seconds(13));
    assert_eq!(
        listed(),
        json!([[101, "worker-1", "running"], [102, null, "unknown"]])
    );
    pve.advance(seconds(1));
    assert_eq!(
        listed(),
        json!([[101, "successor", "stopped"], [102, "CT102", "running"]])
    );
}

#[test]
fn a_cut_off_host_calls_a_living_guests_vmid_free() {
    let (pve, client) = lab(quick());
    pve.cut_off("pve1");
    pve.create(Guest::vm(102, "worker-2").on("pve3"));
    assert_eq!(client.columns(LISTING, &["vmid"]), json!([[101]]));
    assert_eq!(client.data("/cluster/nextid?vmid=102"), "102");
    assert_eq!(client.data("/cluster/status")[0]["quorate"], 0);
    assert_eq!(client.status(CONFIG), 200);
    assert_eq!(Client::of(&pve, "pve2").quorum(), 1);
    pve.rejoin("pve1");
    assert_eq!(client.status("/cluster/nextid?vmid=102"), 400);
}

#[test]
fn only_the_ha_flag_tells_a_lost_member_from_a_standalone_host() {
    let (pve, member) = lab(quick());
    pve.cut_off_looking_standalone("pve1");
    let alone = quick().standalone("pve1").start();
    let standalone = Client::of(&alone, "pve1");
    assert_eq!(
        member.data("/cluster/status"),
        standalone.data("/cluster/status")
    );
    assert_eq!((member.quorum(), standalone.quorum()), (json!(0), json!(1)));
    assert_eq!(
        member.columns("/cluster/resources?type=node", &["node"]),
        json!([["pve1"]])
    );
}

#[test]
fn a_pmxcfs_restart_loses_the_guests_once() {
    let (pve, client) = lab(quick());
    let seen = || (client.columns(LISTING, &["vmid"]), client.status(NEXT_ID));
    pve.set_pmxcfs("pve1", Pmxcfs::Down);
    assert_eq!(client.try_get("/version").unwrap(), (500, String::new()));
    pve.set_pmxcfs("pve1", Pmxcfs::Restarted);
    assert_eq!([seen(), seen()], [(json!([]), 200), (json!([[101]]), 400)]);
    let statuses = || client.columns("/cluster/resources?type=vm", &["status"]);
    assert_eq!(statuses(), json!([["unknown"]]));
    pve.advance(seconds(10));
    assert_eq!(statuses(), json!([["running"]]));
}

#[test]
fn a_dead_hosts_guests_read_running_until_they_expire_or_ha_moves_them() {
    let (pve, client) = lab(quick());
    pve.create(Guest::vm(102, "worker-2").on("pve2"));
    pve.ha_manage(102);
    pve.kill("pve2");
    let after = |time| {
        pve.advance(seconds(time));
        client.columns(LISTING, &["node", "status", "hastate"])
    };
    assert_eq!(
        after(60),
        json!([["pve2", "running", "fence"], ["pve2", "running", null]])
    );
    assert_eq!(after(55)[0], json!(["pve1", "stopped", "stopped"]));
    assert_eq!(
        after(185),
        json!([["pve1", "running", "started"], ["pve2", "unknown", null]])
    );
    let hosts = client.columns("/cluster/resources?type=node", &["status"]);
    assert_eq!(hosts, json!([["offline"], ["online"], ["online"]]));
    assert_eq!(client.status(CONFIG), 595);
    assert!(Client::of(&pve, "pve2").try_get(CONFIG).is_err());
    pve.revive("pve2");
    assert_eq!(Client::of(&pve, "pve2").status(CONFIG), 200);
}

#[test]
fn a_migration_between_two_requests_reads_like_a_deletion() {
    let (pve, client) = lab(quick());
    pve.before("/config", |pve| pve.migrate(101, "pve3"));
    assert_eq!(client.columns(LISTING, &["node"]), json!([["pve2"]]));
    let message = "Configuration file 'nodes/pve2/qemu-server/101.conf' does not exist\n";
    assert_eq!(
        client.get(CONFIG),
        (500, json!({ "data": null, "message": message }))
    );
    assert_eq!(client.status("/nodes/pve3/qemu/101/config"), 200);
}

#[test]
fn a_restore_keeps_the_uuid_a_clone_does_not_and_a_stub_has_none() {
    let (pve, client) = lab(quick());
    let original = pve.guest(101);
    assert_eq!(original.uuid, Guest::vm(101, "worker-1").uuid);
    assert_eq!(pve.restore_copy(101, 102).uuid, original.uuid);
    assert_ne!(pve.clone_guest(101, 103, "worker-1").uuid, original.uuid);
    assert_ne!(original.clone().rebuilt().uuid, original.uuid);
    pve.lock(101, "create");
    let stub = client.data(CONFIG);
    assert_eq!(stub, json!({ "lock": "create", "digest": stub["digest"] }));
}

#[test]
fn a_paused_vm_is_running_and_a_hibernated_one_is_stopped() {
    let (pve, client) = lab(quick());
    let live = || {
        let status = client.data("/nodes/pve2/qemu/101/status/current");
        json!([status["status"], status["qmpstatus"], status["lock"]])
    };
    pve.pause(101);
    assert_eq!(live(), json!(["running", "paused", null]));
    pve.hibernate(101);
    assert_eq!(live(), json!(["stopped", "stopped", "suspended"]));
    pve.start(101);
    assert_eq!(live(), json!(["running", "running", null]));
}

#[test]
fn a_config_follows_its_own_hosts_version_and_hides_pending_values_only_on_request() {
    for (profile, memory) in [(Profile::Pve7, json!(2048)), (Profile::Pve8, json!("2048"))] {
        let (pve, client) = lab(quick().host_profile("pve2", profile));
        pve.edit(101, |vm| {
            vm.sku("c4.m8").without("cores").pending("cores", 8)
        });
        let (vm, config) = (pve.guest(101), client.data(CONFIG));
        let expected = json!({
            "name": "worker-1", "memory": memory, "ostype": "l26", "digest": config["digest"],
            "smbios1": format!("uuid={},sku=YzQubTg=,base64=1", vm.system_uuid()),
            "net0": format!("virtio={},bridge=vmbr0", vm.macs[0]),
        });
        assert_eq!(config, expected);
        assert_eq!(client.data("/nodes/pve2/qemu/101/config")["cores"], 8);
    }
}

#[test]
fn the_agent_needs_its_own_right_and_fails_in_several_ways() {
    let (pve, client) = lab(quick());
    assert_eq!(client.status(AGENT), 403);
    pve.allow_guest_agent();
    assert_eq!(
        client.get(AGENT).1["message"],
        "No QEMU guest agent configured\n"
    );
    pve.edit(101, |vm| vm.addresses(&["192.0.2.101/24"]));
    let interfaces = client.data(AGENT)["result"].take();
    assert_eq!(interfaces[1]["name"], "cni0");
    assert_eq!(
        interfaces[2]["hardware-address"],
        pve.guest(101).macs[0].to_lowercase()
    );
    let address = json!({ "ip-address": "192.0.2.101", "ip-address-type": "ipv4", "prefix": 24 });
    assert_eq!(interfaces[2]["ip-addresses"][0], address);
    pve.edit(101, |vm| vm.agent(Agent::Refuses));
    assert_eq!(
        client.data(AGENT)["result"]["error"]["class"],
        "CommandNotFound"
    );
    pve.stop(101);
    assert_eq!(client.get(AGENT).1["message"], "VM 101 is not running\n");
}

#[test]
fn a_stopped_container_has_null_for_interfaces() {
    let (pve, client) = lab(quick());
    pve.create(Guest::container(200, "edge").addresses(&["192.0.2.200/24"]));
    let path = "/nodes/pve1/lxc/200/interfaces";
    assert_eq!(client.data(path)[2]["inet"], "192.0.2.200/24");
    assert_eq!(client.status("/nodes/pve1/qemu/200/config"), 500);
    pve.stop(200);
    assert_eq!(client.data(path), Value::Null);
}

#[test]
fn ha_groups_become_rules_on_version_9_and_unused_ones_vanish() {
    let placed = |profile| {
        let (pve, client) = lab(quick().profile(profile));
        pve.ha_group("rack-a", "pve1:2,pve2", &[101]);
        pve.ha_group("rack-b", "pve3", &[]);
        (pve, client)
    };
    let (_pve, old) = placed(Profile::Pve8);
    assert_eq!(
        old.columns("/cluster/ha/groups", &["group"]),
        json!([["rack-a"], ["rack-b"]])
    );
    assert_eq!(old.status("/cluster/ha/rules"), 501);
    let (_pve, new) = placed(Profile::Pve9);
    let rules = new.columns(
        "/cluster/ha/rules?type=node-affinity",
        &["rule", "resources"],
    );
    assert_eq!(rules, json!([["ha-group-rack-a", "vm:101"]]));
    assert_eq!(new.status("/cluster/ha/groups"), 500);
}

#[test]
fn unknown_parameters_and_paths_are_refused() {
    let (_pve, client) = lab(quick());
    let paths = [
        "/version?x=1",
        "/cluster/resources?type=lxc",
        "/cluster/nextid?vmid=9",
        "/x",
    ];
    assert_eq!(paths.map(|path| client.status(path)), [400, 400, 400, 501]);
}

#[test]
fn five_thousand_guests_are_all_listed_in_no_particular_order() {
    let (pve, client) = lab(quick());
    for vmid in 102..5101 {
        pve.create(Guest::vm(vmid, &format!("worker-{vmid}")));
    }
    let rows = client.data(LISTING);
    let rows = rows.as_array().unwrap().iter();
    let mut vmids: Vec<_> = rows.map(|row| row["vmid"].as_u64().unwrap()).collect();
    assert!(!vmids.is_sorted());
    vmids.sort_unstable();
    assert_eq!(vmids, Vec::from_iter(101..5101));
}
