//! Finding and reading the kubeconfig. No error quotes it: kube's own do, token and all.

mod tidy;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use kube::config::{Kubeconfig, KubeconfigError, LoadDataError};

use super::api::Api;
use crate::config::text;
use crate::instance::Instance;
use crate::model::Problem;
use crate::service::DEFAULT_KUBECONFIG;

const POD_CA: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";
/// No kubeconfig is as short, and few paths are as long.
const LONGEST_NAME: usize = 255;

#[derive(Clone, Debug)]
pub struct Source {
    /// Several come from `$KUBECONFIG`, and are merged. None means a Pod's service account.
    paths: Vec<PathBuf>,
    /// The command that writes a kubeconfig for this instance.
    setup: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Problem::from(self.clone()))]
pub enum Error {
    /// Absent or empty. Each has the kubeconfig's name.
    Missing(String, Problem),
    Broken(String, Problem),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Missing(_, problem) => problem,
            Error::Broken(name, problem) => problem.within(format!("the kubeconfig {name}")),
        }
    }
}

impl Source {
    /// The flag, else `$KUBECONFIG`, else the default file, else a Pod's service account.
    pub fn find(flag: Option<&Path>, instance: &Instance) -> Self {
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<_> = std::env::split_paths(&variable)
            .filter(|path| !path.as_os_str().is_empty())
            .collect();
        let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let paths = match flag {
            Some(path) => vec![path.into()],
            None if !listed.is_empty() => listed,
            None if in_pod && !Path::new(DEFAULT_KUBECONFIG).exists() => Vec::new(),
            None => vec![DEFAULT_KUBECONFIG.into()],
        };
        let setup = instance.grant();
        Self { paths, setup }
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// For messages. A kubeconfig that was pasted in place of its path is not repeated.
    pub fn name(&self) -> String {
        let names = Vec::from_iter(self.paths.iter().map(|path| path.to_string_lossy())).join(":");
        if self.paths.is_empty() {
            "of the Pod's service account".into()
        } else if !self.exists() && (names.len() > LONGEST_NAME || names.contains(['\n', '{'])) {
            "(not shown, as it looks like a file's content and not its path)".into()
        } else {
            names
        }
    }

    fn exists(&self) -> bool {
        self.paths.iter().any(|path| path.exists())
    }

    /// The remedy for a kubeconfig that cannot be mended.
    pub fn replace_it(&self) -> String {
        format!("replace it with `{} --force`", self.setup)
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
        merged.ok_or_else(|| {
            let (name, setup) = (self.name(), &self.setup);
            let state = match self.exists() {
                true => "is empty",
                false => "does not exist yet",
            };
            let problem = Problem::new(
                format!("the kubeconfig {name} {state}"),
                format!("write it with `{setup}`, or name another with --kubeconfig"),
            );
            Error::Missing(name, problem)
        })
    }

    /// The files that it names, such as a key or a token.
    pub fn named_files(&self) -> Vec<PathBuf> {
        if self.paths.is_empty() {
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
        if self.paths.is_empty() {
            let config = kube::Config::incluster();
            let fix = "give the Pod automountServiceAccountToken: true, or name a --kubeconfig";
            return config.map_err(|error| self.broken(Problem::new(error, fix)));
        }
        let mut kubeconfig = self.read()?;
        tidy::current_context(&mut kubeconfig).map_err(|problem| self.broken(problem))?;
        kube::Config::try_from(kubeconfig).map_err(|error| self.explain(&error))
    }

    /// A client for the current context. It makes no request, but runs an exec plugin.
    pub async fn connect(&self) -> Result<Api, Error> {
        self.connect_with(self.load().await?).await
    }

    /// Like `connect`, for settings that are already loaded.
    pub async fn connect_with(&self, config: kube::Config) -> Result<Api, Error> {
        Api::new(config, &self.setup)
            .await
            .map_err(|problem| self.broken(problem))
    }

    fn explain(&self, error: &KubeconfigError) -> Error {
        let replace = self.replace_it();
        self.broken(match error {
            KubeconfigError::Parse(error) => {
                let line = error
                    .location()
                    .map(|at| format!(" near line {}", at.line()));
                Problem::new(
                    format!("it is not a valid kubeconfig{}", line.unwrap_or_default()),
                    format!(
                        "look there for a tab, a no-break space or a Markdown fence that came with \
                         pasting, and save the file as UTF-8. Or {replace}"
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
                Problem::new("its certificate-authority is not PEM", replace)
            }
            // The rest name a field, and do not quote it.
            other => Problem::new(other, format!("mend it, or {replace}")),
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
