//! The service's life: start, reload, lead or stand by, stop.

use std::cell::Cell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::leadership::Leadership;
use super::signals::{Signal, Signals};
use super::{http, notify};
use crate::cli::Options;
use crate::config::Config;
use crate::controller::Regions;
use crate::kubernetes::kubeconfig::{self, Source};
use crate::kubernetes::{Api, Health};
use crate::model::Problem;
use crate::monitor::Monitor;
use crate::service;

const KUBECONFIG_POLL: Duration = Duration::from_secs(1);
/// systemd is promised an exit within 2 s.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(1500);

struct Daemon<'a> {
    options: &'a Options,
    monitor: Arc<Monitor>,
    settings: watch::Sender<Arc<Regions>>,
    api: watch::Sender<Option<Api>>,
    config_is_broken: Cell<bool>,
    kubeconfig_is_broken: Cell<bool>,
}

pub async fn run(options: &Options, notices: &[String]) -> ExitCode {
    let mut signals = match Signals::new() {
        Ok(signals) => signals,
        Err(error) => return fail(1, format_args!("cannot listen for signals: {error}")),
    };
    notices.iter().for_each(|notice| info!("{notice}"));
    let config = match load(options) {
        Ok(config) => config,
        Err(error) => return fail(2, error),
    };
    let monitor = Arc::new(Monitor::default());
    if let Some(address) = &options.metrics_address
        && let Err(error) = http::serve(address, monitor.clone())
    {
        return fail(1, error);
    }
    info!(
        "proxmox-ccm {} started with {}",
        crate::VERSION,
        options.cloud_config.display()
    );
    let daemon = Daemon {
        options,
        settings: watch::Sender::new(Arc::new(Regions::new(config, &monitor, None))),
        api: watch::Sender::new(None),
        monitor: monitor.clone(),
        config_is_broken: Cell::new(false),
        kubeconfig_is_broken: Cell::new(false),
    };
    notify::ready();
    tokio::spawn(notify::keep_informed(monitor.clone()));

    let mut leadership = Leadership::new(
        options,
        monitor,
        daemon.settings.subscribe(),
        daemon.api.subscribe(),
    );
    let until_stopped = async {
        while let Signal::Reload = signals.next().await {
            daemon.reload();
        }
    };
    tokio::select! {
        () = until_stopped => {}
        never = daemon.follow_kubeconfig() => match never {},
        never = leadership.run() => match never {},
    }
    notify::stopping();
    if timeout(RELEASE_TIMEOUT, leadership.release())
        .await
        .is_err()
    {
        warn!(
            "the API server did not answer in time; a Lease held by this instance will expire by itself"
        );
    }
    info!("stopped");
    ExitCode::SUCCESS
}

fn fail(status: u8, why: impl std::fmt::Display) -> ExitCode {
    error!("{why}");
    ExitCode::from(status)
}

fn load(options: &Options) -> Result<Config, Problem> {
    let loaded = options.load_config()?;
    for warning in &loaded.warnings {
        warn!("{warning}");
    }
    warn_of_exposed(&loaded.secret_files);
    Ok(loaded.config)
}

fn warn_of_exposed(secret_files: &[PathBuf]) {
    for path in secret_files {
        if let Some(warning) = service::warn_if_exposed(path) {
            warn!("{warning}");
        }
    }
}

impl Daemon<'_> {
    /// The kubeconfig needs no part in this: it is followed all the time.
    fn reload(&self) {
        notify::reloading();
        let loaded = load(self.options);
        self.config_is_broken.set(loaded.is_err());
        match loaded {
            Ok(config) => {
                let regions = Regions::new(config, &self.monitor, Some(&self.settings.borrow()));
                self.settings.send_replace(Arc::new(regions));
                info!("reloaded {}", self.options.cloud_config.display());
            }
            Err(error) => error!("reload failed, so the old settings stay: {error}"),
        }
        self.publish_broken_files();
        notify::ready();
    }

    fn publish_broken_files(&self) {
        self.monitor
            .set_reload_failed(self.config_is_broken.get() || self.kubeconfig_is_broken.get());
    }

    /// Waits for the kubeconfig, and takes up each change to it or to a file that it names.
    async fn follow_kubeconfig(&self) -> Infallible {
        let source = self.options.find_kubeconfig();
        let (mut named_files, mut tried, mut in_use) = (Vec::new(), None, None);
        let mut last_error = None;
        loop {
            // An exec plugin may fail for a while with no file changing.
            let is_stuck =
                in_use.is_none() && matches!(last_error, Some(kubeconfig::Error::Broken(..)));
            if is_stuck || tried != Some(source.fingerprint(&named_files)) {
                named_files = source.named_files();
                tried = Some(source.fingerprint(&named_files));
                // A file that was broken and has been put back is no new cluster.
                let error = if tried == in_use {
                    None
                } else {
                    self.connect(&source).await.err()
                };
                match &error {
                    None => in_use = tried,
                    Some(error) if last_error.as_ref() != Some(error) => self.report(error),
                    Some(_) => {}
                }
                self.kubeconfig_is_broken
                    .set(error.is_some() && in_use.is_some());
                self.publish_broken_files();
                last_error = error;
            }
            sleep(KUBECONFIG_POLL).await;
        }
    }

    async fn connect(&self, source: &Source) -> Result<(), kubeconfig::Error> {
        let monitor = self.monitor.clone();
        let mut api = source.connect().await?;
        api.health = Arc::new(Health::new(move |problem| monitor.set_kubernetes(problem)));
        warn_of_exposed(&source.secret_files());
        if self.api.borrow().is_some() {
            info!(
                "the kubeconfig has changed; starting afresh with {}",
                api.server
            );
        }
        self.monitor.set_kubernetes(None);
        self.api.send_replace(Some(api));
        Ok(())
    }

    fn report(&self, error: &kubeconfig::Error) {
        if self.api.borrow().is_some() {
            return error!("{error}; the old settings stay");
        }
        warn!("{error}; waiting for it");
        self.monitor.set_kubernetes(Some(match error {
            kubeconfig::Error::Missing(..) => "waiting for the kubeconfig",
            kubeconfig::Error::Broken(..) => "the kubeconfig is broken",
        }));
    }
}
