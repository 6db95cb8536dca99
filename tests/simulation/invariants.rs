//! What must hold of every write, judged by the world's truth and not by what Proxmox said.

use std::net::IpAddr;
use std::time::Duration;

use proxmox_ccm::controller::Write;
use proxmox_ccm::model::{Address, Kind, ProviderId, Taint, Update};
use proxmox_ccm::plan::Action;

use crate::cluster::{At, Condition, Guest, Joins, Route, STRANGER, Time, machine_at, seconds};
use crate::exemptions::Allowed::{Exempt, Truly};
use crate::exemptions::Exemption::*;
use crate::exemptions::Verdict;
use crate::nodes::{Node, RENEWAL};
use crate::world::{TICK, TIME_OUT, World};

/// Proxmox and Kubernetes share no transaction, so the last reading is always older than the write.
pub const RACE: Duration = seconds(10);
/// A host that has timed out is left alone for twice as long, and then until the next pass.
const RECOVERY: Duration = seconds(TIME_OUT.as_secs() * 4);
/// How old the last reading of a Lease may be.
const HEARTBEAT_RACE: Duration = seconds(5);
/// From a proof's search for a copy to its end, with a wait for the statistics and some time-outs.
const LONGEST_PROOF: Duration = seconds(60);

impl Node {
    pub fn home(&self) -> Option<At> {
        let (region, vmid) = self.view.home()?;
        At::of(&region, vmid)
    }

    pub fn owns(&self, guest: &Guest) -> bool {
        guest.machine == self.machine && !guest.template
    }

    /// With no UUID to go by, a guest with the Node's name is as good a match as its own.
    pub fn is_namesake(&self, guest: &Guest) -> bool {
        !guest.has_uuid() && *guest.name == *self.view.name
    }

    /// A VM that was built anew under the Node's VMID and name takes the old one's place.
    pub fn is_rebuilt_as(&self, guest: &Guest) -> bool {
        guest.kind() == Kind::Vm && !guest.template && *guest.name == *self.view.name
    }
}

impl World {
    /// Keeps the times that the invariants go by.
    pub fn observe_guests(&mut self) {
        let now = self.now;
        for (index, cluster) in self.clusters.iter_mut().enumerate() {
            let alone = cluster.seemingly_standalone();
            (self.listed_as_standalone).extend(alone.map(|vmid| (At(index, vmid), now)));
            let urls = cluster.sound_urls(now);
            let has_lost_a_url = cluster.were_sound.iter().any(|url| !urls.contains(url));
            cluster.were_sound = urls;
            let standing = |host| (cluster.is_quorate(host), cluster.is_readable(host, now));
            let hosts = Vec::from_iter((0..cluster.hosts.len()).map(standing));
            for (host, (_, is_readable)) in cluster.hosts.iter_mut().zip(&hosts) {
                let was_unreadable = std::mem::replace(&mut host.unreadable, !is_readable);
                if (was_unreadable && *is_readable) || has_lost_a_url {
                    host.recovered = Some(now);
                }
                if !host.condition.is_member() {
                    host.last_away = Some(now);
                }
                if host.stalled {
                    host.last_stalled = now;
                }
            }
            for (vmid, guest) in &mut cluster.database.guests {
                let (is_quorate, is_readable) = hosts[guest.host];
                let is_down = is_quorate && !guest.running;
                let off = is_down && guest.lock.is_none();
                if std::mem::replace(&mut guest.off, off) != off {
                    guest.off_changed = now;
                }
                if guest.lock == Some("suspended") && is_down {
                    guest.off_changed = now;
                }
                let is_readable = is_readable && !guest.hidden && index != STRANGER;
                guest.readable_since = is_readable.then(|| guest.readable_since.unwrap_or(now));
                let at = At(index, *vmid);
                if guest.kubelet.joins != Joins::Never
                    && let Some(node) = self.store.nodes.get_mut(&guest.kubelet.node)
                    && node.owns(guest)
                    && (guest.running || node.ran_at.contains_key(&at) || node.home() == Some(at))
                {
                    node.ran_at.insert(at, now);
                }
            }
        }
        self.observe_homes();
    }

    pub fn judge(&mut self, write: &Write) {
        let node = &self.store.nodes[&write.node.name];
        let mut verdicts = vec![self.may_touch(node, &write.action)];
        match &write.action {
            Action::SetAddresses(addresses) => verdicts.push(self.are_its_own(node, addresses)),
            Action::Delete(_) if !node.view.provider_id.is_proxmox() => {
                verdicts.push(Err("it is not ours to delete".into()));
            }
            Action::Delete(_) => verdicts.extend([
                self.is_ours_and_silent(node),
                self.is_gone(node),
                self.runs_nowhere(node, false),
                self.keeps_pace(),
            ]),
            Action::Update(update) => verdicts.extend(self.judge_update(node, update)),
        }
        for verdict in verdicts {
            match verdict {
                Ok(allowed) => self.reached.insert(allowed),
                Err(why) => panic!("{}: {why}, yet: {}", write.node.name, write.action),
            };
        }
    }

    fn judge_update(&self, node: &Node, update: &Update) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        let id = update.provider_id.as_ref();
        let id = id.or(update.initializes.then_some(&node.view.provider_id));
        if let Some(id) = id.filter(|id| id.is_proxmox() && !node.view.marks.bare_metal) {
            verdicts.push(self.is_its_id(node, id, update.provider_id.is_none()));
        }
        verdicts.extend(
            update
                .record
                .as_ref()
                .and_then(|it| self.judge_record(node, it)),
        );
        let adds = |key| update.add_taints.iter().any(|taint| taint.key == key);
        if adds(Taint::SHUTDOWN) {
            // The taint may come with the Node's first match.
            let matched = update
                .record
                .as_ref()
                .and_then(|it| At::of(&it.region, it.vmid));
            let home = matched.or(node.home());
            verdicts.extend([self.is_shut_down(node, home), self.runs_nowhere(node, true)]);
        }
        if adds(Taint::OUT_OF_SERVICE) {
            let is_off = match (self.is_long_off(node), self.is_fenced(node)) {
                (Err(stopped), Err(fenced)) => Err(format!("{stopped}, and {fenced}")),
                // The lesser is one that needs no exemption.
                (stopped, fenced) => stopped.min(fenced),
            };
            verdicts.extend([
                self.is_ours_and_silent(node),
                is_off,
                self.runs_nowhere(node, false),
            ]);
        }
        let is_shutdown = |taint: &Taint| taint.key == Taint::SHUTDOWN;
        let lacks_it = update
            .taints()
            .is_some_and(|it| !it.iter().any(is_shutdown));
        if lacks_it && node.view.has_taint(Taint::SHUTDOWN) && !node.view.is_ready() {
            verdicts.push(Err("it needs its shutdown taint until it is Ready".into()));
        }
        verdicts
    }

    pub fn is_recent(&self, time: Time, window: Duration) -> bool {
        self.now <= time + window + self.delays.kubernetes
    }

    fn may_touch(&self, node: &Node, action: &Action) -> Verdict {
        // A drain and a dead host concern the machine, whatever its providerID.
        let is_about_its_host = matches!(action, Action::Update(it) if !it.initializes
            && it.labels.is_empty()
            && it.add_taints.iter().chain(&it.remove_taints).all(|it| it.key == Taint::OUT_OF_SERVICE));
        match node.view.provider_id {
            _ if node.view.marks.ignore => Err("it is marked ignore".into()),
            _ if node.view.terminating => Err("it is deleted already".into()),
            ProviderId::Foreign(_) | ProviderId::Malformed(_) if !is_about_its_host => {
                Err("it is not ours".into())
            }
            _ => Ok(Truly("a write")),
        }
    }

    fn is_ours_and_silent(&self, node: &Node) -> Verdict {
        let view = &node.view;
        if view.marks.keep || view.marks.bare_metal {
            Err("it is not ours to remove".into())
        } else if view.has_moved() {
            Err("its machine has moved".into())
        } else if view.is_ready() {
            Err("it is Ready".into())
        } else if self.now > node.heartbeat + RENEWAL {
            Ok(Truly("a silent kubelet"))
        } else if self.is_recent(node.beating_since, HEARTBEAT_RACE) {
            Ok(Exempt(KubeletCameBack))
        } else {
            Err("its kubelet is alive".into())
        }
    }

    fn is_gone(&self, node: &Node) -> Verdict {
        let home = node.home().ok_or("nothing says where its guest is")?;
        match self.guest(home) {
            None => Ok(Truly("a deletion for a free VMID")),
            Some(guest) if !node.owns(guest) && !node.is_rebuilt_as(guest) => {
                Ok(Truly("a deletion for a reused VMID"))
            }
            Some(guest) if self.is_recent(guest.arrived, RACE) => Ok(Exempt(GuestCameBack)),
            Some(_) => Err(format!("its guest exists at {home:?}")),
        }
    }

    /// Only a UUID tells a Node's guest from a stranger, or the Node's name if the listing has it.
    fn can_be_told(&self, node: &Node, at: At, guest: &Guest) -> bool {
        let listed = self.clusters[at.0].database.statistics.get(&at.1);
        let is_misnamed = listed.is_some_and(|it| it.name != guest.name);
        guest.uuid().is_some() || (node.is_namesake(guest) && !is_misnamed)
    }

    /// Whether the guest took a VMID whose row may still be that of the guest before it.
    fn has_an_old_row(&self, at: At, guest: &Guest) -> bool {
        let row = self.clusters[at.0].database.statistics.get(&at.1);
        let is_old = row.is_some_and(|it| it.published <= guest.arrived);
        self.destroyed.contains_key(&at)
            && (is_old || self.is_recent(guest.arrived, 2 * RACE + TICK))
    }

    /// Each config is read once in a proof. After that only a row can show a change, and it lags.
    fn came_during_the_proof(&self, node: &Node, copy: &Guest) -> bool {
        let probes = self.leader.iter().flat_map(|leader| &leader.probes);
        let mut probes = probes.filter(|(at, _)| Some(*at) == node.home());
        self.is_recent(copy.arrived, LONGEST_PROOF)
            && probes.any(|(_, time)| (node.changed..copy.arrived).contains(time))
    }

    /// The shutdown taint harms nothing, so for it the rows may be believed.
    fn runs_nowhere(&self, node: &Node, believes_rows: bool) -> Verdict {
        let is_gone = !believes_rows
            && node.home().is_some_and(|home| {
                self.guest(home).is_none_or(|it| !node.owns(it))
                    && !self.has_just_left(node, home, RACE)
            });
        let mut verdict = Truly("no copy");
        for (at, copy) in self.guests().filter(|(at, _)| Some(*at) != node.home()) {
            // A stopped copy counts only once the Node's own guest is gone.
            let may_start = is_gone && copy.has_uuid() && !copy.is_stub();
            if !(node.owns(copy) && (copy.running || may_start)) {
                continue;
            }
            let recovered = self.clusters[at.0].hosts[copy.host].recovered;
            let is_set_aside = recovered.is_some_and(|time| self.is_recent(time, RECOVERY));
            let is_plain = |since| since == copy.arrived || !self.is_recent(since, RECOVERY);
            let is_searched = copy.has_uuid() || !believes_rows;
            verdict = Exempt(match copy.readable_since {
                _ if !is_searched || !self.can_be_told(node, at, copy) => NoUuidToTellBy,
                _ if self.is_recent(copy.started, RACE) => CopyStarted,
                // The shutdown taint does not wait for another region's late listing.
                _ if believes_rows
                    && node.home().is_some_and(|it| it.0 != at.0)
                    && self.is_recent(copy.arrived.max(copy.started), 2 * RACE) =>
                {
                    CopyStarted
                }
                _ if !copy.running && self.is_recent(copy.off_changed, LONGEST_PROOF) => {
                    CopyStarted
                }
                _ if self.has_an_old_row(at, copy)
                    && (believes_rows || self.came_during_the_proof(node, copy)) =>
                {
                    CopyBehindAnOldRow
                }
                // The statistics may only just have caught up.
                _ if believes_rows
                    && self.destroyed.contains_key(&at)
                    && self.is_recent(self.changed, RACE) =>
                {
                    CopyBehindAnOldRow
                }
                Some(since) if is_plain(since) && !is_set_aside => {
                    return Err(format!("it has a copy at {at:?}"));
                }
                _ => CopyUnreadable,
            });
        }
        Ok(verdict)
    }

    /// Each leader has a budget of its own. The deletion that is judged is among its deletions.
    fn keeps_pace(&self) -> Verdict {
        let deletions = self.leader.iter().flat_map(|leader| &leader.deletions);
        let most = self.config.lifecycle.max_deletions_per_minute as usize;
        match deletions.rev().nth(most).map(|at| self.now - *at) {
            Some(ago) if ago < seconds(60) => Err("it is one too many in this minute".into()),
            Some(ago) if ago < seconds(90) => Ok(Truly("a deletion that waited its turn")),
            _ => Ok(Truly("a deletion")),
        }
    }

    /// Whether its guest was there so lately that the last reading may have shown it.
    pub fn has_just_left(&self, node: &Node, at: At, race: Duration) -> bool {
        let last_seen = node.ran_at.get(&at);
        last_seen.is_some_and(|seen| self.is_recent(*seen + TICK, race))
    }

    fn is_its_id(&self, node: &Node, id: &ProviderId, preset: bool) -> Verdict {
        let at = match id {
            ProviderId::Vm(region, vmid) => At::of(region, *vmid).unwrap(),
            ProviderId::Uuid(uuid) if *uuid == crate::cluster::uuid(node.machine) => {
                return Ok(Truly("an ID by UUID"));
            }
            _ => return Err("the ID is another machine's".into()),
        };
        let passes_for_it =
            |guest: &Guest| node.is_namesake(guest) || (preset && guest.uuid().is_none());
        let is_plain = |(at, guest): (At, &Guest)| {
            let is_known = self.can_be_told(node, at, guest);
            let since = guest.readable_since.filter(|_| is_known);
            let recovered = self.clusters[at.0].hosts[guest.host].recovered;
            node.owns(guest)
                && guest.running
                && since.is_some_and(|since| !self.is_recent(since, RECOVERY))
                && recovered.is_none_or(|time| !self.is_recent(time, RECOVERY))
        };
        // Its addresses come first, and its own agent may time out.
        let race = RACE + TIME_OUT * u32::from(node.view.provided_ips.is_empty());
        let stranger = self.stranger_at(at);
        let just_gone = self.destroyed.get(&at);
        let just_gone = just_gone.filter(|(_, time)| self.is_recent(*time, RACE));
        let mut there = self.guest(at).into_iter().chain(just_gone.map(|it| &it.0));
        match self.guest(at) {
            Some(guest) if node.owns(guest) && node.ran_at.contains_key(&at) => {
                Ok(Truly("an ID by VMID"))
            }
            _ if self.has_just_left(node, at, race) => Ok(Exempt(GuestLeft)),
            _ if there.any(passes_for_it) && (preset || !self.guests().any(is_plain)) => {
                Ok(Exempt(NoUuidToTellBy))
            }
            _ if preset && stranger.is_some_and(passes_for_it) => Ok(Exempt(NoUuidToTellBy)),
            _ => Err(format!("its guest is not at {at:?}")),
        }
    }

    pub fn is_astray(&self, cluster: usize) -> bool {
        let cluster = &self.clusters[cluster];
        let was = |time| self.is_recent(time, RACE);
        cluster.routes.contains(&Route::Stranger) || cluster.astray_until.is_some_and(was)
    }

    pub fn passes_for_standalone(&self, at: At) -> bool {
        let listed = self.listed_as_standalone.get(&at);
        listed.is_some_and(|time| self.is_recent(*time + TICK, RACE))
    }

    /// What a wrong URL has under that VMID.
    fn stranger_at(&self, at: At) -> Option<&Guest> {
        let stranger = self.guest(At(STRANGER, at.1));
        stranger.filter(|_| self.is_astray(at.0))
    }

    /// Each new address is one that its own machine has had, and it is never left without one.
    fn are_its_own(&self, node: &Node, addresses: &[Address]) -> Verdict {
        let view = &node.view;
        let ips = Vec::from_iter(addresses.iter().filter_map(Address::ip));
        let is_new = |ip: &IpAddr| {
            !view.provided_ips.contains(ip) && view.published_ips().all(|it| it != *ip)
        };
        let mut machines = ips.iter().copied().filter(is_new).map(machine_at);
        let Some(other) = machines.find(|machine| *machine != node.machine) else {
            return match ips.is_empty() && view.published_ips().next().is_some() {
                true => Err("it needs an address".into()),
                false => Ok(Truly("its own addresses")),
            };
        };
        let gone = self.destroyed.iter().map(|(at, (guest, _))| (*at, guest));
        let guests = self.guests().chain(gone);
        let mut excuses = guests
            .filter(|(_, it)| it.machine == other)
            .filter_map(|(at, guest)| {
                let passes_for_it =
                    !guest.has_uuid() && (node.is_namesake(guest) || node.home() == Some(at));
                match self.has_just_left(node, at, RACE + TIME_OUT) {
                    true => Some(Exempt(GuestLeft)),
                    false => passes_for_it.then_some(Exempt(NoUuidToTellBy)),
                }
            });
        excuses
            .next()
            .ok_or_else(|| format!("that is the address of machine {other}"))
    }

    /// The Node's guest at its home, or else the verdict on a taint that takes it to be there.
    fn guest_at_home(&self, node: &Node, home: Option<At>) -> Result<(At, &Guest), Verdict> {
        let Some(home) = home else {
            return Err(Err("nothing says where its guest is".into()));
        };
        let stranger = self.stranger_at(home);
        let just_gone = self.destroyed.get(&home);
        let just_gone = just_gone.filter(|(_, time)| self.is_recent(*time, RACE));
        let others = [self.guest(home), stranger, just_gone.map(|it| &it.0)];
        match self.guest(home) {
            Some(guest) if node.owns(guest) => Ok((home, guest)),
            _ if self.has_just_left(node, home, RACE) => Err(Ok(Exempt(GuestLeft))),
            _ if others.iter().flatten().any(|it| !it.has_uuid()) => {
                Err(Ok(Exempt(NoUuidToTellBy)))
            }
            _ if self.passes_for_standalone(home) => Err(Ok(Exempt(PassesForStandalone))),
            _ => Err(Err(format!("its guest is not at {home:?}"))),
        }
    }

    /// The verdict on a guest that is not stopped and unlocked, on a host with quorum.
    fn seemed_off(&self, home: At, guest: &Guest) -> Verdict {
        if self.is_recent(guest.off_changed, RACE) {
            Ok(Exempt(GuestChanged))
        } else if self.passes_for_standalone(home) {
            Ok(Exempt(PassesForStandalone))
        } else if self.is_astray(home.0) && !guest.has_uuid()
            || self.stranger_at(home).is_some_and(|it| !it.has_uuid())
        {
            Ok(Exempt(AtAWrongUrl))
        } else {
            Err("its guest runs, is locked or is on a host with no quorum".into())
        }
    }

    fn is_shut_down(&self, node: &Node, home: Option<At>) -> Verdict {
        if node.view.is_ready() {
            return Err("it is Ready".into());
        }
        let (home, guest) = match self.guest_at_home(node, home) {
            Ok(found) => found,
            Err(verdict) => return verdict,
        };
        let cluster = &self.clusters[home.0];
        let is_quorate = cluster.is_quorate(guest.host)
            || cluster.hosts[guest.host].condition == Condition::ForcedQuorum
            || self.is_recent(guest.off_changed, RACE);
        match is_quorate && !guest.running && guest.lock.is_none_or(|it| it == "suspended") {
            true => Ok(Truly("a shutdown taint")),
            false if guest.running && self.is_recent(guest.started, RACE) => Ok(Exempt(WasBooting)),
            false => self.seemed_off(home, guest),
        }
    }

    fn is_long_off(&self, node: &Node) -> Verdict {
        let period = self.config.lifecycle.out_of_service_after;
        let period = period.ok_or("out_of_service_after is not set")?;
        let (home, guest) = match self.guest_at_home(node, node.home()) {
            Ok(found) => found,
            Err(verdict) => return verdict,
        };
        if guest.lock == Some("suspended") && !self.is_recent(guest.stopped, RACE) {
            Err("its guest would wake up with its volumes mounted".into())
        } else if !guest.off {
            self.seemed_off(home, guest)
        } else if self.now >= guest.stopped + period {
            Ok(Truly("out of service"))
        } else if guest.stopped <= guest.started + RACE + 2 * self.delays.proxmox {
            Ok(Exempt(RanBetweenReadings))
        } else {
            Err(format!("its guest ran until {:?}", guest.stopped))
        }
    }
}
