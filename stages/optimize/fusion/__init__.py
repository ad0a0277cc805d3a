"""The third pipe: ONNX Runtime's Python transformer optimizer."""
