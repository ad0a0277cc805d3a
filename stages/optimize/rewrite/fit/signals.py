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


def _dft_matrix(points: int, parts: int, length: ir.Value | None, op: Draft, **attributes: int) -> ir.Value:
    """What a DFT makes of each real and imaginary part: [points × parts, results, their parts]."""
    need(points <= MAX_POINTS, f"it has more than {MAX_POINTS:,} points")
    pulses = op.reshape(identity(points * parts, op), [points * parts, points, parts])
    return op.DFT(pulses, length, 1, **attributes) if op.opset >= 20 else op.DFT(pulses, length, axis=1, **attributes)


def dft(node: ir.Node, op: Draft) -> Replacement:
    shape, result = dims(node.inputs[0]), dims(node.outputs[0])
    default_axis = -2 if op.opset >= 20 else 1
    axis = op.numbers(node.inputs[2])[0] if operand(node, 2) else attribute(node, "axis", default_axis)
    axis %= len(shape)
    settings = {name: attribute(node, name, 0) for name in ("inverse", "onesided")}
    size = shape[axis] * shape[-1]
    other_axes = [at for at in range(len(shape) - 1) if at != axis]
    order = [*other_axes, axis, len(shape) - 1]
    matrix = _dft_matrix(shape[axis], shape[-1], operand(node, 1), op, **settings)
    matrix = op.reshape(matrix, [size, result[axis] * result[-1]])
    rows = op.reshape(transposed(node.inputs[0], order, op), [math.prod(shape) // size, size])
    product = op.reshape(multiplied(rows, 1, matrix, op), [result[at] for at in order])
    return transposed(product, [order.index(at) for at in range(len(shape))], op)


def stft(node: ir.Node, op: Draft) -> Replacement:
    """A Conv whose kernel is the windowed transform."""
    signal = given(node.inputs[0])
    window = operand(node, 2)
    batch, frames, bins, _ = dims(node.outputs[0])
    points = dims(window)[0] if window else op.numbers(operand(node, 3))[0]
    parts = dims(signal)[2]
    matrix = _dft_matrix(points, parts, None, op, onesided=attribute(node, "onesided", 1))
    matrix = op.reshape(matrix, [points, parts, 2 * bins])
    kernel = cast(op.Transpose(matrix, perm=[2, 1, 0]), dtype(signal), op)
    spectra = op.Conv(
        transposed(signal, [0, 2, 1], op),
        op.Mul(kernel, window) if window else kernel,
        strides=op.numbers(node.inputs[1]),
    )
    return op.reshape(transposed(spectra, [0, 2, 1], op), [batch, frames, bins, 2])


def rnn(node: ir.Node, op: Draft) -> Replacement:
    x, weights, recurrent, biases, lengths, first = (operand(node, place) for place in range(6))
    steps, batch, _ = dims(x)
    ways, hidden, _ = dims(weights)
    activations = attribute(node, "activations", ["Tanh"] * ways)
    need(not (lengths or attribute(node, "layout", 0) or attribute(node, "clip")), "it has lengths, a layout or a clip")
    need(set(activations) <= set(ACTIVATIONS), f"its activation is not one of {', '.join(ACTIVATIONS)}")
    need(steps <= MAX_STEPS, f"it has more than {MAX_STEPS} steps")
    everything, last = [], []
    for way in range(ways):
        w, r = (op.Transpose(op.reshape(sliced(each, 0, way, 1, op), dims(each)[1:])) for each in (weights, recurrent))
        driven = op.MatMul(x, w)
        if biases:
            both_biases = op.reshape(sliced(biases, 0, way, 1, op), [2, hidden])
            driven = op.Add(driven, op.reduce("ReduceSum", both_biases, [0]))
        state = sliced(first, 0, way, 1, op) if first else None
        states = {}
        activation = getattr(op, activations[way])
        is_reversed = way > 0 or attribute(node, "direction") == "reverse"
        for step in reversed(range(steps)) if is_reversed else range(steps):
            total = sliced(driven, 0, step, 1, op)
            if state:
                total = op.Add(total, op.MatMul(state, r))
            state = activation(total)
            states[step] = state
        everything.append(op.reshape(_concat([states[at] for at in range(steps)], 0, op), [steps, 1, batch, hidden]))
        last.append(given(state))
    return _concat(everything, 1, op), _concat(last, 0, op)


def linear_attention(node: ir.Node, op: Draft) -> Replacement:
    """Unroll LinearAttention, a step for each token. A key reads the state as a row, and writes it as a column."""
    batch, steps, _ = dims(node.inputs[0])
    shared = attribute(node, "kv_num_heads")
    queries = attribute(node, "q_num_heads")
    heads = attribute(node, "v_num_heads", 0) or shared
    need(steps <= MAX_STEPS, f"it has more than {MAX_STEPS} steps")
    need(heads == shared and len(node.outputs) < 3, "it has more value heads than key heads, or gives every state")
    kind = ir.DataType.FLOAT
    past = operand(node, 3)
    state = cast(past, kind, op) if past else None
    results = []

    def token(place: int, step: int, *shape: int) -> ir.Value:
        """One token of the input at `place`, as [batch, heads, *shape]. As in Reshape, a size of -1 is inferred."""
        part = sliced(cast(node.inputs[place], kind, op), 1, step, 1, op)
        count = 1 if dims(part)[2] == 1 else heads
        rest = dims(part)[2] // count // -math.prod(shape)
        return op.reshape(part, [batch, count, *(rest if size < 0 else size for size in shape)])

    for step in range(steps):
        query = token(0, step, queries // heads, -1)
        update = token(2, step, 1, -1)
        if state and operand(node, 4):
            state = op.Mul(state, op.Exp(op.Max(token(4, step, -1, 1), LEAST_EXPONENT)))
        if operand(node, 5):
            error = op.Sub(update, op.MatMul(token(1, step, 1, -1), state)) if state else update
            update = op.Mul(error, token(5, step, 1, -1))
        written = op.Mul(token(1, step, -1, 1), update)
        state = op.Add(state, written) if state else written
        result = op.Mul(op.MatMul(query, state), attribute(node, "scale", 0.0) or dims(query)[3] ** -0.5)
        results.append(op.reshape(result, [batch, 1, queries * dims(result)[3]]))
    y = cast(_concat(results, 1, op), dtype(node.inputs[0]), op)
    return y, cast(state, dtype(operand(node, 3) or node.inputs[0]), op)


def _concat(parts: list[ir.Value], axis: int, op: Draft) -> ir.Value:
    return op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]
