"""Rewrites of the float model that make it quantize better, and that change nothing within the calibrated ranges."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import constant, shape_of, values_of, weight_of
from ..model.draft import Draft, dims, given
from ..model.editor import Editor, Replacement
from ..model.qdq import QUANTIZERS, is_setting
from ..model.reading import TO_NCHW, TO_NHWC, attribute, bodies, is_op, operand, producer, varying
from ..model.records import Model
from ..samples.noise import is_random
from ..samples.ranges import channels_of
from ..workspace import Workspace
from . import outliers
from .layers import BIAS, WEIGHT, Layer, layer_of
from .records import LARGE_CONSTANT, Bounds, Calibration, Scheme, Transformed


def transform(
    workspace: Workspace,
    model: Model,
    calibration: Calibration,
    places: dict[str, tuple[int, ...]],
    schemes: dict[str, Scheme | None],
    blocks_need_conv: bool = False,
) -> Transformed:
    """`places` has the nodes of each block. One whose scheme is None is to stay float.

    With `blocks_need_conv`, a Gemm whose weights are to be in blocks becomes a Conv.
    """
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    editor.infer()
    nodes, variables = list(opened.graph), varying(opened.graph)
    block_of = {
        nodes[at]: block for block in schemes for at in places[block] if _can_be_quantized(nodes[at], variables)
    }
    layers = {node: (layer.key, "") for node in block_of if (layer := layer_of(node))}
    bounds: dict[ir.Value, Bounds] = {}

    def even_out(node: ir.Node, op: Draft) -> Replacement:
        scheme, layer, edit = schemes[block_of[node]], layer_of(node), None
        if scheme and is_op(node, "Gather"):
            edit = _with_row_scales(editor, node, op)
        elif scheme and layer and scheme.block_size and layer.depth % scheme.block_size == 0:
            edit = _as_conv(editor, layer, op, calibration) if blocks_need_conv and is_op(node, "Gemm") else None
        elif scheme and scheme.activations == 16:
            edit = _smoothed(editor, node, op, calibration)
        if edit is None:
            return None
        bounds.update(edit.bounds)
        block_of.update({each: block_of[node] for each in op.nodes if each.op_type != "Constant"})
        if node in layers:
            key, _ = layers[node]
            layers.update({each: (key, edit.smoothing_exponents) for each in op.nodes if layer_of(each)})
        return edit.result

    _untie_weights(editor, block_of)
    editor.rewrite(lambda node: even_out if node in block_of and is_op(node, "Gather", "Gemm", "MatMul") else None)
    idle = {node for node, block in block_of.items() if _is_idle_floor(node, schemes[block], calibration)}
    editor.rewrite(lambda node: _skipped if node in idle else None)
    editor.restore()  # The new constants stay nodes, since quantizing replaces them.

    new_places: dict[str, list[int]] = {block: [] for block in schemes}
    for place, node in enumerate(opened.graph):
        if node in block_of:
            new_places[block_of[node]].append(place)
    return Transformed(
        graphs.store(workspace, opened),
        places={block: tuple(each) for block, each in new_places.items()},
        new_bounds={str(value.name): each for value, each in bounds.items()},
        layers={place: layers[node] for place, node in enumerate(opened.graph) if node in layers},
    )


def _can_be_quantized(node: ir.Node, variables: set[ir.Value]) -> bool:
    """What is computed from constants alone is left for a runtime to fold."""
    is_known = is_op(node, node.op_type) or node.op_type == "MatMulNBits"
    if not is_known or bodies(node) or is_random(node) or variables.isdisjoint(node.outputs):
        return False
    if node.op_type in QUANTIZERS or (is_op(node, "Cast") and attribute(node, "to") == ir.DataType.FLOAT16):
        return False
    data = (value for place, value in enumerate(node.inputs) if value and not is_setting(node, place))
    return any(value.dtype == ir.DataType.FLOAT for value in data)


def _is_idle_floor(node: ir.Node, scheme: Scheme | None, calibration: Calibration) -> bool:
    is_reached = calibration.floors.get(str(node.outputs[0].name))
    return is_reached is not None and (scheme is not None or not is_reached)


def _skipped(node: ir.Node, op: Draft) -> Replacement:
    return node.inputs[0]


def _untie_weights(editor: Editor, nodes: Iterable[ir.Node]) -> None:
    """Copy a weight that is read through a Transpose, since each reader rounds it along an axis of its own."""
    for value in dict.fromkeys(value for node in nodes for value in node.inputs if value):
        transpose = producer(value, "Transpose")
        tensor = weight_of(value) if transpose else None
        if transpose and tensor is not None:
            editor.fold(value, tensor)
            editor.prune([transpose])


@dataclass(frozen=True)
class Edit:
    result: ir.Value
    """It replaces the node's."""
    bounds: dict[ir.Value, Bounds]
    """Of the tensors on the way to it."""
    smoothing_exponents: str = ""


def _smoothed(editor: Editor, matmul: ir.Node, op: Draft, calibration: Calibration) -> Edit | None:
    """As in SmoothQuant, a per-channel scale moves activation outliers into the weights."""
    x, weight = given(matmul.inputs[0]), constant(matmul.inputs[1])
    exponents = calibration.smoothing_exponents.get(str(x.name), "")
    if weight is None or len(exponents) != channels_of(matmul):
        return None
    factors = np.array([2 ** int(digit) for digit in exponents], np.float32)
    smoothed = op.Mul(x, op.constant(1 / factors))
    scaled_weight = editor.new_weight(f"{weight.name}_balanced", outliers.scaled_rows(weight, factors))
    peak = calibration.smoothed_peaks.get(str(x.name), 0)
    return Edit(op.like(matmul, smoothed, scaled_weight, *matmul.inputs[2:])[0], {smoothed: (-peak, peak)}, exponents)


def _as_conv(editor: Editor, gemm: Layer, op: Draft, calibration: Calibration) -> Edit | None:
    """A pointwise Conv on one row of pixels. A provider that keeps channels last drops both Transposes."""
    x, bias, result = given(gemm.node.inputs[0]), operand(gemm.node, BIAS), gemm.node.outputs[0]
    (rows, outputs), bounds = dims(result), calibration.bounds(result.name, 16)
    if bounds is None or x.name not in calibration.ranges or (bias and shape_of(bias) != [outputs]):
        return None
    shape = (outputs, gemm.depth, 1, 1)
    matrix = gemm.weight
    kernel = graphs.derived(matrix, lambda: np.moveaxis(values_of(matrix), gemm.output_axis, 0), matrix.dtype, shape)
    weight = editor.new_weight(f"{given(gemm.node.inputs[WEIGHT]).name}_kernel", kernel)
    pixels = op.Transpose(op.Reshape(x, [1, 1, rows, gemm.depth]), perm=TO_NCHW)
    product = op.Conv(pixels, weight, bias) if bias else op.Conv(pixels, weight)
    return Edit(op.Reshape(op.Transpose(product, perm=TO_NHWC), [rows, outputs]), {product: bounds})


def _with_row_scales(editor: Editor, gather: ir.Node, op: Draft) -> Edit | None:
    """Split an embedding table into rows that reach ±1, and the scale of each."""
    table, indices = constant(gather.inputs[0]), gather.inputs[1]
    if table is None or table.size < LARGE_CONSTANT or len(table.shape) != 2 or attribute(gather, "axis"):
        return None
    peaks = outliers.row_peaks(values_of(table))
    rows = op.Gather(editor.new_weight(f"{table.name}_rows", outliers.scaled_rows(table, 1 / peaks)), indices)
    scales = op.Gather(op.constant(peaks), indices)
    return Edit(op.Mul(rows, scales), {rows: (-1, 1), scales: (0, float(peaks.max()))})
