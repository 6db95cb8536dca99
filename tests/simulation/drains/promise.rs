//! What "drained" promises, and what must hold of each eviction, turn and shutdown. All of it goes
//! by the truth at that instant.

use proxmox_ccm::model::{Cause, NodeView, Owner, Ready};

use super::cordons::{Promise, drained_for};
use super::site::{Phase, Policy, Site, boot_id};
use super::workload::Pod;
use crate::cluster::{Guest, Rights, Time, seconds};
use crate::exemptions::Allowed::{Exempt, Truly};
use crate::exemptions::Exemption::*;
use crate::exemptions::Verdict;
use crate::invariants::RACE;
use crate::world::TICK;

/// Until the listing shows that a guest has stopped or started.
const STATISTICS: Time = seconds(15);
/// How long a volume has to stay mounted to pass for that of a Pod that stays.
const UNMOUNTING: Time = seconds(30);
/// How long a shutdown may go on once no majority stays up. An API may be away for 10 s.
const LETTING_GO: Time = seconds(13);

impl Site {
    pub fn accept(&mut self, what: &str, verdicts: impl IntoIterator<Item = Verdict>) {
        for verdict in verdicts {
            match verdict {
                Ok(allowed) => self.world.reached.insert(allowed),
                Err(why) => panic!("{what}, yet {why}"),
            };
        }
    }

    pub fn is_recent(&self, time: impl Into<Option<Time>>, window: Time) -> bool {
        time.into()
            .is_some_and(|time| self.world.is_recent(time, window))
    }

    /// The command or the shutdown unit, which began then, says that the host is drained.
    pub fn judge_drained_host(&mut self, host: usize, cause: Cause, is_forced: bool, since: Time) {
        let (mut verdicts, mut promised) = (Vec::new(), Vec::new());
        if cause == Cause::Command && !is_forced {
            verdicts.push(self.survives_without(host));
        }
        for (node, at, guest) in self.nodes_on(host) {
            let is_left_to_ha = cause == Cause::Shutdown
                && self.policy == Policy::Migrate
                && self.cluster().ha.wanted.contains_key(&at.1);
            let verdict = match self.is_drained(node) {
                _ if node.marks.ignore => Ok(Truly("an ignored Node on a drained host")),
                _ if is_left_to_ha => Ok(Truly("a Node left to HA")),
                Err(_) if self.is_recent(guest.process_since, RACE) => Ok(Exempt(CameToTheHost)),
                Err(_) if self.cannot_be_placed(node, guest) => Ok(Exempt(NeverPlaced)),
                verdict => verdict,
            };
            // Its cordon goes with a reboot, also with one that its kubelet has yet to report.
            if drained_for(node) == Some(host)
                && !is_left_to_ha
                && node.boot_id == boot_id(guest)
                && !self.is_recent(guest.process_since, STATISTICS + RACE)
                && verdict.as_ref().is_ok_and(|it| matches!(it, Truly(_)))
            {
                promised.push((node.name.clone(), guest.process_since));
                verdicts.extend(
                    (!node.provider_id.is_proxmox()
                        || node
                            .home()
                            .is_some_and(|it| it.1 != crate::cluster::vmid(at.1)))
                    .then_some(Ok(Truly("a drained Node whose ID does not name its guest"))),
                );
            }
            verdicts.push(verdict);
        }
        verdicts.push(Ok(Truly(match cause {
            Cause::Shutdown => "a host drained by its shutdown",
            _ => "a host drained by the command",
        })));
        self.accept(&format!("pve{host} is called drained"), verdicts);
        for (name, process) in promised {
            let promise = Promise {
                host,
                cause,
                since,
                process,
            };
            self.memory(&name).promise.get_or_insert(promise);
        }
    }

    fn cannot_be_placed(&self, node: &NodeView, guest: &Guest) -> bool {
        let host = &*self.cluster().hosts[guest.host].name;
        let is_recorded = (node.record.as_ref()).is_some_and(|it| it.host.as_deref() == Some(host));
        let was_unseen = self.is_recent(guest.readable_since, RACE);
        node.drain.is_none()
            && match node.ready {
                Ready::Unknown => was_unseen || guest.readable_since.is_none(),
                _ => (was_unseen || guest.hidden) && !is_recorded,
            }
    }

    pub fn judge_drained_node(&mut self, name: &str, is_by_leader: bool) {
        if is_by_leader {
            self.world.reach("a Node drained for maintenance");
        }
        let verdict = self.node(name).map(|node| self.is_drained(node));
        self.accept(&format!("{name} is called drained"), verdict);
    }

    /// With this host off, and every other that is drained.
    fn survives_without(&self, host: usize) -> Verdict {
        let is_promised = |other| {
            let mut promises = self.memories.values().filter_map(|it| it.promise);
            promises.any(|it| it.host == other && it.cause == Cause::Command)
        };
        // Of two commands, one always sees the other. A shutdown or a maintenance may have just begun.
        let is_drained = |other: usize, for_at_least: Time| {
            is_promised(other)
                || self.nodes().any(|node| {
                    let began = self.memories[&node.name].last_free;
                    drained_for(node) == Some(other) && self.world.now >= began + for_at_least
                })
        };
        let stays = |it: &Guest| it.running && it.host != host && !is_drained(it.host, Time::ZERO);
        let seemed_to_stay = |it: &Guest| {
            let server = &self.cluster().hosts[it.host];
            let unseen_for = match server.condition.is_member() {
                true if self.is_troubled => self.world.delays.grace + TICK,
                true => STATISTICS,
                false => Time::ZERO,
            };
            let has_moved = self.is_recent(it.process_since, RACE);
            (it.running || self.is_recent(it.stopped, unseen_for + RACE))
                && (has_moved || (it.host != host && !is_drained(it.host, RACE)))
        };
        let passes_for_physical = |it: &Guest| {
            it.hidden
                && self
                    .node(&it.kubelet.node)
                    .is_some_and(|it| it.home().is_none())
        };
        if self.etcd.is_empty() {
            Ok(Truly("a drain with no roles to go by"))
        } else if self.control_plane_holds(stays) {
            Ok(Truly("a control plane that holds"))
        } else if self.control_plane_holds(seemed_to_stay) {
            Ok(Exempt(ControlPlaneChanged))
        } else if self.control_plane_holds(|it| seemed_to_stay(it) || passes_for_physical(it)) {
            Ok(Exempt(NeverPlaced))
        } else {
            Err("Kubernetes would stop without it".into())
        }
    }

    /// Whether the Node could lose power now.
    fn is_drained(&self, node: &NodeView) -> Verdict {
        let (name, workload, memory) = (&node.name, &self.workload, &self.memories[&node.name]);
        if !node.cordoned {
            return match self.is_recent(memory.last_cordoned, RACE) {
                true => Ok(Exempt(CordonLifted)),
                false => Err(format!("{name} is not cordoned")),
            };
        }
        // A dead kubelet ends no Pod and unmounts nothing. It is named, and not waited for.
        let is_silent = node.ready == Ready::Unknown || self.is_recent(memory.last_unready, RACE);
        let changed = self.world.store.nodes[name].changed;
        let is_just_back = node.is_ready() && is_silent && self.is_recent(changed, seconds(1));
        let pods = || {
            workload
                .pods
                .iter()
                .filter(|it| it.is_on(name) && !it.finished)
        };
        for pod in pods().filter(|pod| !is_silent || pod.ready) {
            match workload.apps[pod.app].owner {
                Owner::Workload if is_just_back => return Ok(Exempt(KubeletCameBack)),
                Owner::Workload => return Err(format!("{pod:?} would die")),
                Owner::Nobody if workload.is_guarded(pod) => {
                    return Err(format!("the budget of {pod:?} would be broken"));
                }
                _ => {}
            }
        }
        let has_a_claim = pods().any(|pod| workload.apps[pod.app].volume.is_some());
        let mut verdict = Truly(if is_silent {
            "a silent Node, not waited for"
        } else {
            "an empty Node"
        });
        for volume in workload.attachments.iter().filter(|it| it.node == *name) {
            let Some([released, unmounted, _]) = volume
                .leaves
                .filter(|_| !is_silent && self.evicted.contains(&volume.pod))
            else {
                continue;
            };
            let is_long_in_use = self.world.now < unmounted + RACE
                && self.world.now >= released + UNMOUNTING - seconds(1);
            if !(has_a_claim && is_long_in_use) {
                return Err(format!("{volume:?} is attached"));
            }
            verdict = Exempt(VolumeOfAnother);
        }
        Ok(verdict)
    }

    /// `host` is the one that is drained, where a command or a shutdown evicts.
    pub fn judge_eviction(&mut self, pod: &Pod, host: Option<usize>, is_forced: bool) {
        let (workload, name) = (&self.workload, pod.node.as_ref().unwrap());
        let (app, node) = (&workload.apps[pod.app], &self.world.store.nodes[name].view);
        let has_room = self.nodes().any(|other| {
            let is_lasting = |key: &str| !key.starts_with("node.");
            let mut taints = other.taints.iter().filter(|it| is_lasting(&it.key));
            other.name != *name
                && ((other.is_ready() && !other.cordoned)
                    || self.is_recent(self.memories[&other.name].last_open, RACE))
                && taints.all(|taint| app.tolerates(taint))
        });
        let needs_it = |other: &Pod| {
            let its = &workload.apps[other.app];
            other.is_on(name)
                && its.owner == Owner::Workload
                && !its.is_node_critical
                && !other.finished
        };
        let is_elsewhere = self.guest_of(name).is_some_and(|(_, guest)| {
            host.is_some_and(|host| host != guest.host)
                && guest.process_since < self.memories[name].last_free.saturating_sub(RACE)
        });
        let is_silent = self.is_recent(self.memories[name].last_unready, RACE);
        let verdict = match () {
            () if app.owner != Owner::Workload || pod.finished => Err("nothing will replace it"),
            () if node.marks.ignore => Err("its Node is marked ignore"),
            () if is_elsewhere => Err("its Node is on another host"),
            () if !has_room && !is_forced => Err("no other Node takes it"),
            () if app.is_node_critical && !is_silent && workload.pods.iter().any(needs_it) => {
                Err("other Pods may need it")
            }
            () if node.cordoned => Ok(Truly("an eviction")),
            () if self.is_recent(self.memories[name].last_cordoned, TICK) => {
                Ok(Exempt(CordonLifted))
            }
            () => Err("its Node is not cordoned"),
        };
        self.accept(
            &format!("{pod:?} is evicted"),
            [verdict.map_err(String::from)],
        );
        let is_first =
            host.is_some_and(|host| !std::mem::replace(&mut self.hosts[host].has_begun, true));
        if is_first && self.is_patching {
            let is_replica = |pod: &&Pod| self.workload.apps[pod.app].replicas > 0;
            let unready = self
                .workload
                .pods
                .iter()
                .filter(is_replica)
                .find(|pod| !pod.ready);
            assert!(
                unready.is_none(),
                "a turn begins before {unready:?} has recovered"
            );
        }
    }

    /// For a host whose `drain --wait` has ended with 0.
    pub fn judge_turn(&mut self, host: usize) {
        self.watch_turns();
        let other =
            (0..self.hosts.len()).find(|it| *it != host && !self.hosts[*it].turn.is_empty());
        assert_eq!(other, None, "pve{host} has its turn beside another");
        let drained = self
            .nodes_on(host)
            .filter(|(node, ..)| drained_for(node) == Some(host));
        let drained = drained.map(|(node, _, guest)| (node.name.clone(), guest.process_since));
        self.hosts[host].turn = drained.collect();
        self.world.reach("a turn");
    }

    pub fn watch_turns(&mut self) {
        for host in 0..self.hosts.len() {
            let mut turn = std::mem::take(&mut self.hosts[host].turn);
            turn.retain(|(name, process)| {
                self.guest_of(name).is_some_and(|(_, guest)| {
                    let is_back = guest.process_since != *process && guest.kubelet.registered;
                    guest.host == host && !is_back
                })
            });
            self.hosts[host].turn = turn;
        }
        if self.is_patching {
            let is_quorate = (0..self.hosts.len()).any(|host| self.cluster().is_quorate(host));
            assert!(is_quorate, "Proxmox has lost its quorum");
            assert!(
                self.control_plane_holds(|guest| guest.running),
                "Kubernetes has stopped"
            );
        }
    }

    /// A host that outlasts its quorum is reset by its watchdog, with its HA guests running.
    pub fn watch_shutdowns(&mut self) {
        let now = self.world.now;
        for host in 0..self.hosts.len() {
            let stays_up = |other: &usize| *other == host || !self.is_seen_going_down(*other);
            let is_doomed = self.hosts[host].phase == Phase::Draining
                && (0..self.hosts.len()).filter(stays_up).count() * 2 <= self.hosts.len();
            let since = &mut self.hosts[host].doomed_since;
            *since = is_doomed.then(|| since.unwrap_or(now));
            if let Some(since) = *since {
                self.world.reach("a shutdown with no majority left");
                assert!(
                    now <= since + LETTING_GO,
                    "pve{host} lingers into a lost quorum"
                );
            }
        }
    }

    fn is_seen_going_down(&self, host: usize) -> bool {
        let shuts_down = |node: &NodeView| {
            let is_shutdown = node
                .drain
                .as_ref()
                .is_some_and(|it| it.cause == Cause::Shutdown);
            node.is_ready() && is_shutdown && drained_for(node) == Some(host)
        };
        let shows_tasks = self.cluster().rights == Rights::SysAudit && !self.is_troubled;
        !self.cluster().hosts[host].condition.is_member()
            || (shows_tasks && self.hosts[host].phase == Phase::StoppingGuests)
            || (self.hosts[host].phase != Phase::Up && self.nodes().any(shuts_down))
    }
}
