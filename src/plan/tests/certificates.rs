//! Each case starts from an honest request and changes one thing, so only one rule can stop it.

use std::net::IpAddr;

use super::initialised;
use crate::config::Config;
use crate::evidence::{Conclusion, Guest, Power, Presence, Reason};
use crate::model::*;
use crate::plan::certificates::*;

const NODE_GROUP: &str = "system:nodes";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const OWN: &str = "192.0.2.31";
const SECOND: &str = "192.0.2.32";

struct Scene {
    request: SigningRequest,
    node: NodeView,
    presence: Option<Presence>,
    other: NodeView,
    others_presence: Option<Presence>,
    /// Of VM 102.
    neighbour: GuestConfig,
    neighbour_runs: bool,
    configs_are_read: bool,
    granted: Granted,
    reserved: Option<Result<Reserved, Problem>>,
    config: Config,
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn vmid(number: u64) -> VmId {
    number.try_into().unwrap()
}

fn lab() -> Region {
    "lab".parse().unwrap()
}

/// The Node `worker` in VM 101, with an address from DHCP.
fn honest() -> Scene {
    let base = initialised();
    let hosts = [
        ("pve1".into(), Some(ip("192.0.2.11"))),
        ("pve2".into(), None),
    ];
    let mut scene = Scene {
        request: SigningRequest {
            name: "csr-1".into(),
            uid: "1".into(),
            created: Default::default(),
            requester: "system:node:worker".into(),
            groups: vec!["system:authenticated".into(), NODE_GROUP.into()],
            usages: vec!["server auth".into(), "digital signature".into()],
            content: Ok(RequestContent {
                common_name: "system:node:worker".into(),
                organization: NODE_GROUP.into(),
                names: AltNames::default(),
            }),
            approval: Approval::Pending,
        },
        node: base.node,
        presence: Some(Presence::Present(Box::new(base.guest))),
        other: NodeView {
            name: "other".into(),
            pod_cidrs: vec!["10.244.1.0/24".parse().unwrap()],
            ..NodeView::default()
        },
        others_presence: None,
        neighbour: GuestConfig::default(),
        neighbour_runs: true,
        configs_are_read: true,
        granted: Granted::default(),
        reserved: Some(Ok(Reserved {
            hosts: [(lab(), hosts.into())].into(),
            cluster: ClusterNames {
                services: vec!["10.96.0.0/12".parse().unwrap()],
                api_server: AltNames {
                    dns: vec!["worker.api.example".into()],
                    ips: vec![ip("192.0.2.100"), ip("10.96.0.1")],
                },
            },
        })),
        config: base.config,
    };
    let urls = ["https://[2001:db8::6]:8006", "https://Worker.PVE.example"];
    scene.config.clusters[0].urls = urls.map(String::from).into();
    scene.claims("worker").claims(OWN)
}

impl Scene {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn content(&mut self) -> &mut RequestContent {
        self.request.content.as_mut().unwrap()
    }

    fn guest(&mut self) -> &mut Guest {
        match &mut self.presence {
            Some(Presence::Present(guest)) => guest,
            other => panic!("{other:?}"),
        }
    }

    fn asks_for(mut self, name: &str) -> Self {
        let names = &mut self.content().names;
        match name.parse() {
            Ok(ip) => names.ips.push(ip),
            Err(_) => names.dns.push(name.into()),
        }
        self
    }

    /// Asks for it, having put it among the Node's addresses, as any kubelet can.
    fn claims(mut self, name: &str) -> Self {
        self.node.addresses.push(entry(name));
        self.asks_for(name)
    }

    fn named(mut self, name: &str) -> Self {
        self.node.name = name.into();
        self.request.requester = format!("system:node:{name}").into();
        self.content().common_name = format!("system:node:{name}");
        self.content().names.dns = vec![name.into()];
        self
    }

    fn control_plane(self) -> Self {
        self.with(|it| it.node.labels = Labels::from_iter([(CONTROL_PLANE, "")]))
    }

    fn configured(self, address: &str) -> Self {
        self.with(|it| it.guest().static_addresses = [ip(address)].into())
    }

    fn verdict(self) -> Result<(), Doubt> {
        let mut nodes = Nodes::default();
        nodes.insert(self.node.name.clone(), self.node.clone());
        nodes.insert(self.other.name.clone(), self.other.clone());
        let [own, others] =
            [self.presence, self.others_presence].map(|it| it.map(Conclusion::from));
        let conclusion = |node: &NodeView| match node.name == self.node.name {
            true => own.as_ref(),
            false => others.as_ref(),
        };
        let neighbour = Listed {
            running: self.neighbour_runs,
            config: Some(&self.neighbour),
        };
        let facts = Facts {
            config: &self.config,
            nodes: &nodes,
            conclusion: &conclusion,
            guests: [(vm(102), neighbour)].into(),
            configs_are_read: self.configs_are_read,
            reserved: self.reserved.as_ref(),
            granted: &self.granted,
        };
        let verdict = judge(&[self.request], &facts).remove(0);
        verdict.map(|guest| assert_eq!(guest, vm(101)))
    }
}

fn vm(number: u64) -> GuestKey {
    (lab(), vmid(number))
}

fn entry(name: &str) -> Address {
    match name.parse::<IpAddr>() {
        Ok(_) => Address::new(Address::INTERNAL, name),
        Err(_) => Address::new("InternalDNS", name),
    }
}

fn after(change: impl FnOnce(&mut Scene)) -> Result<(), Doubt> {
    honest().with(change).verdict()
}

#[track_caller]
fn assert_stopped(scene: Scene, name: &str, why: Objection) {
    let expected = match name.parse() {
        Ok(ip) => Doubt::Address(ip, why),
        Err(_) => Doubt::Name(name.into(), why),
    };
    assert_eq!(scene.verdict(), Err(expected));
}

#[test]
fn honest_requests_are_approved() {
    let rsa = |it: &mut Scene| it.request.usages.push("key encipherment".into());
    let scenes = [
        honest(),
        honest().with(rsa),
        honest().claims("2001:db8::31"),
        honest().claims("worker.lab.example"),
        honest().named("worker.lab.example"),
        honest().named("worker.lab.example").claims("worker"),
        honest().with(|it| it.content().names.dns.clear()),
        honest().with(|it| it.guest().uuid = None),
        honest().configured(OWN),
        honest().control_plane().claims("192.0.2.100"),
        honest().control_plane().claims("worker.api.example"),
    ];
    for (number, scene) in scenes.into_iter().enumerate() {
        assert_eq!(scene.verdict(), Ok(()), "case {number}");
    }
}

#[test]
fn only_a_kubelet_may_ask() {
    let user = |it: &mut Scene| {
        it.request.requester = "worker".into();
        it.content().common_name = "worker".into();
    };
    assert_eq!(after(user), Err(Doubt::NotAKubelet));
    let no_group = |it: &mut Scene| it.request.groups.truncate(1);
    assert_eq!(after(no_group), Err(Doubt::NotAKubelet));
}

#[test]
fn the_subject_and_the_usages_are_the_kubelets_own() {
    let changes: [fn(&mut Scene); 5] = [
        |it| it.content().common_name = "system:node:other".into(),
        |it| it.content().organization = "system:masters".into(),
        |it| it.request.usages.push("client auth".into()),
        |it| it.request.usages.truncate(1),
        |it| it.request.content = Err("is over 16 KiB"),
    ];
    for change in changes {
        assert!(matches!(after(change), Err(Doubt::Malformed(_))));
    }
}

#[test]
fn the_node_is_initialised_and_ours() {
    let taint = format!("{}:NoSchedule", Taint::UNINITIALIZED);
    let tainted = after(|it| it.node.taints.push(taint.parse().unwrap()));
    assert_eq!(tainted, Err(Doubt::Uninitialized));
    assert_eq!(after(|it| it.node.name = "w".into()), Err(Doubt::NoNode));
    assert_eq!(after(|it| it.node.terminating = true), Err(Doubt::NoNode));
    let ignored = after(|it| it.node.marks.ignore = true);
    assert_eq!(ignored, Err(Doubt::Unmanaged));
}

#[test]
fn its_guest_is_known_to_run() {
    let stopped = after(|it| it.guest().power = Power::Stopped);
    assert_eq!(stopped, Err(Doubt::NotRunning));
    assert_eq!(after(|it| it.presence = None), Err(Doubt::Searching));
    let unknown = after(|it| it.presence = Some(Presence::Unknown(Reason::NoUuid)));
    assert!(matches!(unknown, Err(Doubt::NoGuest(_))));
}

#[test]
fn no_other_node_matches_its_guest() {
    let changes: [fn(&mut Scene); 3] = [
        |it| it.others_presence = it.presence.clone(),
        |it| it.other.system_uuid = it.node.system_uuid,
        |it| {
            it.guest().uuid = None;
            it.other.provider_id = ProviderId::Vm(lab(), vmid(101));
        },
    ];
    for change in changes {
        assert_eq!(after(change), Err(Doubt::SharedGuest("other".into())));
    }
    let vmid_reused = after(|it| it.other.provider_id = ProviderId::Vm(lab(), vmid(101)));
    assert_eq!(vmid_reused, Ok(()));
}

#[test]
fn the_names_are_the_nodes_own() {
    let three = honest().claims("worker.a").claims("worker.b");
    assert_eq!(three.verdict(), Err(Doubt::TooManyNames));
    for name in ["bank.example", "worker2", "worker.*", "worker.api.example."] {
        assert_stopped(honest().claims(name), name, Objection::NotItsName);
    }
    let name = "worker.lab";
    assert_stopped(honest().asks_for(name), name, Objection::NotPublished);
}

#[test]
fn no_name_is_another_nodes_or_proxmoxs() {
    let name = "worker.lab";
    let listed = honest().with(|it| it.other.addresses.push(entry("Worker.Lab")));
    assert_stopped(
        listed.claims(name),
        name,
        Objection::OtherNode("other".into()),
    );
    let named = honest().with(|it| it.other.name = name.into());
    assert_stopped(named.claims(name), name, Objection::OtherNode(name.into()));
    assert_stopped(
        honest().named("pve2"),
        "pve2",
        Objection::Host("pve2".into()),
    );
    let name = "worker.pve.example";
    assert_stopped(honest().claims(name), name, Objection::ProxmoxUrl);

    let short = honest().named("other.lab").claims("other");
    assert_stopped(short, "other", Objection::OtherNode("other".into()));

    let squatted = after(|it| it.other.addresses.push(entry("worker")));
    assert_eq!(squatted, Ok(()), "a Node's own name cannot be disputed");
}

#[test]
fn no_name_is_one_that_pods_use() {
    for name in ["localhost", "kubernetes", "kubernetes.default"] {
        assert_stopped(honest().named(name), name, Objection::InCluster);
    }
    for name in ["worker.default.svc", "worker.default.svc.cluster.local"] {
        assert_stopped(honest().claims(name), name, Objection::InCluster);
    }
}

#[test]
fn there_are_at_most_8_addresses_and_each_is_published() {
    let with = |more| (1..=more).fold(honest(), |it, n| it.claims(&format!("198.51.100.{n}")));
    assert_eq!(with(7).verdict(), Ok(()));
    assert_eq!(with(8).verdict(), Err(Doubt::TooManyAddresses));
    assert_stopped(honest().asks_for(SECOND), SECOND, Objection::NotPublished);
}

#[test]
fn no_address_is_special_or_someone_elses() {
    let special = "127.0.0.1 ::1 169.254.1.1 fe80::1 224.0.0.1 ff02::1 0.0.0.0 :: 255.255.255.255";
    let special = special.split(' ').map(|it| (it, Objection::NotRoutable));
    for (address, why) in special.chain([
        ("192.0.2.11", Objection::Host("pve1".into())),
        ("2001:db8::6", Objection::ProxmoxUrl),
        ("10.244.1.7", Objection::PodRange),
        ("10.96.0.10", Objection::ServiceRange),
        ("203.0.113.9", Objection::Denied),
    ]) {
        let scene = honest().with(|it| {
            it.config.certificates.deny = vec!["203.0.113.0/24".parse().unwrap()];
        });
        // Not even the guest's own config overrules these.
        assert_stopped(scene.configured(address).claims(address), address, why);
    }
}

#[test]
fn proven_takes_only_what_the_guests_config_has() {
    let proven = || honest().with(|it| it.config.certificates.proven_only = true);
    assert_stopped(proven(), OWN, Objection::Unproven);
    assert_eq!(proven().configured(OWN).verdict(), Ok(()));
}

#[test]
fn another_nodes_claim_stops_it_unless_the_guests_config_settles_the_matter() {
    let claims: [fn(&mut Scene); 3] = [
        |it| it.other.addresses.push(entry(OWN)),
        |it| it.other.addresses.push(entry(&format!("::ffff:{OWN}"))),
        |it| it.other.provided_ips.push(ip(OWN)),
    ];
    for claim in claims {
        assert_stopped(
            honest().with(claim),
            OWN,
            Objection::OtherNode("other".into()),
        );
        assert_eq!(honest().with(claim).configured(OWN).verdict(), Ok(()));
    }
}

#[test]
fn the_api_servers_names_go_only_to_the_control_plane() {
    for name in ["192.0.2.100", "worker.api.example"] {
        assert_stopped(honest().claims(name), name, Objection::ApiServer);
    }
    let service = honest().control_plane().claims("10.96.0.1");
    assert_stopped(service, "10.96.0.1", Objection::ServiceRange);
}

#[test]
fn nothing_is_approved_while_the_reserved_addresses_are_unknown() {
    assert_eq!(after(|it| it.reserved = None), Err(Doubt::Unread));
    assert_eq!(
        after(|it| it.configs_are_read = false),
        Err(Doubt::ConfigsUnread)
    );
    let problem = Problem::without_fix("403");
    let failed = after(|it| it.reserved = Some(Err(problem.clone())));
    assert_eq!(failed, Err(Doubt::Failed(problem)));
}

#[test]
fn what_a_requester_wrote_stays_text_in_the_message_and_in_the_command() {
    let request = honest().with(|it| it.request.name = "a;b".into()).request;
    let problem = Doubt::Name("\x1b[2J".into(), Objection::NotItsName).problem(&request);
    assert!(!problem.what.contains('\x1b'), "{problem}");
    assert!(problem.to_string().ends_with("approve 'a;b'"), "{problem}");
}

#[test]
fn another_guests_config_takes_an_address_unless_its_own_has_it_too() {
    let taken = || honest().with(|it| it.neighbour.static_addresses = [ip(OWN)].into());
    let gateway = || honest().with(|it| it.neighbour.gateways = [ip(OWN)].into());
    let template = |it: &mut Scene| it.neighbour.template = true;
    assert_stopped(taken(), OWN, Objection::OtherGuest(vm(102)));
    assert_stopped(gateway(), OWN, Objection::Gateway(vm(102)));
    assert_stopped(gateway().with(template), OWN, Objection::Gateway(vm(102)));
    for scene in [
        taken().configured(OWN),
        gateway().configured(OWN),
        taken().with(template),
    ] {
        assert_eq!(scene.verdict(), Ok(()));
    }
}

#[test]
fn only_a_silent_node_of_the_same_guest_is_left_over() {
    let renamed = || {
        honest().with(|it| {
            it.other.system_uuid = it.node.system_uuid.map(Uuid::swapped);
            it.other.addresses.push(entry(OWN));
            (it.node.ready, it.other.ready) = (Ready::False, Ready::Unknown);
        })
    };
    assert_eq!(renamed().verdict(), Ok(()));
    let shared = Err(Doubt::SharedGuest("other".into()));
    assert_eq!(
        renamed().with(|it| it.other.ready = Ready::False).verdict(),
        shared
    );
    assert_eq!(
        renamed()
            .with(|it| it.node.ready = Ready::Unknown)
            .verdict(),
        shared
    );
    let pinned = || renamed().with(|it| it.other.provider_id = it.node.provider_id.clone());
    assert_eq!(pinned().verdict(), Ok(()));
    let posing = pinned().with(|it| it.node.provider_id = "talos://nocloud/x".into());
    assert_eq!(posing.verdict(), shared);
    let stranger = renamed().with(|it| it.other.system_uuid = None);
    assert_stopped(stranger, OWN, Objection::OtherNode("other".into()));
}

#[test]
fn a_uuid_is_not_believed_while_the_guest_of_the_provider_id_runs() {
    let restored = || honest().with(|it| it.node.provider_id = ProviderId::Vm(lab(), vmid(102)));
    assert_eq!(restored().verdict(), Err(Doubt::OtherProviderId(vm(101))));
    assert_eq!(
        restored().with(|it| it.neighbour_runs = false).verdict(),
        Ok(())
    );
    let other = ProviderId::Uuid("11111111-2222-3333-4444-555555555555".parse().unwrap());
    let posing = after(|it| it.node.provider_id = other);
    assert_eq!(posing, Err(Doubt::OtherProviderId(vm(101))));
}

#[test]
fn one_run_of_a_guest_gets_at_most_8_ipv4_addresses() {
    let after_uptimes = |earlier: u8, uptimes: &[Option<u64>]| {
        after(|it| {
            for n in 1..=earlier {
                let ips = [format!("198.51.100.{n}"), format!("2001:db8::{n}")];
                it.granted.add(vm(101), &ips.map(|it| ip(&it)));
            }
            uptimes
                .iter()
                .for_each(|uptime| it.granted.forget_ended_runs(|_| *uptime));
        })
    };
    assert_eq!(after_uptimes(7, &[]), Ok(()));
    let same_run = [Some(50), Some(0), Some(50), Some(60)];
    assert_eq!(after_uptimes(8, &same_run), Err(Doubt::TooManyInOneRun));
    assert_eq!(after_uptimes(8, &[Some(50), Some(0), Some(5)]), Ok(()));
    assert_eq!(after_uptimes(8, &[None]), Ok(()));
}
