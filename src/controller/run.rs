//! The daemon's loop around the driver: the Node watch, and reloads.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use super::census::HostCensus;
use super::certificates::approve_certificates;
use super::drain::{Live, Maintenance};
use super::driver::Driver;
use super::engine::Engine;
use super::regions::Regions;
use super::shared::Shared;
use crate::kubernetes::{Api, Term, Watched};
use crate::model::NodeView;
use crate::monitor::{Monitor, NodeGauges};

/// The loop shows the watchdog that it turns, even with nothing to do.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Runs until it is dropped. Nothing that it has learnt outlives it. Without a term it is a dry run.
pub async fn control(
    api: &Api,
    term: Option<&Term>,
    mut settings: watch::Receiver<Arc<Regions>>,
    monitor: &Arc<Monitor>,
) -> Infallible {
    let regions = settings.borrow_and_update().clone();
    let driver = Shared::new(Driver::new(api, term, regions, monitor));
    tokio::select! {
        never = drive(api, term, settings.clone(), monitor, &driver) => never,
        never = approve_certificates(api, term, settings, monitor, &driver) => never,
    }
}

async fn drive(
    api: &Api,
    term: Option<&Term>,
    mut settings: watch::Receiver<Arc<Regions>>,
    monitor: &Arc<Monitor>,
    shared: &Shared<Driver>,
) -> Infallible {
    let (changed, mut changes) = mpsc::channel(64);
    let mut watch = std::pin::pin!(api.follow_nodes(changed));
    let (listener, mut notices) = super::drain::notices();
    let mut maintenance = Maintenance::new(term.map(|term| Live::new(api, term, listener)));
    let mut census = HostCensus::default();
    let pulse = monitor.pulse("controller");
    loop {
        let mut driver = shared.hold().await;
        pulse.beat();
        for (subject, notice) in driver.step() {
            driver.say(subject, notice);
        }
        let engine = &driver.engine;
        let counts = engine.counts().iter();
        let gauges = NodeGauges {
            states: counts
                .map(|(state, count)| (state.name(), *count))
                .collect(),
            cordons: maintenance.follow(engine),
            drain_blocked: maintenance.blocked(),
        };
        monitor.set_gauges(gauges, census.count(engine, Instant::now()));
        tokio::select! {
            never = &mut watch => match never {},
            Some(change) = changes.recv() => {
                take_change(&mut driver.engine, change);
                // Nodes that join together share one listing.
                while let Ok(change) = changes.try_recv() {
                    take_change(&mut driver.engine, change);
                }
            }
            () = maintenance.run() => {}
            Some((subject, notice)) = notices.recv() => driver.say(subject, notice),
            Ok(()) = settings.changed() => driver.configure(settings.borrow_and_update().clone()),
            () = shared.is_wanted() => {}
            () = driver.wait(Instant::now() + LONGEST_SLEEP) => {}
        }
    }
}

fn take_change(engine: &mut Engine, change: Watched<NodeView>) {
    let now = Instant::now();
    match change {
        Watched::Listed(node) => engine.node_listed(*node, now),
        Watched::ListEnded(names) => engine.list_ended(&names),
        Watched::Changed(node) => engine.node_changed(*node, now),
        Watched::Deleted(node) => engine.node_deleted(&node.name, &node.uid),
    }
}
