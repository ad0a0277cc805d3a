"""Loading, pinning and saving models, and the one toolkit for reading and editing their graphs.

A model is a small graph plus references to its weights. Stages see it as `onnx_ir`:

graphs      open a stored model, and store an edited one
reading     questions about nodes and values; `constants` and `qdq` have more
inference   types, shapes and small values, one node at a time
draft       new nodes, written as expressions
editor      puts them in the place of old ones
layers      the layers that repeat, and a graph with most of those left out

Protos appear only where a file is read or written, or ONNX Runtime is talked to.
"""
