//! The site that a seed stands for: its hosts, its Nodes and their roles, and its Pods.

use fastrand::Rng;
use proxmox_ccm::config::Draining;
use proxmox_ccm::model::{Effect, Owner, Ready, Taint};

use super::site::{EAST, Host, Policy, Site};
use super::workload::{App, CONTROL_PLANE_TAINT};
use crate::change::Change::*;
use crate::cluster::{At, Cluster, Joins, Make, Rights, Route, Time, seconds};
use crate::ha::Order;
use crate::histories::one_of;
use crate::world::{Delays, World, config};

const API_ROLE: &str = "node-role.kubernetes.io/control-plane";
const ETCD_ROLE: &str = "node-role.kubernetes.io/etcd";

impl Site {
    /// A site that `is_patching` has nothing that could keep a host from its turn.
    pub fn new(rng: &mut Rng, is_patching: bool) -> Self {
        let mut config = config(1);
        config.drain = Some(Draining {
            on_shutdown: true,
            on_maintenance: true,
            timeout: seconds(if is_patching {
                900
            } else {
                one_of(rng, &[60, 180, 180])
            }),
        });
        let millis = Time::from_millis;
        let delays = Delays {
            proxmox: millis(one_of(rng, &[5, 50, 400])),
            fixed: false,
            kubernetes: millis(one_of(rng, &[5, 300])),
            watch: millis(one_of(rng, &[5, 1000])),
            grace: seconds(40),
        };
        let hosts = one_of(rng, &[3, 3, 3, 4, 5]);
        let each = Vec::from_iter((0..3).map(Route::Host));
        let routes = one_of(
            rng,
            &[each.clone(), each, vec![Route::BalancedByConnection]],
        );
        let rights = one_of(rng, &[Rights::SysAudit, Rights::SysAudit, Rights::VmAudit]);
        let policy = one_of(rng, &[Policy::Freeze, Policy::Failover, Policy::Migrate]);
        let clusters = [(); 3].map(|()| Cluster::new(hosts, routes.clone(), rights));
        let mut world = World::new(rng.fork(), config, delays, clusters);
        world.epoch = tokio::time::Instant::now().into_std();
        world.note(format!(
            "{hosts} hosts {routes:?} {rights:?} {policy:?} {delays:?}"
        ));
        world.apply(Ha(EAST, Order::Disarm(false)));
        let mut site = Self {
            world,
            policy,
            is_patching,
            is_troubled: rng.bool(),
            hosts: vec![Host::default(); hosts],
            workload: Default::default(),
            etcd: Default::default(),
            api_servers: Default::default(),
            memories: Default::default(),
            evicted: Default::default(),
            maintained: Vec::new(),
            was_called_off: false,
            outage_until: Time::ZERO,
            last_outage: None,
            next_tick: Time::ZERO,
        };
        site.add_control_plane(rng);
        site.add_workers(rng);
        site.add_apps(rng);
        site
    }

    /// Makes a guest, and has its kubelet register at once.
    fn add_node(&mut self, name: &str, host: usize, joins: Joins) -> At {
        let at = At(EAST, 100 + self.world.machines);
        self.world
            .apply(Create(at, host, name.into(), Make::Vm, joins));
        self.register(at);
        at
    }

    fn register(&mut self, at: At) {
        let World {
            clusters,
            store,
            now,
            ..
        } = &mut self.world;
        let guest = clusters[EAST].database.guests.get_mut(&at.1).unwrap();
        store.run_kubelet(at, guest, *now);
        if let Joins::As(_) = guest.kubelet.joins {
            store.edit(&guest.kubelet.node, |view| view.taints.clear());
        }
    }

    fn give_roles(&mut self, name: &str, roles: &[&str], is_tainted: bool) {
        let taint = Taint::new(CONTROL_PLANE_TAINT, "", Effect::NoSchedule);
        self.world.store.edit(name, |view| {
            view.labels = roles.iter().map(|role| (*role, "")).collect();
            view.taints.extend(is_tainted.then_some(taint));
        });
    }

    fn add_control_plane(&mut self, rng: &mut Rng) {
        let (api, etcd, both) = (
            &[API_ROLE][..],
            &[ETCD_ROLE][..],
            &[API_ROLE, ETCD_ROLE][..],
        );
        let members = match rng.u8(..if self.is_patching { 6 } else { 9 }) {
            0 => vec![],
            1 => vec![(0, etcd), (1, etcd), (2, etcd), (0, api), (1, api)],
            2 => vec![(0, both), (1, both), (2, both)],
            3..6 => vec![(0, api), (1, api), (2, api)],
            6 => vec![(0, api), (0, api), (1, api)],
            7 => vec![(0, etcd), (0, etcd), (1, etcd), (1, api), (2, api)],
            _ => vec![(0, api)],
        };
        let has_etcd_role = members.iter().any(|(_, roles)| roles.contains(&ETCD_ROLE));
        let is_tainted = rng.u8(..4) > 0;
        for (index, (host, roles)) in members.into_iter().enumerate() {
            let (name, joins) = (format!("cp{index}"), joins(rng));
            let at = self.add_node(&name, host, joins);
            self.give_roles(&name, roles, is_tainted);
            let machine = self.world.machines;
            self.api_servers
                .extend(roles.contains(&API_ROLE).then_some(machine));
            self.etcd
                .extend((roles.contains(&ETCD_ROLE) || !has_etcd_role).then_some(machine));
            if rng.u8(..12) == 0 {
                // It has changed its host name, and left its old Node behind.
                self.world
                    .store
                    .edit(&name, |view| view.ready = Ready::Unknown);
                let name = format!("{name}-renamed");
                let guest = self.world.clusters[EAST]
                    .database
                    .guests
                    .get_mut(&at.1)
                    .unwrap();
                (guest.kubelet.node, guest.kubelet.registered) = (name.as_str().into(), false);
                self.register(at);
                self.give_roles(&name, roles, is_tainted);
            }
        }
    }

    fn add_workers(&mut self, rng: &mut Rng) {
        let hosts = self.hosts.len();
        // With workers on one host alone, their Pods have no room elsewhere.
        let spread = if self.is_patching || rng.u8(..5) > 0 {
            hosts
        } else {
            1
        };
        let extra = Vec::from_iter((0..rng.u8(..2)).map(|_| rng.usize(..spread)));
        for (index, host) in (0..spread).chain(extra).enumerate() {
            let (name, joins) = (format!("w{index}"), joins(rng));
            let at = self.add_node(&name, host, joins);
            // With no control plane in the way, a host's cordons can all leave with its VMs.
            let all_leave = self.is_patching && self.etcd.is_empty();
            if all_leave {
                self.policy = Policy::Migrate;
            }
            match rng.u8(..if all_leave { 3 } else { 12 }) {
                // HA could put all the workers on one host.
                0..3 if self.is_patching && index < 2 => {}
                0..3 => self.world.apply(Ha(EAST, Order::Manage(at.1))),
                3 => self
                    .world
                    .apply_all([Order::Manage(at.1), Order::Pin(at.1)].map(|it| Ha(EAST, it))),
                4 if !self.is_patching => self.world.store.edit(&name, |it| it.marks.ignore = true),
                // It is restored under another VMID than its providerID names.
                5 if joins == Joins::Tainted => {
                    let copy = At(EAST, at.1 + 100);
                    self.world.store.edit(&name, |view| {
                        (view.provider_id, view.taints) = (at.provider_id(), Vec::new())
                    });
                    self.world
                        .apply_all([Destroy(at), Restore(at, copy, host), Start(copy)]);
                }
                _ => {}
            }
        }
    }

    fn add_apps(&mut self, rng: &mut Rng) {
        let can_block = !self.is_patching;
        for _ in 0..rng.u8(2..5) {
            let replicas = rng.usize(1..=3);
            let spare = one_of(
                rng,
                &[
                    None,
                    None,
                    Some(1),
                    Some(1),
                    Some(1),
                    Some(usize::from(!can_block)),
                ],
            );
            let detaching = seconds(one_of(rng, &[2, 10, 50]));
            let unmounting = seconds(one_of(rng, &[1, 1, 5, 45]));
            self.workload.apps.push(App {
                owner: Owner::Workload,
                replicas,
                is_stateful: rng.bool(),
                least_ready: spare.map(|spare| replicas - spare),
                tolerates_control_plane: rng.u8(..4) == 0,
                is_node_critical: rng.u8(..6) == 0,
                starts_in: seconds(one_of(rng, &[1, 5, 40, if can_block { 5 } else { 240 }])),
                ends_in: seconds(one_of(
                    rng,
                    &[0, 0, 3, 3, 20, 20, 60, if can_block { 300 } else { 0 }],
                )),
                volume: (rng.u8(..3) == 0).then_some((unmounting, detaching)),
            });
        }
        let names = Vec::from_iter(self.nodes().map(|node| node.name.clone()));
        for owner in [Owner::Node, Owner::Nobody, Owner::Workload] {
            let app = self.workload.apps.len();
            let is_guarded = owner == Owner::Nobody && can_block && rng.u8(..4) == 0;
            self.workload.apps.push(App {
                owner,
                least_ready: is_guarded.then_some(2),
                volume: (owner != Owner::Workload && rng.u8(..4) == 0)
                    .then_some(Default::default()),
                ..App::default()
            });
            for node in rng.choose_multiple(&names, 2) {
                // Of the third kind is a Job that has finished.
                self.workload.add_pod(app, None, Time::ZERO).finished = owner == Owner::Workload;
                self.workload
                    .bind(self.workload.pods.len() - 1, node.clone());
            }
        }
        for (index, app) in self.workload.apps.iter().enumerate() {
            self.world.note(format!("app{index} is {app:?}"));
        }
    }
}

fn joins(rng: &mut Rng) -> Joins {
    match rng.u8(..10) {
        0 => Joins::As("talos://metal/10.0.0.1"),
        1 => Joins::K3S,
        2 => Joins::Untainted,
        _ => Joins::Tainted,
    }
}
