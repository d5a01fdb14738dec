# Fails the build when a driver update makes this runner's device worse. Copy it to .github/workflows/.
name: device-gate
on: [push]
jobs:
  gate:
    runs-on: [self-hosted, board]  # With Muster installed; the base install is enough.
    env:
      MUSTER_URL: ${{ vars.MUSTER_URL }}
      MUSTER_TOKEN: ${{ secrets.MUSTER_TOKEN }}  # muster tokens create ci --role upload --devices 'ci-*'
    steps:
      - run: muster probe -o device.json
      # The commit and the job's link are taken from GitHub's variables.
      - run: muster upload ci-board device.json --fail-on regression --report gate.md
      - if: always()
        run: test ! -f gate.md || cat gate.md >> "$GITHUB_STEP_SUMMARY"
