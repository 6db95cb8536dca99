//! Finding and reading the kubeconfig. No error quotes it: kube's own do, token and all.

mod tidy;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError, LoadDataError};

use super::api::Api;
use super::health::Health;
use crate::config::text;
use crate::service::DEFAULT_KUBECONFIG;

const REMEDY: &str = "write it with `proxmox-ccm setup kubernetes`";
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Several come from `$KUBECONFIG`, and are merged.
    Files(Vec<PathBuf>),
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Its name, and whether it is absent or empty.
    #[error("the kubeconfig {0}; {REMEDY}, or name another with --kubeconfig")]
    Missing(String),
    #[error("the kubeconfig {0}: {1}")]
    Broken(String, String),
}

impl Source {
    /// The flag, else `$KUBECONFIG`, else the default file, else a Pod's service account.
    pub fn find(flag: Option<&Path>) -> Self {
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<_> = std::env::split_paths(&variable)
            .filter(|path| !path.as_os_str().is_empty())
            .collect();
        let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        match flag {
            Some(path) => Self::Files(vec![path.into()]),
            None if !listed.is_empty() => Self::Files(listed),
            None if in_pod && !Path::new(DEFAULT_KUBECONFIG).exists() => Self::Pod,
            None => Self::Files(vec![DEFAULT_KUBECONFIG.into()]),
        }
    }

    pub fn paths(&self) -> &[PathBuf] {
        match self {
            Self::Files(paths) => paths,
            Self::Pod => &[],
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Files(paths) => paths
                .iter()
                .map(|path| path.display().to_string())
                .collect::<Vec<_>>()
                .join(":"),
            Self::Pod => "of the Pod's service account".into(),
        }
    }

    fn broken(&self, problem: impl Into<String>) -> Error {
        Error::Broken(self.name(), problem.into())
    }

    /// The files, merged, with the paths in them made absolute.
    pub fn read(&self) -> Result<Kubeconfig, Error> {
        let mut merged: Option<Kubeconfig> = None;
        for path in self.paths() {
            let text = match text::read(path) {
                Ok(text) if !text.trim().is_empty() => text,
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(
                        self.broken(format!("cannot be read: {error}; check its owner and mode"))
                    );
                }
                _ => continue,
            };
            // A no-break space after a colon may parse, as a key that nobody reads.
            if let Some(slip) = text.contains(":\u{a0}").then(|| self.slip()).flatten() {
                return Err(slip);
            }
            let mut next = Kubeconfig::from_yaml(&text)
                .map_err(|error| self.slip().unwrap_or_else(|| self.explain(&error)))?;
            resolve_paths(&mut next, path);
            merged = Some(match merged {
                Some(first) => first.merge(next).map_err(|error| self.explain(&error))?,
                None => next,
            });
        }
        let is_there = self.paths().iter().any(|path| path.exists());
        let state = if is_there {
            "is empty"
        } else {
            "does not exist yet"
        };
        merged.ok_or_else(|| Error::Missing(format!("{} {state}", self.name())))
    }

    /// The files that it names, such as a key or a token.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let mut kubeconfig = self.read().unwrap_or_default();
        file_fields(&mut kubeconfig)
            .map(|path| path.as_str().into())
            .collect()
    }

    /// Its own files, and the keys and tokens that they name.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        let users = self.read().unwrap_or_default().auth_infos.into_iter();
        let users = users.filter_map(|named| named.auth_info);
        let named = users.flat_map(|user| [user.client_key, user.token_file]);
        let named = named.flatten().map(PathBuf::from);
        self.paths().iter().cloned().chain(named).collect()
    }

    /// Changes when the content of any of these files or its own does.
    pub fn fingerprint(&self, named_files: &[PathBuf]) -> u64 {
        let mut hasher = DefaultHasher::new();
        for path in self.paths().iter().chain(named_files) {
            text::read(path)
                .map_err(|error| error.kind())
                .hash(&mut hasher);
        }
        hasher.finish()
    }

    /// The settings of the current context. It makes no request.
    pub async fn load(&self) -> Result<kube::Config, Error> {
        let mut config = match self {
            Self::Pod => {
                kube::Config::incluster().map_err(|error| self.broken(error.to_string()))?
            }
            Self::Files(_) => {
                let mut kubeconfig = self.read()?;
                tidy::current_context(&mut kubeconfig)
                    .map_err(|problem| self.slip().unwrap_or_else(|| self.broken(problem)))?;
                let options = KubeConfigOptions::default();
                let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
                let mut config = config.map_err(|error| self.explain(&error))?;
                // kube would send the file's final newline as part of the token.
                if let Some(path) = config.auth_info.token_file.take() {
                    config.auth_info.token = Some(self.read_token(&path)?.into());
                }
                config
            }
        };
        // kube's own retries outlast a Lease, and a proxy in the environment is meant for apt.
        config.default_retry = false;
        config.proxy_url = None;
        // It names us in `managedFields` and in the audit log.
        let name = concat!("proxmox-ccm/", env!("CARGO_PKG_VERSION"));
        let name = http::HeaderValue::from_static(name);
        config.headers.push((http::header::USER_AGENT, name));
        Ok(config)
    }

    fn slip(&self) -> Option<Error> {
        let mut texts = self.paths().iter().filter_map(|path| text::read(path).ok());
        Some(self.broken(texts.find_map(|text| text::pasting_slip(&text, ..))?))
    }

    fn read_token(&self, path: &str) -> Result<String, Error> {
        let problem = match text::read(Path::new(path)) {
            Ok(token) if !token.trim().is_empty() => return Ok(token.trim().into()),
            Ok(_) => "it is empty".into(),
            Err(error) => error.to_string(),
        };
        Err(self.broken(format!("tokenFile {path}: {problem}; put the token there")))
    }

    /// A client for the current context. It makes no request, but runs an exec plugin.
    pub async fn connect(&self, health: Arc<Health>) -> Result<Api, Error> {
        self.connect_with(self.load().await?, health).await
    }

    /// Like `connect`, for settings that are already loaded.
    pub async fn connect_with(
        &self,
        config: kube::Config,
        health: Arc<Health>,
    ) -> Result<Api, Error> {
        let url = &config.cluster_url;
        let (Some(scheme), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(self.broken("its server is not a URL; write it as https://HOST:6443"));
        };
        let without_user = authority.as_str().rsplit('@').next().unwrap_or_default();
        let server = format!("{scheme}://{without_user}").into();
        let build = tokio::task::spawn_blocking(|| kube::Client::try_from(config));
        let problem = match tokio::time::timeout(PLUGIN_TIMEOUT, build).await {
            Ok(Ok(Ok(client))) => {
                return Ok(Api {
                    client,
                    server,
                    health,
                });
            }
            Ok(Ok(Err(kube::Error::RustlsTls(error))))
                if format!("{error:?}").contains("UnsupportedCertVersion") =>
            {
                "its client certificate is X.509 version 1; issue one with extensions, which makes it version 3"
            }
            Ok(Ok(Err(kube::Error::RustlsTls(_)))) => {
                "its certificates or its key cannot be used; check that they are PEM, whole, and belong together"
            }
            _ => "its user gives no credentials; check the token, or run the exec plugin by hand",
        };
        Err(self.broken(problem))
    }

    fn explain(&self, error: &KubeconfigError) -> Error {
        self.broken(match error {
            KubeconfigError::Parse(error) => {
                let line = error
                    .location()
                    .map(|at| format!(" at line {}", at.line()))
                    .unwrap_or_default();
                format!("it is not a valid kubeconfig{line}; mend it, or {REMEDY}")
            }
            KubeconfigError::LoadCertificateAuthority(LoadDataError::DecodeBase64(_)) => {
                "its certificate-authority-data is not base64; copy it again, whole".into()
            }
            KubeconfigError::ParseCertificates(_) => {
                format!("its certificate-authority is not PEM; {REMEDY}")
            }
            // The rest name a field or a file, and quote neither.
            other => format!("{other}; mend it, or {REMEDY}"),
        })
    }
}

fn file_fields(kubeconfig: &mut Kubeconfig) -> impl Iterator<Item = &mut String> {
    let clusters = kubeconfig
        .clusters
        .iter_mut()
        .filter_map(|named| named.cluster.as_mut());
    let users = kubeconfig
        .auth_infos
        .iter_mut()
        .filter_map(|named| named.auth_info.as_mut());
    let of_users = users.flat_map(|user| {
        [
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
        ]
    });
    clusters
        .map(|cluster| &mut cluster.certificate_authority)
        .chain(of_users)
        .flatten()
}

/// As for kubectl, a relative path starts from the kubeconfig's folder.
fn resolve_paths(kubeconfig: &mut Kubeconfig, file: &Path) {
    for path in file_fields(kubeconfig).filter(|path| !path.is_empty()) {
        *path = file.with_file_name(&*path).to_string_lossy().into_owned();
    }
}
