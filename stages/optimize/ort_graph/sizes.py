"""Nodes whose size ONNX infers otherwise than ONNX Runtime computes it, restated so that the two agree.

Constant folding takes a Shape from the inferred size, so this comes first.
"""

import numpy as np
import onnx
import onnx_ir as ir

from ...model.draft import Draft, dims, given
from ...model.editor import Replacement
from ...model.reading import attribute, operand
from ...model.windows import POOLS, resized, windows
from ..passes import on_nodes


def may_differ(graph: onnx.GraphProto) -> bool:
    rounds = (
        node.op_type in ("Resize", "Upsample") or any(a.name == "ceil_mode" and a.i for a in node.attribute)
        for node in graph.node
    )
    return any(node.op_type in ("Shape", "Size") for node in graph.node) and any(rounds)


def pool(node: ir.Node, op: Draft) -> Replacement:
    """The window that would begin in the padding loses that padding, and any data that no window reads."""
    x, axes = given(node.inputs[0]), windows(node, dims(node.inputs[0]))
    if op.opset >= 22 or len(node.outputs) > 1 or all(each.count == each.steps for each in axes):
        return None
    for axis, each in enumerate(axes, 2):
        x = op.Slice(x, [0], [each.reach], [axis]) if each.count < each.steps and each.reach < 0 else x
    after = [max(each.reach, 0) if each.count < each.steps else each.after for each in axes]
    return op.like(node, x, pads=[each.before for each in axes] + after)


def resize(node: ir.Node, op: Draft) -> Replacement:
    """A scale that is a hair too small becomes the next float."""
    place, shape = 1 if op.opset < 11 else 2, dims(node.inputs[0])
    if (scales := op.known(operand(node, place))) is None or not scales.size:
        return None
    sizes = [shape[axis] for axis in attribute(node, "axes", range(len(shape)))]
    is_short = [int(size * float(scale)) < resized(size, scale) for size, scale in zip(sizes, scales, strict=True)]
    moved = np.where(is_short, np.nextafter(scales, np.float32(np.inf)), scales)
    return op.like(node, *node.inputs[:place], moved, *node.inputs[place + 1 :]) if any(is_short) else None


AS_COMPUTED = on_nodes({**dict.fromkeys(POOLS, pool), "Resize": resize, "Upsample": resize})
