//! A leader that cannot do its work makes way, but only for a standby that has shown it can.
//!
//! The leader writes on the Lease what it can and cannot use. A standby then tries for itself, and
//! adds its name if it can use all that the leader can, and more. The leader tries once more, and
//! gives it the Lease. Each step adds to what is usable, so the Lease cannot go round in circles.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use crate::backoff::Backoff;
use crate::controller::Regions;
use crate::kubernetes::{Api, LeaseClient, Note, holder};
use crate::model::Region;

/// A restart of pveproxy is no reason to move.
const LASTING: Duration = Duration::from_secs(10);
/// A leader whose last try takes longer is no better off than it said.
const LAST_TRY: Duration = Duration::from_secs(10);
const STANDBY_TRIES: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(20));
const NODES: &str = "the list of Nodes";

/// A leader's request to be relieved. It is on the Lease only while `cannot_use` has something.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// Such as `region east`.
    pub cannot_use: BTreeSet<String>,
    /// What a successor must be able to use too.
    can_use: BTreeSet<String>,
    /// A standby that has found itself better off.
    successor: Option<String>,
}

impl Note for Handover {
    const KEY: &str = "proxmox-ccm/handover";
}

pub struct Succession<'a> {
    pub api: &'a Api,
    pub lease: LeaseClient<'a>,
    pub identity: String,
    /// Changes each time that the election reads or writes the Lease.
    pub seen: watch::Receiver<Lease>,
    pub settings: watch::Receiver<Arc<Regions>>,
}

impl Succession<'_> {
    /// For the leader. Ends with the identity of a standby that is better off.
    pub async fn find_successor(mut self) -> String {
        let (mut trouble, mut since) = (BTreeSet::new(), Instant::now());
        loop {
            let written = self.next_reading().await.unwrap_or_default();
            let regions = self.settings.borrow().clone();
            let present = names(&regions.unusable(), self.api.fails_to_list_nodes());
            if present != trouble {
                (trouble, since) = (present, Instant::now());
            }
            let can_use = all_but(&trouble, &regions);
            let is_current = written.cannot_use == trouble && written.can_use == can_use;
            if let Some(successor) = written.successor.filter(|_| is_current) {
                match timeout(LAST_TRY, self.try_all(&regions)).await {
                    Ok(still) if !still.is_superset(&trouble) => since = Instant::now(),
                    _ => return successor,
                }
            }
            let lasting = Some(&trouble).filter(|_| since.elapsed() >= LASTING);
            let wanted = Handover {
                cannot_use: lasting.cloned().unwrap_or_default(),
                can_use,
                successor: None,
            };
            let is_asking = !wanted.cannot_use.is_empty();
            if wanted.cannot_use != written.cannot_use || (is_asking && !is_current) {
                self.write(&wanted, |lease| holder(lease) == self.identity)
                    .await;
            }
        }
    }

    /// For a standby. It asks nothing of Proxmox while the leader is well.
    pub async fn offer_help(mut self) -> Infallible {
        let mut pauses = STANDBY_TRIES;
        loop {
            let asked = self.next_reading().await;
            let Some(asked) = asked.filter(|it| it.successor.is_none()) else {
                pauses.reset();
                continue;
            };
            let regions = self.settings.borrow().clone();
            let usable = all_but(&self.try_all(&regions).await, &regions);
            if usable.is_superset(&asked.can_use) && !usable.is_disjoint(&asked.cannot_use) {
                let trouble = Vec::from_iter(asked.cannot_use.clone()).join(", ");
                info!("the leader cannot use {trouble}; offering to take over");
                let offer = Handover {
                    successor: Some(self.identity.clone()),
                    ..asked.clone()
                };
                self.write(&offer, |lease| Handover::of(lease).as_ref() == Some(&asked))
                    .await;
            }
            sleep(pauses.pause()).await;
        }
    }

    async fn next_reading(&mut self) -> Option<Handover> {
        if self.seen.changed().await.is_err() {
            return std::future::pending().await;
        }
        Handover::of(&self.seen.borrow_and_update())
    }

    /// What cannot be used just now.
    async fn try_all(&self, regions: &Regions) -> BTreeSet<String> {
        let (regions, nodes) = tokio::join!(regions.find_unusable(), self.api.try_node_list());
        names(&regions, nodes.is_err())
    }

    async fn write(&self, handover: &Handover, only_if: impl Fn(&Lease) -> bool) {
        let change = |lease: &mut Lease| {
            let applies = only_if(lease);
            match handover.cannot_use.is_empty() {
                true => _ = lease.annotations_mut().remove(Handover::KEY),
                false => handover.write_to(lease),
            }
            applies
        };
        if let Err(error) = self.lease.edit(change).await {
            debug!("the Lease's annotation was not written: {error}");
        }
    }
}

fn all_but(unusable: &BTreeSet<String>, regions: &Regions) -> BTreeSet<String> {
    let configured = regions.config.clusters.iter().map(|it| &it.region);
    &names(configured, true) - unusable
}

fn names<'a>(regions: impl IntoIterator<Item = &'a Region>, with_nodes: bool) -> BTreeSet<String> {
    let regions = regions.into_iter().map(|region| format!("region {region}"));
    regions.chain(with_nodes.then(|| NODES.into())).collect()
}
