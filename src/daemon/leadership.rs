//! Standing by and leading in turns, against whichever cluster the kubeconfig names.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tracing::{info, warn};

use super::handover::Succession;
use super::profile::Profile;
use crate::cli::Options;
use crate::controller::{Regions, control};
use crate::kubernetes::{Api, Elector, Note, Term};
use crate::model::Said;
use crate::monitor::{InstanceRole, Monitor};

pub struct Leadership<'a> {
    options: &'a Options,
    monitor: Arc<Monitor>,
    settings: watch::Receiver<Arc<Regions>>,
    api: watch::Receiver<Option<Api>>,
    elector: Elector,
}

impl<'a> Leadership<'a> {
    pub fn new(
        options: &'a Options,
        monitor: Arc<Monitor>,
        settings: watch::Receiver<Arc<Regions>>,
        api: watch::Receiver<Option<Api>>,
    ) -> Self {
        let in_force = settings.clone();
        let annotate = move |lease: &mut _| Profile::new(&in_force.borrow().config).write_to(lease);
        Self {
            options,
            monitor,
            settings,
            api,
            elector: Elector::new(options.election.clone(), annotate),
        }
    }

    pub async fn run(&mut self) -> Infallible {
        let mut apis = self.api.clone();
        loop {
            let api = apis.borrow_and_update().clone();
            // The Lease is kept if it still bears our name.
            self.elector.forget();
            self.monitor.clear_gauges();
            tokio::select! {
                never = self.serve(api) => match never {},
                Ok(()) = apis.changed() => {}
            }
        }
    }

    async fn serve(&mut self, api: Option<Api>) -> Infallible {
        let Some(api) = api else {
            return check_tokens(self.settings.clone()).await;
        };
        if self.options.dry_run {
            info!("dry run: nothing is written, and the Lease is not taken");
            self.monitor.set_role(InstanceRole::DryRun);
            return control(&api, None, self.settings.clone(), &self.monitor).await;
        }
        if !self.options.election.enabled {
            info!("leading without an election, so no other instance may run");
            self.monitor.set_role(InstanceRole::Leader);
            let term = Term::without_end();
            return control(&api, Some(&term), self.settings.clone(), &self.monitor).await;
        }
        loop {
            let term = self.stand_by(&api).await;
            self.lead(&api, &term).await;
        }
    }

    async fn stand_by(&mut self, api: &Api) -> Term {
        let succession = self.succession(api);
        let (monitor, pulse) = (&self.monitor, self.monitor.pulse("election"));
        monitor.set_role(InstanceRole::Standby { leader: None });
        monitor.clear_gauges();
        let (retry_period, mut said) = (self.options.election.retry_period, Said::default());
        let on_attempt = |leader: Option<&str>| {
            pulse.beat_and_rest(retry_period);
            if let Some(name) = leader.filter(|name| said.is_news("leader", name)) {
                info!("standing by; the leader is {name}");
            }
            let leader = leader.map(String::from);
            monitor.set_role(InstanceRole::Standby { leader });
        };
        tokio::select! {
            term = self.elector.acquire(api, on_attempt) => term,
            never = check_tokens(self.settings.clone()) => match never {},
            never = succession.offer_help() => match never {},
        }
    }

    async fn lead(&mut self, api: &Api, term: &Term) {
        info!("leading as {}", self.elector.identity());
        self.monitor.set_role(InstanceRole::Leader);
        let pulse = self.monitor.pulse("election");
        let on_attempt = || pulse.beat_and_rest(self.options.election.retry_period);
        let succession = self.succession(api);
        // Proxmox is asked on other threads, so it cannot hold up a renewal.
        let successor = tokio::select! {
            biased;
            why = self.elector.keep(api, term, on_attempt) => {
                return warn!("lost the Lease, as {why}; standing by");
            }
            successor = succession.find_successor() => successor,
            never = control(api, Some(term), self.settings.clone(), &self.monitor) => match never {},
        };
        warn!(
            "making way for {successor}, as it can read a region or the Nodes where this instance cannot; standing by"
        );
        if let Err(error) = self.elector.hand_over(api, term, &successor).await {
            warn!("the Lease was not handed over: {error}");
        }
    }

    fn succession<'b>(&self, api: &'b Api) -> Succession<'b>
    where
        'a: 'b,
    {
        Succession {
            api,
            lease: api.lease_client(&self.options.election),
            identity: self.elector.identity().into(),
            seen: self.elector.readings(),
            settings: self.settings.clone(),
        }
    }

    /// Call it once `run` has been dropped, and with it every write.
    pub async fn release(&mut self) {
        let contends = self.options.election.enabled && !self.options.dry_run;
        let Some(api) = self.api.borrow().clone().filter(|_| contends) else {
            return;
        };
        match self.elector.release(&api).await {
            Ok(true) => info!("released the Lease"),
            Ok(false) => {}
            Err(error) => tracing::debug!("the Lease was not released: {error}"),
        }
    }
}

async fn check_tokens(mut settings: watch::Receiver<Arc<Regions>>) -> Infallible {
    loop {
        let regions = settings.borrow_and_update().clone();
        tokio::select! {
            () = regions.check_tokens() => {}
            Ok(()) = settings.changed() => {}
        }
    }
}
