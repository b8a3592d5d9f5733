name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - run: make lint
      - run: make smoke
      - run: make test

  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - name: Fetch the base
        if: github.event_name == 'pull_request'
        env:
          SHA: ${{ github.event.pull_request.base.sha }}
        run: git fetch --depth 1 origin "$SHA"
      - name: Check the committed results
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: make check BASE="$BASE" MARKDOWN="$GITHUB_STEP_SUMMARY"

  smoke:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - if: runner.os == 'macOS'
        run: make smoke
      - if: runner.os == 'Windows'
        run: python -m pip install --constraint requirements.txt --editable . && python scripts/smoke.py
