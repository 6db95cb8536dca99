//! The metrics, in Prometheus' text format.
//!
//! A label's value is a constant or a [`Region`], so none needs escaping.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::time::Duration;

use super::{Reach, Role, State};
use crate::model::Region;

/// In seconds. The Go controller's, so that its dashboards keep working.
const BUCKETS: [f64; 8] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// What has been counted since the start.
#[derive(Default)]
pub(super) struct Totals {
    requests: BTreeMap<(Region, &'static str), Requests>,
    pub initializations: Histogram,
    pub deletions: u64,
    pub held_back: u64,
}

#[derive(Default)]
struct Requests {
    durations: Histogram,
    errors: u64,
}

impl Totals {
    pub fn observe_request(
        &mut self,
        region: &Region,
        request: &'static str,
        took: Duration,
        failed: bool,
    ) {
        let requests = self.requests.entry((region.clone(), request)).or_default();
        requests.durations.observe(took);
        requests.errors += u64::from(failed);
    }

    pub fn keep_only(&mut self, regions: &[Region]) {
        self.requests
            .retain(|(region, _), _| regions.contains(region));
    }
}

#[derive(Default)]
pub(super) struct Histogram {
    at_most: [u64; BUCKETS.len()],
    count: u64,
    seconds: f64,
}

impl Histogram {
    pub fn observe(&mut self, took: Duration) {
        let seconds = took.as_secs_f64();
        for (count, bound) in self.at_most.iter_mut().zip(BUCKETS) {
            *count += u64::from(seconds <= bound);
        }
        self.count += 1;
        self.seconds += seconds;
    }
}

/// Displays as the body of `/metrics`.
pub(super) struct Exposition<'a>(pub &'a State);

impl fmt::Display for Exposition<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_daemon(f, self.0)?;
        write_nodes(f, self.0)?;
        write_proxmox(f, self.0)
    }
}

fn write_daemon(f: &mut Formatter<'_>, state: &State) -> fmt::Result {
    let help = "Always 1; the label gives the version.";
    Family::begin(f, "proxmox_ccm_build_info", "gauge", help)?
        .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1)?;

    let help = "Whether this instance is the one that writes.";
    Family::begin(f, "proxmox_ccm_leader", "gauge", help)?
        .sample(&[], u8::from(state.role == Role::Leader))?;

    let help = "Whether the Kubernetes API server answers and accepts the credentials.";
    Family::begin(f, "proxmox_ccm_kubernetes_up", "gauge", help)?
        .sample(&[], u8::from(state.not_ready().is_none()))?;

    let help = "Whether the last reload failed, which left the old settings in use.";
    Family::begin(f, "proxmox_ccm_reload_failed", "gauge", help)?
        .sample(&[], u8::from(state.reload_failed))
}

fn write_nodes(f: &mut Formatter<'_>, state: &State) -> fmt::Result {
    let help = "Nodes by state. A standby reports none.";
    let mut family = Family::begin(f, "proxmox_ccm_nodes", "gauge", help)?;
    for (name, count) in &state.nodes {
        family.sample(&[("state", name)], count)?;
    }

    let name = "proxmox_ccm_node_initialization_duration_seconds";
    Family::begin(f, name, "histogram", "Time taken to initialize a Node.")?
        .histogram(&[], &state.totals.initializations)?;

    let help = "Nodes deleted because their guest was gone.";
    Family::begin(f, "proxmox_ccm_node_deletions_total", "counter", help)?
        .sample(&[], state.totals.deletions)?;

    let name = "proxmox_ccm_node_deletions_held_back_total";
    Family::begin(f, name, "counter", "Deletions that a rule held back.")?
        .sample(&[], state.totals.held_back)
}

fn write_proxmox(f: &mut Formatter<'_>, state: &State) -> fmt::Result {
    let help = "Whether the region's Proxmox answered when it was last asked.";
    let mut family = Family::begin(f, "proxmox_ccm_region_up", "gauge", help)?;
    for (region, reach) in &state.regions {
        if *reach != Reach::NotAsked {
            let up = u8::from(*reach == Reach::Up);
            family.sample(&[("region", region.as_str())], up)?;
        }
    }

    let requests = state.totals.requests.iter();
    let requests = requests.map(|((region, request), counted)| {
        let labels = [("region", region.as_str()), ("request", *request)];
        (labels, counted)
    });

    let name = "proxmox_api_request_duration_seconds";
    let mut family = Family::begin(f, name, "histogram", "Duration of Proxmox API requests.")?;
    for (labels, counted) in requests.clone() {
        family.histogram(&labels, &counted.durations)?;
    }

    let name = "proxmox_api_request_errors_total";
    let mut family = Family::begin(f, name, "counter", "Proxmox API requests that failed.")?;
    for (labels, counted) in requests {
        family.sample(&labels, counted.errors)?;
    }
    Ok(())
}

type Labels<'a> = [(&'a str, &'a str)];

/// Writes the samples of one metric.
struct Family<'a, 'f> {
    out: &'a mut Formatter<'f>,
    name: &'static str,
}

impl<'a, 'f> Family<'a, 'f> {
    fn begin(
        out: &'a mut Formatter<'f>,
        name: &'static str,
        kind: &str,
        help: &str,
    ) -> Result<Self, fmt::Error> {
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        Ok(Self { out, name })
    }

    fn sample(&mut self, labels: &Labels, value: impl fmt::Display) -> fmt::Result {
        self.line("", labels, &value)
    }

    fn histogram(&mut self, labels: &Labels, histogram: &Histogram) -> fmt::Result {
        let bounds = BUCKETS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let counts = histogram.at_most.iter().chain([&histogram.count]);
        for (bound, count) in bounds.zip(counts) {
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count)?;
        }
        self.line("_sum", labels, &histogram.seconds)?;
        self.line("_count", labels, &histogram.count)
    }

    fn line(&mut self, suffix: &str, labels: &Labels, value: &dyn fmt::Display) -> fmt::Result {
        write!(self.out, "{}{suffix}", self.name)?;
        for (index, (label, text)) in labels.iter().enumerate() {
            let before = if index == 0 { '{' } else { ',' };
            write!(self.out, "{before}{label}=\"{text}\"")?;
        }
        let end = if labels.is_empty() { "" } else { "}" };
        writeln!(self.out, "{end} {value}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_exposed_as_the_go_controller_names_them() {
        let mut state = State::default();
        let east = "east".parse().unwrap();
        for (millis, failed) in [(250, false), (2000, false), (31_000, true)] {
            let took = Duration::from_millis(millis);
            state.totals.observe_request(&east, "listing", took, failed);
        }
        let text = Exposition(&state).to_string();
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
