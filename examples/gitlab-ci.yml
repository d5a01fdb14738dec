# Set MUSTER_URL and a masked MUSTER_TOKEN in the project's CI/CD variables.
.gate:
  tags: [board]  # A runner with Muster and a runtime installed, and `muster agent --name ci-board` running.
  before_script:
    - rm -f gate.xml  # A runner may keep its folder between jobs.
  artifacts:
    when: always
    reports:
      junit: gate.xml

models:
  extends: .gate
  script:
    - muster bench kws vww -d ci-board --fail-on regression --pin --report gate.xml

device:
  extends: .gate
  script:
    - muster probe -o device.json
    - muster upload ci-cpu device.json --fail-on regression --pin --report gate.xml
