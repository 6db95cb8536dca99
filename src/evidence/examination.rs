//! One look at one Node. It never blocks: where a fact is missing it ends in `Reason::Pending`,
//! and starts again from the top when the fact is in.

use std::time::{Duration, Instant};

use super::case::Case;
use super::identity::{Identity, Match};
use super::queue::Urgency;
use super::survey::{Reader, Survey};
use super::{AgentAddresses, Guest, PASS, Presence, Reason};
use crate::config::Config;
use crate::model::{
    FailureKind, GuestAddress, GuestConfig, InterfaceKind, Mac, Marks, NodeView, Nodes, ProviderId,
    Ready, Region, label,
};

/// For this long a guest counts as booting, and its agent is asked on every pass.
const BOOTING: Duration = Duration::from_secs(300);
const ADDRESS_INTERVAL: Duration = Duration::from_secs(60);

pub struct Examination<'a> {
    pub node: &'a NodeView,
    pub nodes: &'a Nodes,
    pub config: &'a Config,
    pub case: &'a mut Case,
    pub surveys: &'a mut [Survey],
    pub now: Instant,
}

/// Whether the Node is to be initialised or adopted. A providerID can never be corrected, so
/// nothing about such a Node is taken from the statistics or from its record.
pub fn is_joining(node: &NodeView, config: &Config) -> bool {
    config.controllers.cloud_node
        && match node.provider_id {
            ProviderId::Unset => node.is_uninitialized() || config.features.adopt_nodes,
            _ => node.is_uninitialized() && node.provider_id.is_proxmox(),
        }
}

impl<'a> Examination<'a> {
    pub fn run(&mut self) -> Presence {
        let presence = self.conclude().unwrap_or_else(Presence::Unknown);
        let pending = presence == Presence::Unknown(Reason::Pending);
        self.case.pending = pending.then(|| self.case.pending.unwrap_or(self.now));
        // Any other reading restarts the clocks.
        match &presence {
            Presence::Unknown(Reason::Pending) | Presence::Gone(_) => {}
            Presence::Present(_) => self.case.absent_since = None,
            Presence::Unknown(_) => {
                self.case.absent_since = None;
                self.case.stopped_since = None;
            }
        }
        presence
    }

    fn conclude(&mut self) -> Result<Presence, Reason> {
        self.check_ours()?;
        if self.is_watched() && self.node.ready == Ready::False && self.now >= self.case.seen + PASS
        {
            // Only to start listening, so that the answer is known by the time it matters.
            let _ = self.case.silence(self.node, self.now);
        }
        match self.identify()? {
            Identity::Found(found) => self.describe(&found).map(Presence::Present),
            Identity::Missing(why) => {
                self.case.stopped_since = None;
                self.case.renew_search();
                self.prove_gone(why).map(Presence::Gone)
            }
        }
    }

    fn check_ours(&self) -> Result<(), Reason> {
        match &self.node.provider_id {
            _ if self.node.marks.ignore => Err(Reason::Marked(Marks::IGNORE)),
            _ if self.node.marks.bare_metal => Err(Reason::Marked(Marks::BARE_METAL)),
            ProviderId::Foreign(id) => Err(Reason::Foreign(excerpt(id))),
            ProviderId::Malformed(id) => Err(Reason::Malformed(excerpt(id))),
            ProviderId::Vm(region, _) if self.survey_of(region).is_none() => {
                Err(Reason::Unconfigured(region.clone()))
            }
            id if !id.is_proxmox() && !self.config.controllers.cloud_node => {
                Err(Reason::NoProviderId)
            }
            _ => Ok(()),
        }
    }

    pub fn is_joining(&self) -> bool {
        is_joining(self.node, self.config)
    }

    /// Whether the lifecycle controller has a say, and so needs live facts.
    pub fn is_watched(&self) -> bool {
        self.config.controllers.lifecycle
            && self.node.provider_id.is_proxmox()
            && !self.node.is_ready()
    }

    pub fn survey_of(&self, region: &Region) -> Option<usize> {
        self.surveys
            .iter()
            .position(|survey| survey.region == *region)
    }

    /// Reads facts of this round.
    pub fn reader(&self) -> Reader<'a> {
        let urgency = if self.is_joining() {
            Urgency::Joining
        } else {
            Urgency::Upkeep
        };
        Reader {
            node: &self.node.name,
            urgency,
            since: Some(self.case.round),
            now: self.now,
        }
    }

    /// Reads a guest's config: once for a healthy Node, and again when the listing prompts it or
    /// the guest has been missing for a while.
    pub fn config_reader(&self) -> Reader<'a> {
        if self.is_joining() || self.is_watched() {
            self.status_reader()
        } else {
            self.reader().since(self.case.last_search())
        }
    }

    /// The host that its guest was last known to be on.
    pub fn last_host(&self) -> Option<&'a str> {
        match &self.node.record {
            Some(record) => record.host.as_deref(),
            None => self.node.labels.get(label::PROXMOX_ZONE),
        }
    }

    fn describe(&mut self, found: &Match) -> Result<Box<Guest>, Reason> {
        let power = self.power(found)?;
        let reader = self.reader();
        let survey = &mut self.surveys[found.survey];
        let url = &survey.overview(reader, false)?.url;
        if !self.case.matched_through.contains(url) {
            self.case.matched_through.push(url.clone());
        }
        self.case.matched_at = Some(self.now);

        let ha_groups = match self
            .config
            .controllers
            .cloud_node
            .then(|| survey.ha_groups(reader))
        {
            None => Ok(None),
            Some(None) => return Err(Reason::Pending),
            Some(Some(Err(failure))) => Err(failure.clone()),
            Some(Some(Ok(groups))) => {
                let its_own = groups
                    .iter()
                    .filter(|(_, hosts)| hosts.contains(&*found.row.place.host));
                Ok(Some(its_own.map(|(group, _)| group.clone()).collect()))
            }
        };
        let region = survey.region.clone();
        let GuestConfig {
            uuid,
            sku,
            cpus,
            memory_mib,
            macs,
            static_addresses,
            ..
        } = found.config.clone();
        Ok(Box::new(Guest {
            region,
            place: found.row.place.clone(),
            uuid,
            power,
            sku,
            cpus: cpus.unwrap_or(found.row.cpus),
            memory_mib,
            tags: found.row.tags.clone(),
            ha_groups,
            agent: self.agent_addresses(found)?,
            macs,
            static_addresses,
        }))
    }

    fn agent_addresses(&mut self, found: &Match) -> Result<AgentAddresses, Reason> {
        let network = &self.config.features.network;
        // Beside a --node-ip, all that a guest can add is external addresses.
        let needed =
            self.node.provided_ips.is_empty() || (network.discover && !network.external.is_empty());
        if !(self.config.controllers.cloud_node
            && self.node.takes_addresses()
            && needed
            && found.running)
        {
            return Ok(AgentAddresses::NotAsked);
        }
        if !found.config.agent {
            return Ok(AgentAddresses::NoAgent);
        }
        let stale = self
            .case
            .round
            .checked_sub(ADDRESS_INTERVAL)
            .filter(|_| network.discover);
        let mut answer = self.ask_agent(found, stale.max(Some(self.case.seen)));
        let booting = self.now < self.case.seen + BOOTING
            || (1..BOOTING.as_secs()).contains(&found.row.uptime);
        let is_partial = match &answer {
            AgentAddresses::Reported(addresses) => {
                addresses.is_empty()
                    || (found.row.uptime < BOOTING.as_secs()
                        && !self.are_complete(addresses, &found.config.macs))
            }
            other => *other == AgentAddresses::Silent,
        };
        if is_partial && booting {
            answer = self.ask_agent(found, Some(self.case.round));
        }
        if answer == AgentAddresses::NotAsked {
            // Once the Node is initialised, its labels do not wait for a slow agent.
            if self.node.is_uninitialized() {
                return Err(Reason::Pending);
            }
            answer = self.case.why_no_address.take().unwrap_or(answer);
        }
        let has_no_address = self.node.published_ips().next().is_none();
        self.case.why_no_address = has_no_address.then(|| answer.clone());
        Ok(answer)
    }

    /// SLAAC, a VPN or another NIC is often quicker than DHCP.
    fn are_complete(&self, addresses: &[GuestAddress], macs: &[Mac]) -> bool {
        let has = |ip| addresses.iter().any(|address| address.ip == ip);
        let is_lease = |it: &GuestAddress| it.ip.is_ipv4() && it.kind(macs) < InterfaceKind::Other;
        addresses.iter().any(is_lease) && self.node.published_ips().next().is_none_or(has)
    }

    fn ask_agent(&mut self, found: &Match, since: Option<Instant>) -> AgentAddresses {
        let reader = self.reader().since(since);
        match self.surveys[found.survey].addresses(found.row.place.vmid, reader) {
            Ok(mut addresses) => {
                let macs = &found.config.macs;
                addresses.retain(|it| it.is_routable() && it.kind(macs) != InterfaceKind::Internal);
                AgentAddresses::Reported(addresses)
            }
            Err(Reason::Pending) => AgentAddresses::NotAsked,
            Err(Reason::Unreadable(_, why)) if why.kind == FailureKind::Forbidden => {
                AgentAddresses::Forbidden
            }
            Err(_) => AgentAddresses::Silent,
        }
    }
}

/// A kubelet chooses its providerID, of any length.
fn excerpt(text: &str) -> String {
    text.chars().take(100).collect()
}
