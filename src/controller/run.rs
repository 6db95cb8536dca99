//! The daemon's loop around the driver: the Node watch, and reloads.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};

use super::census::HostCensus;
use super::certificates::Approver;
use super::drain::{Live, Maintenance};
use super::driver::Driver;
use super::engine::Engine;
use super::regions::Regions;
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
    let mut driver = Driver::new(api, term, settings.borrow_and_update().clone(), monitor);
    let mut approver = Approver::start(api, term, &driver.regions, monitor);
    let (changed, mut changes) = mpsc::channel(64);
    let mut watch = std::pin::pin!(api.follow_nodes(changed));
    let (listener, mut notices) = super::drain::notices();
    let mut maintenance = Maintenance::new(term.map(|term| Live::new(api, term, listener)));
    let mut census = HostCensus::default();
    let pulse = monitor.pulse("controller");
    loop {
        pulse.beat();
        for (subject, notice) in driver.step() {
            driver.say(subject, notice);
        }
        let latest = Instant::now() + LONGEST_SLEEP;
        let wake_at = approver.as_mut().and_then(|it| it.step(&driver));
        let engine = &driver.engine;
        let counts = engine.counts().iter();
        let gauges = NodeGauges {
            states: counts
                .map(|(state, count)| (state.name(), *count))
                .collect(),
            cordons: maintenance.follow(engine),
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
            Ok(()) = settings.changed() => {
                driver.configure(settings.borrow_and_update().clone());
                approver = Approver::start(api, term, &driver.regions, monitor);
            }
            Some(()) = OptionFuture::from(approver.as_mut().map(Approver::listen)) => {}
            () = driver.wait(wake_at.map_or(latest, |it| it.min(latest))) => {}
        }
    }
}

fn take_change(engine: &mut Engine, change: Watched<NodeView>) {
    let now = Instant::now();
    match change {
        Watched::Listed(nodes) => nodes
            .into_iter()
            .for_each(|node| engine.node_listed(node, now)),
        Watched::ListEnded(names) => engine.list_ended(&names),
        Watched::Changed(node) => engine.node_changed(*node, now),
        Watched::Deleted(node) => engine.node_deleted(&node.name, &node.uid),
    }
}
