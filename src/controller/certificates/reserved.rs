//! Reads what no kubelet may have: the hosts' addresses, and the cluster's own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::controller::regions::Regions;
use crate::kubernetes::Api;
use crate::model::{HostAddresses, Problem, Region};
use crate::plan::certificates::Reserved;

/// Hosts are seldom added, and a flood of requests is not to reach Proxmox.
const HOSTS_SERVE_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct KnownHosts {
    hosts: BTreeMap<Region, HostAddresses>,
    asked: BTreeMap<Region, Instant>,
}

impl KnownHosts {
    pub async fn read_reserved(
        &mut self,
        api: &Api,
        regions: &Regions,
    ) -> Result<Reserved, Problem> {
        let (refreshed, cluster) = tokio::join!(self.refresh(regions), api.cluster_names());
        let unknown = "the cluster's own addresses cannot be read";
        Ok(Reserved {
            hosts: refreshed.map(|()| self.hosts.clone())?,
            cluster: cluster.map_err(|error| error.problem().within(unknown))?,
        })
    }

    async fn refresh(&mut self, regions: &Regions) -> Result<(), Problem> {
        let is_due = |it: &&Region| {
            self.asked
                .get(*it)
                .is_none_or(|at| at.elapsed() >= HOSTS_SERVE_FOR)
        };
        let due = regions
            .config
            .clusters
            .iter()
            .map(|it| &it.region)
            .filter(is_due);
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
            self.asked.insert(region.clone(), Instant::now());
        }
        outcome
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
