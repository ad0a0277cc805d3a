"""Repairs for the compiler faults that providers/faults lists. Each gives an equivalent that avoids the fault."""

import functools
import math
from collections.abc import Sequence

import onnx_ir as ir

from onnxfit.conf.backends.qualcomm import QNN

from ....model.constants import constant, scalar
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Editor, Replacement, Rewrite
from ....model.qdq import read_group
from ....model.reading import attribute, operand
from ....model.windows import windows
from ....patterns.catalog import fused_norms
from ....providers.faults import floats, powers, ungroup
from ....providers.faults.fault import Fault, first_fault
from ...passes import Choice, Pass
from . import pools
from .axes import padded, sliced, truncated, with_size

MAX_FACTORS = 8


def without_pow(node: ir.Node, op: Draft) -> Replacement:
    x = given(node.inputs[0])
    exponent = scalar(node.inputs[1]) or 0
    need(dims(x) == dims(node.outputs[0]), "its exponent adds dimensions")
    if exponent == 0.5:
        return op.Sqrt(x)
    if exponent < 1:
        return op.Where(op.Equal(x, 0.0), 0.0, op.Pow(op.Where(op.Equal(x, 0.0), 1.0, x), node.inputs[1]))
    if exponent > MAX_FACTORS:
        return op.Pow(op.Abs(x), node.inputs[1])
    return x if exponent == 1 else functools.reduce(op.Mul, [op.Mul(x, x)] * int(exponent // 2))


def padded_first(conv: ir.Node, op: Draft) -> Replacement:
    x = given(conv.inputs[0])
    axes = windows(conv, dims(x), dims(conv.inputs[1])[2:])
    for axis, window in enumerate(axes, 2):
        x = padded(x, axis, window.before, window.after, 0.0, op)
    return op.like(conv, x, *conv.inputs[1:], auto_pad="NOTSET", pads=[0] * 2 * len(axes))


def in_blocks_of_channels(conv: ir.Node, op: Draft) -> Replacement:
    channels = dims(conv.inputs[1])[0]
    blocks: list[ir.Value] = []
    for start in range(0, channels, floats.SOUND_CHANNELS):
        count = min(floats.SOUND_CHANNELS, channels - start)
        weights = (sliced(each, 0, start, count, op) for each in conv.inputs[1:] if each)
        blocks += op.like(conv, conv.inputs[0], *weights)
    return op.Concat(*blocks, axis=1)


def strided_afterwards(conv: ir.Node, op: Draft) -> Replacement:
    axes = windows(conv, dims(conv.inputs[0]), dims(conv.inputs[1])[2:])
    pads = [*(window.before for window in axes), *(window.after for window in axes)]
    (y,) = op.like(conv, *conv.inputs, auto_pad="NOTSET", pads=pads, strides=[1] * len(axes))
    for axis, window in enumerate(axes, 2):
        y = sliced(y, axis, 0, window.count, op, window.stride)
    return y


def with_a_twin_channel(conv: ir.Node, op: Draft) -> Replacement:
    doubled = (op.Concat(each, each, axis=0) for each in conv.inputs[1:] if each)
    return sliced(op.like(conv, conv.inputs[0], *doubled)[0], 1, 0, 1, op)


def columns_first(pool: ir.Node, op: Draft) -> Replacement:
    need(len(pool.outputs) == 1, "it gives its indices too")
    rows, columns = windows(pool, dims(pool.inputs[0]))
    x = sliced(given(pool.inputs[0]), 3, 0, columns.count, op, columns.stride)
    return op.like(pool, x, strides=[rows.stride, 1])


def last_axis_apart(pad: ir.Node, op: Draft) -> Replacement:
    """Pad the end of the last axis separately. The other axes keep their Pad, which may be fused into a Conv."""
    pads = op.numbers(pad.inputs[1]) if operand(pad, 1) else [*attribute(pad, "pads")]
    x = padded(pad.inputs[0], -1, 0, pads[-1], operand(pad, 2) or attribute(pad, "value", 0.0), op)
    pads[-1] = 0
    return op.like(pad, x, pads, *pad.inputs[2:]) if operand(pad, 1) else op.like(pad, x, pads=pads)


def truncated_first(cast: ir.Node, op: Draft) -> Replacement:
    return op.like(cast, truncated(given(cast.inputs[0]), op))


def by_computed_indices(gather: ir.Node, op: Draft) -> Replacement:
    """Pass the indices through a Max, which changes no valid index: none is below minus the length."""
    indices = given(gather.inputs[1])
    length = dims(gather.inputs[0])[attribute(gather, "axis", 0)]
    return op.like(gather, gather.inputs[0], op.Max(op.Cast(indices, to=ir.DataType.INT64), -length))


def on_expanded_inputs(where: ir.Node, op: Draft) -> Replacement:
    shape = dims(where.outputs[0])

    def expanded(x: ir.Value | None) -> ir.Value:
        if math.prod(dims(x)) == 1:
            return given(x)
        x = op.reshape(x, [*[1] * (len(shape) - len(dims(x))), *dims(x)])
        for axis in (axis for axis, size in enumerate(shape) if dims(x)[axis] != size):
            rows = op.reshape(x, [math.prod(dims(x)[:axis]), 1, math.prod(dims(x)[axis:])])
            x = op.reshape(op.Tile(rows, [1, shape[axis], 1]), with_size(dims(x), axis, shape[axis]))
        return x

    return op.Where(*map(expanded, where.inputs))


def swapped(node: ir.Node, op: Draft) -> Replacement:
    return op.like(node, *node.inputs[::-1])


def spaced(node: ir.Node, op: Draft) -> Replacement:
    return op.like(node, ungroup.spacer(node.inputs[0], op), *node.inputs[1:])


def with_factors_for_each_sample(mul: ir.Node, op: Draft) -> Replacement:
    batch = [dims(mul.outputs[0])[0], 1, 1]
    return op.Mul(*(each if constant(each) is None else op.Expand(each, batch) for each in mul.inputs))


def written_out_gate(node: ir.Node, op: Draft) -> Replacement:
    line = op.Add(op.Mul(node.inputs[0], attribute(node, "alpha", 0.2)), attribute(node, "beta", 0.5))
    return op.Clip(line, 0.0, 1.0)


def at_rank_3(node: ir.Node, op: Draft) -> Replacement:
    shape = dims(node.inputs[0])
    (y,) = op.like(node, op.reshape(node.inputs[0], [1, math.prod(shape[:-1]), shape[-1]]))
    return op.reshape(y, shape)


def divided_instead(softmax: ir.Node, op: Draft) -> Replacement:
    """Replace the Mul before a Softmax by a Div, which the compiler does not fuse."""
    x, factor = floats.softmax_factor(softmax) or (None, 0.0)
    need(factor, "its factor is 0")
    return op.like(softmax, op.Div(x, 1 / factor))


def mish_by_sigmoid(node: ir.Node, op: Draft) -> Replacement:
    """With s = Sigmoid(x) and u = s · (2 - s), Tanh(Softplus(x)) is u / (2 - u)."""
    x = given(floats.mish_input(node))
    s = op.Sigmoid(x)
    u = op.Mul(s, op.Sub(2.0, s))
    return op.Mul(x, op.Div(u, op.Sub(2.0, u)))


def by_instance_norm(norm: ir.Node, op: Draft) -> Replacement:
    """GroupNormalization by way of InstanceNormalization, as exporters write it for older opsets.

    Before opset 21 it has a scale for each group, and not for each channel.
    """
    x = given(norm.inputs[0])
    shape = dims(x)
    groups = attribute(norm, "num_groups")
    ones, zeros = (op.constant([number] * groups, dtype(x)) for number in (1, 0))
    rows = op.reshape(x, [shape[0], groups, math.prod(shape[1:]) // groups])
    y = op.InstanceNormalization(rows, ones, zeros, epsilon=attribute(norm, "epsilon", 1e-5))
    count = dims(norm.inputs[1])[0]
    y = op.reshape(y, [shape[0], count, math.prod(shape[1:]) // count])
    scale, bias = (op.reshape(each, [count, 1]) for each in norm.inputs[1:])
    return op.reshape(op.Add(bias, op.Mul(y, scale)), shape)


REPAIRS: dict[str, Rewrite] = {
    "negative zero": without_pow,
    "wide padding": padded_first,
    "wide result": in_blocks_of_channels,
    "stride and dilation": strided_afterwards,
    "one window": pools.pool,
    "unusual padding": pools.pool,
    "few channels": pools.pool,
    "small plane": pools.pool,
    "column window": columns_first,
    "one channel": with_a_twin_channel,
    "odd stride": strided_afterwards,
    "padded stride": padded_first,
    "end padding": last_axis_apart,
    "cast and back": truncated_first,
    "int32 indices": by_computed_indices,
    "broadcast choice": on_expanded_inputs,
    "scale and reshape": swapped,
    "square planes": swapped,
    "dropped reshapes": spaced,
    "batched mish": mish_by_sigmoid,
    "group norm": by_instance_norm,
    "scaled bias": swapped,
    "scaled rows": with_factors_for_each_sample,
    "dozen channels": written_out_gate,
    "dozen softplus": at_rank_3,
    "scaled softmax": divided_instead,
    "no clear window": pools.pool,
    "short table": ungroup.by_flat_indices,
}
"""By the fault's name. Those of a rank that is too high are left to `lower-tensor-rank`."""


def _is_surely_on_provider(node: ir.Node) -> bool:
    """A rewrite does not know where a node will run, so it takes every group to be at a boundary."""
    return False


def _repair_groups(faults: Sequence[Fault], editor: Editor) -> Choice:
    return lambda node: ungroup.repair_for(editor, faults, node, _is_surely_on_provider)


def _repair_nodes(faults: Sequence[Fault], editor: Editor) -> Choice:
    """Choose the repair of each float node. The Pow in a norm is repaired too, though it is only a risk."""
    editor.infer()
    fused = {node for match in fused_norms(editor.model, QNN.arithmetic.fused_norms) for node in match.nodes}

    def choose(node: ir.Node) -> Rewrite | None:
        if node in fused or read_group(node):
            return None
        if powers.turns_negative_zero(node):
            return without_pow
        fault = first_fault(faults, node, _is_surely_on_provider)
        return REPAIRS.get(fault.name) if fault else None

    return choose


def of_groups(faults: Sequence[Fault]) -> Pass:
    return Pass(["DequantizeLinear"], functools.partial(_repair_groups, faults))


def of_nodes(faults: Sequence[Fault]) -> Pass:
    op_types = {op_type for fault in faults for op_type in fault.op_types}
    return Pass(op_types, functools.partial(_repair_nodes, faults))


OF_RULED_GROUPS = Pass(["DequantizeLinear"], lambda editor: lambda node: ungroup.in_floats, where_faulty=True)
