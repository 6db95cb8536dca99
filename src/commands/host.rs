//! Which Proxmox host a command means, `HOST`, `REGION/HOST` or this machine, and which of this
//! machine's instances know that host.

use std::net::{ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};

use super::output::complain;
use super::refusal::Refusal;
use crate::cli::Options;
use crate::config::{Cluster, Config, spelling};
use crate::controller::{Source, Survey};
use crate::instance::Instance;
use crate::kubernetes::Api;
use crate::model::text::quoted;
use crate::model::{Failure, Host, Listing, Nodes, Problem, Region, short_name};
use crate::proxmox::Client;
use crate::service::hostname;

/// How long a URL may take to answer before the next one is asked too.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct Found {
    pub region: Region,
    pub name: Host,
    /// Asked for with quorum.
    pub listing: Listing,
    pub client: Arc<Client>,
}

/// One of the instances that a command covers.
pub struct Covered {
    pub options: Options,
    pub config: Config,
    pub api: Api,
    /// Whether the command covers others too.
    pub is_one_of_several: bool,
}

/// The inner error says that no region has such a host.
type Search = Result<Result<Found, Problem>, Refusal>;

impl Covered {
    /// Names this instance, and the way round it.
    pub fn blame(&self, problem: Problem) -> Problem {
        blame(&self.options, self.is_one_of_several, problem)
    }

    /// What starts a line about this instance.
    pub fn prefix(&self) -> String {
        let name = self.options.instance.name();
        let name = name.filter(|_| self.is_one_of_several);
        String::from_iter(name.map(|name| format!("instance {name}: ")))
    }

    /// A survey of all its regions, which begins with the guests of `host`.
    pub fn survey(&self, host: &Found) -> Survey {
        let client = |cluster: &Cluster| match cluster.region == host.region {
            true => host.client.clone(),
            false => Arc::new(Client::unobserved(cluster)),
        };
        let regions = self.config.clusters.iter();
        let regions = regions.map(|cluster| (cluster.region.clone(), client(cluster)));
        let mut survey = Survey::new(regions, Some((host.region.clone(), host.name.clone())));
        survey.reads_watchdogs = self.config.lifecycle.out_of_service_when_fenced;
        survey
    }

    /// What to say if `name` is a Node's.
    async fn host_of_node(&self, name: &str) -> Option<Problem> {
        let nodes = Nodes::from([(name.into(), self.api.node(name).await.ok()?)]);
        let client = |it: &Cluster| (it.region.clone(), Arc::new(Client::unobserved(it)));
        let mut survey = Survey::new(self.config.clusters.iter().map(client), None);
        survey.read(&nodes).await.ok()?;
        let hosts = survey.hosts(&nodes);
        let host = &hosts.guest_of(nodes.get(name)?)?.guest.place.host;
        Some(Problem::new(
            format!("{name} is a Node, and runs on host {host}"),
            format!("this command takes a host, so write {}", quoted(host)),
        ))
    }
}

fn blame(options: &Options, is_one_of_several: bool, problem: Problem) -> Problem {
    if !is_one_of_several {
        return problem;
    }
    let name = options.instance.name().unwrap_or(Instance::MAIN);
    let fix = String::from_iter(problem.fix.map(|fix| format!("{fix}. Or ")));
    Problem::new(
        format!("{}: {}", Instance::unit_of(name), problem.what),
        format!("{fix}give --instance NAME, to cover only that one"),
    )
}

/// Every instance on this machine, unless the flags name one. It makes no request.
pub async fn instances(typed: &Options) -> Result<Vec<Covered>, Refusal> {
    let instances = typed.on_this_machine();
    let is_one_of_several = instances.covered.len() > 1;
    instances.left_out().into_iter().for_each(complain);
    let mut all = Vec::new();
    for options in instances.covered {
        let options = options?;
        let blame = |problem| blame(&options, is_one_of_several, problem);
        let config = match options.load_config() {
            Ok(loaded) => loaded.config,
            Err(problem) if is_one_of_several => return Err(blame(problem).into()),
            Err(problem) => return Err(Refusal::Mistake(problem)),
        };
        options.warn_of_other_files();
        let api = options.find_kubeconfig().connect().await;
        all.push(Covered {
            api: api.map_err(|error| blame(error.into()))?,
            options,
            config,
            is_one_of_several,
        });
    }
    Ok(all)
}

/// Those of the instances whose regions have the host: at least one.
pub async fn each<'a>(
    instances: &'a [Covered],
    typed: Option<&str>,
) -> Result<Vec<(&'a Covered, Found)>, Refusal> {
    let searches = join_all(instances.iter().map(|it| search(&it.config, typed))).await;
    let (mut found, mut lacking) = (Vec::new(), None);
    for (instance, search) in instances.iter().zip(searches) {
        match search {
            Ok(Ok(host)) => found.push((instance, host)),
            Ok(Err(problem)) => _ = lacking.get_or_insert(problem),
            Err(Refusal::Failure(problem)) => return Err(instance.blame(problem).into()),
            Err(Refusal::Mistake(problem)) => {
                return Err(Refusal::Mistake(instance.blame(problem)));
            }
        }
    }
    let Some(problem) = lacking.filter(|_| found.is_empty()) else {
        return Ok(found);
    };
    let as_node = instances
        .iter()
        .filter_map(|it| Some(it.host_of_node(typed?)));
    let as_node = join_all(as_node).await.into_iter().flatten().next();
    Err(Refusal::Mistake(as_node.unwrap_or(problem)))
}

/// In one instance. Without a name, it is the host that has this machine's hostname.
pub async fn find(config: &Config, typed: Option<&str>) -> Result<Found, Refusal> {
    search(config, typed).await?.map_err(Refusal::Mistake)
}

async fn search(config: &Config, typed: Option<&str>) -> Search {
    let mut clusters: Vec<_> = config.clusters.iter().collect();
    let Some(typed) = typed else {
        return this_machine(clusters).await;
    };
    let Some((region, name)) = typed.split_once('/') else {
        return among(clusters, typed).await;
    };
    clusters.retain(|cluster| cluster.region.as_str() == region);
    if clusters.is_empty() {
        let regions = config.clusters.iter().map(|it| it.region.as_str());
        return Ok(Err(Problem::new(
            format!("the config has no region {region}"),
            format!("write one of {}", Vec::from_iter(regions).join(", ")),
        )));
    }
    among(clusters, name).await
}

/// The installer calls every host `pve`, so a region whose URL leads here goes before the others.
async fn this_machine(clusters: Vec<&Cluster>) -> Search {
    let hostname = hostname();
    let name = short_name(&hostname);
    if clusters.len() > 1 {
        let local = join_all(clusters.iter().map(|cluster| leads_here(cluster))).await;
        let local = clusters.iter().zip(local).filter(|(_, is_local)| *is_local);
        let local: Vec<_> = local.map(|(cluster, _)| *cluster).collect();
        let all_are_local = local.len() == clusters.len();
        match among(local, name).await {
            Ok(Err(_)) if !all_are_local => {}
            found => return found,
        }
    }
    among(clusters, name).await
}

async fn leads_here(cluster: &Cluster) -> bool {
    let is_local = |url: &String| {
        let url: http::Uri = url.parse().ok()?;
        let host = url.host()?.trim_matches(['[', ']']);
        // Connecting a UDP socket sends nothing, and shows which address of ours would be used.
        (host, 1).to_socket_addrs().ok()?.find(|address| {
            let any = if address.is_ipv4() { "0.0.0.0" } else { "::" };
            let socket = UdpSocket::bind((any, 0));
            let ours = socket.and_then(|socket| socket.connect(address).and(socket.local_addr()));
            ours.is_ok_and(|ours| ours.ip() == address.ip() || address.ip().is_loopback())
        })
    };
    let urls = cluster.urls.clone();
    let any = tokio::task::spawn_blocking(move || urls.iter().find_map(is_local).is_some());
    any.await.unwrap_or(false)
}

async fn among(clusters: Vec<&Cluster>, name: &str) -> Search {
    let answers = join_all(clusters.iter().map(|cluster| reach(cluster))).await;
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for (Cluster { region, .. }, (client, listing)) in clusters.iter().copied().zip(answers) {
        let listing = listing.map_err(|failure| {
            let problem = Problem::clone(&failure.problem);
            let problem = problem.within(format_args!("region {region} cannot be read"));
            let fix = format!("if {name} is in another region, write it as REGION/{name}");
            match clusters.len() {
                1 => problem,
                _ => Problem::new(problem.what, fix),
            }
        })?;
        let hosts = listing.membership.hosts.keys().cloned();
        let (named, rest): (Vec<_>, _) = hosts.partition(|host| host.eq_ignore_ascii_case(name));
        others.extend(rest);
        found.extend(named.into_iter().next().map(|name| Found {
            region: region.clone(),
            name,
            listing,
            client,
        }));
    }
    if found.len() > 1 {
        let choices = found.iter().map(|it| format!("{}/{}", it.region, it.name));
        return Err(Refusal::Mistake(Problem::new(
            format!("several regions have a host {name}"),
            format!("write {}", Vec::from_iter(choices).join(" or ")),
        )));
    }
    Ok(found.pop().ok_or_else(|| {
        let others = || others.iter().map(|host| &**host);
        let fix = match spelling::nearest(name, others()) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("name one of {}", Vec::from_iter(others()).join(", ")),
        };
        Problem::new(format!("Proxmox has no host {name}"), fix)
    }))
}

/// Gives a client whose first URL answers, without waiting for those that hang.
async fn reach(cluster: &Cluster) -> (Arc<Client>, Result<Listing, Failure>) {
    let beginning_with = async |first: usize| {
        tokio::time::sleep(HEAD_START * first as u32).await;
        let mut cluster = cluster.clone();
        cluster.urls.rotate_left(first);
        let client = Arc::new(Client::unobserved(&cluster));
        let listing = Source::listing(&client).await;
        (client, listing)
    };
    let tries = (0..cluster.urls.len().max(1)).map(|first| Box::pin(beginning_with(first)));
    select_all(tries).await.0
}
