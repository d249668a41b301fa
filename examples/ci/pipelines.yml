# A GitHub Actions workflow for a repository that is a Lastgood home. Copy it to .github/workflows/.
# It validates every pipeline, and puts what `try` makes of the pull request in the run's summary.
#
# requirements.txt installs Lastgood and what your own code needs. The sources must be readable from the runner: give
# it read-only credentials, or name a sample. A file that has `environments` must list `ci` among them, as in
# `ci: {source: {path: samples/sales.csv}, outputs: []}`.
name: pipelines

on:
  pull_request:
    paths: ["pipelines/**", requirements.txt]

permissions:
  contents: read

env:
  LASTGOOD_ENV: ci
  MLFLOW_DISABLE_TELEMETRY: "true"

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: pip install -r requirements.txt
      - name: Validate
        run: lastgood validate --all
      - name: Try the change
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" "$BASE"
          lastgood try --all --base "$RUNNER_TEMP/base" | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
