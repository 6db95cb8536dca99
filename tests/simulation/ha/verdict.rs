//! What must hold of a taint for a fenced host, and when one is due. Both go by the truth.

use proxmox_ccm::model::{Ready, Taint};

use crate::cluster::{At, Cluster, Condition, Guest, Rights, Route, Time, seconds};
use crate::exemptions::Allowed::{Exempt, Truly};
use crate::exemptions::{Exemption, Verdict};
use crate::invariants::RACE;
use crate::nodes::Node;
use crate::world::{TICK, World};

/// For how long a host's silence counts, and a race.
const LIFE_SHOWS_WITHIN: Time = seconds(45);

impl World {
    pub fn is_fenced(&self, node: &Node) -> Verdict {
        if !self.config.lifecycle.out_of_service_when_fenced {
            return Err("out_of_service_when_fenced is not set".into());
        }
        // A Node that was matched may have lost its host before the record was written.
        let own = || self.guests().find(|(_, it)| node.owns(it)).map(|it| it.0);
        let home = node.home().or_else(own);
        let home = home.ok_or("nothing says where its guest is")?;
        let cluster = &self.clusters[home.0];
        let was_lost = |guest: &&Guest| {
            let last_away = cluster.hosts[guest.host].last_away;
            last_away.is_some_and(|time| self.is_recent(time + TICK, RACE))
        };
        let Some(guest) = self.guest(home).filter(was_lost) else {
            let any_away = cluster.hosts.iter().filter_map(|host| host.last_away).max();
            let has_moved = self
                .guest(home)
                .is_none_or(|it| self.is_recent(it.process_since.max(it.arrived), RACE));
            return match any_away.is_some() && has_moved && self.has_just_left(node, home, RACE) {
                true => Ok(Exempt(Exemption::GuestLeft)),
                false => Err("its guest is not on a lost host".into()),
            };
        };
        let is_lost = !cluster.hosts[guest.host].condition.is_member();
        if is_lost
            && self.shows_life(home.0, guest.host)
            && !self.is_recent(self.changed, LIFE_SHOWS_WITHIN)
        {
            Err("its host can be seen to run".into())
        } else if !node.owns(guest) {
            Ok(Exempt(Exemption::StrangerOnALostHost))
        } else if guest.running && self.is_recent(guest.started, RACE) {
            Ok(Exempt(Exemption::GuestChanged))
        } else if guest.running {
            let fooled = cluster.fools_ha(guest.host).map(Exempt);
            fooled.ok_or("its guest runs".into())
        } else if is_lost && guest.lock.is_some() {
            Err("its guest may wake up, or be running on the host that it was moving to".into())
        } else {
            Ok(Truly("a taint for a fenced host"))
        }
    }

    /// Whether a Node of the host is Ready, or its own URL calls the guest of one running.
    pub fn shows_life(&self, cluster: usize, host: usize) -> bool {
        let its = &self.clusters[cluster];
        let server = &its.hosts[host];
        let is_hidden = |vmid| {
            let known = server.replica.as_ref().and_then(|it| it.guests.get(&vmid));
            known.is_some_and(|it| it.hidden)
        };
        let answers = its.routes.contains(&Route::Host(host))
            && server.condition == Condition::Isolated
            && its.rights == Rights::SysAudit
            && !server.ailing;
        self.store.nodes.values().any(|node| {
            let home = node.home().filter(|home| home.0 == cluster);
            let guest = home.and_then(|home| self.guest(home));
            let runs = |it: &Guest| it.host == host && it.running && node.owns(it) && !it.hidden;
            let is_told = answers && home.is_some_and(|home| !is_hidden(home.1));
            guest.is_some_and(runs) && !node.view.terminating && (is_told || node.view.is_ready())
        })
    }

    /// Whether a kubelet answers for a guest of that host, be it from a copy.
    fn has_a_kubelet(&self, cluster: usize, host: usize) -> bool {
        let nodes = self.store.nodes.values();
        let alive = nodes.filter(|node| node.view.ready != Ready::Unknown);
        let mut homes = alive.filter_map(Node::home);
        homes.any(|at| at.0 == cluster && self.guest(at).is_some_and(|it| it.host == host))
    }

    /// A Node that lacks the taint, though its host was armed when it was lost.
    pub fn awaits_taint(&self) -> Option<&Node> {
        self.store.nodes.values().find(|node| {
            let view = &node.view;
            let is_spared = view.has_moved() || view.marks.keep || view.marks.ignore;
            let is_ours = !(is_spared || view.terminating || view.is_uninitialized())
                // With neither, no copy could be told.
                && (view.system_uuid.is_some() || view.home_record().is_some());
            // Nobody can tell whether a copy on a second lost host runs.
            let is_unseen = |at: At, it: &Guest| {
                let is_beside = |home: At| {
                    home.0 == at.0 && self.guest(home).is_some_and(|own| own.host == it.host)
                };
                let host = &self.clusters[at.0].hosts[it.host];
                !host.condition.is_member() && !node.home().is_some_and(is_beside)
            };
            let may_run = |(at, it): (At, &Guest)| {
                (it.running || is_unseen(at, it)) && (node.owns(it) || node.is_namesake(it))
            };
            let is_down = node.home().is_some_and(|home| {
                let cluster = &self.clusters[home.0];
                self.guest(home).is_some_and(|guest| {
                    node.owns(guest)
                        && guest.lock.is_none()
                        && !cluster.ha.wanted.contains_key(&home.1)
                        && cluster.was_lost_while_armed(guest.host)
                        && !self.has_a_kubelet(home.0, guest.host)
                })
            });
            is_ours
                && is_down
                && view.ready == Ready::Unknown
                && !view.has_taint(Taint::OUT_OF_SERVICE)
                && !self.guests().any(may_run)
        })
    }
}

impl Cluster {
    /// How a host that runs a guest has come to look fenced, to Proxmox too.
    pub fn fools_ha(&self, host: usize) -> Option<Exemption> {
        let lrm = self.ha.lrms.get(host)?;
        if lrm.never_resets {
            Some(Exemption::BrokenWatchdog)
        } else if lrm.rebooted_unheard && !self.hosts[host].condition.is_member() {
            Some(Exemption::BootedUnheard)
        } else if self.passes_for_fenced(host) {
            Some(Exemption::MovedByHand)
        } else {
            self.missed_the_rearming(host)
                .then_some(Exemption::MissedTheRearming)
        }
    }

    fn was_lost_while_armed(&self, host: usize) -> bool {
        let guarded = self
            .ha
            .lrms
            .iter()
            .skip(host)
            .take(1)
            .flat_map(|it| &it.guarded);
        guarded
            .into_iter()
            .any(|it| self.ha.wanted.contains_key(it))
            && !self.ha.lrms[host].never_resets
            && !self.hosts[host].condition.is_member()
            && (0..self.hosts.len()).any(|other| self.is_quorate(other))
            && self.rights == Rights::SysAudit
    }

    /// It took the freezing of its resources with it, and never wrote a word of that.
    fn missed_the_rearming(&self, host: usize) -> bool {
        let is_rearmed = self.files_on(host).disarmed && !self.database.ha.disarmed;
        self.ha.lrms[host].disarmed_unheard && is_rearmed
    }

    /// The other way in which a host that never reset leaves just what a fenced one does.
    fn passes_for_fenced(&self, host: usize) -> bool {
        let (files, lrm) = (&self.database.ha, &self.ha.lrms[host]);
        let is_moved_by_hand = |(vmid, result): (&u32, &&str)| {
            *result == "started" && !lrm.guarded.contains(vmid) && self.ha.readded.contains(vmid)
        };
        let record = files.records.get(&host);
        lrm.disarmed_unheard && record.is_some_and(|it| it.results.iter().any(is_moved_by_hand))
    }
}
