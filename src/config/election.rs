//! The settings of leader election.

use std::time::Duration;

use crate::model::label;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    pub enabled: bool,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
    pub name: String,
    pub namespace: String,
}

impl Default for Election {
    fn default() -> Self {
        Self {
            enabled: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            name: "cloud-controller-manager-proxmox".into(),
            namespace: "kube-system".into(),
        }
    }
}

impl Election {
    /// client-go's rules, and what a Lease can hold.
    pub fn validate(&self) -> Result<(), String> {
        let (lease, renew, retry) = (self.lease_duration, self.renew_deadline, self.retry_period);
        let problem = if !label::is_domain(&self.name) {
            "resource-name: use at most 253 lower-case letters, digits, '-' and '.', \
             with a letter or digit at each end"
                .into()
        } else if !label::is_domain(&self.namespace)
            || self.namespace.len() > 63
            || self.namespace.contains('.')
        {
            "resource-namespace: use at most 63 lower-case letters, digits and '-', \
             with a letter or digit at each end"
                .into()
        } else if !self.enabled {
            return Ok(());
        } else if !matches!(i32::try_from(lease.as_secs()), Ok(1..)) {
            "lease-duration: use at least 1s, and less than 68 years".into()
        } else if retry.is_zero() {
            "retry-period: use more than zero, such as 2s".into()
        } else if lease <= renew {
            format!(
                "lease-duration ({lease:?}) must be longer than \
                 --leader-elect-renew-deadline ({renew:?}); change one of them"
            )
        } else if renew <= retry + retry / 5 {
            format!(
                "renew-deadline ({renew:?}) must be longer than 1.2 times \
                 --leader-elect-retry-period ({retry:?}); change one of them"
            )
        } else {
            return Ok(());
        };
        Err(format!("--leader-elect-{problem}"))
    }
}
