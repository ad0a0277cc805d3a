"""Neighbours for a probe. A node at the edge of a model can get another answer than the same node inside it.

QNN, for one, takes int64 only inside, and leaves the first QuantizeLinear and last DequantizeLinear to the CPU.
"""

from collections.abc import Collection

import onnx

NEIGHBOUR = "neighbour"
"""The name prefix of the nodes that a probe does not ask about."""


def surround(model: onnx.ModelProto, inside: Collection[str], unquantized: Collection[str] = ()) -> None:
    """Put nodes between the graph's edge and each of the inputs and outputs named `inside`.

    That is an Identity and, for a quantized tensor that is not listed as `unquantized`, the matching quantizer.
    """
    graph = model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    quantizers = [
        node
        for node in graph.node
        if node.op_type.endswith("uantizeLinear") and len(node.input) == 3 and types.keys() >= set(node.input[1:])
        if types[node.input[2]] != onnx.TensorProto.INT32  # Nothing quantizes to int32.
    ]
    nodes = list(graph.node)

    def extend(value: onnx.ValueInfoProto, op_type: str, is_input: bool) -> onnx.NodeProto:
        graph.value_info.append(value)
        inner = value.name
        value.name = f"{inner}_outside"
        source, result = (value.name, inner) if is_input else (inner, value.name)
        node = onnx.helper.make_node(op_type, [source], [result], f"{NEIGHBOUR}_of_{inner}")
        nodes.insert(0 if is_input else len(nodes), node)
        return node

    readers = {node.input[0]: node for node in quantizers if node.op_type == "DequantizeLinear"}
    writers = {node.output[0]: node for node in quantizers if node.op_type == "QuantizeLinear"}
    for is_input, value in [*((True, v) for v in graph.input), *((False, v) for v in graph.output)]:
        if value.name not in inside:
            continue
        if value.name not in unquantized and (quantizer := (readers if is_input else writers).get(value.name)):
            opposite = extend(value, "QuantizeLinear" if is_input else "DequantizeLinear", is_input)
            opposite.input.extend(quantizer.input[1:])
            opposite.attribute.extend(a for a in quantizer.attribute if a.name in ("axis", "block_size"))
            value.type.tensor_type.elem_type = types[quantizer.input[1]]
        if graph.input:
            extend(value, "Identity", is_input)
        else:  # A compiler rejects a graph without inputs, which the real model is not.
            add = extend(value, "Add", is_input)
            variable = graph.input.add(name="variable", type=value.type)
            add.input.append(variable.name)
    del graph.node[:]
    graph.node.extend(nodes)


def lengthened(model: onnx.ModelProto, count: int) -> onnx.ModelProto:
    """A copy with `count` more neighbours after its first output, so that no provider refuses it for being tiny."""
    longer = onnx.ModelProto.FromString(model.SerializeToString())
    for value in [*longer.graph.output[:1]] * count:
        longer.graph.value_info.append(value)
        inner = value.name
        value.name = f"{inner}_further"
        longer.graph.node.add(op_type="Identity", input=[inner], output=[value.name], name=f"{NEIGHBOUR}_after_{inner}")
    return longer


def apart(model: onnx.ModelProto, neighbours: bool) -> onnx.ModelProto:
    """Only the neighbours of a surrounded model, or only the nodes that it asks about."""
    graph = model.graph
    nodes = [node for node in graph.node if node.name.startswith(NEIGHBOUR) == neighbours]
    read = {name for node in nodes for name in node.input}
    made = {name for node in nodes for name in node.output}
    values = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}.values()
    part = onnx.GraphProto(
        name=graph.name,
        node=nodes,
        input=[value for value in values if value.name not in made and (value.name in read or not neighbours)],
        output=[value for value in values if value.name in made - read],
        initializer=graph.initializer,
    )
    return onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=part)
