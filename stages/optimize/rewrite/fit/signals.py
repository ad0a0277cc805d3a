"""Fourier transforms of a fixed size, and recurrences of a fixed length."""

import math

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement
from ....model.reading import attribute, operand
from ...records import LEAST_EXPONENT
from .axes import cast, identity, multiplied, sliced
from .ranks import transposed

MAX_POINTS = 2048
MAX_STEPS = 256
ACTIVATIONS = ("Relu", "Sigmoid", "Tanh")


def _matrix(points: int, parts: int, length: ir.Value | None, op: Draft, **attributes: int) -> ir.Value:
    """What a DFT makes of each real and imaginary part: [points × parts, results, their parts]."""
    need(points <= MAX_POINTS, f"it has more than {MAX_POINTS:,} points")
    pulses = op.reshape(identity(points * parts, op), [points * parts, points, parts])
    return op.DFT(pulses, length, 1, **attributes) if op.opset >= 20 else op.DFT(pulses, length, axis=1, **attributes)


def dft(node: ir.Node, op: Draft) -> Replacement:
    shape, result = dims(node.inputs[0]), dims(node.outputs[0])
    axis = op.numbers(node.inputs[2])[0] if operand(node, 2) else attribute(node, "axis", -2 if op.opset >= 20 else 1)
    axis, settings = axis % len(shape), {name: attribute(node, name, 0) for name in ("inverse", "onesided")}
    size, order = shape[axis] * shape[-1], [*(at for at in range(len(shape) - 1) if at != axis), axis, len(shape) - 1]
    matrix = op.reshape(
        _matrix(shape[axis], shape[-1], operand(node, 1), op, **settings), [size, result[axis] * result[-1]]
    )
    rows = op.reshape(transposed(node.inputs[0], order, op), [math.prod(shape) // size, size])
    product = op.reshape(multiplied(rows, 1, matrix, op), [result[at] for at in order])
    return transposed(product, [order.index(at) for at in range(len(shape))], op)


def stft(node: ir.Node, op: Draft) -> Replacement:
    """A Conv whose kernel is the windowed transform."""
    signal, window, (batch, frames, bins, _) = given(node.inputs[0]), operand(node, 2), dims(node.outputs[0])
    points, parts = dims(window)[0] if window else op.numbers(operand(node, 3))[0], dims(signal)[2]
    matrix = op.reshape(
        _matrix(points, parts, None, op, onesided=attribute(node, "onesided", 1)), [points, parts, 2 * bins]
    )
    kernel = cast(op.Transpose(matrix, perm=[2, 1, 0]), dtype(signal), op)
    spectra = op.Conv(
        transposed(signal, [0, 2, 1], op),
        op.Mul(kernel, window) if window else kernel,
        strides=op.numbers(node.inputs[1]),
    )
    return op.reshape(transposed(spectra, [0, 2, 1], op), [batch, frames, bins, 2])


def rnn(node: ir.Node, op: Draft) -> Replacement:
    x, weights, recurrent, biases, lengths, first = (operand(node, place) for place in range(6))
    (steps, batch, _), (ways, hidden, _) = dims(x), dims(weights)
    activations = attribute(node, "activations", ["Tanh"] * ways)
    need(not (lengths or attribute(node, "layout", 0) or attribute(node, "clip")), "it has lengths, a layout or a clip")
    need(set(activations) <= set(ACTIVATIONS), f"its activation is not one of {', '.join(ACTIVATIONS)}")
    need(steps <= MAX_STEPS, f"it has more than {MAX_STEPS} steps")
    everything, last = [], []
    for way in range(ways):
        w, r = (op.Transpose(op.reshape(sliced(each, 0, way, 1, op), dims(each)[1:])) for each in (weights, recurrent))
        driven, states = op.MatMul(x, w), {}
        if biases:
            driven = op.Add(driven, op.reduce("ReduceSum", op.reshape(sliced(biases, 0, way, 1, op), [2, hidden]), [0]))
        state = sliced(first, 0, way, 1, op) if first else None
        for step in range(steps)[:: -1 if way or attribute(node, "direction") == "reverse" else 1]:
            total = sliced(driven, 0, step, 1, op)
            state = states[step] = getattr(op, activations[way])(op.Add(total, op.MatMul(state, r)) if state else total)
        everything.append(op.reshape(_joined([states[at] for at in range(steps)], 0, op), [steps, 1, batch, hidden]))
        last.append(given(state))
    return _joined(everything, 1, op), _joined(last, 0, op)


def linear_attention(node: ir.Node, op: Draft) -> Replacement:
    """A step for each token. Each state is a matrix, so that a key is a row to read with and a column to write with."""
    (batch, steps, _), shared = dims(node.inputs[0]), attribute(node, "kv_num_heads")
    queries, heads = attribute(node, "q_num_heads"), attribute(node, "v_num_heads", 0) or shared
    need(steps <= MAX_STEPS, f"it has more than {MAX_STEPS} steps")
    need(heads == shared and len(node.outputs) < 3, "it has more value heads than key heads, or gives every state")
    state, kind, results = operand(node, 3), ir.DataType.FLOAT, []
    state = state and cast(state, kind, op)

    def token(place: int, step: int, *shape: int) -> ir.Value:
        """The size that is -1 is what remains."""
        part = sliced(cast(node.inputs[place], kind, op), 1, step, 1, op)
        count = 1 if dims(part)[2] == 1 else heads
        rest = dims(part)[2] // count // -math.prod(shape)
        return op.reshape(part, [batch, count, *(rest if size < 0 else size for size in shape)])

    for step in range(steps):
        query, update = token(0, step, queries // heads, -1), token(2, step, 1, -1)
        if state and operand(node, 4):
            state = op.Mul(state, op.Exp(op.Max(token(4, step, -1, 1), LEAST_EXPONENT)))
        if operand(node, 5):
            error = op.Sub(update, op.MatMul(token(1, step, 1, -1), state)) if state else update
            update = op.Mul(error, token(5, step, 1, -1))
        written = op.Mul(token(1, step, -1, 1), update)
        state = op.Add(state, written) if state else written
        result = op.Mul(op.MatMul(query, state), attribute(node, "scale", 0.0) or dims(query)[3] ** -0.5)
        results.append(op.reshape(result, [batch, 1, queries * dims(result)[3]]))
    y = cast(_joined(results, 1, op), dtype(node.inputs[0]), op)
    return y, cast(state, dtype(operand(node, 3) or node.inputs[0]), op)


def _joined(parts: list[ir.Value], axis: int, op: Draft) -> ir.Value:
    return op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]
