//! A kubelet that outlives its guest runs elsewhere. The Node's record has to say so in time, only
//! then, and until its guest runs in its own region again.

use proxmox_ccm::model::Record;

use crate::cluster::{At, Guest, Rights, Time, seconds};
use crate::exemptions::Allowed::{Exempt, Truly};
use crate::exemptions::{Exemption, Verdict};
use crate::invariants::RACE;
use crate::nodes::{Node, RENEWAL};
use crate::world::{TICK, World};

/// A kubelet whose heartbeats go on for longer has outlived its guest.
const LAST_HEARTBEAT: Time = seconds(30);
/// With that, the statistics' lag, a proof's reading and two more heartbeats.
const NOTICED_WITHIN: Time = seconds(100);

impl World {
    /// Keeps the times at which each Node's guest ran in its own region.
    pub fn observe_homes(&mut self) {
        let states = Vec::from_iter(self.store.nodes.values().map(|node| {
            let ran = node.home().and_then(|home| self.guest(home));
            let at_home = ran.is_some_and(|it| it.running && node.owns(it));
            (at_home, at_home || self.runs_in_its_region(node))
        }));
        for (node, (at_home, in_region)) in self.store.nodes.values_mut().zip(states) {
            node.ran_at_home = if at_home { self.now } else { node.ran_at_home };
            node.ran_in_region = in_region.then_some(self.now).or(node.ran_in_region);
        }
    }

    /// To be called on each tick.
    pub fn watch_moves(&mut self) {
        let nodes = self.store.nodes.values();
        let states = Vec::from_iter(nodes.map(|node| self.is_plainly_elsewhere(node)));
        for (node, is_plain) in self.store.nodes.values_mut().zip(states) {
            let since = node
                .elsewhere_since
                .unwrap_or(self.now)
                .max(self.changed)
                .max(node.changed);
            node.elsewhere_since = is_plain.then_some(since);
            let is_overdue = is_plain && self.now > since + NOTICED_WITHIN;
            assert!(
                !is_overdue || node.view.has_moved(),
                "its move is not recorded: {:?}",
                node.view
            );
        }
    }

    /// A guest without a UUID may pass for its own.
    pub fn runs_in_its_region(&self, node: &Node) -> bool {
        let Some(home) = node.home() else {
            return false;
        };
        let mut guests = self.clusters[home.0].database.guests.iter();
        guests.any(|(vmid, it)| {
            it.running
                && (node.owns(it) || node.is_namesake(it) || (*vmid == home.1 && !it.has_uuid()))
        })
    }

    /// Whether its kubelet lives, and nothing keeps the leader from seeing that its guest does not.
    fn is_plainly_elsewhere(&self, node: &Node) -> bool {
        let view = &node.view;
        let is_alive = view.is_ready() && self.now <= node.heartbeat + RENEWAL;
        let Some(home) = node
            .home()
            .filter(|_| is_alive && !self.runs_in_its_region(node))
        else {
            return false;
        };
        let is_ours = view.provider_id.is_proxmox()
            && view.home_record().is_some()
            && !(view.is_uninitialized() || view.marks.ignore || view.terminating);
        let is_called_off = match self.guest(home) {
            Some(guest) => node.owns(guest) && !guest.hidden && !guest.is_stub(),
            None => self.has_a_witness(home),
        };
        let cluster = &self.clusters[home.0];
        let is_readable = cluster.hosts.iter().all(|it| !it.unreadable && !it.stalled)
            && cluster
                .database
                .guests
                .values()
                .all(|it| !it.hidden && !it.is_stub())
            && (cluster.hosts.len() > 1 || cluster.rights == Rights::SysAudit);
        let can_act = self.leader.is_some() && !self.flaky && !self.leases_unreadable;
        is_ours && is_called_off && is_readable && can_act
    }

    /// Another Node's guest that shows that a URL leads to the right cluster.
    pub fn has_a_witness(&self, home: At) -> bool {
        self.store.nodes.values().any(|other| {
            let at = other.home().filter(|at| at.0 == home.0 && *at != home);
            let serves = |guest: &Guest| {
                other.owns(guest)
                    && !other.view.terminating
                    && guest.uuid().is_some()
                    && (guest.running || !other.view.is_ready())
            };
            at.and_then(|at| self.guest(at)).is_some_and(serves)
        })
    }

    /// Whether its machine runs under another VMID, and its last run at home was shorter than a poll.
    fn was_home_only_briefly(&self, node: &Node) -> bool {
        let Some(home) = node.home() else {
            return false;
        };
        let stopped = self.guest(home).filter(|it| !it.running);
        let destroyed = self.destroyed.get(&home).map(|(guest, _)| guest);
        let is_brief = |it: &Guest| node.owns(it) && node.ran_at_home <= it.started + RACE;
        stopped.or(destroyed).is_some_and(is_brief)
            && (self.guests()).any(|(at, it)| at != home && it.running && node.owns(it))
    }

    pub fn judge_record(&self, node: &Node, record: &Record) -> Option<Verdict> {
        let is_astray = node.home().is_some_and(|home| self.is_astray(home.0));
        let passes_for_standalone = |at: At| self.passes_for_standalone(at);
        // It may have been back in between, for less than a poll.
        let is_elsewhere = !self.runs_in_its_region(node)
            && self.guests().any(|(_, it)| it.running && node.owns(it));
        match (node.view.has_moved(), record.moved) {
            (false, true)
                if is_elsewhere || node.heartbeat >= node.ran_at_home + LAST_HEARTBEAT =>
            {
                Some(Ok(Truly("a move")))
            }
            (false, true) if self.is_recent(self.changed, RACE) => {
                Some(Ok(Exempt(Exemption::GuestChanged)))
            }
            (false, true) if is_astray => Some(Ok(Exempt(Exemption::AtAWrongUrl))),
            (false, true) if node.home().is_some_and(passes_for_standalone) => {
                Some(Ok(Exempt(Exemption::PassesForStandalone)))
            }
            (false, true) if self.was_home_only_briefly(node) => {
                Some(Ok(Exempt(Exemption::RanBetweenReadings)))
            }
            (false, true) => Some(Err("its kubelet has not outlived its guest".into())),
            (true, false) => {
                // Only a providerID with a VMID ties a Node to its region.
                let matched =
                    At::of(&record.region, record.vmid).filter(|at| node.home() != Some(*at));
                let is_matched_anew = matched.is_some_and(|at| self.has_just_left(node, at, RACE));
                let has_just_run = node
                    .ran_in_region
                    .is_some_and(|at| self.is_recent(at + TICK, RACE))
                    || node
                        .home()
                        .and_then(|at| self.guest(at))
                        .is_some_and(|it| node.owns(it) && self.is_recent(it.stopped, RACE));
                Some(
                    match has_just_run || is_matched_anew || self.runs_in_its_region(node) {
                        true => Ok(Truly("a return from a move")),
                        false if is_astray => Ok(Exempt(Exemption::AtAWrongUrl)),
                        false => Err("its guest has not come back".into()),
                    },
                )
            }
            _ => None,
        }
    }
}
