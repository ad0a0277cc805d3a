"""onnxfit."""
