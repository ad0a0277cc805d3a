"""The store: blobs by content, and an index from task keys to results. It knows nothing of ONNX."""
