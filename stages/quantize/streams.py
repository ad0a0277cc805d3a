"""Residual streams that 16 bits cannot hold, and the inputs of the layers that make their huge values.

In many language models a few tokens have values thousands of times as large as the others. Those set the step, and a
norm then scales each ordinary row up, with its rounding errors. Half precision has no such fault, so these stay float.
"""

import math
from collections.abc import Mapping

import onnx_ir as ir

from ..model.reading import is_op
from ..model.traits import RESHAPES
from .records import Bounds

LEAST_DB = 45
"""Below it, rounding the stream once costs as much as a matrix of 8-bit weights does."""
LEAST_DB_FOR_A_LAYER = 30
"""Its errors reach only one branch, and it takes the layer's weights into floats with it."""
SUMS = ("Add", "Sub", "Cast", "Identity", "Transpose", *RESHAPES)


def too_coarse(graph: ir.Graph, bounds: Mapping[str, Bounds], typical_rms: Mapping[str, float]) -> set[str]:
    """The tensors whose 16-bit step is too large for the norm that they feed, directly or through sums.

    `typical_rms` has, for the input of each norm, the root mean square of its usual row.
    """
    rms_at_norm = dict(typical_rms)
    coarse: set[str] = set()
    for node in reversed(graph):
        name = str(node.outputs[0].name)
        if name not in rms_at_norm or not _is_too_coarse(bounds.get(name, (0, 0)), rms_at_norm[name], LEAST_DB):
            continue
        coarse.add(name)
        if is_op(node, *SUMS):
            for term in (str(value.name) for value in node.inputs if value):
                rms_at_norm[term] = min(rms_at_norm[name], rms_at_norm.get(term, math.inf))
    return coarse


def too_coarse_for_layers(bounds: Mapping[str, Bounds], typical_rms: Mapping[str, float]) -> set[str]:
    """The inputs of layers in which a few tokens, mostly the first, leave too few steps for the others."""
    return {
        name for name, rms in typical_rms.items() if _is_too_coarse(bounds.get(name, (0, 0)), rms, LEAST_DB_FOR_A_LAYER)
    }


def _is_too_coarse(bounds: Bounds, signal_rms: float, least_db: float) -> bool:
    rounding_rms = (bounds[1] - bounds[0]) / 2**16 / math.sqrt(12)
    return bool(rounding_rms > signal_rms / 10 ** (least_db / 20))
