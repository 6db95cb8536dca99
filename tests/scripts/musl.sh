#!/bin/sh
# Usage: musl.sh [TARGET]
#
# Installs what the static build needs: Rust's musl target, and a C compiler for ring.
set -eu

target=${1:-x86_64-unknown-linux-musl}
packages=$(dirname "$0")/packages.sh

case $target in
x86_64-*) "$packages" build-essential:cc musl-tools:musl-gcc ;;
"$(uname -m)"-*) "$packages" build-essential:cc ;;
*) "$packages" build-essential:cc gcc-aarch64-linux-gnu:aarch64-linux-gnu-gcc libc6-dev-arm64-cross ;;
esac

if [ -d "$(rustc --print target-libdir --target "$target")" ]; then
    exit 0
elif command -v rustup >/dev/null; then
    rustup target add "$target"
else
    echo "Rust lacks the target $target. Install rustup, then run: rustup target add $target" >&2
    exit 1
fi
