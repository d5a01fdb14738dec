# Gates pull requests, and measures the main branch. Copy it to .github/workflows/, and say where your Muster is.
name: models
on:
  pull_request:
  push:
    branches: [main]
concurrency: muster-${{ github.ref }}
jobs:
  check:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted  # It needs to reach the server, and no device.
    permissions: {contents: read, pull-requests: write}
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/muster@REF
        with:
          url: ${{ vars.MUSTER_URL }}
          token: ${{ secrets.MUSTER_TOKEN }}  # muster tokens create pull-requests --role run --models -
  bench:
    if: github.event_name == 'push'
    runs-on: self-hosted
    permissions: {contents: read}
    environment: muster  # Limit it to the main branch, so that no pull request can read its secret.
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/muster@REF
        with:
          url: ${{ vars.MUSTER_URL }}
          token: ${{ secrets.MUSTER_MAIN_TOKEN }}  # muster tokens create main --role run
