//! How the daemon is doing: the one source of the status line, the probes and the metrics.

mod metrics;
mod state;
mod status_line;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{Timestamp, Zoned};
use tokio::sync::Notify;

use crate::model::Region;
use crate::sync::lock;
use metrics::Totals;
use state::{DaemonState, Reach};
pub use state::{HostGauges, InstanceRole, NodeGauges, RegionTrouble};

/// Longer than any call's deadline, so that an outage elsewhere is never taken for a deadlock.
pub const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Pulses {
    registered: u64,
    last_beats: BTreeMap<u64, (&'static str, Instant)>,
}

#[derive(Default)]
pub struct Monitor {
    state: Mutex<DaemonState>,
    pub totals: Totals,
    pulses: Mutex<Pulses>,
    change: Notify,
}

impl Monitor {
    pub fn set_role(&self, role: InstanceRole) {
        self.update(|state| state.role = role);
    }

    /// What keeps the daemon from Kubernetes, in a few words.
    pub fn set_kubernetes(&self, problem: Option<&'static str>) {
        self.update(|state| state.kubernetes_problem = problem);
    }

    /// The configured regions. Those that stay keep their history; the others leave the metrics.
    pub fn set_regions(&self, regions: &[Region]) {
        self.update(|state| {
            state.regions.retain(|region, _| regions.contains(region));
            for region in regions {
                let entry = state.regions.entry(region.clone());
                entry.or_insert(Reach::NotAsked);
            }
        });
    }

    /// The outcome of the latest contact. A region that is no longer configured is ignored.
    pub fn set_region(&self, region: &Region, outcome: Result<(), RegionTrouble>) {
        self.update(|state| {
            let Some(reach) = state.regions.get_mut(region) else {
                return;
            };
            *reach = match (outcome, *reach) {
                (Ok(()), _) => Reach::Up,
                (Err(new), Reach::Down { kind, .. }) if new == kind => *reach,
                (Err(kind), _) => Reach::Down {
                    kind,
                    since: Timestamp::now(),
                },
            };
        });
    }

    /// `hosts` is `None` if they have not been counted again.
    pub fn set_gauges(&self, nodes: NodeGauges, hosts: Option<HostGauges>) {
        self.update(|state| {
            state.nodes = nodes;
            state.hosts = hosts.unwrap_or(std::mem::take(&mut state.hosts));
        });
    }

    /// For when this instance stops following the Nodes.
    pub fn clear_gauges(&self) {
        self.set_gauges(NodeGauges::default(), Some(HostGauges::default()));
    }

    pub fn set_reload_failed(&self, failed: bool) {
        self.update(|state| state.reload_failed = failed);
    }

    pub fn observe_request(
        &self,
        region: &Region,
        request: &'static str,
        took: Duration,
        failed: bool,
    ) {
        let labels = [region.as_str(), request];
        let durations = self.totals.request_durations.with_label_values(&labels);
        durations.observe(took.as_secs_f64());
        let errors = self.totals.request_errors.with_label_values(&labels);
        errors.inc_by(failed.into());
    }

    pub fn count_approval(&self) {
        self.totals.approvals.inc();
    }

    pub fn set_pending_certificates(&self, count: usize) {
        self.totals.pending_certificates.set(count as i64);
    }

    /// Registers a loop or a blocking call, which must then beat within every [`STUCK_AFTER`].
    #[must_use = "dropping the pulse unregisters it"]
    pub fn pulse(self: &Arc<Self>, name: &'static str) -> Pulse {
        let mut pulses = lock(&self.pulses);
        pulses.registered += 1;
        let id = pulses.registered;
        pulses.last_beats.insert(id, (name, Instant::now()));
        Pulse {
            monitor: Arc::clone(self),
            id,
        }
    }

    /// The name of a pulse that has stopped beating.
    pub fn stuck(&self, now: Instant) -> Option<&'static str> {
        lock(&self.pulses)
            .last_beats
            .values()
            .find(|(_, beat)| now.saturating_duration_since(*beat) >= STUCK_AFTER)
            .map(|(name, _)| *name)
    }

    /// Why this instance could not lead now.
    pub fn not_ready(&self) -> Option<&'static str> {
        lock(&self.state).not_ready()
    }

    pub fn status_line(&self) -> String {
        let now = Zoned::now();
        status_line::render(&lock(&self.state), &now)
    }

    pub fn metrics(&self) -> String {
        metrics::expose(&lock(&self.state), &self.totals)
    }

    /// Ends once the status line may have changed. For one waiter.
    pub async fn changed(&self) {
        self.change.notified().await;
    }

    fn update(&self, change: impl FnOnce(&mut DaemonState)) {
        change(&mut lock(&self.state));
        self.change.notify_one();
    }
}

/// The sign of life of one loop or blocking call.
pub struct Pulse {
    monitor: Arc<Monitor>,
    id: u64,
}

impl Pulse {
    pub fn beat(&self) {
        self.beat_and_rest(Duration::ZERO);
    }

    /// For a loop that is about to pause on purpose.
    pub fn beat_and_rest(&self, pause: Duration) {
        if let Some((_, beat)) = lock(&self.monitor.pulses).last_beats.get_mut(&self.id) {
            *beat = Instant::now() + pause;
        }
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        lock(&self.monitor.pulses).last_beats.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_pulse_is_stuck_until_it_beats_or_is_dropped() {
        let monitor = Arc::new(Monitor::default());
        let (first, second) = (monitor.pulse("first"), monitor.pulse("second"));
        assert_eq!(monitor.stuck(Instant::now()), None);

        let later = Instant::now() + STUCK_AFTER;
        assert_eq!(monitor.stuck(later), Some("first"));
        while Instant::now() + STUCK_AFTER == later {}
        first.beat();
        assert_eq!(monitor.stuck(later), Some("second"));
        drop(second);
        assert_eq!(monitor.stuck(later), None);
    }

    #[test]
    fn a_pause_that_was_announced_does_not_count() {
        let monitor = Arc::new(Monitor::default());
        let (pulse, pause) = (monitor.pulse("election"), STUCK_AFTER * 10);
        let rested = Instant::now() + pause;
        pulse.beat_and_rest(pause);
        assert_eq!(monitor.stuck(rested), None);
        let late = Instant::now() + pause + STUCK_AFTER;
        assert_eq!(monitor.stuck(late), Some("election"));
    }

    #[test]
    fn a_lasting_failure_keeps_its_start_across_a_reload() {
        let monitor = Monitor::default();
        let regions = ["east".parse().unwrap()];
        let fail = || {
            monitor.set_regions(&regions);
            monitor.set_region(&regions[0], Err(RegionTrouble::NoQuorum));
            lock(&monitor.state).regions.clone()
        };
        assert_eq!(fail(), fail());
    }

    #[test]
    fn a_removed_region_leaves_no_trace_even_if_its_worker_reports_late() {
        let monitor = Monitor::default();
        let east: Region = "east".parse().unwrap();
        let report = || {
            monitor.set_region(&east, Ok(()));
            monitor.observe_request(&east, "listing", Duration::ZERO, true);
        };
        monitor.set_regions(std::slice::from_ref(&east));
        report();
        assert_ne!(monitor.metrics(), Monitor::default().metrics());
        monitor.set_regions(&[]);
        report();
        assert_eq!(monitor.metrics(), Monitor::default().metrics());
    }
}
