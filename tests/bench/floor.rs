//! The least that initialising a Node takes, done directly: no watch, no search and no checks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};

use proxmox_ccm::cache::{MOST_FOR_A_HOST, MOST_FOR_A_REGION};
use proxmox_ccm::controller::MOST_WRITES_IN_FLIGHT;
use proxmox_ccm::model::label;
use serde::Deserialize;
use serde_json::json;
use support::REGION;
use support::kubernetes::{EVENTS, NODES};
use support::proxmox::{TOKEN_ID, TOKEN_SECRET};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::stage::{Stage, in_parallel, node_name, vmid};

pub struct Floor<'a> {
    stage: &'a Stage,
    agent: ureq::Agent,
}

#[derive(Deserialize)]
struct Listing {
    data: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    vmid: u32,
    node: String,
}

impl<'a> Floor<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        let ca = Certificate::from_pem(stage.world.pve.ca_pem().as_bytes()).unwrap();
        #[expect(deprecated, reason = "ring is the provider that the product uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[ca]));
        let tls = tls.unversioned_rustls_crypto_provider(provider).build();
        let agent = ureq::Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .max_idle_connections_per_host(MOST_FOR_A_REGION)
            .build()
            .into();
        Self { stage, agent }
    }

    pub fn initialise_one(&self, index: u32) {
        let host = &self.hosts()[&vmid(index)];
        self.read_config(index, host);
        self.patch(index, host);
    }

    /// With the controller's concurrency on either side, and its Event for each Node.
    pub fn initialise_all(&self, nodes: u32) {
        let hosts = self.hosts();
        let reads = (MOST_FOR_A_HOST * self.stage.world.pve.hosts().len()).min(MOST_FOR_A_REGION);
        let (read, unwritten) = mpsc::channel();
        let unwritten = Mutex::new(unwritten);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                in_parallel(reads, nodes, |index| {
                    self.read_config(index, &hosts[&vmid(index)]);
                    read.send(index).unwrap();
                });
            });
            in_parallel(MOST_WRITES_IN_FLIGHT, nodes, |_| {
                let index = unwritten.lock().unwrap().recv().unwrap();
                self.patch(index, &hosts[&vmid(index)]);
                self.post_event(index);
            });
        });
    }

    fn get(&self, path: &str) -> Vec<u8> {
        let send = || {
            let request = self.agent.get(self.stage.world.pve.url() + path);
            request
                .header(
                    "Authorization",
                    format!("PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}"),
                )
                .call()
        };
        // Proxmox may close a pooled connection at any time.
        send()
            .or_else(|_| send())
            .unwrap()
            .body_mut()
            .read_to_vec()
            .unwrap()
    }

    fn hosts(&self) -> HashMap<u32, String> {
        let listing: Listing =
            serde_json::from_slice(&self.get("/cluster/resources?type=vm")).unwrap();
        listing
            .data
            .into_iter()
            .map(|row| (row.vmid, row.node))
            .collect()
    }

    fn read_config(&self, index: u32, host: &str) {
        self.get(&format!(
            "/nodes/{host}/qemu/{}/config?current=1",
            vmid(index)
        ));
    }

    fn patch(&self, index: u32, host: &str) {
        let mut labels =
            json!({label::PROXMOX_REGION: REGION, label::PROXMOX_ZONE: host, label::HOST: host});
        for ((standard, beta), value) in label::TWINS.into_iter().zip([REGION, host, "2VCPU-2GB"]) {
            labels[standard] = value.into();
            labels[beta] = value.into();
        }
        let spec =
            json!({"providerID": format!("proxmox://{REGION}/{}", vmid(index)), "taints": []});
        let patch = json!({"metadata": {"labels": labels}, "spec": spec});
        self.stage
            .world
            .k8s
            .api()
            .patch(&format!("{NODES}/{}", node_name(index)), &patch);
    }

    fn post_event(&self, index: u32) {
        let name = node_name(index);
        let event = json!({
            "metadata": {"generateName": format!("{name}-")},
            "involvedObject": {"kind": "Node", "name": name, "uid": name},
            "type": "Normal",
            "reason": "Synced",
        });
        self.stage.world.k8s.api().create(EVENTS, &event);
    }
}
