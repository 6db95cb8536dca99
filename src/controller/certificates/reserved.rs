//! Reads what no kubelet may have: the hosts' addresses, and the cluster's own.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::backoff::Backoff;
use crate::controller::regions::Regions;
use crate::kubernetes::Api;
use crate::model::{HostAddresses, Problem, Region};
use crate::plan::certificates::Reserved;

/// For the hosts' addresses and the guests' configs. A flood of requests is not to reach Proxmox.
pub const MAX_AGE: Duration = Duration::from_secs(600);
pub const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

#[derive(Default)]
pub struct Readings {
    /// The settings that these were read with.
    regions: Weak<Regions>,
    /// With the time until which it serves.
    last: Option<(Result<Reserved, Problem>, Instant)>,
    retries: Option<Backoff>,
    hosts: BTreeMap<Region, HostAddresses>,
    hosts_asked: BTreeMap<Region, Instant>,
}

impl Readings {
    /// `None` if it is too old, or from before a reload.
    pub fn reserved(&self, regions: &Arc<Regions>) -> Option<&Result<Reserved, Problem>> {
        let (reserved, until) = self.last.as_ref()?;
        (Instant::now() < *until && self.are_of(regions)).then_some(reserved)
    }

    fn are_of(&self, regions: &Arc<Regions>) -> bool {
        self.regions.as_ptr() == Arc::as_ptr(regions)
    }

    pub async fn read(&mut self, api: &Api, regions: &Arc<Regions>) {
        if !self.are_of(regions) {
            *self = Self::default();
            self.regions = Arc::downgrade(regions);
        }
        let (hosts, cluster) = tokio::join!(self.read_hosts(regions), api.cluster_names());
        let unknown = "the cluster's own addresses cannot be read";
        let cluster = cluster.map_err(|error| error.problem().within(unknown));
        let reserved = hosts.and_then(|hosts| {
            Ok(Reserved {
                hosts,
                cluster: cluster?,
            })
        });
        self.retries.take_if(|_| reserved.is_ok());
        let serves_for = match reserved {
            Ok(_) => MAX_AGE,
            Err(_) => self.retries.get_or_insert(RETRIES).pause(),
        };
        self.last = Some((reserved, Instant::now() + serves_for));
    }

    async fn read_hosts(
        &mut self,
        regions: &Regions,
    ) -> Result<BTreeMap<Region, HostAddresses>, Problem> {
        self.hosts_asked.retain(|_, at| at.elapsed() < MAX_AGE);
        let all = regions.config.clusters.iter().map(|it| &it.region);
        let due = all.filter(|region| !self.hosts_asked.contains_key(*region));
        let ask = async |region| (region, regions.host_addresses(region).await);
        let mut outcome = Ok(());
        for (region, answer) in join_all(due.map(ask)).await {
            match answer {
                Some(Ok(hosts)) => self.learn(region, hosts),
                // A region that is down holds up no other once its hosts are known.
                Some(Err(failure)) if !self.hosts.contains_key(region) => {
                    let unknown = format!("the addresses of the hosts in {region} cannot be read");
                    outcome = Err(Problem::clone(&failure.problem).within(unknown));
                    continue;
                }
                _ => {}
            }
            self.hosts_asked.insert(region.clone(), Instant::now());
        }
        outcome.map(|()| self.hosts.clone())
    }

    /// A host that has gone offline keeps its address.
    fn learn(&mut self, region: &Region, mut hosts: HostAddresses) {
        let before = self.hosts.remove(region).unwrap_or_default();
        for (host, address) in &mut hosts {
            *address = address.or(before.get(host).copied().flatten());
        }
        self.hosts.insert(region.clone(), hosts);
    }
}
