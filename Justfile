# `scripts/test RECIPE` runs a recipe on a machine that has neither just nor the tools that the recipe needs.

set shell := ["bash", "-euo", "pipefail", "-c"]

export PATH := justfile_directory() / "target/tools/bin:" + justfile_directory() / "target/tools/lint/bin:" + env("PATH")

target := env("CARGO_TARGET_DIR", "target")

# The integration tests make namespaces, mounts and loop devices. Only they run as root, not the build.
as_root := if `id -u` == "0" { "" } else { """--config 'target."cfg(unix)".runner = "sudo"'""" }

# List the recipes
help:
    @just --list

# Build, print a client's configuration, and serve
run *arguments:
    scripts/run {{ arguments }}

# Start three nodes on this machine, and print what to try
demo:
    cargo build --locked
    scripts/demo {{ target }}/debug/fleetmind

# Every test
test: test-unit test-integration test-rules test-clients test-console test-remote

# Unit and property tests
test-unit:
    cargo test --locked --workspace --lib

# The real binary, on fixture trees and on this machine
test-integration *filter:
    cargo build --locked --example probe
    cargo test --locked --test integration {{ as_root }} -- {{ filter }}

# The checks against Galera, and against MySQL itself, which takes micromamba to install
test-mysql:
    [ target/tools/mysql -nt integration/labs/mysql ] || integration/labs/mysql target/tools/mysql
    cargo test --locked --test integration {{ as_root }} -- checks::mysql checks::database_sessions --ignored

# The Prometheus rules and the other files in packaging/alerts, with promtool and amtool
test-rules:
    integration/alerts/check

# Real faults that page, or must not, through Prometheus and Alertmanager; the links are mesh and nats
test-alerts *links:
    cargo build --locked
    integration/alerts/run {{ target }}/debug/fleetmind {{ links }}

# The checks against Valkey and PostgreSQL 18, which take micromamba to install
test-newer-servers:
    [ target/tools/newer-servers -nt integration/labs/newer-servers ] || integration/labs/newer-servers target/tools/newer-servers
    cargo test --locked --test integration {{ as_root }} -- checks::newer_servers --ignored

# list_containers against real Docker, Podman and containerd, in namespaces of their own
test-runtimes:
    [ target/tools/runtimes -nt integration/labs/runtimes ] || integration/labs/runtimes unpack target/tools/runtimes
    cargo test --locked --test integration {{ as_root }} -- runtimes:: --ignored

# Canaries in the default config files of real services, and what redaction hides in those files untouched
test-canaries:
    [ target/tools/configs -nt integration/labs/configs ] || integration/labs/configs target/tools/configs
    cargo test --locked --test integration {{ as_root }} -- canaries:: --ignored --show-output

# Stage every incident but the two of `just lab`, and print the calls and bytes that each took
incidents:
    cargo test --locked --test integration {{ as_root }} -- incidents:: --include-ignored --show-output | grep -E '^(\||test |thread )'

# The official MCP SDKs, conformance suite and Inspector
test-clients:
    cargo build --locked
    integration/clients/run {{ target }}/debug/fleetmind

# The console in Chromium, against real nodes and stand-ins for the providers
test-console *filter:
    cargo build --locked
    integration/console/run {{ target }}/debug/fleetmind {{ filter }}

# Each way to reach a node on another machine, under a packet capture
test-remote:
    cargo build --locked
    integration/console/remote/run {{ target }}/debug/fleetmind

# Try each package in a virtual machine; the parts are incidents, tarball, deb, helper and snap
lab *parts:
    source scripts/packages.sh && install_packages debian-archive-keyring openssh-client squashfs-tools
    cargo build --locked --release
    cargo build --locked --example probe
    source scripts/packages.sh && as_root env LAB_KVM="${LAB_KVM:-}" LAB_MIRROR="${LAB_MIRROR:-}" \
      target/tools/lint/bin/python -B integration/vm/main.py {{ target }}/release/fleetmind {{ target }}/debug/examples/probe {{ parts }}

# Watch a healthy, busy host with real services for this many minutes, in a virtual machine; nothing may be raised
quiet-hour minutes="60":
    source scripts/packages.sh && install_packages debian-archive-keyring openssh-client squashfs-tools
    cargo build --locked --release
    source scripts/packages.sh && as_root env LAB_KVM="${LAB_KVM:-}" LAB_MIRROR="${LAB_MIRROR:-}" \
      target/tools/lint/bin/python -B integration/vm/quiet_hour.py {{ target }}/release/fleetmind {{ minutes }}

# Build the deb and the tarball, in target/packages
packages:
    cargo build --locked --release
    packaging/pack {{ target }}/release/fleetmind {{ target }}/packages

# Build the snap
snap:
    snapcraft pack

# Format the Rust source; `cargo fmt` does not find the modules that the registries declare
format:
    git ls-files --cached --others --exclude-standard '*.rs' | xargs rustfmt --edition 2024

# Formatters, linters and type checkers, changing nothing
lint:
    git ls-files '*.rs' | xargs rustfmt --edition 2024 --check
    cargo clippy --locked --workspace --all-targets -- --deny warnings
    git grep -lE '^(#!/usr/bin/env bash|#!/bin/sh|# shellcheck shell=)' -- ':!src' | xargs shellcheck --external-sources
    ruff format --check integration
    ruff check integration
    mypy --strict integration/bench
    MYPYPATH=integration/bench mypy --strict integration/stress
    MYPYPATH=integration/bench mypy --strict integration/alerts
    mypy --strict integration/vm
    scripts/actionlint
    integration/clients/lint
    integration/console/lint

# Write the references in docs/ again from the registries
docs:
    cargo run --locked --quiet -- tools --output markdown >docs/tools.md
    cargo run --locked --quiet -- skill print sources >docs/sources.md
    cargo run --locked --quiet -- skill print modules >docs/check-modules.md
    cargo run --locked --quiet -- skill print config-schema >docs/config.md

# Write the lists of the tools, fields, flags and keys that are not yet released
contract:
    RECORD_CONTRACT=1 cargo test --locked --lib --test integration -- contract::interfaces test_contract

# Measure the release build beside its peers
bench *sections:
    cargo build --locked --release
    cargo build --locked --release --package fleetmind-actors --example responders
    integration/bench/run {{ target }}/release/fleetmind {{ sections }}

# Stress the release build; the runs are bad-clients, sick-host, scale and soak
stress *runs:
    cargo build --locked --release
    integration/stress/run {{ target }}/release/fleetmind {{ runs }}

# Fuzz each parser, or those named, for this many seconds
fuzz seconds="120" *targets:
    integration/.fuzz/run {{ seconds }} {{ targets }}
