"""The range of every tensor, on the CPU. One pass serves the check for half precision and calibration."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.constants import Array, weight_of
from ..model.editor import Editor
from ..model.reading import ROW_NORMS, is_op, operand
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.client import readable
from ..runtime.values import encode
from ..workspace import Workspace
from .records import Ranges, Samples
from .watching import Figure, Watch

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
LARGEST = float(np.finfo(np.float32).max)
TINY = np.array(1e-30, np.float32)
SAME_RANGE = ("Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
ROWS = {"Softmax": 0, "Attention": 3}
"""The input whose rows must each keep a value that is not masked."""
MASKED = -1e3
"""A row with no score above this is all masked."""
MERGED = dict.fromkeys(("min", "row", "live row", "usual"), np.fmin) | {
    "max": np.fmax,
    "peak": np.fmax,
    "energy": np.add,
}


def ranges(workspace: Workspace, model: Model, typed: Blob, feeds: Samples, calibrates: bool = False) -> Ranges:
    """`typed` is the graph as ONNX Runtime loads it. Only to calibrate are the tensors wanted that it fuses away."""
    if feeds.error:
        return Ranges(error=feeds.error)
    loaded, opened = graphs.read_proto(workspace, typed).graph, graphs.read(workspace, model.graph)
    types = {v.name: v.type.tensor_type.elem_type for v in (*loaded.input, *loaded.value_info, *loaded.output)}
    if calibrates:
        (editor := Editor(opened)).infer()
        results = (value for node in opened.graph for value in node.outputs)
        types |= {str(v.name): v.type.dtype for v in results if isinstance(v.type, ir.TensorType)}
        editor.finish()
    watch = Watch(opened)
    copies = _place(watch, {name for name, element in types.items() if element in (*FLOATS, *INTEGERS)}, calibrates)
    found: dict[Figure, Array] = {}
    try:
        for own in watch.run(workspace, feeds) if watch.figures else ():
            found = {key: MERGED[key[1]](found[key], value) for key, value in own.items()} if found else own
    except Refused as error:
        return Ranges(error=readable(error))

    def numbers(what: str) -> dict[str, float]:
        own = {name: float(value) for (name, kind), value in found.items() if kind == what}
        return dict(zip(own, np.nan_to_num([*own.values()]).clip(-LARGEST, LARGEST).tolist(), strict=True))

    highest = numbers("max")
    bounds = {name: (low, highest[name]) for name, low in numbers("min").items() if low <= highest[name]}  # Not empty.
    for name, source in copies.items():
        bounds |= {name: bounds[source]} if source in bounds else {}
    integers = {name: bounds.pop(name) for name in list(bounds) if types[name] in INTEGERS}
    channels = {n: np.stack([v, found[n, "energy"]]) for (n, kind), v in found.items() if kind == "peak"}
    stored = workspace.blobs.put(encode(channels)) if channels else None
    return Ranges(bounds, numbers("row"), None, integers, numbers("live row"), stored, numbers("usual"))


def _place(watch: Watch, names: set[str], calibrates: bool) -> dict[str, str]:
    """Returns the tensors that have another one's range."""
    figures, copies = watch.figures, dict[str, str]()

    def extremes(values: Iterable[ir.Value]) -> None:
        for value in (value for value in values if value.name in names):
            figures[str(value.name), "min"] = watch.reduce("ReduceMin", value)
            figures[str(value.name), "max"] = watch.reduce("ReduceMax", value)

    def visit(node: ir.Node) -> None:
        x = operand(node, 0)
        if is_op(node, *SAME_RANGE) and x and x.const_value is None and {x.name, node.outputs[0].name} <= names:
            copies[str(node.outputs[0].name)] = str(x.name)
            return
        extremes(node.outputs)
        rows = operand(node, ROWS[node.op_type]) if is_op(node, *ROWS) else None
        if rows and rows.name in names and node.attributes.get_int("axis", -1) in (-1, 3):
            figures[str(rows.name), "row"] = watch.reduce("ReduceMin", tops := watch.reduce("ReduceMax", rows, -1))
            if calibrates:
                is_live = watch.add("Greater", wide := watch.add("Cast", tops, to=1), np.array(MASKED, np.float32))
                live = watch.add("Where", is_live, wide, np.array(LARGEST, np.float32))
                figures[str(rows.name), "live row"] = watch.reduce("ReduceMin", live)
        if calibrates and x and (width := channels_of(node)) and (str(x.name), "peak") not in figures:
            flat = watch.add("Reshape", x, np.array([-1, width], np.int64))
            figures[str(x.name), "peak"] = watch.reduce("ReduceMax", watch.add("Abs", flat), 0)
            figures[str(x.name), "energy"] = watch.reduce("ReduceSumSquare", flat, 0)
        if calibrates and x and is_op(node, *ROW_NORMS):
            wide = watch.add("Cast", x, to=1)
            squares = watch.add("Add", watch.reduce("ReduceMean", watch.add("Mul", wide, wide), -1), TINY)
            usual = watch.add("Exp", watch.reduce("ReduceMean", watch.add("Log", squares)))
            figures[str(x.name), "usual"] = watch.add("Sqrt", usual)

    extremes(watch.model.graph.inputs)
    watch.place(visit)
    return copies


def channels_of(node: ir.Node) -> int | None:
    """For a MatMul by a float32 matrix of weights: how many channels it sums over."""
    weight = weight_of(operand(node, 1)) if is_op(node, "MatMul") else None
    is_matrix = weight is not None and weight.dtype == ir.DataType.FLOAT and len(weight.shape) == 2
    return weight.shape.numpy()[0] if weight is not None and is_matrix else None
