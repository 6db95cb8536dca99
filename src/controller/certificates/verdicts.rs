//! Judges requests by what a driver knows, for the daemon and for the commands alike.

use std::time::{Duration, Instant};

use super::reserved::{MAX_AGE, Readings};
use crate::controller::driver::Driver;
use crate::controller::engine::Engine;
use crate::evidence::Conclusion;
use crate::kubernetes::Api;
use crate::model::{NodeView, SigningRequest};
use crate::plan::certificates::{Doubt, Facts, Granted, Listed, Verdict, judge};

/// How long a command waits for the guests' configs.
const PATIENCE: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

/// One for each request, or none at all until the Nodes have been listed. `conclusion` says which
/// of the engine's to go by.
pub fn verdicts(
    requests: &[SigningRequest],
    driver: &mut Driver,
    readings: &Readings,
    granted: &Granted,
    conclusion: for<'a> fn(&'a Engine, &str) -> Option<&'a Conclusion>,
) -> Vec<Verdict> {
    let reserved = readings.reserved(&driver.regions);
    // There is a reading only if some request has come as far as to need one.
    let configs_are_read = reserved.is_some_and(Result::is_ok)
        && driver.engine.read_all_configs(MAX_AGE, Instant::now());
    let engine = &driver.engine;
    let Some(nodes) = engine.nodes() else {
        return Vec::new();
    };
    let guests = engine.cache().iter().flat_map(|region| {
        region.guests.iter().map(|guest| {
            let (running, config) = (guest.row.running, guest.last_config());
            let key = (region.name.clone(), guest.row.place.vmid);
            (key, Listed { running, config })
        })
    });
    let facts = Facts {
        config: &driver.regions.config,
        nodes,
        conclusion: &|node: &NodeView| conclusion(engine, &node.name),
        guests: guests.collect(),
        configs_are_read,
        reserved,
        granted,
    };
    judge(requests, &facts)
}

/// For a command whose driver has looked up the senders' Nodes. It cannot know which addresses
/// the leader has approved before.
pub async fn judge_requests(
    api: &Api,
    driver: &mut Driver,
    requests: &[SigningRequest],
) -> Vec<Verdict> {
    let (mut readings, deadline) = (Readings::default(), Instant::now() + PATIENCE);
    loop {
        let verdicts = verdicts(
            requests,
            driver,
            &readings,
            &Granted::default(),
            Engine::conclusion,
        );
        let next_look = Instant::now() + BETWEEN_LOOKS;
        if verdicts.contains(&Err(Doubt::Unread)) {
            readings.read(api, &driver.regions).await;
        } else if verdicts.contains(&Err(Doubt::ConfigsUnread)) && next_look < deadline {
            while Instant::now() < next_look {
                driver.step();
                driver.wait(next_look).await;
            }
        } else {
            return verdicts;
        }
    }
}
