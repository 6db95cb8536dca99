# Each target installs what it needs, or says what to install.

TARGET := x86_64-unknown-linux-musl
SCRIPTS := tests/scripts

# Whole-process tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 8
SOAK_HISTORIES ?= 1000000

.PHONY: build test demo test-kubelet soak lint linker control-plane

# The static binary, in target/$(TARGET)/release.
build:
	@$(SCRIPTS)/musl.sh
	cargo build --locked --release --target $(TARGET) --bin proxmox-ccm

test: linker control-plane
	@$(SCRIPTS)/packages.sh curl:curl
	cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS)

# With STAY=1 it stays up at the end, for kubectl.
demo: linker control-plane
	cargo build --locked --bin proxmox-ccm --example demo
	@cargo run --locked --quiet --example demo -- $(if $(STAY),--stay)

# Apart from `test`, because it needs user namespaces.
test-kubelet: linker control-plane
	@$(SCRIPTS)/control-plane.sh kubelet
	@$(SCRIPTS)/packages.sh util-linux:unshare
	cargo test --locked --test kubelet

soak: linker
	SOAK_HISTORIES=$(SOAK_HISTORIES) cargo test --locked --release --test simulation

lint: linker
	@$(SCRIPTS)/packages.sh shellcheck:shellcheck
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test kubelet -- -D warnings
	grep -rlE '^#!.*[/ ](ba)?sh\b' .ci packaging tests | xargs shellcheck --external-sources

linker:
	@$(SCRIPTS)/packages.sh build-essential:cc

control-plane:
	@$(SCRIPTS)/control-plane.sh
