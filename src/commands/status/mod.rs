//! `proxmox-ccm status`: each Node, its guest, and what would happen to it. It only reads.

mod certificate;
mod text;

use std::collections::BTreeMap;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::leader::Leader;
use super::node_report::{NodeReport, Reporter};
use super::output;
use super::progress::Progress;
use super::refusal::Refusal;
use super::terminal::Style;
use super::verdicts::Judge;
use crate::cli::{Options, Output};
use crate::config::spelling;
use crate::model::{NodeView, Nodes, Problem};
use certificate::PendingRequest;

struct Status {
    nodes: Vec<NodeReport>,
    leader: Leader,
    /// By Node.
    requests: BTreeMap<String, PendingRequest>,
}

impl Status {
    fn json(&self, node: &NodeReport) -> Value {
        let mut json = json!(node);
        json["certificate_request"] = json!(self.requests.get(&node.name));
        json
    }
}

pub async fn run(options: &Options, node: Option<&str>, format: Output) -> ExitCode {
    let style = Style::of_stdout();
    let (config, kubeconfig) = (
        options.cloud_config.display(),
        options.find_kubeconfig().name(),
    );
    let warnings = options.difference_from_service().map(|it| it.to_string());
    let mut report = json!({
        "files": {"config": config.to_string(), "kubeconfig": kubeconfig},
        "warnings": warnings.as_slice(),
    });
    let (is_text, mut shown) = (format == Output::Text, 0);
    let show_early = |entries: &[NodeReport]| {
        if is_text && !entries.is_empty() {
            output::print(&format!("{}\n", text::table(entries, style)));
            shown = entries.len();
        }
    };
    let status = gather(options, node, show_early).await;
    if is_text {
        // An error names its own file.
        if status.is_ok() {
            output::complain(format!("read {config} and {kubeconfig}"));
        }
        options.warn_of_other_files();
    }
    let mut status = match status {
        Ok(status) => status,
        Err(refusal) => return refusal.exit(format, report),
    };
    for difference in &status.leader.differences {
        match report["warnings"].as_array_mut() {
            Some(warnings) if !is_text => warnings.push(difference.to_string().into()),
            _ => output::complain(format!("warning: {difference}")),
        }
    }
    match (status.nodes.as_slice(), node) {
        _ if !is_text => {
            status.nodes.sort_by(|a, b| a.name.cmp(&b.name));
            report["leader"] = json!(status.leader);
            report["nodes"] = status.nodes.iter().map(|it| status.json(it)).collect();
            output::json(report);
        }
        ([], _) => output::complain("the cluster has no Nodes"),
        ([entry], Some(_)) => output::print(&text::story(entry, &status, style)),
        (all, _) => {
            output::print(&text::table(&all[shown..], style));
            output::print(&text::footer(all, &status.leader, &options.instance, style));
        }
    }
    ExitCode::SUCCESS
}

/// If some Nodes wait for a long search, the others come first, and go to `show_early` at once.
async fn gather(
    options: &Options,
    name: Option<&str>,
    show_early: impl FnOnce(&[NodeReport]),
) -> Result<Status, Refusal> {
    let config = &options.load_config().map_err(Refusal::Mistake)?.config;
    let api = options.find_kubeconfig().connect().await?;
    let progress = Progress::default();
    progress.show("Listing the Nodes");
    let nodes = api.list_nodes().await;
    progress.clear();
    let nodes = nodes?;
    if let Some(name) = name.filter(|name| !nodes.contains_key(*name)) {
        return Err(no_such_node(name, &nodes, options).into());
    }

    let is_named = |node: &NodeView| name.is_none_or(|name| *node.name == *name);
    // The others matter to a silent Node only if they could use up the budget of deletions.
    let not_ready = || nodes.values().filter(|node| !node.is_ready());
    let compete = not_ready().any(is_named)
        && not_ready().count() > config.lifecycle.max_deletions_per_minute as usize;
    let wanted = |node: &NodeView| is_named(node) || (compete && !node.is_ready());
    let leader = Leader::find(&api, options, config)
        .await
        .unwrap_or_else(|error| Leader::idle(error.problem().within("who leads is not known")));

    let reporter = Reporter {
        config,
        instance: &options.instance,
        is_at_work: leader.is_at_work,
        has_csi: nodes.values().any(|node| node.has_proxmox_csi),
    };
    let mut judge = Judge::new(&api, config, &nodes, wanted);
    let slow = judge.finish_but_for_searches(&progress).await;
    let is_slow = |node: &NodeView| slow.contains(&node.name);
    let entries_of = |judge: &Judge, slow: bool| {
        let verdicts = judge.verdicts();
        let chosen = verdicts
            .all
            .iter()
            .filter(|it| is_named(it.node) && is_slow(it.node) == slow);
        Vec::from_iter(chosen.map(|verdict| reporter.report(verdict, &verdicts)))
    };
    let mut entries = entries_of(&judge, false);
    if nodes.values().any(|node| is_slow(node) && is_named(node)) {
        show_early(&entries);
        judge.finish(&progress).await;
        entries.extend(entries_of(&judge, true));
    }
    let requests = certificate::pending(&api, config, name, &mut judge.driver).await;
    let requests = requests.unwrap_or_else(|error| {
        let unknown = error
            .problem()
            .within("its certificate requests cannot be read");
        (entries.iter_mut()).for_each(|it| it.notices.push(unknown.to_string()));
        BTreeMap::new()
    });
    if let (Some(node), [entry]) = (name.and_then(|name| nodes.get(name)), &mut entries[..])
        && let Some(drain) = entry.drain.as_mut().filter(|drain| !drain.outlived)
    {
        let left = super::drain::in_the_way(&api, node, &nodes).await;
        entry.summary += if left.is_empty() {
            "; emptied"
        } else {
            "; not emptied yet"
        };
        drain.left = Some(left.iter().map(Problem::to_string).collect());
    }
    Ok(Status {
        nodes: entries,
        leader,
        requests,
    })
}

fn no_such_node(name: &str, nodes: &Nodes, options: &Options) -> Problem {
    let fix = match spelling::nearest(name, nodes.keys().map(|name| &**name)) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None => format!("`{}` lists them", options.instance.command("status")),
    };
    Problem::new(format!("there is no Node {name}"), fix)
}
