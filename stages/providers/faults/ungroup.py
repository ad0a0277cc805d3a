"""The repairs of QDQ groups. Most take the node out of its group, so that the provider computes it in floats.

The quantizers around it stay, so on the CPU the results are the same as before.
"""

import copy
import math
from collections.abc import Sequence

import onnx_ir as ir

from ...model.constants import constant
from ...model.draft import Draft, dims, dtype, given, need
from ...model.editor import Editor, Replacement, Rewrite
from ...model.qdq import Group, Quantization, read_group
from ...model.reading import attribute, is_op, operand
from . import qdq
from .fault import Fault, IsOnProvider, first_fault


def repair_for(editor: Editor, faults: Sequence[Fault], node: ir.Node, is_on_provider: IsOnProvider) -> Rewrite | None:
    """None unless the node is a QDQ group or a quantizer that has a fault."""
    fault = first_fault(faults, node, is_on_provider)
    if fault is None:
        return None
    if node.op_type == "QuantizeLinear":
        return saturate_first
    if (group := read_group(node)) is None:
        return None
    if fault.name == "two scales":
        return lambda node, op: _copy_shared_constants(editor, group, op)
    return by_flat_indices if fault.name == "short table" else in_floats


def by_flat_indices(gather: ir.Node, op: Draft) -> Replacement:
    table, indices = given(gather.inputs[0]), given(gather.inputs[1])
    (rows,) = op.like(gather, table, op.reshape(indices, [math.prod(dims(indices))]))
    return op.reshape(rows, dims(gather.outputs[0]))


def spacer(value: ir.Value | None, op: Draft) -> ir.Value:
    """Two nodes that undo each other, to keep a node apart from a quantizer. ONNX Runtime would remove an Identity."""
    return op.Mul(-1.0, op.Mul(-1.0, value))


def spacer_before(node: ir.Node, value: ir.Value | None, op: Draft) -> ir.Value:
    """A `spacer` for an input of `node`. Before a Softmax it ends in a Div, as the compiler fuses a Mul wrongly."""
    return op.Div(op.Mul(-1.0, value), -1.0) if is_op(node, "Softmax") else spacer(value, op)


def saturate_first(quantize: ir.Node, op: Draft) -> Replacement:
    """Put a Clip before a QuantizeLinear, to do the saturation that the compiler leaves out."""
    bounds = Quantization.of(quantize).bounds
    need(bounds, "it has no single range")
    low, high = bounds or (0.0, 0.0)
    return op.like(quantize, op.Clip(quantize.inputs[0], low, high), *quantize.inputs[1:])


def _copy_shared_constants(editor: Editor, group: Group, op: Draft) -> Replacement:
    inputs = list(group.core.inputs)
    shared = qdq.shared_constants(group)
    for place, source in enumerate(group.inputs):
        if source and source in shared and (tensor := constant(source.integers)) is not None:
            duplicate = editor.new_weight(f"{source.integers.name}_copy", copy.copy(tensor))
            (inputs[place],) = op.like(source.node, duplicate, *source.node.inputs[1:])
    return op.like(group.core, *inputs)


def in_floats(node: ir.Node, op: Draft) -> Replacement:
    if (group := read_group(node)) is None:
        return None
    inputs = list(group.core.inputs)
    for place, source in enumerate(group.inputs):
        if source:
            is_weight = constant(source.integers) is not None
            inputs[place] = _dequantize_weight(source, op) if is_weight else spacer_before(node, inputs[place], op)
    return op.like(group.core, *inputs)


def _dequantize_weight(weight: Quantization, op: Draft) -> ir.Value:
    """Dequantize with arithmetic on constants, which a runtime folds. It would not fold a DequantizeLinear."""
    node = weight.node
    scale = given(node.inputs[1])
    need(not attribute(node, "block_size", 0), "its weights are quantized in blocks")

    def along_axis(value: ir.Value) -> ir.Value:
        if math.prod(dims(value)) == 1:
            return op.reshape(value, [])
        rank = len(dims(weight.integers))
        return op.reshape(value, [*dims(value), *[1] * (rank - 1 - attribute(node, "axis", 1) % rank)])

    steps = op.Cast(weight.integers, to=dtype(scale))
    if zero := operand(node, 2):
        steps = op.Sub(steps, along_axis(op.Cast(zero, to=dtype(scale))))
    return op.Mul(steps, along_axis(scale))
