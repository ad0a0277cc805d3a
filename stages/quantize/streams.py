"""Residual streams that 16 bits cannot hold.

In many language models a few tokens have values thousands of times as large as the others. Those set the step, and a
norm then scales each quiet row up, rounding errors and all. Half precision has no such fault, so these stay float.
"""

import math
from collections.abc import Mapping

import onnx_ir as ir

from ..model.reading import is_op
from ..model.traits import RESHAPES
from .records import Bounds

LEAST_DB = 45
"""Below it, rounding the stream once costs as much as a matrix of 8-bit weights does."""
SUMS = ("Add", "Sub", "Cast", "Identity", "Transpose", *RESHAPES)


def too_coarse(graph: ir.Graph, bounds: Mapping[str, Bounds], usual_row: Mapping[str, float]) -> set[str]:
    """What a norm reads, and what is summed to that, where its 16-bit step is too large for the norm's usual row."""
    sizes, found = dict(usual_row), set[str]()
    for node in reversed(graph):
        name = str(node.outputs[0].name)
        low, high = bounds.get(name, (0, 0))
        if name in sizes and (high - low) / 2**16 / math.sqrt(12) > sizes[name] / 10 ** (LEAST_DB / 20):
            found.add(name)
            for term in (str(value.name) for value in node.inputs if value and is_op(node, *SUMS)):
                sizes[term] = min(sizes[name], sizes.get(term, math.inf))
    return found
