"""The range of every tensor, on the CPU. One pass serves the check for half precision and calibration."""

import re
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnxfit.cache.blobs import Blob

from ..model import graphs, protos
from ..model.constants import Array, scalar, weight_of
from ..model.draft import given
from ..model.editor import Editor
from ..model.reading import ROW_NORMS, attribute, is_op, operand, opset
from ..model.records import SMALLEST_NORMAL, Model
from ..model.traits import KEEP_ALL_VALUES
from ..patterns import roots
from ..runtime.children import Refused
from ..runtime.client import readable
from ..runtime.values import encode
from ..workspace import Workspace
from .records import Ranges, Samples
from .underflow import sensitive_input, underflow
from .watching import Figure, Watch

FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
LARGEST = float(np.finfo(np.float32).max)
ONE = np.ones((), np.float32)
TINY = np.array(1e-30, np.float32)
ROWS = {"Softmax": 0, "Attention": 3}
"""The input whose rows must each keep a value that is not masked."""
MASKED = -1e3
"""A row with no score above this is all masked."""
ADDED_TO_NAMES = re.compile("^(_if_(then|else)_branch_)+|_(pre_q|post_dq)$")
"""By ONNX Runtime, where it inlines an If whose condition is constant, and where it moves a quantizer."""
ROUNDS_TO_ZERO = 2.0**-25
MERGED = {"max": np.fmax, "score": np.fmax, "peak": np.fmax, "typical": np.fmax, "energy": np.add}
"""How the figures of two samples are merged. Of any other kind, the lower is kept."""


def ranges(workspace: Workspace, model: Model, typed: Blob, feeds: Samples, calibrates: bool = False) -> Ranges:
    """`typed` is the graph as ONNX Runtime loads it. Only to calibrate are the tensors wanted that it fuses away."""
    if feeds.error:
        return Ranges(error=feeds.error)
    opened = _inlined(workspace, model)
    declared = [*protos.declarations(graphs.read_proto(workspace, typed))]
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in declared}
    types = {value.name: value.type.tensor_type.elem_type for value in declared}
    own_names = {value.name for node in opened.graph.all_nodes() for value in node.outputs}
    renamed = {name: ADDED_TO_NAMES.sub("", name) for name in types.keys() - own_names if ADDED_TO_NAMES.search(name)}
    types |= {own: types[name] for name, own in renamed.items()}
    if calibrates:
        editor = Editor(opened)
        editor.infer()
        results = (value for node in opened.graph for value in node.outputs)
        types |= {str(v.name): v.type.dtype for v in results if isinstance(v.type, ir.TensorType)}
        editor.finish()
    watch = Watch(opened)
    copies = _place(watch, types, ranks, calibrates)
    figures: dict[Figure, Array] = {}
    try:
        for of_sample in watch.run(workspace, feeds) if watch.figures else ():
            for figure, value in of_sample.items():
                merge = MERGED.get(figure[1], np.fmin)
                figures[figure] = merge(figures[figure], value) if figure in figures else value
    except Refused as error:
        return Ranges(error=readable(error))

    def numbers(what: str) -> dict[str, float]:
        by_name = {name: float(value) for (name, kind), value in figures.items() if kind == what}
        return dict(zip(by_name, np.nan_to_num([*by_name.values()]).clip(-LARGEST, LARGEST).tolist(), strict=True))

    highest = numbers("max")
    bounds = {name: (low, highest[name]) for name, low in numbers("min").items() if low <= highest[name]}  # Not empty.
    for name, source in (*copies.items(), *sorted(renamed.items())):
        bounds |= {name: bounds[source]} if source in bounds else {}
    integers = {name: bounds.pop(name) for name in list(bounds) if types[name] in INTEGERS}
    channels = {n: np.stack([v, figures[n, "energy"]]) for (n, kind), v in figures.items() if kind == "peak"}
    stored = workspace.blobs.put(encode(channels)) if channels else None
    rows = numbers("row")
    rows |= {name: rows[own] for name, own in sorted(renamed.items()) if own in rows}
    tiny = {name for name, least in numbers("least").items() if least < SMALLEST_NORMAL}
    return Ranges(
        bounds=bounds,
        lowest_row=rows,
        integers=integers,
        lowest_live_row=numbers("live row"),
        channels=stored,
        usual_row=numbers("usual"),
        usual_layer_input=numbers("typical"),
        negative_zeros=tuple(name for name, lowest in numbers("reciprocal").items() if lowest < -1 / ROUNDS_TO_ZERO),
        scores=numbers("score"),
        underflow=underflow(workspace, _inlined(workspace, model), sorted(tiny), feeds) if tiny else None,
    )


def _inlined(workspace: Workspace, model: Model) -> ir.Model:
    """Without local functions. Their tensors then have the names that analysis knows them by."""
    opened = graphs.read(workspace, model.graph)
    if opened.functions:
        InlinePass()(opened)
    return opened


def _place(watch: Watch, types: dict[str, int], ranks: dict[str, int], calibrates: bool) -> dict[str, str]:
    """Returns the tensors that have another one's range."""
    copies: dict[str, str] = {}
    floats = {name for name, element in types.items() if element in FLOATS}
    names = floats | {name for name, element in types.items() if element in INTEGERS}

    def watch_extremes(values: Iterable[ir.Value]) -> None:
        for value in (value for value in values if value.name in names):
            watch.figures[str(value.name), "min"] = watch.reduce("ReduceMin", value)
            watch.figures[str(value.name), "max"] = watch.reduce("ReduceMax", value)

    def visit_for_ranges(node: ir.Node) -> None:
        x = operand(node, 0)
        is_copy = (
            is_op(node, *KEEP_ALL_VALUES) and x and x.const_value is None and {x.name, node.outputs[0].name} <= names
        )
        if x and is_copy and node.graph is watch.model.graph:
            copies[str(node.outputs[0].name)] = str(x.name)
            return
        watch_extremes(node.outputs)
        if (rows := _masked_rows(node)) and rows.name in names:
            watch.figures[str(rows.name), "row"] = watch.reduce("ReduceMin", watch.reduce("ReduceMax", rows, -1))
        _watch_near_zero(watch, node, floats)
        if is_op(node, "Attention") and (rank := ranks.get(str(node.outputs[0].name))):
            peak = watch.reduce("ReduceMax", watch.add("Abs", _scores_of(watch, node, is_packed=rank == 3)))
            watch.figures[str(node.outputs[0].name), "score"] = peak

    def visit_for_calibration(node: ir.Node) -> None:
        visit_for_ranges(node)
        _watch_for_calibration(watch, node, names)

    watch_extremes(watch.model.graph.inputs)
    watch.place(visit_for_calibration if calibrates else visit_for_ranges, visit_in_body=visit_for_ranges)
    return copies


def _watch_near_zero(watch: Watch, node: ir.Node, floats: set[str]) -> None:
    x = sensitive_input(node)
    if x is None or x.name not in floats:
        return
    wide = watch.add("Cast", x, to=ir.DataType.FLOAT)
    if is_op(node, "Pow"):
        watch.figures[str(x.name), "reciprocal"] = watch.reduce("ReduceMin", watch.add("Reciprocal", wide))
        if (scalar(node.inputs[1]) or 0) >= 1:
            return
    root = roots.root(node.outputs[0]) or roots.reciprocal_root(node.outputs[0]) or roots.root(x)
    is_norm = root and root.reduction and not is_op(node, "Log")  # A norm's epsilon is judged by its range alone.
    if node.graph is watch.model.graph and not is_norm and opset(watch.model.opset_imports) >= 9:
        sizes = watch.add("Abs", wide)
        not_zero = watch.add("Where", watch.add("Greater", sizes, np.zeros((), np.float32)), sizes, ONE)
        watch.figures[str(node.outputs[0].name), "least"] = watch.reduce("ReduceMin", not_zero)


def _scores_of(watch: Watch, attention: ir.Node, is_packed: bool) -> ir.Value:
    """The scaled products of its queries and its new keys, as floats."""
    query, key = (watch.add("Cast", given(each), to=ir.DataType.FLOAT) for each in attention.inputs[:2])
    if is_packed:
        query = _by_head(watch, query, attribute(attention, "q_num_heads"))
        key = _by_head(watch, key, attribute(attention, "kv_num_heads"))
    size = watch.add("Shape", key, start=3)
    grouped = watch.add("Concat", watch.add("Shape", key, end=2), np.array([-1], np.int64), size, axis=0)
    products = watch.add("MatMul", watch.add("Reshape", query, grouped), watch.add("Transpose", key, perm=[0, 1, 3, 2]))
    if scale := attribute(attention, "scale"):
        return watch.add("Mul", products, np.array(scale, np.float32))
    return watch.add("Div", products, watch.add("Sqrt", watch.add("Cast", size, to=ir.DataType.FLOAT)))


def _by_head(watch: Watch, packed: ir.Value, heads: int) -> ir.Value:
    return watch.add(
        "Transpose", watch.add("Reshape", packed, np.array([0, 0, heads, -1], np.int64)), perm=[0, 2, 1, 3]
    )


def _masked_rows(node: ir.Node) -> ir.Value | None:
    is_over_rows = is_op(node, *ROWS) and node.attributes.get_int("axis", -1) in (-1, 3)
    return operand(node, ROWS[node.op_type]) if is_over_rows else None


def _watch_for_calibration(watch: Watch, node: ir.Node, names: set[str]) -> None:
    figures, x = watch.figures, operand(node, 0)
    if (rows := _masked_rows(node)) and rows.name in names:
        tops = watch.add("Cast", watch.reduce("ReduceMax", rows, -1), to=1)
        is_live = watch.add("Greater", tops, np.array(MASKED, np.float32))
        live = watch.add("Where", is_live, tops, np.array(LARGEST, np.float32))
        figures[str(rows.name), "live row"] = watch.reduce("ReduceMin", live)
    if x and (width := channels_of(node)) and (str(x.name), "peak") not in figures:
        flat = watch.add("Reshape", x, np.array([-1, width], np.int64))
        figures[str(x.name), "peak"] = watch.reduce("ReduceMax", watch.add("Abs", flat), 0)
        figures[str(x.name), "energy"] = watch.reduce("ReduceSumSquare", flat, 0)
        energies = watch.reduce("ReduceSumSquare", flat, 1)
        is_live = watch.add("Greater", energies, TINY)
        live = watch.add("Where", is_live, energies, watch.add("Add", watch.reduce("ReduceMean", energies), TINY))
        usual = watch.add("Exp", watch.reduce("ReduceMean", watch.add("Log", live)))
        figures[str(x.name), "typical"] = watch.add("Sqrt", watch.add("Div", usual, np.array(width, np.float32)))
    if x and is_op(node, *ROW_NORMS):
        wide = watch.add("Cast", x, to=1)
        squares = watch.add("Add", watch.reduce("ReduceMean", watch.add("Mul", wide, wide), -1), TINY)
        usual = watch.add("Exp", watch.reduce("ReduceMean", watch.add("Log", squares)))
        figures[str(x.name), "usual"] = watch.add("Sqrt", usual)


def channels_of(node: ir.Node) -> int | None:
    """For a product with a float32 matrix of weights, which is not transposed: how many channels it sums over."""
    is_plain_gemm = is_op(node, "Gemm") and not (attribute(node, "transA") or attribute(node, "transB"))
    weight = weight_of(operand(node, 1)) if is_plain_gemm or is_op(node, "MatMul") else None
    is_matrix = weight is not None and weight.dtype == ir.DataType.FLOAT and len(weight.shape) == 2
    return weight.shape.numpy()[0] if weight is not None and is_matrix else None
