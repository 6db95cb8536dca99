//! Who holds the Lease, and so whether anybody acts on what `check` and `status` find.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use crate::cli::Options;
use crate::config::Config;
use crate::daemon::{Handover, Profile};
use crate::instance::Instance;
use crate::kubernetes::{Api, ApiError, IDENTITY_MARK, Note};
use crate::model::Problem;

/// Seconds by which the holder's clock may differ from this machine's.
const CLOCK_SKEW: i64 = 60;

/// Its fields are those of `status --output json`, which `docs/reference/json.md` promises.
#[derive(Serialize)]
pub struct Leader {
    /// Of the proxmox-ccm that leads.
    pub host: Option<String>,
    #[serde(rename = "at_work")]
    pub is_at_work: bool,
    pub message: String,
    pub remedy: Option<String>,
    /// How its version and its settings differ from this host's.
    #[serde(skip)]
    pub differences: Vec<Problem>,
}

impl Leader {
    pub async fn find(api: &Api, options: &Options, config: &Config) -> Result<Self, ApiError> {
        if !options.election.enabled {
            return Ok(Self::at_work(
                None,
                "leader election is off, so only one instance may run".into(),
            ));
        }
        let lease = match api.lease(&options.election).await {
            Err(ApiError::NotFound) => Lease::default(),
            other => other?,
        };
        let (its, instance) = (Profile::of(&lease), &options.instance);
        let mut leader = Self::of(lease, instance);
        if let Some(host) = &leader.host {
            leader.differences =
                Profile::new(config).differences(its.as_ref(), host, &instance.reload());
        }
        Ok(leader)
    }

    fn of(lease: Lease, instance: &Instance) -> Self {
        let cannot_use = Handover::of(&lease).unwrap_or_default().cannot_use;
        let spec = lease.spec.unwrap_or_default();
        let holder = spec.holder_identity.unwrap_or_default();
        let renewed = spec.renew_time.map(|time| time.0);
        let age = renewed.map_or(0, |time| Timestamp::now().duration_since(time).as_secs());
        let duration = i64::from(spec.lease_duration_seconds.unwrap_or_default());
        let start = format!("run: {}", instance.start());
        if holder.is_empty() {
            let what = "nobody holds the Lease, so no controller is at work";
            return Self::idle(Problem::new(what, start));
        }
        if age > duration.saturating_add(CLOCK_SKEW) {
            let what = format!(
                "{holder} last renewed the Lease {} min ago, so no controller is at work, or a \
                 clock is wrong",
                age / 60
            );
            return Self::idle(Problem::new(what, start));
        }
        match holder.split_once(IDENTITY_MARK) {
            Some((host, _)) if !cannot_use.is_empty() => Self {
                host: Some(host.into()),
                ..Self::idle(Problem::new(
                    format!(
                        "proxmox-ccm on {host} holds the Lease, but cannot use {}",
                        Vec::from_iter(cannot_use).join(" and ")
                    ),
                    format!("on {host}, run: {}", instance.command("check")),
                ))
            },
            Some((host, _)) => {
                Self::at_work(Some(host), format!("proxmox-ccm on {host} holds the Lease"))
            }
            None => Self::idle(Problem::new(
                format!(
                    "another kind of controller holds the Lease, as {holder}, so proxmox-ccm stands by"
                ),
                "to change over, stop that controller: scale its Deployment to 0, or make its \
                 DaemonSet select no Node",
            )),
        }
    }

    fn at_work(host: Option<&str>, message: String) -> Self {
        Self {
            host: host.map(String::from),
            is_at_work: true,
            message,
            remedy: None,
            differences: Vec::new(),
        }
    }

    pub fn idle(Problem { what, fix }: Problem) -> Self {
        Self {
            host: None,
            is_at_work: false,
            message: what,
            remedy: fix,
            differences: Vec::new(),
        }
    }

    pub fn problem(&self) -> Problem {
        Problem {
            what: self.message.clone(),
            fix: self.remedy.clone(),
        }
    }
}
