"""The range of every tensor, on the CPU. Each is reduced inside the graph, so memory stays that of one run."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.editor import Editor
from ..model.reading import is_op, operand, opset
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.client import readable
from ..workspace import Workspace
from .records import Ranges, Samples
from .running import running, stored

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
LARGEST = float(np.finfo(np.float32).max)
SAME_RANGE = ("Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
ROWS = {"Softmax": 0, "Attention": 3}
"""The input whose rows must each keep a value that is not masked."""
Figure = tuple[str, str]
"""A tensor's name, and "min", "max" or "row"."""


def ranges(workspace: Workspace, model: Model, typed: Blob, feeds: Samples) -> Ranges:
    """Of those tensors that `typed` has too. That is the graph as ONNX Runtime loads it, which knows their types."""
    if feeds.error:
        return Ranges(error=feeds.error)
    loaded = graphs.read_proto(workspace, typed).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*loaded.input, *loaded.value_info, *loaded.output)}
    opened = graphs.read(workspace, model.graph)
    figures, copies = _watch(opened, {name for name, element in types.items() if element in (*FLOATS, *INTEGERS)})
    if not figures:
        return Ranges()
    lowest = highest = np.full(len(figures), np.nan)
    try:
        with running(workspace, graphs.serialize(opened), stored(workspace, feeds.samples), "disable") as (_, results):
            for result in results:
                if isinstance(result, str):
                    return Ranges(error=readable(result))
                found = np.array([result[name] for name in figures.values()], float)
                lowest, highest = np.fmin(lowest, found), np.fmax(highest, found)
    except Refused as error:
        return Ranges(error=readable(error))
    finite = np.nan_to_num([lowest, highest]).clip(-LARGEST, LARGEST).tolist()
    low, high = (dict(zip(figures, each, strict=True)) for each in finite)
    bounds = {name: (low[name, "min"], high[name, "max"]) for name, what in figures if what == "min"}
    bounds = {name: pair for name, pair in bounds.items() if pair[0] <= pair[1]}  # Or else it is empty.
    for name, source in copies.items():
        bounds |= {name: bounds[source]} if source in bounds else {}
    integers = {name: bounds.pop(name) for name in list(bounds) if types[name] in INTEGERS}
    return Ranges(bounds, {name: low[name, what] for name, what in figures if what == "row"}, integers=integers)


def _watch(model: ir.Model, names: set[str]) -> tuple[dict[Figure, str], dict[str, str]]:
    """Make the figures the model's outputs. Returns their names, and the tensors that have another one's range."""
    graph, editor = model.graph, Editor(model)
    graph.register_initializer(last_axis := editor.new_value("last_axis", ir.tensor([-1], ir.DataType.INT64)))
    figures, copies, ordered = dict[Figure, ir.Value](), dict[str, str](), list[ir.Node]()

    def reduced(op_type: str, x: ir.Value, *axes: ir.Value, **attributes: Any) -> ir.Value:
        result = editor.new_value(f"{x.name}/{op_type}")
        ordered.append(ir.node(op_type, [x, *axes], {"keepdims": 0, **attributes}, outputs=[result]))
        return result

    def watch(values: Iterable[ir.Value]) -> None:
        for value in (value for value in values if value.name in names):
            figures[str(value.name), "min"] = reduced("ReduceMin", value)
            figures[str(value.name), "max"] = reduced("ReduceMax", value)

    watch(graph.inputs)
    for node in graph:
        ordered.append(node)
        if is_op(node, *SAME_RANGE) and (x := node.inputs[0]) and {x.name, node.outputs[0].name} <= names:
            copies[str(node.outputs[0].name)] = str(x.name)
            continue
        watch(node.outputs)
        rows = operand(node, ROWS[node.op_type]) if is_op(node, *ROWS) else None
        if rows and rows.name in names and node.attributes.get_int("axis", -1) in (-1, 3):
            is_new = opset(model.opset_imports) >= 18
            tops = reduced("ReduceMax", rows, last_axis) if is_new else reduced("ReduceMax", rows, axes=[-1])
            figures[str(rows.name), "row"] = reduced("ReduceMin", tops)
    graph.extend(ordered)  # This moves those that it has. Each reduction follows its tensor, which can then be freed.
    graph.outputs[:] = figures.values()
    return {figure: str(value.name) for figure, value in figures.items()}, copies
