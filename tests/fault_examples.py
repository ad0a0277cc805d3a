"""For each fault of Qualcomm's compiler, a model that has it."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from models import parse
from qdq import Quantizer


@dataclass(frozen=True)
class Example:
    shape: tuple[int, ...]
    """Of the input x."""
    nodes: str
    constants: dict = field(default_factory=dict)
    """A tuple is the shape of seeded weights, and anything else a value."""
    dtype: str | None = None
    """With one, the model is in QDQ form."""
    fixed: dict = field(default_factory=dict)
    """The scale and the zero point of those tensors that do not take them from their range."""
    per_channel: bool = False
    inputs: dict = field(default_factory=dict)
    """The values of other inputs, or of x itself."""

    def made(self):
        """The model and its inputs."""
        random = np.random.default_rng(0)
        feeds = {"x": random.standard_normal(self.shape, np.float32)} | self.inputs
        model = parse(f"g () => (y) {{ {self.nodes} }}", 21)
        for name, array in feeds.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        for name, value in self.constants.items():
            array = random.standard_normal(value) if isinstance(value, tuple) else np.asarray(value)
            array = array.astype(np.float32) if array.dtype == np.float64 else array
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        (output,) = onnx.shape_inference.infer_shapes(model).graph.output
        model.graph.output[0].CopyFrom(output)
        if self.dtype:
            model = Quantizer(model, feeds, self.dtype, self.per_channel, fixed=self.fixed).quantized()
        return model, feeds


def normal(*shape, gain=1.0, offset=0.0):
    return np.float32(offset + gain * np.random.default_rng(1).standard_normal(shape))


IMAGE, VIDEO = (1, 8, 8, 8), (1, 2, 3, 4, 4)
TWO_SCALES = """a = DequantizeLinear(c, s, z) b = DequantizeLinear(c, t, z) w = Where(x, a, b)
    q = QuantizeLinear(w, s, z) y = DequantizeLinear(q, s, z)"""
BYTE = {"s": 0.02, "z": np.uint8(0)}

# fmt: off
EXAMPLES = {
    "negative zero": Example(
        (), "y = Pow(x, two)", {"two": 2.0}, inputs={"x": np.float32([1, -2e-9, 0.5, -0.0])}),
    "wide padding": Example((1, 128, 256), "y = Conv<dilations=[12], pads=[36,36]>(x, w)", {"w": (128, 128, 7)}),
    "wide result": Example((1, 3, 3000), "y = Conv<dilations=[2]>(x, w)", {"w": (192, 3, 3)}),
    "stride and dilation": Example(
        (1, 8, 28, 28), "y = Conv<group=8, strides=[2,2], dilations=[2,2]>(x, w)", {"w": (8, 1, 3, 3)}),
    "one window": Example(
        (1, 2, 3), "y = AveragePool<kernel_shape=[3], strides=[3], pads=[1,1], count_include_pad=1>(x)"),
    "unusual padding": Example(
        (1, 32, 14, 14), "y = AveragePool<kernel_shape=[7,7], pads=[3,3,3,3], count_include_pad=1>(x)"),
    "few channels": Example((1, 16, 14, 14), "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "small plane": Example((1, 32, 2, 2), "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
    "column window": Example(IMAGE, "y = MaxPool<kernel_shape=[3,1], strides=[2,2]>(x)"),
    "one channel": Example((1, 1, 64), "y = Conv<strides=[4]>(x, w, b)", {"w": (1, 1, 5), "b": (1,)}),
    "odd stride": Example((1, 64, 14, 14), "y = Conv<group=64, strides=[4,4]>(x, w)", {"w": (64, 1, 3, 3)}),
    "padded stride": Example(IMAGE, "y = Conv<strides=[4,4], pads=[2,2,0,0]>(x, w)", {"w": (8, 8, 3, 3)}),
    "end padding": Example(IMAGE, "y = Pad(x, p)", {"p": [0, 0, 0, 0, 0, 0, 1, 1]}),
    "cast and back": Example((1, 8), "n = Cast<to=6>(x) f = Cast<to=1>(n) y = Sub(x, f)"),
    "int32 indices": Example((2, 16, 32), "y = Gather<axis=1>(x, i)", inputs={"i": np.int32([3, 0, 7, 15])}),
    "broadcast choice": Example(
        (2, 2, 2, 8, 2), "c = Less(x, zero) y = Where(c, x, other)", {"zero": 0.0},
        inputs={"other": normal(1, 1, 2, 8, 1)}),
    "scale and reshape": Example(
        (1, 729), "m = Mul(x, k) y = Reshape(m, s)", {"k": 0.2, "s": [1, 1, 9, 9, 9]}),
    "square planes": Example(VIDEO, "y = Mul(x, w)", {"w": (4,)}),
    "dropped reshapes": Example(
        (1, 64, 1, 1), "r = Flatten(x) p = MatMul(r, w) y = Reshape(p, s)", {"w": (64, 64), "s": [1, 64, 1, 1]}),
    "batched mish": Example((2, 12, 50, 50), "y = Mish(x)"),
    "group norm": Example(
        (1, 8, 32), "y = GroupNormalization<num_groups=2>(x, w, b)", {"w": (8,), "b": (8,)}, "uint8"),
    "scaled bias": Example((1, 8, 16), "a = Add(x, b) y = Mul(a, k)", {"b": (16,), "k": 0.5}),
    "scaled rows": Example(
        (2, 24, 64), "m = Mul(x, c) y = LayerNormalization(m, w, b)", {"c": (1, 24, 1), "w": (64,), "b": (64,)}),
    "dozen channels": Example((1, 12, 64, 64), "r = Relu(x) h = HardSigmoid(r) y = Mul(h, x)"),
    "dozen softplus": Example((1, 12, 50, 50), "s = Softplus(x) y = Add(x, s)"),
    "scaled softmax": Example((4, 32), "m = Mul(x, k) y = Softmax(m)", {"k": -0.5}),
    "high sign": Example(VIDEO, "y = Sign(x)"),
    "high reflection": Example(
        VIDEO, 'y = Pad<mode="reflect">(x, p)', {"p": [0, 0, 1, 1, 1, 0, 0, 1, 1, 1]}, "uint8"),
    "skipped quantizer": Example(
        (1, 64), "n = Neg(x) q = QuantizeLinear(n, s, z) d = DequantizeLinear(q, s, z) y = Add(d, x)", BYTE),
    "two scales": Example(
        (), TWO_SCALES, {"c": np.uint8(1), "s": 1.0, "t": 5.0, "z": np.uint8(0)}, inputs={"x": normal(8) > 0}),
    "own scale": Example((1, 64), "y = Tanh(x)", {}, "uint16", {"y": (0.001, 32768)}),
    "sixteen places": Example(
        (1, 16, 32), "m = MatMul(x, w) y = Tanh(m)", {"w": (32, 32)}, "uint16", {"y": (2**-15, 32768)}, True),
    "rescaled depth": Example(IMAGE, "y = DepthToSpace<blocksize=2>(x)", {}, "uint16", {"y": (0.001, 32768)}),
    "rescaled space": Example(IMAGE, "y = SpaceToDepth<blocksize=2>(x)", {}, "uint16", {"y": (0.001, 32768)}),
    "quantized filler": Example(
        (), "y = Pad(x, p)", {"p": [0, 0, 1, 1, 0, 0, 1, 1]}, "int8", inputs={"x": np.abs(normal(*IMAGE))}),
    "coarse input": Example(
        (), "y = Add(b, x)", {"b": np.zeros(32)}, "uint8", inputs={"x": normal(1, 17, 32, gain=0.1)}),
    "zero bias": Example((1, 16), "y = Add(x, b)", {"b": np.zeros(16)}, "uint8", {"y": (0.05, 128)}),
    "fine logarithm": Example((), "y = Log(x)", {}, "uint16", inputs={"x": 1 + np.abs(normal(1, 64))}),
    "low exponent": Example((), "y = Mish(x)", {}, "uint16", inputs={"x": normal(1, 64, gain=100)}),
    "joined gate": Example(
        (2, 3, 32), "h = HardSigmoid(x) y = Concat<axis=-1>(h, c)", {"c": np.full((2, 3, 1), 2.0)}, "uint16",
        {"h": (2**-16, 0)}),
    "late bias": Example(
        (1, 4, 9, 9), "c = ConvTranspose(x, w) y = Add(c, b)", {"w": (4, 6, 3, 3), "b": normal(6, 1, 1, gain=5)},
        "uint16", per_channel=True),
    "channel scales": Example(
        IMAGE, "y = ConvTranspose<group=2>(x, w)", {"w": normal(8, 4, 3, 3) * np.float32([[[1]], [[9]], [[3]], [[1]]])},
        "uint8", per_channel=True),
    "high product": Example(
        (1, 2, 2, 4, 8), "y = MatMul(x, other)", {}, "uint8", inputs={"other": normal(1, 2, 2, 8, 4)}),
    "signed high input": Example(VIDEO, "y = Flatten(x)", {}, "int8"),
    "quantized square planes": Example(VIDEO, "y = Add(b, x)", {"b": (4,)}, "uint8"),
    "idle clip": Example(
        (1, 64), "a = Add(x, x) y = Clip(a, low, high)", {"low": 0.0, "high": 1.0}, "uint8",
        {"a": (1 / 255, 0), "y": (2 / 255, 0)}),
    "large norm": Example(
        (), "y = ReduceL2(x, a)", {"a": [3]}, "uint8", inputs={"x": normal(1, 2, 8, 64, gain=100)}),
    "cast of steps": Example((1, 64), "a = Abs(x) y = Cast<to=2>(a)", {}, "uint8"),
    "batch norm": Example(
        (1, 3, 8, 8), "y = BatchNormalization(x, w, b, m, v)",
        {"w": (3,), "b": (3,), "m": (3,), "v": [0.3, 0.5, 1.0]}, "uint8"),
    "wide norm scale": Example(
        (1, 8, 32), "y = LayerNormalization(x, w)", {"w": (32,)}, "uint16", {"w": (1e-4, 30000)}),
    "one term": Example((1, 3, 16, 1), "y = ReduceMax<keepdims=0>(x, a)", {"a": [-1]}, "uint8", {"y": (0.04, 120)}),
    "high reduction": Example((1, 2, 2, 2, 2), "y = ReduceMin(x, a)", {"a": [0, 1, 2, 3, 4]}, "uint8"),
    "long sum": Example(
        (), "y = ReduceMean(x, a)", {"a": [2]}, "uint16", inputs={"x": normal(1, 2, 70000, offset=20)}),
    "extreme steps": Example(
        (), "y = Reciprocal(x)", {}, "uint16", inputs={"x": normal(1, 64, gain=2e-4, offset=1e-3)}),
    "signed instance norm": Example(IMAGE, "y = InstanceNormalization(x, w, b)", {"w": (8,), "b": (8,)}, "int8"),
}
# fmt: on
