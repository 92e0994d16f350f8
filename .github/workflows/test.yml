# Linted with actionlint, but never yet run on a hosted runner.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    # The steps on newer ROCm and on system packages need Debian, and root.
    container:
      image: debian:12
      # Tests hide the checkout in a mount namespace, and skip that where they may not.
      options: --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined --cap-add SYS_ADMIN
    timeout-minutes: 90
    steps:
      - run: |
          apt-get update
          apt-get install --yes --no-install-recommends binutils bzip2 ca-certificates git libcurl4 procps
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - run: .ci/run
