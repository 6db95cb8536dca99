//! Finding and reading the kubeconfig. No error quotes it: kube's own do, token and all.

mod tidy;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError, LoadDataError};

use super::api::Api;
use crate::config::text;
use crate::model::Problem;
use crate::service::DEFAULT_KUBECONFIG;

const WRITE: &str = "write it with `proxmox-ccm setup kubernetes --admin-kubeconfig FILE --apply`";
pub const REPLACE: &str =
    "replace it with `proxmox-ccm setup kubernetes --admin-kubeconfig FILE --apply --force`";
const POD_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Several come from `$KUBECONFIG`, and are merged.
    Files(Vec<PathBuf>),
    Pod,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Problem::from(self.clone()))]
pub enum Error {
    /// With its name, and words that say whether it is absent or empty.
    Missing(String, &'static str),
    /// With its name.
    Broken(String, Problem),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Missing(name, state) => Self::new(
                format!("the kubeconfig {name} {state}"),
                format!("{WRITE}, or name another with --kubeconfig"),
            ),
            Error::Broken(name, problem) => problem.within(format!("the kubeconfig {name}")),
        }
    }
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

    fn broken(&self, problem: Problem) -> Error {
        Error::Broken(self.name(), problem)
    }

    /// The files, merged, with the paths in them made absolute.
    pub fn read(&self) -> Result<Kubeconfig, Error> {
        let mut merged: Option<Kubeconfig> = None;
        for path in self.paths() {
            // kube would wait on a pipe, and read a file of any size.
            match text::read(path) {
                Ok(text) if !text.trim().is_empty() => {}
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(self.broken(text::explain(&error).within("cannot be read")));
                }
                _ => continue,
            }
            let mut next = Kubeconfig::read_from(path).map_err(|error| self.explain(&error))?;
            // kube has made an empty path into that of the kubeconfig's folder.
            for field in file_fields(&mut next) {
                field.take_if(|path| path.is_empty() || path.ends_with('/'));
            }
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
        merged.ok_or_else(|| Error::Missing(self.name(), state))
    }

    /// The files that it names, such as a key or a token.
    pub fn named_files(&self) -> Vec<PathBuf> {
        if *self == Self::Pod {
            return vec![POD_CA.into()];
        }
        let mut kubeconfig = self.read().unwrap_or_default();
        let paths = file_fields(&mut kubeconfig).flatten();
        paths.map(|path| path.as_str().into()).collect()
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
        if *self == Self::Pod {
            let config = kube::Config::incluster();
            let fix = "give the Pod automountServiceAccountToken: true, or name a --kubeconfig";
            return config.map_err(|error| self.broken(Problem::new(error, fix)));
        }
        let mut kubeconfig = self.read()?;
        tidy::current_context(&mut kubeconfig).map_err(|problem| self.broken(problem))?;
        let mut config =
            kube::Config::try_from(kubeconfig).map_err(|error| self.explain(&error))?;
        // kube would send the file's final newline as part of the token.
        if let Some(path) = config.auth_info.token_file.take() {
            config.auth_info.token = Some(self.read_token(&path)?.into());
        }
        Ok(config)
    }

    fn read_token(&self, path: &str) -> Result<String, Error> {
        let problem = match text::read(Path::new(path)) {
            Ok(token) if !token.trim().is_empty() => return Ok(token.trim().into()),
            Err(error) if error.kind() != ErrorKind::NotFound => text::explain(&error),
            _ => Problem::new("it is missing or empty", "put the token there"),
        };
        Err(self.broken(problem.within(format!("tokenFile {path}"))))
    }

    /// A client for the current context. It makes no request, but runs an exec plugin.
    pub async fn connect(&self) -> Result<Api, Error> {
        self.connect_with(self.load().await?).await
    }

    /// Like `connect`, for settings that are already loaded.
    pub async fn connect_with(&self, config: kube::Config) -> Result<Api, Error> {
        Api::new(config)
            .await
            .map_err(|problem| self.broken(problem))
    }

    fn explain(&self, error: &KubeconfigError) -> Error {
        self.broken(match error {
            KubeconfigError::Parse(error) => {
                let line = error
                    .location()
                    .map(|at| format!(" near line {}", at.line()));
                Problem::new(
                    format!("it is not a valid kubeconfig{}", line.unwrap_or_default()),
                    format!(
                        "look there for a tab, a no-break space or a Markdown fence that came with \
                         pasting, and save the file as UTF-8. Or {REPLACE}"
                    ),
                )
            }
            KubeconfigError::LoadCertificateAuthority(LoadDataError::DecodeBase64(_)) => {
                Problem::new(
                    "its certificate-authority-data is not base64",
                    "copy it again, whole",
                )
            }
            KubeconfigError::ParseCertificates(_) => {
                Problem::new("its certificate-authority is not PEM", REPLACE)
            }
            // The rest name a field or a file, and quote neither.
            other => Problem::new(other, format!("mend it, or {REPLACE}")),
        })
    }
}

fn file_fields(kubeconfig: &mut Kubeconfig) -> impl Iterator<Item = &mut Option<String>> {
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
}
