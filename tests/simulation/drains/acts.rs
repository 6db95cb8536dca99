//! What takes time: the three kinds of drain, each with the product's own code, and a reboot.

use jiff::SignedDuration;
use proxmox_ccm::controller::Survey;
use proxmox_ccm::controller::drain::{self, HostDrain, Maintenance, Manner, Stopped};
use proxmox_ccm::model::{Cause, Region};
use tokio::time::{Instant, sleep, timeout};

use super::links::{Kubernetes, Proxmox, Shared};
use super::site::{EAST, Phase, Policy, Site};
use crate::change::Change::{Ha, SetHost, Start, Stop};
use crate::cluster::{At, Condition, NAMES, Time, seconds};
use crate::ha::Order;

/// How a host goes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Downfall {
    Reboot,
    /// Its drain unit runs, and then it stays up.
    CalledOff,
    /// It has no drain unit.
    Undrained,
    Crash,
}

pub fn region() -> Region {
    NAMES[EAST].parse().unwrap()
}

impl Shared {
    pub async fn pause(&self, seconds: std::ops::Range<u64>) {
        let millis = self
            .get()
            .world
            .rng
            .u64(seconds.start * 1000..seconds.end * 1000);
        sleep(Time::from_millis(millis)).await;
    }

    async fn until(&self, longest: Time, holds: impl Fn(&Site) -> bool) {
        let end = self.get().world.now + longest;
        while !holds(&self.get()) && self.get().world.now < end {
            sleep(seconds(5)).await;
        }
    }

    fn kubernetes(&self, host: Option<usize>, is_forced: bool) -> Kubernetes {
        let mut site = self.get();
        let hours = if site.is_troubled {
            site.world.rng.i64(-1..=1)
        } else {
            0
        };
        Kubernetes {
            site: self.clone(),
            host,
            is_forced,
            clock_error: SignedDuration::from_hours(hours * i64::from(!site.is_patching)),
        }
    }

    fn host_drain(
        &self,
        host: usize,
        proxmox: &Proxmox,
        is_forced: bool,
    ) -> HostDrain<Kubernetes, Proxmox> {
        let name = self.get().cluster().hosts[host].name.clone();
        let survey = Survey::new(
            [(region(), proxmox.clone())],
            Some((region(), name.clone())),
        );
        let timeout = self.get().timeout();
        HostDrain::new(
            self.kubernetes(Some(host), is_forced),
            survey,
            region(),
            name,
            timeout,
        )
    }

    /// The leader's evictions. They end with its Term.
    pub async fn lead(&self) {
        let (mut term, mut maintenance) = (0, Maintenance::new(None));
        loop {
            let leader = self.get().world.leader.take();
            if leader.is_none() || term != self.get().world.terms {
                term = self.get().world.terms;
                maintenance = Maintenance::new(Some(self.kubernetes(None, false)));
            }
            if let Some(leader) = &leader {
                maintenance.follow(&leader.engine);
            }
            self.get().world.leader = leader;
            let _ = timeout(seconds(2), maintenance.run()).await;
        }
    }

    /// `proxmox-ccm drain`, which is interrupted after `patience`.
    pub async fn command(
        &self,
        host: usize,
        manner: Manner,
        patience: Time,
    ) -> Result<(), Stopped> {
        let (since, were_open) = {
            let mut site = self.get();
            if std::mem::replace(&mut site.hosts[host].runs_a_command, true) {
                return Err(Stopped::Interrupted);
            }
            site.note(format!("pve{host}: drain, {manner:?}"));
            let open = site.nodes().filter(|node| !node.cordoned);
            (
                site.world.now,
                Vec::from_iter(open.map(|node| node.name.clone())),
            )
        };
        let mut drains = [self.host_drain(host, &Proxmox::new(self), manner.force)];
        let outcome = drain::command(&mut drains, manner, sleep(patience)).await;
        let mut site = self.get();
        site.hosts[host].runs_a_command = false;
        site.note(format!(
            "pve{host}: drain ends with {outcome:?}, {:?}",
            drains[0].in_the_way()
        ));
        match outcome {
            Ok(()) => {
                site.judge_drained_host(host, Cause::Command, manner.force, since);
                if manner.wait {
                    site.judge_turn(host);
                }
            }
            Err(why) => {
                site.world.reach(match why {
                    Stopped::ControlPlane => "a refusal for the control plane",
                    _ => "a drain that fails",
                });
                if manner.wait || why == Stopped::ControlPlane {
                    site.judge_retreat(host, &were_open);
                }
            }
        }
        outcome
    }

    async fn run_drain_unit(&self, host: usize) {
        let since = self.get().world.now;
        let proxmox = Proxmox::new(self);
        let mut drain = self.host_drain(host, &proxmox, false);
        let deadline = Instant::now() + drain.timeout;
        let outcome = drain::shutdown(&mut drain, &proxmox, deadline, false).await;
        let mut site = self.get();
        site.note(format!(
            "pve{host}: the unit ends with {outcome:?}, {:?}",
            drain.in_the_way()
        ));
        assert!(
            site.world.now <= since + site.timeout() + seconds(1),
            "it outlasts drain.timeout"
        );
        match outcome {
            Ok(()) => site.judge_drained_host(host, Cause::Shutdown, false, since),
            Err(Stopped::LetGo) => site.world.reach("a shutdown that lets go"),
            Err(_) => {}
        }
    }

    fn enter(&self, host: usize, phase: Phase) {
        let mut site = self.get();
        site.note(format!("pve{host} is {phase:?}"));
        site.hosts[host].phase = phase;
    }

    /// Those that HA manages, or the others.
    fn guests_on(site: &Site, host: usize, is_ha: bool) -> Vec<At> {
        let guests = site.world.guests().filter(|(_, guest)| guest.host == host);
        let places = guests.map(|(at, _)| at);
        places
            .filter(|at| site.cluster().ha.wanted.contains_key(&at.1) == is_ha)
            .collect()
    }

    /// Returns once the host is up again, and has started its guests.
    pub async fn go_down(&self, host: usize, how: Downfall) {
        if self.get().hosts[host].phase != Phase::Up {
            return;
        }
        if matches!(how, Downfall::Reboot | Downfall::CalledOff) {
            self.enter(host, Phase::Draining);
            self.run_drain_unit(host).await;
        }
        if how == Downfall::CalledOff {
            self.get().was_called_off = true;
            return self.enter(host, Phase::Up);
        }
        let migrates = how != Downfall::Crash && self.get().policy == Policy::Migrate;
        if how != Downfall::Crash {
            self.stop_guests(host).await;
        }
        self.enter(host, Phase::Off);
        self.get().apply(SetHost(EAST, host, Condition::Dead));
        self.pause(20..200).await;
        self.get().apply(SetHost(EAST, host, Condition::Up));
        if migrates {
            self.get().apply(Ha(EAST, Order::Maintenance(host, false)));
        }
        self.pause(1..15).await;
        self.until(seconds(3600), |site| site.cluster().is_quorate(host))
            .await;
        let guests = Self::guests_on(&self.get(), host, false);
        self.get().world.apply_all(guests.into_iter().map(Start));
        self.enter(host, Phase::Up);
    }

    async fn stop_guests(&self, host: usize) {
        self.enter(host, Phase::StoppingGuests);
        self.pause(2..30).await;
        let guests = Self::guests_on(&self.get(), host, false);
        self.get().world.apply_all(guests.into_iter().map(Stop));
        self.enter(host, Phase::LeavingHa);
        let policy = self.get().policy;
        match policy {
            Policy::Failover => {}
            Policy::Freeze => self.get().apply(Ha(EAST, Order::StopLrm(host))),
            Policy::Migrate => {
                self.get().apply(Ha(EAST, Order::Maintenance(host, true)));
                // With a guest that cannot move, it hangs until the admin pulls the plug.
                self.until(seconds(120), |site| {
                    Self::guests_on(site, host, true).is_empty()
                })
                .await;
            }
        }
        self.pause(2..20).await;
    }
}
