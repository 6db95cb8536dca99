//! The Proxmox client against the simulator.

mod access;
mod failover;
mod manager;
mod reading;

use std::sync::Arc;
use std::time::Duration;

use proxmox_ccm::config::{Cluster, Credentials, Trust};
use proxmox_ccm::model::{Failure, FailureKind, Kind, Place, Secret, VmId};
use proxmox_ccm::proxmox::Client;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use support::proxmox::{Builder, Guest, Proxmox, TOKEN_ID, TOKEN_SECRET};

/// With VM 101 on `pve1`.
fn start(builder: Builder) -> Proxmox {
    let pve = builder.error_delay(Duration::ZERO).start();
    pve.create(Guest::vm(101, "worker-1"));
    pve
}

fn ca(pem: &str) -> Trust {
    Trust::Own {
        roots: vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()],
        fingerprints: Vec::new(),
    }
}

fn cluster(pve: &Proxmox) -> Cluster {
    Cluster {
        region: "cluster-1".parse().unwrap(),
        urls: vec![pve.url()],
        credentials: Credentials::Token {
            id: TOKEN_ID.into(),
            secret: Secret::new(TOKEN_SECRET),
        },
        trust: ca(&pve.ca_pem()),
        zones: Default::default(),
    }
}

fn client_for(cluster: Cluster) -> Client {
    Client::new(&cluster, Arc::new(|_, _, _| {}))
}

fn client(pve: &Proxmox) -> Client {
    client_for(cluster(pve))
}

fn client_at(pve: &Proxmox, urls: Vec<String>) -> Client {
    client_for(Cluster {
        urls,
        ..cluster(pve)
    })
}

fn id(vmid: u64) -> VmId {
    vmid.try_into().unwrap()
}

fn vm(host: &str, vmid: u64) -> Place {
    Place {
        host: host.into(),
        kind: Kind::Vm,
        vmid: id(vmid),
    }
}

fn kind<T>(result: Result<T, Failure>) -> Option<FailureKind> {
    result.err().map(|failure| failure.kind)
}

/// A failure's message, without the URL that it starts with.
#[track_caller]
fn words<T>(result: Result<T, Failure>) -> String {
    let message = result.err().expect("a failure").to_string();
    message.split_once(": ").unwrap().1.into()
}

/// The paths asked for since the last call.
fn asked(pve: &Proxmox) -> Vec<String> {
    let paths = pve.log().paths();
    pve.log().clear();
    paths
}
