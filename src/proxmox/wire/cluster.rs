//! Replies under `/cluster`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::json::{Fold, Scalar, amount, data, folded, object};
use super::{Flaw, NOT_THE_API, Parsed, flaw, printable, property};
use crate::model::{
    HaGroups, Host, HostAddresses, HostState, Kind, Listing, Place, QuorumFlag, Row, Url, VmId,
};

/// Short rows take many times more room in memory than on the wire.
const MAX_GUESTS: usize = 20_000;
const MAX_HOSTS: usize = 1000;
const MAX_TAGS: usize = 100_000;
const TOO_MANY: Flaw = Flaw {
    what: "exceeds the limit of 20,000 guests, 1,000 hosts or 100,000 tags",
    fix: Some("put the Nodes' guests in a pool, and grant the token VM.Audit on that pool alone"),
};

pub fn listing(body: &[u8], url: Url, flag: QuorumFlag) -> Parsed<Listing> {
    let mut resources = folded::<Resources>(body)?;
    // Whatever the token's rights, a host lists at least itself.
    if resources.hosts.is_empty() {
        return Err(flaw("lists no host, not even the one that answered"));
    }
    resources.guests.shrink_to_fit();
    let Resources {
        hosts,
        maintenance,
        guests,
        ..
    } = resources;
    Ok(Listing::new(url, hosts, maintenance, guests, flag))
}

#[derive(Default)]
struct Resources {
    names: BTreeSet<Host>,
    hosts: BTreeMap<Host, HostState>,
    maintenance: BTreeSet<Host>,
    guests: Vec<Row>,
    tags: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    r#type: Scalar,
    node: Scalar,
    vmid: Scalar,
    status: Scalar,
    name: Scalar,
    lock: Scalar,
    tags: Scalar,
    hastate: Scalar,
    maxcpu: Scalar,
    maxmem: Scalar,
    uptime: Scalar,
}

/// A name that can stand in a URL's path and in a message.
fn host_name(node: &Scalar) -> Option<&str> {
    let is_usable = |name: &&str| !name.trim_matches('.').is_empty() && printable(name) == *name;
    node.text().filter(is_usable)
}

impl Resources {
    /// One allocation for each host, however many guests it has.
    fn host(&mut self, node: &Scalar) -> Option<Host> {
        let name = host_name(node)?;
        if !self.names.contains(name) {
            self.names.insert(name.into());
        }
        self.names.get(name).cloned()
    }

    fn guest(&mut self, kind: Kind, row: &Resource) -> Option<Row> {
        let statistic = |value: &Scalar| value.text().and_then(amount).unwrap_or(0);
        let tags = row.tags.strictly(Some).ok()?.unwrap_or_default();
        let tags = tags.split(|c: char| c == ';' || c == ',' || c.is_whitespace());
        let tags = tags.filter(|tag| !tag.is_empty());
        let tags = tags.take(MAX_TAGS + 1).inspect(|_| self.tags += 1);
        let tags: BTreeSet<_> = tags.map(|tag| printable(tag).to_lowercase()).collect();
        Some(Row {
            place: Place {
                host: self.host(&row.node)?,
                kind,
                vmid: row.vmid.text()?.parse().ok()?,
            },
            lock: row.lock.word().ok()?,
            tags: tags.into_iter().map(Box::from).collect(),
            ha_managed: row.hastate != Scalar::Absent && row.hastate.text() != Some("ignored"),
            ha_migrating: matches!(row.hastate.text(), Some("migrate" | "relocate")),
            name: row.name.word().unwrap_or_default(),
            running: row.status.text() == Some("running"),
            cpus: statistic(&row.maxcpu).try_into().unwrap_or(0),
            memory_bytes: statistic(&row.maxmem),
            uptime: statistic(&row.uptime),
        })
    }

    fn take(&mut self, row: Resource) -> Parsed<()> {
        const UNREADABLE: Flaw = flaw("has a host or a guest that cannot be read");
        let kind = match row.r#type.text().ok_or(NOT_THE_API)? {
            "qemu" => Kind::Vm,
            "lxc" => Kind::Container,
            "node" => {
                let host = self.host(&row.node).ok_or(UNREADABLE)?;
                let state = match row.status.text() {
                    Some("online") => HostState::Online,
                    Some("offline") => HostState::Offline,
                    _ => HostState::Unknown,
                };
                if row.hastate.text() == Some("maintenance") {
                    self.maintenance.insert(host.clone());
                }
                self.hosts.insert(host, state);
                return Ok(());
            }
            // Storage, pools and networks, or a leftover `openvz` config that nothing can start.
            _ => return Ok(()),
        };
        // Proxmox lists any `N.conf`, but no providerID can name one outside the range of VMIDs.
        let number = row.vmid.text().filter(|text| text.parse::<f64>().is_ok());
        if number.is_some_and(|number| number.parse::<VmId>().is_err()) {
            return Ok(());
        }
        let guest = self.guest(kind, &row).ok_or(UNREADABLE)?;
        self.guests.push(guest);
        Ok(())
    }
}

impl Fold for Resources {
    type Row = Resource;

    fn add(&mut self, _: String, row: Resource) -> Parsed<()> {
        self.take(row)?;
        let fits = self.guests.len() <= MAX_GUESTS
            && self.names.len() <= MAX_HOSTS
            && self.tags <= MAX_TAGS;
        fits.then_some(()).ok_or(TOO_MANY)
    }
}

pub fn quorum(body: &[u8]) -> Parsed<QuorumFlag> {
    let found = folded::<QuorumRow>(body)?;
    found
        .0
        .ok_or(flaw("does not say whether the host has quorum"))
}

#[derive(Default)]
struct QuorumRow(Option<QuorumFlag>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct HaStatus {
    r#type: Scalar,
    node: Scalar,
    quorate: Scalar,
}

impl Fold for QuorumRow {
    type Row = HaStatus;

    fn add(&mut self, _: String, row: HaStatus) -> Parsed<()> {
        if row.r#type.text() == Some("quorum") {
            let quorate = row.quorate.strictly(property::boolean)?;
            self.0 = Some(QuorumFlag::Reported {
                by: host_name(&row.node).ok_or(NOT_THE_API)?.into(),
                quorate: quorate.ok_or(NOT_THE_API)?,
            });
        }
        Ok(())
    }
}

pub fn host_addresses(body: &[u8]) -> Parsed<HostAddresses> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Member {
        r#type: Scalar,
        name: Scalar,
        ip: Scalar,
    }
    let mut hosts = HostAddresses::new();
    for row in folded::<Vec<Member>>(body)? {
        if row.r#type.text() == Some("node") {
            let host = host_name(&row.name).ok_or(NOT_THE_API)?;
            hosts.insert(host.into(), row.ip.strictly(|ip| ip.parse().ok())?);
        }
    }
    (!hosts.is_empty()).then_some(hosts).ok_or(NOT_THE_API)
}

/// The hosts that are shutting all of their guests down, by `/cluster/tasks`.
pub fn stopping_hosts(body: &[u8]) -> Parsed<BTreeSet<Host>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Task {
        r#type: Scalar,
        node: Scalar,
        endtime: Scalar,
    }
    let mut tasks = folded::<Vec<Task>>(body)?;
    tasks.retain(|it| it.r#type.text() == Some("stopall") && it.endtime == Scalar::Absent);
    let hosts = tasks.iter().filter_map(|it| host_name(&it.node));
    Ok(hosts.map(Host::from).collect())
}

/// By `/cluster/options`.
pub fn migrates_on_shutdown(body: &[u8]) -> Parsed<bool> {
    #[derive(Deserialize)]
    struct Options {
        ha: Option<Ha>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Ha {
        shutdown_policy: Scalar,
    }
    let ha = data::<Options>(body)?.ha;
    Ok(ha.is_some_and(|it| it.shutdown_policy.text() == Some("migrate")))
}

/// A 200 from `nextid`. If the query was lost on the way, it names some other free VMID.
pub fn free(body: &[u8], vmid: VmId) -> Parsed<()> {
    let echo = data::<Scalar>(body)?;
    let is_ours = echo.text().is_some_and(|text| text.parse() == Ok(vmid));
    is_ours.then_some(()).ok_or(flaw("does not name that VMID"))
}

/// Whether a 400 from `nextid` says that the VMID is in use, and not that it is malformed.
pub fn taken(body: &[u8], vmid: VmId) -> bool {
    #[derive(Deserialize)]
    struct NextIdError {
        errors: Errors,
    }
    #[derive(Deserialize)]
    struct Errors {
        vmid: String,
    }
    let exists = format!(" {vmid} already exists");
    object::<NextIdError>(body).is_ok_and(|refusal| refusal.errors.vmid.contains(&exists))
}

/// The hosts of `pve1:2,pve2`, without their priorities.
fn members(nodes: &Scalar) -> Parsed<BTreeSet<String>> {
    let items = nodes.text().ok_or(NOT_THE_API)?.split([',', ';', ' ']);
    let names = items.filter_map(|item| item.split(':').next());
    Ok(names.filter(|n| !n.is_empty()).map(printable).collect())
}

pub fn ha_groups(body: &[u8]) -> Parsed<HaGroups> {
    #[derive(Deserialize)]
    struct Group {
        group: Scalar,
        nodes: Scalar,
    }
    let entry = |group: &Group| {
        let name = group.group.text().ok_or(NOT_THE_API)?;
        Ok((printable(name), members(&group.nodes)?))
    };
    folded::<Vec<Group>>(body)?.iter().map(entry).collect()
}

pub fn ha_rules(body: &[u8]) -> Parsed<HaGroups> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct RuleRow {
        rule: Scalar,
        r#type: Scalar,
        nodes: Scalar,
        affinity: Scalar,
        disable: Scalar,
    }
    let mut groups = HaGroups::new();
    for rule in folded::<Vec<RuleRow>>(body)? {
        let name = rule.rule.text().ok_or(NOT_THE_API)?;
        let attracts = rule.r#type.text().ok_or(NOT_THE_API)? == "node-affinity"
            && rule.affinity.text().is_none_or(|text| text == "positive");
        if attracts && !rule.disable.flag()? {
            // An upgrade turns the group `x` into the rule `ha-group-x`; its label stays.
            let name = name.strip_prefix("ha-group-").unwrap_or(name);
            let hosts = groups.entry(printable(name)).or_default();
            hosts.extend(members(&rule.nodes)?);
        }
    }
    Ok(groups)
}
