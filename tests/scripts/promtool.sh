#!/bin/sh
# Puts Debian's promtool in target/tools, unless one is on the PATH.
# The package is only unpacked: installing it would start a Prometheus server.
set -eu

tools=$(cd "$(dirname "$0")/../.." && pwd)/target/tools
if command -v promtool >/dev/null || [ -x "$tools/promtool" ]; then
    exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Up to Debian 12 it is part of the package prometheus.
download() {
    apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus 2>/dev/null
}

echo "Unpacking promtool" >&2
download || { apt-get -qq update && download; } || {
    echo "Cannot download promtool. Run 'sudo apt-get update', or put a promtool on the PATH." >&2
    exit 1
}
dpkg-deb --extract ./*.deb .
install -D usr/bin/promtool "$tools/promtool"
