"""The conditions under which QNN gets a node wrong, as varying one setting at a time on the simulator shows them."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from ...model.constants import constant, scalar, small_array
from ...model.qdq import QUANTIZERS, dequantizer, parameters, read_group
from ...model.reading import attribute, consumer, is_op, operand, other, producer, rank, static
from ...model.signs import has_no_sign_bit, is_whole
from ...model.traits import RESHAPES
from ...model.windows import windows
from ...patterns.numbers import with_scalar

MOVES = ("Cast", "Identity", *RESHAPES)
IDLE_OPERANDS = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
MOST_SCORES = 1024
SOUND_CHANNELS = 128
SOUND_PADDED_WINDOWS = {(3, 1, 1, 1), (3, 2, 1, 1), (3, 2, 0, 1), (2, 2, 0, 1), (5, 1, 2, 2)}
"""Each is a kernel's size, its stride, and the padding before and after."""
ROWS_OF_A_SIGNAL = 8
"""The compiler folds a long signal into so many rows, and a window can read only from the next one."""


def is_padded_beyond_a_row(conv: ir.Node) -> bool:
    shape, kernel = static(conv.inputs[0]), static(operand(conv, 1))
    if not shape or not kernel or math.prod(shape[2:-1]) != 1 or attribute(conv, "group", 1) != 1:
        return False
    window = windows(conv, shape, kernel[2:])[-1]
    is_folded = window.stride == 1 and window.size % ROWS_OF_A_SIGNAL == 0
    return is_folded and max(window.before, window.after) > window.size // ROWS_OF_A_SIGNAL


def widens_a_dilated_signal(conv: ir.Node) -> bool:
    """From few channels to many, with a result so large that the compiler cuts it into tiles."""
    kernel = static(operand(conv, 1)) or []
    result = static(conv.outputs[0]) or []
    if len(kernel) != 3 or max(attribute(conv, "dilations", [1])) == 1 or attribute(conv, "group", 1) != 1:
        return False
    return kernel[1] < 64 and kernel[0] > SOUND_CHANNELS and math.prod(result[1:]) > 400_000


def is_strided_and_dilated(conv: ir.Node) -> bool:
    return all(max(attribute(conv, name, [1])) > 1 for name in ("strides", "dilations"))


def is_depthwise_strided_and_dilated(conv: ir.Node) -> bool:
    kernel = static(operand(conv, 1)) or []
    return kernel[:2] == [attribute(conv, "group", 1), 1] and is_strided_and_dilated(conv)


def has_one_partial_window(pool: ir.Node) -> bool:
    """Along some axis it gives one value, from a window that is not just that axis."""
    shape = static(pool.inputs[0])
    axes = windows(pool, shape) if shape else []
    return any(each.count == 1 and (each.before or each.span != each.size) for each in axes)


def is_unusually_padded(pool: ir.Node) -> bool:
    """Of the padded AveragePools, the compiler's kernels get only a few forms right at every size."""
    shape = static(pool.inputs[0])
    axes = windows(pool, shape) if shape else []
    if not any(each.before or each.after for each in axes):
        return False
    if attribute(pool, "count_include_pad", 0) and all(each.kernel == 3 and each.stride <= 2 for each in axes):
        return False
    forms = {(each.kernel, each.stride, each.before, each.after) for each in axes}
    return len(forms) > 1 or not forms <= SOUND_PADDED_WINDOWS


def is_unusually_padded_plane(pool: ir.Node) -> bool:
    return rank(pool.inputs[0]) == 4 and is_unusually_padded(pool)


def averages_few_channels(pool: ir.Node) -> bool:
    """The compiler folds wide rows into the spare channels, and then counts the padding at the wrong places."""
    shape = static(pool.inputs[0]) or []
    if len(shape) != 4 or attribute(pool, "count_include_pad", 0):
        return False
    channels, width = shape[1], shape[3]
    is_folded = channels < 32 and width > 8 and (math.prod(shape) > 2048 or channels * width > 256)
    return is_folded and any(each.before or each.reach > 0 for each in windows(pool, shape))


def has_a_window_wider_than_the_plane(pool: ir.Node) -> bool:
    shape = static(pool.inputs[0]) or []
    axes = windows(pool, shape) if len(shape) == 4 else []
    if attribute(pool, "count_include_pad", 0) and all(each.stride == 1 and each.size > 1 for each in axes):
        return False
    return any(each.size < each.span for each in axes)


def skips_columns(pool: ir.Node) -> bool:
    """Its window is one column of several rows, and it has strides along the rows."""
    kernel = attribute(pool, "kernel_shape")
    strides = attribute(pool, "strides", [1, 1])
    return len(kernel) == 2 and kernel[0] > 1 and kernel[1] == 1 and strides[1] > 1


def is_strided_on_one_channel(conv: ir.Node) -> bool:
    kernel = static(operand(conv, 1)) or []
    return kernel[:2] == [1, 1] and max(attribute(conv, "strides", [1])) > 2


def has_stride_4_and_padding_2(conv: ir.Node) -> bool:
    shape, kernel = static(conv.inputs[0]), static(operand(conv, 1))
    axes = windows(conv, shape, kernel[2:]) if shape and kernel else []
    return [(each.kernel, each.stride, each.before) for each in axes] == [(3, 4, 2)] * 2


def is_depthwise_with_an_odd_stride(conv: ir.Node) -> bool:
    """A kernel of 3 with strides of 4, or of 1 with strides of 3, on more than 32 channels."""
    kernel = static(operand(conv, 1)) or []
    strides = attribute(conv, "strides", [1, 1])
    if len(kernel) != 4 or kernel[:2] != [attribute(conv, "group", 1), 1] or kernel[0] <= 32:
        return False
    return any(form in ((3, 4), (1, 3)) for form in zip(kernel[2:], strides, strict=True))


def softmax_factor(softmax: ir.Node) -> tuple[ir.Value, float] | None:
    """The value and the number whose product a Softmax reads."""
    product = producer(softmax.inputs[0], "Mul")
    if product is None or any(rank(each) for each in product.inputs if scalar(each) is not None):
        return None
    return with_scalar(product)


def is_scaled_unsoundly(softmax: ir.Node) -> bool:
    """The compiler fuses the Mul before it. That is right only for a positive factor, and along the last axis."""
    if (scaled := softmax_factor(softmax)) is None or read_group(softmax.predecessors()[0]):
        return False
    last = (rank(softmax.inputs[0]) or 1) - 1
    return scaled[1] < 0 or attribute(softmax, "axis", -1) not in (-1, last)


def pads_only_the_ends(pad: ir.Node) -> bool:
    """As TensorFlow's SAME does: after the last axis and another one, and not before the last."""
    amounts = small_array(operand(pad, 1))
    pads = attribute(pad, "pads", [] if amounts is None else amounts.tolist())
    if not pads or operand(pad, 3) or attribute(pad, "mode", "constant") != "constant":
        return False
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return min(pads) >= 0 and before[-1] == 0 and after[-1] > 0 and any(after[:-1])


def is_undone(cast: ir.Node) -> bool:
    """A Cast from floats to integers, whose result is cast back with nothing done to it."""
    x = cast.inputs[0]
    to = ir.DataType(attribute(cast, "to"))
    if not x or not x.dtype or not x.dtype.is_floating_point() or to.bitwidth < 32 or not to.is_integer():
        return False
    pending = [cast.outputs[0]]
    while pending:
        value = pending.pop()
        for reader in value.consumers():
            if is_op(reader, "Cast") and ir.DataType(attribute(reader, "to")).is_floating_point():
                return not is_whole(x)
            if _is_no_op(reader, value):
                pending.append(reader.outputs[0])
    return False


def _is_no_op(node: ir.Node, value: ir.Value) -> bool:
    """Whether a node leaves `value` unchanged, so that ONNX Runtime or the compiler removes it."""
    if is_op(node, *IDLE_OPERANDS):
        return any(scalar(each) == IDLE_OPERANDS[node.op_type] for each in node.inputs if each is not value)
    if is_op(node, "Cast"):
        return attribute(node, "to") in (ir.DataType.INT32, ir.DataType.INT64)
    return is_op(node, "Identity") or (is_op(node, "Expand", "Reshape") and static(value) == static(node.outputs[0]))


def gathers_rows_by_an_input(gather: ir.Node) -> bool:
    """Along the last axis but one, in several matrices, by indices that the caller gives as int32."""
    shape = static(gather.inputs[0])
    indices = gather.inputs[1]
    if not shape or attribute(gather, "axis", 0) % len(shape) != len(shape) - 2 or math.prod(shape[:-2]) == 1:
        return False
    while move := producer(indices, *MOVES):
        indices = move.inputs[0]
    return indices is not None and indices.is_graph_input() and indices.dtype == ir.DataType.INT32


def broadcasts_at_rank_5(where: ir.Node) -> bool:
    shape = static(where.outputs[0]) or []
    sizes = {math.prod(static(each) or []) for each in where.inputs}
    return len(shape) == 5 and not sizes <= {1, math.prod(shape)}


def scales_before_a_high_reshape(mul: ir.Node) -> bool:
    """Mul(x, number), and then a Reshape between rank 5 and a lower one."""
    if constant(mul.inputs[1]) is None or scalar(mul.inputs[1]) is None or constant(mul.inputs[0]) is not None:
        return False
    reshape = consumer(mul.outputs[0], *RESHAPES)
    ranks = sorted(rank(node.outputs[0]) or 0 for node in (mul, reshape)) if reshape else [0, 0]
    return ranks[0] < 5 <= ranks[1]


def scales_square_planes(mul: ir.Node) -> bool:
    """Mul(x, vector) at rank 5, where the last two axes of x are equally long."""
    return constant(mul.inputs[1]) is not None and is_along_square_planes(mul.inputs[1], mul.inputs[0])


def is_along_square_planes(vector: ir.Value | None, x: ir.Value | None) -> bool:
    shape = static(x) or []
    vector_shape = static(vector) or []
    if len(shape) != 5 or not 0 < len(vector_shape) < 5:
        return False
    return shape[-2] == shape[-1] == vector_shape[-1] == math.prod(vector_shape) > 1


def is_between_reshapes(product: ir.Node) -> bool:
    """One Reshape makes rows of another length for a product, and a second restores all other axes.

    The compiler then drops both, as if the rows had stayed the same.
    """
    before = producer(product.inputs[0], *RESHAPES)
    result = product.outputs[0]
    if before is None or rank(product.inputs[1]) != 2:
        return False
    is_reshaped = is_op(before, "Reshape")
    if is_reshaped and is_op(product, "Gemm") and not attribute(product, "transB", 0):
        return False  # The provider has a form of its own for this, which is right.
    if not is_reshaped and (bias := consumer(result, "Add")):  # ONNX Runtime makes one Gemm of the two.
        result = bias.outputs[0]
    if (after := consumer(result, *RESHAPES)) is None:
        return False
    first = static(before.inputs[0])
    rows = static(product.inputs[0])
    last = static(after.outputs[0])
    if not (first and rows and last) or max(len(first), len(last)) > 4:
        return False
    return first[-1] != rows[-1] and _at_rank_4(first)[:-1] == _at_rank_4(last)[:-1]


def _at_rank_4(shape: Sequence[int]) -> list[int]:
    return [1] * (4 - len(shape)) + list(shape)


def mish_input(node: ir.Node) -> ir.Value | None:
    """The x of a Mish, or of x · Tanh(Softplus(x)), which the compiler fuses."""
    if is_op(node, "Mish"):
        return node.inputs[0]
    for x, gate in (node.inputs, node.inputs[::-1]):
        tanh = producer(gate, "Tanh")
        softplus = tanh and producer(tanh.inputs[0], "Softplus")
        if softplus and softplus.inputs[0] is x:
            return x
    return None


def is_mish_of_a_batch(node: ir.Node) -> bool:
    shape = static(mish_input(node)) or []
    return len(shape) >= 4 and shape[0] > 1


def is_inner_or_batched(norm: ir.Node) -> bool:
    """A batch of signals is computed wrongly. Inside a model it compiles only if the file declares its result."""
    shape = static(norm.inputs[0]) or []
    return (len(shape) == 3 and shape[0] > 1) or not norm.outputs[0].is_graph_output()


def is_scaled_bias(add: ir.Node) -> bool:
    """(x + c) · k, where the compiler takes the first value of c for all. It does so on rows shorter than 32."""
    shape = static(add.outputs[0]) or []
    bias = constant(add.inputs[1])
    if not shape or shape[-1] >= 32 or bias is None or bias.size == 1 or not bias.dtype.is_floating_point():
        return False
    products = (reader for reader in add.outputs[0].consumers() if is_op(reader, "Mul"))
    return any(scalar(other(product, add.outputs[0])) is not None for product in products)


def scales_rows_before_a_norm(mul: ir.Node) -> bool:
    """Mul of a batch by a constant that differs by row and not by sample, and then a LayerNormalization."""
    shape = static(mul.outputs[0]) or []
    if len(shape) != 3 or shape[0] == 1 or not any(is_op(each, "LayerNormalization") for each in mul.successors()):
        return False
    factors = (_at_rank_4(static(each) or []) for each in mul.inputs if constant(each) is not None)
    return any(samples == 1 and rows > 1 for _, samples, rows, _ in factors)


def has_about_a_dozen_channels(gate: ir.Node) -> bool:
    shape = static(gate.inputs[0]) or []
    return len(shape) == 4 and 10 <= shape[1] <= 12 and any(not is_op(each, "Conv") for each in gate.predecessors())


def passes_on_about_a_dozen_channels(softplus: ir.Node) -> bool:
    shape = static(softplus.inputs[0]) or []
    return len(shape) == 4 and 9 <= shape[1] <= 12 and bool(softplus.successors())


def has_rank_5(node: ir.Node) -> bool:
    return rank(node.inputs[0]) == 5


def reflects_at_rank_5(pad: ir.Node) -> bool:
    return has_rank_5(pad) and attribute(pad, "mode") == "reflect"


def is_a_score(sigmoid: ir.Node) -> bool:
    """Its few results are an output of the model, perhaps reshaped or averaged."""
    value = sigmoid.outputs[0]
    shape = static(value)
    if read_group(sigmoid) or shape is None or math.prod(shape) > MOST_SCORES:
        return False
    while not value.is_graph_output():
        if (reader := consumer(value, *MOVES, "ReduceMean")) is None:
            return False
        value = reader.outputs[0]
    return True


def is_skipped_quantizer(quantize: ir.Node) -> bool:
    """Floats are quantized only to be dequantized again. The compiler drops such a pair, and with it its saturation."""
    x = quantize.inputs[0]
    source = x.producer() if x else None
    if x is None or constant(x) is not None or (source and (source.op_type in QUANTIZERS or read_group(source))):
        return False
    if source and is_op(source, "Clip", "Relu") and (before := source.predecessors()) and read_group(before[0]):
        return False
    restored = (each.outputs[0] for each in quantize.outputs[0].consumers() if dequantizer(each.outputs[0]))
    return any(_reads_floats(reader) for value in restored for reader in value.consumers())


def _reads_floats(node: ir.Node) -> bool:
    """Whether a node is outside any QDQ group, or is an 8-bit Relu that is dropped as its input is never negative."""
    group = read_group(node)
    if group is None:
        return node.op_type not in QUANTIZERS
    given = group.inputs[0]
    return is_op(node, "Relu") and given is not None and given.dtype.bitwidth == 8 and given.zero == given.dtype.min


def stands_for_a_relu(quantize: ir.Node) -> bool:
    """A skipped quantizer that has no step below 0."""
    dtype = quantize.outputs[0].dtype
    _, zero = parameters(quantize)
    has_no_negative_step = dtype is not None and dtype.is_integer() and zero == dtype.min
    x = quantize.inputs[0]
    return (
        has_no_negative_step and not has_no_sign_bit(x) and not producer(x, "Clip") and is_skipped_quantizer(quantize)
    )
