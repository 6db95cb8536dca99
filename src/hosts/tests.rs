//! Three hosts. `cp-N` runs in VM 10N on pveN, and `worker-N` in VM 20N beside it.

use super::*;
use crate::model::{Drain, Kind, Place, ProviderId, Ready, Record, Uuid, VmId};

pub struct Site {
    pub nodes: Vec<NodeView>,
    pub regions: [RegionFacts; 1],
}

fn vmid(number: u64) -> VmId {
    number.try_into().unwrap()
}

fn uuid(number: u64) -> Option<Uuid> {
    format!("3f6c1d52-8a47-4e0b-9c31-{number:012}").parse().ok()
}

pub fn site(hosts: u64) -> Site {
    let online = |n| (format!("pve{n}").into(), HostState::Online);
    let region = RegionFacts {
        name: "lab".parse().unwrap(),
        hosts: (1..=hosts).map(online).collect(),
        maintenance: BTreeSet::new(),
        has_quorum: true,
        guests: Default::default(),
        ha: None,
    };
    let mut site = Site {
        nodes: Vec::new(),
        regions: [region],
    };
    for n in 1..=3 {
        let host = format!("pve{}", n.min(hosts));
        site.add(&format!("cp-{n}"), 100 + n, &host, "control-plane");
        site.add(&format!("worker-{n}"), 200 + n, &host, "worker");
    }
    site
}

impl Site {
    fn add(&mut self, name: &str, id: u64, host: &str, role: &str) {
        self.nodes.push(NodeView {
            name: name.into(),
            provider_id: ProviderId::Vm("lab".parse().unwrap(), vmid(id)),
            system_uuid: uuid(id),
            ready: Ready::True,
            labels: [(format!("node-role.kubernetes.io/{role}"), "")]
                .into_iter()
                .collect(),
            ..NodeView::default()
        });
        self.create(id, name, host, uuid(id));
    }

    fn create(&mut self, id: u64, name: &str, host: &str, uuid: Option<Uuid>) {
        let (host, kind, vmid) = (host.into(), Kind::Vm, vmid(id));
        let guest = GuestFacts {
            place: Place { host, kind, vmid },
            name: Some(name.into()),
            power: Power::Running,
            ha_managed: false,
            config: Some(ConfigFacts {
                uuid,
                template: false,
                onboot: true,
            }),
        };
        self.regions[0].guests.insert(vmid, guest);
    }

    fn node(&mut self, name: &str) -> &mut NodeView {
        self.nodes.iter_mut().find(|it| *it.name == *name).unwrap()
    }

    fn guest(&mut self, id: u64) -> &mut GuestFacts {
        self.regions[0].guests.get_mut(&vmid(id)).unwrap()
    }

    pub fn drain(&mut self, name: &str, host: &str) {
        let text = format!(
            r#"{{"boot":"","cause":"command","host":"{host}","ours":true,"region":"lab","since":0}}"#
        );
        let node = self.node(name);
        (node.cordoned, node.drain) = (true, Drain::parse(&text).map(Box::new));
    }

    pub fn switch_off(&mut self, host: &str) {
        self.regions[0]
            .hosts
            .insert(host.into(), HostState::Offline);
    }

    fn ask<T>(&self, host: &str, question: impl FnOnce(HostView) -> T) -> T {
        let hosts = Hosts::new(&self.nodes, &self.regions);
        question(hosts.host(&self.regions[0].name, host).unwrap())
    }

    /// Its Nodes, then those in doubt with a question mark.
    fn on(&self, host: &str) -> String {
        self.ask(host, |view| {
            let nodes = view.nodes.iter().map(|it| it.node.name.to_string());
            let doubts = view.in_doubt.iter().map(|it| format!("{}?", it.node.name));
            Vec::from_iter(nodes.chain(doubts)).join(" ")
        })
    }

    fn control_plane(&self, host: &str) -> &'static str {
        self.ask(host, |view| match view.control_plane() {
            ControlPlane::NoRoles => "no roles",
            ControlPlane::Holds => "holds",
            ControlPlane::NotNow(_) => "not now",
            ControlPlane::Never(_) => "never",
        })
    }

    fn can_reboot(&self, host: &str) -> bool {
        self.ask(host, |view| view.obstacles().is_empty())
    }
}

#[test]
fn a_node_is_where_its_uuid_runs_whatever_its_provider_id() {
    for id in [
        "",
        "k3s://w",
        "talos://metal/w",
        "proxmox://lab/999",
        "proxmox://lab/202",
    ] {
        let mut site = site(3);
        site.node("worker-1").provider_id = id.into();
        assert_eq!(site.on("pve1"), "cp-1 worker-1", "{id}");
        assert_eq!(site.on("pve2"), "cp-2 worker-2", "{id}");
    }
}

#[test]
fn a_running_copy_beats_a_stopped_original_and_a_name_beats_a_clone() {
    let mut site = site(3);
    site.create(300, "copy", "pve2", uuid(201).map(Uuid::swapped));
    assert_eq!(site.on("pve2"), "cp-2 worker-2");
    site.guest(201).power = Power::Stopped;
    assert_eq!(site.on("pve1"), "cp-1");
    assert_eq!(site.on("pve2"), "cp-2 worker-1 worker-2");
    site.guest(201).power = Power::Running;
    site.guest(201).config = None;
    assert_eq!(site.on("pve1"), "cp-1 worker-1");
    assert_eq!(site.on("pve2"), "cp-2 worker-1 worker-2");
}

#[test]
fn a_guest_without_a_uuid_goes_by_its_name() {
    let mut site = site(3);
    site.node("worker-1").provider_id = ProviderId::Unset;
    site.create(201, "worker-1.lab", "pve1", None);
    assert_eq!(site.on("pve1"), "cp-1 worker-1");
    site.node("worker-1").marks.bare_metal = true;
    assert_eq!(site.on("pve1"), "cp-1");
}

#[test]
fn an_unread_guest_puts_only_the_unexplained_in_doubt() {
    let mut site = site(3);
    site.guest(201).config = None;
    assert_eq!(site.on("pve1"), "cp-1 worker-1");
    assert!(site.can_reboot("pve1"));
    site.node("worker-1").provider_id = "talos://metal/w".into();
    assert_eq!(site.on("pve1"), "cp-1 worker-1?");
    assert_eq!(site.on("pve2"), "cp-2 worker-2");
    assert!(!site.can_reboot("pve1"));
    site.node("worker-1").ready = Ready::Unknown;
    assert_eq!(site.on("pve1"), "cp-1");
}

#[test]
fn a_ready_node_whose_guest_vanished_is_in_doubt_where_it_last_was() {
    let mut site = site(3);
    site.regions[0].guests.remove(&vmid(201));
    site.node("worker-1").record =
        Record::parse(r#"{"v":1,"region":"lab","vmid":201,"host":"pve1"}"#);
    assert_eq!(site.on("pve1"), "cp-1 worker-1?");
    assert_eq!(site.on("pve2"), "cp-2 worker-2");
}

#[test]
fn a_node_that_is_being_drained_is_not_forgotten_when_its_guest_is_hidden() {
    let mut site = site(3);
    site.drain("worker-1", "pve1");
    site.regions[0].guests.remove(&vmid(201));
    assert_eq!(site.on("pve1"), "cp-1 worker-1?");
}

#[test]
fn an_empty_listing_rules_out_no_ready_node() {
    let mut site = site(3);
    site.nodes.truncate(1);
    site.regions[0].guests.clear();
    assert_eq!(site.on("pve2"), "cp-1?");
}

#[test]
fn a_ready_node_on_a_host_that_shows_offline_still_needs_its_drain() {
    let mut site = site(3);
    site.switch_off("pve1");
    assert!(site.ask("pve1", |view| view.nodes[0].needs_drain()));
}

#[test]
fn the_control_plane_counts_only_on_nodes_that_stay() {
    assert_eq!(site(3).control_plane("pve1"), "holds");
    let losses: [fn(&mut Site); 5] = [
        |site| site.node("cp-2").ready = Ready::False,
        |site| site.drain("cp-2", "pve2"),
        |site| site.drain("worker-2", "pve2"),
        |site| site.guest(102).power = Power::Unknown,
        |site| site.switch_off("pve2"),
    ];
    for (index, lose) in losses.iter().enumerate() {
        let mut site = site(3);
        lose(&mut site);
        assert_eq!(site.control_plane("pve1"), "not now", "{index}");
        assert_eq!(site.control_plane("pve2"), "holds", "{index}");
    }
}

#[test]
fn a_node_that_may_be_in_a_lost_guest_is_not_counted_on() {
    let losses: [fn(&mut Site); 3] = [
        |site| site.drain("worker-2", "pve2"),
        |site| site.guest(102).power = Power::Unknown,
        |site| site.switch_off("pve2"),
    ];
    for (index, lose) in losses.iter().enumerate() {
        let mut site = site(3);
        site.node("cp-2").provider_id = "talos://metal/cp".into();
        site.guest(102).config = None;
        assert_eq!(site.control_plane("pve1"), "holds");
        lose(&mut site);
        assert_eq!(site.control_plane("pve1"), "not now", "{index}");
        assert_eq!(site.on("pve2"), "worker-2 cp-2?", "{index}");
    }
}

#[test]
fn etcd_and_the_api_servers_are_counted_apart() {
    let mut site = site(3);
    site.nodes.clear();
    assert_eq!(site.control_plane("pve1"), "no roles");
    for (id, host) in [(301, "pve1"), (302, "pve1"), (303, "pve2")] {
        site.add(&format!("etcd-{id}"), id, host, "etcd");
    }
    site.add("api-1", 304, "pve3", "master");
    let verdicts = |site: &Site| ["pve1", "pve2", "pve3"].map(|it| site.control_plane(it));
    assert_eq!(verdicts(&site), ["never", "holds", "never"]);
    site.add("api-2", 305, "pve2", "control-plane");
    assert_eq!(verdicts(&site), ["never", "holds", "holds"]);
}

#[test]
fn two_nodes_of_one_guest_count_once() {
    let mut site = site(3);
    let mut old = site.node("cp-2").clone();
    (old.name, old.ready) = ("old".into(), Ready::Unknown);
    site.nodes.push(old);
    assert_eq!(site.control_plane("pve1"), "holds");
    assert_eq!(site.ask("pve2", |view| view.control_plane_share()), (1, 3));
}

#[test]
fn room_is_an_uncordoned_node_that_stays() {
    let mut site = site(3);
    site.drain("worker-2", "pve2");
    site.node("cp-3").cordoned = true;
    let room = site.ask("pve1", |view| {
        Vec::from_iter(view.room().map(|it| it.name.clone()))
    });
    assert_eq!(room, ["worker-3".into()]);
}

#[test]
fn another_hosts_drain_holds_the_turn_until_its_cordon_goes() {
    let mut site = site(5);
    site.drain("worker-2", "pve2");
    assert_eq!(
        ["pve2", "pve5"].map(|it| site.can_reboot(it)),
        [true, false]
    );
    site.node("worker-2").cordoned = false;
    assert!(site.can_reboot("pve5"));
}

#[test]
fn proxmox_keeps_a_majority_unless_no_other_host_is_away() {
    for (hosts, can_reboot) in [(2, false), (3, false), (4, false), (5, true)] {
        let mut site = site(hosts);
        site.nodes.clear();
        assert!(site.can_reboot("pve1"));
        site.regions[0].maintenance.insert("pve2".into());
        assert_eq!(site.can_reboot("pve1"), can_reboot, "{hosts}");
        site.regions[0].maintenance.clear();
        site.switch_off("pve2");
        assert_eq!(site.can_reboot("pve1"), can_reboot, "{hosts}");
        assert!(!site.can_reboot("pve2"));
    }
}

#[test]
fn a_stacked_control_plane_is_critical_only_if_it_could_be_spread() {
    assert_eq!(site(2).control_plane("pve2"), "never");
    assert!(!site(2).ask("pve2", |view| view.is_critical()));
    let mut site = site(3);
    site.guest(103).place.host = "pve2".into();
    let is_critical = |host| site.ask(host, |view| view.stacked().is_some());
    assert_eq!(
        ["pve1", "pve2", "pve3"].map(is_critical),
        [false, true, false]
    );
}

#[test]
fn only_a_guest_that_nothing_would_start_is_warned_of() {
    let mut site = site(3);
    for id in [101, 201] {
        site.guest(id).config.as_mut().unwrap().onboot = false;
    }
    site.guest(101).ha_managed = true;
    let warnings = site.ask("pve1", |view| view.warnings());
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].to_string().ends_with("qm set 201 --onboot 1"));
}

#[test]
fn a_host_in_maintenance_is_not_unarmed() {
    let mut site = site(3);
    site.regions[0].ha = Some(Default::default());
    site.regions[0].maintenance.insert("pve2".into());
    let is_unarmed = |host| site.ask(host, |view| view.unarmed().is_some());
    assert_eq!(["pve1", "pve2"].map(is_unarmed), [true, false]);
}

#[test]
fn a_ready_node_whose_guest_vanished_is_not_counted_on_and_without_a_record_may_be_anywhere() {
    let mut site = site(3);
    site.regions[0].guests.remove(&vmid(102));
    assert_eq!(site.on("pve1"), "cp-1 worker-1 cp-2?");
    site.node("cp-2").record = Record::parse(r#"{"v":1,"region":"lab","vmid":102,"host":"pve2"}"#);
    assert_eq!(site.on("pve1"), "cp-1 worker-1");
    assert_eq!(site.control_plane("pve1"), "not now");
    let copy = Box::new((site.regions[0].name.clone(), vmid(302)));
    site.node("cp-2").record.as_mut().unwrap().copy = Some(copy);
    assert_eq!(site.on("pve1"), "cp-1 worker-1 cp-2?");
}

#[test]
fn a_node_in_a_container_of_another_name_may_be_in_any_that_is_nobodys() {
    let mut site = site(3);
    site.node("worker-1").provider_id = "k3s://worker-1".into();
    site.create(201, "ct", "pve1", None);
    site.guest(201).place.kind = Kind::Container;
    assert_eq!(site.on("pve1"), "cp-1", "a physical machine");
    site.node("worker-1").has_proxmox_kernel = true;
    assert_eq!(site.on("pve1"), "cp-1 worker-1?");
    assert_eq!(site.on("pve2"), "cp-2 worker-2");
}

#[test]
fn a_drain_that_began_in_silence_counts_once_the_node_is_ready() {
    let mut site = site(5);
    site.drain("worker-2", "pve2");
    site.node("worker-2").drain.as_mut().unwrap().silent = true;
    assert!(!site.can_reboot("pve1"));
    site.node("worker-2").ready = Ready::Unknown;
    assert!(site.can_reboot("pve1"));
}
