//! All that can happen to the world. What Proxmox would refuse does not happen.

use proxmox_ccm::model::Marks;

use crate::cluster::{
    Agent, At, Condition, Guest, Health, Joins, Kubelet, Make, Rights, Route, STRANGER, Time,
};
use crate::ha::Order;
use crate::world::World;

/// Where a change names two numbers, they are a cluster and one of its hosts or URLs.
#[derive(Clone, Debug)]
pub enum Change {
    /// Makes a running guest on that host. A clone is the same, after `Lock(_, "clone")`.
    Create(At, usize, String, Make, Joins),
    Destroy(At),
    /// Restores a stopped copy on that host, from the last backup of the first VMID.
    Restore(At, At, usize),
    /// Starts a restored copy under the lock `create`, as a live restore does.
    StartLive(At),
    Start(At),
    Stop(At),
    Hibernate(At),
    Migrate(At, usize),
    /// `qm remote-migrate` to that host of another cluster, with or without `--delete`. The kubelet
    /// notices nothing. A source that stays is stopped, and locked.
    MoveAway(At, At, usize, bool),
    /// HA fences the guest's lost host, and starts it on another.
    Recover(At, usize),
    /// With `create`, `clone` or `destroyed` the guest stops, and its config is a stub.
    Lock(At, &'static str),
    Unlock(At),
    Rename(At, String),
    Resize(At, u32),
    Tag(At, bool),
    MakeTemplate(At),
    Hide(At, bool),
    SetKubelet(At, Health),
    SetAgent(At, Agent),
    NewLease(At),

    SetHost(usize, usize, Condition),
    Ail(usize, usize, bool),
    RestartPmxcfs(usize, usize, Time),
    SetRoute(usize, usize, Route),
    SetRights(usize, Rights),
    StallStatistics(usize, bool),
    StallHost(usize, usize, bool),
    FailHa(usize, bool),
    Ha(usize, Order),

    Mark(String, Marks),
    /// Leaves the Node as the Go controller would have.
    DropRecord(String),
    DeleteNode(String),
    Finalizer(String, bool),
    /// Another controller takes the shutdown taint off every Node, again and again.
    Meddle(bool),

    StopController,
    NewLeader,
    Reload,
}

impl World {
    pub fn apply(&mut self, change: Change) {
        self.apply_all([change]);
    }

    /// In one instant.
    pub fn apply_all(&mut self, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            if self.attempt(&change).is_some() {
                self.changed = self.now;
                self.note(format!("{change:?}"));
            }
        }
        self.observe_guests();
    }

    fn guest_mut(&mut self, at: At) -> Option<&mut Guest> {
        self.clusters[at.0].database.guests.get_mut(&at.1)
    }

    /// A guest whose config can be written.
    fn writable(&mut self, at: At) -> Option<&mut Guest> {
        let is_quorate = self.clusters[at.0].is_quorate(self.guest(at)?.host);
        self.guest_mut(at).filter(|_| is_quorate)
    }

    fn unlocked(&mut self, at: At) -> Option<&mut Guest> {
        self.writable(at)
            .filter(|guest| guest.lock.is_none() && !guest.template)
    }

    fn add(&mut self, at: At, guest: Guest) -> Option<()> {
        (self.guest(at).is_none() && self.clusters[at.0].is_quorate(guest.host)).then(|| {
            self.backups.insert(at, guest.clone());
            self.clusters[at.0].database.guests.insert(at.1, guest);
        })
    }

    fn attempt(&mut self, change: &Change) -> Option<()> {
        let now = self.now;
        match *change {
            Change::Create(at, host, ref name, make, joins) => {
                self.machines += 1;
                self.add(at, new_guest(self.machines, host, name, make, joins, now))?;
            }
            Change::Destroy(at) => {
                self.writable(at)?;
                let guest = self.clusters[at.0].database.guests.remove(&at.1)?;
                self.destroyed.insert(at, (guest, now));
            }
            Change::Restore(from, to, host) => {
                let copy = Guest {
                    host,
                    running: false,
                    arrived: now,
                    started: now,
                    off: false,
                    stopped: now,
                    off_changed: now,
                    ..self.backups.get(&from)?.clone()
                };
                self.add(to, copy)?;
            }
            Change::Start(at) => {
                let guest = self.writable(at).filter(|guest| !guest.template)?;
                guest.lock.take_if(|lock| *lock == "suspended");
                guest.lock.is_none().then(|| guest.set_running(true, now))?;
            }
            Change::StartLive(at) => {
                let guest = self.unlocked(at).filter(|guest| !guest.running)?;
                guest.set_running(true, now);
                guest.lock = Some("create");
            }
            Change::Stop(at) => self.guest_mut(at)?.set_running(false, now),
            Change::Hibernate(at) => {
                let guest = self.unlocked(at).filter(|guest| guest.running)?;
                guest.set_running(false, now);
                guest.lock = Some("suspended");
            }
            Change::Migrate(at, host) => {
                self.clusters[at.0].is_quorate(host).then_some(())?;
                let guest = self.unlocked(at).filter(|guest| guest.host != host)?;
                (guest.host, guest.process_since) = (host, now);
            }
            Change::MoveAway(from, to, host, deletes) => {
                let source = self
                    .unlocked(from)
                    .filter(|it| it.running && from.0 != to.0)?;
                let moved = Guest {
                    host,
                    arrived: now,
                    process_since: now,
                    readable_since: None,
                    // Else a wrong URL would be right about it.
                    hidden: to.0 == STRANGER,
                    ..source.clone()
                };
                self.add(to, moved)?;
                self.attempt(&Change::Stop(from))?;
                self.attempt(&match deletes {
                    true => Change::Destroy(from),
                    false => Change::Lock(from, "migrate"),
                })?;
            }
            Change::Recover(at, host) => {
                let (cluster, guest) = (&self.clusters[at.0], self.guest(at)?);
                let is_lost = !cluster.hosts[guest.host].condition.is_member();
                let can = is_lost && cluster.is_quorate(host) && guest.lock.is_none();
                let guest = self.guest_mut(at).filter(|guest| can && !guest.template)?;
                guest.set_running(false, now);
                guest.host = host;
                guest.set_running(true, now);
            }
            Change::Lock(at, lock) => {
                let guest = self.unlocked(at)?;
                guest.lock = Some(lock);
                if ["create", "clone", "destroyed"].contains(&lock) {
                    guest.set_running(false, now);
                }
            }
            Change::Unlock(at) => {
                self.writable(at)?.lock.take()?;
            }
            Change::Rename(at, ref name) => {
                let guest = self.unlocked(at)?;
                guest.name = name.as_str().into();
                guest.arrived = now;
            }
            Change::Resize(at, cpus) => {
                self.unlocked(at)?.cpus = cpus;
                self.backups.get_mut(&at)?.cpus = cpus;
            }
            Change::Tag(at, gpu) => self.unlocked(at)?.gpu = gpu,
            Change::MakeTemplate(at) => {
                let guest = self.unlocked(at)?;
                guest.set_running(false, now);
                guest.template = true;
            }
            Change::Hide(at, hidden) => self.guest_mut(at)?.hidden = hidden,
            Change::SetKubelet(at, health) => self.guest_mut(at)?.kubelet.health = health,
            Change::SetAgent(at, agent) => self.guest_mut(at)?.agent = agent,
            Change::NewLease(at) => self.guest_mut(at)?.leases += 1,

            Change::SetHost(cluster, host, condition) => self.set_host(cluster, host, condition),
            Change::Ail(cluster, host, is) => self.clusters[cluster].hosts[host].ailing = is,
            Change::RestartPmxcfs(cluster, host, takes) => {
                let server = &mut self.clusters[cluster].hosts[host];
                (server.blank_until, server.wiped) = (now + takes, Some(now + takes));
            }
            Change::SetRoute(cluster, url, route) => {
                let cluster = &mut self.clusters[cluster];
                if std::mem::replace(&mut cluster.routes[url], route) == Route::Stranger {
                    cluster.astray_until = Some(now);
                }
            }
            Change::SetRights(cluster, rights) => self.clusters[cluster].rights = rights,
            Change::StallStatistics(cluster, stalled) => {
                let hosts = self.clusters[cluster].hosts.iter_mut();
                hosts.for_each(|host| host.stalled = stalled);
            }
            Change::StallHost(cluster, host, is) => self.clusters[cluster].hosts[host].stalled = is,
            Change::Ha(cluster, order) => self.clusters[cluster].order(order, now),
            Change::FailHa(cluster, fails) => self.clusters[cluster].ha_fails = fails,

            Change::Mark(ref name, marks) => self.store.edit(name, |view| view.marks = marks),
            Change::DropRecord(ref name) => {
                self.store.nodes.get_mut(name.as_str())?.lost_record = true;
                self.store.edit(name, |view| view.record = None);
            }
            Change::DeleteNode(ref name) => self.store.delete(name),
            Change::Finalizer(ref name, holds) => self.store.set_finalizer(name, holds)?,
            Change::Meddle(does) => self.store.has_meddler = does,

            Change::StopController => self.leader = None,
            Change::NewLeader => self.elect(),
            Change::Reload => self.reload(),
        }
        Some(())
    }

    fn set_host(&mut self, cluster: usize, host: usize, condition: Condition) {
        let cluster = &mut self.clusters[cluster];
        let server = &mut cluster.hosts[host];
        server.condition = condition;
        if condition.is_member() {
            server.replica = None;
        } else if server.replica.is_none() {
            server.replica = Some(cluster.database.clone());
        }
        if let Some(lrm) = cluster.ha.lrms.get_mut(host) {
            lrm.follow(condition);
        }
        for guest in cluster.database.guests.values_mut() {
            if guest.host == host && condition == Condition::Dead {
                guest.set_running(false, self.now);
            }
        }
    }
}

fn new_guest(machine: u32, host: usize, name: &str, make: Make, joins: Joins, now: Time) -> Guest {
    Guest {
        machine,
        make,
        name: name.into(),
        host,
        running: true,
        lock: None,
        template: false,
        cpus: 2,
        gpu: false,
        hidden: false,
        kubelet: Kubelet {
            node: name.into(),
            joins,
            registered: false,
            health: Health::Ready,
        },
        agent: Agent::Answers,
        leases: 0,
        arrived: now,
        started: now,
        process_since: now,
        stopped: now,
        off: false,
        off_changed: now,
        readable_since: None,
    }
}
