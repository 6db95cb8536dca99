//! Each host's Nodes, and what is left of the cluster without it. Pure.
//!
//! Whoever drains a host, frees its Pods or reports on it asks [`Hosts`]. What is not known is never
//! taken for a yes.

mod casualties;
mod control_plane;
mod facts;
mod residents;
#[cfg(test)]
pub mod tests;
mod turn;
mod warnings;

use std::collections::BTreeSet;

pub use casualties::Casualty;
pub use control_plane::ControlPlane;
pub use facts::{ConfigFacts, GuestFacts, Power, RegionFacts};
pub use residents::Resident;
pub use turn::Obstacle;

use crate::model::{Host, HostState, Kind, Marks, NodeView, Problem, Region};

pub struct Hosts<'a> {
    regions: &'a [RegionFacts],
    /// These four are sorted by the Node's name.
    nodes: Vec<&'a NodeView>,
    residents: Vec<Resident<'a>>,
    control_plane: Vec<&'a NodeView>,
    unplaced: Vec<&'a NodeView>,
    drained: BTreeSet<(&'a Region, &'a str)>,
}

pub struct HostView<'a> {
    hosts: &'a Hosts<'a>,
    pub region: &'a RegionFacts,
    pub name: &'a Host,
    pub state: HostState,
    pub in_maintenance: bool,
    /// Those that go down with it, stopped and ignored ones too. Take out a Node that HA moves away
    /// in time, and the rules count it as staying.
    pub nodes: Vec<Resident<'a>>,
    pub in_doubt: Vec<Doubt<'a>>,
}

/// A Ready Node that may run on the host.
pub struct Doubt<'a> {
    pub node: &'a NodeView,
    pub why: Problem,
}

impl<'a> Hosts<'a> {
    pub fn new(nodes: impl IntoIterator<Item = &'a NodeView>, regions: &'a [RegionFacts]) -> Self {
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_by_key(|node| &node.name);
        let drains = nodes.iter().filter_map(|node| node.carried_drain());
        let residents = residents::place(&nodes, regions);
        let found = residents.iter().filter(|it| it.is_certain());
        let found = BTreeSet::from_iter(found.map(|it| &it.node.name));
        let those = |test: &dyn Fn(&NodeView) -> bool| {
            Vec::from_iter(nodes.iter().copied().filter(|node| test(node)))
        };
        Self {
            regions,
            drained: drains.map(|it| (&it.region, &*it.host)).collect(),
            control_plane: those(&control_plane::has_a_role),
            unplaced: those(&|it| {
                it.is_ready() && !it.marks.bare_metal && !found.contains(&it.name)
            }),
            residents,
            nodes,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = HostView<'_>> {
        self.regions.iter().flat_map(move |region| {
            (region.hosts.keys()).map(move |name| HostView::new(self, region, name))
        })
    }

    pub fn host(&self, region: &Region, name: &str) -> Option<HostView<'_>> {
        let region = self.regions.iter().find(|it| it.name == *region)?;
        let (name, _) = region.hosts.get_key_value(name)?;
        Some(HostView::new(self, region, name))
    }

    /// One, unless none fits or it cannot be told which of several is its own.
    pub fn guests_of(&self, node: &NodeView) -> &[Resident<'a>] {
        let all = &self.residents;
        let start = all.partition_point(|it| it.node.name < node.name);
        &all[start..all.partition_point(|it| it.node.name <= node.name)]
    }

    pub fn guest_of(&self, node: &NodeView) -> Option<Resident<'a>> {
        self.guests_of(node).first().copied()
    }

    /// The hosts whose drain a Node carries.
    pub fn drained(&self) -> impl Iterator<Item = (&'a Region, &'a str)> {
        self.drained.iter().copied()
    }

    /// Whether a Ready Node of the control plane fits no guest, as far as those have been read.
    pub fn misses_a_control_plane_node(&self) -> bool {
        self.control_plane.iter().any(|node| self.is_missed(node))
    }

    fn is_missed(&self, node: &NodeView) -> bool {
        node.is_ready() && !node.marks.bare_metal && self.guests_of(node).is_empty()
    }

    /// The Ready Nodes that have not been found in a running guest.
    pub fn unplaced(&self) -> impl Iterator<Item = &'a NodeView> {
        self.unplaced.iter().copied()
    }
}

impl<'a> HostView<'a> {
    fn new(hosts: &'a Hosts<'a>, region: &'a RegionFacts, name: &'a Host) -> Self {
        let residents = hosts.residents.iter().copied();
        let mut view = Self {
            hosts,
            region,
            name,
            state: region.state_of(name),
            in_maintenance: region.maintenance.contains(name),
            nodes: residents
                .filter(|it| it.is_on(&region.name, name))
                .collect(),
            in_doubt: Vec::new(),
        };
        view.in_doubt = view.doubts();
        view
    }

    fn doubts(&self) -> Vec<Doubt<'a>> {
        let (region, host) = (self.region, self.name);
        // A guest that has just started is not yet listed as running.
        let may_hide_one = |it: &&GuestFacts| {
            it.place.host == *host && it.config.is_none() && it.power != Power::Stopped
        };
        let unread = region.guests.values().find(may_hide_one);
        let blind_spot = match unread {
            Some(guest) => Some(format!("guest {} cannot be read", guest.place.vmid)),
            // As while pmxcfs restarts, or once the token has lost its privileges.
            None => (region.guests.is_empty()).then(|| "Proxmox lists no guest at all".into()),
        };
        let doubt = |node: &'a NodeView| {
            let (name, guests) = (&node.name, self.hosts.guests_of(node));
            let why = match &blind_spot {
                _ if guests.iter().any(|it| self.is(it) && it.runs()) => return None,
                Some(why) => Problem::new(
                    format!("Node {name} may run on {host}, as {why}"),
                    "see in Proxmox whether a guest hangs there, and what the token may read",
                ),
                None if self.hosts.is_missed(node) => self.why_it_may_be_here(node)?,
                None => return None,
            };
            Some(Doubt { node, why })
        };
        self.hosts.unplaced().filter_map(doubt).collect()
    }

    /// For a Ready Node that fits no guest.
    fn why_it_may_be_here(&self, node: &NodeView) -> Option<Problem> {
        let (name, host) = (&node.name, self.name);
        let see_events = format!("see its Events with `kubectl describe node {name}`");
        if self.was_last_here(node) {
            let what = format!("Node {name} is Ready and was last on {host}, but no guest runs it");
            return Some(Problem::new(what, see_events));
        }
        let has_no_last_host = node.record.as_ref().is_none_or(|it| it.host.is_none());
        let unplaced = (node.noted_copy().cloned()).or(node.home().filter(|_| has_no_last_host));
        if let Some((_, vmid)) = unplaced.filter(|it| it.0 == self.region.name)
            && !self.region.guests.contains_key(&vmid)
        {
            let what = format!("Node {name} may run on {host}, as its guest {vmid} is not listed");
            return Some(Problem::new(what, see_events));
        }
        // Only its name could have tied it to such a guest.
        let kind = match (node.has_proxmox_kernel, node.system_uuid) {
            (true, _) => Kind::Container,
            (false, None) => Kind::Vm,
            (false, Some(_)) => return None,
        };
        let is_nobodys = |guest: &&GuestFacts| {
            (&guest.place.host, guest.place.kind) == (host, kind)
                && self.region.may_run(guest)
                && guest.config.is_some_and(|it| it.uuid.is_none())
                && self.nodes.iter().all(|it| it.guest.place != guest.place)
        };
        let vmid = self.region.guests.values().find(is_nobodys)?.place.vmid;
        Some(Problem::new(
            format!("Node {name} fits no guest, and may run in guest {vmid}, which has no UUID"),
            format!(
                "give its guest its name, or mark the Node {}",
                Marks::BARE_METAL
            ),
        ))
    }

    fn was_last_here(&self, node: &NodeView) -> bool {
        let (region, host) = (&self.region.name, self.name);
        let record = node.record.as_ref();
        record.is_some_and(|it| it.region == *region && it.host.as_deref() == Some(host))
            || (node.standing_drain()).is_some_and(|it| it.is_of(region, host))
    }

    fn is(&self, resident: &Resident) -> bool {
        resident.is_on(&self.region.name, self.name)
    }

    /// Whether the Node goes down with this host, as far as is known.
    fn carries(&self, node: &NodeView) -> bool {
        self.nodes.iter().any(|it| it.node.name == node.name)
    }

    /// Whether the Node can be counted on while this host is off, and every drained host too.
    pub fn stays(&self, node: &NodeView) -> bool {
        let is_safe = |it: &Resident| {
            let host = (&it.region.name, &*it.guest.place.host);
            it.region.may_run(it.guest) && (self.is(it) || !self.hosts.drained.contains(&host))
        };
        node.is_ready()
            && node.carried_drain().is_none()
            && self.hosts.guests_of(node).iter().all(is_safe)
            && !self.carries(node)
            && !self.in_doubt.iter().any(|it| it.node.name == node.name)
    }

    /// The Nodes that may take this host's Pods, if those tolerate their taints.
    pub fn room(&self) -> impl Iterator<Item = &'a NodeView> {
        let nodes = self.hosts.nodes.iter().copied();
        nodes.filter(|node| !node.cordoned && !node.terminating && self.stays(node))
    }
}
