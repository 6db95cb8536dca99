//! One lookup from the top: is the Node ours, which is its guest, and if none, is that gone?

use super::agent::{self, AgentAddresses};
use super::candidates::{Candidates, Search};
use super::freshness::{Fresh, READING_LASTS};
use super::heartbeat::HEARTBEAT_INTERVAL;
use super::identity::{Identity, identify};
use super::lookup::Lookup;
use super::matching::Match;
use super::power::{Power, power};
use super::presence::{Conclusion, Guest, Presence};
use super::progress::Progress;
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use super::{absence, host_down, moved};
use crate::cache::POLL;
use crate::config::Config;
use crate::model::{Marks, NodeView, ProviderId, Ready};

/// Fails only with a wait, or with a call to read again.
pub fn conclude(lookup: &mut Lookup, last: Option<&Conclusion>) -> Result<Conclusion, Stop> {
    let (outcome, unmanaged) = match check_ours(lookup.node, lookup.config) {
        Err(why) => (Err(why.under(DeletionRule::Ours)), find_unmanaged(lookup)?),
        Ok(()) => {
            let identity = find(lookup)?;
            let unmanaged = match &identity {
                Identity::Stale(guest) if guest.running => Some(guest.clone()),
                _ => None,
            };
            (judge(lookup, identity, last), unmanaged)
        }
    };
    let (presence, stopped_by) = match outcome {
        Ok(gone @ Presence::Gone(_)) => (gone, None),
        Ok(presence) => (presence, Some(DeletionRule::Gone)),
        Err(Stop::Unknown(reason, rule)) => {
            // A lost host's clock goes by its own readings, whatever holds back this Node.
            (lookup.notes.progress).take_if(|it| !matches!(it, Progress::HostLost(_)));
            (Presence::Unknown(reason), Some(rule))
        }
        Err(stop) => return Err(stop),
    };
    let unmanaged = unmanaged.map(|it| describe(lookup, *it, Power::Running));
    Ok(Conclusion {
        presence,
        stopped_by,
        unmanaged: Stop::unless_unknown(unmanaged.transpose())?.flatten(),
        met: std::mem::take(&mut lookup.notes.met),
        moved: lookup.notes.moved,
    })
}

fn check_ours(node: &NodeView, config: &Config) -> Result<(), Reason> {
    // A kubelet chooses its providerID, of any length.
    let excerpt = |id: &str| id.chars().take(100).collect();
    match &node.provider_id {
        _ if node.terminating => Err(Reason::Terminating),
        _ if node.marks.ignore => Err(Reason::Marked(Marks::IGNORE)),
        _ if node.marks.bare_metal => Err(Reason::Marked(Marks::BARE_METAL)),
        ProviderId::Foreign(id) => Err(Reason::Foreign(excerpt(id))),
        ProviderId::Malformed(id) => Err(Reason::Malformed(excerpt(id))),
        ProviderId::Vm(region, _) if config.cluster(region).is_none() => {
            Err(Reason::Unconfigured(region.clone()))
        }
        id if !id.is_proxmox() && !config.controllers.cloud_node && node.record.is_none() => {
            Err(Reason::NoProviderId)
        }
        _ => Ok(()),
    }
}

/// The running guest of a Node that is not ours by its providerID, if anything has a use for it.
fn find_unmanaged(lookup: &mut Lookup) -> Result<Option<Box<Match>>, Stop> {
    let Lookup { node, config, .. } = *lookup;
    let has_a_use = config.certificates.approve
        || config.drain.is_some_and(|it| it.on_maintenance)
        || config.lifecycle.out_of_service_when_fenced
        || node.drain.is_some()
        || lookup.memory.confirmed_down.is_some();
    if !has_a_use || node.terminating || node.marks.ignore || node.marks.bare_metal {
        return Ok(None);
    }
    let found = Candidates::by_uuid(lookup, Search::Changed).and_then(|it| it.choose(node));
    Ok(Stop::unless_unknown(found)?.flatten().map(Box::new))
}

/// Which guest is the Node's. Ends the progress that this reading does not bear out.
fn find(lookup: &mut Lookup) -> Result<Identity, Stop> {
    let freshness = &lookup.memory.freshness;
    if lookup.is_watched()
        && lookup.node.ready == Ready::False
        && lookup.now >= freshness.since(Fresh::FirstSight) + POLL
        && freshness.has_just_changed(lookup.now)
    {
        // So that the answer is known by the time it matters.
        lookup.heartbeat(HEARTBEAT_INTERVAL);
    }
    let identity = identify(lookup).inspect_err(|wait| {
        if *wait == Stop::Wait(Awaited::Scan) {
            host_down::keep_time(lookup);
        }
    })?;
    let goes_on = match (&lookup.notes.progress, &identity) {
        (Some(Progress::AwaitsAgent(_)), Identity::Found(guest)) => guest.running,
        (Some(Progress::Stopped(_)), Identity::Found(guest)) => !guest.running,
        (Some(Progress::Absent { .. }), Identity::Missing(_)) => true,
        (Some(Progress::HostLost(loss)), Identity::Offline(_, host)) => loss.host == *host,
        _ => false,
    };
    lookup.notes.progress.take_if(|_| !goes_on);
    lookup.notes.moved = moved::follow(lookup, &identity)?;
    Ok(identity)
}

fn judge(
    lookup: &mut Lookup,
    identity: Identity,
    last: Option<&Conclusion>,
) -> Result<Presence, Stop> {
    match (identity, lookup.home()) {
        (Identity::Unknown(why, rule), _) => Err(why.under(rule)),
        (Identity::Stale(guest), _) => {
            Err(Reason::Stale(guest.id).under(DeletionRule::RunsNowhere))
        }
        (_, Some(home)) if lookup.notes.moved == Some(true) => {
            Err(Reason::Moved(home).under(DeletionRule::RunsNowhere))
        }
        (Identity::Found(guest), _) => present(lookup, *guest, last),
        (Identity::Offline(guest, host), _) => {
            host_down::prove(lookup, guest, host).map(|it| Presence::HostDown(Box::new(it)))
        }
        (Identity::Missing(why), _) => {
            lookup.notes.matches_nothing = true;
            absence::prove(lookup, &why).map(Presence::Gone)
        }
    }
}

fn present(lookup: &mut Lookup, guest: Match, last: Option<&Conclusion>) -> Result<Presence, Stop> {
    let power = power(lookup, &guest)?;
    lookup.notes.found_through = Some(lookup.membership(&guest.id.0, false)?.url.clone());
    let agent = agent::addresses(lookup, &guest);
    let id = guest.id.clone();
    let mut guest = describe(lookup, guest, power)?;
    // The last answer stands until the next is in, so that asking again is no change.
    let last = last.and_then(Conclusion::guest);
    let last = last.filter(|last| last.place.vmid == guest.place.vmid);
    if let Some(agent) = agent?.or_else(|| Some(last?.agent.clone())) {
        guest.agent = agent;
    }
    // A providerID is for good, and the answers that came after the status may have taken long.
    if lookup.is_joining() {
        lookup.guest_status(&id, lookup.within(READING_LASTS, lookup.since(Fresh::Live)))?;
    }
    Ok(Presence::Present(guest))
}

fn describe(lookup: &mut Lookup, guest: Match, power: Power) -> Result<Box<Guest>, Stop> {
    let Match {
        id, row, config, ..
    } = guest;
    let (host, need) = (&row.place.host, lookup.need(Fresh::Poll));
    let host_in_maintenance = lookup.membership(&id.0, false)?.maintenance.contains(host);
    let mut ha_groups = Ok(None);
    if lookup.config.controllers.cloud_node {
        let groups = lookup.read(&id.0)?.ha_groups(need)?;
        ha_groups = groups.as_ref().map_err(Clone::clone).map(|groups| {
            let its_own = groups.iter().filter(|(_, hosts)| hosts.contains(&**host));
            Some(its_own.map(|(group, _)| group.clone()).collect())
        });
    }
    Ok(Box::new(Guest {
        region: id.0,
        uuid: config.uuid,
        power,
        sku: config.sku,
        cpus: config.cpus.unwrap_or(row.cpus),
        memory_mib: config.memory_mib,
        ha_groups,
        ha_managed: row.ha_managed,
        migrating: row.ha_migrating || row.lock.as_deref() == Some("migrate"),
        host_in_maintenance,
        agent: AgentAddresses::NotAsked,
        macs: config.macs,
        static_addresses: config.static_addresses,
        tags: row.tags,
        place: row.place,
    }))
}
