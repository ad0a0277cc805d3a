"""Valid uses of each standard operator: ours, across ranks and settings, and then those of ONNX's own test cases."""

import functools
import itertools
import math
import random
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ..feeds import positions
from .sample import Input, Sample, literal, schemas
from .variations import arrange, at_opset

USUAL_OPSET = 20
RANKS = (4, 0, 1, 2, 3, 5, 6, 7)
"""The first seed of an operator is varied the most, so the commonest rank leads."""
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg NonZero Not Reciprocal Relu Round Selu Shape Sigmoid Sign Sin Sinh
Size Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Transpose Dropout RandomNormalLike RandomUniformLike"""
BINARY = """Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod
Mul Or Pow PRelu Sub Sum Xor"""
ALONG_AN_AXIS = "ArgMax ArgMin Flatten Hardmax LogSoftmax LpNormalization Softmax"
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
EQUATIONS = """ab,bc->ac ab,cb->ac abc,acd->abd abc,adc->abd abc,cd->abd abc,dc->abd abcd,abde->abce abcd,abed->abce
abcd,aecd->acbe abcd,aecd->abce abcd,aecd->abec abcd,adbe->acbe abcd,abde->acbe abcd,bed->abce abcd,ced->abce
abcd,cde->abe abc,cde->abde abc,acde->abde abcd,aec->abed abcde,afbc->abdef a,b->ab ab,c->abc ab,ab->a abc,abc->ab
abc,ac->ab abc,ab->ac ab->ba abc->acb abcd->acbd ab->a aa->a abcd,adce->aecb abcd,aecb->aecd
abcd,adcb->adcb abcd,aecb->adce abcde,abcef->abcdf abcde,abcfe->abcdf"""


def dims(rank: int) -> list[int]:
    return [2, 2, 2, 2, 4, 6, 8][7 - rank :] if rank else []


def data(*shape: int, constant: bool = False) -> Input:
    """A scalar or a vector is positive, since it may be a scale or a variance."""
    values = np.random.default_rng(shape).uniform(*((1, 3) if len(shape) < 2 else (-1, 1)), shape)
    return Input(np.asarray(values, np.float16).astype(np.float32), constant, is_weight=True)


def weight(*shape: int) -> Input:
    return data(*shape, constant=True)


def index(*shape: int) -> Input:
    return Input(np.zeros(shape, np.int64), constant=False)


def places(x: Input, shape: list[int], axis: int | None) -> Input:
    """Indices that write no place twice."""
    return Input(positions(list(x.array.shape), shape, axis)[0], constant=False)


def mask(*shape: int) -> Input:
    return Input(np.ones(shape, bool), constant=False)


def use(op_type: str, *leading: Input | None, outputs: int = 1, **named: Any) -> Iterator[Sample]:
    """A named argument that is a tuple gives one sample for each of its items; None leaves the argument out."""
    choices = [[(name, v) for v in (value if isinstance(value, tuple) else [value])] for name, value in named.items()]
    nearest_first = sorted(
        schemas(op_type).items(), key=lambda item: (item[0] > USUAL_OPSET, abs(item[0] - USUAL_OPSET))
    )
    for choice in itertools.product(*choices):
        given = {name: value for name, value in choice if value is not None}
        samples = (arrange(schema, opset, leading, given, outputs) for opset, schema in nearest_first)
        yield from map(_with_allowed_types, itertools.islice(filter(None, samples), 1))


def elementwise(rank: int) -> Iterator[Sample]:
    shape = dims(rank)
    x = data(*shape)
    for op_type in UNARY.split():
        yield from use(op_type, x)
    for op_type in BINARY.split():
        for other in (x, weight(), weight(*shape[-1:]), data(*shape[1:])):
            yield from use(op_type, x, other)
        yield from use(op_type, weight(), x)
    for op_type in ("Max", "Mean", "Min", "Sum"):
        yield from itertools.chain(use(op_type, x), use(op_type, x, x, x))
    for dtype, divisor in itertools.product(("int32", "int64"), (2, [4], 3)):
        yield from use("Div", Input(x.array.astype(dtype), False), Input(np.array(divisor, dtype), True))
    yield from use("Gelu", x, approximate="tanh")
    yield from use("Clip", x, min=(0.0, None), max=(6.0, None))
    yield from use("Clip", x, min=2.0, max=1.0)
    for condition, left, right in ((mask(*shape), x, x), (mask(*shape), weight(), x), (mask(*shape), x, weight())):
        yield from use("Where", condition, left, right)
    yield from use("Where", mask(*shape), weight(), weight())
    yield from use("Where", mask(*shape[1:]), x, weight(*shape[-1:]))
    usual = (1, 6, 7, 9, 10)
    yield from use("Cast", x, to=(*usual, 2, 3, 4, 5, 11, 12, 13, 16) if rank == 4 else usual)
    for dtype in ("uint8", "uint32"):
        yield from use("Cast", Input(np.ones(shape, dtype), False), to=(1, 6))
    yield from use("Cast", Input(np.ones(shape, np.int32), False), to=(2, 12))
    yield from use("CastLike", x, weight())
    yield from use("Expand", x, shape=(shape or [1], [2, *shape]))
    yield from use("Expand", data(*[1] * rank), shape=(dims(4), dims(3), shape or [1]))
    yield from use("Reshape", x, shape=tuple([1] * ones + [-1] for ones in (2, 0, 1, 3, 4, 5)))
    yield from use("Reshape", x, shape=[math.prod(shape)], allowzero=1)
    yield from use("Reshape", data(*[1] * rank), shape=Input(np.zeros(0, np.int64), constant=True))
    yield from use("Unsqueeze", x, axes=([0], [0, 1]))
    yield from use("Squeeze", data(1, *shape), axes=([0], None))
    for dtype in ("uint8", "int8", "uint16", "int16", "int32"):
        zero = Input(np.zeros((), dtype), True)
        stored = Input(np.ones(shape, dtype), False)
        uses = [use("QuantizeLinear", x, weight(), zero), use("DequantizeLinear", stored, weight(), zero)]
        if rank:
            zeros = Input(np.zeros(shape[0], dtype), True)
            uses.append(use("QuantizeLinear", x, weight(shape[0]), zeros, axis=0))
            uses.append(use("DequantizeLinear", stored, weight(shape[0]), zeros, axis=0))
        yield from (replace(each, opset=21) if "16" in dtype else each for each in itertools.chain(*uses))


def along_axes(rank: int) -> Iterator[Sample]:
    shape = dims(rank)
    x = data(*shape)
    axes = tuple(dict.fromkeys([rank - 1, 0, rank // 2]))
    for op_type in ALONG_AN_AXIS.split():
        yield from use(op_type, x, axis=axes)
    for reduction in REDUCTIONS.split():
        yield from use(f"Reduce{reduction}", x, axes=([-1], [0], list(range(rank))[-2:], None), keepdims=(1, 0))
        yield from use(f"Reduce{reduction}", x, axes=([-1], None), noop_with_empty_axes=1)
    for parts in ((x, x), (x, weight(*shape)), (x, x, x), (x,)):
        yield from use("Concat", *parts, axis=axes)
    yield from use("Concat", x, weight(*shape[:-1], 0), axis=-1)
    yield from use("Concat", x, data(*shape[:-1], 0), axis=-1)
    yield from use("Concat", data(*shape[:-1], 0), x, axis=-1)
    yield from use("Concat", x, data(*shape[:-1], 0), x, axis=-1)
    for op_type in ("Softmax", "LogSoftmax"):
        yield from use(op_type, data(*shape[:-1], 1), axis=-1)
    yield from use("CumSum", x, axis=axes)
    yield from use("TopK", x, k=literal([1]), axis=axes, outputs=2)
    yield from use("Split", x, split=[3, 5], axis=-1, outputs=2)
    yield from use("Split", x, split=[2, 2, 4], axis=-1, outputs=3)
    yield from use("Split", x, split=[8], axis=-1)
    yield from use("Split", x, num_outputs=2, axis=axes, outputs=2)
    yield from use("Slice", x, starts=[0], ends=[2], axes=([-1], None), steps=(None, [1], [2]))
    yield from use("Slice", x, starts=[-1], ends=[-100], axes=[-1], steps=[-1])
    yield from use("Slice", x, starts=[1], ends=[1], axes=[-1])
    yield from use("Tile", x, repeats=[2] * rank)
    yield from use("Trilu", x, k=(None, 1))
    for indices in (index(3), literal(0), literal(-1), literal([0, 1]), index(2, 3), index(1, 2, 3), index(1, 1, 2, 3)):
        yield from use("Gather", x, indices, axis=axes)
    places_for_rank_5 = index(*[2] * (6 - rank))
    if rank < 6:
        yield from use("Gather", data(1, *shape[1:]), places_for_rank_5, axis=axes)
    yield from use("Gather", weight(*shape), index(2, 3))
    for axis in axes:
        yield from use("GatherElements", x, places(x, shape, axis), axis=axis)
        yield from use("ScatterElements", x, places(x, shape, axis), x, axis=axis, reduction=(None, "add"))
    for leading in ([], [2], [2, 3], [1, 2, 3], [1, 1, 2, 3]):
        yield from use("GatherND", x, places(x, [*leading, rank], None))
        yield from use("ScatterND", x, places(x, [*leading, rank], None), data(*leading))
    yield from use("GatherND", x, index(2, 1))
    yield from use(
        "ScatterND", x, places(x, [2, 1], None), data(2, *shape[1:]), reduction=(None, "add", "mul", "max", "min")
    )
    yield from use("OneHot", index(*shape), literal(4), literal([0.0, 1.0]))
    for amount in (1, -1, 9):
        pads = [0] * (2 * rank - 1) + [amount]
        yield from use("Pad", x, pads=pads, mode=("constant", "reflect", "edge", "wrap"))
        yield from use("Pad", x, pads=pads, constant_value=1.0)
    for scale in (weight(8), weight(*shape[-2:])):
        axis = -scale.array.ndim
        yield from itertools.chain(*(use("LayerNormalization", x, scale, b, axis=axis) for b in (scale, None)))
        for each in (x, data(1, *shape[1:])):
            yield from use("RMSNormalization", each, scale, axis=axis)
    for other in (weight(8, 4), data(*shape[:-2], 8, 4), weight(8), data(2, 8, 4), data(2, 2, 8, 4)):
        yield from use("MatMul", x, other)


def spatial(count: int) -> Iterator[Sample]:
    x = data(1, 4, *[8] * count)
    ones = [1] * count
    twos = [2] * count
    kernel = [3] * count
    windows: list[dict[str, Any]] = [
        {"pads": (ones * 2, [0] * 2 * count, twos * 2, None), "strides": (ones, twos, None), "dilations": (ones, None)},
        {"dilations": twos, "strides": (ones, twos)},
        {"auto_pad": ("SAME_UPPER", "SAME_LOWER", "VALID")},
    ]
    for window in windows:
        for op_type in ("Conv", "ConvTranspose"):
            yield from use(op_type, x, weight(4, 4, *kernel), weight(4), kernel_shape=kernel, **window)
        for op_type in ("MaxPool", "AveragePool", "LpPool"):
            yield from use(op_type, x, kernel_shape=kernel, **window)
    for op_type in ("Conv", "ConvTranspose"):
        yield from use(op_type, x, weight(4, 4, *ones), kernel_shape=(ones, None))
        yield from use(op_type, x, weight(4, 2, *kernel), group=2)
        yield from use(op_type, x, weight(4, 1, *kernel), weight(4), group=4, strides=(ones, twos))
    yield from use("ConvTranspose", x, weight(4, 4, *kernel), strides=twos, output_padding=(ones, [0] * count))
    for op_type in ("MaxPool", "AveragePool"):
        yield from use(op_type, x, kernel_shape=(twos, ones), strides=twos, ceil_mode=(0, 1))
    yield from use("MaxPool", x, kernel_shape=twos, outputs=2)
    for op_type in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield from use(op_type, x)
    yield from use("BatchNormalization", x, *[weight(4)] * 4)
    yield from use("BatchNormalization", data(2, 4), *[weight(4)] * 4)
    yield from use("InstanceNormalization", x, weight(4), weight(4))
    yield from use("InstanceNormalization", data(2, 4, *[8] * count), weight(4), weight(4))
    yield from use("GroupNormalization", x, weight(4), weight(4), num_groups=(2, 1))
    yield from use("LRN", x, size=3)
    yield from use("DepthToSpace", x, blocksize=2, mode=("DCR", "CRD"))
    yield from use("SpaceToDepth", x, blocksize=2)
    modes = ("linear", "nearest", "cubic")
    grid = data(1, *[4] * count, count)
    yield from use("GridSample", x, grid, mode=modes, padding_mode=("zeros", "border", "reflection"))
    yield from use("Upsample", x, scales=[1.0, 1.0] + [2.0] * count, mode=modes[:2])
    frames = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    for size in ({"scales": [1.0, 1.0] + [2.0] * count}, {"sizes": [1, 4] + [5] * count}):
        roundings = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil") if count == 2 else "floor"
        yield from use("Resize", x, mode=modes, coordinate_transformation_mode=frames, nearest_mode=roundings, **size)
    yield from use("Resize", x, scales=[1.0, 2.0] + [1.0] * count)
    yield from use("Resize", x, roi=weight(0), scales=[1.0, 1.0] + [2.0] * count, mode=modes[:2])
    yield from use("Resize", x, roi=weight(0), scales=weight(0), sizes=[1, 4] + [16] * count, mode=modes[:2])


def layers() -> Iterator[Sample]:
    for bias in (weight(4), None, weight(1, 4), weight(6, 4), weight()):
        yield from use("Gemm", data(6, 8), weight(8, 4), bias)
        yield from use("Gemm", data(6, 8), weight(4, 8), bias, transB=1)
    yield from use("Gemm", data(8, 8), weight(8, 4), weight(4), transA=(0, 1), alpha=(1.0, 0.5), beta=(1.0, 0.5))
    q, flat = data(1, 4, 6, 8), data(1, 6, 32)
    for bias in (data(1, 1, 6, 6), None, mask(1, 1, 6, 6), data(6, 6), mask(6, 6), data(1, 6, 6), weight(1, 4, 6, 6)):
        yield from use("Attention", q, q, q, bias, is_causal=(0, 1), scale=(0.25, None))
        yield from use("Attention", q, data(1, 2, 6, 8), data(1, 2, 6, 8), bias)
        yield from use("Attention", flat, flat, flat, bias, q_num_heads=4, kv_num_heads=4)
    for x, heads in ((q, {}), (flat, {"q_num_heads": 4, "kv_num_heads": 4})):
        for bias in (None, data(1, 1, 6, 12), mask(1, 1, 6, 12)):
            yield from use("Attention", x, x, x, bias, q, q, is_causal=(0, 1), outputs=3, **heads)
    yield from use("RotaryEmbedding", q, data(1, 6, 4), data(1, 6, 4))
    yield from use("RotaryEmbedding", q, weight(16, 4), weight(16, 4), index(1, 6))
    for op_type, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        for direction, ways in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
            given = (data(3, 1, 8), weight(ways, 4 * gates, 8), weight(ways, 4 * gates, 4), weight(ways, 8 * gates))
            states = [data(ways, 1, 4)] * (2 if op_type == "LSTM" else 1)
            for inputs, outputs in itertools.product((given, (*given, None, *states)), (1 + len(states), 1)):
                yield from use(op_type, *inputs, hidden_size=4, direction=direction, outputs=outputs)
    for equation in (*EQUATIONS.split(), *_contractions()):
        operands = [data(*[4] * len(term)) for term in equation.partition("->")[0].split(",")]
        yield from use("Einsum", *operands, equation=equation)
    yield from use("Multinomial", data(2, 8))
    yield from use("MaxRoiPool", data(1, 4, 8, 8), data(2, 5), pooled_shape=[2, 2])
    yield from use("Range", Input(np.array(0), False), literal(8), literal(1))
    for rank, dtype in itertools.product((4, 1, 2, 3), ("float32", "int64", "bool")):
        fill = np.ones(1, dtype)
        yield from use("ConstantOfShape", Input(np.array(dims(rank)), False), value=onnx.numpy_helper.from_array(fill))


@functools.cache
def seeds() -> dict[str, list[Sample]]:
    by_operator = defaultdict(list)
    for sample in itertools.chain(
        *map(elementwise, RANKS),
        *map(along_axes, filter(None, RANKS)),
        *map(spatial, (2, 1, 3)),
        layers(),
        map(_at_usual_opset, onnx_cases()),
    ):
        by_operator[sample.op_type].append(sample)
    return dict(sorted(by_operator.items()))


def _contractions() -> Iterator[str]:
    """Products of two operands over one shared axis, with their axes in random orders."""
    chance = random.Random(0)
    for _ in range(200):
        shared = "ab"[: chance.randrange(3)]
        left = "cd"[: chance.randint(1, 3 - len(shared))]
        right = "ef"[: chance.randint(1, 3 - len(shared))]
        terms = (shared + left + "z", shared + right + "z", shared + left + right)
        yield "{},{}->{}".format(*("".join(chance.sample(term, len(term))) for term in terms))


def _with_allowed_types(sample: Sample) -> Sample:
    """The seeds are written for floats; an operator that has no use for them gets integers or booleans."""
    allowed = sample.schema.inputs[0].types
    if "tensor(float)" in allowed or not (first := sample.inputs[0]) or first.array.dtype != np.float32:
        return sample
    dtype = np.int32 if "tensor(int32)" in allowed else np.bool_
    inputs = tuple(value and Input(value.array.astype(dtype), value.constant) for value in sample.inputs)
    return Sample(sample.op_type, sample.opset, inputs, sample.attributes, sample.outputs)


def _at_usual_opset(sample: Sample) -> Sample:
    versions = [version for version in schemas(sample.op_type) if version <= max(sample.opset, 7)]
    sample = replace(sample, opset=max(versions), declared=())
    return at_opset(sample, max((each for each in versions if each <= USUAL_OPSET), default=min(versions))) or sample


@functools.cache
def onnx_cases() -> list[Sample]:
    """ONNX's own test cases of one node, each in its own opset."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    samples = []
    for case in cases:
        if not case.model or not case.data_sets or len(case.model.graph.node) != 1:
            continue
        node = case.model.graph.node[0]
        opset = case.model.opset_import[0].version
        arrays = dict(zip((value.name for value in case.model.graph.input), case.data_sets[0][0], strict=True))
        is_small = all(isinstance(array, np.ndarray | np.generic) and array.size < 100_000 for array in arrays.values())
        versions = [version for version in schemas(node.op_type) if version <= max(opset, 7)]
        if (
            node.domain
            or node.op_type == "Constant"
            or not versions
            or not is_small
            or any(a.type == a.GRAPH for a in node.attribute)
        ):
            continue
        inputs = tuple(
            Input(np.asarray(arrays[name]), place > 0) if name else None for place, name in enumerate(node.input)
        )
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        declared = tuple(np.shape(each) for each in case.data_sets[0][1] if isinstance(each, np.ndarray))
        omitted = tuple(place for place, name in enumerate(node.output) if not name)
        plain = Sample(node.op_type, min(opset, max(versions)), inputs, attributes, len(node.output))
        samples.append(replace(plain, declared=declared, omitted=omitted))
    return samples
