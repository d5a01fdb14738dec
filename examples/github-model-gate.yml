# Fails a pull request whose model is not good enough on every release device. Copy it to .github/workflows/.
name: model-gate
on:
  pull_request:
    paths: [models/**]
jobs:
  check:
    runs-on: self-hosted  # With Muster installed. It needs to reach the server, and no device.
    env:
      MUSTER_URL: ${{ vars.MUSTER_URL }}
      MUSTER_TOKEN: ${{ secrets.MUSTER_TOKEN }}  # muster tokens create pull-requests --role run
    steps:
      - uses: actions/checkout@v4
      # The runner empties RUNNER_TEMP for each job, so the summary is never an earlier job's.
      - run: >-
          muster check models/kws.tflite --selector tier=release
          --max-us 5000 --fully-accelerated
          --against kws --inputs models/kws-samples.npz --min-agreement 0.98
          --report "$RUNNER_TEMP/check.md"
      - if: always()
        run: test ! -f "$RUNNER_TEMP/check.md" || cat "$RUNNER_TEMP/check.md" >> "$GITHUB_STEP_SUMMARY"
