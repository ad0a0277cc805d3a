# A team's models, each with its own keys. Paths are relative to the folder that the command runs in.
#
#     onnxfit analyze -c examples/zoo.yaml --baseline examples/baseline.json
defaults:
  - ep: qnn
  - _self_

folder: examples
models:
  - model: ${folder}/transformer.onnx
  - model: ${folder}/detector.onnxtxt
    shapes: {batch: 1}
    values: {sr: 16000}
