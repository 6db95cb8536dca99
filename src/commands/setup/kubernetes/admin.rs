//! The API server, as the admin. These calls block, and must run beside the runtime's thread.

use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use kube::api::{DeleteParams, DynamicObject, Patch, Preconditions};
use kube::config::AuthInfo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::object::Object;
use crate::commands::setup::Fallible;
use crate::kubernetes::kubeconfig::{self, Source};
use crate::kubernetes::{Api, ApiError};
use crate::model::{Problem, Secret};

const PATIENCE: Duration = Duration::from_secs(30);
const PAST_THE_PROXY: &str = "add --server https://ADDRESS:6443, with the address of a \
                              control-plane Node or of their load balancer";

pub struct Admin {
    source: Source,
    config: kube::Config,
    api: Api,
    /// `--server`, if the admin's own credentials do not work there, as behind a proxy.
    other_server: Option<Uri>,
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

fn connect(source: &Source, config: &kube::Config) -> Fallible<Api> {
    wait(source.connect_with(config.clone())).map_err(unfit)
}

/// The loader's remedy is this very command, which does not write the admin's file.
fn unfit(error: kubeconfig::Error) -> Problem {
    let what = match error {
        kubeconfig::Error::Missing(path, _) => format!("{path} is missing or empty"),
        kubeconfig::Error::Broken(path, problem) => {
            format!("{path}: {}", problem.what)
        }
    };
    Problem::new(
        format!("--admin-kubeconfig {what}"),
        "give one that works with kubectl",
    )
}

/// Repeats `attempt` while the control plane catches up.
fn patiently<T>(attempt: impl Fn() -> T, is_early: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let outcome = attempt();
        if !is_early(&outcome) || started.elapsed() > PATIENCE {
            return outcome;
        }
        std::thread::sleep(PATIENCE / 150);
    }
}

/// The API server's URL, without any user and password in it.
pub fn url(url: &Uri) -> String {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host = authority.rsplit('@').next().unwrap_or_default();
    let scheme = url.scheme_str().unwrap_or("https");
    format!("{scheme}://{host}{}", url.path().trim_end_matches('/'))
}

impl Admin {
    /// `server` is tried first, since the admin's kubeconfig often names 127.0.0.1.
    pub fn new(path: &Path, server: Option<&Uri>) -> Fallible<Self> {
        let source = Source::find(Some(path), &Default::default());
        let mut config = wait(source.load()).map_err(unfit)?;
        let mut other_server = None;
        if let Some(server) = server {
            let mut there = config.clone();
            there.cluster_url = server.clone();
            let works =
                |config| connect(&source, config).map(|api| wait(api.try_node_list()).is_ok());
            // If neither works, the first request will say what is wrong there.
            if !works(&there)? && works(&config)? {
                other_server = Some(server.clone());
            } else {
                config = there;
            }
        }
        Ok(Self {
            api: connect(&source, &config)?,
            source,
            config,
            other_server,
        })
    }

    /// Where the controller is to reach the API server.
    pub fn server(&self) -> String {
        url(self
            .other_server
            .as_ref()
            .unwrap_or(&self.config.cluster_url))
    }

    pub fn is_insecure(&self) -> bool {
        self.config.accept_invalid_certs && self.other_server.is_none()
    }

    /// These take their own users' credentials, and no ServiceAccount's.
    pub fn refuse_known_proxy(&self) -> Fallible<()> {
        let server = &self.config.cluster_url;
        let proxy = match server.host().unwrap_or_default() {
            _ if self.other_server.is_some() => return Ok(()),
            _ if server.path().starts_with("/k8s/clusters/") => "Rancher",
            host if host.ends_with(".omni.siderolabs.io") => "Omni",
            _ => return Ok(()),
        };
        let url = url(server);
        let what = format!("{url} is {proxy}'s proxy, which would not take the controller's token");
        Err(Problem::new(what, PAST_THE_PROXY))
    }

    /// `None` for a 404, and for a 409: setup may be running on another host too.
    fn send<T>(
        &self,
        verb: &str,
        object: &Object,
        request: impl AsyncFnOnce(&kube::Api<DynamicObject>) -> kube::Result<T>,
    ) -> Fallible<Option<T>> {
        let objects = self.api.dynamic(&object.resource(), object.namespace());
        let (rule, server) = (objects.rule(verb), &self.api.server);
        match wait(objects.call(verb, request(&objects))) {
            Ok(reply) => Ok(Some(reply)),
            Err(ApiError::NotFound | ApiError::Conflict) => Ok(None),
            Err(ApiError::Rejected(_)) => Err(Problem::new(
                format!("{server} rejects the credentials of --admin-kubeconfig"),
                "copy a current admin kubeconfig from the cluster",
            )),
            Err(ApiError::Forbidden(_)) => Err(Problem::new(
                format!("the user of --admin-kubeconfig may not {rule}"),
                "give the kubeconfig of a cluster-admin",
            )),
            Err(ApiError::Unreachable(problem)) => Err(Problem::new(
                problem.what,
                "check that --admin-kubeconfig is current, and give --server URL if this machine \
                 reaches the API server at another address",
            )),
            Err(error) => Err(error.problem()),
        }
    }

    pub fn get(&self, object: &Object) -> Fallible<Option<Value>> {
        let found = self.send("get", object, async |api| api.get(object.name()).await)?;
        Ok(found.map(|found| json!(found)))
    }

    pub fn create(&self, object: &Object) -> Fallible<()> {
        let body = serde_json::from_value(object.0.clone()).map_err(Problem::without_fix)?;
        let created = self.send("create", object, async |api| {
            api.create(&Default::default(), &body).await
        })?;
        if created.is_some() {
            return Ok(());
        }
        match self.get(object)? {
            Some(found) if object.is_met_by(&found) => Ok(()),
            Some(_) => Err(Problem::new(
                "another setup has just made it differently",
                "give every host the same config and flags",
            )),
            None => Err(Problem::new(
                "its namespace does not exist",
                format!(
                    "run `kubectl create namespace {}`, and then this again",
                    object.namespace().unwrap_or_default()
                ),
            )),
        }
    }

    /// A role is changed in place, so that a running controller keeps its rights. The other kinds
    /// have fields that cannot be changed.
    pub fn replace(&self, object: &Object) -> Fallible<()> {
        if let Some(rules) = object.0.get("rules") {
            let patch = Patch::Merge(json!({ "rules": rules }));
            let patched = self.send("patch", object, async |api| {
                api.patch(object.name(), &Default::default(), &patch).await
            });
            return patched.map(drop);
        }
        // What another host has replaced meanwhile stays: it may be using that token.
        if let Some(found) = self.get(object)?.filter(|found| !object.is_met_by(found)) {
            self.delete_if(object, found["metadata"]["uid"].as_str())?;
        }
        self.create(object)
    }

    pub fn delete(&self, object: &Object) -> Fallible<()> {
        self.delete_if(object, None)
    }

    fn delete_if(&self, object: &Object, uid: Option<&str>) -> Fallible<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: uid.map(String::from),
            resource_version: None,
        });
        let delete = async |api: &kube::Api<_>| api.delete(object.name(), &params).await;
        self.send("delete", object, delete).map(drop)
    }

    /// How the controller is to reach the API server, and its token, once the Secret is filled.
    pub fn credentials(&self, secret: &Object) -> Fallible<Option<(kube::Config, Secret)>> {
        let found = self.get(secret)?.unwrap_or_default();
        let data = |key: &str| BASE64_STANDARD.decode(found["data"][key].as_str()?).ok();
        let mut config = self.config.clone();
        if let Some(server) = &self.other_server {
            // The admin's CA may be the proxy's. The Secret has the cluster's own.
            let pem = data("ca.crt").unwrap_or_default();
            let roots = CertificateDer::pem_slice_iter(&pem).flatten();
            config = kube::Config::new(server.clone());
            config.root_cert = Some(roots.map(|root| root.to_vec()).collect());
        }
        let token = data("token").and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(token.map(|token| (config, Secret::new(token))))
    }

    pub fn wait_for_credentials(&self, secret: &Object) -> Fallible<(kube::Config, Secret)> {
        let is_empty = |found: &Fallible<_>| matches!(found, Ok(None));
        patiently(|| self.credentials(secret), is_empty)?.ok_or_else(|| {
            let what = format!("{secret} got no token");
            Problem::new(
                what,
                "start kube-controller-manager, which makes the token, and run this again",
            )
        })
    }

    /// Only RBAC takes a moment to learn of new objects, so any other refusal is final.
    pub fn wait_until_accepted(&self, config: &kube::Config, token: &Secret) -> Fallible<()> {
        let mut config = config.clone();
        config.headers.clear();
        config.auth_info = AuthInfo {
            token: Some(token.expose().into()),
            ..AuthInfo::default()
        };
        let api = connect(&self.source, &config)?;
        let is_early = |listed: &_| matches!(listed, Err(ApiError::Forbidden(_)));
        patiently(|| wait(api.try_node_list()), is_early).map_err(|error| {
            let problem = match (&error, &self.other_server) {
                (ApiError::Rejected(_), None) => Problem::new(
                    "it takes the admin's credentials and no others, as a proxy does",
                    PAST_THE_PROXY,
                ),
                (_, None) => error.problem(),
                (_, Some(_)) => Problem::new(
                    error.problem().what,
                    "give --server an address of this cluster's API server that its certificate lists",
                ),
            };
            problem.within(format!("the new token does not work at {}", api.server))
        })
    }
}
