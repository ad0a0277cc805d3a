"""The patterns that a provider may take whole although it refuses one of their nodes alone."""

from collections.abc import Iterator

import onnx_ir as ir

from ..model.constants import constant
from ..model.qdq import dequantizer, quantizer, without_quantizers
from ..model.reading import all_nodes, consumer, operand, producer
from ..patterns import catalog
from .units import Unit

KINDS = ("gelu", "layer_norm", "rms_norm", "reshape_transpose_reshape")


def groups(model: ir.Model) -> Iterator[Unit]:
    """The patterns in a model, as units. Node names must be unique."""
    nodes = {node.name: node for node in all_nodes(model)}
    is_quantized = any(node.op_type == "QuantizeLinear" for node in nodes.values())
    bare = without_quantizers(model) if is_quantized else model
    # A provider that looks at the topology and not at the constants takes a near miss too.
    for match in (each for each in catalog.with_near_misses(bare, KINDS) if each.kind == "gelu" or not each.reason):
        members = [nodes[node.name] for node in match.nodes]
        core = next((node for node in members if node.op_type == "Transpose"), members[0])
        form = f"near miss of {match.form}" if match.reason else match.form
        yield Unit(f"pattern:{match.kind}", core, _with_quantizers(members) if is_quantized else tuple(members), form)
    for node in nodes.values():
        if node.op_type in FINDERS and (unit := FINDERS[node.op_type](node)):
            yield unit


def _find_unfold(gather: ir.Node) -> Unit | None:
    """What PyTorch makes of `unfold`: a Gather of windows, then a Transpose and a Reshape."""
    transpose = consumer(gather.outputs[0], "Transpose")
    reshape = consumer(transpose.outputs[0], "Reshape") if transpose else None
    indices = operand(gather, 1)
    table = constant(indices) if indices else None
    if not (transpose and reshape) or table is None or len(table.shape) != 2 or isinstance(table, ir.ExternalTensor):
        return None
    tiles = any(list(order.flat) == list(range(table.size)) for order in (table.numpy(), table.numpy().T))
    keeps_front = list(transpose.attributes.get_ints("perm", ()))[:3] == [0, 1, 2]
    form = f"{'tiles' if tiles else 'windows'}, {'last axes' if keeps_front else 'any axes'} transposed"
    return Unit("pattern:unfold", gather, (gather, transpose, reshape), form)


def _find_dynamic_quantization(product: ir.Node) -> Unit | None:
    """What ONNX Runtime's dynamic quantizer makes of a MatMul or Conv: quantize, multiply, cast, rescale."""
    quantize = producer(operand(product, 0), "DynamicQuantizeLinear")
    cast = consumer(product.outputs[0], "Cast")
    rescale = consumer(cast.outputs[0], "Mul") if cast else None
    scale = producer(operand(rescale, 1), "Mul") if rescale else None
    weight = operand(product, 1)
    if not (quantize and cast and rescale and scale and weight and weight.dtype) or constant(weight) is None:
        return None
    form = f"{product.op_type} with {weight.dtype.name.lower()} weights"
    return Unit("pattern:dynamic_quantization", quantize, (quantize, scale, product, cast, rescale), form)


FINDERS = {
    "Gather": _find_unfold,
    "MatMulInteger": _find_dynamic_quantization,
    "ConvInteger": _find_dynamic_quantization,
}


def _with_quantizers(members: list[ir.Node]) -> tuple[ir.Node, ...]:
    nodes: list[ir.Node | None] = []
    for node in members:
        nodes += [*map(dequantizer, node.inputs), node, *quantizer(node.outputs[0])]
    return tuple(dict.fromkeys(node for node in nodes if node))
