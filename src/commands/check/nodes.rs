//! What is wrong with the Nodes, by the controller's own verdicts.

use std::collections::BTreeMap;

use super::kubernetes::failed;
use super::report::{Check, Report};
use crate::commands::node_report::Reporter;
use crate::commands::verdicts::Judge;
use crate::config::Config;
use crate::evidence::Presence;
use crate::kubernetes::Api;
use crate::model::text::{count, some_of};

pub async fn check(api: &Api, config: &Config, report: &Report) {
    let whole = Check("nodes.list", &api.server);
    let nodes = match api.list_nodes().await {
        Ok(nodes) => nodes,
        Err(error) => return report.add(failed(whole, &error)),
    };
    let mut judge = Judge::new(api, config, &nodes, |_| true);
    let judged = async {
        // This says so if a long search is left.
        judge.finish_but_for_searches(&report.progress).await;
        judge.finish(&report.progress).await;
    };
    tokio::join!(judged, super::hosts::check(config, &nodes, report));
    let verdicts = judge.verdicts();
    super::certificates::check(api, config, &mut judge.driver, report).await;
    let reporter = Reporter {
        config,
        instance: &report.instance,
        is_at_work: false,
        has_csi: nodes.values().any(|node| node.has_proxmox_csi),
    };
    let (mut found, mut to_do) = (0, BTreeMap::<_, Vec<&str>>::new());
    for verdict in &verdicts.all {
        let node = reporter.report(verdict, &verdicts);
        found += usize::from(matches!(verdict.presence, Presence::Present(_)));
        // The first says enough, as in "initialise it".
        if let Some(change) = node.changes.first() {
            to_do
                .entry(change.deed)
                .or_default()
                .push(&verdict.node.name);
        }
        report.add_all(node.findings);
    }
    if found > 0
        || nodes
            .values()
            .all(|it| it.marks.ignore || it.marks.bare_metal)
    {
        let mut message = format!("{}, {found} matched to a guest", count(nodes.len(), "Node"));
        for (deed, names) in to_do {
            message += &format!("; would {deed}: {}", some_of(&names));
        }
        report.add(whole.ok(message));
    }
}
