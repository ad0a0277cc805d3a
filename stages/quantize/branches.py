"""The inside of a branch, such as a feed-forward layer or the Convs of a bottleneck.

Its tensors are the widest, so 8 bits save most time there, and their errors reach the rest only through a sum over
many channels. Residual streams, norms and attention are what need 16.
"""

from collections.abc import Collection

import onnx_ir as ir

from ..model.constants import constant
from ..model.reading import ROW_NORMS, WEIGHTED, is_op, operand
from .layers import WEIGHT

NEED_MORE_BITS = ("GroupNormalization", "InstanceNormalization", "ReduceL2", "Softmax", *WEIGHTED, *ROW_NORMS)
"""Those of `WEIGHTED` are meant where they multiply two activations."""


def inner_nodes(block: Collection[ir.Node]) -> set[ir.Node]:
    """The layers with weights whose results reach only other such layers, with those and all that lies between."""
    members = set(block)
    inner: set[ir.Node] = set()
    for start in filter(_has_weights, block):
        inner |= _up_to_the_next_layers(start, members)
    return inner


def _up_to_the_next_layers(start: ir.Node, block: set[ir.Node]) -> set[ir.Node]:
    """Empty if some path from `start` meets anything else first."""
    reached, pending = {start}, [start]
    while pending:
        node = pending.pop()
        if any(value.is_graph_output() for value in node.outputs):
            return set()
        for reader in set(node.successors()) - reached:
            if reader not in block or not (_has_weights(reader) or _may_be_inside(reader)):
                return set()
            reached.add(reader)
            if not _has_weights(reader):
                pending.append(reader)
    return reached


def _has_weights(node: ir.Node) -> bool:
    return is_op(node, *WEIGHTED) and constant(operand(node, WEIGHT)) is not None


def _may_be_inside(node: ir.Node) -> bool:
    joins_branches = is_op(node, "Add") and all(constant(value) is None for value in node.inputs)
    return not (joins_branches or is_op(node, *NEED_MORE_BITS))
