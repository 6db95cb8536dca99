#!/bin/sh
# Installs what the static build needs: Rust's musl target, and a C compiler for ring.
set -eu

target=x86_64-unknown-linux-musl

"$(dirname "$0")/packages.sh" build-essential:cc musl-tools:musl-gcc

if [ -d "$(rustc --print target-libdir --target "$target")" ]; then
    exit 0
elif command -v rustup >/dev/null; then
    rustup target add "$target"
else
    echo "Rust lacks the target $target. Install rustup, then run: rustup target add $target" >&2
    exit 1
fi
