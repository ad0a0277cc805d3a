"""Random operators replaced by fixed noise, so that two models, or two devices, can be compared.

A node's noise comes from a table that is seeded by the name of its result, which every rewrite keeps. The table is
repeated to fill the result, so the shape may be dynamic.
"""

import zlib

import numpy as np
import onnx
import onnx_ir as ir

from ..model import graphs, protos
from ..model.constants import scalar
from ..model.draft import Draft, given, need
from ..model.editor import Editor, Replacement, Rewrite
from ..model.reading import all_nodes, attribute, has_references, is_op, operand
from ..workspace import Workspace

TABLE_SIZE = 65521
"""A prime, so that the rows of a tensor do not repeat each other."""
TRAINING_MODE_INPUT = {"Dropout": 2, "BiasDropout": 4}
FLOAT = ir.DataType.FLOAT


def is_random(node: ir.Node) -> bool:
    if node.op_type in TRAINING_MODE_INPUT:
        mode = operand(node, TRAINING_MODE_INPUT[node.op_type])
        return mode is not None and scalar(mode) != 0
    return is_op(node, *REWRITES)


def with_fixed_noise(workspace: Workspace, proto: onnx.ModelProto) -> onnx.ModelProto:
    if all(node.op_type not in REWRITES for node in protos.nodes(proto)):
        return proto
    model = graphs.to_ir(workspace, proto)
    return graphs.serialize(model) if _fix_noise(model) else proto


def why_random(model: ir.Model) -> str | None:
    """Why two runs of the model differ even with fixed noise, if they do."""
    if not any(map(is_random, all_nodes(model))):
        return None
    copy = model.clone()
    _fix_noise(copy)
    left = next(filter(is_random, all_nodes(copy)), None)
    return f"its outputs are random: its {left.op_type} node cannot be given fixed noise" if left else None


def _fix_noise(model: ir.Model) -> bool:
    """Edit the model in place. Returns whether anything changed."""
    nodes = [node for node in all_nodes(model) if is_random(node) and not has_references(node)]
    if not nodes:
        return False
    editor = Editor(model)
    count, _ = editor.rewrite({node: REWRITES.get(node.op_type) for node in nodes}.get)
    editor.finish()
    return count > 0


def _noise(node: ir.Node, shape: ir.Value, distribution: str, op: Draft) -> ir.Value:
    """Float32 values of that shape. `distribution` names a method of NumPy's generator."""
    generator = np.random.default_rng(zlib.crc32(str(node.outputs[0].name).encode()))
    table = op.constant(getattr(generator, distribution)(size=TABLE_SIZE), FLOAT)
    count = op.reduce("ReduceProd", op.Concat(shape, [1], axis=0), [0])
    repeated = op.Tile(table, op.Add(op.Div(count, TABLE_SIZE), 1))
    return op.Reshape(op.Slice(repeated, [0], count), shape)


def _shape(node: ir.Node, op: Draft) -> ir.Value:
    return op.Shape(node.inputs[0]) if node.inputs else op.constant(attribute(node, "shape"), ir.DataType.INT64)


def _in_result_type(node: ir.Node, values: ir.Value, op: Draft) -> ir.Value:
    to = attribute(node, "dtype") or (given(node.inputs[0]).dtype if node.inputs else FLOAT)
    return op.Cast(values, to=to) if to else op.CastLike(values, node.inputs[0])


def _scaled(node: ir.Node, distribution: str, scale: float, offset: float, op: Draft) -> ir.Value:
    noise = _noise(node, _shape(node, op), distribution, op)
    values = op.Add(op.Mul(noise, op.constant(scale, FLOAT)), op.constant(offset, FLOAT))
    return _in_result_type(node, values, op)


def _normal(node: ir.Node, op: Draft) -> Replacement:
    return _scaled(node, "standard_normal", attribute(node, "scale", 1.0), attribute(node, "mean", 0.0), op)


def _uniform(node: ir.Node, op: Draft) -> Replacement:
    low, high = attribute(node, "low", 0.0), attribute(node, "high", 1.0)
    return _scaled(node, "random", high - low, low, op)


def _bernoulli(node: ir.Node, op: Draft) -> Replacement:
    is_drawn = op.Less(_noise(node, _shape(node, op), "random", op), op.Cast(node.inputs[0], to=FLOAT))
    return _in_result_type(node, is_drawn, op)


def _multinomial(node: ir.Node, op: Draft) -> Replacement:
    """By the Gumbel-max trick."""
    shape = op.Concat([attribute(node, "sample_size", 1)], op.Shape(node.inputs[0]), axis=0)
    scores = op.Add(op.Cast(node.inputs[0], to=FLOAT), _noise(node, shape, "gumbel", op))
    classes = op.Transpose(op.ArgMax(scores, axis=2, keepdims=0), perm=[1, 0])
    return op.Cast(classes, to=attribute(node, "dtype", ir.DataType.INT32))


def _dropout(node: ir.Node, op: Draft) -> Replacement:
    need(is_op(node, "Dropout"), "it is not ONNX's own")
    x, ratio = node.inputs[0], operand(node, 1) or op.constant(0.5, FLOAT)
    dropped_share = op.Mul(op.Cast(ratio, to=FLOAT), op.Cast(node.inputs[2], to=FLOAT))
    is_kept = op.Not(op.Less(_noise(node, _shape(node, op), "random", op), dropped_share))
    factors = op.Div(op.Cast(is_kept, to=FLOAT), op.Sub(op.constant(1, FLOAT), dropped_share))
    return op.Mul(x, _in_result_type(node, factors, op)), is_kept


REWRITES: dict[str, Rewrite] = {
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
}
