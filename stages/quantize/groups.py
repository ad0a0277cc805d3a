"""One node as a QDQ group: a DequantizeLinear before each float input, and a QuantizeLinear after each float result."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnxfit.conf.backends.backend import Quantizing

from ..model import graphs
from ..model.constants import Array, constant, fingerprint, scalar, values_of
from ..model.draft import Declined, Draft, given, need
from ..model.editor import Editor
from ..model.qdq import is_setting
from ..model.reading import attribute, operand
from ..model.traits import PICK_FROM_FIRST_INPUT
from ..workspace import Workspace
from . import grids
from .grids import Grid
from .records import Bounds, Calibration

SAME_GRID = (*PICK_FROM_FIRST_INPUT, "Resize")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
TABLE = 4096
"""From so many values on, a constant that a Gather or a float node reads is a weight."""
NARROW_HEADROOM = 1.2
"""For the few 8-bit tensors among 16-bit ones, which would be the first to clip."""
HALF = float(np.finfo(np.float16).max)
LARGEST_BIAS = 2.0**30


@dataclass(frozen=True)
class Form:
    """One way to quantize a node. Which of them a provider takes is for its rules to say."""

    activations: int
    weights: int
    per_channel: bool = True


@dataclass
class Groups:
    workspace: Workspace
    editor: Editor
    calibration: Calibration
    more_bounds: dict[str, Bounds]
    """Of the tensors that were not there to be calibrated."""
    needs: Quantizing
    guards: set[ir.Node]
    """The comparisons that tell masked rows, whose scores saturate."""
    _grids: dict[ir.Value, Grid] = field(default_factory=dict)
    """Of each DequantizeLinear's result."""
    _weights: dict[tuple[object, ...], ir.Value] = field(default_factory=dict)

    def draft(self, node: ir.Node, op: Draft, form: Form) -> tuple[ir.Node, list[ir.Value]]:
        """The new node in the middle, and what takes the place of the old one's results."""
        inputs = list(node.inputs)
        for place, value in enumerate(node.inputs):
            if value and value.dtype == ir.DataType.FLOAT and not is_setting(node, place):
                inputs[place] = self._input(node, place, inputs, op, form)
        op.nodes.append(core := ir.node(node.op_type, inputs, node.attributes, num_outputs=len(node.outputs)))
        results = []
        for old, new in zip(node.outputs, core.outputs, strict=True):
            new.type, new.shape = old.type, old.shape
            is_float = old.dtype == ir.DataType.FLOAT and old.name
            results.append(self._rounded(new, self._result_grid(core, old, form), op) if is_float else new)
        for value in (value for each in op.nodes for value in each.outputs):
            value.name = value.name or "new"  # To the rules, a result with no name is one that is left out.
        for old, new in zip(node.outputs, core.outputs, strict=True):
            new.name = old.name and new.name
        return core, results

    def halved(self, value: ir.Value | None, op: Draft) -> ir.Value | None:
        """A weight of a node that stays float. A runtime folds the Cast when it loads the model."""
        tensor = constant(value)
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.size < TABLE:
            return value
        if not -HALF <= (values := values_of(tensor)).min() <= values.max() <= HALF:
            return value
        return op.Cast(self._weight(f"{tensor.name}_half", ir.Tensor(values.astype(np.float16))), to=ir.DataType.FLOAT)

    def _input(self, node: ir.Node, place: int, before: list[ir.Value | None], op: Draft, form: Form) -> ir.Value:
        """`before` has the earlier inputs, already quantized."""
        value = given(node.inputs[place])
        if (tensor := constant(value)) is None:
            if self.needs.narrows_products and node.op_type == "MatMul" and place == 1 and form.activations > 8:
                peak = NARROW_HEADROOM * max(map(abs, self._bounds(value, 8)))
                return self._rounded(value, grids.spanning((-peak, peak), 8), op)
            is_ready = value in self._grids and self._grids[value].dtype == self._type_of(form)
            return value if is_ready else self._rounded(value, self._grid_of(value, form), op)
        values = values_of(tensor)
        need(values.size, "a tensor is empty")
        if node in self.guards and (lowest := self._grids[given(before[0])].lowest) < -1:
            values = np.maximum(values, np.float32(0.99 * lowest))
        if node.op_type in WEIGHTED and place == 2:
            return self._stored(value, *self._bias(values, before), op)
        if node.op_type in WEIGHTED and place == 1 and form.per_channel and values.ndim > 1:
            least = self._least_scale(node, before[0], values.shape[axis := _output_axis(node, values.ndim)])
            grid = grids.per_channel(values, axis, form.weights, least)
            if self.needs.needs_unsigned_weights and form.activations == form.weights == 8:
                grid = replace(grid, dtype=ir.DataType.UINT8, zero=128)
            return self._stored(value, values, grid, op)
        is_weight = node.op_type in WEIGHTED or (node.op_type == "Gather" and values.size >= TABLE)
        bits = 8 if is_weight else form.activations
        bounds = self.calibration.bounds(value.name, form.activations) or (float(values.min()), float(values.max()))
        return self._stored(value, values, grids.spanning(bounds, bits, self.needs.is_signed), op)

    def _least_scale(self, node: ir.Node, x: ir.Value | None, channels: int) -> Array | float:
        """Or else the bias of a channel whose weights are next to nothing would not fit in 32 bits."""
        bias = constant(operand(node, 2))
        if bias is None or bias.size != channels:
            return 0.0
        return np.asarray(np.abs(bias.numpy().ravel()) / (self._grids[given(x)].scale * LARGEST_BIAS))

    def _bias(self, values: Array, before: list[ir.Value | None]) -> tuple[Array, Grid]:
        """An NPU adds its integers straight to the sums, so with any other scale it is right on the CPU alone."""
        x, weight = (self._grids[given(each)] for each in before[:2])
        scale = np.asarray(x.scale * weight.scale)
        need(not scale.ndim or values.shape[-1:] == scale.shape, "its bias is not one for each channel")
        need((np.abs(values) <= 2 * LARGEST_BIAS * scale).all() and scale.all(), "its bias does not fit in 32 bits")
        return values, Grid(ir.DataType.INT32, scale, 0, values.ndim - 1 if scale.ndim else None)

    def _result_grid(self, core: ir.Node, result: ir.Value, form: Form) -> Grid:
        if core.op_type in SAME_GRID or (core.op_type == "Pad" and not scalar(operand(core, 2))):
            return self._grids[given(core.inputs[0])]
        if core.op_type in self.needs.fixed_ranges:
            return grids.fixed(self.needs.fixed_ranges[core.op_type], form.activations)
        return self._grid_of(result, form)

    def _grid_of(self, value: ir.Value, form: Form) -> Grid:
        return grids.spanning(self._bounds(value, form.activations), form.activations, self.needs.is_signed)

    def _bounds(self, value: ir.Value, bits: int) -> Bounds:
        if not (bounds := self.calibration.bounds(value.name, bits) or self.more_bounds.get(str(value.name))):
            raise Declined("the range of a tensor is not known")
        return bounds

    def _type_of(self, form: Form) -> ir.DataType:
        return (grids.SIGNED if self.needs.is_signed else grids.UNSIGNED)[form.activations]

    def _rounded(self, value: ir.Value, grid: Grid, op: Draft) -> ir.Value:
        return self._dequantized(op.QuantizeLinear(value, *_parameters(grid, op)), grid, op)

    def _stored(self, value: ir.Value, values: Array, grid: Grid, op: Draft) -> ir.Value:
        integers = self._weight(f"{value.name}_quantized", grid.stored(values), grid.scale.tobytes(), grid.zero)
        return self._dequantized(integers, grid, op)

    def _weight(self, name: str, tensor: ir.TensorProtocol, *meaning: object) -> ir.Value:
        """One that several layers share stays shared, if it means the same: QNN gives a tensor just one scale."""
        if (key := (fingerprint(stored := graphs.as_reference(self.workspace, tensor)), *meaning)) not in self._weights:
            self._weights[key] = self.editor.new_weight(name, stored)
        return self._weights[key]

    def _dequantized(self, integers: ir.Value, grid: Grid, op: Draft) -> ir.Value:
        axis = {} if grid.axis is None else {"axis": grid.axis}
        self._grids[result := op.DequantizeLinear(integers, *_parameters(grid, op), **axis)] = grid
        return result


def _parameters(grid: Grid, op: Draft) -> tuple[ir.Value, ir.Value]:
    return op.constant(grid.scale, ir.DataType.FLOAT), op.constant(np.full(grid.scale.shape, grid.zero), grid.dtype)


def _output_axis(node: ir.Node, rank: int) -> int:
    return int({"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - attribute(node, "transB", 0)}.get(node.op_type, rank - 1))
