//! When a Node is cordoned for a drain, and when the cordon is lifted.

use std::time::Duration;

use jiff::Timestamp;

use super::Ages;
use crate::config::{Config, Draining};
use crate::evidence::{Conclusion, Guest, Power, Presence};
use crate::model::{Cause, Drain, EventReason, Kind, NodeView, Notice, Ready, Region, Update};

/// systemd forces a shutdown's end after 30 minutes, so by then it was called off.
pub const LONGEST_SHUTDOWN: Duration = Duration::from_secs(35 * 60);
/// For HA to show that it moves a VM off a host in maintenance mode.
const HA_START: Duration = Duration::from_secs(30);

/// What the leader does about one Node's cordon.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cordon {
    pub update: Option<Box<Update>>,
    pub notice: Option<Notice>,
    /// It is cordoned on a host in maintenance, so its Pods are to go.
    pub evicts: bool,
    /// It will be drained unless HA moves its guest in time.
    pub awaits_ha: bool,
    /// Its cause is over, and the cordon is still ours.
    pub outlived: bool,
}

/// Cordons for `cause`. An admin's own drain, which nothing outlasts, is only brought up to date.
pub fn begin(
    node: &NodeView,
    cause: Cause,
    region: &Region,
    host: &str,
    now: Timestamp,
) -> Option<Box<Update>> {
    let covers = |old: &&Drain| {
        old.cause == Cause::Command && old.is_of(region, host) && old.boot == node.boot_id
    };
    if let Some(old) = node.standing_drain().filter(covers) {
        let drain = Drain {
            silent: old.silent && !node.is_ready(),
            stopping: old.stopping || cause == Cause::Shutdown,
            ..old.clone()
        };
        return (drain != *old).then(|| annotate(drain));
    }
    let drain = new_drain(node, cause, region, host, now);
    let message = match drain.ours {
        true => format!("cordoned, as {}", drain.reason()),
        false => format!(
            "{}; its cordon is somebody else's, and stays",
            drain.reason()
        ),
    };
    Some(Box::new(Update {
        cordon: (!node.cordoned).then_some(true),
        drain: Some(Some(drain)),
        announcements: vec![Notice::event(EventReason::Draining, message)],
        ..Update::default()
    }))
}

/// The Node's annotation, unless it is only waiting to be cleared away.
pub fn in_force(node: &NodeView) -> Option<&Drain> {
    node.drain
        .as_deref()
        .filter(|it| node.cordoned || it.lifted)
}

/// Undoes a command's [`begin`]. `before` is what was [`in_force`] then. A shutdown keeps it.
pub fn take_back(
    node: &NodeView,
    region: &Region,
    host: &str,
    before: Option<Drain>,
    why: &str,
) -> Option<Box<Update>> {
    let drain = node.drain.as_deref().filter(|it| it.is_of(region, host))?;
    if drain.cause != Cause::Command || drain.stopping || before.as_ref() == Some(drain) {
        return None;
    }
    let mut update = match &before {
        Some(before) if !before.lifted => Box::default(),
        _ => end(node, drain, why),
    };
    update.drain = Some(before);
    Some(update)
}

/// `undrain`. The annotation of a maintenance stays, or the leader would cordon again.
pub fn lift_by_hand(node: &NodeView, region: &Region, host: &str) -> Option<Box<Update>> {
    let drain = node.drain.as_deref().filter(|it| it.is_of(region, host))?;
    let mut update = end(node, drain, "`proxmox-ccm undrain` was run");
    if drain.cause == Cause::Maintenance {
        update.drain = Some(Some(lifted(drain)));
    }
    Some(update)
}

pub fn follow(node: &NodeView, conclusion: &Conclusion, config: &Config, ages: Ages) -> Cordon {
    if node.terminating || matches!(conclusion.presence, Presence::Gone(_)) {
        return Cordon::default();
    }
    let (guest, draining) = (conclusion.guest(), config.drain.unwrap_or_default());
    let maintained = guest.filter(|guest| is_left_behind(node, guest, draining, ages));
    let for_maintenance = || {
        let Guest { region, place, .. } = maintained?;
        // The time of day is filled in when the write is sent.
        let now = Timestamp::UNIX_EPOCH;
        begin(node, Cause::Maintenance, region, &place.host, now)
    };
    let mut cordon = Cordon {
        evicts: maintained.is_some() && node.standing_drain().is_some(),
        awaits_ha: maintained.is_none()
            && guest.is_some_and(|it| is_maintained(node, it, draining)),
        ..Cordon::default()
    };
    let Some(drain) = node.drain.as_deref() else {
        cordon.update = for_maintenance();
        return cordon;
    };
    let holds = drain.ours && node.cordoned;
    let over = why_over(node, drain, guest, draining, ages);
    cordon.outlived = holds && over.is_some();
    cordon.update = match over {
        Some(why) if holds && !node.is_ready() => {
            cordon.notice = (node.ready == Ready::Unknown).then(|| outlived(&why));
            None
        }
        Some(why) => for_maintenance().or_else(|| Some(end(node, drain, &why))),
        None if node.cordoned || drain.lifted => None,
        None if drain.ours && (drain.cause == Cause::Maintenance || maintained.is_some()) => {
            Some(give_up(drain))
        }
        // Somebody else's cordon has gone, so ours comes.
        None if drain.cause == Cause::Maintenance => for_maintenance(),
        None => for_maintenance().or_else(|| Some(end(node, drain, "it was uncordoned"))),
    };
    cordon
}

/// Whether it runs on a host in maintenance mode, and that is a cause to drain it.
fn is_maintained(node: &NodeView, guest: &Guest, draining: Draining) -> bool {
    let is_ours = !node.marks.ignore && !node.marks.bare_metal;
    let runs_there = guest.host_in_maintenance && guest.power == Power::Running;
    draining.on_maintenance && is_ours && runs_there
}

/// The same, and HA is not moving it away without a restart.
fn is_left_behind(node: &NodeView, guest: &Guest, draining: Draining, ages: Ages) -> bool {
    let is_left_to_ha = match guest.migrating {
        _ if !guest.ha_managed || guest.place.kind != Kind::Vm => false,
        true => ages.maintenance < draining.timeout.max(HA_START),
        false => ages.maintenance < HA_START,
    };
    is_maintained(node, guest, draining) && !is_left_to_ha
}

fn why_over(
    node: &NodeView,
    drain: &Drain,
    guest: Option<&Guest>,
    draining: Draining,
    ages: Ages,
) -> Option<String> {
    if let Some(moved) = guest.filter(|guest| !drain.is_of(&guest.region, &guest.place.host)) {
        return Some(format!("its guest is now on host {}", moved.place.host));
    }
    match drain.cause {
        Cause::Maintenance if !draining.on_maintenance => {
            Some("drain.on_maintenance is off".into())
        }
        Cause::Maintenance => guest
            .filter(|guest| !guest.host_in_maintenance)
            .map(|_| format!("host {} has left maintenance mode", drain.host)),
        _ if node.boot_id != drain.boot => Some("it has booted again".into()),
        Cause::Shutdown if ages.drain >= LONGEST_SHUTDOWN => Some(format!(
            "the shutdown of host {} began over {} minutes ago",
            drain.host,
            LONGEST_SHUTDOWN.as_secs() / 60
        )),
        Cause::Shutdown | Cause::Command => None,
    }
}

fn end(node: &NodeView, drain: &Drain, why: &str) -> Box<Update> {
    let lifts = drain.ours && node.cordoned;
    let uncordoned = Notice::event(EventReason::Uncordoned, format!("uncordoned, as {why}"));
    Box::new(Update {
        cordon: lifts.then_some(false),
        drain: Some(None),
        announcements: Vec::from_iter(lifts.then_some(uncordoned)),
        ..Update::default()
    })
}

/// Somebody has lifted our cordon. The annotation remembers that while maintenance lasts.
fn give_up(drain: &Drain) -> Box<Update> {
    let host = &drain.host;
    let message = format!(
        "it was uncordoned while host {host} is in maintenance mode, so it is not drained, and \
         takes Pods again; before the host goes down, run `proxmox-ccm drain {host}`"
    );
    let mut update = annotate(lifted(drain));
    update.announcements = vec![Notice::event(EventReason::DrainBlocked, message)];
    update
}

/// A drain that begins now. It takes over a cordon of ours, and nobody else's.
pub(super) fn new_drain(
    node: &NodeView,
    cause: Cause,
    region: &Region,
    host: &str,
    now: Timestamp,
) -> Drain {
    Drain {
        cause,
        region: region.clone(),
        host: host.into(),
        boot: node.boot_id.clone(),
        since: now.as_second(),
        ours: !node.cordoned || node.drain.as_ref().is_some_and(|drain| drain.ours),
        silent: !node.is_ready() && node.carried_drain().is_none(),
        lifted: false,
        stopping: false,
    }
}

fn annotate(drain: Drain) -> Box<Update> {
    Box::new(Update {
        drain: Some(Some(drain)),
        ..Update::default()
    })
}

/// What keeps the leader from draining the Node again in this maintenance.
pub fn lifted(drain: &Drain) -> Drain {
    Drain {
        cause: Cause::Maintenance,
        ours: false,
        lifted: true,
        ..drain.clone()
    }
}

fn outlived(why: &str) -> Notice {
    Notice::event(
        EventReason::StillCordoned,
        format!("{why}, but it stays cordoned until it is Ready; check that its guest has started"),
    )
}
