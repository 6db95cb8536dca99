//! What a drain asks of the API server before and beside its evictions.

use std::time::{Duration, Instant};

use crate::commands::rights::GRANT;
use crate::controller::eviction::BETWEEN_STEPS;
use crate::kubernetes::{Api, ApiError, Rule, Term};
use crate::model::{NodeView, Notice, Problem, Update};

/// How long a server may be away.
pub const PATIENCE: Duration = Duration::from_secs(10);
const NEEDED: [Rule; 3] = [
    Rule::core("patch", "nodes"),
    Rule::core("list", "pods"),
    Rule::core("create", "pods/eviction"),
];

/// Outlasts a hiccup, and a write that somebody else's overtook.
pub async fn patiently<T>(
    mut request: impl AsyncFnMut() -> Result<T, ApiError>,
) -> Result<T, Problem> {
    use ApiError::{Conflict, Failing, TooManyRequests, Unreachable};
    let began = Instant::now();
    loop {
        match request().await {
            Err(Conflict | Failing(_) | TooManyRequests(_) | Unreachable(_))
                if began.elapsed() < PATIENCE =>
            {
                tokio::time::sleep(BETWEEN_STEPS / 4).await;
            }
            result => return Ok(result?),
        }
    }
}

pub async fn ensure_rights(api: &Api) -> Result<(), Problem> {
    for rule in NEEDED {
        if !patiently(async || api.may(rule, None).await).await? {
            return Err(Problem::new(
                format!("the kubeconfig's user may not {rule}"),
                format!(
                    "add `drain: {{}}` to the config unless it has that section, and run `{GRANT}`"
                ),
            ));
        }
    }
    Ok(())
}

/// Writes what `plan` makes of the Node as it is now, and gives what is to be said of that.
pub async fn update(
    api: &Api,
    name: &str,
    plan: impl Fn(&NodeView) -> Option<Box<Update>>,
) -> Result<Vec<Notice>, Problem> {
    let write = async || {
        let node = api.node(name).await?;
        let Some(update) = plan(&node) else {
            return Ok(Vec::new());
        };
        api.update(&Term::without_end(), name, &node.resource_version, &update)
            .await?;
        Ok(update.announcements)
    };
    patiently(write).await
}
