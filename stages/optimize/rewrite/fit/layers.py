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
    """Write out a LayerNormalization that also gives its statistics, or whose weights are not constant."""
    shape = dims(node.inputs[0])
    axis = attribute(node, "axis", -1)
    weights = [value for value in node.inputs[1:] if value]
    size = math.prod(shape[axis:])
    is_fixed = all(constant(weight) is not None for weight in weights)
    if len(node.outputs) == 1 and is_fixed:
        return None
    need(all(dims(weight) == shape[axis:] for weight in weights), "its weights are broadcast")
    x = op.reshape(node.inputs[0], [1, math.prod(shape[:axis]), size])
    epsilon = attribute(node, "epsilon", 1e-5)
    scale, *bias = (op.reshape(weight, [size]) for weight in weights)
    if is_fixed:
        y = op.LayerNormalization(x, scale, *bias, epsilon=epsilon)
    else:
        y = op.LayerNormalization(x, op.Expand(op.constant(1, dtype(x)), [size]), epsilon=epsilon)
        y = functools.reduce(op.Add, bias, op.Mul(y, scale))
    wide = cast(x, ir.DataType(attribute(node, "stash_type", 1)), op)
    mean = op.reduce("ReduceMean", wide, [2])
    centred = op.Sub(wide, mean)
    variance = op.reduce("ReduceMean", op.Mul(centred, centred), [2])
    inverse = op.Div(1.0, op.Sqrt(op.Add(variance, epsilon)))
    kept = shape[:axis] + [1] * len(shape[axis:])
    return op.reshape(y, shape), op.reshape(mean, kept), op.reshape(inverse, kept)


def rms_norm(node: ir.Node, op: Draft) -> Replacement:
    x, scale = given(node.inputs[0]), given(node.inputs[1])
    rank = len(dims(x))
    wide = cast(x, ir.DataType(attribute(node, "stash_type", 1)), op)
    mean_square = op.reduce("ReduceMean", op.Mul(wide, wide), [*range(attribute(node, "axis", -1) % rank, rank)])
    normalized = op.Div(wide, op.Sqrt(op.Add(mean_square, attribute(node, "epsilon", 1e-5))))
    return op.Mul(cast(normalized, dtype(scale), op), scale)


def batch_norm(node: ir.Node, op: Draft) -> Replacement:
    need(len(node.outputs) == 1 and not attribute(node, "training_mode", 0), "it may be training")
    x = given(node.inputs[0])
    scale, bias, mean, variance = node.inputs[1:]
    factor = op.Div(scale, op.Sqrt(op.Add(variance, attribute(node, "epsilon", 1e-5))))
    shape = [dims(x)[1], *[1] * (len(dims(x)) - 2)]
    mean, factor, bias = (cast(op.reshape(each, shape), dtype(x), op) for each in (mean, factor, bias))
    return op.Add(op.Mul(op.Sub(x, mean), factor), bias)


def l1_norm(node: ir.Node, op: Draft) -> Replacement:
    """L1 normalization by way of the mean, since an NPU cannot divide by a large sum."""
    if attribute(node, "p", 2) != 1:
        return None
    x = given(node.inputs[0])
    axis = attribute(node, "axis", -1)
    mean = op.reduce("ReduceMean", op.Abs(x), [axis % len(dims(x))])
    return op.Mul(op.Div(x, op.Where(op.Greater(mean, 0.0), mean, 1.0)), 1 / dims(x)[axis])


def rotary_embedding(node: ir.Node, op: Draft) -> Replacement:
    x = given(node.inputs[0])
    shape = dims(x)
    positions = operand(node, 3)
    is_packed = len(shape) == 3
    heads = attribute(node, "num_heads", 0)
    if is_packed:
        x = op.reshape(x, [*shape[:2], heads, shape[2] // heads])
    size = dims(x)[3]
    half = (attribute(node, "rotary_embedding_dim", 0) or size) // 2
    # For each element of a head: the index of its angle, and of the element that it is rotated with.
    is_interleaved = attribute(node, "interleaved", 0)
    angles = [at // 2 if is_interleaved else at % half for at in range(2 * half)]
    partners = [at ^ 1 if is_interleaved else (at + half) % (2 * half) for at in range(2 * half)]
    signs = op.constant([-1 if at < other else 1 for at, other in enumerate(partners)], dtype(x))
    tables = [op.Gather(each, positions) if positions else each for each in node.inputs[1:3]]
    batch, length, _ = dims(tables[0])
    spread = [batch, length, 1, 2 * half] if is_packed else [batch, 1, length, 2 * half]
    cos, sin = (op.reshape(gathered(each, 2, angles, op), spread) for each in tables)
    cos_term = op.Mul(sliced(x, 3, 0, 2 * half, op), cos)
    sin_term = op.Mul(gathered(x, 3, partners, op), op.Mul(sin, signs))
    y = op.Add(cos_term, sin_term)
    if 2 * half < size:
        unrotated = sliced(x, 3, 2 * half, size - 2 * half, op)
        y = op.Concat(y, unrotated, axis=3)
    return op.reshape(y, shape)


def causal_conv(node: ir.Node, op: Draft) -> Replacement:
    x, kernel, bias, past = (operand(node, place) for place in range(4))
    _, channels, length = dims(x)
    gap = attribute(node, "dilation", 1)
    history = (dims(kernel)[2] - 1) * gap
    need(history, "its state is empty")
    whole = op.Concat(past, x, axis=2) if past else padded(x, 2, history, 0, 0.0, op)
    y = op.Conv(whole, kernel, *([bias] if bias else []), group=channels, dilations=[gap])
    if attribute(node, "activation", "none") in ("silu", "swish"):
        y = op.Mul(y, op.Sigmoid(y))
    return y, sliced(whole, 2, length, history, op)


def center_crop_pad(node: ir.Node, op: Draft) -> Replacement:
    x = given(node.inputs[0])
    for axis, size in zip(attribute(node, "axes", range(len(dims(x)))), op.numbers(node.inputs[1]), strict=True):
        more = size - dims(x)[axis]
        before = int(more / 2)
        x = padded(x, axis, before, more - before, 0.0, op)
    return x


def reverse_sequence(node: ir.Node, op: Draft) -> Replacement:
    x = view(node.inputs[0], 1, op)
    time = attribute(node, "time_axis", 0)
    rest = len(dims(x)) - 2
    steps = counting(dims(x)[time], op, rest + 1 - time)
    lengths = op.reshape(node.inputs[1], [dims(x)[1 - time], *[1] * (rest + time)])
    places = op.Where(op.Less(steps, lengths), op.Abs(op.Sub(op.Sub(lengths, 1), steps)), op.Abs(steps))
    return op.reshape(op.GatherElements(x, op.Expand(places, dims(x)), axis=time), dims(node.inputs[0]))


def space_to_depth(node: ir.Node, op: Draft) -> Replacement:
    batch, channels, height, width = dims(node.inputs[0])
    block = attribute(node, "blocksize")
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
