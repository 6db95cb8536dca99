//! `proxmox-ccm check`: is everything set up? It only reads.

mod certificates;
mod drain;
mod expiry;
mod files;
mod floors;
mod hosts;
mod kubernetes;
mod nodes;
mod proxmox;
mod report;

use std::process::ExitCode;

use futures_util::future::join_all;

use crate::cli::{Options, Output};
use crate::config::Config;
use crate::kubernetes::Api;
use report::{Level, Report};

pub async fn run(options: &Options, offline: bool, output: Output) -> ExitCode {
    let report = Report::new(&options.instance);
    files::are_the_services(options, &report);
    let config = files::config(options, &report);
    let api = files::kubeconfig(options, offline, &report).await;
    if let Some(config) = config.as_ref().filter(|_| !offline) {
        report.progress.show("Asking Proxmox and Kubernetes");
        online(options, config, api.as_ref(), &report).await;
    }
    ExitCode::from(match report.finish(output) {
        _ if config.is_none() => 2,
        Level::Failure => 1,
        Level::Ok | Level::Warning => 0,
    })
}

/// Side by side, so that whatever is dead costs one time-out together.
async fn online(options: &Options, config: &Config, api: Option<&Api>, report: &Report) {
    let regions = config.clusters.iter();
    let regions = regions.map(|cluster| proxmox::region(cluster, config, report));
    let cluster = async {
        if let Some(api) = api
            && kubernetes::server(api, config, report).await
        {
            tokio::join!(
                kubernetes::rights(api, config, &options.election, report),
                kubernetes::lease(api, options, config, report),
                nodes::check(api, config, report),
            );
        }
    };
    tokio::join!(join_all(regions), cluster, drain::unit(config, report));
}
