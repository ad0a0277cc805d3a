config_version: 1
ep: qnn
models:
  - falls_back.onnxtxt
  - {model: falls_back.onnxtxt, ep: {chip: 8_gen3}, gate: {max_fallback: 1}}
