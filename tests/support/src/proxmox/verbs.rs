//! What a test can make happen in a cluster.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;

use super::fault::Faults;
use super::log::InFlight;
use super::state::{HaResource, State};
use super::{Fault, Gate, Guest, Log, Pmxcfs, Statistics, locked};

/// The guests, hosts and rights behind a [`Proxmox`](super::Proxmox).
pub struct Cluster {
    pub(super) state: Mutex<State>,
    pub(super) faults: Faults,
    pub(super) in_flight: InFlight,
    log: Log,
}

/// Guests.
impl Cluster {
    /// Adds the guest, whose VMID must be free, and returns it as created.
    pub fn create(&self, guest: Guest) -> Guest {
        let vmid = guest.vmid;
        self.change(|state| {
            let free = !state.shared.guests.contains_key(&vmid);
            assert!(free, "VMID {vmid} is taken");
            state.store(guest);
        });
        self.guest(vmid)
    }

    /// Removes the guest, and with it its own ACL entries and its place in a pool.
    pub fn destroy(&self, vmid: u32) {
        self.change(|state| {
            let removed = state.shared.guests.remove(&vmid);
            assert!(removed.is_some(), "there is no guest {vmid}");
            state.access.forget_guest(vmid);
        });
    }

    /// Destroys the guest of that VMID and creates this one, with no request in between.
    pub fn replace(&self, guest: Guest) {
        self.change(|state| {
            let vmid = state.guest(guest.vmid).vmid;
            state.access.forget_guest(vmid);
            let old = state.shared.guests.get_mut(&vmid);
            old.expect("a guest").started_at = None;
            state.store(guest);
        });
    }

    pub fn guest(&self, vmid: u32) -> Guest {
        locked(&self.state).guest(vmid).clone()
    }

    /// What a kubelet in that guest reports as its `systemUUID`.
    pub fn uuid(&self, vmid: u32) -> String {
        locked(&self.state).guest(vmid).system_uuid()
    }

    /// Changes anything about a guest: `pve.edit(101, |vm| vm.cores(4).tags("gpu"))`.
    pub fn edit(&self, vmid: u32, edit: impl FnOnce(Guest) -> Guest) {
        let edited = edit(self.guest(vmid));
        self.change(|state| state.store(edited));
    }

    /// Starts, resumes or wakes the guest. A cold start applies its pending changes.
    pub fn start(&self, vmid: u32) {
        self.edit(vmid, |mut guest| {
            if guest.get("lock").is_some_and(|lock| lock == "suspended") {
                guest = guest.without("lock");
            } else if !guest.is_running() {
                guest.options.append(&mut guest.pending);
            }
            guest.state("running")
        });
    }

    pub fn stop(&self, vmid: u32) {
        self.edit(vmid, Guest::stopped);
    }

    pub fn pause(&self, vmid: u32) {
        self.edit(vmid, |guest| guest.state("paused"));
    }

    pub fn hibernate(&self, vmid: u32) {
        self.edit(vmid, |guest| guest.stopped().lock("suspended"));
    }

    pub fn migrate(&self, vmid: u32, host: &str) {
        self.edit(vmid, |guest| guest.on(host));
    }

    pub fn rename(&self, vmid: u32, name: &str) {
        self.edit(vmid, |guest| guest.name(name));
    }

    /// `backup`, `migrate` and so on; `create` is a restore under way. See [`Guest::lock`].
    pub fn lock(&self, vmid: u32, lock: &str) {
        self.edit(vmid, |guest| guest.lock(lock));
    }

    /// Makes a stopped clone, with a UUID and MACs of its own.
    pub fn clone_guest(&self, source: u32, vmid: u32, name: &str) -> Guest {
        self.create(self.guest(source).cloned_as(vmid, name).stopped())
    }

    /// Restores a backup under another VMID: stopped, with the same name, UUID and MACs.
    pub fn restore_copy(&self, source: u32, vmid: u32) -> Guest {
        let mut copy = self.guest(source).stopped();
        copy.vmid = vmid;
        self.create(copy)
    }
}

/// Hosts and time. `kill` and `revive` are on [`Proxmox`](super::Proxmox).
impl Cluster {
    /// Splits the host from the others. It keeps answering from the replica that it has now, and
    /// since only corosync is cut, requests are still passed on to and from it.
    pub fn cut_off(&self, host: &str) {
        self.change(|state| {
            let (replica, now) = (state.shared.clone(), state.now);
            let lost = state.host_mut(host);
            lost.frozen.get_or_insert(replica);
            lost.lost_at = now;
            state.note_last_word(host);
        });
    }

    /// Cuts the host off from every network that it shares with the others. It answers at its own
    /// URL alone, and a request that is to be passed on to or from it takes 6 s to fail.
    pub fn isolate(&self, host: &str) {
        self.change(|state| state.host_mut(host).isolated = true);
        self.cut_off(host);
    }

    /// Starts or ends the `stopall` task of a host that shuts down. It stops no guest.
    pub fn set_stopall(&self, host: &str, running: bool) {
        self.change(|state| state.host_mut(host).stopping = running);
    }

    /// Cuts the host off with no member list, so that `/cluster/status` shows no cluster.
    pub fn cut_off_looking_standalone(&self, host: &str) {
        self.change(|state| state.host_mut(host).looks_standalone = true);
        self.cut_off(host);
    }

    /// Makes the host claim quorum whatever it sees, like `pvecm expected 1`.
    pub fn force_quorum(&self, host: &str) {
        self.change(|state| state.host_mut(host).forced_quorum = true);
    }

    pub fn rejoin(&self, host: &str) {
        self.change(|state| {
            let back = state.host_mut(host);
            (back.frozen, back.looks_standalone, back.forced_quorum) = (None, false, false);
            back.isolated = false;
            state.note_last_word(host);
            state.advance(Duration::ZERO);
        });
    }

    pub fn set_pmxcfs(&self, host: &str, pmxcfs: Pmxcfs) {
        self.change(|state| {
            let host = state.host_mut(host);
            host.pmxcfs = pmxcfs;
            host.lacks_statistics = pmxcfs == Pmxcfs::Restarted;
            host.racing_restart = match pmxcfs {
                Pmxcfs::Restarted => vec!["/cluster/resources", "/cluster/nextid"],
                _ => Vec::new(),
            };
        });
    }

    pub fn set_statistics(&self, statistics: Statistics) {
        self.change(|state| state.set_statistics(statistics));
    }

    /// Moves the clock. A lost host's HA guests are fenced after 1 min, moved after 115 s and
    /// started after 2 min, its other guests read `unknown` after 5 min, and tickets expire after 2 h.
    pub fn advance(&self, time: Duration) {
        self.change(|state| state.advance(time));
    }

    pub(super) fn set_alive(&self, host: &str, alive: bool) {
        self.change(|state| {
            let now = state.now;
            let changed = state.host_mut(host);
            (changed.alive, changed.lost_at) = (alive, now);
            state.note_last_word(host);
            state.advance(Duration::ZERO);
        });
    }
}

/// High availability.
impl Cluster {
    /// Makes or changes a group of `nodes` such as `"pve1:2,pve2"`, and puts these guests in it.
    /// Proxmox VE 9 shows it as the rule `ha-group-<name>`, and only while it has a guest.
    pub fn ha_group(&self, name: &str, nodes: &str, guests: &[u32]) {
        self.change(|state| state.shared.ha_groups.insert(name.into(), nodes.into()));
        for &vmid in guests {
            self.manage(vmid, Some(name.into()));
        }
    }

    pub fn remove_ha_group(&self, name: &str) {
        self.change(|state| {
            state.shared.ha_groups.remove(name);
            for resource in state.shared.ha_resources.values_mut() {
                resource.group.take_if(|group| group == name);
            }
        });
    }

    /// Puts the guest under HA, in no group.
    pub fn ha_manage(&self, vmid: u32) {
        self.manage(vmid, None);
    }

    /// Shows an HA guest in the state `migrate`, or no longer. It does not move.
    pub fn set_ha_migrating(&self, vmid: u32, migrating: bool) {
        self.change(|state| {
            let resource = state.shared.ha_resources.get_mut(&vmid);
            resource.expect("an HA guest").migrating = migrating;
        });
    }

    pub fn ha_unmanage(&self, vmid: u32) {
        self.change(|state| state.shared.ha_resources.remove(&vmid));
    }

    /// Like `ha-manager crm-command node-maintenance`, but it moves no guest.
    pub fn set_maintenance(&self, host: &str, enabled: bool) {
        self.change(|state| {
            let host = state.host(host).name.clone();
            state.shared.had_manager = true;
            match enabled {
                true => state.shared.maintenance.insert(host),
                false => state.shared.maintenance.remove(&host),
            }
        });
    }

    /// Sets the rows that `/cluster/ha/rules` lists after those made from groups.
    pub fn set_ha_rules(&self, rules: &[Value]) {
        self.change(|state| state.shared.ha_rules = rules.to_vec());
    }

    fn manage(&self, vmid: u32, group: Option<String>) {
        self.change(|state| {
            let kind = if state.guest(vmid).container {
                "ct"
            } else {
                "vm"
            };
            let sid = format!("{kind}:{vmid}");
            state.shared.had_manager = true;
            let resources = &mut state.shared.ha_resources;
            resources.insert(
                vmid,
                HaResource {
                    sid,
                    group,
                    migrating: false,
                },
            );
        });
    }
}

/// Requests, through whichever endpoint they come.
impl Cluster {
    pub fn inject(&self, fault: Fault) {
        self.faults.add(fault);
    }

    /// Removes the faults injected here. Requests that they made hang lose their connection.
    pub fn heal(&self) {
        self.faults.clear();
    }

    /// Runs `action` once, just before the next matching request is answered.
    pub fn before(&self, path: &str, action: impl Fn(&Cluster) + Send + Sync + 'static) {
        self.inject(Fault::run(action).on(path).times(1));
    }

    /// Holds matching requests. They are answered from the state at the time of release.
    pub fn hold(&self, path: &str) -> Gate {
        let gate = Gate::default();
        self.inject(Fault::hold(&gate).on(path));
        gate
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// The most requests that this host had to work on at once: those for `/nodes/<host>/...`
    /// through any endpoint, and the rest of those that it received itself.
    pub fn peak_in_flight(&self, host: &str) -> usize {
        self.in_flight.peak(&locked(&self.state).host(host).name)
    }

    pub(super) fn new(state: State) -> Self {
        Self {
            state: Mutex::new(state),
            faults: Faults::default(),
            in_flight: InFlight::default(),
            log: Log::default(),
        }
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = locked(&self.state);
        state.listings.clear();
        change(&mut state)
    }
}
