name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --component clippy,rustfmt
      - run: .ci/run

  packages:
    strategy:
      matrix:
        # The oldest runners, since a binary needs a C library as new as the one that it was built with.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable
      - run: cargo build --locked --release
      - run: .github/workflows/try-serve target/release/fleetmind
      - run: packaging/pack target/release/fleetmind target/packages
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ runner.arch }}
          path: target/packages

  snap:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - id: build
        uses: canonical/action-build@v1
      - run: unsquashfs -dest "$RUNNER_TEMP/snap" "$SNAP_FILE"
        env:
          SNAP_FILE: ${{ steps.build.outputs.snap }}
      - run: .github/workflows/try-serve "$RUNNER_TEMP/snap/bin/fleetmind"
      - uses: actions/upload-artifact@v4
        with:
          name: snap-${{ runner.arch }}
          path: ${{ steps.build.outputs.snap }}
