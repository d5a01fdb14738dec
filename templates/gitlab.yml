# Checks a merge request's models and comments on it, and measures the default branch. The manual's lab.md lists its variables.
.muster:
  image: python:3.11
  before_script:
    - muster_dir=$(mktemp -d)
    - git init --quiet "$muster_dir"
    - git -C "$muster_dir" fetch --quiet --depth=1 -- "${MUSTER_REPOSITORY:?}" "${MUSTER_REF:?}"
    - git -C "$muster_dir" checkout --quiet FETCH_HEAD
    # -I keeps the checkout's own modules out.
    - python3 -I -m venv "$muster_dir/.venv"
    - '"$muster_dir/.venv/bin/pip" install --quiet --constraint "$muster_dir/constraints.txt" "${muster_dir}[hub]"'
  script:
    - >-
      "$muster_dir/.venv/bin/muster" ci --lab="${MUSTER_LAB:-muster.toml}" --report muster.md --report muster.xml
      ${MUSTER_FAIL_ON:+"--fail-on=$MUSTER_FAIL_ON"}
  artifacts:
    when: always
    paths: [muster.md]
    reports:
      junit: muster.xml

muster-check:
  extends: .muster
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

muster-bench:
  extends: .muster
  resource_group: muster
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    # A project's MUSTER_TOKEN would outrank one under `variables`.
    - export MUSTER_TOKEN="${MUSTER_MAIN_TOKEN:?}"
    - !reference [.muster, script]
