"""The four pipes that rewrite a model, each in a folder: ort_graph, rewrite, fusion and surgery.

Ours are lists of `passes`. The two that ask ONNX Runtime cut its answer into `proposals`, which go through `vetting`.
"""
