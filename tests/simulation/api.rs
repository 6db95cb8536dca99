//! What one host of a cluster answers, true or not.

use proxmox_ccm::model::{
    Failure, FailureKind, GuestAddress, GuestConfig, HaGroups, HostState, Listing, LiveStatus, Mac,
    ManagerStatus, Place, QuorumFlag, Row, Url, VmId,
};

use crate::cluster::{
    Agent, Cluster, Condition, Database, Guest, Rights, Time, address, number, vmid,
};

const MAC: Mac = [0xbc, 0x24, 0x11, 0, 0, 1];

pub struct Api<'a> {
    pub cluster: &'a Cluster,
    pub host: usize,
    pub now: Time,
}

pub fn time_out() -> Failure {
    Failure::new(FailureKind::Unreachable, "no reply in time")
}

fn forbidden() -> Failure {
    Failure::new(FailureKind::Forbidden, "permission check failed")
}

impl Api<'_> {
    pub fn admit(&self) -> Result<(), Failure> {
        match (self.condition(), self.cluster.rights) {
            (Condition::Dead | Condition::Hanging | Condition::Unplugged, _) => Err(time_out()),
            (_, Rights::Revoked) => Err(Failure::new(FailureKind::Rejected, "invalid token")),
            _ => Ok(()),
        }
    }

    fn condition(&self) -> Condition {
        self.cluster.hosts[self.host].condition
    }

    /// `None` while pmxcfs restarts.
    fn database(&self, host: usize) -> Option<&Database> {
        let server = &self.cluster.hosts[host];
        let database = server.replica.as_ref().unwrap_or(&self.cluster.database);
        (self.now >= server.blank_until).then_some(database)
    }

    fn may_see(&self, guest: &Guest) -> bool {
        self.cluster.rights != Rights::Nothing && !guest.hidden
    }

    pub fn quorum(&self) -> Result<QuorumFlag, Failure> {
        if self.cluster.quorum_fails {
            return Err(Failure::new(FailureKind::BadReply, "no HA status"));
        }
        if self.cluster.rights != Rights::SysAudit {
            return Ok(QuorumFlag::Unreadable);
        }
        Ok(QuorumFlag::Reported {
            by: self.cluster.hosts[self.host].name.clone(),
            quorate: self.cluster.is_quorate(self.host)
                || self.condition() == Condition::ForcedQuorum,
        })
    }

    pub fn listing(&self, url: Url, quorum: QuorumFlag) -> Listing {
        let hosts = self.cluster.hosts.iter().enumerate();
        let hosts = hosts.filter_map(|(index, server)| {
            let state = match self.condition() {
                _ if index == self.host => HostState::Online,
                Condition::LooksStandalone => return None,
                Condition::Up if server.condition.is_member() => HostState::Online,
                _ => HostState::Offline,
            };
            let state = match state {
                HostState::Online if !self.cluster.hears_from(self.host, index, self.now) => {
                    HostState::Unknown
                }
                state => state,
            };
            Some((server.name.clone(), state))
        });
        let rows = self.database(self.host).into_iter().flat_map(|database| {
            let visible = database.guests.iter().filter(|(_, it)| self.may_see(it));
            visible.map(|(number, guest)| self.row(database, *number, guest))
        });
        let files = self.database(self.host).map(|database| &database.ha);
        let maintained = (0..self.cluster.hosts.len())
            .filter(|host| files.is_some_and(|files| files.shows_maintenance(*host)));
        let maintenance = maintained.map(|host| self.cluster.hosts[host].name.clone());
        Listing::new(
            url,
            hosts.collect(),
            maintenance.collect(),
            rows.collect(),
            quorum,
        )
    }

    fn row(&self, database: &Database, number: u32, guest: &Guest) -> Row {
        let statistics = database.statistics.get(&number);
        let statistics = statistics.filter(|it| self.cluster.remembers(self.host, it.published));
        Row {
            place: Place {
                host: self.cluster.hosts[guest.host].name.clone(),
                kind: guest.kind(),
                vmid: vmid(number),
            },
            lock: guest.lock.map(Box::from),
            tags: guest.gpu.then(|| "gpu".into()).into_iter().collect(),
            ha_managed: database.ha.services.contains_key(&number) && !self.cluster.ha.unlisted,
            ha_migrating: false,
            name: statistics.map(|it| (*it.name).into()),
            running: statistics.is_some_and(|it| it.running),
            cpus: statistics.map_or(0, |it| it.cpus),
            memory_bytes: statistics.map_or(0, |_| 2 << 30),
            uptime: statistics.map_or(0, |it| it.uptime),
        }
    }

    /// The guest as the host that the request is forwarded to has it. A split parts only the
    /// cluster's own network, so a host that is cut off still answers.
    fn forward(&self, place: &Place) -> Result<&Guest, Failure> {
        let missing = || Failure::new(FailureKind::BadReply, "no such configuration file");
        let mut hosts = self.cluster.hosts.iter();
        let host = hosts.position(|it| it.name == place.host);
        let host = host.ok_or_else(missing)?;
        if let Condition::Dead | Condition::Hanging | Condition::Unplugged =
            self.cluster.hosts[host].condition
        {
            return Err(time_out());
        }
        let ends = [self.condition(), self.cluster.hosts[host].condition];
        if host != self.host && ends.contains(&Condition::Isolated) {
            return Err(time_out());
        }
        if self.cluster.hosts[host].ailing {
            return Err(Failure::new(
                FailureKind::Rejected,
                "authentication failure",
            ));
        }
        let guest = self
            .database(host)
            .and_then(|database| database.guests.get(&number(place.vmid)))
            .filter(|guest| guest.host == host && guest.kind() == place.kind)
            .ok_or_else(missing)?;
        self.may_see(guest).then_some(guest).ok_or_else(forbidden)
    }

    pub fn config(&self, place: &Place) -> Result<GuestConfig, Failure> {
        let guest = self.forward(place)?;
        let stub = GuestConfig {
            lock: guest.lock.map(Box::from),
            ..GuestConfig::default()
        };
        if guest.is_stub() {
            return Ok(stub);
        }
        Ok(GuestConfig {
            name: Some((*guest.name).into()),
            uuid: guest.uuid(),
            template: guest.template,
            cpus: Some(guest.cpus),
            memory_mib: 2048,
            agent: guest.has_agent(),
            macs: [MAC].into(),
            ..stub
        })
    }

    pub fn status(&self, place: &Place) -> Result<LiveStatus, Failure> {
        let guest = self.forward(place)?;
        let truth = self.cluster.database.guests.get(&number(place.vmid));
        Ok(LiveStatus {
            running: truth.is_some_and(|it| it.host == guest.host && it.running),
            lock: guest.lock.map(Box::from),
        })
    }

    pub fn addresses(&self, place: &Place) -> Result<Vec<GuestAddress>, Failure> {
        let guest = self.forward(place)?;
        if !(guest.running && guest.has_agent() && guest.agent == Agent::Answers) {
            return Err(Failure::new(
                FailureKind::BadReply,
                "the agent is not running",
            ));
        }
        Ok(vec![GuestAddress {
            interface: "eth0".into(),
            mac: Some(MAC),
            ip: address(guest),
            prefix: Some(8),
        }])
    }

    pub fn is_free(&self, vmid: VmId) -> bool {
        self.database(self.host)
            .is_none_or(|database| !database.guests.contains_key(&number(vmid)))
    }

    pub fn manager_status(&self) -> Result<ManagerStatus, Failure> {
        let host = self.cluster.ha.answered_by.unwrap_or(self.host);
        match (Api { host, ..*self }).quorum()? {
            QuorumFlag::Reported { quorate, .. } => Ok(self.cluster.manager_status(host, quorate)),
            _ => Err(forbidden()),
        }
    }

    pub fn ha_groups(&self) -> Result<HaGroups, Failure> {
        if self.cluster.ha_fails {
            return Err(Failure::new(FailureKind::BadReply, "no HA config"));
        }
        let may = self.cluster.rights == Rights::SysAudit;
        may.then(HaGroups::new).ok_or_else(forbidden)
    }
}
