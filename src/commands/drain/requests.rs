//! What a drain asks of the API server before and beside its evictions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cli::Options;
use crate::commands::rights::GRANT;
use crate::controller::eviction::BETWEEN_ROUNDS;
use crate::kubernetes::kubeconfig::Source;
use crate::kubernetes::{Api, ApiError, Health, Rule, Term};
use crate::model::{NodeView, Notice, Problem, Update};

/// How long a server may be away.
pub const PATIENCE: Duration = Duration::from_secs(10);
const NEEDED: [(&str, &str); 3] = [
    ("patch", "nodes"),
    ("list", "pods"),
    ("create", "pods/eviction"),
];

pub async fn connect(options: &Options) -> Result<Api, Problem> {
    let source = Source::find(options.kubeconfig.as_deref());
    let api = source.connect(Arc::new(Health::new(|_| {}))).await;
    api.map_err(Problem::from)
}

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
                tokio::time::sleep(BETWEEN_ROUNDS / 4).await;
            }
            result => return result.map_err(|error| error.problem()),
        }
    }
}

pub async fn ensure_rights(api: &Api) -> Result<(), Problem> {
    for (verb, resource) in NEEDED {
        let rule = Rule {
            verb,
            group: "",
            resource,
            namespace: None,
        };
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
