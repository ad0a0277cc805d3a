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
    """Drop the last window where it would begin in the padding, by removing that padding and any unread data."""
    x = given(node.inputs[0])
    axes = windows(node, dims(x))
    if op.opset >= 22 or len(node.outputs) > 1 or all(window.count == window.steps for window in axes):
        return None
    for axis, window in enumerate(axes, 2):
        if window.count < window.steps and window.reach < 0:
            x = op.Slice(x, [0], [window.reach], [axis])
    before = [window.before for window in axes]
    after = [max(window.reach, 0) if window.count < window.steps else window.after for window in axes]
    return op.like(node, x, pads=before + after)


def resize(node: ir.Node, op: Draft) -> Replacement:
    """Raise a scale to the next float where rounding would make the inferred size too small."""
    place = 1 if op.opset < 11 else 2
    shape = dims(node.inputs[0])
    if (scales := op.known(operand(node, place))) is None or not scales.size:
        return None
    sizes = [shape[axis] for axis in attribute(node, "axes", range(len(shape)))]
    is_short = [int(size * float(scale)) < resized(size, scale) for size, scale in zip(sizes, scales, strict=True)]
    moved = np.where(is_short, np.nextafter(scales, np.float32(np.inf)), scales)
    return op.like(node, *node.inputs[:place], moved, *node.inputs[place + 1 :]) if any(is_short) else None


AS_COMPUTED = on_nodes({**dict.fromkeys(POOLS, pool), "Resize": resize, "Upsample": resize})
