"""ONNX Runtime and vendor compilers, kept in child processes because they crash, hang and print.

A stage calls `client`, which has `children` start `serve`. That runs `sessions`, `placements`, `inference` or
`fusions`. The first two need only onnxruntime and NumPy, so that a provider's own environment can run them.
"""
