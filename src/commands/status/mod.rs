//! `proxmox-ccm status`: each Node, its guest, and what would happen to it. It only reads.

mod entry;
mod rules;
mod text;

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;

use super::in_use::InUse;
use super::terminal::{Progress, Style};
use super::{output, verdicts};
use crate::cli::{Options, Output};
use crate::config::{Config, spelling};
use crate::kubernetes::Health;
use crate::kubernetes::kubeconfig::Source;
use crate::model::text::escape;
use crate::model::{NodeView, Nodes};
use entry::Entry;

pub async fn run(options: &Options, node: Option<&str>, format: Output) -> ExitCode {
    let entries = match options.load_config() {
        Ok(loaded) => gather(options, &loaded.config, node)
            .await
            .map_err(|why| (1, why)),
        Err(error) => Err((2, error.to_string())),
    };
    let (style, in_use) = (Style::of_stdout(), InUse::new(options));
    if format == Output::Text {
        in_use.announce(entries.is_ok());
    }
    match (&entries, format) {
        (Ok(entries), Output::Json) => output::print(&in_use.added_to(json!({"nodes": entries}))),
        (Ok(entries), Output::Text) => match (entries.as_slice(), node) {
            ([], _) => output::complain("the cluster has no Nodes"),
            ([entry], Some(_)) => output::print(&text::story(entry, style)),
            (entries, _) => output::print(&text::table(entries, style)),
        },
        (Err((_, why)), Output::Json) => output::print(&in_use.added_to(json!({"error": why}))),
        (Err((_, why)), Output::Text) => output::complain(&escape(why)),
    }
    ExitCode::from(entries.map_or_else(|(status, _)| status, |_| 0))
}

async fn gather(
    options: &Options,
    config: &Config,
    name: Option<&str>,
) -> Result<Vec<Entry>, String> {
    let source = Source::find(options.kubeconfig.as_deref());
    let api = source.connect(Arc::new(Health::new(|_| {}))).await;
    let api = api.map_err(|error| error.to_string())?;
    let progress = Progress::default();
    progress.show("Listing the Nodes");
    let nodes = verdicts::list_nodes(&api).await;
    progress.clear();
    let nodes = nodes.map_err(|error| error.to_string())?;
    if let Some(name) = name.filter(|name| !nodes.contains_key(*name)) {
        return Err(no_such_node(name, &nodes));
    }

    let is_named = |node: &NodeView| name.is_none_or(|name| *node.name == *name);
    // The others matter to a silent Node only if they could use up the budget of deletions.
    let not_ready = || nodes.values().filter(|node| !node.is_ready());
    let compete = not_ready().any(is_named)
        && not_ready().count() > config.lifecycle.max_deletions_per_minute as usize;
    let wanted = |node: &NodeView| is_named(node) || (compete && !node.is_ready());
    let verdicts = verdicts::reach(&api, config, &nodes, wanted, &progress).await;
    let named = verdicts.all.iter().filter(|verdict| is_named(verdict.node));
    Ok(named
        .map(|verdict| Entry::new(verdict, &verdicts, config))
        .collect())
}

fn no_such_node(name: &str, nodes: &Nodes) -> String {
    match spelling::nearest(name, nodes.keys().map(|name| &**name)) {
        Some(nearest) => format!("there is no Node {name}; did you mean {nearest}?"),
        None => format!("there is no Node {name}; `proxmox-ccm status` lists them"),
    }
}
