"""The features that matter for one subject alone.

A measured rule passes only the features that it lists. So a new one needs a step in conf/migrations.py.
"""

import math
import string
from collections.abc import Callable, Mapping

import onnx_ir as ir

from ..model import reading
from ..model.constants import axes_of, constant, scalar
from ..model.qdq import dequantizer
from ..model.reading import attribute, captures, operand, static
from ..model.signs import is_never_negative, is_power_of_two
from ..model.windows import POOLS, nearest, windows
from .records import Features
from .units import Unit, kind

NEGATIVE = INDICES, DIVIDEND = "negative indices", "negative dividend"
USUAL_PICKS = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}
"""The three nearest Resizes that hardware tends to have."""


def particulars(unit: Unit) -> Features:
    if unit.is_pattern:
        own = OF_PATTERNS[unit.subject](unit) if unit.subject in OF_PATTERNS else {}
        return own | _between(unit)
    return OF_OPERATORS[unit.core.op_type](unit.core) if unit.core.op_type in OF_OPERATORS else {}


def known_dims(value: ir.Value | None) -> list[int]:
    """Unknown sizes are -1."""
    return [size if isinstance(size, int) else -1 for size in value.shape] if value and value.shape else []


def flag(condition: object) -> str:
    return "yes" if condition else "no"


def _setting(node: ir.Node, name: str, place: int) -> list[float]:
    """The numbers of an attribute, or of the constant input that took its place."""
    tensor = constant(reading.operand(node, place))
    given = [] if tensor is None or isinstance(tensor, ir.ExternalTensor) else [*tensor.numpy().flat]
    return list(reading.attribute(node, name, given))


def _equation(node: ir.Node) -> Features:
    """Letters are renamed in order of appearance."""
    text = "".join(node.attributes.get_string("equation", "").split())
    letters = "".join(dict.fromkeys(filter(str.isalpha, text)))
    return {"equation": text.translate(str.maketrans(letters, string.ascii_letters[: len(letters)]))}


def _resized(node: ir.Node) -> Features:
    before, after = known_dims(node.inputs[0]), known_dims(node.outputs[0])
    whole = all(old > 0 and new % old == 0 for old, new in zip(before, after, strict=False))
    return {"resizes": "space" if before[:2] == after[:2] else "batch or channels", "whole factor": flag(whole)}


def _padded(node: ir.Node) -> Features:
    pads, dims = _setting(node, "pads", 1), known_dims(node.inputs[0])
    reach = any(pad >= size for pad, size in zip(pads, dims * 2, strict=False))
    return {"pads": "negative" if min(pads, default=0) < 0 else "beyond the size" if reach else "positive"}


def _between_quantizers(node: ir.Node) -> Features:
    is_between = (x := node.inputs[0]) is not None and kind(x) == "quantized"
    return dict.fromkeys(("in0.type", "out.type"), f"quantized {str(x.dtype).lower()}") if x and is_between else {}


def _stepped(node: ir.Node) -> Features:
    steps = set(_setting(node, "steps", 4)) - {1}
    return {"steps": "ones" if not steps else "backward" if min(steps) < 0 else "strided"}


def _captured(node: ir.Node) -> Features:
    kinds = set(map(kind, captures(node)))
    return {f"captures {each}": flag(each in kinds) for each in ("constant", "input", "computed")}


def _scaled(unit: Unit) -> Features:
    kinds = [kind(value) for value in unit.nodes[-1].inputs if value]
    return {"weight": "none" if "constant" not in kinds else "left" if kinds[0] == "constant" else "right"}


def _transposed(unit: Unit) -> Features:
    perm, dims = list(unit.core.attributes.get_ints("perm", ())), known_dims(unit.core.inputs[0])
    moves_blocks = perm in ([0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4])  # SpaceToDepth's two orders
    keeps_unit = any(size == 1 and perm[axis] == axis for axis, size in enumerate(dims[: len(perm)]))
    is_space_to_depth = moves_blocks and len(dims) == 6 and dims[3] == dims[5]
    return {"keeps a unit axis": flag(keeps_unit), "space to depth": flag(is_space_to_depth)}


def _between(unit: Unit) -> Features:
    is_fed = any(kind(value) in ("computed", "quantized") for value in unit.nodes[0].inputs if value)
    return {"neighbours": flag(is_fed or unit.nodes[-1].outputs[0].uses())}


def _few(number: int, most: int) -> str:
    return str(number) if number <= most else "more"


def _pooled(node: ir.Node) -> Features:
    """A provider has kernels of its own for small windows, and each has its own way with the edges."""
    if not (shape := static(node.inputs[0])) or not (axes := windows(node, shape)):
        return {}

    def margin(sizes: list[int]) -> str:
        is_wide = any(size > (each.span - 1) // 2 for size, each in zip(sizes, axes, strict=True))
        return "beyond the centre" if is_wide else "within" if any(sizes) else "no"

    is_dropped = any(each.count < each.steps for each in axes)
    return {
        "kernel": _few(max(each.kernel for each in axes), 3),
        "stride": _few(max(each.stride for each in axes), 2),
        "channels": "1" if shape[1] == 1 else "few" if shape[1] < 16 else "many",
        "pads before": margin([each.before for each in axes]),
        "pads after": margin([each.after for each in axes]),
        "overhang": "a whole window" if is_dropped else flag(any(each.reach > each.after for each in axes)),
    }


def _upconvolved(node: ir.Node) -> Features:
    x, kernel, y = (known_dims(value)[2:] for value in (node.inputs[0], operand(node, 1), node.outputs[0]))
    strides, dilations, pads = (
        attribute(node, n, [k] * len(x)) for n, k in (("strides", 1), ("dilations", 1), ("pads", 0))
    )
    axes = zip(x, kernel, y, strides, dilations, pads, strict=False)
    is_beyond = any(out + pad > (n - 1) * step + (k - 1) * gap + 1 for n, k, out, step, gap, pad in axes)
    return {"stride": _few(max(strides, default=1), 2), "beyond the last tap": flag(is_beyond)} | _scales(node)


def _scales(node: ir.Node) -> Features:
    """Whether a weight has a scale for each output channel, or along another axis."""
    source = dequantizer(operand(node, 1))
    if not source or math.prod(known_dims(operand(source, 1))) <= 1 or not (rank := len(known_dims(source.inputs[0]))):
        return {}
    own = {"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - attribute(node, "transB", 0)}.get(node.op_type, rank - 1)
    return {"scales along": "the outputs" if attribute(source, "axis", 1) % rank == own else "another axis"}


def _sampled(node: ir.Node) -> Features:
    before, after = static(node.inputs[0]) or [], static(node.outputs[0]) or []
    listed, places = _setting(node, "scales", min(2, len(node.inputs) - 1)), attribute(node, "axes", range(len(before)))
    scales = {axis % len(before): float(scale) for axis, scale in zip(places, listed, strict=False) if before}
    axes = [(n, m, scales.get(at, m / n)) for at, (n, m) in enumerate(zip(before, after, strict=False)) if n and m]
    axes = [(n, m, scale) for n, m, scale in axes if scale != 1]
    found = {
        "exact scale": flag(all(abs(n * s - m) < 1e-4 for n, m, s in axes)),
        "to one": flag(1 in [m for _, m, _ in axes]),
    }
    if attribute(node, "mode", "nearest") == "nearest":
        is_old = node.op_type == "Upsample" or len(node.inputs) == 2
        frame = attribute(node, "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
        own = [
            nearest(*axis, frame, attribute(node, "nearest_mode", "floor" if is_old else "round_prefer_floor"))
            for axis in axes
        ]
        for usual in USUAL_PICKS.items():
            others = (nearest(n, m, m / n, *usual) for n, m, _ in axes)
            found[f"picks as {usual[0]}"] = flag(all((a == b).all() for a, b in zip(own, others, strict=True)))
    return found


def _indexed(node: ir.Node) -> Features:
    indices = node.inputs[node.op_type != "OneHot"]
    return {INDICES: "no" if is_never_negative(indices) else "possible" if constant(indices) is None else "constant"}


def _batched(node: ir.Node) -> Features:
    return {"batch": "1" if known_dims(node.inputs[0])[:1] == [1] else "more"}


def _divided(node: ir.Node) -> Features:
    """A provider may shift where it should divide, which rounds a negative number the other way."""
    if not (x := node.inputs[0]) or not x.dtype or not x.dtype.is_integer():
        return {}
    found = {"by a power of two": flag(is_power_of_two(operand(node, 1)))}
    return found | {DIVIDEND: "no" if is_never_negative(x) else "possible" if constant(x) is None else "constant"}


def _classes(node: ir.Node) -> Features:
    shape, axis = known_dims(node.inputs[0]), attribute(node, "axis", -1)
    return {"classes": "1" if shape[axis:][:1] == [1] else "more"}


def _bounded(node: ir.Node) -> Features:
    low, high = (attribute(node, name, scalar(operand(node, place))) for place, name in ((1, "min"), (2, "max")))
    return {"crossed bounds": flag(low is not None and high is not None and low > high)}


def _reduced(node: ir.Node) -> Features:
    terms = math.prod(known_dims(node.inputs[0])) / (math.prod(known_dims(node.outputs[0])) or 1)
    found = {"no axes": flag(axes_of(node) == [])}
    return found | ({"terms": "many" if terms > 1 << 15 else "few"} if node.op_type == "ReduceLogSumExp" else {})


def _selected(node: ir.Node) -> Features:
    """A provider takes a NonMaxSuppression whose result is declared with a fixed size, and that must be the limit."""
    limit, scores = scalar(operand(node, 2)) or 0, known_dims(node.inputs[1])
    return {"sized for the limit": flag(known_dims(node.outputs[0])[:1] == [limit * math.prod(scores[:2])])}


def _joined(node: ir.Node) -> Features:
    earlier = list(node.graph.inputs)[:-1] if node.graph else []
    return {"an empty input before another": flag(any(0 in known_dims(v) and v in earlier for v in node.inputs))}


def _gathered(node: ir.Node) -> Features:
    indices = {"indices": "negative" if min(_setting(node, "indices", 1), default=0) < 0 else "other"}
    return indices | _batched(node) if len(known_dims(node.outputs[0])) == 5 else indices


OF_OPERATORS: Mapping[str, Callable[[ir.Node], Features]] = {
    **dict.fromkeys(POOLS, _pooled),
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _scales),
    **dict.fromkeys(("GatherElements", "GatherND", "OneHot", "ScatterElements", "ScatterND"), _indexed),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _classes),
    **dict.fromkeys(("ReduceLogSumExp", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _reduced),
    **dict.fromkeys(("Resize", "Upsample"), lambda node: _resized(node) | _sampled(node)),
    "Clip": _bounded,
    "Concat": _joined,
    "ConvTranspose": _upconvolved,
    "Div": _divided,
    "Einsum": _equation,
    "Gather": _gathered,
    "If": _captured,
    "NonMaxSuppression": _selected,
    "Pad": _padded,
    "RMSNormalization": _batched,
    "Slice": _stepped,
    "Transpose": _between_quantizers,
}
OF_PATTERNS: Mapping[str, Callable[[Unit], Features]] = {
    "pattern:reshape_transpose_reshape": _transposed,
    "pattern:rms_norm": _scaled,
}
