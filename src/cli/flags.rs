//! The flags of the controller, which every command takes too, and what their values mean.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};

use super::options::Options;
use crate::config::{Election, duration};
use crate::instance::Instance;
use crate::model::label;
use crate::service::DEFAULT_CONFIG;

/// A Kubernetes cloud controller manager for Proxmox VE, outside the cluster.
#[derive(ArgsInfo, FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "[COMMAND] [flags]",
    example = "Set up, on a Proxmox host:
  {command_name} setup proxmox --apply
  {command_name} setup kubernetes --admin-kubeconfig admin.conf --apply
Find out why nothing happens:
  {command_name} check
  {command_name} status worker-1
Try it beside a running controller:
  {command_name} --dry-run --cloud-config config.yaml --kubeconfig kubeconfig",
    note = "`{command_name} COMMAND --help` has each command's own flags.
Write --flag=value or --flag value, before or after the command.
The Go controller's other flags are accepted, and most are ignored.",
    error_code(1, "a check or the run failed"),
    error_code(2, "bad flags or a bad config")
)]
pub struct Flags {
    /// use the config, kubeconfig and flags of the unit proxmox-ccm@NAME; "." is the main one
    #[argh(option)]
    instance: Option<String>,
    /// the config file (default /etc/proxmox-ccm/config.yaml)
    #[argh(option)]
    cloud_config: Option<String>,
    /// the kubeconfig (default $KUBECONFIG, else /etc/proxmox-ccm/kubeconfig, else a Pod's
    /// service account)
    #[argh(option)]
    kubeconfig: Option<String>,
    /// which to run: cloud-node, cloud-node-lifecycle, * for both (default), -NAME after *
    #[argh(option)]
    controllers: Option<String>,
    /// log each change instead of making it, and take no Lease
    #[argh(switch)]
    dry_run: bool,
    /// serve health and metrics on HOST:PORT (default: no port is opened)
    #[argh(option)]
    metrics_address: Option<String>,
    /// write only while holding the Lease (default true)
    #[argh(option, default = "true")]
    leader_elect: bool,
    /// how long a standby waits for a silent leader (default 15s)
    #[argh(option)]
    leader_elect_lease_duration: Option<String>,
    /// how long a leader goes on without a renewal (default 10s)
    #[argh(option)]
    leader_elect_renew_deadline: Option<String>,
    /// the time between tries to take or renew the Lease (default 2s)
    #[argh(option)]
    leader_elect_retry_period: Option<String>,
    /// the Lease's name (default cloud-controller-manager-proxmox)
    #[argh(option)]
    leader_elect_resource_name: Option<String>,
    /// the Lease's namespace (default kube-system)
    #[argh(option)]
    leader_elect_resource_namespace: Option<String>,
    /// how much to log: 4 or more adds debug messages (default 0)
    #[argh(option, short = 'v')]
    v: Option<String>,
    /// print the version
    #[argh(switch)]
    #[expect(
        dead_code,
        reason = "declared for the help; it is answered before any is parsed"
    )]
    version: bool,
}

impl Flags {
    pub fn options(&self) -> Result<Options, String> {
        let metrics_address = self.metrics_address.clone().filter(|text| !text.is_empty());
        let files = [&self.instance, &self.cloud_config, &self.kubeconfig];
        Ok(Options {
            instance: Instance::default(),
            names_files: files.into_iter().any(|flag| path(flag).is_some()),
            cloud_config: path(&self.cloud_config).unwrap_or_else(|| DEFAULT_CONFIG.into()),
            kubeconfig: path(&self.kubeconfig),
            controllers: value("controllers", &self.controllers, str::parse)?,
            election: self.election()?,
            verbosity: value("v", &self.v, verbosity)?.unwrap_or(0),
            dry_run: self.dry_run,
            metrics_address: value("metrics-address", &metrics_address, listen_address)?,
        })
    }

    fn election(&self) -> Result<Election, String> {
        let default = Election::default();
        let time = |name, text, default: Duration| {
            let time = value(&format!("leader-elect-{name}"), text, duration::parse);
            time.map(|time| time.unwrap_or(default))
        };
        let lease = &self.leader_elect_lease_duration;
        let renew = &self.leader_elect_renew_deadline;
        let retry = &self.leader_elect_retry_period;
        let name = self.leader_elect_resource_name.clone();
        let namespace = self.leader_elect_resource_namespace.clone();
        let election = Election {
            enabled: self.leader_elect,
            lease_duration: time("lease-duration", lease, default.lease_duration)?,
            renew_deadline: time("renew-deadline", renew, default.renew_deadline)?,
            retry_period: time("retry-period", retry, default.retry_period)?,
            name: name.unwrap_or(default.name),
            namespace: namespace.unwrap_or(default.namespace),
        };
        election.validate()?;
        Ok(election)
    }
}

fn value<T, E: std::fmt::Display>(
    name: &str,
    text: &Option<String>,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    let parse = |text| parse(text).map_err(|why| format!("--{name} {text:?}: {why}"));
    text.as_deref().map(parse).transpose()
}

/// As in Go, an empty value is the same as none.
fn path(text: &Option<String>) -> Option<PathBuf> {
    let text = text.as_ref().filter(|text| !text.is_empty());
    text.map(PathBuf::from)
}

fn verbosity(text: &str) -> Result<u8, &'static str> {
    let level: u32 = text.parse().map_err(|_| "write a number, such as 2")?;
    Ok(level.try_into().unwrap_or(u8::MAX))
}

fn listen_address(text: &str) -> Result<String, &'static str> {
    const RULE: &str = "write HOST:PORT, such as 127.0.0.1:9100, [::1]:9100, \
                        or :9100 for every address";
    let (host, port) = text.rsplit_once(':').ok_or(RULE)?;
    let port: u16 = port.parse().map_err(|_| RULE)?;
    let is_name = label::is_domain(&host.to_ascii_lowercase())
        && host.contains(|c: char| c.is_ascii_alphabetic());
    match host {
        // Linux serves both families on `[::]`, unless it was booted without IPv6.
        "" if Path::new("/proc/net/if_inet6").exists() => Ok(format!("[::]:{port}")),
        "" => Ok(format!("0.0.0.0:{port}")),
        _ if is_name || text.parse::<SocketAddr>().is_ok() => Ok(format!("{host}:{port}")),
        _ => Err(RULE),
    }
}
