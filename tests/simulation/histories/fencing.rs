//! Histories in which hosts are lost under HA: armed and idle ones, dead and merely cut off.

use std::time::Duration;

use proxmox_ccm::model::Marks;

use super::history::{History, one_of, route};
use crate::change::Change::{self, *};
use crate::cluster::{At, Cluster, Condition, Health, Joins, Make, Rights, Route, seconds};
use crate::exemptions::{Allowed, Exemption};
use crate::ha::Order::{self, *};

const EAST: usize = 0;
/// A guest that is no Node, and may arm its host. Each host has one, from this VMID up.
const ANCHORS: u32 = 200;
/// A manager that died is replaced in 120 s, and its successor fences 60 s later. Then the 150 s.
const DUE: Duration = seconds(340);

fn ha(order: Order) -> Change {
    Ha(EAST, order)
}

impl History {
    pub fn with_ha(seed: u64) -> Self {
        let mut history = Self::new(seed);
        let Self { world, rng, .. } = &mut history;
        let hosts = one_of(rng, &[2, 3, 3, 3, 3, 5, 5]);
        let routes = Vec::from_iter((0..rng.u8(1..=2)).map(|_| route(rng, hosts)));
        world.note(format!("with HA, east is {hosts} {routes:?}"));
        world.clusters[EAST] = Cluster::new(hosts, routes, Rights::SysAudit);
        world.config.lifecycle.out_of_service_when_fenced = rng.u8(..20) > 0;
        history
    }

    pub fn lose_hosts(&mut self) {
        self.begin(false);
        for host in 0..self.world.clusters[EAST].hosts.len() {
            let vmid = ANCHORS + host as u32;
            let name = format!("anchor{host}");
            self.world
                .apply(Create(At(EAST, vmid), host, name, Make::Vm, Joins::Never));
            let orders = match self.rng.u8(..8) {
                0 => vec![],
                1 => vec![KeepStopped(vmid)],
                2 => vec![Manage(vmid), Pin(vmid)],
                _ => vec![Manage(vmid)],
            };
            self.world.apply_all(orders.into_iter().map(ha));
        }
        self.world.run(seconds(20));
        for _ in 0..one_of(&mut self.rng, &[1, 1, 2]) {
            self.victim = At(EAST, self.rng.u32(100..102));
            let host = self.world.guest(self.victim).map_or(0, |guest| guest.host);
            for change in self.before_the_loss(host) {
                self.world.apply(change);
                self.pause(&[1, 15, 15, 30]);
            }
            let loss = match self.rng.u8(..6) {
                0 => self.loss_with_a_sign_of_life(host),
                _ => self.loss(host),
            };
            self.world.apply_all(loss);
            for _ in 0..self.rng.u8(..5) {
                self.pause(&[5, 40, 40, 150]);
                for change in self.after_the_loss(host) {
                    self.world.apply(change);
                    self.pause(&[1, 3, 12]);
                }
            }
        }
    }

    fn pause(&mut self, longest: &[u64]) {
        let longest = one_of(&mut self.rng, longest) * 1000;
        self.world
            .run(Duration::from_millis(self.rng.u64(..longest)));
    }

    fn before_the_loss(&mut self, host: usize) -> Vec<Change> {
        let (anchor, victim, other) = (ANCHORS + host as u32, self.victim, self.host(EAST));
        let by_hand = Migrate(At(EAST, anchor), other);
        match self.rng.u8(..20) {
            0 | 1 => vec![ha(Unmanage(anchor))],
            2 | 3 => vec![ha(Unmanage(anchor)), by_hand, ha(Manage(anchor))],
            4 => vec![by_hand],
            5 => vec![ha(KeepStopped(anchor))],
            6 => vec![ha(StopLrm(host))],
            7 => vec![ha(StopLrm(host)), ha(StartLrm(host))],
            8 => vec![ha(Maintenance(host, true))],
            9 => vec![ha(Maintenance(host, true)), ha(Maintenance(host, false))],
            10 => vec![ha(Disarm(true))],
            11 => vec![Hibernate(victim)],
            12 => vec![Lock(victim, "migrate")],
            13 => vec![ha(Manage(victim.1))],
            14 => self.about_a_guest(),
            _ => vec![],
        }
    }

    /// The host's kubelets fall silent, whether or not their guests go on running.
    fn loss(&mut self, host: usize) -> Vec<Change> {
        use Condition::{CutOff, Dead, LooksStandalone, Unplugged};
        let how = [Dead, Dead, Unplugged, Unplugged, CutOff, LooksStandalone];
        let mut changes = vec![SetHost(EAST, host, one_of(&mut self.rng, &how))];
        changes.extend(
            self.guests_on(host)
                .map(|at| SetKubelet(at, Health::Silent)),
        );
        changes
    }

    /// Its watchdog fails, so HA is wrong about it. But it answers at its own URL, or one of its
    /// kubelets still reaches Kubernetes.
    fn loss_with_a_sign_of_life(&mut self, host: usize) -> Vec<Change> {
        let mut changes = vec![ha(BreakWatchdog(host))];
        changes.extend(
            self.guests_on(host)
                .map(|at| SetKubelet(at, Health::Silent)),
        );
        if self.rng.bool() {
            self.world.clusters[EAST].routes.push(Route::Host(host));
            changes.push(SetHost(EAST, host, Condition::Isolated));
        } else {
            let (at, name) = (At(EAST, ANCHORS + 50 + host as u32), format!("alive{host}"));
            self.world
                .apply(Create(at, host, name, Make::Vm, Joins::Tainted));
            self.world.run(seconds(15));
            changes.push(SetHost(EAST, host, Condition::Unplugged));
        }
        changes
    }

    fn guests_on(&self, host: usize) -> impl Iterator<Item = At> {
        let there = self
            .world
            .guests()
            .filter(move |(at, it)| at.0 == EAST && it.host == host);
        there.map(|(at, _)| at)
    }

    fn after_the_loss(&mut self, host: usize) -> Vec<Change> {
        let other = self.host(EAST);
        match self.rng.u8(..16) {
            0..3 => vec![ha(StopLrm(host))],
            // Often too briefly for a listing to show it.
            3..6 => {
                let back = [SetHost(EAST, host, Condition::Up), Start(self.victim)];
                back.into_iter().chain(self.loss(host)).collect()
            }
            6 => self.loss(other),
            7 => vec![ha(Disarm(self.rng.bool()))],
            8 => vec![ha(StallManager(self.rng.bool()))],
            9 => vec![ha(Unmanage(ANCHORS + host as u32))],
            10 => vec![NewLeader],
            11 => {
                let name = self
                    .world
                    .guest(self.victim)
                    .map(|it| it.kubelet.node.to_string());
                let keep = Marks {
                    keep: true,
                    ..Marks::default()
                };
                vec![Mark(name.unwrap_or_default(), keep)]
            }
            12 | 13 => self.about_a_guest(),
            14 => self.about_a_cluster(),
            _ => self.about_kubernetes(),
        }
    }

    /// Ends every fault but the loss of hosts. Each Node on one that was armed must get its taint.
    pub fn await_taints(&mut self) {
        self.end_faults(Condition::is_member);
        let cluster = &self.world.clusters[EAST];
        let survivor = (0..cluster.hosts.len()).find(|host| cluster.is_quorate(*host));
        let route = Route::Host(survivor.unwrap_or(0));
        let is_isolated = |it| matches!(it, Route::Host(host) if cluster.hosts[host].condition == Condition::Isolated);
        let urls =
            (0..cluster.routes.len()).filter(|url| *url == 0 || !is_isolated(cluster.routes[*url]));
        let routes = Vec::from_iter(urls.map(|url| SetRoute(EAST, url, route))).into_iter();
        let rest = [
            ha(Disarm(false)),
            ha(StallManager(false)),
            SetRights(EAST, Rights::SysAudit),
        ];
        self.world.apply_all(routes.chain(rest));

        let world = &mut self.world;
        let (start, is_on) = (world.now, world.config.lifecycle.out_of_service_when_fenced);
        // Long enough for a wrong taint to show, too.
        world.run(seconds(self.rng.u64(40..200)));
        while let Some(node) = world.awaits_taint().filter(|_| is_on) {
            let mut said = world.said.iter().map(|(_, notice)| &notice.message);
            if world.clusters[EAST].astray_until.is_some()
                && said.any(|it| it.contains("still runs guest") || it.contains("never confirmed"))
                && world.now >= start + DUE
            {
                world
                    .reached
                    .insert(Allowed::Exempt(Exemption::AtAWrongUrl));
                break;
            }
            assert!(world.now < start + DUE, "it is in service: {:?}", node.view);
            world.run(seconds(10));
        }
        let lrms = &world.clusters[EAST].ha.lrms;
        if (0..lrms.len()).any(|host| lrms[host].never_resets && world.shows_life(EAST, host)) {
            world.reach("a sign of life on a host that HA calls fenced");
        }
        // Once the hosts are back, nothing would show why a taint on its way was no fault.
        let cluster = &world.clusters[EAST];
        let mut running = cluster.database.guests.values().filter(|it| it.running);
        if running.any(|guest| cluster.fools_ha(guest.host).is_some()) {
            world.apply(StopController);
            world.run(seconds(1));
        }
        // What HA does to a host that comes back would hold up the convergence.
        world.clusters[EAST].end_ha();
    }
}
