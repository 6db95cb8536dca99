//! Nothing is deleted or tainted on a fault's word, and the controller says once why.

use serde_json::json;
use support::kubernetes::{NODES, Node, Ready};
use support::proxmox::{Fault, Guest, Pmxcfs, Proxmox, TOKEN_ID};
use support::{World, wait_for_eq};

use crate::helpers::site::{self, HOSTS, Site, VM, WITNESS, quick_proxmox, said, warnings};
use crate::world;

const HELD_BACK: &str = "not Ready, and not deleted: ";
const NO_QUORUM: &str = "has no quorum";
const NO_WITNESS: &str = "may lead to the wrong Proxmox cluster";
const HIDDEN: &str = "exists, but the token cannot see it";

struct Scenario {
    site: Site,
    fault: Box<dyn Fn(&Proxmox)>,
    /// Part of the one reason that is given. `None` where it depends on which host answers.
    why: Option<&'static str>,
}

struct Scenarios {
    world: World,
    all: Vec<Scenario>,
}

impl Scenarios {
    fn new() -> Self {
        Self {
            world: world(),
            all: Vec::new(),
        }
    }

    fn add(&mut self, name: &str, why: &'static str, fault: impl Fn(&Proxmox) + 'static) {
        self.all.push(Scenario {
            site: Site::new(&self.world, name),
            fault: Box::new(fault),
            why: Some(why),
        });
    }

    /// Each Node falls silent under its fault and stays as it is. Then the faults end, the VMs
    /// are destroyed, and the same Nodes go.
    fn assert_held_back(self) {
        let Self { world, all } = &self;
        let control = Site::new(world, "control");
        let sites = all.iter().map(|scenario| &scenario.site);
        let controller = site::start(world, sites.clone().chain([&control]));

        all.iter().for_each(|it| (it.fault)(&it.site.pve));
        let silent: Vec<_> = sites.clone().map(|it| it.fall_silent(world)).collect();
        for site in sites.clone() {
            world.k8s.wait_for_event(&site.name, "DeletionHeldBack");
        }
        outlast_a_deletion(world, &control);

        for (Scenario { site, why, .. }, silent) in all.iter().zip(silent) {
            assert_eq!(world.k8s.find_node(&site.name), Some(silent));
            let outage = format!("region {} cannot be read, and is tried", site.name);
            assert!(controller.log_lines_with(&outage).len() <= 1, "{outage}");
            let mut events = warnings(world, &site.name);
            let mut lines = said(&controller, &site.name, HELD_BACK);
            if let Some(why) = why {
                assert!(
                    matches!(&lines[..], [line] if line.contains(why)),
                    "expected {why:?} once: {lines:#?}"
                );
                assert_eq!(events, lines);
            } else {
                assert!(events.iter().all(|it| lines.contains(it)), "{events:#?}");
                for messages in [&mut events, &mut lines] {
                    messages.sort();
                    assert!(messages.is_sorted_by(|a, b| a < b), "{messages:#?}");
                }
            }
        }

        for site in sites.clone() {
            site.pve.destroy(VM);
            heal(&site.pve);
        }
        sites.for_each(|site| world.k8s.wait_until_deleted(&site.name));
    }
}

/// A Node that may go does, and a whole pass follows in which anything could be said again.
fn outlast_a_deletion(world: &World, control: &Site) {
    control.destroy(world);
    world.k8s.wait_until_deleted(&control.name);
    world.settle();
}

fn heal(pve: &Proxmox) {
    pve.heal();
    pve.restore_rights();
    pve.endpoint("pve1").point_at(pve);
    for host in HOSTS {
        pve.revive(host);
        pve.rejoin(host);
        pve.set_pmxcfs(host, Pmxcfs::Up);
    }
}

/// `pve1` is cut off at a time when the VM does not exist, so it calls the VMID free.
fn cut_off_without_the_vm(pve: &Proxmox, cut_off: impl Fn(&Proxmox)) {
    let vm = pve.guest(VM);
    pve.destroy(VM);
    cut_off(pve);
    pve.create(vm);
}

fn cut_off(pve: &Proxmox) {
    cut_off_without_the_vm(pve, |pve| pve.cut_off("pve1"));
}

#[test]
fn a_token_that_sees_too_little_deletes_and_taints_nothing() {
    let mut scenarios = Scenarios::new();
    scenarios.add("hidden", HIDDEN, |pve| pve.hide(VM));
    scenarios.add("hidden-and-stopped", HIDDEN, |pve| {
        pve.hide(VM);
        pve.stop(VM);
    });
    scenarios.add("left-the-pool", HIDDEN, |pve| {
        pve.edit(WITNESS, |vm| vm.pool("kubernetes"));
        pve.scope_to_pool("kubernetes");
    });
    scenarios.add("no-rights", NO_WITNESS, |pve| pve.drop_rights());
    scenarios.add("revoked", "the credentials were rejected", |pve| {
        pve.revoke_token(TOKEN_ID);
    });
    scenarios.assert_held_back();
}

#[test]
fn a_host_that_cannot_speak_for_the_cluster_deletes_and_taints_nothing() {
    let mut scenarios = Scenarios::new();
    for (rights, privileges) in [
        ("sys-audit", &["VM.Audit", "Sys.Audit"][..]),
        ("vm-audit", &["VM.Audit"]),
    ] {
        let mut add = |name, fault: fn(&Proxmox)| {
            scenarios.add(&format!("{name}-{rights}"), NO_QUORUM, move |pve| {
                pve.grant("/", privileges);
                fault(pve);
            });
        };
        add("cut-off", cut_off);
        add("looks-standalone", |pve| {
            cut_off_without_the_vm(pve, |pve| pve.cut_off_looking_standalone("pve1"));
        });
        add("forced-quorum", |pve| {
            cut_off(pve);
            pve.force_quorum("pve1");
        });
        for (kind, balancer) in [
            ("tcp", Proxmox::tcp_balancer as fn(&Proxmox, &[&str]) -> _),
            ("http", Proxmox::http_balancer),
        ] {
            let name = format!("{kind}-balancer-{rights}");
            let site = Site::new(&scenarios.world, &name).behind(balancer);
            site.pve.grant("/", privileges);
            scenarios.all.push(Scenario {
                site,
                fault: Box::new(cut_off),
                why: None,
            });
        }

        // The cut-off host sees its copy stopped, while HA has started the VM elsewhere.
        let site = Site::new(&scenarios.world, &format!("fenced-{rights}"));
        site.pve.grant("/", privileges);
        site.pve.migrate(VM, "pve1");
        let fault = Box::new(|pve: &Proxmox| {
            pve.stop(VM);
            pve.cut_off("pve1");
            pve.migrate(VM, "pve2");
            pve.start(VM);
        });
        let why = Some(NO_QUORUM);
        scenarios.all.push(Scenario { site, fault, why });
    }
    scenarios.add("empty-list", NO_WITNESS, |pve| {
        pve.set_pmxcfs("pve1", Pmxcfs::NoGuests);
    });
    scenarios.add("empty-after-the-listing", "that it also lists", |pve| {
        pve.hide(VM);
        for vmid in [VM, WITNESS] {
            let free = Fault::json(json!({"data": vmid.to_string()}));
            pve.inject(free.on(&format!("/cluster/nextid?vmid={vmid}")));
        }
    });
    for (name, vmids) in [
        ("other-cluster", &[WITNESS][..]),
        ("other-cluster-with-the-vmid", &[VM, WITNESS]),
        ("empty-cluster", &[]),
    ] {
        scenarios.add(name, NO_WITNESS, move |pve| {
            let other = quick_proxmox().name("other").start();
            for &vmid in vmids {
                other.create(Guest::vm(vmid, "stranger"));
            }
            pve.endpoint("pve1").point_at(&other);
        });
    }
    scenarios.assert_held_back();
}

#[test]
fn a_vm_that_is_busy_renamed_or_on_a_dead_host_keeps_its_node_untainted() {
    let mut scenarios = Scenarios::new();
    scenarios.add("dead-host", "on host pve2, which is offline", |pve| {
        pve.kill("pve2");
    });
    for (name, lock, why) in [
        ("migrating", "migrate", "is locked (migrate)"),
        ("restoring", "create", "is locked (create)"),
        ("backing-up", "backup", "is locked (backup)"),
    ] {
        scenarios.add(name, why, |pve| pve.edit(VM, |vm| vm.lock(lock).stopped()));
    }
    scenarios.add("listed-on-its-old-host", "does not exist", |pve| {
        let behind = Fault::rewrite(|rows| {
            let rows = rows.as_array_mut().unwrap().iter_mut();
            rows.filter(|row| row["vmid"] == VM)
                .for_each(|row| row["node"] = json!("pve2"));
        });
        pve.inject(behind.on("/cluster/resources"));
        pve.migrate(VM, "pve3");
    });
    scenarios.add("renamed", "is running", |pve| pve.rename(VM, "another"));
    scenarios.assert_held_back();
}

#[test]
fn a_bad_reply_at_any_step_deletes_and_taints_nothing() {
    const NO_CONFIG: &str = "Configuration file 'nodes/pve2/qemu-server/101.conf' does not exist";
    let mut scenarios = Scenarios::new();
    for (name, fault, why) in [
        ("no-config", Fault::status(500, NO_CONFIG), NO_CONFIG),
        (
            "not-found",
            Fault::status(503, "not found"),
            "503 not found",
        ),
        ("login-page", Fault::login_page(), "the reply to"),
        ("cut-short", Fault::cut_short(), "cannot be read"),
        (
            "other-shape",
            Fault::json(json!({"data": 7})),
            "the reply to",
        ),
        ("no-reply", Fault::hang(), "is up and that its"),
    ] {
        for (step, path) in [
            ("listing", "/cluster/resources"),
            ("config", "/101/config"),
            ("status", "/101/status"),
            ("quorum", "/cluster/ha/status"),
            ("nextid", "/cluster/nextid"),
        ] {
            // An error status is all that the answer "taken" needs, so there is nothing to cut.
            if (name, step) == ("cut-short", "nextid") {
                continue;
            }
            let fault = fault.clone().on(path);
            scenarios.add(&format!("{name}-{step}"), why, move |pve| {
                pve.inject(fault.clone());
                match step {
                    "nextid" => pve.hide(VM),
                    _ => pve.stop(VM),
                }
            });
        }
    }
    scenarios.assert_held_back();
}

#[test]
fn a_node_that_is_not_ours_or_has_no_uuid_is_left_alone() {
    const MACHINE_ID: &str = "5f1d7c0a9b3e4d62a8c4e07b1f29d356";
    let world = world();
    let control = Site::new(&world, "control");
    let unconfigured = Site::new(&world, "elsewhere");
    let controller = site::start(&world, [&control]);
    let uuid = |name: &str| Guest::vm(900, name).system_uuid();
    let join = |name, id, uuid: &str| {
        let node = Node::new(name).provider_id(id).uuid(uuid);
        world.k8s.join(&node.untainted().ready(Ready::Unknown))
    };
    let without_uuid = [
        join("empty", "proxmox://control/201", ""),
        join("machine-id", "proxmox://control/202", MACHINE_ID),
    ];
    let not_ours = [
        ("foreign", "hcloud://203", "is another provider's"),
        (
            "unconfigured",
            "proxmox://elsewhere/204",
            "not in the config",
        ),
        ("malformed", "proxmox://control/mypvenode", "is neither"),
        ("strange", "proxmox://mycluster/mypvenode", "is neither"),
    ]
    .map(|(name, id, why)| (join(name, id, &uuid(name)), why));

    outlast_a_deletion(&world, &control);

    let assert_said_once = |name: &str, why| {
        let lines = said(&controller, name, "");
        assert!(
            matches!(&lines[..], [line] if line.contains(why)),
            "expected {why:?} once: {lines:#?}"
        );
        lines
    };
    for node in &without_uuid {
        assert_eq!(&world.k8s.node(&node.name), node);
        let lines = assert_said_once(&node.name, "is empty or only a machine ID");
        assert_eq!(warnings(&world, &node.name), lines);
    }
    for (node, why) in &not_ours {
        assert_eq!(&world.k8s.node(&node.name), node);
        assert_said_once(&node.name, why);
        assert_eq!(world.k8s.events(&node.name), []);
    }

    // With a UUID, or with their region in the config, they go.
    for node in &without_uuid {
        let status = json!({"status": {"nodeInfo": {"systemUUID": uuid(&node.name)}}});
        let path = format!("{NODES}/{}/status", node.name);
        world.k8s.api().patch(&path, &status);
    }
    let both = site::config_of(&world, [&control, &unconfigured]);
    controller.files().write("config.yaml", both);
    controller.signal("HUP");
    site::join(&world, [&unconfigured]);
    wait_for_eq(
        || world.k8s.node_names(),
        [
            "elsewhere",
            "foreign",
            "malformed",
            "strange",
            "witness-of-control",
            "witness-of-elsewhere",
        ],
    );
}
