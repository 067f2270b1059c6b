name: Newest releases

on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # The seed changes, so that each run mixes other jobs.
      - run: scripts/check-release newest --seed "$GITHUB_RUN_NUMBER"
