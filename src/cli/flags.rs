//! The flags of the controller, which every command takes too, and what their values mean.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};

use super::options::Options;
use crate::config::{Controllers, Election, duration};
use crate::instance::Instance;
use crate::model::{Problem, label};
use crate::service::DEFAULT_CONFIG;

/// A Kubernetes cloud controller manager for Proxmox VE, outside the cluster.
#[derive(ArgsInfo, FromArgs)]
pub struct Flags {
    /// use the config, kubeconfig and flags of the unit proxmox-ccm@NAME; "." is the main one
    #[argh(option)]
    instance: Option<String>,
    /// the config file (default /etc/proxmox-ccm/config.yaml)
    #[argh(option)]
    cloud_config: Option<PathBuf>,
    /// the kubeconfig (default $KUBECONFIG, else /etc/proxmox-ccm/kubeconfig, else a Pod's
    /// service account)
    #[argh(option)]
    kubeconfig: Option<PathBuf>,
    /// show each change instead of making it, and take no Lease
    #[argh(switch)]
    dry_run: bool,
    /// serve health and metrics on HOST:PORT (default: no port is opened)
    #[argh(option, from_str_fn(listen_address))]
    metrics_address: Option<String>,
    /// how much to log: 4 or more adds debug messages (default 0)
    #[argh(option, short = 'v', default = "0", from_str_fn(verbosity))]
    v: u8,
    /// print the version
    #[argh(switch)]
    #[expect(dead_code, reason = "it is answered before any flag is parsed")]
    version: bool,
    /// which to run: cloud-node, cloud-node-lifecycle, * for both (default), -NAME after *
    #[argh(option)]
    controllers: Option<Controllers>,
    /// write only while holding the Lease (default true)
    #[argh(option, default = "true")]
    leader_elect: bool,
    /// how long a standby waits for a silent leader (default 15s)
    #[argh(
        option,
        default = "Election::default().lease_duration",
        from_str_fn(time)
    )]
    leader_elect_lease_duration: Duration,
    /// how long a leader goes on without a renewal (default 10s)
    #[argh(
        option,
        default = "Election::default().renew_deadline",
        from_str_fn(time)
    )]
    leader_elect_renew_deadline: Duration,
    /// the time between tries to take or renew the Lease (default 2s)
    #[argh(
        option,
        default = "Election::default().retry_period",
        from_str_fn(time)
    )]
    leader_elect_retry_period: Duration,
    /// the Lease's name (default cloud-controller-manager-proxmox)
    #[argh(option, default = "Election::default().name")]
    leader_elect_resource_name: String,
    /// the Lease's namespace (default kube-system)
    #[argh(option, default = "Election::default().namespace")]
    leader_elect_resource_namespace: String,
}

impl Flags {
    pub fn options(self) -> Result<Options, String> {
        let election = Election {
            enabled: self.leader_elect,
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
            name: self.leader_elect_resource_name,
            namespace: self.leader_elect_resource_namespace,
        };
        election.validate()?;
        let names_a_file = self.cloud_config.is_some() || self.kubeconfig.is_some();
        Ok(Options {
            instance: Instance::default(),
            names_files: names_a_file || self.instance.is_some(),
            cloud_config: self.cloud_config.unwrap_or(DEFAULT_CONFIG.into()),
            kubeconfig: self.kubeconfig,
            controllers: self.controllers,
            election,
            verbosity: self.v,
            dry_run: self.dry_run,
            metrics_address: self.metrics_address,
        })
    }
}

fn time(text: &str) -> Result<Duration, String> {
    duration::parse(text).map_err(|why: Problem| why.to_string())
}

fn verbosity(text: &str) -> Result<u8, String> {
    let level: u32 = text.parse().map_err(|_| "write a number, such as 2")?;
    Ok(level.try_into().unwrap_or(u8::MAX))
}

fn listen_address(text: &str) -> Result<String, String> {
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
        _ => Err(RULE.into()),
    }
}
