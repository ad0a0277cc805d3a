"""Whether the inputs that a rewrite is not exact for can reach it, by the graph and by the measured ranges."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxfit.cache.blobs import Blob
from onnxfit.conf.capabilities.capability import Assumption

from ..model import graphs
from ..model.constants import constant
from ..model.editor import Editor
from ..model.reading import is_op
from ..samples.records import Ranges
from ..workspace import Workspace

LIMITS = {"finite": float(ir.DataType.FLOAT.max), "int32": 2.0**31}
"""The least magnitude that breaks each kind of assumption. In the ranges, infinity is the largest float."""
MAX_LINEAGE = 6
MASK = 3
"""The input of Attention that is meant to hold infinities."""


def exposed(workspace: Workspace, structure: Blob, assumption: Assumption) -> dict[str, tuple[str, ...]]:
    """The original's tensors that the assumption is about, each with the tensors before it, nearest first.

    If there are none, the graph alone shows that it holds.
    """
    model = graphs.read(workspace, structure)
    if model.functions:
        InlinePass()(model)
    Editor(model).infer()
    lineages: dict[str, tuple[str, ...]] = {}
    for node in model.graph.all_nodes():
        if is_op(node, *assumption.op_types):
            for value in _affected_values(node, assumption):
                lineages[str(value.name)] = _lineage(value)
    return {name: lineage for name, lineage in lineages.items() if lineage}


def breach(workspace: Workspace, tensors: dict[str, tuple[str, ...]], ranges: Ranges, kind: str) -> str | None:
    """Why the ranges do not show that the assumption holds, if they do not. They are of the rewritten model."""
    if ranges.error:
        return f"the ranges could not be measured: {ranges.error}"
    measured = ranges.bounds | ranges.integers
    for name, lineage in tensors.items():
        # A rewrite may have skipped a Reshape, so the nearest measured tensor is used.
        bounds = next((measured[each] for each in lineage if each in measured), (0, 0))
        extreme = max(bounds, key=abs)
        if abs(extreme) >= LIMITS[kind]:
            return f"{name} holds an infinity" if kind == "finite" else f"{name} reaches {extreme:.3g}"
    return None


def _affected_values(node: ir.Node, assumption: Assumption) -> list[ir.Value]:
    inputs = [
        value for place, value in enumerate(node.inputs) if value and (place, node.op_type) != (MASK, "Attention")
    ]
    if assumption.kind == "finite":
        return [value for value in inputs if value.dtype is None or value.dtype.is_floating_point()]
    return [value for value in (*inputs, *node.outputs) if value.dtype in (None, ir.DataType.INT64)]


def _lineage(value: ir.Value) -> tuple[str, ...]:
    """The names of a value, of its producer's first input, and so on a few times. Empty for a constant."""
    names: list[str] = []
    current: ir.Value | None = value
    while current is not None and constant(current) is None and len(names) < MAX_LINEAGE:
        names.append(str(current.name))
        source = current.producer()
        current = source.inputs[0] if source and source.inputs and not is_op(source, "Shape", "Size") else None
    return tuple(names)
