//! What must hold of every write, judged by the world's truth and not by what Proxmox said.
//!
//! Each exemption is something that no controller could know, and is counted in `reached`.

use std::time::Duration;

use proxmox_ccm::controller::Write;
use proxmox_ccm::model::{Kind, ProviderId, Taint};
use proxmox_ccm::plan::Action;

use crate::cluster::{At, Guest, Joins, Route, STRANGER, Time, seconds};
use crate::nodes::{Node, RENEWAL};
use crate::world::{TICK, TIME_OUT, World};

/// Proxmox and Kubernetes share no transaction, so the last reading is always older than the write.
pub const RACE: Duration = seconds(10);
/// A host that has timed out is left alone for twice as long, and then until the next pass.
const RECOVERY: Duration = seconds(TIME_OUT.as_secs() * 4);
/// How old the last reading of a Lease may be.
const HEARTBEAT_RACE: Duration = seconds(5);

pub type Verdict = Result<&'static str, String>;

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
            let standing = |host| (cluster.is_quorate(host), cluster.is_readable(host, now));
            let hosts = Vec::from_iter((0..cluster.hosts.len()).map(standing));
            for (host, (_, is_readable)) in cluster.hosts.iter_mut().zip(&hosts) {
                if std::mem::replace(&mut host.unreadable, !is_readable) && *is_readable {
                    host.recovered = Some(now);
                }
            }
            for (vmid, guest) in &mut cluster.database.guests {
                let (is_quorate, is_readable) = hosts[guest.host];
                let off = is_quorate && !guest.running && guest.lock.is_none();
                if std::mem::replace(&mut guest.off, off) != off {
                    guest.off_changed = now;
                }
                let is_readable = is_readable && !guest.hidden && index != STRANGER;
                guest.readable_since = is_readable.then(|| guest.readable_since.unwrap_or(now));
                let at = At(index, *vmid);
                if guest.kubelet.joins != Joins::Never
                    && let Some(node) = self.store.nodes.get_mut(&guest.kubelet.node)
                    && node.owns(guest)
                    && (guest.running || node.ran_at.contains_key(&at))
                {
                    node.ran_at.insert(at, now);
                }
            }
        }
    }

    pub fn judge(&mut self, write: &Write) {
        let node = &self.store.nodes[&write.node.name];
        let mut verdicts = vec![self.may_touch(node)];
        match &write.action {
            Action::SetAddresses(_) => {}
            Action::Delete(_) => verdicts.extend([
                self.is_ours_and_silent(node),
                self.is_gone(node),
                self.runs_nowhere(node),
                self.keeps_pace(),
            ]),
            Action::Update(update) => {
                let id = update.provider_id.as_ref();
                let id = id.or(update.initializes.then_some(&node.view.provider_id));
                if let Some(id) = id.filter(|_| !node.view.marks.bare_metal) {
                    verdicts.push(self.is_its_id(node, id, update.provider_id.is_none()));
                }
                let adds = |key| update.add_taints.iter().any(|taint| taint.key == key);
                if adds(Taint::OUT_OF_SERVICE) {
                    let mut said = update.announcements.iter();
                    let is_by_fence = said.any(|it| it.message.contains("has reset itself"));
                    verdicts.extend([
                        self.is_ours_and_silent(node),
                        match is_by_fence {
                            true => self.is_fenced(node),
                            false => self.is_long_off(node),
                        },
                        self.runs_nowhere(node),
                    ]);
                }
            }
        }
        for verdict in verdicts {
            match verdict {
                Ok(reached) => self.reached.insert(reached),
                Err(why) => panic!("{}: {why}, yet: {}", write.node.name, write.action),
            };
        }
    }

    pub fn is_recent(&self, time: Time, window: Duration) -> bool {
        self.now <= time + window + self.delays.kubernetes
    }

    fn may_touch(&self, node: &Node) -> Verdict {
        match node.view.provider_id {
            _ if node.view.marks.ignore => Err("it is marked ignore".into()),
            _ if node.view.terminating => Err("it is deleted already".into()),
            ProviderId::Foreign(_) | ProviderId::Malformed(_) => Err("it is not ours".into()),
            _ => Ok("a write"),
        }
    }

    fn is_ours_and_silent(&self, node: &Node) -> Verdict {
        let view = &node.view;
        if !view.provider_id.is_proxmox() || view.marks.keep || view.marks.bare_metal {
            Err("it is not ours to remove".into())
        } else if view.is_ready() {
            Err("it is Ready".into())
        } else if self.now > node.heartbeat + RENEWAL {
            Ok("a silent kubelet")
        } else if self.is_recent(node.beating_since, HEARTBEAT_RACE) {
            Ok("exempt: the kubelet came back after the last reading")
        } else {
            Err("its kubelet is alive".into())
        }
    }

    fn is_gone(&self, node: &Node) -> Verdict {
        let home = node.home().ok_or("nothing says where its guest is")?;
        match self.guest(home) {
            None => Ok("a deletion for a free VMID"),
            Some(guest) if !node.owns(guest) && !node.is_rebuilt_as(guest) => {
                Ok("a deletion for a reused VMID")
            }
            Some(guest) if self.is_recent(guest.arrived, RACE) => {
                Ok("exempt: the guest came back after the last reading")
            }
            Some(_) => Err(format!("its guest exists at {home:?}")),
        }
    }

    /// Only a UUID tells a Node's guest from a stranger, or the Node's name if the listing has it.
    fn can_be_told(&self, node: &Node, at: At, guest: &Guest) -> bool {
        let listed = self.clusters[at.0].database.statistics.get(&at.1);
        let is_misnamed = listed.is_some_and(|it| it.name != guest.name);
        guest.uuid().is_some() || (node.is_namesake(guest) && !is_misnamed)
    }

    /// Each config is read once in a proof. After that only a row can show a change, and it lags.
    fn is_behind_an_old_row(&self, node: &Node, at: At, copy: &Guest) -> bool {
        let leader = self.leader.as_ref().zip(node.home());
        let began = leader.and_then(|(leader, home)| leader.probed.get(&home));
        let row = self.clusters[at.0].database.statistics.get(&at.1);
        let is_old = row.is_some_and(|it| it.published <= copy.arrived);
        let was_taken = self.destroyed.contains_key(&at);
        was_taken
            && began.is_some_and(|began| copy.arrived > *began)
            && (is_old || self.is_recent(copy.arrived, 2 * RACE + TICK))
    }

    fn runs_nowhere(&self, node: &Node) -> Verdict {
        let mut verdict = "no running copy";
        for (at, copy) in self.guests().filter(|(at, _)| Some(*at) != node.home()) {
            if !(node.owns(copy) && copy.running && self.can_be_told(node, at, copy)) {
                continue;
            }
            let recovered = self.clusters[at.0].hosts[copy.host].recovered;
            let is_set_aside = recovered.is_some_and(|time| self.is_recent(time, RECOVERY));
            let is_new = |since| since == copy.arrived && !is_set_aside;
            verdict = match copy.readable_since {
                _ if self.is_recent(copy.started, RACE) => {
                    "exempt: a copy started after the last reading"
                }
                _ if self.is_behind_an_old_row(node, at, copy) => {
                    "exempt: a copy took a VMID during the proof, and its row had yet to show it"
                }
                Some(since) if is_new(since) || !self.is_recent(since, RECOVERY) => {
                    return Err(format!("it runs at {at:?}"));
                }
                _ => "exempt: a running copy could not be read",
            };
        }
        Ok(verdict)
    }

    /// Each leader has a budget of its own.
    fn keeps_pace(&self) -> Verdict {
        let deletions = self.leader.iter().flat_map(|leader| &leader.deletions);
        let count = deletions.filter(|at| self.now < **at + seconds(60)).count();
        if count > self.config.lifecycle.max_deletions_per_minute as usize {
            return Err(format!("it is deletion {count} of this minute"));
        }
        Ok("a deletion")
    }

    fn is_its_id(&self, node: &Node, id: &ProviderId, preset: bool) -> Verdict {
        let at = match id {
            ProviderId::Vm(region, vmid) => At::of(region, *vmid).unwrap(),
            ProviderId::Uuid(uuid) if *uuid == crate::cluster::uuid(node.machine) => {
                return Ok("an ID by UUID");
            }
            _ => return Err("the ID is another machine's".into()),
        };
        let passes_for_it =
            |guest: &Guest| node.is_namesake(guest) || (preset && guest.uuid().is_none());
        let is_plain = |(at, guest): (At, &Guest)| {
            let is_known = self.can_be_told(node, at, guest);
            let since = guest.readable_since.filter(|_| is_known);
            node.owns(guest)
                && guest.running
                && since.is_some_and(|since| !self.is_recent(since, RECOVERY))
        };
        let last_seen = node.ran_at.get(&at);
        // Its addresses come first, and agents that time out are asked one after another.
        let agents = self
            .store
            .nodes
            .values()
            .filter(|it| it.view.provided_ips.is_empty());
        let race = RACE
            + TIME_OUT
                * if node.view.provided_ips.is_empty() {
                    agents.count() as u32
                } else {
                    0
                };
        let cluster = &self.clusters[at.0];
        let is_astray = cluster.routes.contains(&Route::Stranger)
            || cluster
                .astray_until
                .is_some_and(|time| self.is_recent(time, RACE));
        let stranger = self.guest(At(STRANGER, at.1)).filter(|_| is_astray);
        let just_gone = self.destroyed.get(&at);
        let just_gone = just_gone.filter(|(_, time)| self.is_recent(*time, RACE));
        let mut there = self
            .guest(at)
            .into_iter()
            .chain(just_gone.map(|(guest, _)| guest));
        match self.guest(at) {
            Some(guest) if node.owns(guest) && last_seen.is_some() => Ok("an ID by VMID"),
            _ if last_seen.is_some_and(|seen| self.is_recent(*seen + TICK, race)) => {
                Ok("exempt: the guest left after the last reading")
            }
            _ if there.any(passes_for_it) && (preset || !self.guests().any(is_plain)) => {
                Ok("exempt: a namesake with no UUID, while its own guest cannot be told")
            }
            _ if preset && stranger.is_some_and(passes_for_it) => {
                Ok("exempt: the kubelet's own ID, and a wrong URL with a guest that has no UUID")
            }
            _ => Err(format!("its guest is not at {at:?}")),
        }
    }

    fn is_long_off(&self, node: &Node) -> Verdict {
        let period = self.config.lifecycle.out_of_service_after;
        let period = period.ok_or("out_of_service_after is not set")?;
        let home = node.home().ok_or("nothing says where its guest is")?;
        let Some(guest) = self.guest(home).filter(|guest| node.owns(guest)) else {
            return Ok("out of service, with its guest gone");
        };
        if self.is_recent(guest.off_changed, RACE) && !guest.off {
            return Ok("exempt: the guest changed after the last reading");
        }
        if self.clusters[home.0].passes_for_standalone(home.1) {
            return Ok("exempt: its host is cut off, and nothing shows that it had a cluster");
        }
        if !guest.off {
            return Err("its guest runs, is locked or is on a host with no quorum".into());
        }
        if self.now >= guest.stopped + period {
            Ok("out of service")
        } else if guest.stopped <= guest.started + RACE * 2 {
            Ok("exempt: the guest ran only between two readings")
        } else {
            Err(format!("its guest ran until {:?}", guest.stopped))
        }
    }
}
