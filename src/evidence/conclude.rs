//! One lookup from the top: is the Node ours, which is its guest, and if none, is that gone?

use super::absence::{Absence, Vanished};
use super::agent::{self, AgentAddresses};
use super::candidates::Candidates;
use super::host_down::HostWatch;
use super::identity::{Identity, identify};
use super::lookup::Lookup;
use super::matching::Match;
use super::power::power;
use super::presence::{Guest, Presence};
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use super::witness::LastFound;
use crate::cache::{Depth, Miss, POLL};
use crate::config::Config;
use crate::model::{Marks, NodeView, Nodes, ProviderId, Ready};

/// What one lookup leaves for the next.
#[derive(Default)]
pub struct Trail {
    pub absence: Absence,
    pub host: HostWatch,
    last_found: LastFound,
    /// The guest was found, and its agent's answer is on its way.
    pub awaits_agent: bool,
}

pub fn conclude(
    lookup: &mut Lookup,
    nodes: &Nodes,
    trail: &mut Trail,
    last: Option<&Presence>,
) -> Result<Presence, Stop> {
    check_ours(lookup.node, lookup.config).map_err(|why| why.under(DeletionRule::Ours))?;
    let is_unwell = lookup.is_watched() && lookup.node.ready == Ready::False;
    if is_unwell && lookup.now >= lookup.pace.seen + POLL && lookup.pace.is_alert(lookup.now) {
        // So that the answer is known by the time it matters.
        let _ = lookup.listen();
    }
    let identity = match identify(lookup) {
        Err(wait @ Stop::Wait(_)) => {
            // A scan may take minutes, and the clock of a lost host runs meanwhile.
            if wait == Stop::Wait(Awaited::Scan)
                && let Some(home) = lookup.home().filter(|_| lookup.is_watched())
                && let Err(Miss::HostOffline(guest, host)) = lookup.guest_config(&home)
            {
                let _ = trail.host.judge(lookup, guest, host);
            }
            return Err(wait);
        }
        Err(Stop::Unknown(Reason::HostOffline(guest, host, _), _)) if lookup.is_watched() => {
            let down = trail.host.judge(lookup, guest, host)?;
            return Ok(Presence::HostDown(Box::new(down)));
        }
        other => other,
    };
    trail.host.restart();
    match identity? {
        Identity::Found(guest) => describe(lookup, *guest, trail, last).map(Presence::Present),
        Identity::Missing(why) => {
            lookup.pace.stopped_since = None;
            lookup.pace.matched_nothing();
            let vanished = Vanished {
                nodes,
                last_found: &trail.last_found,
                why,
            };
            let proven = trail.absence.prove(lookup, &vanished);
            if let Err(Stop::Unknown(..)) = proven {
                trail.absence = Absence::Unproven;
                // The Node stays, and a copy that runs would be the better reason.
                Candidates::by_uuid(lookup, Depth::Changed)?;
            }
            proven.map(Presence::Gone)
        }
    }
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
        id if !id.is_proxmox() && !config.controllers.cloud_node => Err(Reason::NoProviderId),
        _ => Ok(()),
    }
}

fn describe(
    lookup: &mut Lookup,
    guest: Match,
    trail: &mut Trail,
    last: Option<&Presence>,
) -> Result<Box<Guest>, Stop> {
    let power = power(lookup, &guest)?;
    let (region, host, need) = (&guest.id.0, &guest.row.place.host, lookup.fresh());
    let membership = lookup.membership(region, false)?;
    let host_in_maintenance = membership.maintenance.contains(host);
    trail.last_found.note(&membership.url, need.now);

    let ha_groups = match lookup.config.controllers.cloud_node {
        false => Ok(None),
        true => {
            let groups = lookup
                .cache
                .region(region)?
                .ha_groups(need)
                .ok_or(Miss::Wait)?;
            groups.as_ref().map_err(Clone::clone).map(|groups| {
                let its_own = groups.iter().filter(|(_, hosts)| hosts.contains(&**host));
                Some(its_own.map(|(group, _)| group.clone()).collect())
            })
        }
    };
    let agent = agent::addresses(lookup, &guest)?;
    trail.awaits_agent = agent.is_none();
    // The last answer stands until the next is in, so that asking again is no change.
    let agent = agent.unwrap_or_else(|| match last {
        Some(Presence::Present(last)) if last.place.vmid == guest.id.1 => last.agent.clone(),
        _ => AgentAddresses::NotAsked,
    });
    let Match {
        id, row, config, ..
    } = guest;
    Ok(Box::new(Guest {
        region: id.0,
        place: row.place,
        uuid: config.uuid,
        power,
        sku: config.sku,
        cpus: config.cpus.unwrap_or(row.cpus),
        memory_mib: config.memory_mib,
        tags: row.tags,
        ha_groups,
        ha_managed: row.ha_managed,
        host_in_maintenance,
        agent,
        macs: config.macs,
        static_addresses: config.static_addresses,
    }))
}
