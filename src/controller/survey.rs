//! Reads what [`Hosts`] needs, from the host's side: its guests first, and others only for a Node
//! that those leave unexplained. What hangs is left behind, and its answer counts the next time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::config::{Cluster, Config};
use crate::hosts::{GuestFacts, Hosts, Power, RegionFacts, Resident};
use crate::model::{
    Failure, FailureKind, GuestConfig, Host, HostState, Listing, LiveStatus, ManagerStatus, Nodes,
    Place, Problem, Proxmox, Region, Row, VmId,
};
use crate::proxmox::Client;

/// Once no answer has come for this long, what is still out is taken to hang.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same where all hosts are read for a report, which asks only once.
const PATIENCE_FOR_ALL: Duration = Duration::from_secs(3);
const MOST_MOMENTS: usize = 10;
const MOST_IN_FLIGHT_FOR_A_HOST: usize = 4;

/// One region's Proxmox, or a simulation of it.
#[allow(async_fn_in_trait, reason = "everything runs on one thread")]
pub trait Source: Clone + 'static {
    /// With quorum asked for.
    async fn listing(&self) -> Result<Listing, Failure>;
    async fn config(&self, guest: &Place) -> Result<GuestConfig, Failure>;
    async fn status(&self, guest: &Place) -> Result<LiveStatus, Failure>;
    async fn manager_status(&self) -> Result<ManagerStatus, Failure>;
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Question {
    Listing,
    Config(Place),
    Status(Place),
    ManagerStatus,
}

enum Answer {
    Listing(Listing),
    Config(VmId, GuestConfig),
    Status(VmId, LiveStatus),
    ManagerStatus(ManagerStatus),
}

type Answered = (Region, Question, Result<Answer, Failure>);

pub struct Survey<S = Arc<Client>> {
    sources: BTreeMap<Region, S>,
    /// `None` for all hosts.
    focus: Option<(Region, Host)>,
    /// Whether to read, once, what HA says of the watchdogs.
    pub reads_watchdogs: bool,
    facts: Vec<RegionFacts>,
    /// The last listing's, to tell which configs still hold.
    rows: BTreeMap<Region, BTreeMap<VmId, Row>>,
    /// Why a question had no answer when it was last put.
    failures: HashMap<(Region, Question), Failure>,
    /// What is out, and whether it is waited for.
    asked: HashMap<(Region, Question), bool>,
    answers: FuturesUnordered<LocalBoxFuture<'static, Answered>>,
    slots: BTreeMap<(Region, Option<Host>), Rc<Semaphore>>,
}

impl Survey {
    /// Of every host, for a report.
    pub fn of_all(config: &Config) -> Self {
        let connect = |it: &Cluster| (it.region.clone(), Arc::new(Client::unobserved(it)));
        Self {
            reads_watchdogs: config.lifecycle.out_of_service_when_fenced,
            ..Self::new(config.clusters.iter().map(connect), None)
        }
    }
}

impl<S: Source> Survey<S> {
    pub fn new(
        regions: impl IntoIterator<Item = (Region, S)>,
        focus: Option<(Region, Host)>,
    ) -> Self {
        Self {
            sources: regions.into_iter().collect(),
            focus,
            reads_watchdogs: false,
            facts: Vec::new(),
            rows: BTreeMap::new(),
            failures: HashMap::new(),
            asked: HashMap::new(),
            answers: FuturesUnordered::new(),
            slots: BTreeMap::new(),
        }
    }

    pub fn facts(&self) -> &[RegionFacts] {
        &self.facts
    }

    pub fn ha_failure(&self, region: &Region) -> Option<&Failure> {
        self.failures
            .get(&(region.clone(), Question::ManagerStatus))
    }

    pub fn hosts<'a>(&'a self, nodes: &'a Nodes) -> Hosts<'a> {
        Hosts::new(nodes.values(), &self.facts)
    }

    /// Lists anew, and reads what is not known yet. Fails if a region in focus cannot be listed.
    pub async fn read(&mut self, nodes: &Nodes) -> Result<(), Problem> {
        // A listing that an earlier call left behind is too old to stand for a new one.
        while let Some(Some(answered)) = self.answers.next().now_or_never() {
            self.take(answered);
        }
        for region in Vec::from_iter(self.sources.keys().cloned()) {
            self.ask(&region, Question::Listing);
        }
        while (self.asked.keys()).any(|it| it.1 == Question::Listing && self.is_needed(&it.0))
            && let Some(answered) = self.answers.next().await
        {
            self.take(answered);
        }
        let hosts = self.hosts(nodes);
        let named = nodes.values().flat_map(|node| hosts.guests_of(node));
        let named = BTreeSet::from_iter(named.map(id_of));
        self.ask_for_configs(|this, region, guest| match this.focus {
            Some(_) => this.is_in_focus(region, &guest.place),
            None => named.contains(&(region.clone(), guest.place.vmid)),
        });
        let without_ha = self.facts.iter().filter(|it| it.ha.is_none());
        for region in Vec::from_iter(without_ha.map(|it| it.name.clone())) {
            if self.reads_watchdogs && self.is_needed(&region) {
                self.ask(&region, Question::ManagerStatus);
            }
        }
        self.gather().await;
        match (self.ask_about_unplaced(nodes), &self.focus) {
            (false, _) => {}
            (true, None) => self.gather().await,
            (true, Some(_)) => self.gather_elsewhere(nodes).await,
        }
        for region in self.sources.keys().filter(|region| self.is_needed(region)) {
            if let Some(failure) = self.failures.get(&(region.clone(), Question::Listing)) {
                let problem = Problem::clone(&failure.problem);
                return Err(problem.within(format_args!("region {region} cannot be read")));
            }
        }
        Ok(())
    }

    /// Waits for the answers about what is in focus, for as long as they keep coming.
    async fn gather(&mut self) {
        let patience = self.focus.as_ref().map_or(PATIENCE_FOR_ALL, |_| PATIENCE);
        let mut deadline = Instant::now() + patience;
        while self.asked.values().any(|is_awaited| *is_awaited)
            && let Ok(Some(answered)) = timeout_at(deadline, self.answers.next()).await
        {
            let is_answer = answered.2.is_ok();
            if self.take(answered) && is_answer {
                deadline = Instant::now() + patience;
            }
        }
    }

    /// Other hosts get one moment. They get more while they answer and the control plane depends on it.
    async fn gather_elsewhere(&mut self, nodes: &Nodes) {
        for _ in 0..MOST_MOMENTS {
            let (deadline, before) = (Instant::now() + PATIENCE, self.asked.len());
            while let Ok(Some(answered)) = timeout_at(deadline, self.answers.next()).await {
                self.take(answered);
            }
            if self.asked.len() == before || !self.hosts(nodes).misses_a_control_plane_node() {
                return;
            }
        }
    }

    fn is_needed(&self, region: &Region) -> bool {
        self.focus.iter().all(|it| it.0 == *region)
    }

    fn is_in_focus(&self, region: &Region, guest: &Place) -> bool {
        (self.focus.iter()).all(|it| it.0 == *region && it.1 == guest.host)
    }

    /// True if there was anything to ask.
    fn ask_about_unplaced(&mut self, nodes: &Nodes) -> bool {
        let hosts = self.hosts(nodes);
        let view = (self.focus.as_ref()).and_then(|(region, host)| hosts.host(region, host));
        let has_doubts = view.is_some_and(|view| !view.in_doubt.is_empty());
        // One host can take a providerID's word about the others. A report has just tested that word.
        let runs = |it: &Resident| self.focus.is_some() && it.region.may_run(it.guest);
        let is_any_lost = (hosts.unplaced()).any(|node| !hosts.guests_of(node).iter().any(runs));
        let (mut guesses, mut statuses) = (BTreeSet::new(), Vec::new());
        // A machine that was renamed shows as one only once its UUID has been read.
        let homeless = nodes
            .values()
            .filter(|it| it.system_uuid.is_some() && hosts.guest_of(it).is_none());
        let homeless = BTreeSet::from_iter(homeless.map(|it| it.system_uuid));
        for node in nodes.values().filter(|node| node.is_ready()) {
            let guests = hosts.guests_of(node);
            for resident @ Resident { region, guest, .. } in guests {
                if guest.power == Power::Unknown && self.is_in_focus(&region.name, &guest.place) {
                    statuses.push((region.name.clone(), guest.place.clone()));
                }
                if has_doubts || guests.len() > 1 || homeless.contains(&node.system_uuid) {
                    guesses.insert(id_of(resident));
                }
            }
        }
        let before = self.asked.len();
        for (region, place) in statuses {
            self.ask(&region, Question::Status(place));
        }
        self.ask_for_configs(|_, region, guest| {
            is_any_lost || guesses.contains(&(region.clone(), guest.place.vmid))
        });
        self.asked.len() > before
    }

    fn ask_for_configs(&mut self, is_wanted: impl Fn(&Self, &Region, &GuestFacts) -> bool) {
        let mut wanted = Vec::new();
        for region in &self.facts {
            let unread = region.guests.values().filter(|it| it.config.is_none());
            for guest in unread.filter(|guest| is_wanted(self, &region.name, guest)) {
                let is_idle = !region.may_run(guest);
                wanted.push((is_idle, region.name.clone(), guest.place.clone()));
            }
        }
        wanted.sort_by_key(|(is_idle, ..)| *is_idle);
        for (_, region, place) in wanted {
            self.ask(&region, Question::Config(place));
        }
    }

    /// Unless that question is out already, or its host is offline.
    fn ask(&mut self, region: &Region, question: Question) {
        let guest = match &question {
            Question::Config(place) | Question::Status(place) => Some(place),
            Question::Listing | Question::ManagerStatus => None,
        };
        let facts = self.facts.iter().find(|it| it.name == *region);
        let state = facts.zip(guest).map(|(it, at)| it.state_of(&at.host));
        let key = (region.clone(), question.clone());
        if state == Some(HostState::Offline) || self.asked.contains_key(&key) {
            return;
        }
        let is_awaited = guest.is_none_or(|place| self.is_in_focus(region, place));
        self.asked.insert(key, is_awaited);
        let slots = self
            .slots
            .entry((region.clone(), guest.map(|it| it.host.clone())));
        let slots = slots.or_insert_with(|| Rc::new(Semaphore::new(MOST_IN_FLIGHT_FOR_A_HOST)));
        let (slots, source, region) = (slots.clone(), self.sources[region].clone(), region.clone());
        self.answers.push(Box::pin(async move {
            let _slot = slots.acquire().await;
            let answer = question.put_to(&source).await;
            (region, question, answer)
        }));
    }

    /// True if it was waited for.
    fn take(&mut self, (region, question, answer): Answered) -> bool {
        let key = (region.clone(), question);
        let was_awaited = self.asked.remove(&key);
        self.failures.remove(&key);
        match (answer, self.facts.iter_mut().find(|it| it.name == region)) {
            (Ok(Answer::Listing(listing)), _) => self.take_listing(region, listing),
            (Ok(Answer::Config(vmid, config)), Some(facts)) => facts.learn_config(vmid, &config),
            (Ok(Answer::Status(vmid, status)), Some(facts)) => facts.learn_status(vmid, &status),
            (Ok(Answer::ManagerStatus(status)), Some(facts)) => facts.ha = Some(status),
            (Ok(_), None) => {}
            (Err(failure), _) => {
                if key.1 == Question::Listing {
                    self.facts.retain(|it| it.name != region);
                }
                self.failures.insert(key, failure);
            }
        }
        was_awaited == Some(true)
    }

    /// A config holds until its guest restarts or changes.
    fn take_listing(&mut self, region: Region, listing: Listing) {
        let mut facts = RegionFacts::listed(region.clone(), &listing);
        let old = self.facts.extract_if(.., |it| it.name == region).last();
        let (mut known, ha) = old.map(|it| (it.guests, it.ha)).unwrap_or_default();
        facts.ha = ha;
        let rows = BTreeMap::from_iter(listing.guests.into_iter().map(|it| (it.place.vmid, it)));
        for (vmid, mut was) in self.rows.remove(&region).unwrap_or_default() {
            if let (Some(row), Some(old)) = (rows.get(&vmid), known.remove(&vmid)) {
                was.uptime = was.uptime.max(row.uptime);
                if let Some(guest) = facts.guests.get_mut(&vmid).filter(|_| was == *row) {
                    (guest.config, guest.name) = (old.config, old.name);
                }
            }
        }
        self.rows.insert(region, rows);
        self.facts.push(facts);
        self.facts.sort_by(|a, b| a.name.cmp(&b.name));
    }
}

impl Question {
    async fn put_to(&self, source: &impl Source) -> Result<Answer, Failure> {
        Ok(match self {
            Self::Listing => Answer::Listing(source.listing().await?),
            Self::Config(guest) => Answer::Config(guest.vmid, source.config(guest).await?),
            Self::Status(guest) => Answer::Status(guest.vmid, source.status(guest).await?),
            Self::ManagerStatus => Answer::ManagerStatus(source.manager_status().await?),
        })
    }
}

fn id_of(resident: &Resident) -> (Region, VmId) {
    (resident.region.name.clone(), resident.guest.place.vmid)
}

impl Source for Arc<Client> {
    async fn listing(&self) -> Result<Listing, Failure> {
        on_a_thread(self, |client| client.listing(true)).await
    }

    async fn config(&self, guest: &Place) -> Result<GuestConfig, Failure> {
        let guest = guest.clone();
        on_a_thread(self, move |client| client.config(&guest)).await
    }

    async fn status(&self, guest: &Place) -> Result<LiveStatus, Failure> {
        let guest = guest.clone();
        on_a_thread(self, move |client| client.status(&guest)).await
    }

    async fn manager_status(&self) -> Result<ManagerStatus, Failure> {
        on_a_thread(self, Client::manager_status).await
    }
}

/// The client blocks.
pub async fn on_a_thread<T: Send + 'static>(
    client: &Arc<Client>,
    ask: impl FnOnce(&Client) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let client = client.clone();
    let answer = tokio::task::spawn_blocking(move || ask(&client)).await;
    answer.map_err(|error| Failure::new(FailureKind::BadReply, error))?
}
