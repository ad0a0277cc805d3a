"""The steps that a random graph is made of. Each adds one node, or the two or three that exporters write together.

A step draws its settings from the graph's generator, and raises `Unsuitable` for a tensor that it does not apply to.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

CHANNELS = (1, 2, 3, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
MAX_PRODUCTS = 2e8
"""The simulator does about a billion multiply-adds in a second."""


class Unsuitable(Exception):
    pass


class Graph:
    """A chain of nodes under construction. `x` names its last result, and `shape` is that tensor's shape."""

    def __init__(self, feed: np.ndarray) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, np.ndarray] = {}
        self.feeds = {"x": feed}
        self.shapes = {"x": feed.shape}
        self.x = "x"
        self.random = np.random.default_rng(0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[self.x]

    @property
    def rank(self) -> int:
        return len(self.shape)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def axis(self) -> int:
        return self.pick(-1, -1, *range(self.rank))

    def normal(self, *shape: int, scale: float = 1) -> np.ndarray:
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def input(self, array: np.ndarray) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name becomes a weight."""
        result = f"t{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._weight(each) for each in inputs]
        self.nodes.append(onnx.helper.make_node(op_type, names, [result], f"n{len(self.nodes)}", **attributes))
        return result

    def _weight(self, numbers: Any) -> str:
        array = np.asarray(numbers)
        name = f"w{len(self.weights)}"
        self.weights[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name


def require(condition: object) -> None:
    if not condition:
        raise Unsuitable


def operand(g: Graph) -> Any:
    """What a tensor is added to or multiplied by: a number, a vector, an input, or an earlier result."""
    per_channel = [size if axis == 1 else 1 for axis, size in enumerate(g.shape)]
    match g.pick("number", "number", "last axis", "channels", "channels", "input", "broadcast", "earlier", "earlier"):
        case "number":
            return g.pick(0.5, 2.0, -1.0, 0.125, 3.0, 1e-3, 1e-5, 255.0, 0.0, 1.0)
        case "last axis":
            return g.normal(g.shape[-1])
        case "channels":
            return g.normal(*per_channel[g.pick(0, min(1, g.rank - 1)) :])
        case "input":
            return g.input(g.normal(*g.shape))
        case "broadcast":
            return g.input(g.normal(*(g.pick(1, size) for size in g.shape)))
    return g.pick(*(name for name, shape in g.shapes.items() if shape == g.shape))


def unary(op_type: str, **choices: tuple[Any, ...]) -> Callable[[Graph], str]:
    return lambda g: g.add(op_type, g.x, **{name: g.pick(*values) for name, values in choices.items()})


def of_magnitude(op_type: str) -> Callable[[Graph], str]:
    """For an operator that has no value below 0."""

    def step(g: Graph) -> str:
        positive = g.pick(lambda: g.add("Abs", g.x), lambda: g.add("Mul", g.x, g.x), lambda: g.x)()
        offset = g.pick(None, None, 1e-10, 1e-6, 1e-3, 1.0)
        return g.add(op_type, g.add("Add", positive, offset) if offset else positive)

    return step


def binary(op_type: str) -> Callable[[Graph], str]:
    return lambda g: g.add(op_type, *[g.x, operand(g)][:: g.pick(1, 1, -1)])


def power(g: Graph) -> str:
    return g.add("Pow", g.x, g.pick(2.0, 2.0, 3.0, 4.0, 1.0, 0.5, 1.5, -0.5, -1.0, -2.0))


def clip(g: Graph) -> str:
    return g.add("Clip", g.x, *g.pick((0.0, 6.0), (-1.0, 1.0), (0.0, 1.0), (1e-6,), (-3.0,), ("", 2.0)))


def prelu(g: Graph) -> str:
    require(g.rank > 1)
    return g.add("PRelu", g.x, g.normal(g.pick(1, g.shape[1]), *[1] * (g.rank - 2), scale=0.3))


def where(g: Graph) -> str:
    test = g.add(g.pick("Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual"), g.x, g.pick(0.0, operand(g)))
    return g.add("Where", test, *[g.x, operand(g)][:: g.pick(1, -1)])


def casts(g: Graph) -> str:
    to = g.pick(*(getattr(TensorProto, name) for name in ("INT32", "INT64", "BOOL", "FLOAT16", "UINT8", "INT8")))
    x = g.add("Clip", g.x, 0.0, 100.0) if to in (TensorProto.UINT8, TensorProto.INT8) else g.x
    return g.add("Cast", g.add("Cast", x, to=to), to=TensorProto.FLOAT)


def integer_arithmetic(g: Graph) -> str:
    dtype = g.pick(np.int32, np.int64)
    whole = g.add("Cast", g.x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    result = g.add(g.pick("Add", "Sub", "Mul", "Div", "Min", "Max"), whole, dtype(g.pick(1, 2, 3, 7, -5, 100)))
    return g.add("Cast", result, to=TensorProto.FLOAT)


def window(
    g: Graph,
    kernels: tuple[int, ...],
    dilations: tuple[int, ...],
    strides: tuple[int, ...],
    is_transposed: bool = False,
) -> dict[str, Any]:
    """The attributes of a sliding window."""
    require(g.rank > 2)
    count = g.rank - 2
    kernel, dilation, stride = g.pick(*kernels), g.pick(*dilations), g.pick(*strides)
    kernel_shape = g.pick([kernel] * count, [kernel] * count, [g.pick(1, kernel) for _ in range(count)])
    halves = [(size - 1) * dilation // 2 for size in kernel_shape]
    causal = [(size - 1) * dilation for size in kernel_shape] + [0] * count
    pads = g.pick(halves * 2, halves * 2, [0] * 2 * count, causal, [0] * count + halves)
    spans = [(size - 1) * dilation + 1 for size in kernel_shape]
    require(all(g.shape[2 + at] + pads[at] + pads[count + at] >= spans[at] for at in range(count)) or is_transposed)
    return {"kernel_shape": kernel_shape, "dilations": [dilation] * count, "strides": [stride] * count, "pads": pads}


def convolution(op_type: str) -> Callable[[Graph], str]:
    def step(g: Graph) -> str:
        is_transposed = op_type == "ConvTranspose"
        kernels = (1, 2, 3, 3, 4, 8, 16) if is_transposed else (1, 1, 2, 3, 3, 3, 5, 7, 11, 16, 31)
        dilations = (1, 1, 1, 2) if is_transposed else (1, 1, 1, 1, 2, 3, 4, 5, 6, 8, 12, 16, 18, 27, 36, 64)
        settings = window(g, kernels, dilations, (1, 1, 1, 2, 2, 3, 4, 8, 16), is_transposed)
        channels, taps = g.shape[1], math.prod(settings["kernel_shape"])
        group = g.pick(1, 1, 1, channels, math.gcd(channels, g.pick(2, 4, 32)))
        outputs = g.pick(channels, channels, group * g.pick(*(CHANNELS if group < 8 else (1, 2, 4))))
        require(math.prod(g.shape) * taps * outputs / group < MAX_PRODUCTS)
        front = (channels, outputs // group) if is_transposed else (outputs, channels // group)
        weight = g.normal(*front, *settings["kernel_shape"], scale=(taps * channels / group) ** -0.5)
        bias = g.pick([], [g.normal(outputs, scale=0.3)], [g.normal(outputs, scale=0.3)], [np.zeros(outputs)])
        return g.add(op_type, g.x, weight, *bias, group=group, **settings)

    return step


def pool(op_type: str) -> Callable[[Graph], str]:
    def step(g: Graph) -> str:
        settings = window(g, (2, 2, 3, 3, 5, 7, 9, 13, 32), (1,), (1, 2, 2, 3, 4, 7))
        more = {"count_include_pad": g.pick(0, 1)} if op_type == "AveragePool" else {}
        return g.add(op_type, g.x, ceil_mode=g.pick(0, 0, 1), **settings, **more)

    return step


def matmul(g: Graph) -> str:
    inner, outer = g.shape[-1], g.pick(*CHANNELS, 1000, 3072)
    require(math.prod(g.shape) * outer < MAX_PRODUCTS)
    match g.pick("weight", "weight", "linear", "linear", "input", "input", "left"):
        case "weight":
            return g.add("MatMul", g.x, g.normal(inner, outer, scale=inner**-0.5))
        case "linear":
            product = g.add("MatMul", g.x, g.normal(inner, outer, scale=inner**-0.5))
            return g.add("Add", *[product, g.normal(outer, scale=g.pick(0.3, 0.3, 0))][:: g.pick(1, -1)])
        case "input":
            return g.add("MatMul", g.x, g.input(g.normal(*g.shape[:-2], inner, outer, scale=inner**-0.5)))
    require(g.rank > 1)
    return g.add("MatMul", g.normal(outer, g.shape[-2], scale=g.shape[-2] ** -0.5), g.x)


def gemm(g: Graph) -> str:
    require(g.rank == 2)
    inner, outer, is_transposed = g.shape[1], g.pick(*CHANNELS, 1000), g.pick(0, 1)
    weight = g.normal(*(inner, outer)[:: -1 if is_transposed else 1], scale=inner**-0.5)
    return g.add("Gemm", g.x, weight, *g.pick([], [g.normal(outer)]), transB=is_transposed)


def norm(op_type: str) -> Callable[[Graph], str]:
    def step(g: Graph) -> str:
        require(g.rank > 2 or (g.rank == 2 and op_type in ("LayerNormalization", "BatchNormalization")))
        size = g.shape[-1 if op_type == "LayerNormalization" else 1]
        weights = [1 + g.normal(size, scale=0.2), g.normal(size, scale=g.pick(0.2, 0))]
        if op_type == "BatchNormalization":
            weights += [g.normal(size, scale=0.2), np.abs(g.normal(size)) + 0.1]
        more = {"num_groups": math.gcd(size, g.pick(1, 8, 32))} if op_type == "GroupNormalization" else {}
        return g.add(op_type, g.x, *weights, epsilon=g.pick(1e-5, 1e-6, 1e-12, 1e-3), **more)

    return step


def along_axis(op_type: str) -> Callable[[Graph], str]:
    return lambda g: g.add(op_type, g.x, axis=g.axis())


def reduction(op_type: str) -> Callable[[Graph], str]:
    def step(g: Graph) -> str:
        axes = g.pick([g.axis()], [g.axis()], [*range(2, g.rank)] or [0], [*range(g.rank)])
        return g.add(op_type, g.x, axes, keepdims=g.pick(1, 1, int(len(axes) == g.rank)))

    return step


def arg_extreme(g: Graph) -> str:
    return g.add("Cast", g.add(g.pick("ArgMax", "ArgMin"), g.x, axis=g.axis()), to=TensorProto.FLOAT)


def top_k(g: Graph) -> str:
    axis = g.axis()
    result = g.add("TopK", g.x, [min(g.shape[axis], g.pick(1, 5, 100, 300))], axis=axis)
    g.nodes[-1].output.append(f"{result}_indices")
    return result


def transpose(g: Graph) -> str:
    return g.add("Transpose", g.x, perm=g.random.permutation(g.rank).tolist())


def reshape(g: Graph) -> str:
    axis = g.axis() % g.rank
    before, size, after = g.shape[:axis], g.shape[axis], g.shape[axis + 1 :]
    factor = math.gcd(size, g.pick(2, 3, 4, 8, 12))
    shape = g.pick([*before, factor, size // factor, *after], [*before, -1], [-1, *after])
    require(len(shape) <= 5)
    return g.add("Reshape", g.x, shape)


def sliced(g: Graph) -> str:
    axis = g.axis()
    start, stop = sorted(g.random.choice(g.shape[axis] + 1, 2, replace=False).tolist())
    bounds = g.pick((start, stop, 1), (start, stop, 1), (0, stop, 2), (1, stop + 1, 2), (-1, -(2**31), -1))
    return g.add("Slice", g.x, [bounds[0]], [bounds[1]], [axis], [bounds[2]])


def concat(g: Graph) -> str:
    other = g.pick(g.x, g.input(g.normal(*g.shape, scale=g.pick(1, 10))), g.normal(*g.shape))
    return g.add("Concat", *[g.x, other][:: g.pick(1, -1)], axis=g.axis())


def pad(g: Graph) -> str:
    first = g.pick(g.rank - 1, max(g.rank - 2, 0), min(1, g.rank - 1))
    pads = [g.pick(0, 1, 1, 3, 64) if axis >= first else 0 for axis in [*range(g.rank)] * 2]
    mode = g.pick("constant", "constant", "reflect", "edge")
    return g.add("Pad", g.x, pads, *(g.pick([], [-1.5]) if mode == "constant" else []), mode=mode)


def gather(g: Graph) -> str:
    axis = g.axis()
    indices = g.random.integers(0, g.shape[axis], g.pick((), (1,), (5,), (64,), (4, 8)))
    return g.add("Gather", g.x, g.pick(indices, g.input(np.asarray(indices, g.pick(np.int32, np.int64)))), axis=axis)


def gather_elements(g: Graph) -> str:
    axis = g.axis()
    return g.add("GatherElements", g.x, g.random.integers(0, g.shape[axis], g.shape), axis=axis)


def repeat(g: Graph) -> str:
    if g.pick(True, False):
        return g.add("Tile", g.x, [g.pick(1, 1, 2, 3) for _ in g.shape])
    return g.add("Expand", g.x, [g.pick(1, 4, 33) if size == 1 else size for size in g.shape])


def resize(g: Graph) -> str:
    require(g.rank > 2)
    sizes = [*g.shape[:2], *(max(1, int(size * g.pick(2, 2, 4, 0.5, 1.5))) for size in g.shape[2:])]
    frame = g.pick("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
    mode = g.pick("nearest", "linear", "linear", "cubic")
    return g.add("Resize", g.x, "", "", sizes, mode=mode, coordinate_transformation_mode=frame, nearest_mode="floor")


def grid_sample(g: Graph) -> str:
    require(g.rank == 4)
    grid = g.input(g.normal(g.shape[0], g.pick(4, 20), g.pick(4, 20), 2, scale=0.6))
    return g.add("GridSample", g.x, grid, padding_mode=g.pick("zeros", "border"), align_corners=g.pick(0, 1))


def recurrent(g: Graph) -> str:
    require(g.rank == 3 and g.shape[0] * g.shape[1] <= 256 and g.shape[2] <= 256)
    op_type, gates = g.pick(("LSTM", 4), ("GRU", 3))
    hidden, width = g.pick(16, 64, 128), g.shape[2]
    weight = g.normal(1, gates * hidden, width, scale=width**-0.5)
    recurrence = g.normal(1, gates * hidden, hidden, scale=hidden**-0.5)
    return g.add(op_type, g.x, weight, recurrence, g.normal(1, 2 * gates * hidden, scale=0.1), hidden_size=hidden)


PLAIN = """Abs Atan Ceil Cos Elu Erf Exp Floor GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Mish Neg
Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Tanh"""
NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization")
STEPS: dict[str, Callable[[Graph], str]] = {
    **{op_type: unary(op_type) for op_type in PLAIN.split()},
    **{op_type: of_magnitude(op_type) for op_type in ("Log", "Sqrt")},
    **{op_type: binary(op_type) for op_type in ("Add", "Div", "Max", "Min", "Mul", "Sub")},
    **{op_type: convolution(op_type) for op_type in ("Conv", "ConvTranspose")},
    **{op_type: pool(op_type) for op_type in ("AveragePool", "MaxPool")},
    **{op_type: norm(op_type) for op_type in NORMS},
    **{op_type: along_axis(op_type) for op_type in ("LogSoftmax", "LpNormalization", "Softmax")},
    **{f"Reduce{kind}": reduction(f"Reduce{kind}") for kind in ("L2", "Max", "Mean", "Min", "Sum")},
    "ArgMax": arg_extreme,
    "Cast": casts,
    "Clip": clip,
    "Concat": concat,
    "CumSum": lambda g: g.add("CumSum", g.x, g.axis()),
    "DepthToSpace": unary("DepthToSpace", blocksize=(2, 4), mode=("DCR", "CRD")),
    "Gather": gather,
    "GatherElements": gather_elements,
    "Gelu": unary("Gelu", approximate=("none", "tanh")),
    "Gemm": gemm,
    "GridSample": grid_sample,
    "Integers": integer_arithmetic,
    "LeakyRelu": unary("LeakyRelu", alpha=(0.01, 0.1, 0.2)),
    "LSTM": recurrent,
    "MatMul": matmul,
    "Pad": pad,
    "Pow": power,
    "PRelu": prelu,
    "Reshape": reshape,
    "Resize": resize,
    "Slice": sliced,
    "SpaceToDepth": unary("SpaceToDepth", blocksize=(2, 4)),
    "Tile": repeat,
    "TopK": top_k,
    "Transpose": transpose,
    "Where": where,
}
COMMON = {"Conv": 8, "MatMul": 6, "Add": 6, "Mul": 6, "ConvTranspose": 3, "Relu": 2, "Reshape": 2, "Transpose": 2}
"""How many times as often as the others these steps are drawn."""
