"""The first pipe: ONNX Runtime's graph optimizer, with just the chosen transformers."""
