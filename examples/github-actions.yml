# Fails the build when a driver update makes this runner's device worse. Copy it to .github/workflows/.
name: device-gate
on: [push]
jobs:
  gate:
    runs-on: [self-hosted, board]  # With Muster and a runtime installed, and `muster agent --name ci-board` running.
    env:
      MUSTER_URL: ${{ vars.MUSTER_URL }}
      MUSTER_TOKEN: ${{ secrets.MUSTER_TOKEN }}  # muster tokens create ci --role upload --devices 'ci-*'
    steps:
      # Reports go to RUNNER_TEMP, which is emptied for each job. The workspace of a self-hosted runner is not.
      - run: muster bench kws vww -d ci-board --fail-on regression --pin --report "$RUNNER_TEMP/models.md"
      - if: ${{ !cancelled() }}
        # The commit and the job's link are taken from GitHub's variables.
        run: |
          muster probe -o "$RUNNER_TEMP/device.json"
          muster upload ci-cpu "$RUNNER_TEMP/device.json" --fail-on regression --pin --report "$RUNNER_TEMP/device.md"
      - if: ${{ !cancelled() }}
        run: find "$RUNNER_TEMP" -maxdepth 1 -name '*.md' -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
