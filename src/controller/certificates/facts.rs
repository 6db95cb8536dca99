//! What the engine knows that bears on a request.

use super::reserved::KnownHosts;
use crate::controller::driver::Driver;
use crate::kubernetes::Api;
use crate::model::SigningRequest;
use crate::plan::certificates::{Doubt, Facts, judge};

/// `None` until the Nodes have been listed.
pub fn known_to(driver: &Driver) -> Option<Facts<'_>> {
    let engine = &driver.engine;
    let static_addresses = engine.cache().iter().flat_map(|region| {
        region.guests.iter().filter_map(|guest| {
            let config = guest.config.as_ref()?.value.as_ref().ok()?;
            Some((
                &region.name,
                guest.row.place.vmid,
                &*config.static_addresses,
            ))
        })
    });
    Some(Facts {
        config: &driver.regions.config,
        nodes: engine.nodes()?,
        presence: Box::new(|node| Some(&engine.current_conclusion(&node.name)?.presence)),
        static_addresses: static_addresses
            .filter(|(.., ips)| !ips.is_empty())
            .collect(),
    })
}

/// One verdict for each request, for a command whose driver has done its work.
pub async fn judge_requests(
    api: &Api,
    driver: &Driver,
    requests: &[&SigningRequest],
) -> Vec<Result<(), Doubt>> {
    let reserved = KnownHosts::default()
        .read_reserved(api, &driver.regions)
        .await;
    let facts = known_to(driver);
    let verdict =
        |it: &&SigningRequest| judge(it, facts.as_ref().ok_or(Doubt::NoNode)?, Some(&reserved));
    requests.iter().map(verdict).collect()
}
