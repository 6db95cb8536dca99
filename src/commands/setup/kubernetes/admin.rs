//! The API server, as the admin. These calls block, and must run beside the runtime's thread.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::config::AuthInfo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::manifest::{Object, url};
use crate::backoff::retry;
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

pub fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

async fn connect(source: &Source, config: &kube::Config) -> Fallible<Api> {
    source.connect_with(config.clone()).await.map_err(unfit)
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

impl Admin {
    /// `server` is tried first, since the admin's kubeconfig often names 127.0.0.1.
    pub fn new(path: &Path, server: Option<&Uri>) -> Fallible<Self> {
        let source = Source::find(Some(path), &Default::default());
        let mut config = wait(source.load()).map_err(unfit)?;
        let mut other_server = None;
        if let Some(server) = server {
            let mut there = config.clone();
            there.cluster_url = server.clone();
            let works = |config| {
                wait(connect(&source, config)).map(|api| wait(api.try_node_list()).is_ok())
            };
            // If neither works, the first request will say what is wrong there.
            if !works(&there)? && works(&config)? {
                other_server = Some(server.clone());
            } else {
                config = there;
            }
        }
        Ok(Self {
            api: wait(connect(&source, &config))?,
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
    async fn send<T>(
        &self,
        verb: &str,
        object: &Object,
        request: impl AsyncFnOnce(&kube::Api<DynamicObject>) -> kube::Result<T>,
    ) -> Fallible<Option<T>> {
        let objects = self.api.dynamic(&object.resource(), object.namespace());
        let (rule, server) = (objects.rule(verb), &self.api.server);
        match objects.call(verb, request(&objects)).await {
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

    pub async fn get(&self, object: &Object) -> Fallible<Option<Value>> {
        let found = self
            .send("get", object, async |api| api.get(object.name()).await)
            .await?;
        Ok(found.map(|found| json!(found)))
    }

    /// Makes the object as we want it, whatever is there.
    pub fn apply(&self, object: &Object) -> Fallible<()> {
        let (params, patch) = (
            PatchParams::apply("proxmox-ccm").force(),
            Patch::Apply(&object.0),
        );
        let apply = async |api: &kube::Api<_>| api.patch(object.name(), &params, &patch).await;
        let namespace = object.namespace().unwrap_or_default();
        let fix = format!("run `kubectl create namespace {namespace}`, and then this again");
        let applied = wait(self.send("patch", object, apply))?.map(drop);
        applied.ok_or_else(|| Problem::new("its namespace does not exist", fix))
    }

    /// Only that with this UID: one that another host has made since may be in use.
    pub fn delete(&self, object: &Object, found: &Value) -> Fallible<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: found["metadata"]["uid"].as_str().map(String::from),
            resource_version: None,
        });
        let delete = async |api: &kube::Api<_>| api.delete(object.name(), &params).await;
        wait(self.send("delete", object, delete)).map(drop)
    }

    /// How the controller is to reach the API server, and its token, once the Secret is filled.
    pub async fn credentials(&self, secret: &Object) -> Fallible<Option<(kube::Config, Secret)>> {
        let found = self.get(secret).await?.unwrap_or_default();
        let data = |key: &str| BASE64_STANDARD.decode(found["data"][key].as_str()?).ok();
        let Some(token) = data("token").and_then(|bytes| String::from_utf8(bytes).ok()) else {
            return Ok(None);
        };
        let pem = data("ca.crt").unwrap_or_default();
        let roots = CertificateDer::pem_slice_iter(&pem).flatten();
        let roots = Vec::from_iter(roots.map(|root| root.to_vec()));
        let mut config = self.config.clone();
        config.headers.clear();
        if let Some(server) = &self.other_server {
            // The admin's CA may be the proxy's. The Secret has the cluster's own.
            config = kube::Config::new(server.clone());
            config.root_cert = Some(roots.clone());
        }
        config.auth_info = AuthInfo {
            token: Some(token.as_str().into()),
            ..AuthInfo::default()
        };
        if config.accept_invalid_certs && !roots.is_empty() {
            config = self.verifying(&config, roots).await?.unwrap_or(config);
        }
        Ok(Some((config, Secret::new(token))))
    }

    /// `config` with the cluster's CA, unless that rejects the server. A certificate that lacks
    /// the server's address still has the name that every API server has.
    async fn verifying(
        &self,
        config: &kube::Config,
        roots: Vec<Vec<u8>>,
    ) -> Fallible<Option<kube::Config>> {
        let mut config = config.clone();
        (config.accept_invalid_certs, config.root_cert) = (false, Some(roots));
        for name in [config.tls_server_name.clone(), Some("kubernetes".into())] {
            config.tls_server_name = name;
            let reply = connect(&self.source, &config).await?.version().await;
            if !matches!(reply, Err(ApiError::Untrusted(_))) {
                return Ok(Some(config));
            }
        }
        Ok(None)
    }

    /// Waits for the token, and until it works. Only RBAC takes a moment to learn of new objects,
    /// so any other refusal is final.
    pub async fn working_credentials(&self, secret: &Object) -> Fallible<(kube::Config, Secret)> {
        let is_empty = |found: &Fallible<_>| matches!(found, Ok(None));
        let found = retry(PATIENCE, async || self.credentials(secret).await, is_empty).await?;
        let fix = "start kube-controller-manager, which makes the token, and run this again";
        let (config, token) = found.ok_or(Problem::new(format!("{secret} got no token"), fix))?;
        let api = connect(&self.source, &config).await?;
        let is_early = |listed: &_| matches!(listed, Err(ApiError::Forbidden(_)));
        let listed = retry(PATIENCE, async || api.try_node_list().await, is_early).await;
        listed.map_err(|error| {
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
        })?;
        Ok((config, token))
    }
}
