"""ONNX Runtime and vendor compilers, kept in child processes because they crash, hang and print."""
