"""The specs of one node's tensors, in one form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from msgspec import structs

from onnxfit.conf.backends.backend import Quantizing

from ..model import graphs
from ..model.constants import Array, constant, scalar, values_of
from ..model.draft import Declined, given, need
from ..model.qdq import is_quantized_weight, is_setting
from ..model.reading import WEIGHTED, attribute, operand, output_axis
from ..model.records import StoredTensor
from ..model.traits import MOVE_VALUES, PICK_FROM_FIRST_INPUT
from ..workspace import Workspace
from . import params
from .forms import Form
from .layers import BIAS, WEIGHT
from .records import LARGE_CONSTANT, Bounds, Calibration
from .specs import ActivationSpec, BiasSpec, FixedSpec, HalfSpec, LayerInputs, NodeSpecs, RangeSpec, Spec, WeightSpec

SHARE_INPUT_SPEC = (*PICK_FROM_FIRST_INPUT, "Resize")
NARROW_HEADROOM = 1.2
"""For the few 8-bit tensors among 16-bit ones, which would be the first to clip."""
LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class SpecChooser:
    workspace: Workspace
    calibration: Calibration
    new_bounds: Mapping[str, Bounds]
    needs: Quantizing
    guards: set[ir.Node]
    """The comparisons that tell masked rows, whose scores saturate."""
    spec_of: Mapping[ir.Value, Spec]
    """Of the results of the nodes that are quantized so far."""
    given_specs: set[Spec]
    layer_inputs: Mapping[ir.Node, LayerInputs]
    solved_bits: int
    """Weights of at most so many bits are rounded with error feedback."""

    def for_group(self, node: ir.Node, place: int, form: Form) -> NodeSpecs:
        """Raises `Declined` if the node cannot have this form."""
        inputs: list[Spec | None] = []
        for value in node.inputs:
            if value is None or self._stays_as_it_is(node, len(inputs), value):
                inputs.append(None)
            elif (tensor := constant(value)) is None:
                inputs.append(self._activation(node, len(inputs), form))
            else:
                inputs.append(self._constant(node, tensor, inputs, form))
        outputs = (
            self._result(node, value, inputs[0], form) if value.dtype == ir.DataType.FLOAT and value.name else None
            for value in node.outputs
        )
        return NodeSpecs(place, tuple(inputs), tuple(outputs))

    def moves_given_bytes(self, node: ir.Node) -> bool:
        """Whether it only moves or joins bytes that the model takes, which more bits would merely make slower."""
        if not self.given_specs or node.op_type not in (*MOVE_VALUES, "Concat"):
            return False
        specs = {self.spec_of.get(value) for value in node.inputs if value and value.dtype == ir.DataType.FLOAT}
        return len(specs) == 1 and specs <= self.given_specs

    def for_float_node(self, node: ir.Node, place: int) -> NodeSpecs:
        return NodeSpecs(place, tuple(self._half(constant(value)) for value in node.inputs))

    def _stays_as_it_is(self, node: ir.Node, place: int, value: ir.Value) -> bool:
        is_float_bias = self.needs.needs_float_bias and node.op_type in WEIGHTED and place == BIAS
        return (
            value.dtype != ir.DataType.FLOAT or is_setting(node, place) or is_float_bias or is_quantized_weight(value)
        )

    def _half(self, tensor: ir.TensorProtocol | None) -> HalfSpec | None:
        if tensor is None or tensor.dtype != ir.DataType.FLOAT or tensor.size < LARGE_CONSTANT:
            return None
        values = values_of(tensor)
        return HalfSpec(self._stored(tensor)) if -LARGEST_HALF <= values.min() <= values.max() <= LARGEST_HALF else None

    def _activation(self, node: ir.Node, place: int, form: Form) -> ActivationSpec:
        value = given(node.inputs[place])
        produced = self.spec_of.get(value)
        if self.needs.narrows_products and (node.op_type, place) == ("MatMul", 1) and form.activations > 8:
            if produced in self.given_specs:
                return _activation_spec(produced)
            peak = NARROW_HEADROOM * max(map(abs, self._bounds(value, 8)))
            return RangeSpec(8, (-peak, peak))
        if isinstance(produced, RangeSpec | FixedSpec) and produced.bits == form.activations:
            return produced
        return self._calibrated(value, form)

    def _constant(self, node: ir.Node, tensor: ir.TensorProtocol, earlier: list[Spec | None], form: Form) -> Spec:
        """`earlier` has the specs of the inputs before this one."""
        need(tensor.size, "a tensor is empty")
        place, is_weighted = len(earlier), node.op_type in WEIGHTED
        if (is_weighted or form.norm_scale_bits) and place == BIAS:
            return self._bias(tensor, _activation_spec(earlier[0]), earlier[WEIGHT])
        if is_weighted and place == WEIGHT and form.per_channel and len(tensor.shape) > 1:
            return self._weight(node, tensor, _activation_spec(earlier[0]), form)
        if form.norm_scale_bits and place == WEIGHT:
            return self._norm_scale(tensor, form.norm_scale_bits)

        if node in self.guards:
            tensor = ir.Tensor(_within_the_scores_range(values_of(tensor), _activation_spec(earlier[0])))
        values = values_of(tensor)
        clipped = self.calibration.bounds(given(node.inputs[place]).name, form.activations)
        is_table = node.op_type == "Gather" and values.size >= LARGE_CONSTANT
        return RangeSpec(
            bits=8 if is_weighted or is_table else form.activations,
            bounds=clipped or _finite_bounds(values),
            is_signed=self.needs.is_signed,
            constant=self._stored(tensor),
        )

    def _weight(self, node: ir.Node, weight: ir.TensorProtocol, activation: ActivationSpec, form: Form) -> WeightSpec:
        shape, bias = weight.shape.numpy(), constant(operand(node, BIAS))
        axis = output_axis(node, len(shape))
        if form.block_size:
            is_pointwise = node.op_type == "Conv" and math.prod(shape[2:]) == attribute(node, "group", 1) == 1
            need(len(shape) == 2 or is_pointwise, "only a matrix can have blocks")
            need(shape[1 - axis] % form.block_size == 0, "its channels do not divide into blocks")
        is_signed = not (self.needs.needs_unsigned_weights and form.activations == form.weights == 8)
        inputs = self.layer_inputs.get(node) if form.weights <= self.solved_bits else None
        spec = WeightSpec(form.weights, self._stored(weight), axis, form.block_size, is_signed, inputs=inputs)
        if bias is None or self.needs.needs_float_bias or bias.shape.numpy()[-1:] != (shape[axis],):
            return spec
        return structs.replace(spec, bias=self._stored(bias), activation=activation)

    def _norm_scale(self, scale: ir.TensorProtocol, bits: int) -> RangeSpec:
        """In 16 bits it is symmetric, with its zero point at 32,768."""
        low, high = _finite_bounds(values_of(scale))
        if bits == 16:
            high = max(-low, high)
            low = -high * 2**15 / (2**15 - 1)
        return RangeSpec(bits, (low, high), self.needs.is_signed, self._stored(scale))

    def _bias(self, bias: ir.TensorProtocol, activation: ActivationSpec, weight: Spec | None) -> BiasSpec:
        if isinstance(weight, WeightSpec):  # Its scales will leave room for the bias.
            need(weight.bias, "its bias is not one for each channel")
            return BiasSpec(self._stored(bias), activation, weight)
        weight = _activation_spec(weight)
        scale = params.of_activation(activation).scale * params.of_activation(weight).scale
        fits = scale and (np.abs(values_of(bias)) <= 2 * params.LARGEST_BIAS * scale).all()
        need(fits, "its bias does not fit in 32 bits")
        return BiasSpec(self._stored(bias), activation, weight)

    def _result(self, node: ir.Node, result: ir.Value, first_input: Spec | None, form: Form) -> ActivationSpec:
        pads_with_zeros = node.op_type == "Pad" and not scalar(operand(node, 2))
        if node.op_type in SHARE_INPUT_SPEC or pads_with_zeros or self.moves_given_bytes(node):
            shared = _activation_spec(first_input)
            return shared if isinstance(shared, FixedSpec) else RangeSpec(shared.bits, shared.bounds, shared.is_signed)
        if node.op_type in self.needs.fixed_ranges:
            return FixedSpec(form.activations, self.needs.fixed_ranges[node.op_type])
        return self._calibrated(result, form)

    def _calibrated(self, value: ir.Value, form: Form) -> RangeSpec:
        return RangeSpec(form.activations, self._bounds(value, form.activations), self.needs.is_signed)

    def _bounds(self, value: ir.Value, bits: int) -> Bounds:
        bounds = self.calibration.bounds(value.name, bits) or self.new_bounds.get(str(value.name))
        if bounds is None:
            raise Declined("the range of a tensor is not known")
        return bounds

    def _stored(self, tensor: ir.TensorProtocol) -> StoredTensor:
        return graphs.store_tensor(self.workspace, tensor)


def _activation_spec(spec: Spec | None) -> ActivationSpec:
    if not isinstance(spec, RangeSpec | FixedSpec):
        raise Declined("its first input is not quantized with one scale")
    return spec


def _finite_bounds(values: Array) -> Bounds:
    low, high = np.nan_to_num([values.min(), values.max()]).tolist()
    return low, high


def _within_the_scores_range(threshold: Array, scores: ActivationSpec) -> Array:
    """Masked scores saturate at the lowest value that can be stored, so a guard must look for them there."""
    lowest = params.of_activation(scores).lowest
    return np.asarray(np.maximum(threshold, np.float32(0.99 * lowest))) if lowest < -1 else threshold
