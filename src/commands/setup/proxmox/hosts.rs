//! The hosts of the Proxmox cluster: a URL for each, and what makes its certificate trusted.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::pve;
use crate::commands::setup::{Fallible, files};
use crate::model::Problem;

const PORT: u16 = 8006;

pub struct Members {
    /// The cluster's, or that of a standalone host.
    pub name: String,
    local: StatusRow,
    others: Vec<StatusRow>,
}

#[derive(Default)]
pub struct Endpoints {
    /// This host's comes first.
    pub urls: Vec<String>,
    /// The cluster's own CA, as PEM.
    pub ca: String,
    issuers: Vec<Issuer>,
    /// Those of the hosts that did not answer.
    pub guessed_urls: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(PartialEq)]
enum Issuer {
    Cluster,
    /// Renewed every few weeks, so it cannot be pinned.
    Acme,
    /// Nothing says who signed it, so it is pinned by this fingerprint.
    Custom(String),
}

/// A row of `/cluster/status`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusRow {
    r#type: String,
    name: String,
    ip: Option<IpAddr>,
    local: Value,
    online: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CertificateInfo {
    filename: String,
    fingerprint: String,
    san: Vec<String>,
    pem: String,
}

/// Perl writes a flag as a number or as a string.
pub fn is_set(flag: &Value) -> bool {
    *flag == 1 || *flag == "1" || *flag == true
}

impl Members {
    pub fn read() -> Fallible<Self> {
        let rows: Vec<StatusRow> = pve::get("/cluster/status")?;
        let cluster = rows.iter().find(|row| row.r#type == "cluster");
        let cluster = cluster.map(|row| row.name.clone());
        let hosts = rows.into_iter().filter(|row| row.r#type == "node");
        let (mut local, mut others): (Vec<_>, _) = hosts.partition(|host| is_set(&host.local));
        others.sort_by(|a, b| a.name.cmp(&b.name));
        let unlisted =
            || Problem::without_fix("`pvesh get /cluster/status` does not list this host");
        let local = local.pop().ok_or_else(unlisted)?;
        // A member whose corosync is down answers as a standalone host does, which has quorum.
        if cluster.is_none() && !has_quorum()? {
            return Err(Problem::new(
                format!(
                    "{} belongs to a Proxmox cluster, and cannot see it",
                    local.name
                ),
                "run `systemctl start corosync`, and this again once `pvecm status` shows quorum",
            ));
        }
        Ok(Self {
            name: cluster.unwrap_or_else(|| local.name.clone()),
            local,
            others,
        })
    }

    pub fn this_host(&self) -> &str {
        &self.local.name
    }

    pub fn endpoints(&self) -> Fallible<Endpoints> {
        let mut endpoints = Endpoints::default();
        endpoints.inspect(&self.local)?;
        for host in &self.others {
            if !is_set(&host.online) || endpoints.inspect(host).is_err() {
                endpoints.warnings.push(format!(
                    "{} did not answer, so its URL and certificate are not known. Once it is back, \
                     run this again with --force",
                    host.name
                ));
                endpoints.add(host, Issuer::Cluster, &[]);
                endpoints
                    .guessed_urls
                    .extend(endpoints.urls.last().cloned());
            }
        }
        Ok(endpoints)
    }
}

fn has_quorum() -> Fallible<bool> {
    let rows: Vec<Value> = pve::get("/cluster/ha/status/current")?;
    let is_quorate = |row: &Value| row["type"] == "quorum" && is_set(&row["quorate"]);
    Ok(rows.iter().any(is_quorate))
}

impl Endpoints {
    fn inspect(&mut self, host: &StatusRow) -> Fallible<()> {
        let name = &host.name;
        let all: Vec<CertificateInfo> = pve::get(&format!("/nodes/{name}/certificates/info"))?;
        let find = |file| all.iter().find(|found| found.filename.ends_with(file));
        let missing = || {
            Problem::new(
                format!("{name} lacks its certificates"),
                format!("run `pvecm updatecerts` on {name}, and then this again"),
            )
        };
        self.ca = find("pve-root-ca.pem").ok_or_else(missing)?.pem.clone();

        let Some(custom) = find("pveproxy-ssl.pem") else {
            let built_in = find("pve-ssl.pem").ok_or_else(missing)?;
            self.add(host, Issuer::Cluster, &built_in.san);
            return Ok(());
        };
        let settings: Map<String, Value> = pve::get(&format!("/nodes/{name}/config"))?;
        if settings.keys().any(|key| key.starts_with("acme")) {
            self.add(host, Issuer::Acme, &custom.san);
        } else {
            self.warnings.push(format!(
                "{name} has a custom certificate, which is pinned under `fingerprints`. To \
                 outlast its renewal, add its issuer's certificate to the file that `ca_file` names"
            ));
            self.add(
                host,
                Issuer::Custom(custom.fingerprint.clone()),
                &custom.san,
            );
        }
        Ok(())
    }

    /// An address needs no DNS, which may itself run in a VM, so a name is used only where the
    /// certificate demands it.
    fn add(&mut self, host: &StatusRow, issuer: Issuer, names: &[String]) {
        let is_listed = |ip: &IpAddr| names.iter().any(|name| name.parse() == Ok(*ip));
        let dns = names.iter().filter(|name| name.parse::<IpAddr>().is_err());
        let dns = dns.filter(|name| *name != "localhost");
        let dns = dns.map(|name| name.replace('*', &host.name));
        // Of a certificate that several hosts share, the name that is this host's, in full.
        let is_own = |name: &str| name.split('.').next() == Some(&host.name);
        let name = dns.min_by_key(|name| (!is_own(name), !name.contains('.')));
        let authority = match (host.ip, name) {
            (Some(ip), name) if is_listed(&ip) || name.is_none() => {
                SocketAddr::new(ip, PORT).to_string()
            }
            (_, name) => format!("{}:{PORT}", name.as_ref().unwrap_or(&host.name)),
        };
        self.urls.push(format!("https://{authority}"));
        self.issuers.push(issuer);
    }

    pub fn fingerprints(&self) -> Vec<&str> {
        let pins = self.issuers.iter().filter_map(|issuer| match issuer {
            Issuer::Custom(fingerprint) => Some(fingerprint.as_str()),
            Issuer::Cluster | Issuer::Acme => None,
        });
        pins.collect()
    }

    /// The content of `ca_file`, unless the system's roots are enough. That setting replaces
    /// them, so a cluster with both kinds of certificate gets a copy of them too.
    pub fn ca_file(&self) -> Option<String> {
        if self.issuers.iter().all(|issuer| *issuer == Issuer::Acme) {
            return None;
        }
        let mut content = format!("{}\n", self.ca.trim());
        if self.issuers.contains(&Issuer::Acme) {
            content += &files::pem(&rustls_native_certs::load_native_certs().certs);
        }
        Some(content)
    }
}
