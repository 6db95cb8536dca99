//! `proxmox-ccm hosts`: which host can be rebooted now, and what would hurt? It only reads.

use std::collections::BTreeMap;
use std::process::ExitCode;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::output;
use super::refusal::Refusal;
use super::terminal::{Style, table};
use crate::cli::{Options, Output};
use crate::config::{Cluster, Config};
use crate::controller::Survey;
use crate::hosts::{HostView, Obstacle};
use crate::model::{Drain, Host, HostState, NodeName, Nodes, Problem, Region};

/// What one instance knows.
struct Reading {
    config: Config,
    nodes: Nodes,
    survey: Survey,
    /// A region that cannot be read.
    gap: Option<Problem>,
}

/// One host, as all instances together see it.
#[derive(Default)]
struct Row {
    state: &'static str,
    nodes: Vec<NodeName>,
    /// Its share of each cluster's control plane.
    shares: Vec<String>,
    /// How many of its Nodes carry its drain, and how many Ready ones do not.
    drained: usize,
    undrained: usize,
    obstacles: Vec<Obstacle>,
    warnings: Vec<Problem>,
}

pub async fn run(options: &Options, format: Output) -> ExitCode {
    let instances = options.on_this_machine();
    if let Some(left_out) = instances.left_out() {
        output::complain(left_out);
    }
    let (mut readings, mut refusals) = (Vec::new(), Vec::new());
    for outcome in join_all(instances.covered.into_iter().map(read)).await {
        match outcome {
            Ok(reading) => readings.push(reading),
            Err(refusal) => refusals.push(refusal),
        }
    }
    let gaps = readings.iter().filter_map(|it| it.gap.clone());
    refusals.extend(gaps.map(Refusal::Failure));
    let mut rows = rows(&readings);
    // A cluster that cannot be read may have Nodes on any host.
    for Refusal::Mistake(problem) | Refusal::Failure(problem) in &refusals {
        for row in rows.values_mut() {
            row.obstacles.push(Obstacle::Doubt(problem.clone()));
        }
    }
    let report = json!({"hosts": Value::from_iter(rows.iter().map(in_json))});
    if format == Output::Text && !rows.is_empty() {
        output::print(&in_text(&rows));
    }
    match refusals.into_iter().next() {
        Some(refusal) => return refusal.exit(format, report),
        None if format == Output::Json => output::json(report),
        None => {}
    }
    ExitCode::SUCCESS
}

async fn read(options: Result<Options, Problem>) -> Result<Reading, Refusal> {
    let options = options.map_err(Refusal::Mistake)?;
    let locate = |problem: Problem| match options.instance.name() {
        Some(name) => problem.within(format_args!("--instance {name}")),
        None => problem,
    };
    let loaded = options.load_config().map_err(locate);
    let config = loaded.map_err(Refusal::Mistake)?.config;
    let nodes = async {
        Ok(options
            .find_kubeconfig()
            .connect()
            .await?
            .list_nodes()
            .await?)
    };
    let nodes = nodes.await.map_err(locate)?;
    let mut survey = Survey::of_all(&config);
    let gap = survey.read(&nodes).await.err().map(locate);
    Ok(Reading {
        config,
        nodes,
        survey,
        gap,
    })
}

fn rows(readings: &[Reading]) -> BTreeMap<(Region, Host), Row> {
    let clusters = || readings.iter().flat_map(|it| &it.config.clusters);
    let mut rows = BTreeMap::<_, Row>::new();
    for Reading {
        config,
        nodes,
        survey,
        ..
    } in readings
    {
        for view in survey.hosts(nodes).all() {
            // Two instances may call one Proxmox cluster by different names.
            let urls = config
                .cluster(&view.region.name)
                .map_or(&[][..], |it| &it.urls);
            let is_same = |other: &&Cluster| other.urls.iter().any(|url| urls.contains(url));
            let region = clusters()
                .find(is_same)
                .map_or(&view.region.name, |it| &it.region);
            rows.entry((region.clone(), view.name.clone()))
                .or_default()
                .add(&view);
        }
    }
    rows
}

impl Row {
    fn add(&mut self, view: &HostView) {
        self.state = match view.state {
            HostState::Offline => "offline",
            _ if view.in_maintenance => "maintenance",
            HostState::Online => "online",
            HostState::Unknown => "unknown",
        };
        self.nodes
            .extend(view.nodes.iter().map(|it| it.node.name.clone()));
        if let (here, all @ 1..) = view.control_plane_share() {
            self.shares.push(format!("{here} of {all}"));
        }
        for resident in view.nodes.iter().filter(|it| it.needs_drain()) {
            let is_its = |drain: &Drain| drain.is_of(&view.region.name, view.name);
            match resident.node.carried_drain().is_some_and(is_its) {
                true => self.drained += 1,
                false => self.undrained += usize::from(resident.node.is_ready()),
            }
        }
        extend_with_new(&mut self.obstacles, view.obstacles());
        extend_with_new(&mut self.warnings, view.warnings());
    }

    fn verdict(&self) -> String {
        let why = match self.obstacles.first() {
            _ if self.state == "offline" => return "-".into(),
            // Only the Pods could tell which.
            None if self.drained > 0 && self.undrained == 0 => return "draining or drained".into(),
            None => return "yes".into(),
            Some(Obstacle::ControlPlane { for_good: true, .. }) => {
                return "no: Kubernetes would stop".into();
            }
            Some(drain @ Obstacle::OtherDrain(..)) => &drain.problem().what,
            Some(Obstacle::ControlPlane { .. }) => "Kubernetes would stop",
            Some(Obstacle::Quorum(_)) => "Proxmox needs it for quorum",
            Some(Obstacle::Doubt(_)) => "not all its Nodes are known",
        };
        format!("not now: {why}")
    }
}

fn extend_with_new<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
}

fn in_json(((region, host), row): (&(Region, Host), &Row)) -> Value {
    json!({
        "region": region,
        "host": **host,
        "state": row.state,
        "nodes": Vec::from_iter(row.nodes.iter().map(|name| &**name)),
        "can_reboot": row.obstacles.is_empty(),
        "reasons": Vec::from_iter(row.obstacles.iter().map(|it| it.problem().to_string())),
        "warnings": Vec::from_iter(row.warnings.iter().map(Problem::to_string)),
    })
}

fn in_text(rows: &BTreeMap<(Region, Host), Row>) -> String {
    let has_one_region = rows.keys().map(|it| &it.0).min() == rows.keys().map(|it| &it.0).max();
    let headings = ["HOST", "STATE", "NODES", "CONTROL PLANE", "REBOOT"];
    let (mut lines, mut notes) = (vec![headings.map(String::from)], Vec::new());
    for ((region, host), row) in rows {
        lines.push([
            if has_one_region {
                host.to_string()
            } else {
                format!("{region}/{host}")
            },
            row.state.into(),
            row.nodes.len().to_string(),
            if row.shares.is_empty() {
                "-".into()
            } else {
                row.shares.join(", ")
            },
            row.verdict(),
        ]);
        let reason = row
            .obstacles
            .first()
            .filter(|it| !matches!(it, Obstacle::OtherDrain(..)));
        extend_with_new(&mut notes, reason.map(Obstacle::problem));
        extend_with_new(&mut notes, row.warnings.clone());
    }
    // Problems that share a remedy make one paragraph.
    let mut remedies = Vec::new();
    extend_with_new(&mut remedies, notes.iter().map(|it| &it.fix));
    let paragraphs = remedies.into_iter().map(|fix| {
        let alike = notes.iter().filter(|it| it.fix == *fix);
        let parts = Vec::from_iter(alike.map(|it| &*it.what).chain(fix.as_deref()));
        format!("\n\n{}", Style::of_stdout().paragraph(0, &parts.join("; ")))
    });
    table(lines) + &String::from_iter(paragraphs)
}
