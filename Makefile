# Each target installs what it needs, or says what to install.

# amd64 or arm64, for `build`, `deb` and `install`.
ARCH := amd64
CPU_amd64 := x86_64
CPU_arm64 := aarch64
TARGET := $(or $(CPU_$(ARCH)),$(error ARCH must be amd64 or arm64))-unknown-linux-musl
BINARY := target/$(TARGET)/release/proxmox-ccm
VERSION = $(shell packaging/version)
SCRIPTS := tests/scripts
PREFIX ?= /usr/local
CARGO_HOME ?= $(HOME)/.cargo

# Whole-process tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 8
SOAK_HISTORIES ?= 1000000

.PHONY: build deb dist dist-files install test-package test demo test-kubelet soak bench lint linker control-plane

# ring's C code needs only headers, so glibc's compiler will do, as long as it adds no calls of its own.
export CC_aarch64_unknown_linux_musl := aarch64-linux-gnu-gcc
export CFLAGS_aarch64_unknown_linux_musl := -U_FORTIFY_SOURCE
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER := aarch64-linux-gnu-gcc

# The static binary. The remapping keeps the builder's home out of it, for reproducible builds.
# Packed relocations are 350 KiB that need not be resident, and sorted sections keep unused code together.
build:
	@$(SCRIPTS)/musl.sh $(TARGET)
	cargo rustc --locked --release --target $(TARGET) --bin proxmox-ccm \
		--config 'build.rustflags=["--remap-path-prefix=$(CARGO_HOME)=/cargo"]' \
		-- -C link-arg=-Wl,-z,pack-relative-relocs,--sort-section=name

deb: build
	@$(SCRIPTS)/packages.sh dpkg:dpkg-deb jq:jq
	rm -f target/debian/proxmox-ccm_*_$(ARCH).deb
	ARCH=$(ARCH) TARGET=$(TARGET) packaging/build-deb $(BINARY) target/debian

# A release's files, in target/dist. With TAG=v1.2.3, it refuses to build any other version.
dist:
	@test -z '$(TAG)' || test '$(subst -,~,$(TAG))' = 'v$(firstword $(subst +, ,$(VERSION)))' || \
		{ echo 'The tag is $(TAG), but this is version $(VERSION). Mend Cargo.toml or the tag.' >&2; exit 1; }
	rm -rf target/dist
	$(MAKE) dist-files ARCH=amd64
	$(MAKE) dist-files ARCH=arm64
	cd target/dist && sha256sum proxmox-ccm_* >SHA256SUMS

dist-files: deb
	install -D $(BINARY) target/dist/proxmox-ccm_$(VERSION)_$(ARCH)
	mv target/debian/proxmox-ccm_$(VERSION)_$(ARCH).deb target/dist

# Under sudo there is often no cargo; then it installs what `make build` has left.
install: $(if $(shell command -v cargo),build)
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install $(BINARY)

test: linker control-plane
	@$(SCRIPTS)/packages.sh ansible-core:ansible-playbook curl:curl openssl:openssl zsh:zsh
	@$(SCRIPTS)/promtool.sh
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

# Installs the .deb under systemd in QEMU. SUITE is bullseye, bookworm (the default) or trixie.
test-package: deb control-plane
	@$(SCRIPTS)/packages.sh lintian:lintian debootstrap debian-archive-keyring e2fsprogs \
		openssh-client:ssh qemu-system-x86:qemu-system-x86_64
	cargo test --locked --test package -- --nocapture

soak: linker
	SOAK_HISTORIES=$(SOAK_HISTORIES) cargo test --locked --profile fast --test simulation -- --nocapture no_history

# CONTROLLER=path measures another controller that takes the same flags. ONLY="joins churn" picks parts,
# NODES="10 100" sizes, and FLAGS="--kube-api-qps=500" goes to the controller.
bench: $(if $(CONTROLLER),,build) linker control-plane
	cargo run --locked --profile fast --example bench -- $(or $(CONTROLLER),target/$(TARGET)/release/proxmox-ccm) $(ONLY) \
		$(FLAGS:%=--flag %) $(NODES:%=--nodes %)

lint: linker
	@$(SCRIPTS)/packages.sh shellcheck:shellcheck
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test kubelet --test package -- -D warnings
	grep -rlE '^#!.*[/ ](ba)?sh\b' .ci packaging tests | xargs shellcheck --external-sources packaging/completion.bash

linker:
	@$(SCRIPTS)/packages.sh build-essential:cc

control-plane:
	@$(SCRIPTS)/control-plane.sh
