//! `proxmox-ccm confirm-down HOST`: an administrator's word that a host is powered off, in place
//! of HA's proof. Every other rule is the daemon's own.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use serde::Serialize;
use serde_json::json;

use super::host::{self, Covered, Found};
use super::output;
use super::progress::Progress;
use super::refusal::Refusal;
use super::terminal::Style;
use super::verdicts::Judge;
use crate::cli::{ConfirmDownArgs, Options, Output};
use crate::controller::on_a_thread;
use crate::evidence::{Obstacle, Power, Presence, Reason};
use crate::kubernetes::{ApiError, Rule, Term, patiently};
use crate::model::text::{count, escape};
use crate::model::{FailureKind, NodeView, Problem, Proxmox, Ready, Row, Taint, VmId};
use crate::plan::free;

/// Kubernetes takes 50 s to miss a kubelet.
const UNTIL_SILENT: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const UNTIL_WRITTEN: Duration = Duration::from_secs(10);

/// Its fields are those of `--output json`, which `docs/reference/json.md` promises.
#[derive(Serialize)]
struct DownNode {
    name: String,
    instance: Option<String>,
    vmid: Option<VmId>,
    result: Fate,
    reason: Option<String>,
    /// For an administrator who knows more than can be read.
    fix: Option<String>,
    /// Neither it is freed, nor has its administrator or HA taken charge of it.
    #[serde(skip)]
    fails: bool,
    #[serde(skip)]
    prefix: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    WouldTaint,
    Tainted,
    AlreadyTainted,
    /// It is not to get the taint.
    LeftAlone,
    /// It may get it when the command is run again.
    Unfinished,
}

/// A Node that is on the host, or may be.
struct Resident<'a> {
    instance: &'a Covered,
    node: NodeView,
    vmid: Option<VmId>,
    /// Whether its providerID or its record names that guest.
    is_certain: bool,
    presence: Presence,
}

pub async fn run(options: &Options, args: &ConfirmDownArgs) -> ExitCode {
    let apply = args.apply && !options.dry_run;
    let (found, nodes) = match confirm(options, &args.host, apply).await {
        Ok(outcome) => outcome,
        Err(refusal) => return refusal.exit(args.output, json!({})),
    };
    let (region, host) = (&found.region, &*found.name);
    match args.output {
        Output::Json => {
            output::json(json!({"region": region, "host": host, "applied": apply, "nodes": nodes}))
        }
        Output::Text => output::print(&text(host, &nodes)),
    }
    ExitCode::from(u8::from(nodes.iter().any(|it| it.fails)))
}

async fn confirm(
    options: &Options,
    typed: &str,
    apply: bool,
) -> Result<(Found, Vec<DownNode>), Refusal> {
    let instances = host::instances(options).await?;
    let (progress, deadline) = (Progress::default(), Instant::now() + UNTIL_SILENT);
    let residents = loop {
        let hosts = find_offline(&instances, typed).await?;
        let judged = hosts.iter().map(async |(instance, host)| {
            let residents = judge(instance, host, &progress).await;
            residents.map_err(|problem| instance.blame(problem))
        });
        let residents = Vec::from_iter(try_join_all(judged).await?.into_iter().flatten());
        let (host, instance, node) = match sign_of_life(&residents) {
            None => break residents,
            Some((instance, Obstacle::NodeAlive(node))) => (&hosts[0].1.name, instance, node),
            Some((_, sign)) => return Err(alive(&hosts[0].1.name, &sign).into()),
        };
        progress.show_even_in_a_pipe(&format!("Waiting for Kubernetes to miss Node {node}"));
        while (instance.api.node(&node).await).is_ok_and(|it| it.ready != Ready::Unknown) {
            if Instant::now() > deadline {
                progress.clear();
                return Err(alive(host, &Obstacle::NodeAlive(node)).into());
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        // Another Node may turn Ready for each that falls silent.
        if Instant::now() > deadline + UNTIL_SILENT {
            return Err(alive(host, &Obstacle::NodeAlive(node)).into());
        }
    };
    // One Node's verdict may have waited long for another's.
    let (_, found) = find_offline(&instances, typed).await?.swap_remove(0);
    let nodes = join_all(residents.iter().map(|it| it.settle(apply))).await;
    Ok((found, nodes))
}

/// The quorum flag is enough here, so that two hosts with a QDevice are served too.
async fn find_offline<'a>(
    instances: &'a [Covered],
    typed: &str,
) -> Result<Vec<(&'a Covered, Found)>, Refusal> {
    let hosts = host::each(instances, Some(typed)).await?;
    for (instance, Found { name, listing, .. }) in &hosts {
        let problem = if !listing.has_quorum() {
            Problem::new(
                format_args!("no host answers with quorum, so none can tell that {name} is gone"),
                format_args!(
                    "bring hosts back until `pvecm status` shows quorum. If it does already, the \
                     token needs Sys.Audit to see that, and `{}` shows how to grant it. Or, for each \
                     of that host's Nodes: {}",
                    instance.options.instance.command("check"),
                    by_hand("NAME")
                ),
            )
        } else if !listing.membership.is_offline(name) {
            Problem::new(
                format_args!("Proxmox shows {name} online"),
                "if it has only just gone down, wait ten seconds and run this again",
            )
        } else {
            continue;
        };
        return Err(instance.blame(problem).into());
    }
    Ok(hosts)
}

/// The controller's own conclusion about each of this instance's Nodes that may be on the host.
async fn judge<'a>(
    instance: &'a Covered,
    host: &Found,
    progress: &Progress,
) -> Result<Vec<Resident<'a>>, Problem> {
    let (api, mut config) = (&instance.api, instance.config.clone());
    // This is the administrator's own act, whichever controllers the daemon runs.
    config.controllers.lifecycle = true;
    let nodes = api.list_nodes().await?;
    let mut judge = Judge::new(api, &config, &nodes, |node| place(node, host).is_some());
    judge.driver.engine.confirm_down(&host.name);
    judge.finish(progress).await;

    let residents = judge.verdicts().all.into_iter().filter_map(|verdict| {
        let (vmid, is_certain) = place(verdict.node, host)?;
        let is_elsewhere = match &verdict.presence {
            Presence::Unknown(Reason::HostOffline(_, its, _)) => *its != host.name,
            Presence::Unknown(Reason::Moved(_)) | Presence::Gone(_) => true,
            // Beside a stopped guest elsewhere, one with its name here may be its machine.
            Presence::Unknown(Reason::NotRunning(_)) => vmid.is_none(),
            _ => (verdict.guest.as_ref())
                .is_some_and(|it| it.power == Power::Running || vmid.is_none()),
        };
        // One that is silent beside a copy is still named, as its Pods stay where they are.
        let is_settled = verdict.node.ready != Ready::Unknown
            || matches!(verdict.presence, Presence::Present(_));
        let is_over = is_elsewhere && (!is_certain || is_settled);
        (!is_over).then(|| Resident {
            instance,
            node: verdict.node.clone(),
            vmid,
            is_certain,
            presence: verdict.presence,
        })
    });
    let residents = Vec::from_iter(residents);
    // The controller asks only about the guests that it can tell to be a Node's.
    let unsure =
        |row: &&Row| (residents.iter()).any(|it| !it.is_certain && it.vmid == Some(row.place.vmid));
    for Row { place, .. } in host.listing.guests.iter().filter(unsure) {
        let asked = place.clone();
        match on_a_thread(&host.client, move |it| it.status_at_every_url(&asked)).await {
            Ok(status) if status.running => {
                return Err(alive(&host.name, &Obstacle::StillRuns(place.vmid)));
            }
            Err(failure) if failure.kind == FailureKind::Unreachable => break,
            _ => {}
        }
    }
    let patch = Rule {
        verb: "patch",
        group: "",
        resource: "nodes",
        namespace: None,
    };
    if !residents.is_empty() && !api.may(patch, None).await? {
        let grant = instance.options.instance.grant();
        return Err(Problem::new(
            "it may not patch Nodes",
            format!("run: {grant}"),
        ));
    }
    Ok(residents)
}

/// `None` for a Node that is not on the host. Else its guest there, if the listing shows one, and
/// whether more than a name says so.
fn place(node: &NodeView, host: &Found) -> Option<(Option<VmId>, bool)> {
    let (home, rows) = (node.home(), &host.listing.guests);
    let is_there = |row: &&Row| row.place.host == host.name;
    let is_home = |row: &&Row| home == Some((host.region.clone(), row.place.vmid));
    if let Some(row) = rows.iter().find(is_home).filter(is_there) {
        return Some((Some(row.place.vmid), true));
    }
    let has_its_name = |row: &&Row| row.name.as_deref().is_some_and(|it| node.is_named(it));
    match rows.iter().filter(is_there).find(has_its_name) {
        _ if node.marks.bare_metal || rows.iter().any(|row| is_home(&row) && row.running) => None,
        Some(row) => Some((Some(row.place.vmid), false)),
        None if rows.iter().any(|row| is_home(&row)) => None,
        None => {
            let was_there = (node.record.as_ref()).is_some_and(|it| {
                it.region == host.region && it.host.as_deref() == Some(&*host.name)
            });
            let may_be = was_there || home.is_none();
            (may_be && node.ready == Ready::Unknown).then_some((None, false))
        }
    }
}

/// What shows that the host runs. One that waiting cannot end comes first.
fn sign_of_life<'a>(residents: &[Resident<'a>]) -> Option<(&'a Covered, Obstacle)> {
    let signs = residents.iter().filter_map(|it| {
        let sign = match &it.presence {
            Presence::Unknown(Reason::HostOffline(
                ..,
                Some(sign @ (Obstacle::StillRuns(_) | Obstacle::NodeAlive(_))),
            )) => sign.clone(),
            _ if it.node.ready == Ready::Unknown || it.node.marks.bare_metal => return None,
            Presence::HostDown(_) => return None,
            _ => Obstacle::NodeAlive(it.node.name.clone()),
        };
        Some((it.instance, sign))
    });
    signs.min_by_key(|(_, sign)| matches!(sign, Obstacle::NodeAlive(_)))
}

fn alive(host: &str, sign: &Obstacle) -> Problem {
    let what = match sign {
        Obstacle::StillRuns(vmid) => format!("it answers that guest {vmid} is running"),
        other => other.to_string(),
    };
    Problem::new(
        format_args!("{host} is not powered off: {what}"),
        "power it off and run this again, or bring it back into the cluster",
    )
}

fn by_hand(node: &str) -> String {
    let (taint, key) = (Taint::out_of_service(), Taint::OUT_OF_SERVICE);
    format!(
        "if you are sure that its machine is off, run `kubectl taint node {node} {taint}`, and once \
         it is back, `kubectl taint node {node} {key}-`"
    )
}

impl Resident<'_> {
    async fn settle(&self, apply: bool) -> DownNode {
        use Fate::{AlreadyTainted, LeftAlone, Tainted, Unfinished, WouldTaint};
        let node = &self.node;
        let (mut is_seen_to, mut cannot_know) = (false, false);
        let (result, reason) = match &self.presence {
            _ if node.has_taint(Taint::OUT_OF_SERVICE) => (AlreadyTainted, None),
            Presence::HostDown(_) if !apply => (WouldTaint, None),
            Presence::HostDown(_) => match self.write().await {
                Ok(true) => (Tainted, None),
                Ok(false) => (Unfinished, Some("it was changed meanwhile".into())),
                Err(error) => (Unfinished, Some(error.to_string())),
            },
            Presence::Unknown(Reason::HostOffline(_, _, Some(obstacle))) => {
                is_seen_to = matches!(obstacle, Obstacle::Kept | Obstacle::HaGuest);
                cannot_know = matches!(obstacle, Obstacle::NeverMatched | Obstacle::NoQuorum);
                let may_pass = matches!(obstacle, Obstacle::KubeletAlive | Obstacle::NoQuorum);
                let result = if may_pass { Unfinished } else { LeftAlone };
                (result, Some(obstacle.to_string()))
            }
            Presence::Unknown(why @ Reason::Marked(_)) => {
                is_seen_to = true;
                (LeftAlone, Some(why.to_string()))
            }
            Presence::Unknown(
                why @ (Reason::Stale(_)
                | Reason::Namesake(_)
                | Reason::Moved(_)
                | Reason::Terminating),
            ) => (LeftAlone, Some(why.problem().what)),
            _ if !self.is_certain => {
                (is_seen_to, cannot_know) = (node.marks.keep, !node.marks.keep);
                let why = "nothing shows which guest is its machine, and it may be on this host";
                (LeftAlone, Some(why.into()))
            }
            Presence::Unknown(why) => {
                cannot_know = true;
                (Unfinished, Some(why.to_string()))
            }
            _ => (LeftAlone, Some("its guest is not on this host now".into())),
        };
        DownNode {
            name: node.name.to_string(),
            instance: self.instance.options.instance.name().map(String::from),
            vmid: self.vmid,
            result,
            fails: reason.is_some() && !is_seen_to,
            reason,
            fix: cannot_know.then(|| by_hand(&node.name)),
            prefix: self.instance.prefix(),
        }
    }

    /// False if the Node has changed so that it needs a new verdict. Kubernetes taints a silent Node
    /// too, and often in the same moment, so other taints are no such change.
    async fn write(&self) -> Result<bool, ApiError> {
        let (api, term) = (&self.instance.api, Term::without_end());
        let attempt = async || {
            let node = api.node(&self.node.name).await?;
            let as_judged = NodeView {
                taints: node.taints.clone(),
                resource_version: node.resource_version.clone(),
                ..self.node.clone()
            };
            let update = match &self.presence {
                _ if node.has_taint(Taint::OUT_OF_SERVICE) => return Ok(true),
                Presence::HostDown(proof) if node == as_judged => free(&node, proof),
                _ => return Ok(false),
            };
            api.update(&term, &node.name, &node.resource_version, &update)
                .await?;
            for notice in &update.announcements {
                api.post_event(&term, &node.name, &node.uid, notice).await;
            }
            Ok(true)
        };
        patiently(UNTIL_WRITTEN, attempt).await
    }
}

fn text(host: &str, nodes: &[DownNode]) -> String {
    let style = Style::of_stdout();
    let width = nodes.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let mut lines = vec![format!(
        "{host} is offline, with {}.",
        count(nodes.len(), "Node")
    )];
    for node in nodes {
        let result = match node.result {
            Fate::WouldTaint => "would be marked out of service",
            Fate::Tainted => "is now out of service",
            Fate::AlreadyTainted => "was out of service already",
            Fate::LeftAlone => "is left alone",
            Fate::Unfinished => "cannot be marked yet",
        };
        let reason = String::from_iter(node.reason.iter().map(|it| format!(": {}", escape(it))));
        let fix = String::from_iter(node.fix.iter().map(|it| format!("; {it}")));
        let story = format!("{}{result}{reason}{fix}", node.prefix);
        let story = style.paragraph(width + 4, &story);
        lines.push(format!("  {:width$}  {story}", node.name));
    }
    let mut add = |fate, text: &str| {
        if nodes.iter().any(|it| it.result == fate) {
            lines.push(format!("\n{}", style.paragraph(0, text)));
        }
    };
    let risk = format!(
        "The Pods of each marked Node would start elsewhere at once, with their volumes. If {host} \
         is only cut off and still running, those volumes then have two writers, which destroys \
         data. Once you have seen that it is powered off, run this again with --apply."
    );
    add(Fate::WouldTaint, &risk);
    add(
        Fate::Tainted,
        "The Pods of each marked Node will start elsewhere. The controller lifts each taint when the guest runs again.",
    );
    add(
        Fate::LeftAlone,
        "The Pods of a Node that is left alone stay where they are.",
    );
    add(
        Fate::Unfinished,
        "Run this again for the Nodes that cannot be marked yet.",
    );
    lines.join("\n")
}
