# Ticks a relay twice an hour, so that no machine of yours has to stay on. It is off until the repository variable
# REGDIAL_STORE names a Hub repo. It needs the secrets HF_TOKEN and KAGGLE_API_TOKEN; see docs/relay.md.
name: relay

on:
  schedule:
    - cron: "13,43 * * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: relay

jobs:
  tick:
    if: vars.REGDIAL_STORE != ''
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The Kaggle client imports six without declaring it.
      - run: pip install "huggingface_hub>=1.3" "kaggle>=2.2" six filelock && pip install --no-deps .
      - run: regdial relay tick --store "hf:${STORE#hf:}" --out status.html
        env:
          STORE: ${{ vars.REGDIAL_STORE }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          KAGGLE_API_TOKEN: ${{ secrets.KAGGLE_API_TOKEN }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: status
          path: status.html
          retention-days: 3
