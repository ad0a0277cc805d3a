"""Whole layers, written out where a provider lacks them or lacks one of their forms."""

import functools
import math

import onnx_ir as ir

from ....model.constants import constant
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, operand
from .axes import cast, counting, gathered, padded, sliced, view
from .ranks import transposed


def layer_norm(node: ir.Node, op: Draft) -> Replacement:
    """With its mean and its inverse deviation as further outputs, or with weights that are not constant."""
    shape, axis = dims(node.inputs[0]), attribute(node, "axis", -1)
    weights, size = [value for value in node.inputs[1:] if value], math.prod(shape[axis:])
    is_fixed = all(constant(weight) is not None for weight in weights)
    if len(node.outputs) == 1 and is_fixed:
        return None
    need(all(dims(weight) == shape[axis:] for weight in weights), "its weights are broadcast")
    x, epsilon = op.reshape(node.inputs[0], [1, math.prod(shape[:axis]), size]), attribute(node, "epsilon", 1e-5)
    scale, *bias = (op.reshape(weight, [size]) for weight in weights)
    if is_fixed:
        y = op.LayerNormalization(x, scale, *bias, epsilon=epsilon)
    else:
        y = op.LayerNormalization(x, op.Expand(op.constant(1, dtype(x)), [size]), epsilon=epsilon)
        y = functools.reduce(op.Add, bias, op.Mul(y, scale))
    mean = op.reduce("ReduceMean", wide := cast(x, ir.DataType(attribute(node, "stash_type", 1)), op), [2])
    variance = op.reduce("ReduceMean", op.Mul(centred := op.Sub(wide, mean), centred), [2])
    inverse, kept = op.Div(1.0, op.Sqrt(op.Add(variance, epsilon))), shape[:axis] + [1] * len(shape[axis:])
    return op.reshape(y, shape), op.reshape(mean, kept), op.reshape(inverse, kept)


def batch_norm(node: ir.Node, op: Draft) -> Replacement:
    need(len(node.outputs) == 1 and not attribute(node, "training_mode", 0), "it may be training")
    x, (scale, bias, mean, variance) = given(node.inputs[0]), node.inputs[1:]
    factor = op.Div(scale, op.Sqrt(op.Add(variance, attribute(node, "epsilon", 1e-5))))
    shape = [dims(x)[1], *[1] * (len(dims(x)) - 2)]
    mean, factor, bias = (cast(op.reshape(each, shape), dtype(x), op) for each in (mean, factor, bias))
    return op.Add(op.Mul(op.Sub(x, mean), factor), bias)


def l1_norm(node: ir.Node, op: Draft) -> Replacement:
    """By way of the mean, since an NPU cannot divide by much."""
    if attribute(node, "p", 2) != 1:
        return None
    x, axis = given(node.inputs[0]), attribute(node, "axis", -1)
    mean = op.reduce("ReduceMean", op.Abs(x), [axis % len(dims(x))])
    return op.Mul(op.Div(x, op.Where(op.Greater(mean, 0.0), mean, 1.0)), 1 / dims(x)[axis])


def rotary_embedding(node: ir.Node, op: Draft) -> Replacement:
    x, shape, positions = given(node.inputs[0]), dims(node.inputs[0]), operand(node, 3)
    is_packed, heads = len(shape) == 3, attribute(node, "num_heads", 0)
    x = op.reshape(x, [*shape[:2], heads, shape[2] // heads]) if is_packed else x
    size = dims(x)[3]
    half = (attribute(node, "rotary_embedding_dim", 0) or size) // 2
    # Each place has its angle, and the partner that turns with it.
    is_interleaved = attribute(node, "interleaved", 0)
    angles = [at // 2 if is_interleaved else at % half for at in range(2 * half)]
    partners = [at ^ 1 if is_interleaved else (at + half) % (2 * half) for at in range(2 * half)]
    signs = op.constant([-1 if at < other else 1 for at, other in enumerate(partners)], dtype(x))
    tables = [op.Gather(each, positions) if positions else each for each in node.inputs[1:3]]
    batch, length, _ = dims(tables[0])
    spread = [batch, length, 1, 2 * half] if is_packed else [batch, 1, length, 2 * half]
    cos, sin = (op.reshape(gathered(each, 2, angles, op), spread) for each in tables)
    y = op.Add(op.Mul(sliced(x, 3, 0, 2 * half, op), cos), op.Mul(gathered(x, 3, partners, op), op.Mul(sin, signs)))
    return op.reshape(
        op.Concat(y, sliced(x, 3, 2 * half, size - 2 * half, op), axis=3) if 2 * half < size else y, shape
    )


def causal_conv(node: ir.Node, op: Draft) -> Replacement:
    x, kernel, bias, past = (operand(node, place) for place in range(4))
    (_, channels, length), gap = dims(x), attribute(node, "dilation", 1)
    history = (dims(kernel)[2] - 1) * gap
    need(history, "its state is empty")
    whole = op.Concat(past, x, axis=2) if past else padded(x, 2, history, 0, 0.0, op)
    y = op.Conv(whole, kernel, *([bias] if bias else []), group=channels, dilations=[gap])
    is_gated = attribute(node, "activation", "none") in ("silu", "swish")
    return op.Mul(y, op.Sigmoid(y)) if is_gated else y, sliced(whole, 2, length, history, op)


def center_crop_pad(node: ir.Node, op: Draft) -> Replacement:
    x = given(node.inputs[0])
    for axis, size in zip(attribute(node, "axes", range(len(dims(x)))), op.numbers(node.inputs[1]), strict=True):
        before = int((more := size - dims(x)[axis]) / 2)
        x = padded(x, axis, before, more - before, 0.0, op)
    return x


def reverse_sequence(node: ir.Node, op: Draft) -> Replacement:
    x, time = view(node.inputs[0], 1, op), attribute(node, "time_axis", 0)
    rest = len(dims(x)) - 2
    steps = counting(dims(x)[time], op, rest + 1 - time)
    lengths = op.reshape(node.inputs[1], [dims(x)[1 - time], *[1] * (rest + time)])
    places = op.Where(op.Less(steps, lengths), op.Abs(op.Sub(op.Sub(lengths, 1), steps)), op.Abs(steps))
    return op.reshape(op.GatherElements(x, op.Expand(places, dims(x)), axis=time), dims(node.inputs[0]))


def space_to_depth(node: ir.Node, op: Draft) -> Replacement:
    (batch, channels, height, width), block = dims(node.inputs[0]), attribute(node, "blocksize")
    tiles = op.reshape(node.inputs[0], [batch, channels, height // block, block, width // block, block])
    order = [0, 1, 3, 5, 2, 4] if attribute(node, "mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    return op.reshape(transposed(tiles, order, op), dims(node.outputs[0]))


LAYERS: dict[str, Rewrite] = {
    "BatchNormalization": batch_norm,
    "CausalConvWithState": causal_conv,
    "CenterCropPad": center_crop_pad,
    "LayerNormalization": layer_norm,
    "LpNormalization": l1_norm,
    "ReverseSequence": reverse_sequence,
    "RotaryEmbedding": rotary_embedding,
    "SpaceToDepth": space_to_depth,
}
