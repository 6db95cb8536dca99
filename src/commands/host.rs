//! Which Proxmox host a command means: `HOST`, `REGION/HOST`, or this machine.

use std::net::{ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use futures_util::future::join_all;

use super::refusal::Refusal;
use crate::config::{Cluster, Config, spelling};
use crate::model::{Host, Listing, Problem, Proxmox, Region, short_name};
use crate::proxmox::Client;
use crate::service::hostname;

pub struct Found {
    pub region: Region,
    pub name: Host,
    /// Asked for with quorum.
    pub listing: Listing,
    pub client: Arc<Client>,
}

/// Without a name, it is the host that has this machine's hostname.
pub async fn find(config: &Config, typed: Option<&str>) -> Result<Found, Refusal> {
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
        return Err(Refusal::Mistake(Problem::new(
            format!("the config has no region {region}"),
            format!("write one of {}", Vec::from_iter(regions).join(", ")),
        )));
    }
    among(clusters, name).await
}

/// The installer calls every host `pve`, so a region whose URL leads here goes before the others.
async fn this_machine(clusters: Vec<&Cluster>) -> Result<Found, Refusal> {
    let hostname = hostname();
    let name = short_name(&hostname);
    if clusters.len() > 1 {
        let local = join_all(clusters.iter().map(|cluster| leads_here(cluster))).await;
        let local = clusters.iter().zip(local).filter(|(_, is_local)| *is_local);
        let local: Vec<_> = local.map(|(cluster, _)| *cluster).collect();
        let all_are_local = local.len() == clusters.len();
        match among(local, name).await {
            Err(Refusal::Mistake(_)) if !all_are_local => {}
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

async fn among(clusters: Vec<&Cluster>, name: &str) -> Result<Found, Refusal> {
    let several = clusters.len() > 1;
    let ask = async |cluster: &Cluster| {
        let client = Arc::new(Client::unobserved(cluster));
        (cluster.region.clone(), list(&client).await, client)
    };
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for (region, listing, client) in join_all(clusters.into_iter().map(ask)).await {
        let listing = listing.map_err(|problem| {
            let problem = problem.within(format_args!("region {region} cannot be read"));
            match several {
                true => Problem::new(problem.what, format!("if {name} is in another region, write it as REGION/{name}. Else see `proxmox-ccm check`")),
                false => problem,
            }
        })?;
        let hosts = listing.membership.hosts.keys().cloned();
        let (named, rest): (Vec<_>, _) = hosts.partition(|host| host.eq_ignore_ascii_case(name));
        others.extend(rest);
        found.extend(named.into_iter().next().map(|name| Found {
            region,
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
    found.pop().ok_or_else(|| {
        let others = || others.iter().map(|host| &**host);
        let fix = match spelling::nearest(name, others()) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => format!("name one of {}", Vec::from_iter(others()).join(", ")),
        };
        Refusal::Mistake(Problem::new(format!("Proxmox has no host {name}"), fix))
    })
}

/// A fresh listing, with quorum asked for.
pub async fn list(client: &Arc<Client>) -> Result<Listing, Problem> {
    let client = client.clone();
    let listing = tokio::task::spawn_blocking(move || client.listing(true)).await;
    listing
        .map_err(Problem::without_fix)?
        .map_err(|failure| Problem::clone(&failure.problem))
}
