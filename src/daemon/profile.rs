//! An instance's version and features. The leader notes its own on the Lease, since each host has
//! its own package and config, and only the leader's count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::{Config, Provider};
use crate::kubernetes::Note;
use crate::model::Problem;

/// The Lease is written every two seconds, so a long list is cut short.
const LONGEST_VALUE: usize = 500;

#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Profile {
    version: String,
    /// By the config's key. Versions compare these, so a value keeps its wording.
    features: BTreeMap<String, String>,
}

impl Note for Profile {
    const KEY: &str = "proxmox-ccm/leader";
}

impl Profile {
    pub fn new(config: &Config) -> Self {
        let Config {
            features,
            lifecycle,
            certificates,
            controllers,
            ..
        } = config;
        let on_maintenance = config.drain.is_some_and(|it| it.on_maintenance);
        let after = lifecycle
            .out_of_service_after
            .map(|it| format!("{}s", it.as_secs()));
        let addresses = if certificates.proven_only {
            "proven"
        } else {
            "unclaimed"
        };
        let provider = match features.provider {
            Provider::Default => "default",
            Provider::Capmox => "capmox",
        };
        let mode = match features.network.discover {
            true => "qemu or auto",
            false => "default",
        };
        let running = [
            ("cloud-node", controllers.cloud_node),
            ("cloud-node-lifecycle", controllers.lifecycle),
        ];
        let values: [(_, &dyn ToString); _] = [
            (
                "clusters",
                &list(config.clusters.iter().map(|it| &it.region)),
            ),
            (
                "controllers",
                &list(running.iter().filter(|it| it.1).map(|it| it.0)),
            ),
            ("features.provider", &provider),
            ("features.ha_group", &features.ha_group),
            (
                "features.force_update_labels",
                &features.force_update_labels,
            ),
            ("features.adopt_nodes", &features.adopt_nodes),
            ("features.follow_migration", &features.follow_migration),
            ("features.network.mode", &mode),
            ("features.tags", &list(features.tags.keys())),
            ("lifecycle.delete_nodes", &lifecycle.delete_nodes),
            (
                "lifecycle.max_deletions_per_minute",
                &lifecycle.max_deletions_per_minute,
            ),
            ("lifecycle.out_of_service_after", &list(after)),
            (
                "lifecycle.out_of_service_when_fenced",
                &lifecycle.out_of_service_when_fenced,
            ),
            ("drain.on_maintenance", &on_maintenance),
            ("certificates.approve", &certificates.approve),
            ("certificates.addresses", &addresses),
            ("certificates.deny_cidrs", &list(&certificates.deny)),
        ];
        Self {
            version: crate::VERSION.into(),
            features: values
                .map(|(key, value)| (key.into(), value.to_string()))
                .into(),
        }
    }

    /// How the leader on `host` differs from this instance. One before 0.2.0 leaves no note.
    pub fn differences(&self, leader: Option<&Self>, host: &str, reload: &str) -> Vec<Problem> {
        let (ours, its) = (
            &self.version,
            leader.map_or("a version before 0.2.0", |it| &it.version),
        );
        let version = (its != ours).then(|| {
            Problem::new(
                format!("the leader on {host} runs {its:.100}, and this is {ours}"),
                "install the same package on every host",
            )
        });
        let differs = |(key, ours)| {
            let its = leader?.features.get(key).filter(|its| *its != ours)?;
            Some(format!(
                "{key} is {its:.LONGEST_VALUE$} there, and {ours} here"
            ))
        };
        let keys = Vec::from_iter(self.features.iter().filter_map(differs));
        let config = (!keys.is_empty()).then(|| {
            Problem::new(
                format!(
                    "the leader on {host} acts on other settings: {}",
                    keys.join("; ")
                ),
                format!("make the configs alike, and where you changed one, run: {reload}"),
            )
        });
        version.into_iter().chain(config).collect()
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = Vec::from_iter(items.into_iter().map(|it| it.to_string()));
    items.sort();
    match items.is_empty() {
        true => "unset".into(),
        false => format!("{:.LONGEST_VALUE$}", items.join(",")),
    }
}
