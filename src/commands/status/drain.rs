//! A Node's drain, as `status` shows it.

use jiff::Timestamp;
use serde::Serialize;

use crate::commands::verdicts::Verdict;
use crate::config::Config;
use crate::model::Cause;
use crate::model::text::quoted;

#[derive(Serialize)]
pub struct DrainEntry {
    cause: Cause,
    host: Box<str>,
    ours: bool,
    outlived: bool,
    pub description: String,
}

impl DrainEntry {
    pub fn of(Verdict { node, plan, .. }: &Verdict, _: &Config) -> Option<Self> {
        let drain = node.drain.as_deref().filter(|_| node.cordoned)?;
        let outlived = plan.cordon.outlived;
        let outlook = match (outlived, node.is_ready()) {
            _ if !drain.ours => "; the cordon is somebody else's, and stays".into(),
            (false, _) => String::new(),
            (true, false) => "; that is over, and the cordon goes once the Node is Ready".into(),
            (true, true) => format!(
                "; that is over, and if the cordon stays, run: proxmox-ccm undrain {}",
                quoted(&format!("{}/{}", drain.region, drain.host))
            ),
        };
        let since = Timestamp::from_second(drain.since).unwrap_or_default();
        Some(Self {
            cause: drain.cause,
            host: drain.host.clone(),
            ours: drain.ours,
            outlived,
            description: format!("since {since}, as {}{outlook}", drain.reason()),
        })
    }

    pub fn summary(&self) -> String {
        match self.outlived {
            true => "still cordoned after a drain".into(),
            false => format!("cordoned for a drain ({})", self.cause.name()),
        }
    }
}
