//! `proxmox-ccm check`: is everything set up? It only reads.

mod files;
mod report;

use std::process::ExitCode;

use crate::cli::{Options, Output};
use report::{Level, Report};

pub async fn run(options: &Options, offline: bool, output: Output) -> ExitCode {
    let report = Report::new(output);
    let config = files::config(options, &report);
    files::kubeconfig(options, offline, &report).await;
    ExitCode::from(match report.finish() {
        _ if config.is_none() => 2,
        Level::Failure => 1,
        Level::Ok | Level::Warning => 0,
    })
}
