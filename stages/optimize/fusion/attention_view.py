"""Self-attention as ONNX Runtime's matcher likes to see it.

It knows a few exports node by node, and constant folding alone is enough to hide one from it. So it is shown
Softmax(Q·K / scale) with no mask, and the mask is then given to the fused node as an additive bias.
"""

from collections.abc import Sequence

import onnx

from ...model import protos
from .. import wiring


def simplify(view: onnx.ModelProto) -> dict[str, str]:
    """Returns the bias of each attention, if it has one, by the name of the tensor that a fusion gives."""
    nodes, taken = list(view.graph.node), wiring.names(view)
    source = {name: node for node in nodes for name in node.output}
    reader = {node.input[0]: node for node in nodes if node.input and node.op_type in ("Transpose", "Reshape")}
    constants = dict(protos.constants(view))

    def made_by(name: str, *op_types: str) -> onnx.NodeProto | None:
        return source[name] if name in source and source[name].op_type in op_types else None

    def unscaled(name: str) -> str:
        node = made_by(name, "Mul", "Div")
        return node.input[node.input[0] in constants] if node else name

    def count_heads(queries: str) -> None:
        """Exporters write -1 for the number of heads, which the matcher does not work out."""
        turn = made_by(queries, "Transpose")
        split = made_by(turn.input[0], "Reshape") if turn else None
        if not split or not (add := made_by(split.input[0], "Add")):
            return
        concat = made_by(split.input[1], "Concat")
        shape = constants.get(concat.input[-1] if concat else split.input[1])
        if shape and (bias := constants.get(add.input[0]) or constants.get(add.input[1])) and bias.dims:
            size = max(int(onnx.numpy_helper.to_array(shape).flat[-1]), 1)
            split.input[1] = name = wiring.fresh(f"{split.name}/heads", taken)
            sizes = [0, 0, bias.dims[-1] // size, size]
            view.graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.INT64, [4], sizes))

    found = {}
    for mix in (node for node in list(nodes) if node.op_type == "MatMul"):
        guard = made_by(mix.input[0], "Where")
        if not (softmax := made_by(guard.input[2] if guard else mix.input[0], "Softmax")):
            continue
        scores, bias = softmax.input[0], ""
        if add := made_by(scores, "Add"):
            scores, bias = add.input if made_by(unscaled(add.input[0]), "MatMul") else reversed(add.input)
        turn = reader.get(mix.output[0])
        turn = reader.get(turn.output[0]) if turn and turn.op_type == "Reshape" else turn  # One to the same shape.
        merge = reader.get(turn.output[0]) if turn else None
        if not (product := made_by(unscaled(scores), "MatMul")) or not turn or not merge:
            continue
        turn.input[0] = mix.output[0]
        product.input[:] = [unscaled(name) for name in product.input]
        count_heads(product.input[0])
        scaled = wiring.fresh(f"{softmax.name}/scaled", taken)
        nodes.append(onnx.helper.make_node("Div", [product.output[0]] * 2, [scaled], name=scaled))
        softmax.input[0], mix.input[0] = scaled, softmax.output[0]
        found[merge.output[0]] = bias
    wiring.set_nodes(view.graph, nodes)
    return found


def restore(proposal: onnx.ModelProto, fused: Sequence[onnx.NodeProto], biases: dict[str, str]) -> None:
    """Give each Attention node its bias, whose last two dimensions must both be the sequence's length."""
    make, graph = onnx.helper.make_node, proposal.graph
    for node in fused:
        if not (bias := biases.get(node.output[0])):
            continue
        dims, places, square, ones, shape, full = (f"{node.output[0]}/bias{number}" for number in range(6))
        graph.initializer.append(onnx.helper.make_tensor(places, onnx.TensorProto.INT64, [2], [1, 1]))
        graph.initializer.append(onnx.helper.make_tensor(ones, onnx.TensorProto.INT64, [2], [1, 1]))
        graph.node.extend([
            make("Shape", [node.input[0]], [dims]),
            make("Gather", [dims, places], [square]),
            make("Concat", [ones, square], [shape], axis=0),
            make("Expand", [bias, shape], [full]),
        ])  # fmt: skip
        node.input[3:] = ["", "", full]
