"""The four pipes that rewrite a model: ort_graph, rewrite, fusion and surgery."""
