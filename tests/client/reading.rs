//! What the client makes of replies, good and bad.

use std::sync::Mutex;

use proxmox_ccm::model::{GuestConfig, HostState, LiveStatus, Proxmox as _, QuorumFlag, Row};
use serde_json::json;
use support::proxmox::{Agent, Fault, Profile};

use super::*;

const PROFILES: [Profile; 3] = [Profile::Pve7, Profile::Pve8, Profile::Pve9];

fn every_kind_of_cluster() -> impl Iterator<Item = Proxmox> {
    let versions = PROFILES.map(|profile| Proxmox::builder().profile(profile));
    versions
        .into_iter()
        .chain([Proxmox::builder().standalone("pve1")])
        .map(start)
}

#[test]
fn a_guest_reads_the_same_on_every_version_for_one_request_a_call() {
    for pve in every_kind_of_cluster() {
        pve.edit(101, |vm| {
            let vm = vm.sockets(2).sku("c4.m8").tags("k8s;GPU").lock("backup");
            let mac = "virtio=BC:24:11:00:00:01,bridge=vmbr0";
            let vm = vm
                .option("net0", mac)
                .ipconfig(0, "ip=192.0.2.5/24,gw=192.0.2.1");
            vm.onboot().agent(Agent::Running).pending("cores", 8)
        });
        let (client, place) = (client(&pve), vm("pve1", 101));
        let row = Row {
            place: place.clone(),
            lock: Some("backup".into()),
            tags: ["gpu".into(), "k8s".into()].into(),
            name: Some("worker-1".into()),
            running: true,
            cpus: 4,
            memory_bytes: 2 << 30,
            ha_managed: false,
            ha_migrating: false,
            uptime: 0,
        };
        let config = GuestConfig {
            name: row.name.clone(),
            uuid: pve.uuid(101).parse().ok(),
            sku: Some("c4.m8".into()),
            template: false,
            lock: row.lock.clone(),
            cpus: Some(4),
            memory_mib: 2048,
            agent: true,
            macs: [[0xbc, 0x24, 0x11, 0, 0, 1]].into(),
            static_addresses: ["192.0.2.5".parse().unwrap()].into(),
            gateways: ["192.0.2.1".parse().unwrap()].into(),
            onboot: true,
        };
        for _plain_then_loose in 0..2 {
            let mut listing = client.listing(false).unwrap();
            assert!(std::mem::take(&mut listing.guests[0].uptime) >= 5120);
            assert_eq!(listing.guests, std::slice::from_ref(&row));
            assert_eq!(listing.membership.online(), pve.hosts().len());
            assert_eq!(client.config(&place).as_ref(), Ok(&config));
            let status = LiveStatus {
                running: true,
                lock: row.lock.clone(),
            };
            assert_eq!(client.status(&place), Ok(status));
            assert_eq!(
                asked(&pve),
                [
                    "/cluster/resources",
                    "/nodes/pve1/qemu/101/config?current=1",
                    "/nodes/pve1/qemu/101/status/current"
                ]
            );
            pve.inject(Fault::loose_json());
        }
    }
}

#[test]
fn quorum_listing_and_proof_share_one_connection_that_is_never_replaced() {
    for pve in every_kind_of_cluster() {
        let client = client(&pve);
        let (listing, mut connection) = client.connect().unwrap();
        assert_eq!(
            listing.membership.flag,
            QuorumFlag::Reported {
                by: "pve1".into(),
                quorate: true
            }
        );
        assert_eq!(kind(connection.config(&vm("pve1", 101))), None);
        assert_eq!(connection.is_free(id(102)), Ok(true));
        assert_eq!(connection.is_free(id(101)), Ok(false));
        assert_eq!(
            kind(connection.is_free(id(102))),
            Some(FailureKind::Unreachable)
        );

        let used: Vec<_> = pve.log().requests().iter().map(|r| r.connection).collect();
        assert_eq!(used, [used[0]; 5]);
    }
}

#[test]
fn without_sys_audit_quorum_is_unreadable_and_the_proof_still_works() {
    for pve in every_kind_of_cluster() {
        pve.only_vm_audit();
        let client = client(&pve);
        let (listing, mut connection) = client.connect().unwrap();
        assert_eq!(
            (&listing.membership.flag, listing.has_quorum()),
            (&QuorumFlag::Unreadable, true)
        );
        assert_eq!(connection.is_free(id(102)), Ok(true));
    }
}

#[test]
fn a_proxy_that_closes_every_connection_cannot_give_a_listing_with_quorum() {
    let pve = start(Proxmox::builder());
    let body = json!({"data": [{"type": "quorum", "node": "pve1", "quorate": 1}]});
    let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}");
    pve.inject(Fault::raw(reply).on("/ha/status"));
    assert!(words(client(&pve).listing(true)).contains("turn on its keep-alive"));
    assert_eq!(pve.log().count("/cluster/resources"), 0);
}

#[test]
fn no_bad_reply_passes_for_an_answer() {
    let pve = start(Proxmox::builder());
    pve.edit(101, |vm| vm.addresses(&["192.0.2.5/24"]));
    pve.allow_guest_agent();
    let elsewhere = pve.endpoint("pve2").url();
    let redirect = format!("HTTP/1.1 302 Found\r\nLocation: {elsewhere}/version\r\n\r\n");
    for (fault, expected) in [
        (Fault::login_page(), FailureKind::BadReply),
        (Fault::json(json!({"data": null})), FailureKind::BadReply),
        (Fault::json(json!({"data": {}})), FailureKind::BadReply),
        (
            Fault::status(400, "VM 101 not found"),
            FailureKind::BadReply,
        ),
        (Fault::status(500, "does not exist"), FailureKind::BadReply),
        (Fault::raw("SSH-2.0-OpenSSH\r\n"), FailureKind::BadReply),
        (Fault::raw(redirect), FailureKind::BadReply),
        (Fault::body(401, ""), FailureKind::Rejected),
        (Fault::body(596, ""), FailureKind::Unreachable),
        (Fault::cut_short(), FailureKind::Unreachable),
        (Fault::disconnect(), FailureKind::Unreachable),
    ] {
        let (client, place) = (client(&pve), vm("pve1", 101));
        let (_, mut connection) = client.connect().unwrap();
        client.ha_groups().unwrap();
        pve.inject(fault);
        let kinds = [
            kind(connection.is_free(id(102))),
            kind(client.listing(false)),
            kind(client.listing(true)),
            kind(client.config(&place)),
            kind(client.status(&place)),
            kind(client.addresses(&place)),
            kind(client.ha_groups()),
        ];
        assert_eq!(kinds, [Some(expected); 7]);
        pve.heal();
    }
    assert_eq!(pve.endpoint("pve2").log().count(""), 0);
}

#[test]
fn an_oversized_reply_is_refused() {
    let pve = start(Proxmox::builder());
    pve.inject(Fault::huge(16 << 20));
    assert_eq!(
        [
            words(client(&pve).listing(false)),
            words(client(&pve).status(&vm("pve1", 101)))
        ],
        [
            "the reply to /cluster/resources exceeds the limit of 16 MiB",
            "the reply to /nodes/pve1/qemu/101/status/current exceeds the limit of 1 MiB"
        ]
    );
}

#[test]
fn proxmox_is_quoted_on_every_version() {
    for pve in every_kind_of_cluster() {
        assert_eq!(
            words(client(&pve).config(&vm("pve1", 102))),
            "/nodes/pve1/qemu/102/config?current=1 gave 500 Configuration file \
             'nodes/pve1/qemu-server/102.conf' does not exist"
        );
    }
}

#[test]
fn a_host_name_stays_one_segment_of_the_path() {
    let pve = start(Proxmox::builder());
    assert!(client(&pve).status(&vm("../a?b", 101)).is_err());
    assert_eq!(asked(&pve), ["/nodes/..%2Fa%3Fb/qemu/101/status/current"]);
}

#[test]
fn a_connection_closed_under_a_request_costs_one_retry_and_no_failure() {
    let pve = start(Proxmox::builder());
    let observed = Arc::new(Mutex::new(Vec::new()));
    let sink = observed.clone();
    let observer = move |name, _, failed| sink.lock().unwrap().push((name, failed));
    let client = Client::new(&cluster(&pve), Arc::new(observer));

    client.listing(false).unwrap();
    pve.inject(Fault::disconnect().times(1));
    client.config(&vm("pve1", 101)).unwrap();
    client.status(&vm("pve1", 102)).unwrap_err();
    assert_eq!(
        *observed.lock().unwrap(),
        [
            ("getClusterResources", false),
            ("getVMConfig", false),
            ("getVmState", true)
        ]
    );
}

#[test]
fn a_dead_host_is_offline_and_its_guests_unreachable() {
    let pve = start(Proxmox::builder());
    pve.migrate(101, "pve3");
    pve.kill("pve3");
    let client = client(&pve);
    assert_eq!(
        client.listing(true).unwrap().membership.hosts["pve3"],
        HostState::Offline
    );
    let refused = client.status(&vm("pve3", 101)).unwrap_err();
    assert_eq!(refused.kind, FailureKind::Unreachable);
    assert!(
        refused
            .problem
            .what
            .starts_with("host pve3 does not answer"),
        "{refused}"
    );

    // Proxmox may take 30 s over its 595, which is longer than we wait.
    pve.inject(Fault::hang().on("/nodes/"));
    assert_eq!(client.config(&vm("pve3", 101)), Err(refused));
}

#[test]
fn a_login_gate_is_named_and_no_right_is_advised() {
    let pve = start(Proxmox::builder());
    for status in [401, 403, 502] {
        pve.inject(Fault::body(status, "<html>Sign in</html>"));
        let said = words(client(&pve).listing(true));
        assert!(
            said.starts_with("a proxy") && !said.contains("grant"),
            "{said}"
        );
        pve.heal();
    }
}

#[test]
fn the_listing_shows_what_ha_manages_and_which_host_is_in_maintenance() {
    let pve = start(Proxmox::builder());
    let client = client(&pve);
    for on in [false, true] {
        let listing = client.listing(false).unwrap();
        assert_eq!(listing.guests[0].ha_managed, on);
        assert_eq!(listing.guests[0].ha_migrating, on);
        assert_eq!(
            listing.membership.maintenance,
            on.then(|| "pve2".into()).into_iter().collect()
        );
        pve.ha_manage(101);
        pve.set_ha_migrating(101, true);
        pve.set_maintenance("pve2", true);
    }
}

#[test]
fn an_uptime_grows_until_the_guest_gets_a_new_process() {
    let pve = start(Proxmox::builder());
    let client = client(&pve);
    let uptime = || client.listing(false).unwrap().guests[0].uptime;
    let renewals: [fn(&Proxmox); 4] = [
        |pve| (pve.stop(101), pve.start(101)).1,
        |pve| pve.migrate(101, "pve2"),
        |pve| pve.replace(pve.guest(101)),
        |pve| pve.edit(101, Guest::rebuilt),
    ];
    for renew in renewals {
        let before = uptime();
        pve.advance(Duration::from_secs(1000));
        pve.rename(101, "other");
        assert!(uptime() >= before + 999);
        renew(&pve);
        assert!((1..999).contains(&uptime()));
    }
}

#[test]
fn addresses_come_from_the_agent_or_the_container() {
    for profile in [Profile::Pve8, Profile::Pve9] {
        let pve = start(Proxmox::builder().profile(profile));
        let cidrs = ["192.0.2.5/24", "2001:db8::5/64"];
        pve.edit(101, |vm| vm.addresses(&cidrs));
        pve.create(Guest::container(200, "edge").addresses(&cidrs));
        let client = client(&pve);
        let container = Place {
            kind: Kind::Container,
            ..vm("pve1", 200)
        };
        assert!(words(client.addresses(&vm("pve1", 101))).contains("grant VM.GuestAgent.Audit"));

        pve.allow_guest_agent();
        for place in [&vm("pve1", 101), &container] {
            let macs = client.config(place).unwrap().macs;
            let found = client.addresses(place).unwrap().into_iter();
            let own = found.filter(|address| address.mac.is_some_and(|mac| macs.contains(&mac)));
            let own = own.map(|address| format!("{}/{}", address.ip, address.prefix.unwrap()));
            let own: Vec<_> = own.filter(|cidr| !cidr.starts_with("fe80")).collect();
            assert_eq!(own, cidrs);
        }

        pve.edit(101, |vm| vm.agent(Agent::Refuses));
        pve.stop(200);
        assert!(words(client.addresses(&vm("pve1", 101))).ends_with("in the guest's agent"));
        assert!(words(client.addresses(&container)).ends_with("the container is stopped"));
    }
}

#[test]
fn an_ha_group_has_the_same_name_on_every_version_and_soon_costs_one_request() {
    for profile in PROFILES {
        let pve = start(Proxmox::builder().profile(profile));
        pve.ha_group("rack-a", "pve1:2,pve2", &[101]);
        pve.set_ha_rules(&[
            json!({"rule": "off", "type": "node-affinity", "nodes": "pve1", "disable": 1}),
            json!({"rule": "avoid", "type": "node-affinity", "nodes": "pve1", "affinity": "negative"}),
            json!({"rule": "together", "type": "resource-affinity", "affinity": "positive"}),
        ]);
        let client = client(&pve);
        for most_requests in [2, 1] {
            assert_eq!(
                json!(client.ha_groups().unwrap()),
                json!({"rack-a": ["pve1", "pve2"]})
            );
            assert!(asked(&pve).len() <= most_requests);
        }
    }
}

#[test]
fn a_group_without_a_rule_counts_until_it_is_migrated() {
    let pve = start(Proxmox::builder());
    let groups = json!({"data": [{"group": "unused", "nodes": "pve3"}]});
    pve.inject(Fault::json(groups).on("/ha/groups").times(1));
    pve.inject(Fault::body(500, "").on("/ha/groups").times(1));
    let client = client(&pve);
    assert_eq!(
        json!(client.ha_groups().unwrap()),
        json!({"unused": ["pve3"]})
    );
    assert_eq!(kind(client.ha_groups()), Some(FailureKind::BadReply));
    assert_eq!(json!(client.ha_groups().unwrap()), json!({}));
}

#[test]
fn only_a_stopall_that_still_runs_shows_a_host_as_stopping() {
    let pve = start(Proxmox::builder());
    pve.set_stopall("pve2", true);
    assert_eq!(client(&pve).stopping_hosts(), Ok(["pve2".into()].into()));
    pve.only_vm_audit();
    assert_eq!(client(&pve).stopping_hosts(), Ok([].into()));
}
