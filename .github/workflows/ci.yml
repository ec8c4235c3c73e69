name: CI

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
    runs-on: ubuntu-latest
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          # The last is the default; 3.12 is for the peer environment.
          python-version: |
            3.12
            3.15
      - uses: actions/cache@v6
        with:
          path: ~/.cache/graphemb
          key: pyg-wheels-${{ hashFiles('.ci/install-pyg-extensions', 'pyproject.toml') }}
      - run: bash .ci/run
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  other-machines:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make test TORCH=torch==2.16.0
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
