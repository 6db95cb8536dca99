//! Once the faults end, every Node comes to what the world's truth calls for, and the writes stop.

use std::time::Duration;

use proxmox_ccm::model::{Kind, ProviderId, Ready, Taint, label};

use crate::cluster::{Agent, At, Guest, NAMES, Rights, STRANGER, address, seconds};
use crate::exemptions::Allowed::{self, Exempt, Truly};
use crate::exemptions::Exemption::*;
use crate::exemptions::Verdict;
use crate::nodes::{Node, RENEWAL};
use crate::world::World;

const QUIET: Duration = seconds(20);
/// Beside the time for two searches and for the budget, which depend on the site.
const PATIENCE: Duration = seconds(180);
const SETTLED: Allowed = Truly("a settled Node");

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}

impl World {
    fn time_to_converge(&self) -> Duration {
        let search = self.delays.proxmox * self.guests().count() as u32;
        let nodes = self.store.nodes.values();
        let doomed = nodes.filter(|node| node.home().is_some_and(|at| self.is_vacated(node, at)));
        let pace = self.config.lifecycle.max_deletions_per_minute;
        // Without discovery the agents take turns, one in a minute.
        let agents = self.guests().filter(|(_, guest)| guest.has_agent()).count() as u32;
        PATIENCE + 2 * search + seconds(60) * ((doomed.count() as u32).div_ceil(pace) + agents)
    }

    fn is_vacated(&self, node: &Node, at: At) -> bool {
        self.guest(at).is_none_or(|guest| !node.owns(guest))
    }

    pub fn converge(&mut self) {
        let start = self.now;
        let deadline = start + self.time_to_converge();
        loop {
            self.run(seconds(10));
            let judge = |node| {
                let verdict = self.check_settled(node);
                verdict.map_err(|why| (why, &node.view))
            };
            let verdicts: Result<Vec<_>, _> = self.store.nodes.values().map(judge).collect();
            let last_write = self.writes.last().map_or(start, |(at, _)| start.max(*at));
            let is_late = self.now > deadline;
            match verdicts {
                Ok(all) if self.now >= last_write + QUIET => return self.reached.extend(all),
                Ok(_) => assert!(!is_late, "the writes do not stop"),
                Err((why, node)) => assert!(!is_late, "{why}: {node:?}"),
            }
        }
    }

    fn check_settled(&self, node: &Node) -> Verdict {
        let view = &node.view;
        let is_beating = self.now <= node.heartbeat + RENEWAL;
        require(
            is_beating || view.ready == Ready::Unknown,
            "it has yet to be found silent",
        )?;
        let is_foreign = matches!(view.provider_id, ProviderId::Foreign(_))
            || node.home().is_some_and(|home| home.0 == STRANGER);
        if view.marks.ignore || view.marks.bare_metal || view.terminating || is_foreign {
            return Ok(SETTLED);
        }
        let runs_in = |its_region: bool| {
            self.guests().any(|(at, it)| {
                let is_at_home = node.home().is_some_and(|home| home.0 == at.0);
                is_at_home == its_region
                    && at.0 != STRANGER
                    && it.running
                    && node.owns(it)
                    && it.has_uuid()
            })
        };
        let is_back = runs_in(true) && !runs_in(false);
        require(!(is_back && view.has_moved()), "its return is not recorded")?;
        if is_beating
            && self
                .guests()
                .any(|(at, it)| at.0 == STRANGER && it.running && node.owns(it))
        {
            return Ok(Truly("a Node kept for a machine in another cluster"));
        }
        let running = self
            .guests()
            .filter(|(at, it)| it.running && at.0 != STRANGER);
        let running =
            Vec::from_iter(running.filter(|(_, it)| node.owns(it) || node.is_namesake(it)));
        let home = node.home().filter(|_| view.provider_id.is_proxmox());
        let own = home.and_then(|at| Some((at, self.guest(at).filter(|it| node.owns(it))?)));
        match (running.as_slice(), own) {
            (&[(at, guest)], _) | (&[], Some((at, guest))) => {
                let is_looked_for = view.is_uninitialized() || node.home() == Some(at);
                if !self.is_recognisable(node, at, guest) {
                    Ok(Exempt(Unrecognisable))
                } else if !is_looked_for && self.has_slipped_in(at, guest) {
                    Ok(Exempt(SlippedIn))
                } else if guest.running {
                    self.check_running(node, at, guest)
                } else {
                    self.check_stopped(node, guest)
                }
            }
            ([], None) => match home.filter(|home| self.is_provably_gone(node, *home)) {
                None => Ok(SETTLED),
                Some(home) if view.is_uninitialized() && self.may_be_cut_off(home) => {
                    Ok(Exempt(MayBeCutOff))
                }
                Some(_) => Err("it is not deleted".into()),
            },
            _ => Ok(Exempt(Tied)),
        }
    }

    fn check_running(&self, node: &Node, at: At, guest: &Guest) -> Verdict {
        let view = &node.view;
        require(!view.is_uninitialized(), "it is not initialised")?;
        require(
            !(view.is_ready() && view.has_taint(Taint::SHUTDOWN)),
            "it is shut down",
        )?;
        self.check_addresses(node, guest)?;
        let host = &*self.clusters[at.0].hosts[guest.host].name;
        require(
            view.labels.get(label::HOST) == Some(host),
            "its host is untrue",
        )?;
        let recorded = require(
            !view.has_taint(Taint::OUT_OF_SERVICE),
            "it is out of service",
        );
        match recorded.and(self.check_labels(node, at, guest)) {
            Ok(()) => Ok(SETTLED),
            Err(_) if node.lost_record => Ok(Exempt(LostRecord)),
            Err(why) => Err(why.into()),
        }
    }

    fn check_stopped(&self, node: &Node, guest: &Guest) -> Verdict {
        let view = &node.view;
        if view.has_moved() {
            return Ok(SETTLED);
        }
        require(
            view.has_taint(Taint::SHUTDOWN),
            "it lacks the shutdown taint",
        )?;
        let is_due = self.config.lifecycle.out_of_service_after.is_some()
            && guest.lock.is_none()
            && !view.marks.keep;
        require(
            !is_due || view.has_taint(Taint::OUT_OF_SERVICE),
            "it is in service",
        )?;
        Ok(SETTLED)
    }

    /// Whether the guest is the Node's in a way that shows, and the providerID agrees.
    pub fn is_recognisable(&self, node: &Node, at: At, guest: &Guest) -> bool {
        let view = &node.view;
        let had_uuid = view.record.as_ref().is_some_and(|it| it.uuid.is_some());
        let last_match = node
            .home()
            .filter(|home| *home != at)
            .and_then(|home| self.guest(home));
        let is_only = last_match.is_none_or(|other| !node.is_namesake(other));
        let shows = guest.uuid().is_some() || (node.is_namesake(guest) && is_only && !had_uuid);
        let agrees = match &view.provider_id {
            ProviderId::Vm(..) => view.provider_id == at.provider_id(),
            ProviderId::Uuid(uuid) => guest.uuid() == Some(*uuid),
            _ => true,
        };
        node.owns(guest) && shows && agrees
    }

    /// Whether it took the place of a namesake so young that the row's uptime need not have fallen.
    fn has_slipped_in(&self, at: At, guest: &Guest) -> bool {
        let host = &self.clusters[at.0].hosts[guest.host];
        let unlisted_for = seconds(20) + host.last_stalled.saturating_sub(guest.started);
        self.destroyed.get(&at).is_some_and(|(old, _)| {
            old.running && old.name == guest.name && guest.started < old.started + unlisted_for
        })
    }

    fn check_addresses(&self, node: &Node, guest: &Guest) -> Result<(), &'static str> {
        let view = &node.view;
        let asks_agent = view.takes_addresses() && view.provided_ips.is_empty();
        if !(asks_agent && guest.has_agent() && guest.agent == Agent::Answers) {
            return Ok(());
        }
        let is_true = |ip| ip == address(guest);
        require(view.published_ips().any(is_true), "its address is untrue")
    }

    fn check_labels(&self, node: &Node, at: At, guest: &Guest) -> Result<(), &'static str> {
        let labels = &node.view.labels;
        let host = Some(&*self.clusters[at.0].hosts[guest.host].name);
        let size = format!("{}VCPU-2GB", guest.cpus);
        let keys = [label::REGION, label::ZONE, label::INSTANCE_TYPE, "gpu"];
        let truth = [
            Some(NAMES[at.0]),
            host,
            Some(&size),
            guest.gpu.then_some("yes"),
        ];
        require(
            keys.map(|key| labels.get(key)) == truth,
            "a label is untrue",
        )?;
        require(
            node.view.has_taint("gpu") == guest.gpu,
            "a tag's taint is untrue",
        )
    }

    fn may_be_cut_off(&self, home: At) -> bool {
        let cluster = &self.clusters[home.0];
        cluster.hosts.len() == 1 && cluster.rights != Rights::SysAudit
    }

    /// For a Node whose guest is neither at its home nor running.
    fn is_provably_gone(&self, node: &Node, home: At) -> bool {
        let view = &node.view;
        let recorded = view.home_record().map(|record| record.uuid);
        let own = crate::cluster::uuid(node.machine);
        let is_vacant = self.guest(home).is_none_or(|other| {
            let differs =
                other.kind() == Kind::Container || other.template || other.uuid().is_some();
            recorded == Some(Some(own))
                && differs
                && other.lock.is_none()
                && !node.is_rebuilt_as(other)
        });
        let is_traceable = match view.provider_id {
            ProviderId::Uuid(uuid) => uuid == own,
            _ => view.system_uuid.is_some() || recorded == Some(None),
        };
        !view.marks.keep
            && !view.has_moved()
            && !self.guests().any(|(_, it)| node.owns(it) && it.has_uuid())
            && is_vacant
            && is_traceable
            && self.has_a_witness(home)
    }
}
