//! The API server, as the admin. These calls block, and must run beside the runtime's thread.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch};
use kube::config::AuthInfo;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::Outcome;
use crate::kubernetes::kubeconfig::{self, Source};
use crate::kubernetes::{Api, ApiError, Health};
use crate::model::Secret;

const PATIENCE: Duration = Duration::from_secs(30);

/// One document of the manifest.
#[derive(Clone)]
pub struct Object(pub Value);

impl Object {
    pub fn kind(&self) -> &str {
        self.0["kind"].as_str().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn namespace(&self) -> Option<&str> {
        self.0["metadata"]["namespace"].as_str()
    }

    fn resource(&self) -> ApiResource {
        let version = self.0["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.kind()))
    }

    /// Fields that others have added do not matter, but lists must be equal: a rule or a subject
    /// more is a right more.
    pub fn is_met_by(&self, found: &Value) -> bool {
        fn is_within(wanted: &Value, found: &Value) -> bool {
            match wanted.as_object() {
                Some(fields) => fields
                    .iter()
                    .all(|(key, value)| is_within(value, &found[key])),
                None => wanted == found,
            }
        }
        is_within(&self.0, found)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = self.namespace().map(|name| format!("{name}/"));
        write!(
            f,
            "{} {}{}",
            self.kind(),
            scope.unwrap_or_default(),
            self.name()
        )
    }
}

pub struct Admin {
    pub config: kube::Config,
    source: Source,
    api: Api,
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

fn connect(source: &Source, config: kube::Config) -> Outcome<Api> {
    let health = Arc::new(Health::new(|_| {}));
    wait(source.connect_with(config, health)).map_err(|error| error.to_string())
}

/// Repeats `attempt` while the control plane catches up.
fn patiently<T>(attempt: impl Fn() -> Outcome<T>) -> Outcome<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 150),
            outcome => return outcome,
        }
    }
}

impl Admin {
    pub fn new(path: &Path) -> Outcome<Self> {
        let source = Source::Files(vec![path.into()]);
        // The loader's remedy is this very command, which does not write the admin's file.
        let config = wait(source.load()).map_err(|error| match error {
            kubeconfig::Error::Missing(path) => {
                format!("--admin-kubeconfig {path} is missing or empty")
            }
            kubeconfig::Error::Broken(path, problem) => {
                let cause = problem.split("; ").next().unwrap_or_default();
                format!("--admin-kubeconfig {path}: {cause}; give one that works with kubectl")
            }
        })?;
        let api = connect(&source, config.clone())?;
        Ok(Self {
            config,
            source,
            api,
        })
    }

    /// The API server's URL, without any user and password in it.
    pub fn server(&self) -> String {
        let path = self.config.cluster_url.path().trim_end_matches('/');
        format!("{}{path}", self.api.server)
    }

    /// `None` for a 404.
    fn send<T>(
        &self,
        verb: &str,
        object: &Object,
        request: impl AsyncFnOnce(&kube::Api<DynamicObject>) -> kube::Result<T>,
    ) -> Outcome<Option<T>> {
        let objects = self.api.dynamic(&object.resource(), object.namespace());
        let (rule, server) = (objects.rule(verb), &self.api.server);
        match wait(objects.call(verb, request(&objects))) {
            Ok(reply) => Ok(Some(reply)),
            Err(ApiError::NotFound) => Ok(None),
            Err(ApiError::Rejected(_)) => Err(format!(
                "{server} rejects the credentials of --admin-kubeconfig; get current ones"
            )),
            Err(ApiError::Forbidden(_)) => Err(format!(
                "the user of --admin-kubeconfig may not {rule}; use that of a cluster-admin"
            )),
            Err(ApiError::Unreachable(problem)) if problem.fix.is_none() => Err(format!(
                "{problem}; check that `server` in --admin-kubeconfig can be reached from this machine"
            )),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn get(&self, object: &Object) -> Outcome<Option<Value>> {
        let found = self.send("get", object, async |api| api.get(object.name()).await)?;
        Ok(found.map(|found| json!(found)))
    }

    pub fn create(&self, object: &Object) -> Outcome<()> {
        let body = serde_json::from_value(object.0.clone()).map_err(|error| error.to_string())?;
        let created = self.send("create", object, async |api| {
            api.create(&Default::default(), &body).await
        })?;
        created
            .map(drop)
            .ok_or_else(|| "its namespace does not exist; create it first".into())
    }

    /// A role is changed in place, so that a running controller keeps its rights. The other kinds
    /// have fields that cannot be changed.
    pub fn replace(&self, object: &Object) -> Outcome<()> {
        if let Some(rules) = object.0.get("rules") {
            let patch = Patch::Merge(json!({ "rules": rules }));
            let patched = self.send("patch", object, async |api| {
                api.patch(object.name(), &Default::default(), &patch).await
            });
            return patched.map(drop);
        }
        self.send("delete", object, async |api| {
            api.delete(object.name(), &Default::default()).await
        })?;
        self.create(object)
    }

    pub fn token(&self, secret: &Object) -> Outcome<Option<Secret>> {
        Ok(self.get(secret)?.and_then(|found| {
            let bytes = BASE64_STANDARD
                .decode(found["data"]["token"].as_str()?)
                .ok()?;
            String::from_utf8(bytes).ok().map(Secret::new)
        }))
    }

    pub fn wait_for_token(&self, secret: &Object) -> Outcome<Secret> {
        let empty = || format!("{secret} got no token; check that kube-controller-manager runs");
        patiently(|| self.token(secret)?.ok_or_else(empty))
    }

    /// A proxy such as Rancher's may take the admin's credentials and no others.
    pub fn wait_until_accepted(&self, token: &Secret) -> Outcome<()> {
        let mut config = self.config.clone();
        config.headers.clear();
        config.auth_info = AuthInfo {
            token: Some(token.expose().into()),
            ..AuthInfo::default()
        };
        let api = connect(&self.source, config)?;
        patiently(|| {
            let nodes = api.nodes();
            match wait(nodes.call("list", nodes.list(&ListParams::default().limit(1)))) {
                Ok(_) => Ok(()),
                Err(error) => Err(format!(
                    "the new token does not work at {} ({}); use an admin kubeconfig that names \
                     the API server itself",
                    api.server,
                    error.summary()
                )),
            }
        })
    }
}
