name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  everything:
    name: Lint and every test, at the pinned versions
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - run: .ci/run

  systems:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.10", "3.14"]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install torch without CUDA
        if: runner.os == 'Linux'
        run: python -m pip install torch --index-url https://download.pytorch.org/whl/cpu
      - name: Install
        env:
          # Python 3.10 gets IPython 8, on which ipykernel 7.3 now and then stops answering.
          KERNEL: ${{ matrix.python == '3.10' && 'ipykernel<7' || 'ipykernel' }}
        run: >
          python -m pip install --editable ".[picture]" -r requirements/matrix.txt
          torch torchdata datasets "tokenizers<1" "$KERNEL"
      - name: Test the engine, the libraries, the entry points and the repairs
        if: runner.os == 'Linux'
        run: python -m pytest -n auto tests/trial tests/rules tests/boundaries tests/entry tests/repair tests/workers
      - name: Test what needs no fork
        if: runner.os != 'Linux'
        run: python -m pytest -m "slow or not slow" @tests/portable.txt
