//! The commands, each with its own flags and help. A new one is a struct and a variant here, and
//! an arm in `main.rs`.

use std::path::PathBuf;

use argh::{ArgsInfo, CommandInfoWithArgs, FromArgValue, FromArgs};
use http::Uri;

use crate::model::Region;

#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(subcommand)]
pub enum Command {
    Check(CheckArgs),
    Status(StatusArgs),
    Hosts(HostsArgs),
    Drain(DrainArgs),
    Undrain(UndrainArgs),
    ConfirmDown(ConfirmDownArgs),
    Setup(SetupArgs),
}

/// Test the setup, and give the remedy for each failure.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "check",
    help_triggers("-h", "--help"),
    note = "It only reads: the files, Proxmox, Kubernetes and each Node.",
    error_code(1, "a check failed"),
    error_code(2, "bad flags or a bad config")
)]
pub struct CheckArgs {
    /// look at the files alone
    #[argh(switch)]
    pub offline: bool,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// Show each Node, its VM, and what would happen to it.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "status",
    help_triggers("-h", "--help"),
    note = "It only reads.",
    error_code(1, "Kubernetes cannot be read, or has no such Node"),
    error_code(2, "bad flags or a bad config")
)]
pub struct StatusArgs {
    /// explain this Node in full
    #[argh(positional, arg_name = "NODE")]
    pub node: Option<String>,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// Show each Proxmox host, and whether it can be rebooted now.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "hosts",
    help_triggers("-h", "--help"),
    note = "It only reads, and covers every instance on this machine.
It does not look at Pods.",
    error_code(1, "Kubernetes or Proxmox cannot be read"),
    error_code(2, "bad flags or a bad config")
)]
pub struct HostsArgs {
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// Cordon the Nodes on a Proxmox host, and evict their Pods.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "drain",
    help_triggers("-h", "--help"),
    example = "{command_name} pve2 --dry-run",
    note = "It drains for at most drain.timeout; run it again to carry on. The cordons
go once the Nodes have rebooted, or with undrain. --dry-run lists the Nodes
and their Pods.",
    error_code(1, "refused, or not finished"),
    error_code(2, "bad flags, a bad config, or no such host")
)]
pub struct DrainArgs {
    /// a host, or REGION/HOST (default: this machine)
    #[argh(positional, arg_name = "HOST")]
    pub host: Option<String>,
    /// wait for this host's turn, then drain it
    #[argh(switch)]
    pub wait: bool,
    /// drain even if the control plane would stop, or Pods have no room
    #[argh(switch)]
    pub force: bool,
    /// for proxmox-ccm-drain.service: drain this machine only if it is shutting down
    #[argh(switch)]
    pub on_shutdown: bool,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// Lift the cordons that a drain set on a Proxmox host.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "undrain",
    help_triggers("-h", "--help"),
    note = "A cordon that somebody else set stays.",
    error_code(1, "not finished"),
    error_code(2, "bad flags, a bad config, or no such host")
)]
pub struct UndrainArgs {
    /// a host, or REGION/HOST (default: this machine)
    #[argh(positional, arg_name = "HOST")]
    pub host: Option<String>,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// State that a host is powered off, to free its Nodes' Pods.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "confirm-down",
    help_triggers("-h", "--help"),
    example = "{command_name} pve2 --apply",
    note = "If the host is only cut off and still runs, its Pods' volumes get two writers.",
    error_code(1, "it was refused, or a Node was not freed"),
    error_code(2, "bad flags, a bad config or an unknown host")
)]
pub struct ConfirmDownArgs {
    /// the Proxmox host, or REGION/HOST
    #[argh(positional, arg_name = "HOST")]
    pub host: String,
    /// mark the Nodes out of service instead of listing them
    #[argh(switch)]
    pub apply: bool,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// Make the credentials and the files that the controller needs.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(subcommand, name = "setup")]
pub struct SetupArgs {
    #[argh(subcommand)]
    pub side: Side,
}

#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(subcommand)]
pub enum Side {
    Proxmox(SetupProxmoxArgs),
    Kubernetes(SetupKubernetesArgs),
}

/// Make the Proxmox token and the config.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "proxmox",
    help_triggers("-h", "--help"),
    example = "{command_name} --region homelab --apply
{command_name} --new-token --apply",
    note = "Run it as root on a Proxmox host. Elsewhere it prints the steps to take."
)]
pub struct SetupProxmoxArgs {
    /// make the changes instead of printing them
    #[argh(switch)]
    pub apply: bool,
    /// the region of a new config (default: the Proxmox cluster's name)
    #[argh(option, arg_name = "NAME")]
    pub region: Option<Region>,
    /// replace this host's token, and nothing else
    #[argh(switch)]
    pub new_token: bool,
    /// take back this host's token
    #[argh(switch)]
    pub remove: bool,
    /// also update the config's hosts, CA and credentials; never its region
    #[argh(switch)]
    pub force: bool,
    /// let the token ask guest agents for addresses
    #[argh(switch)]
    pub guest_addresses: bool,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

/// Make the ServiceAccount and the kubeconfig.
#[derive(ArgsInfo, FromArgs, Clone, Debug, PartialEq)]
#[argh(
    subcommand,
    name = "kubernetes",
    help_triggers("-h", "--help"),
    example = "{command_name} --admin-kubeconfig admin.conf --apply",
    note = "Without --admin-kubeconfig it prints the manifest."
)]
pub struct SetupKubernetesArgs {
    /// an admin's kubeconfig, used once and not stored
    #[argh(option, arg_name = "FILE")]
    pub admin_kubeconfig: Option<PathBuf>,
    /// make the changes instead of printing them
    #[argh(switch)]
    pub apply: bool,
    /// where this machine reaches the API server (default: as the admin does)
    #[argh(option, arg_name = "URL", from_str_fn(server))]
    pub server: Option<Uri>,
    /// take back the ServiceAccount, its rights and its token, for all hosts
    #[argh(switch)]
    pub remove: bool,
    /// replace what is in the way, as after the cluster was rebuilt
    #[argh(switch)]
    pub force: bool,
    /// text (default) or json
    #[argh(option, short = 'o', default = "Output::Text")]
    pub output: Output,
}

fn server(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok().filter(|url| {
        let has_port =
            |host| url.port().is_some() || url.authority().is_some_and(|all| all == host);
        url.scheme_str() == Some("https") && url.host().is_some_and(has_port)
    });
    url.ok_or_else(|| "write https://HOST:PORT, such as https://192.0.2.10:6443".into())
}

#[derive(Clone, Copy, Debug, FromArgValue, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
}

/// A command as it is typed, such as `setup proxmox`.
pub(super) struct CommandSpec {
    pub words: Vec<&'static str>,
    pub info: CommandInfoWithArgs,
}

impl CommandSpec {
    pub fn all() -> Vec<Self> {
        let entry = |words, info| Self { words, info };
        let mut all = Vec::new();
        for first in Command::get_subcommands() {
            if first.command.commands.is_empty() {
                all.push(entry(vec![first.name], first.command));
            } else {
                let seconds = first.command.commands.into_iter();
                all.extend(seconds.map(|next| entry(vec![first.name, next.name], next.command)));
            }
        }
        all
    }

    pub fn name(&self) -> String {
        self.words.join(" ")
    }

    pub fn takes(&self, flag: &str) -> bool {
        self.info.flags.iter().any(|own| own.long == flag)
    }
}
