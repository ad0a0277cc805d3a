"""What is computed. A stage is a function from a `Workspace` and frozen records to a frozen record.

Each subject keeps its records in a `records.py` that imports neither onnx nor onnxruntime, so that a
run which finds everything in the cache never pays for those imports.
"""
