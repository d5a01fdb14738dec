# Set MUSTER_URL and a masked MUSTER_TOKEN in the project's CI/CD variables.
device-gate:
  tags: [board]  # A runner with Muster installed; the base install is enough.
  script:
    - muster probe -o device.json
    - muster upload ci-board device.json --fail-on regression --report gate.xml
  artifacts:
    when: always
    reports:
      junit: gate.xml
