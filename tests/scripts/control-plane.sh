#!/bin/sh
# Usage: control-plane.sh [TOOL...]
#
# Makes sure that the tests will find these Kubernetes tools; by default, a control plane and
# kubectl. They look in $KUBEBUILDER_ASSETS, on the PATH and in the cache. What is missing goes
# into the cache: from conda-forge if a conda client is here, else from the projects' own releases.
# KUBERNETES_RELEASES and ETCD_RELEASES name mirrors of those.
set -eu

kubernetes=1.34.3
etcd=3.6.5
: "${KUBERNETES_RELEASES:=https://dl.k8s.io/release}"
: "${ETCD_RELEASES:=https://github.com/etcd-io/etcd/releases/download}"
cache=${XDG_CACHE_HOME:-$HOME/.cache}/proxmox-ccm/kubernetes-$kubernetes

fail() {
    echo "$1" >&2
    echo "To use binaries of your own, set KUBEBUILDER_ASSETS to their folder." >&2
    exit 1
}

is_present() {
    [ -f "${KUBEBUILDER_ASSETS:-$cache/bin}/$1" ] || command -v "$1" >/dev/null || [ -f "$cache/bin/$1" ]
}

# Leaves every tool in $work/bin.
from_conda() {
    for client in micromamba mamba conda; do
        command -v "$client" >/dev/null || continue
        echo "Installing Kubernetes $kubernetes and etcd with $client" >&2
        if "$client" create --quiet --yes --prefix "$work/conda" --override-channels --channel conda-forge \
            "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" etcd >&2; then
            mv "$work/conda/bin" "$work/bin"
            return
        fi
    done
    return 1
}

fetch() {
    curl --fail --silent --show-error --location --connect-timeout 30 --output "$2" "$1" ||
        fail "Cannot download $1"
}

# Usage: fetch_checked URL FILE SHA256
fetch_checked() {
    echo "Downloading $1" >&2
    fetch "$1" "$2"
    actual=$(sha256sum <"$2")
    [ "${actual%% *}" = "$3" ] || fail "$1 does not match its published checksum; nothing was installed."
}

# Leaves the named tools in $work/bin.
from_releases() {
    case $(uname -sm) in
    "Linux x86_64") arch=amd64 ;;
    "Linux aarch64") arch=arm64 ;;
    *) fail "Kubernetes publishes no control plane for $(uname -sm)." ;;
    esac
    "$(dirname "$0")/packages.sh" curl:curl
    mkdir "$work/bin"
    for tool; do
        if [ "$tool" = etcd ]; then
            name=etcd-v$etcd-linux-$arch
            fetch "$ETCD_RELEASES/v$etcd/SHA256SUMS" "$work/sums"
            sum=$(sed -n "s/ .*$name.tar.gz\$//p" "$work/sums")
            fetch_checked "$ETCD_RELEASES/v$etcd/$name.tar.gz" "$work/etcd.tar.gz" "$sum"
            tar -xzOf "$work/etcd.tar.gz" "$name/etcd" >"$work/bin/etcd"
        else
            url=$KUBERNETES_RELEASES/v$kubernetes/bin/linux/$arch/$tool
            fetch "$url.sha256" "$work/sums"
            fetch_checked "$url" "$work/bin/$tool" "$(sed 's/ .*//' "$work/sums")"
        fi
        chmod +x "$work/bin/$tool"
    done
}

[ $# -gt 0 ] || set -- etcd kube-apiserver kube-controller-manager kube-scheduler kubectl
for tool; do
    shift
    is_present "$tool" || set -- "$@" "$tool"
done
[ $# -gt 0 ] || exit 0

# Nothing enters the cache until all of it is complete.
mkdir -p "$cache/bin"
work=$(mktemp -d "$cache/partial.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 130' HUP INT TERM
from_conda || from_releases "$@"
for tool; do
    mv "$work/bin/$tool" "$cache/bin/$tool"
done
