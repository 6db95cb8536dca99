//! Flags in, exit status out.

use std::io::Write;
use std::process::ExitCode;

use proxmox_ccm::cli::{self, Command, Invocation, Side};
use proxmox_ccm::commands::setup;
use proxmox_ccm::{commands, daemon};

fn main() -> ExitCode {
    let invocation = match cli::parse(std::env::args_os().skip(1)) {
        Ok(invocation) => invocation,
        Err(exit) => return finish(exit.status, &exit.text),
    };
    // kube takes the process's default provider, and panics without one.
    #[expect(deprecated, reason = "ring builds without CMake, and is far smaller")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => runtime,
        Err(error) => return finish(1, &format!("proxmox-ccm: cannot start: {error}")),
    };
    let status = runtime.block_on(run(invocation));
    daemon::logging::flush();
    // A request to a Proxmox that hangs is not waited for.
    runtime.shutdown_background();
    status
}

async fn run(invocation: Invocation) -> ExitCode {
    let options = invocation.options;
    let Some(command) = invocation.command else {
        daemon::logging::init(options.verbosity);
        return daemon::run(&options, &invocation.notices).await;
    };
    match command {
        Command::Check(args) => commands::check::run(&options, args.offline, args.output).await,
        Command::Status(args) => {
            commands::status::run(&options, args.node.as_deref(), args.output).await
        }
        Command::Hosts(args) => commands::hosts::run(&options, args.output).await,
        Command::Drain(args) => commands::drain::drain(&options, &args).await,
        Command::Undrain(args) => commands::drain::undrain(&options, &args).await,
        Command::ConfirmDown(args) => commands::confirm_down::run(&options, &args).await,
        Command::Setup(args) => match args.side {
            Side::Proxmox(args) => setup::proxmox(&options, &args),
            Side::Kubernetes(args) => setup::kubernetes(options, args).await,
        },
    }
}

fn finish(status: u8, text: &str) -> ExitCode {
    // A closed pipe is the reader's choice.
    let _ = match status {
        0 => writeln!(std::io::stdout(), "{text}"),
        _ => writeln!(std::io::stderr(), "{text}"),
    };
    ExitCode::from(status)
}
