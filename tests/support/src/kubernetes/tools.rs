//! Where the Kubernetes binaries are. `tests/scripts/control-plane.sh` looks in the same places.

use std::env::{split_paths, var_os};
use std::path::PathBuf;

const CACHE: &str = "proxmox-ccm/kubernetes-1.34.3/bin";

/// The path of `etcd`, or of a program of Kubernetes such as `kube-apiserver`.
pub fn tool(name: &str) -> PathBuf {
    let folder = |variable| {
        var_os(variable)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let path = var_os("PATH").unwrap_or_default();
    folder("KUBEBUILDER_ASSETS")
        .into_iter()
        .chain(split_paths(&path))
        .chain(cache.map(|cache| cache.join(CACHE)))
        .map(|folder| folder.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is missing: run tests/scripts/control-plane.sh"))
}
