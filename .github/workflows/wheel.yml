# Builds the files to publish, and keeps them as an artifact. It uploads them nowhere else.
# Linted with actionlint, but never yet run on a hosted runner.
name: wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - name: Build the wheel and the source archive
        run: |
          ./dev wheel
          pipx run build --sdist
          pipx run twine check --strict dist/*
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/attnjit-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Test that wheel
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 # to hide the checkout
          ATTNJIT_TEST_WHEEL=$(echo dist/*.whl) ./dev exec pytest --noconftest tests/python/test_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  oldest-glibc:
    needs: build
    runs-on: ubuntu-24.04
    container: almalinux:8
    timeout-minutes: 15
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Install and start it on glibc 2.28
        run: |
          dnf install --assumeyes python3.12-pip
          python3.12 -m pip install ./*.whl
          attnjit --version
          python3.12 -c 'import attnjit; attnjit.configure()'
