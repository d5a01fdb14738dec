# An int8 NPU, as its data sheet would describe it. The figures are made up.
#   muster upload micro-npu examples/npu.yaml
driverVersion: 1.10
details: {type: ACCELERATOR, product: Example micro NPU}

speed: {macsPerCycle: {int8: 256}, clockMhz: 400, utilization: 0.6, watts: 0.05}
memory: {flashBytes: 2_097_152, sramBytes: 262_144}
launchUs: 20

operations:
  CONV_2D:
    <<: &int8 {types: [int8], maxRank: 4, staticShapes: true}
    constantInputs: [1]
    facts: {kernelHeight: {max: 7}, kernelWidth: {max: 7}, stride: {max: 3}}
  DEPTHWISE_CONV_2D:
    <<: *int8
    constantInputs: [1]
    facts: {kernelSize: [3, 5], stride: {max: 2}, depthMultiplier: 1}
  AVERAGE_POOL_2D: &pool
    <<: *int8
    facts: {kernelArea: {max: 256}}
  MAX_POOL_2D: *pool
  FULLY_CONNECTED: *int8
  ADD: *int8
  RESHAPE: *int8
  SOFTMAX: *int8
