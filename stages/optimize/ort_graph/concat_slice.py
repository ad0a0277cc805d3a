"""A Slice that takes back one input of a Concat. Only ONNX Runtime's training build has a transformer for it."""

import onnx

from ...model import protos
from .. import wiring


def propose(model: onnx.ModelProto) -> onnx.ModelProto:
    proposal = wiring.copy(model)
    concats = {node.output[0]: node for node in model.graph.node if node.op_type == "Concat"}
    slices = [n for n in proposal.graph.node if n.op_type == "Slice" and len(n.input) > 2 and n.input[0] in concats]
    if not slices:
        return proposal
    graph = onnx.shape_inference.infer_shapes(model).graph
    dims = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*graph.input, *graph.value_info)}
    dims |= {name: list(tensor.dims) for name, tensor in protos.constants(model)}
    overridable = {value.name for value in graph.input}
    numbers = {
        name: int(onnx.numpy_helper.to_array(tensor).item())
        for name, tensor in protos.constants(model)
        if tensor.dims == [1] and tensor.data_type in (tensor.INT32, tensor.INT64) and name not in overridable
    }
    for node in slices:
        concat = concats[node.input[0]]
        given = [*node.input[1:], "", ""][:4]
        if not all(name in numbers for name in given if name) or not all(dims.get(name) for name in concat.input):
            continue
        start, end, axis, step = (numbers.get(name, default) for name, default in zip(given, (0, 0, 0, 1), strict=True))
        sizes = [dims[name][axis] for name in concat.input]
        if step != 1 or min(sizes) <= 0 or (axis - concat.attribute[0].i) % len(dims[concat.input[0]]):
            continue
        taken = range(sum(sizes))[start:end]
        for place, name in enumerate(concat.input):
            if taken == range(sum(sizes[:place]), sum(sizes[: place + 1])):
                node.op_type, node.input[:] = "Identity", [name]
    return proposal
