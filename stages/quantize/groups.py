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
from . import params
from .forms import Form
from .params import QuantParams
from .records import LARGE_CONSTANT, Bounds, Calibration

SHARE_INPUT_PARAMS = (*PICK_FROM_FIRST_INPUT, "Resize")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
WEIGHT, BIAS = 1, 2
"""Their places among the inputs of those operators."""
NARROW_HEADROOM = 1.2
"""For the few 8-bit tensors among 16-bit ones, which would be the first to clip."""
LARGEST_HALF = float(np.finfo(np.float16).max)
LARGEST_BIAS = 2.0**30


@dataclass
class GroupWriter:
    workspace: Workspace
    editor: Editor
    calibration: Calibration
    new_bounds: dict[str, Bounds]
    """Of the tensors that were not there to be calibrated."""
    needs: Quantizing
    guards: set[ir.Node]
    """The comparisons that tell masked rows, whose scores saturate."""
    _params: dict[ir.Value, QuantParams] = field(default_factory=dict)
    """Of each DequantizeLinear's result."""
    _weights: dict[tuple[object, ...], ir.Value] = field(default_factory=dict)

    def draft(self, node: ir.Node, op: Draft, form: Form) -> tuple[ir.Node, list[ir.Value]]:
        """Returns the new node in the middle, and what takes the place of the old one's results."""
        inputs = list(node.inputs)
        for place, value in enumerate(node.inputs):
            if value and value.dtype == ir.DataType.FLOAT and not is_setting(node, place):
                if constant(value) is None:
                    inputs[place] = self._activation(node, place, op, form)
                else:
                    inputs[place] = self._constant(node, place, inputs, op, form)
        core = ir.node(node.op_type, inputs, node.attributes, num_outputs=len(node.outputs))
        op.nodes.append(core)

        results = []
        for old, new in zip(node.outputs, core.outputs, strict=True):
            new.type, new.shape = old.type, old.shape
            is_float = old.dtype == ir.DataType.FLOAT and old.name
            results.append(self._fake_quantized(new, self._result_params(core, old, form), op) if is_float else new)
        # To the rules, a result with no name is one that is left out.
        for value in (value for each in op.nodes for value in each.outputs):
            value.name = value.name or "new"
        for old, new in zip(node.outputs, core.outputs, strict=True):
            new.name = old.name and new.name
        return core, results

    def in_half_precision(self, value: ir.Value | None, op: Draft) -> ir.Value | None:
        """Store a weight of a node that stays float. A runtime folds the Cast when it loads the model."""
        tensor = constant(value)
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.size < LARGE_CONSTANT:
            return value
        values = values_of(tensor)
        if not -LARGEST_HALF <= values.min() <= values.max() <= LARGEST_HALF:
            return value
        halves = self._shared_weight(f"{tensor.name}_half", ir.Tensor(values.astype(np.float16)))
        return op.Cast(halves, to=ir.DataType.FLOAT)

    def _activation(self, node: ir.Node, place: int, op: Draft, form: Form) -> ir.Value:
        value = given(node.inputs[place])
        if self.needs.narrows_products and (node.op_type, place) == ("MatMul", 1) and form.activations > 8:
            peak = NARROW_HEADROOM * max(map(abs, self._bounds(value, 8)))
            return self._fake_quantized(value, params.per_tensor((-peak, peak), 8), op)
        dtype = (params.SIGNED if self.needs.is_signed else params.UNSIGNED)[form.activations]
        if value in self._params and self._params[value].dtype == dtype:  # Its producer has quantized it.
            return value
        return self._fake_quantized(value, self._calibrated_params(value, form), op)

    def _constant(self, node: ir.Node, place: int, inputs: list[ir.Value | None], op: Draft, form: Form) -> ir.Value:
        """The `inputs` before this place are quantized already."""
        value = given(node.inputs[place])
        tensor = constant(value)
        assert tensor is not None
        values = values_of(tensor)
        need(values.size, "a tensor is empty")
        if node in self.guards:
            values = self._within_the_scores_range(values, given(inputs[0]))

        if node.op_type in WEIGHTED and place == BIAS:
            chosen = self._bias_params(values, given(inputs[0]), given(inputs[WEIGHT]))
        elif node.op_type in WEIGHTED and place == WEIGHT and form.per_channel and values.ndim > 1:
            chosen = self._per_channel_params(node, values, given(inputs[0]), form)
        else:
            is_weight = node.op_type in WEIGHTED or (node.op_type == "Gather" and values.size >= LARGE_CONSTANT)
            bounds = self.calibration.bounds(value.name, form.activations) or (float(values.min()), float(values.max()))
            chosen = params.per_tensor(bounds, 8 if is_weight else form.activations, self.needs.is_signed)
        meaning = chosen.scale.tobytes(), chosen.zero_point
        integers = self._shared_weight(f"{value.name}_quantized", chosen.quantize(values), *meaning)
        return self._dequantized(integers, chosen, op)

    def _within_the_scores_range(self, threshold: Array, scores: ir.Value) -> Array:
        """Masked scores saturate at the lowest value that can be stored, so a guard must look for them there."""
        lowest = self._params[scores].lowest
        return np.asarray(np.maximum(threshold, np.float32(0.99 * lowest))) if lowest < -1 else threshold

    def _per_channel_params(self, node: ir.Node, weight: Array, x: ir.Value, form: Form) -> QuantParams:
        axis = _output_axis(node, weight.ndim)
        least_scale: Array | float = 0.0
        bias = constant(operand(node, BIAS))
        if bias is not None and bias.size == weight.shape[axis]:
            # Or else the bias of a channel whose weights are next to nothing would not fit in 32 bits.
            least_scale = np.asarray(np.abs(bias.numpy().ravel()) / (self._params[x].scale * LARGEST_BIAS))
        signed = params.per_channel(weight, axis, form.weights, least_scale)
        if self.needs.needs_unsigned_weights and form.activations == form.weights == 8:
            return replace(signed, dtype=ir.DataType.UINT8, zero_point=128)
        return signed

    def _bias_params(self, bias: Array, x: ir.Value, weight: ir.Value) -> QuantParams:
        """An NPU adds its integers straight to the sums, so with any other scale it is right on the CPU alone."""
        scale = np.asarray(self._params[x].scale * self._params[weight].scale)
        need(not scale.ndim or bias.shape[-1:] == scale.shape, "its bias is not one for each channel")
        need((np.abs(bias) <= 2 * LARGEST_BIAS * scale).all() and scale.all(), "its bias does not fit in 32 bits")
        return QuantParams(ir.DataType.INT32, scale, 0, bias.ndim - 1 if scale.ndim else None)

    def _result_params(self, core: ir.Node, result: ir.Value, form: Form) -> QuantParams:
        pads_with_zeros = core.op_type == "Pad" and not scalar(operand(core, 2))
        if core.op_type in SHARE_INPUT_PARAMS or pads_with_zeros:
            return self._params[given(core.inputs[0])]
        if core.op_type in self.needs.fixed_ranges:
            return params.fixed(self.needs.fixed_ranges[core.op_type], form.activations)
        return self._calibrated_params(result, form)

    def _calibrated_params(self, value: ir.Value, form: Form) -> QuantParams:
        return params.per_tensor(self._bounds(value, form.activations), form.activations, self.needs.is_signed)

    def _bounds(self, value: ir.Value, bits: int) -> Bounds:
        bounds = self.calibration.bounds(value.name, bits) or self.new_bounds.get(str(value.name))
        if bounds is None:
            raise Declined("the range of a tensor is not known")
        return bounds

    def _shared_weight(self, name: str, tensor: ir.TensorProtocol, *meaning: object) -> ir.Value:
        """A weight that several layers read stays shared only if it has the same scale for all of them."""
        stored = graphs.as_reference(self.workspace, tensor)
        key = (fingerprint(stored), *meaning)
        if key not in self._weights:
            self._weights[key] = self.editor.new_weight(name, stored)
        return self._weights[key]

    def _fake_quantized(self, value: ir.Value, chosen: QuantParams, op: Draft) -> ir.Value:
        return self._dequantized(op.QuantizeLinear(value, *_scale_and_zero_point(chosen, op)), chosen, op)

    def _dequantized(self, integers: ir.Value, chosen: QuantParams, op: Draft) -> ir.Value:
        axis = {} if chosen.axis is None else {"axis": chosen.axis}
        result = op.DequantizeLinear(integers, *_scale_and_zero_point(chosen, op), **axis)
        self._params[result] = chosen
        return result


def _scale_and_zero_point(chosen: QuantParams, op: Draft) -> tuple[ir.Value, ir.Value]:
    scale = op.constant(chosen.scale, ir.DataType.FLOAT)
    return scale, op.constant(np.full(chosen.scale.shape, chosen.zero_point), chosen.dtype)


def _output_axis(node: ir.Node, rank: int) -> int:
    """The axis of a weight along which the output channels lie."""
    return int({"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - attribute(node, "transB", 0)}.get(node.op_type, rank - 1))
