"""The conditions under which QNN gets a QDQ group wrong."""

import math

import onnx_ir as ir

from ...model.constants import clip_bounds, constant
from ...model.draft import given
from ...model.qdq import Group, Quantization, read_group
from ...model.reading import WEIGHTED, attribute, is_op, operand, past_identities, producer, rank, static
from ...model.traits import RESHAPES
from .floats import (
    is_along_square_planes,
    is_depthwise_strided_and_dilated,
    is_strided_and_dilated,
    is_unusually_padded,
)

FIXED_RESULTS = {"HardSigmoid": (2.0**-16, 0), "Sigmoid": (2.0**-16, 0), "Tanh": (2.0**-15, 2**15)}
"""The scale and the zero point of a result in uint16."""
LARGEST_GAIN = {8: 48, 16: 4096}
"""By the bits of the result: how many of its steps one step of an input may be."""
GAIN_MATTERS = {8: ("Add", "Sub"), 16: ("Add", "Concat", "Max", "Min", "Sub")}
FINEST_STEP = 2.0**-22
FINEST_LOGARITHM = 2.0**-14
LEAST_EXPONENT = -88
"""Below this, an exponential gives garbage, and not 0."""
LARGEST_HALF = 65504
MOST_TERMS = 2**15
"""This many 16-bit values fill the 32 bits of a sum."""


def _bits(group: Group) -> int:
    first = group.result or group.inputs[0]
    return first.dtype.bitwidth if first else 0


def _terms(node: ir.Node) -> float:
    """How many input values a reduction combines into each result."""
    return math.prod(static(node.inputs[0]) or [0]) / math.prod(static(node.outputs[0]) or [1])


def changes_scale(group: Group) -> bool:
    given, result = group.inputs[0], group.result
    return bool(given and result and not given.is_like(result))


def has_own_scale(group: Group) -> bool:
    if group.result is None or group.result.dtype != ir.DataType.UINT16:
        return False
    scale, zero = FIXED_RESULTS[group.core.op_type]
    return not (math.isclose(group.result.scale or 0, scale, rel_tol=0.01) and group.result.zero == zero)


def follows_a_layer_on_16_places(group: Group) -> bool:
    """The layer's result is one row of 16 tokens or pixels. Any other number of them is right."""
    if _bits(group) != 16:
        return False
    layer = _group_before(group)
    while layer and is_op(layer.core, "Transpose", *RESHAPES):
        layer = _group_before(layer)
    if layer is None or not is_op(layer.core, *WEIGHTED):
        return False
    shape = static(layer.core.outputs[0]) or []
    places = [shape[0], *shape[2:]] if shape and layer.core.op_type.startswith("Conv") else shape[:-1]
    return math.prod(places) == 16 and places[-1] == 16


def _group_before(group: Group) -> Group | None:
    quantizer = producer(group.inputs[0].integers, "QuantizeLinear") if group.inputs[0] else None
    core = given(quantizer.inputs[0]).producer() if quantizer else None
    return read_group(core) if core else None


def has_a_far_coarser_input(group: Group) -> bool:
    """An input's scale is far above the result's. ONNX Runtime's quantizer gives a bias of zeros a scale of 1."""
    bits = _bits(group)
    if not (group.result and group.result.scale) or group.core.op_type not in GAIN_MATTERS.get(bits, ()):
        return False
    return any(each and (each.scale or 0) > LARGEST_GAIN[bits] * group.result.scale for each in group.inputs)


def shared_constants(group: Group) -> list[Quantization]:
    """The inputs that are constants, and that some other DequantizeLinear reads with another scale."""
    return [each for each in group.inputs if each and constant(each.integers) is not None and _is_read_otherwise(each)]


def _is_read_otherwise(quantization: Quantization) -> bool:
    readings: list[Quantization] = []
    pending = [past_identities(quantization.integers)]
    while pending:
        value = pending.pop()
        for reader in value.consumers() if value else ():
            if is_op(reader, "Identity"):
                pending.append(reader.outputs[0])
            elif reader.op_type == "DequantizeLinear" and reader.inputs[0] is value:
                readings.append(Quantization.of(reader))
    return not all(map(quantization.is_like, readings))


def is_bias_of_a_convtranspose(group: Group) -> bool:
    """The compiler makes the Add's constant the bias of a ConvTranspose that has none, but keeps its scale."""
    first, second = group.inputs[:2]
    if not (first and second) or constant(second.integers) is None:
        return False
    quantize = first.integers.producer()
    before = producer(quantize.inputs[0], "ConvTranspose") if quantize else None
    return before is not None and operand(before, 2) is None and read_group(before) is not None


def has_groups_and_channel_scales(group: Group) -> bool:
    weight = group.inputs[1]
    return attribute(group.core, "group", 1) > 1 and weight is not None and bool(rank(weight.node.inputs[1]))


def is_strided_and_dilated_group(group: Group) -> bool:
    """With 16 bits it fails at some sizes only."""
    is_wide = _bits(group) == 16
    return is_strided_and_dilated(group.core) if is_wide else is_depthwise_strided_and_dilated(group.core)


def is_unusually_padded_group(group: Group) -> bool:
    return rank(group.core.inputs[0]) in (3, 4) and is_unusually_padded(group.core)


def adds_to_square_planes(group: Group) -> bool:
    """Add(vector, x) at rank 5, where the last two axes of x are equally long."""
    vector = group.inputs[0]
    return vector is not None and is_along_square_planes(vector.integers, group.core.inputs[1])


def is_idle_and_widens(group: Group) -> bool:
    """A Clip or a Relu whose input's range does the clipping. The compiler drops it, and keeps the result's range."""
    clip = group.core
    given, result = group.inputs[0], group.result
    if not (given and result and given.bounds and result.bounds and result.scale):
        return False
    low, high = (0.0, math.inf) if is_op(clip, "Relu") else clip_bounds(clip)
    slack = 2 * result.scale
    is_idle = low - slack <= given.bounds[0] and given.bounds[1] <= high + slack
    return is_idle and (result.bounds[0] < low - slack or result.bounds[1] > high + slack)


def overflows_its_squares(group: Group) -> bool:
    """The squares of a ReduceL2 can overflow, since QNN sums them in half precision."""
    bounds = group.result.bounds if group.result else None
    return bounds is not None and bounds[1] ** 2 > LARGEST_HALF


def casts_its_steps(group: Group) -> bool:
    """An 8-bit Cast to 8-bit integers, for which QNN gives the stored integers and not the values they stand for."""
    return _bits(group) == 8 and attribute(group.core, "to") in (ir.DataType.INT8, ir.DataType.UINT8)


def has_int32_bias(group: Group) -> bool:
    """The provider folds the mean into the bias and quantizes that anew. About one time in four, a channel is lost."""
    bias = group.inputs[2]
    return bias is not None and bias.dtype == ir.DataType.INT32


def has_an_uncentred_wide_scale(group: Group) -> bool:
    """With a bias of the scale's own type, the provider writes the norm out in floats, and takes any scale."""
    x, scale, bias = (*group.inputs, None)[:3]
    if x is None or scale is None or scale.dtype != ir.DataType.UINT16 or (bias and bias.dtype != ir.DataType.INT32):
        return False
    return x.dtype != ir.DataType.UINT16 or scale.zero != 2**15


def is_8_bit_of_rank_5(group: Group) -> bool:
    computed = (each for each in group.inputs if each and constant(each.integers) is None)
    return rank(group.core.outputs[0]) == 5 and any(each.dtype.bitwidth == 8 for each in computed)


def is_signed(group: Group) -> bool:
    return group.inputs[0] is not None and group.inputs[0].dtype == ir.DataType.INT8


def is_signed_of_rank_5(group: Group) -> bool:
    return is_signed(group) and rank(group.core.inputs[0]) == 5


def pads_int8_by_default(group: Group) -> bool:
    """An int8 Pad with the default filler, for which QNN takes the integer 0 and not the zero point."""
    pad = group.core
    given = group.inputs[0]
    is_default = attribute(pad, "mode", "constant") == "constant" and operand(pad, 2) is None
    return is_default and given is not None and given.dtype == ir.DataType.INT8 and given.zero != 0


def rescales_one_term(group: Group) -> bool:
    return _bits(group) == 8 and _terms(group.core) == 1 and changes_scale(group)


def is_unsound_at_rank_5(group: Group) -> bool:
    """A reduction that changes the scale, or that takes in the first axis."""
    given, result = static(group.core.inputs[0]) or [], static(group.core.outputs[0]) or []
    return len(given) == 5 and (changes_scale(group) or result[:1] != given[:1])


def adds_zeros_and_changes_scale(group: Group) -> bool:
    """The compiler drops the Add, and the change of scale with it. Quantizers give zeros a scale of 1."""
    bias = group.inputs[1]
    is_zero = bias is not None and bias.scale == 1 and constant(bias.integers) is not None
    return is_zero and _bits(group) == 8 and changes_scale(group)


def has_too_fine_a_logarithm(group: Group) -> bool:
    return _bits(group) == 16 and group.result is not None and (group.result.scale or 1) <= FINEST_LOGARITHM


def reaches_a_low_exponent(group: Group) -> bool:
    bounds = group.inputs[0].bounds if group.inputs[0] else None
    return bounds is not None and bounds[0] < LEAST_EXPONENT


def rescales_a_hard_sigmoid(group: Group) -> bool:
    """The compiler moves the result's scale up to the HardSigmoid, which has a fixed one."""
    if _bits(group) != 16 or (result := group.result) is None:
        return False
    rescaled = (each for each in group.inputs if each and each.zero == result.zero and not each.is_like(result))
    quantizers = filter(None, (each.integers.producer() for each in rescaled))
    return any(producer(quantize.inputs[0], "HardSigmoid") for quantize in quantizers)


def is_beyond_half_precision(group: Group) -> bool:
    """These operators are computed in half precision, even between quantizers."""
    sides = [each for each in (group.inputs[0], group.result) if each and each.scale and each.bounds]
    is_too_fine = any((each.scale or 1) < FINEST_STEP for each in sides)
    return is_too_fine or any(abs(end) > LARGEST_HALF for each in sides for end in each.bounds or ())


def overflows_its_sum(group: Group) -> bool:
    return _bits(group) == 16 and _terms(group.core) > MOST_TERMS
