"""What will fall back, and why. No stage here but `compile` is given any weight.

resolve     the graph and shapes that ONNX Runtime arrives at when it loads the model
patterns    the known subgraphs in the user's graph, whatever the provider
check       a verdict on each resolved node, the partitions, and the causes of fallback
ranges      from samples/, for `half_precision` to add what overflows
inform      the remarks of the `validators`
aggregate   all of that in terms of the user's nodes

Where layers repeat, the graphs lack most of them: see `model.layers`, and `twins` for when that is sound.
"""
