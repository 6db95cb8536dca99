//! What a seed stands for: a world, and what befalls it.

use std::time::Duration;

use fastrand::Rng;
use proxmox_ccm::config::Provider;
use proxmox_ccm::model::Marks;

use crate::change::Change::{self, *};
use crate::cluster::{
    Agent, At, Cluster, Condition, Health, Joins, Make, Rights, Route, STRANGER, seconds,
};
use crate::world::{Delays, World, config};

/// Few, so that they are reused.
const VMIDS: std::ops::Range<u32> = 100..106;

pub struct History {
    pub world: World,
    /// Apart from the world's, so that a change to the engine leaves the story much the same.
    pub rng: Rng,
    regions: usize,
    names: u32,
    /// The guest that most of the trouble is about: faults do harm only together.
    pub victim: At,
}

pub fn one_of<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn route(rng: &mut Rng, hosts: usize) -> Route {
    match rng.u8(..5) {
        0 => Route::BalancedByConnection,
        1 => Route::BalancedByRequest,
        _ => Route::Host(rng.usize(..hosts)),
    }
}

impl History {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let regions = one_of(&mut rng, &[1, 1, 2]);
        let mut config = config(regions);
        config.features.provider = one_of(&mut rng, &[Provider::Default, Provider::Capmox]);
        config.features.adopt_nodes = rng.bool();
        config.features.network.discover = rng.bool();
        config.lifecycle.max_deletions_per_minute = one_of(&mut rng, &[1, 2, 10]);
        config.lifecycle.out_of_service_after = rng.bool().then_some(seconds(30));
        let millis = Duration::from_millis;
        let delays = Delays {
            proxmox: millis(one_of(&mut rng, &[5, 50, 800])),
            fixed: false,
            kubernetes: millis(one_of(&mut rng, &[5, 300])),
            watch: millis(one_of(&mut rng, &[5, 5, 4000])),
            grace: seconds(one_of(&mut rng, &[15, 15, 40])),
        };
        let [east, west] = [(); 2].map(|()| one_of(&mut rng, &[1, 2, 3, 3, 3, 5]));
        // Without Sys.Audit, a lone host that was once listed with others is not believed: see
        // `scenarios::limits`.
        let clusters = [east, west, east.min(west)].map(|hosts| {
            let routes = Vec::from_iter((0..rng.u8(1..=2)).map(|_| route(&mut rng, hosts)));
            let rights = one_of(&mut rng, &[Rights::SysAudit, Rights::VmAudit]);
            Cluster {
                statistics_lag: rng.bool(),
                ..Cluster::new(hosts, routes, rights)
            }
        });
        let shapes = clusters.iter().take(regions);
        let shapes =
            Vec::from_iter(shapes.map(|it| (it.hosts.len(), it.routes.clone(), it.rights)));
        let (features, lifecycle) = (&config.features, &config.lifecycle);
        let (provider, adopt) = (features.provider, features.adopt_nodes);
        let setting = format!("{shapes:?} {provider:?} adopt={adopt} {lifecycle:?} {delays:?}");
        let mut world = World::new(rng.fork(), config, delays, clusters);
        world.note(format!("seed {seed}: {setting}"));
        Self {
            world,
            rng,
            regions,
            names: 0,
            victim: At(0, VMIDS.start),
        }
    }

    pub fn begin(&mut self, is_crowded: bool) {
        let crowd = is_crowded.then(|| self.crowd_in());
        if !is_crowded && self.rng.u8(..12) == 0 {
            self.add_bystanders();
        }
        for cluster in (0..self.regions).chain([STRANGER]) {
            for vmid in VMIDS.take(self.rng.usize(1..=4)) {
                let name = self.new_name();
                let create = self.create(At(cluster, vmid), name);
                self.world.apply(create);
            }
        }
        self.world.apply(NewLeader);
        self.world
            .run(seconds(one_of(&mut self.rng, &[0, 1, 1, 12])));
        if let Some(nodes) = crowd {
            self.world.run(seconds(self.rng.u64(..90)));
            (0..self.rng.u8(1..=3)).for_each(|_| self.strike(&nodes));
        }
        self.world.flaky = self.rng.u8(..5) == 0;
        self.world.leases_unreadable = self.rng.u8(..10) == 0;
    }

    pub fn suffer(&mut self, is_crowded: bool) {
        self.begin(is_crowded);
        for _ in 0..self.rng.u8(4..20) {
            let mut changes = match self.rng.u8(..10) {
                0..5 => self.about_a_guest(),
                5..9 => self.about_a_cluster(),
                _ => self.about_kubernetes(),
            };
            if self.rng.u8(..8) == 0 {
                let requests = self.rng.usize(1..10);
                self.world.ambush = changes.pop().map(|change| (requests, change));
            }
            for change in changes {
                self.world.apply(change);
                let longest = one_of(&mut self.rng, &[1, 1, 100, 3000, 12_000, 30_000]);
                self.world
                    .run(Duration::from_millis(self.rng.u64(..longest)));
            }
        }
        let longest = one_of(&mut self.rng, &[40, 40, 40, 120]);
        self.world.run(seconds(self.rng.u64(..longest)));
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    pub fn host(&mut self, cluster: usize) -> usize {
        self.rng.usize(..self.world.clusters[cluster].hosts.len())
    }

    fn anywhere(&mut self) -> At {
        At(self.rng.usize(..self.regions), self.rng.u32(VMIDS))
    }

    /// A guest that runs and is not of the crowd, if there is one.
    fn running(&mut self) -> At {
        let guests = self.world.guests();
        let running =
            guests.filter(|(at, it)| at.0 != STRANGER && VMIDS.contains(&at.1) && it.running);
        let running = Vec::from_iter(running.map(|(at, _)| at));
        self.rng.choice(running).unwrap_or(self.victim)
    }

    fn create(&mut self, at: At, name: String) -> Change {
        let make = match self.rng.u8(..12) {
            0 => Make::OldFirmware,
            1 => Make::WithoutUuid,
            2 => Make::Container,
            _ => Make::Vm,
        };
        let joins = match self.rng.u8(..16) {
            _ if at.0 == STRANGER => Joins::Never,
            0 | 1 => Joins::Never,
            2 => Joins::Untainted,
            3 | 4 => Joins::WithVmId,
            5 => Joins::WithUuid,
            6 => Joins::As("aws:///eu-west-1a/i-0123"),
            7..10 => Joins::WithoutNodeIp,
            10 => Joins::K3S,
            _ => Joins::Tainted,
        };
        Create(at, self.host(at.0), name, make, joins)
    }

    /// In one instant, a running copy of the Node's guest takes another guest's VMID, host and
    /// name, so that only its uptime tells. Returns what then calls for the Node's deletion.
    pub fn swap_in_a_copy(&mut self, at: At, other: At) -> Vec<Change> {
        if let Some(old) = self.world.guest(other).filter(|_| other != at) {
            let (host, name) = (old.host, old.name.to_string());
            let stall = self.rng.bool().then_some(StallHost(other.0, host, true));
            self.world.apply_all(stall.into_iter().chain([
                Destroy(other),
                Restore(at, other, host),
                Rename(other, name),
                SetKubelet(other, Health::Silent),
                Start(other),
            ]));
        }
        vec![Destroy(at)]
    }

    pub fn about_a_guest(&mut self) -> Vec<Change> {
        if self.rng.u8(..3) == 0 {
            self.victim = self.anywhere();
        }
        let (at, other) = (self.victim, self.anywhere());
        let (host, other_host) = (self.host(at.0), self.host(other.0));
        let new_name = self.new_name();
        let backup = self.world.backups.get(&at);
        let name = backup.map_or(new_name.clone(), |guest| guest.name.to_string());
        let silence = SetKubelet(at, Health::Silent);
        if self.world.guest(at).is_none() && self.rng.bool() {
            return vec![self.create(at, new_name)];
        }
        match self.rng.u8(..32) {
            0..3 => vec![Destroy(at)],
            3 => Vec::from_iter(VMIDS.skip(1).map(|vmid| Destroy(At(at.0, vmid)))),
            4 => vec![Lock(at, "destroyed"), Destroy(at)],
            5 | 6 => vec![Destroy(at), self.create(at, new_name)],
            7 => vec![Destroy(at), self.create(at, name)],
            8 => vec![
                self.create(other, name),
                Lock(other, "clone"),
                Unlock(other),
                Start(other),
            ],
            9 => vec![Restore(at, other, other_host)],
            10 => {
                let end = one_of(&mut self.rng, &[Destroy(at), Stop(at)]);
                let health = one_of(&mut self.rng, &[Health::Silent, Health::Ready]);
                let copy = Restore(at, other, other_host);
                let start = one_of(&mut self.rng, &[Start(other), StartLive(other)]);
                vec![copy, SetKubelet(other, health), start, end]
            }
            11 => vec![Destroy(at), Restore(at, at, host), Start(at)],
            12 => vec![Lock(at, "create"), Unlock(at)],
            13 => vec![Lock(at, one_of(&mut self.rng, &["backup", "migrate"]))],
            14 | 15 => vec![Stop(at)],
            16 => vec![Start(at)],
            17 => vec![Hibernate(at)],
            18 => vec![Migrate(at, host)],
            19 => vec![Rename(at, new_name)],
            // Never back to an earlier size: see `scenarios::limits`.
            20 => vec![Resize(at, 2 + self.names), Tag(at, self.rng.bool())],
            21 => vec![MakeTemplate(at)],
            22 => vec![silence, Hide(at, true)],
            23 => vec![SetKubelet(
                at,
                one_of(&mut self.rng, &[Health::NotReady, Health::Ready]),
            )],
            24 => vec![SetAgent(
                at,
                one_of(&mut self.rng, &[Agent::Silent, Agent::Answers]),
            )],
            25 => vec![NewLease(at)],
            26 => {
                let (at, other) = (self.running(), self.running());
                self.swap_in_a_copy(at, other)
            }
            // The first deletion has every config read, and the second may rely on that.
            27 | 28 => {
                let [first, at, other] = [(); 3].map(|()| self.running());
                self.world
                    .apply_all([SetKubelet(at, Health::Silent), Destroy(first)]);
                self.world.run(seconds(self.rng.u64(20..70)));
                self.swap_in_a_copy(at, other)
            }
            29 | 30 => {
                let (from, to) = (self.running(), At(self.rng.usize(1..=STRANGER), other.1));
                let to = if to.0 < self.regions {
                    to
                } else {
                    At(STRANGER, to.1)
                };
                let host = self.host(to.0);
                self.world
                    .apply_all([MoveAway(from, to, host, self.rng.bool()), Unlock(from)]);
                self.world
                    .run(seconds(one_of(&mut self.rng, &[0, 20, 70, 130])));
                let back = MoveAway(to, from, 0, true);
                vec![one_of(
                    &mut self.rng,
                    &[SetKubelet(to, Health::Silent), Stop(to), back],
                )]
            }
            _ => vec![silence],
        }
    }

    pub fn about_a_cluster(&mut self) -> Vec<Change> {
        let (victim, cluster) = (self.victim, self.victim.0);
        let (host, other) = (self.host(cluster), self.host(cluster));
        let url = self.rng.usize(..self.world.clusters[cluster].routes.len());
        let apart = one_of(
            &mut self.rng,
            &[Condition::CutOff, Condition::LooksStandalone],
        );
        let hosts = self.world.clusters[cluster].hosts.len();
        // A host on its own cannot lose its cluster.
        let apart = if hosts > 1 { apart } else { Condition::Hanging };
        match self.rng.u8(..18) {
            0 => vec![SetHost(cluster, host, Condition::Dead)],
            1 => vec![SetHost(cluster, host, Condition::Hanging)],
            2 => vec![SetHost(cluster, host, apart)],
            // A guest that the host which is cut off has never heard of.
            3 | 4 => {
                let (at, name) = (At(cluster, self.rng.u32(VMIDS)), self.new_name());
                self.victim = at;
                vec![
                    Destroy(at),
                    SetHost(cluster, host, apart),
                    self.create(at, name),
                    SetKubelet(at, Health::Silent),
                    SetRoute(
                        cluster,
                        url,
                        one_of(
                            &mut self.rng,
                            &[Route::Host(host), Route::BalancedByRequest],
                        ),
                    ),
                ]
            }
            5 => {
                let its = self.world.guest(victim).map_or(host, |guest| guest.host);
                let loss = one_of(&mut self.rng, &[apart, Condition::Dead]);
                vec![SetHost(cluster, its, loss), Recover(victim, other)]
            }
            6 | 7 => vec![SetHost(cluster, host, Condition::Up)],
            8 => {
                let restart =
                    RestartPmxcfs(cluster, host, Duration::from_millis(self.rng.u64(..4000)));
                vec![restart.clone(), restart]
            }
            9 => vec![SetRoute(cluster, url, Route::Stranger)],
            10 => vec![SetRoute(cluster, url, route(&mut self.rng, hosts))],
            11 => vec![SetRights(
                cluster,
                one_of(&mut self.rng, &[Rights::Nothing, Rights::Revoked]),
            )],
            12 | 13 => vec![SetRights(
                cluster,
                one_of(&mut self.rng, &[Rights::SysAudit, Rights::VmAudit]),
            )],
            14 => vec![Ail(cluster, host, true)],
            15 => vec![FailHa(cluster, true)],
            16 => vec![StallHost(cluster, host, true)],
            _ => vec![StallStatistics(cluster, true)],
        }
    }

    pub fn about_kubernetes(&mut self) -> Vec<Change> {
        let backup = self.world.backups.get(&self.victim);
        let name = backup.map_or(String::new(), |guest| guest.name.to_string());
        let marks = Marks {
            keep: self.rng.bool(),
            ignore: self.rng.u8(..4) == 0,
            bare_metal: false,
        };
        match self.rng.u8(..11) {
            0 => vec![Mark(name, marks)],
            1 => vec![DropRecord(name), NewLeader],
            2 => vec![DeleteNode(name), Stop(self.victim), Start(self.victim)],
            3 => vec![StopController, Destroy(self.victim), NewLeader],
            4 | 5 => vec![NewLeader],
            6 => vec![Finalizer(name, true), Destroy(self.victim)],
            7 => vec![Finalizer(name, self.rng.bool())],
            8 => vec![Meddle(true), Stop(self.victim)],
            _ => vec![Reload],
        }
    }

    /// Ends the faults. What was stopped, destroyed, silenced or held by a finalizer stays so,
    /// and an HA lookup that fails goes on failing.
    pub fn heal(&mut self) {
        self.end_faults(|_| true);
    }

    /// Of the hosts, only those in a condition that `ends` come back.
    pub fn end_faults(&mut self, ends: fn(Condition) -> bool) {
        let world = &self.world;
        let mut changes = Vec::from_iter(world.leader.is_none().then_some(NewLeader));
        changes.extend(world.store.has_meddler.then_some(Meddle(false)));
        for (index, cluster) in world.clusters.iter().enumerate() {
            let hosts = cluster.hosts.iter().enumerate();
            let unwell =
                hosts.filter(|(_, host)| host.condition != Condition::Up && ends(host.condition));
            changes.extend(unwell.map(|(host, _)| SetHost(index, host, Condition::Up)));
            let ailing = (0..cluster.hosts.len()).filter(|host| cluster.hosts[*host].ailing);
            changes.extend(ailing.map(|host| Ail(index, host, false)));
            let routes = cluster.routes.iter().enumerate();
            let wrong = routes.filter(|(_, route)| **route == Route::Stranger);
            changes.extend(wrong.map(|(url, _)| SetRoute(index, url, Route::Host(0))));
            let powerless = matches!(cluster.rights, Rights::Nothing | Rights::Revoked);
            changes.extend(powerless.then_some(SetRights(index, Rights::VmAudit)));
            let is_stalled = cluster.hosts.iter().any(|host| host.stalled);
            changes.extend(is_stalled.then_some(StallStatistics(index, false)));
        }
        for (at, guest) in world.guests() {
            changes.extend((guest.hidden && at.0 != STRANGER).then_some(Hide(at, false)));
            changes.extend(
                guest
                    .lock
                    .filter(|lock| *lock != "suspended")
                    .map(|_| Unlock(at)),
            );
        }
        self.world.note("the faults end".into());
        self.world.flaky = false;
        self.world.leases_unreadable = false;
        self.world.ambush = None;
        self.world.apply_all(changes);
    }
}
