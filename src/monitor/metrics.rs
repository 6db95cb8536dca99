//! The metrics. One that has labels shows only once it has a sample.

use std::collections::BTreeMap;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder,
};

use super::state::{DaemonState, InstanceRole, Reach};
use crate::model::{Host, Region};

/// In seconds. The Go controller's, so that its dashboards keep working.
const BUCKETS: [f64; 8] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// What has been counted since the start.
pub struct Totals {
    registry: Registry,
    pub request_durations: HistogramVec,
    pub request_errors: IntCounterVec,
    pub initializations: Histogram,
    pub deletions: IntCounter,
    pub held_back: IntCounter,
    pub approvals: IntCounter,
    pub pending_certificates: IntGauge,
}

impl Default for Totals {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let seconds = |name, help| HistogramOpts::new(name, help).buckets(BUCKETS.into());
        let by_request = &["region", "request"];
        let request_durations = seconds(
            "proxmox_api_request_duration_seconds",
            "Duration of Proxmox API requests.",
        );
        let request_errors = Opts::new(
            "proxmox_api_request_errors_total",
            "Proxmox API requests that failed.",
        );
        let initializations = seconds(
            "proxmox_ccm_node_initialization_duration_seconds",
            "Time taken to initialize a Node.",
        );
        Self {
            request_durations: add(&registry, HistogramVec::new(request_durations, by_request)),
            request_errors: add(&registry, IntCounterVec::new(request_errors, by_request)),
            initializations: add(&registry, Histogram::with_opts(initializations)),
            deletions: counter(
                "proxmox_ccm_node_deletions_total",
                "Nodes deleted because their guest was gone.",
            ),
            held_back: counter(
                "proxmox_ccm_node_deletions_held_back_total",
                "Deletions that a rule held back.",
            ),
            approvals: counter(
                "proxmox_ccm_certificate_approvals_total",
                "Requests for a kubelet's serving certificate that were approved.",
            ),
            pending_certificates: add(
                &registry,
                IntGauge::new(
                    "proxmox_ccm_certificate_requests_pending",
                    "Kubelets whose newest request for a serving certificate is pending.",
                ),
            ),
            registry,
        }
    }
}

/// Made afresh for each scrape, so that none outlives what it shows.
fn gauges(state: &DaemonState) -> Registry {
    let registry = Registry::new();
    let plain = |name, help, n: usize| add(&registry, IntGauge::new(name, help)).set(n as i64);
    let flag = |name, help, on: bool| plain(name, help, on.into());
    let by = |label, name, help| add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));

    let help = "Always 1; the label gives the version.";
    let build = by("version", "proxmox_ccm_build_info", help);
    build.with_label_values(&[crate::VERSION]).set(1);

    let help = "Whether this instance is the one that writes.";
    flag(
        "proxmox_ccm_leader",
        help,
        state.role == InstanceRole::Leader,
    );
    let help = "Whether the Kubernetes API server answers and accepts the credentials.";
    flag(
        "proxmox_ccm_kubernetes_up",
        help,
        state.not_ready().is_none(),
    );
    let help = "Whether the last reload failed, which left the old settings in use.";
    flag("proxmox_ccm_reload_failed", help, state.reload_failed);

    let nodes = &state.nodes;
    for (label, name, help, counts) in [
        (
            "state",
            "proxmox_ccm_nodes",
            "Nodes by state. A standby reports none.",
            &nodes.states,
        ),
        (
            "cause",
            "proxmox_ccm_cordons",
            "Nodes that a drain has cordoned, by cause. A standby reports none.",
            &nodes.cordons,
        ),
    ] {
        let gauge = by(label, name, help);
        for (value, count) in counts {
            gauge.with_label_values(&[value]).set(*count as i64);
        }
    }
    let help = "Nodes whose drain in maintenance mode is held up. 0 on a standby.";
    plain("proxmox_ccm_drain_blocked_nodes", help, nodes.drain_blocked);
    let help = "Nodes that have our out-of-service taint. 0 on a standby.";
    plain(
        "proxmox_ccm_out_of_service_nodes",
        help,
        state.hosts.out_of_service,
    );

    let by_host = |name, help, counts: &BTreeMap<(Region, Host), usize>| {
        let gauge = add(
            &registry,
            IntGaugeVec::new(Opts::new(name, help), &["region", "host"]),
        );
        for ((region, host), count) in counts {
            gauge
                .with_label_values(&[region.as_str(), host])
                .set(*count as i64);
        }
    };
    let help =
        "Nodes on a host that is offline, and not for a planned reboot. A standby reports none.";
    by_host(
        "proxmox_ccm_offline_host_nodes",
        help,
        &state.hosts.offline_nodes,
    );
    let help = "Whether the control plane would stop with this host, though it could be spread.";
    by_host("proxmox_ccm_host_critical", help, &state.hosts.critical);

    let help = "Whether the region's Proxmox answered, with quorum, when it was last asked.";
    let regions = by("region", "proxmox_ccm_region_up", help);
    for (region, reach) in &state.regions {
        if *reach != Reach::NotAsked {
            let up = regions.with_label_values(&[region.as_str()]);
            up.set((*reach == Reach::Up).into());
        }
    }
    registry
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's name is a valid constant");
    let added = registry.register(Box::new(metric.clone()));
    added.expect("each metric has a name of its own");
    metric
}

/// The body of `/metrics`, without the regions that are no longer configured.
pub(super) fn expose(state: &DaemonState, totals: &Totals) -> String {
    let is_configured = |name: &str| state.regions.keys().any(|it| it.as_str() == name);
    let mut families = [gauges(state).gather(), totals.registry.gather()].concat();
    families.retain_mut(|family| {
        family.mut_metric().retain(|metric| {
            let mut labels = metric.get_label().iter();
            labels.all(|label| label.name() != "region" || is_configured(label.value()))
        });
        !family.get_metric().is_empty()
    });
    let text = TextEncoder::new().encode_to_string(&families);
    text.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::monitor::Monitor;

    #[test]
    fn requests_are_exposed_as_the_go_controller_names_them() {
        let monitor = Monitor::default();
        let east = "east".parse().unwrap();
        monitor.set_regions(std::slice::from_ref(&east));
        for (millis, failed) in [(250, false), (2000, false), (31_000, true)] {
            let took = Duration::from_millis(millis);
            monitor.observe_request(&east, "listing", took, failed);
        }
        let text = monitor.metrics();
        let samples: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("proxmox_api_request_"))
            .map(|line| line.replace(r#"region="east",request="listing""#, ".."))
            .collect();
        assert_eq!(
            samples,
            [
                r#"duration_seconds_bucket{..,le="0.1"} 0"#,
                r#"duration_seconds_bucket{..,le="0.25"} 1"#,
                r#"duration_seconds_bucket{..,le="0.5"} 1"#,
                r#"duration_seconds_bucket{..,le="1"} 1"#,
                r#"duration_seconds_bucket{..,le="2.5"} 2"#,
                r#"duration_seconds_bucket{..,le="5"} 2"#,
                r#"duration_seconds_bucket{..,le="10"} 2"#,
                r#"duration_seconds_bucket{..,le="30"} 2"#,
                r#"duration_seconds_bucket{..,le="+Inf"} 3"#,
                "duration_seconds_sum{..} 33.25",
                "duration_seconds_count{..} 3",
                "errors_total{..} 1",
            ]
        );
    }
}
