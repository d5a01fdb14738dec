name: Muster
description: Checks a pull request's models on your devices and comments on it, or measures the main branch.

inputs:
  url:
    description: The Muster server.
    required: true
  token:
    description: A Muster token with the role `run`. For pull requests, make it with `--models -`, so that it stores nothing.
    required: true
  lab:
    description: The lab's file.
    default: muster.toml
  fail-on:
    description: With `regression`, one on the main branch fails the job too.
    default: ""
  comment-token:
    description: Writes the comment, for which it needs `pull-requests` set to `write`.
    default: ${{ github.token }}
  python:
    description: A Python of 3.11 or later.
    default: python3

# Inputs reach the scripts as variables, and never as part of their text.
runs:
  using: composite
  steps:
    - name: Install Muster
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      # -I keeps the checkout's own modules out.
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/muster"
        "$RUNNER_TEMP/muster/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "${GITHUB_ACTION_PATH}[hub]"
    - name: Check or measure the models
      shell: bash
      env:
        MUSTER_URL: ${{ inputs.url }}
        MUSTER_TOKEN: ${{ inputs.token }}
        MUSTER_COMMENT_TOKEN: ${{ inputs.comment-token }}
        LAB: ${{ inputs.lab }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        "$RUNNER_TEMP/muster/bin/muster" ci --lab="$LAB" ${FAIL_ON:+"--fail-on=$FAIL_ON"}
