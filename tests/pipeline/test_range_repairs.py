"""Values that the NPU gets wrong: each model is wrong as given, fails `analyze`, and is right after `build`."""

import numpy as np
import onnx
import pytest
import simulator
from command import onnxfit
from halves import RMS, masked
from models import parse, saved

RANDOM = np.random.default_rng(0)


def normal(*shape, gain=1.0, offset=0.0):
    """Two samples to build with, and one to judge by."""
    return np.float32(offset + gain * RANDOM.standard_normal((3, *shape)))


def run(command, model, samples, *words):
    np.savez("data.npz", **{name: values[:2] for name, values in samples.items()})
    return onnxfit(command, saved(model), "ep=qnn", "--data", "data.npz", *words)


def build(model, samples, *words):
    return run("build", model, samples, "--no-on-device", "-o", "out.onnx", *words)


def outcome(path, samples):
    unseen = {name: np.asarray(values[2]) for name, values in samples.items()}
    return simulator.outcome(path, unseen, simulator.on_cpu("model.onnx", unseen))


HEADS = "float[1,2,8,16] q, float[1,2,8,16] k, float[1,2,8,16] v"
OFFSET_KEYS = {name: normal(1, 2, 8, 16) for name in "qkv"}
OFFSET_KEYS["q"][..., 0] += 500
OFFSET_KEYS["k"][..., 0] = 600  # As a large bias makes it.
SCORES = f"""g ({HEADS}) => (float[1,2,8,16] y) <float scale = {{0.25}}> {{
    t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) m = Mul(s, scale) p = Softmax(m) y = MatMul(p, v) }}"""
SPECTRUM = {"re": normal(1, 33, 8, gain=3e-4), "im": normal(1, 33, 8, gain=3e-4)}
MAGNITUDE = """g (float[1,33,8] re, float[1,33,8] im) => (float[1,33,8] y)
    <float two = {2}, float half = {0.5}, float gain = {1000}, float least = {1e-12}> {
    a = Mul(re, re) b = Mul(im, im) s = Add(a, b) r = Sqrt(s) y = Mul(r, gain) }"""
NORM = RMS.replace("Pow(h, two)", "Mul(h, h)").replace("y = Mul(n, w)", "").replace("n = Div", "y = Div")
NORM_SETTINGS = "eps = Constant<value_float=1e-6>() last = Constant<value_ints=[-1]>()"
LOUD = {"h": normal(1, 4, 16, gain=2000)}
IN_A_FUNCTION = f"""<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[1,4,16] h) => (float[1,4,16] y) {{ y = local.Norm(h) }}
    <domain: "local", opset_import: ["" : 21]> Norm (h) => (y) {{ {NORM_SETTINGS} {NORM} }}"""


def unary(nodes, constants="float one = {1}"):
    return parse(f"g (float[1,64] x) => (float[1,64] y) <{constants}> {{ {nodes} }}", 21)


# fmt: off
CASES = {
    "scores": (parse(SCORES, 21), OFFSET_KEYS, "center-attention-keys"),
    "scores of an Attention": (
        parse(f"g ({HEADS}) => (float[1,2,8,16] y) {{ y = Attention(q, k, v) }}", 23), OFFSET_KEYS,
        "center-attention-keys"),
    "magnitude": (parse(MAGNITUDE, 21), SPECTRUM, "scale-before-squaring"),
    "magnitude by powers": (
        parse(MAGNITUDE.replace("Mul(re, re)", "Pow(re, two)").replace("Mul(im, im)", "Pow(im, two)")
              .replace("Sqrt(s)", "Pow(s, half)"), 13), SPECTRUM, "scale-before-squaring"),
    "magnitude with a floor": (
        parse(MAGNITUDE.replace("r = Sqrt(s)", "f = Max(s, least) r = Sqrt(f)"), 17), SPECTRUM,
        "scale-before-squaring"),
    "magnitude by a sum": (
        parse("""g (float[1,33,8,2] x) => (float[1,33,8] y) <int64[1] last = {-1}, float gain = {1000}> {
            q = Mul(x, x) s = ReduceSum<keepdims=0>(q, last) r = Sqrt(s) y = Mul(r, gain) }""", 21),
        {"x": normal(1, 33, 8, 2, gain=3e-4)}, "scale-before-squaring"),
    "norm in a function": (parse(IN_A_FUNCTION), LOUD, "scale-before-squaring"),
    "logarithm of silence": (
        unary("r = Relu(x) e = Add(r, eps) y = Log(e)", "float eps = {1e-10}"), {"x": normal(1, 64)},
        "guard-logarithms"),
    "steep tangent": (unary("y = Atan(x)"), {"x": normal(1, 64, gain=12000).clip(-6e4, 6e4)}, "bound-tangents"),
    "skipped quantizer": (
        unary("a = Neg(x) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) y = Add(d, x)",
              "float s = {0.002}, uint8 z = {128}"), {"x": normal(1, 64)}, "saturate-quantizers"),
}
# fmt: on


@pytest.mark.parametrize(("model", "samples", "repair"), CASES.values(), ids=CASES)
def test_a_wrong_value_fails_analyze_and_is_repaired(model, samples, repair):
    analyzed = run("analyze", model, samples)
    assert outcome("model.onnx", samples) == "wrong"
    assert analyzed.status == 1 and analyzed.analysis["lint"]["errors"]
    built = build(model, samples)
    assert built.status == 0 and repair in built.job["output"]["capabilities"]
    assert outcome("out.onnx", samples) == "right"


def test_the_ranges_of_a_body_are_measured():
    model = parse(
        f"""g (float[1,4,16] h, bool c) => (float[1,4,16] z) {{ z = If(c) <
            then_branch = a () => (float[1,4,16] y) {{ {NORM_SETTINGS} {NORM} }},
            else_branch = b () => (float[1,4,16] n) {{ n = Neg(h) }}> }}""",
        21,
    )
    samples = LOUD | {"c": np.ones(3, bool)}
    assert run("analyze", model, samples).levels["square"] == "UNSUPPORTED"
    assert outcome("model.onnx", samples) == "wrong"
    assert build(model, samples).status == 0 and outcome("out.onnx", samples) in ("right", "falls back")


def test_small_probabilities_keep_their_digits():
    model = parse(
        """g (float[1,4,1] x) => (float[1,1,1] y) <float[1,4,1] w = {0.5, 0.5, 0.5, 0.5}, float[1] b = {-7}> {
            c = Conv(x, w, b) y = Sigmoid(c) }""",
        21,
    )
    samples = {"x": normal(1, 4, 1, gain=0.3)}
    assert "refine-probabilities" in build(model, samples).job["output"]["capabilities"]
    assert (outcome("model.onnx", samples), outcome("out.onnx", samples)) == ("wrong", "right")


@pytest.mark.parametrize(
    "text",
    [
        masked(-3.4e38),
        masked(-65504).replace("s = Add(x, bias)", "twice = Add(bias, bias) s = Add(x, twice)"),
        masked("-inf").replace("bias = Mul(hidden, lowest)", "c = Cast<to=9>(hidden) bias = Where(c, lowest, hidden)"),
    ],
    ids=["lowest float", "two masks", "infinity"],
)
def test_no_mask_overflows_on_a_chip_that_would_make_nan_of_it(text):
    samples = {"x": normal(1, 4, 4), "mask": np.broadcast_to(np.float32([1, 1, 0, 0]), (3, 1, 4, 4))}
    assert run("analyze", text, samples).status == 0
    assert run("analyze", text, samples, "ep.chip=8_elite").status == 1
    assert build(text, samples, "ep.chip=8_elite").status == 0 and outcome("out.onnx", samples) == "right"
    constants = map(onnx.numpy_helper.to_array, onnx.load("out.onnx").graph.initializer)
    assert all(np.abs(each).max() < 65504 / 2 for each in constants)
