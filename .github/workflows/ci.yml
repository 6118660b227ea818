name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu  # the runners have no GPU, and little disk

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run
        shell: bash -el {0}

  windows-smoke:
    runs-on: windows-latest
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install torch==2.13.0 ".[train]"
      - name: Run the series from an empty folder
        working-directory: ${{ runner.temp }}
        run: |
          regdial run --profile smoke
          regdial say --model reference --emoji 3 -n 3 --seed 0
          echo "this soup is bussin ngl 💀" | regdial measure -
