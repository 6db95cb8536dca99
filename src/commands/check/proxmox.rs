//! Each URL of a region, and the credentials that they share.

use std::cell::Cell;
use std::sync::Arc;

use futures_util::future::join_all;

use super::expiry;
use super::report::{Check, Finding, Level, Report};
use crate::config::{Cluster, Config, Credentials, Features, Trust};
use crate::model::text::{count, quoted};
use crate::model::{Failure, FailureKind, Listing, Problem, Proxmox, QuorumFlag};
use crate::proxmox::{Client, Privileges, major_version, short_url};
use crate::tls::Certificate;

const OLDEST_VERSION: u32 = 7;

struct Probe<'a> {
    cluster: &'a Cluster,
    client: Arc<Client>,
    /// The URL as people write it.
    url: &'a str,
    report: &'a Report,
}

pub async fn region(cluster: &Cluster, config: &Config, report: &Report) {
    let credentials_checked = Cell::new(false);
    let endpoint = async |url: &String| {
        let alone = Cluster {
            urls: vec![url.clone()],
            ..cluster.clone()
        };
        let probe = Probe {
            cluster,
            client: Arc::new(Client::unobserved(&alone)),
            url: short_url(url),
            report,
        };
        let major = probe.login(config).await?;
        let listing = probe.ask(|client| client.listing(true)).await?;
        report.add(quorum(cluster, probe.url, &listing));
        // They are the same on every host, so the first to answer speaks for all.
        if !credentials_checked.replace(true) {
            probe.credentials(&config.features, major).await?;
        }
        Some(())
    };
    join_all(cluster.urls.iter().map(endpoint)).await;
}

impl Probe<'_> {
    /// A failure is reported, and ends this URL's checks.
    async fn ask<T: Send + 'static>(&self, call: fn(&Client) -> Result<T, Failure>) -> Option<T> {
        let client = self.client.clone();
        let job = tokio::task::spawn_blocking(move || call(&client));
        let complain = |failure| self.report.add(failed(self.url, &failure));
        job.await.ok()?.map_err(complain).ok()
    }

    /// Gives the major version.
    async fn login(&self, config: &Config) -> Option<u32> {
        let Self { url, report, .. } = *self;
        let (version, certificate) = self.ask(Client::version).await?;
        let check = Check("proxmox.connection", url);
        let runs = format!("Proxmox VE {version}, logged in");
        let topic = format!("{} {version}", self.cluster.region);
        report.add(
            check
                .ok(format!("{url} is {runs}"))
                .together(topic, move |urls| {
                    Problem::without_fix(format!("{} URLs are {runs}", urls.len()))
                }),
        );
        let major = major_version(&version).unwrap_or_default();
        if major < OLDEST_VERSION {
            report.add(Check("proxmox.version", url).warning(Problem::new(
                format!("{url} runs a version that is not supported"),
                format!("upgrade it to Proxmox VE {OLDEST_VERSION} or later"),
            )));
        }
        report.add_all(super::floors::proxmox(config, url, &version));
        if let Some(problem) = distrust(url, &self.cluster.trust, certificate) {
            report.add(Check("proxmox.certificate", url).warning(problem));
        }
        Some(major)
    }

    async fn credentials(&self, features: &Features, major: u32) -> Option<()> {
        let held = self.ask(Client::privileges).await?;
        self.report
            .add_all(privileges(self.cluster, features, major, &held));
        // A token need not be allowed to see itself.
        let end = self.ask(|client| Ok(client.credentials_expire().ok().flatten()));
        let when = expiry::within(expiry::MONTH, end.await??)?;
        let (id, user) = names(&self.cluster.credentials);
        let user = quoted(user);
        let token = id
            .split_once('!')
            .map(|(_, token)| format!(" && pveum user token modify {user} {token} --expire 0"));
        let check = Check("proxmox.expiry", self.cluster.region.as_str());
        self.report.add(check.warning(Problem::new(
            format!("{id} {when}"),
            format!(
                "on a Proxmox host, run: pveum user modify {user} --expire 0{}",
                token.unwrap_or_default()
            ),
        )));
        Some(())
    }
}

fn failed(url: &str, failure: &Failure) -> Finding {
    let check = match failure.kind {
        FailureKind::Unreachable | FailureKind::BadReply => "proxmox.connection",
        FailureKind::Tls => "proxmox.certificate",
        FailureKind::Rejected => "proxmox.login",
        FailureKind::Forbidden => "proxmox.privileges",
    };
    let problem = Problem::clone(&failure.problem);
    Check(check, url).failure(problem.or_fix("on that host, run: journalctl -u pveproxy"))
}

fn distrust(url: &str, trust: &Trust, certificate: Option<Certificate>) -> Option<Problem> {
    const USE_CA: &str = "set ca_file to a copy of the cluster's /etc/pve/pve-root-ca.pem, or of \
                          the CA that signed the host's custom certificate";
    let Some(certificate) = certificate else {
        let what = format!("{url} has no TLS, so the credentials travel in the clear");
        return Some(Problem::new(what, "use https://"));
    };
    match trust {
        Trust::Insecure => Some(Problem::new(
            format!("the certificate of {url} is not verified"),
            format!("remove `insecure`, and {USE_CA}"),
        )),
        Trust::System => None,
        Trust::Own {
            roots,
            fingerprints,
        } => {
            let is_pinned = fingerprints
                .iter()
                .any(|pin| certificate.has_fingerprint(pin))
                || roots
                    .iter()
                    .any(|root| Certificate::new(root) == certificate);
            // A pin does not survive a renewal, which ACME makes a month before the end.
            let end = certificate.expires.filter(|_| is_pinned)?;
            let when = expiry::within(expiry::MONTH * 2, end)?;
            let what =
                format!("the pinned certificate of {url} {when}, and its successor will not match");
            Some(Problem::new(
                what,
                format!("remove it from `fingerprints`, and {USE_CA}"),
            ))
        }
    }
}

fn quorum(cluster: &Cluster, url: &str, listing: &Listing) -> Finding {
    let check = Check("proxmox.quorum", url);
    let (region, members) = (&cluster.region, &listing.membership);
    let online = format!(
        "{} of {} online",
        members.online(),
        count(members.hosts.len(), "host")
    );
    let hosts = members.hosts.keys().map(|host| &**host);
    let offline = Vec::from_iter(hosts.filter(|host| members.is_offline(host)));
    let has = match members.flag {
        QuorumFlag::Reported { .. } => "has quorum",
        QuorumFlag::NotAsked | QuorumFlag::Unreadable => "sees a majority",
    };
    if !listing.has_quorum() {
        let or = match members.flag {
            QuorumFlag::Unreadable => ". If it shows quorum, as with a QDevice, grant Sys.Audit",
            _ => "",
        };
        check.failure(Problem::new(
            format!(
                "{url} has no quorum ({online}), so what it says may be out of date, and no Node \
                 is tainted or deleted because of it"
            ),
            format!(
                "bring more hosts online (`pvecm status` on that host shows which it sees){or}"
            ),
        ))
    } else if offline.is_empty() {
        let guests = count(listing.guests.len(), "guest");
        let state = format!("{region} {has}: {online}, {guests}");
        check
            .ok(&state)
            .together(state.clone(), move |_| Problem::without_fix(&state))
    } else {
        let offline = offline.join(", ");
        let problem = Problem::new(
            format!("{region} {has}, but cannot read the guests on {offline}"),
            "bring every host back online. Remove one that is gone for good with `pvecm delnode \
             HOST`, and move its guests' configs out of /etc/pve/nodes/HOST",
        );
        // The Nodes on an offline host have this topic too.
        let finding = check.warning(problem.clone().within(url));
        finding.together(format!("{region}/{offline}"), move |_| problem.clone())
    }
}

/// The token or user that logs in, and the user.
fn names(credentials: &Credentials) -> (&str, &str) {
    let id = credentials.id();
    (id, id.split_once('!').map_or(id, |(user, _)| user))
}

fn privileges(
    cluster: &Cluster,
    features: &Features,
    major: u32,
    held: &Privileges,
) -> Vec<Finding> {
    let check = Check("proxmox.privileges", cluster.region.as_str());
    let (id, user) = names(&cluster.credentials);
    let on = |path: &str, privilege| held.get(path).is_some_and(|all| all.contains(privilege));
    let anywhere = |privilege| held.values().any(|all| all.contains(privilege));
    let token = (id != user).then(|| format!(" --tokens {}", quoted(id)));
    let holders = format!("--users {}{}", quoted(user), token.unwrap_or_default());
    let grant = format!("on a Proxmox host, run: pveum acl modify / --roles PVEAuditor {holders}");
    let mut findings = Vec::new();
    if !anywhere("VM.Audit") {
        return vec![check.failure(Problem::new(
            format!("{id} lacks VM.Audit, so it sees no guest"),
            grant,
        ))];
    } else if !on("/", "VM.Audit") && !on("/vms", "VM.Audit") {
        findings.push(check.warning(Problem::new(
            format!("{id} has VM.Audit on only some guests, and a Node in any other is not found"),
            &grant,
        )));
    }
    if !on("/", "Sys.Audit") {
        let (level, loss) = match features.ha_group {
            true => (Level::Failure, "features.ha_group cannot work"),
            false => (Level::Warning, "it reads neither quorum nor HA groups"),
        };
        let problem = Problem::new(format!("{id} lacks Sys.Audit on /, so {loss}"), &grant);
        findings.push(check.problem(level, problem));
    }
    let agent = [
        "VM.GuestAgent.Audit",
        "VM.GuestAgent.Unrestricted",
        "VM.Monitor",
    ];
    if features.network.discover && !agent.into_iter().any(anywhere) {
        findings.push(check.warning(Problem::new(
            format!(
                "{id} may not ask guest agents for addresses, which features.network.mode needs"
            ),
            match major {
                // PVEAuditor has VM.GuestAgent.Audit.
                9.. => grant,
                _ => format!(
                    "before Proxmox VE 9 that takes VM.Monitor, which also lets it run commands \
                     as root in the guests. Rather remove that setting, and give each kubelet a \
                     --node-ip. Or, on a Proxmox host, run: pveum role add GuestMonitor --privs \
                     VM.Monitor; pveum acl modify / --roles GuestMonitor {holders}"
                ),
            },
        )));
    }
    if findings.is_empty() {
        findings.push(check.ok(format!(
            "{id} has the privileges it needs in {}",
            cluster.region
        )));
    }
    findings
}
