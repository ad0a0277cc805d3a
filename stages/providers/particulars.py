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

INDICES = "negative indices"
DIVIDEND = "negative dividend"
NEGATIVE = (INDICES, DIVIDEND)
USUAL_PICKS = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}
"""The three nearest Resizes that hardware tends to have."""


def particulars(unit: Unit) -> Features:
    if unit.is_pattern:
        of_pattern = OF_PATTERNS[unit.subject](unit) if unit.subject in OF_PATTERNS else {}
        return of_pattern | _neighbour_features(unit)
    return OF_OPERATORS[unit.core.op_type](unit.core) if unit.core.op_type in OF_OPERATORS else {}


def known_dims(value: ir.Value | None) -> list[int]:
    """A value's shape, with -1 for each unknown size."""
    return [size if isinstance(size, int) else -1 for size in value.shape] if value and value.shape else []


def flag(condition: object) -> str:
    return "yes" if condition else "no"


def _setting(node: ir.Node, name: str, place: int) -> list[float]:
    """The numbers of an attribute, or of the constant input that took its place."""
    tensor = constant(reading.operand(node, place))
    given = [] if tensor is None or isinstance(tensor, ir.ExternalTensor) else [*tensor.numpy().flat]
    return list(reading.attribute(node, name, given))


def _einsum_features(node: ir.Node) -> Features:
    """The equation, with its letters renamed in order of appearance."""
    text = "".join(node.attributes.get_string("equation", "").split())
    letters = "".join(dict.fromkeys(filter(str.isalpha, text)))
    return {"equation": text.translate(str.maketrans(letters, string.ascii_letters[: len(letters)]))}


def _resize_shape_features(node: ir.Node) -> Features:
    before, after = known_dims(node.inputs[0]), known_dims(node.outputs[0])
    whole = all(old > 0 and new % old == 0 for old, new in zip(before, after, strict=False))
    return {"resizes": "space" if before[:2] == after[:2] else "batch or channels", "whole factor": flag(whole)}


def _pad_features(node: ir.Node) -> Features:
    pads = _setting(node, "pads", 1)
    if min(pads, default=0) < 0:
        return {"pads": "negative"}
    dims = known_dims(node.inputs[0])
    is_beyond = any(pad >= size for pad, size in zip(pads, dims * 2, strict=False))
    return {"pads": "beyond the size" if is_beyond else "positive"}


def _transpose_features(node: ir.Node) -> Features:
    """A Transpose between a QuantizeLinear and its DequantizeLinear counts as quantized."""
    x = node.inputs[0]
    if x is None or kind(x) != "quantized":
        return {}
    return dict.fromkeys(("in0.type", "out.type"), f"quantized {str(x.dtype).lower()}")


def _slice_features(node: ir.Node) -> Features:
    steps = set(_setting(node, "steps", 4)) - {1}
    if not steps:
        return {"steps": "ones"}
    return {"steps": "backward" if min(steps) < 0 else "strided"}


def _capture_features(node: ir.Node) -> Features:
    kinds = set(map(kind, captures(node)))
    return {f"captures {each}": flag(each in kinds) for each in ("constant", "input", "computed")}


def _rms_norm_features(unit: Unit) -> Features:
    kinds = [kind(value) for value in unit.nodes[-1].inputs if value]
    if "constant" not in kinds:
        return {"weight": "none"}
    return {"weight": "left" if kinds[0] == "constant" else "right"}


def _reshape_transpose_features(unit: Unit) -> Features:
    perm = list(unit.core.attributes.get_ints("perm", ()))
    dims = known_dims(unit.core.inputs[0])
    moves_blocks = perm in ([0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4])  # SpaceToDepth's two orders
    keeps_unit = any(size == 1 and perm[axis] == axis for axis, size in enumerate(dims[: len(perm)]))
    is_space_to_depth = moves_blocks and len(dims) == 6 and dims[3] == dims[5]
    return {"keeps a unit axis": flag(keeps_unit), "space to depth": flag(is_space_to_depth)}


def _neighbour_features(unit: Unit) -> Features:
    is_fed = any(kind(value) in ("computed", "quantized") for value in unit.nodes[0].inputs if value)
    return {"neighbours": flag(is_fed or unit.nodes[-1].outputs[0].uses())}


def _count_up_to(number: int, most: int) -> str:
    return str(number) if number <= most else "more"


def _pool_features(node: ir.Node) -> Features:
    """A pool's window and padding. A provider has special kernels for small windows, which differ at the edges."""
    if not (shape := static(node.inputs[0])) or not (axes := windows(node, shape)):
        return {}

    def margin(sizes: list[int]) -> str:
        if any(size > (window.span - 1) // 2 for size, window in zip(sizes, axes, strict=True)):
            return "beyond the centre"
        return "within" if any(sizes) else "no"

    channels = "few" if shape[1] < 16 else "many"
    is_dropped = any(each.count < each.steps for each in axes)
    return {
        "kernel": _count_up_to(max(each.kernel for each in axes), 3),
        "stride": _count_up_to(max(each.stride for each in axes), 2),
        "channels": "1" if shape[1] == 1 else channels,
        "pads before": margin([each.before for each in axes]),
        "pads after": margin([each.after for each in axes]),
        "overhang": "a whole window" if is_dropped else flag(any(each.reach > each.after for each in axes)),
    }


def _conv_transpose_features(node: ir.Node) -> Features:
    x, kernel, y = (known_dims(value)[2:] for value in (node.inputs[0], operand(node, 1), node.outputs[0]))
    strides = attribute(node, "strides", [1] * len(x))
    dilations = attribute(node, "dilations", [1] * len(x))
    pads = attribute(node, "pads", [0] * len(x))
    axes = zip(x, kernel, y, strides, dilations, pads, strict=False)
    is_beyond = any(out + pad > (n - 1) * step + (k - 1) * gap + 1 for n, k, out, step, gap, pad in axes)
    features = {"stride": _count_up_to(max(strides, default=1), 2), "beyond the last tap": flag(is_beyond)}
    return features | _weight_scale_features(node)


def _weight_scale_features(node: ir.Node) -> Features:
    """Whether a weight has a scale for each output channel, for each block of its inputs, or along another axis."""
    source = dequantizer(operand(node, 1))
    if not source or math.prod(known_dims(operand(source, 1))) <= 1 or not (rank := len(known_dims(source.inputs[0]))):
        return {}
    shape, axis = known_dims(source.inputs[0]), attribute(source, "axis", 1) % rank
    is_along_outputs = axis == reading.output_axis(node, rank)
    if not (block_size := attribute(source, "block_size", 0)):
        return {"scales along": "the outputs" if is_along_outputs else "another axis"}
    if is_along_outputs:
        return {"scales along": "blocks of the outputs"}
    within_a_kernel = " in a kernel" if math.prod(shape[2:]) > 1 else ""
    return {"scales along": _blocks_in_words(shape[axis], block_size) + within_a_kernel}


def _blocks_in_words(channels: int, block_size: int) -> str:
    return "uneven blocks" if not block_size or channels % block_size else f"blocks of {block_size}"


def _packed_weight_features(node: ir.Node) -> Features:
    blocks = _blocks_in_words(attribute(node, "K", 0), attribute(node, "block_size", 0))
    return {"bits": str(attribute(node, "bits", 4)), "scales along": blocks}


def _resize_sampling_features(node: ir.Node) -> Features:
    before, after = static(node.inputs[0]) or [], static(node.outputs[0]) or []
    listed = _setting(node, "scales", min(2, len(node.inputs) - 1))
    places = attribute(node, "axes", range(len(before)))
    scales = {axis % len(before): float(scale) for axis, scale in zip(places, listed, strict=False) if before}
    resized_axes = []
    for axis, (old, new) in enumerate(zip(before, after, strict=False)):
        if old and new:
            scale = scales.get(axis, new / old)
            if scale != 1:
                resized_axes.append((old, new, scale))
    features = {
        "exact scale": flag(all(abs(old * scale - new) < 1e-4 for old, new, scale in resized_axes)),
        "to one": flag(any(new == 1 for _, new, _ in resized_axes)),
    }
    if attribute(node, "mode", "nearest") == "nearest":
        is_old = node.op_type == "Upsample" or len(node.inputs) == 2
        frame = attribute(node, "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
        rounding = attribute(node, "nearest_mode", "floor" if is_old else "round_prefer_floor")
        picks = [nearest(old, new, scale, frame, rounding) for old, new, scale in resized_axes]
        for usual_frame, usual_rounding in USUAL_PICKS.items():
            usual_picks = (nearest(old, new, new / old, usual_frame, usual_rounding) for old, new, _ in resized_axes)
            is_same = all((a == b).all() for a, b in zip(picks, usual_picks, strict=True))
            features[f"picks as {usual_frame}"] = flag(is_same)
    return features


def _negativity(value: ir.Value | None) -> str:
    """Whether a value can be negative: `no`, `possible`, or `constant` for a constant that may be."""
    if is_never_negative(value):
        return "no"
    return "possible" if constant(value) is None else "constant"


def _index_features(node: ir.Node) -> Features:
    indices = node.inputs[0 if node.op_type == "OneHot" else 1]
    return {INDICES: _negativity(indices)}


def _batch_features(node: ir.Node) -> Features:
    return {"batch": "1" if known_dims(node.inputs[0])[:1] == [1] else "more"}


def _div_features(node: ir.Node) -> Features:
    """A provider may shift where it should divide, which rounds a negative number the other way."""
    if not (x := node.inputs[0]) or not x.dtype or not x.dtype.is_integer():
        return {}
    return {"by a power of two": flag(is_power_of_two(operand(node, 1))), DIVIDEND: _negativity(x)}


def _softmax_features(node: ir.Node) -> Features:
    shape = known_dims(node.inputs[0])
    axis = attribute(node, "axis", -1)
    return {"classes": "1" if shape[axis:][:1] == [1] else "more"}


def _clip_features(node: ir.Node) -> Features:
    low = attribute(node, "min", scalar(operand(node, 1)))
    high = attribute(node, "max", scalar(operand(node, 2)))
    return {"crossed bounds": flag(low is not None and high is not None and low > high)}


def _reduction_features(node: ir.Node) -> Features:
    terms = math.prod(known_dims(node.inputs[0])) / (math.prod(known_dims(node.outputs[0])) or 1)
    features = {"no axes": flag(axes_of(node) == [])}
    if node.op_type == "ReduceLogSumExp":
        features["terms"] = "many" if terms > 1 << 15 else "few"
    return features


def _non_max_suppression_features(node: ir.Node) -> Features:
    """A provider takes a NonMaxSuppression whose result is declared with a fixed size, and that must be the limit."""
    limit = scalar(operand(node, 2)) or 0
    scores = known_dims(node.inputs[1])
    return {"sized for the limit": flag(known_dims(node.outputs[0])[:1] == [limit * math.prod(scores[:2])])}


def _concat_features(node: ir.Node) -> Features:
    earlier = list(node.graph.inputs)[:-1] if node.graph else []
    return {"an empty input before another": flag(any(0 in known_dims(v) and v in earlier for v in node.inputs))}


def _gather_features(node: ir.Node) -> Features:
    indices = {"indices": "negative" if min(_setting(node, "indices", 1), default=0) < 0 else "other"}
    return indices | _batch_features(node) if len(known_dims(node.outputs[0])) == 5 else indices


OF_OPERATORS: Mapping[str, Callable[[ir.Node], Features]] = {
    **dict.fromkeys(POOLS, _pool_features),
    **dict.fromkeys(("Conv", "Gemm", "MatMul"), _weight_scale_features),
    **dict.fromkeys(("GatherElements", "GatherND", "OneHot", "ScatterElements", "ScatterND"), _index_features),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax_features),
    **dict.fromkeys(
        ("ReduceLogSumExp", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _reduction_features
    ),
    **dict.fromkeys(
        ("Resize", "Upsample"), lambda node: _resize_shape_features(node) | _resize_sampling_features(node)
    ),
    "Clip": _clip_features,
    "Concat": _concat_features,
    "ConvTranspose": _conv_transpose_features,
    "Div": _div_features,
    "Einsum": _einsum_features,
    "Gather": _gather_features,
    "If": _capture_features,
    "MatMulNBits": _packed_weight_features,
    "NonMaxSuppression": _non_max_suppression_features,
    "Pad": _pad_features,
    "RMSNormalization": _batch_features,
    "Slice": _slice_features,
    "Transpose": _transpose_features,
}
OF_PATTERNS: Mapping[str, Callable[[Unit], Features]] = {
    "pattern:reshape_transpose_reshape": _reshape_transpose_features,
    "pattern:rms_norm": _rms_norm_features,
}
