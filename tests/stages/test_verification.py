import tracemalloc

import numpy as np
import pytest
from models import case, parse, stored
from proving import compared

from onnxfit.stages.runtime.values import decode
from onnxfit.stages.samples.compare import Tolerance, difference
from onnxfit.stages.samples.inputs import inputs
from onnxfit.stages.samples.outputs import outputs
from onnxfit.stages.samples.running import run
from onnxfit.stages.verify.divergence import divergence
from onnxfit.stages.verify.latency import latency

X = "g (float[4,16] x) => (float[4,16] y) "


def verdict(workspace, first, second, **tolerance):
    return compared(workspace, stored(workspace, first, 21), stored(workspace, second, 21), **tolerance)


def feeds(workspace, model):
    samples = inputs(workspace, stored(workspace, model), 0, 3)
    return [decode(workspace.blobs.read(blob)) for blob in samples.samples]


def test_inputs_are_valid_and_varied(workspace):
    trials = feeds(
        workspace,
        """g (int64[b,s] ids, int64[b,s] attention_mask, bool flag, float[b,"s + 1"] z) => (float[b,s] y)
        <float[3] table = {1, 2, 3}> { i = Cast<to=6>(ids) y = Gather(table, i) }""",
    )
    assert len({trial["ids"].shape for trial in trials}) == 3
    assert {bool(trial["flag"]) for trial in trials} == {False, True}
    for trial in trials:
        assert set(trial["ids"].flat) == {0, 1, 2} and set(trial["attention_mask"].flat) == {0, 1}
        assert trial["z"].shape[1] == trial["attention_mask"].shape[1] + 1 == trial["ids"].shape[1] + 1


def test_sizes_fall_back_to_those_that_the_model_accepts(workspace):
    text = "g (float[b,s] x) => (float[?,224] y) <int64[2] to = {-1, 224}> { y = Reshape(x, to) }"
    assert [trial["x"].shape for trial in feeds(workspace, text)] == [(1, 224)] * 3


def test_a_vocabulary_gives_its_first_words_often_and_its_last_too(workspace):
    text = "g (int64[256] ids, float[30000] table) => (float[256] y) { y = Gather(table, ids) }"
    ids = np.concatenate([trial["ids"] for trial in feeds(workspace, text)])
    assert {0, 1, 2} <= set(ids) and ids.min() == 0 and 29000 < ids.max() < 30000


def test_defaults_are_overridden_in_one_trial(workspace):
    assert ["gain" in trial for trial in feeds(workspace, case("initializer_is_input"))] == [False, False, True]


@pytest.mark.parametrize(
    "kind", ["float16[3]", "bfloat16[3]", "uint8[3]", "string[3]", "seq(float[3])", "optional(float[3])"]
)
def test_every_type_can_be_compared(workspace, kind):
    text = f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"
    assert verdict(workspace, text, text).passed


@pytest.mark.parametrize("scale", ["1e-7", "1", "1e6"])
def test_the_tanh_gelu_is_told_from_the_exact_one_at_any_scale(workspace, scale):
    exact = X + f"<float s = {{{scale}}}> {{ g = Gelu(x) y = Mul(g, s) }}"
    assert verdict(workspace, exact, exact.replace("Gelu", 'Gelu<approximate="tanh">')).passed is False
    assert verdict(workspace, exact, exact.replace("Gelu", 'Gelu<approximate="tanh">'), atol=float(scale) / 100).passed


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (X + "{ r = Sqrt(x) y = Mul(r, r) }", "NaN"),
        ("g (float[4,16] x) => (float[4,16] z) { z = Abs(x) }", "interfaces"),
        ("g (float[4,16] x) => (float[?,?] y) { y = Transpose(x) }", "shape"),
        (X + "{ y = MatMul(x, x) }", "cannot run"),
    ],
)
def test_failures(workspace, other, cause):
    result = verdict(workspace, X + "{ y = Abs(x) }", other)
    assert result.passed is False and cause in result.reason


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (parse(X + "{ y = RandomNormalLike(x) }", opset=9), "cannot be given fixed noise"),
        (X + "{ z = Sub(x, x) y = Div(z, z) }", "all NaN"),
        (case("unknown_custom_domain"), "not a registered"),
    ],
)
def test_what_cannot_be_compared_is_not_passed(workspace, model, cause):
    result = verdict(workspace, model, model)
    assert result.passed is None and cause in result.reason


def test_large_integers_must_be_equal(workspace):
    text = "g (int64[3] x) => (int64[3] y) <int64 k = {{{}}}> {{ y = Add(x, k) }}"
    assert verdict(workspace, text.format(2**60), text.format(2**60 + 1)).passed is False


def test_a_quantized_model_may_tip_a_step_but_not_lose_its_quantizer(workspace):
    head = "g (float[300,300] x) => (float[300,300] y) <float s = {0.02}, uint8 z = {128}, float k = {0.7}> "
    text = head + "{ %s q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z) }"
    original = text % "t = Tanh(x)"
    model = stored(workspace, original)
    assert outputs(workspace, model, inputs(workspace, model, 0, 3), "disable").noise
    assert verdict(workspace, original, text % "h = Tanh(x) m = Mul(h, k) t = Div(m, k)").passed
    assert verdict(workspace, original, head + "{ y = Tanh(x) }").passed is False


def test_divergence_is_the_first_tensor_that_differs(workspace):
    text = X + "{{ a = Abs(x) b = {}(a) y = Tanh(b) }}"
    first, second = (stored(workspace, text.format(op)) for op in ("Neg", "Exp"))
    samples = inputs(workspace, first, 0, 2)
    assert divergence(workspace, first, second, samples, None, None) == "b"
    assert divergence(workspace, first, first, samples, None, None) is None


def test_latency_has_a_spread(workspace):
    model = stored(workspace, X + "{ y = Neg(x) }")
    result = latency(workspace, model, inputs(workspace, model, 0, 1), "all", 5)
    assert result.runs == 5 and 0 < result.min_ms <= result.median_ms <= result.max_ms


def test_a_comparison_in_pieces_sees_the_last_value_and_needs_little_memory():
    expected = np.ones(16 << 20, np.float32)
    (actual := expected + np.float32(1e-6))[-1] = 2
    tracemalloc.start()
    found, peak = difference([expected], [actual], Tolerance()), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "up to 1, in 1 of 16,777,216 values" in found.fault and peak < expected.nbytes


@pytest.mark.parametrize(
    ("nodes", "mean", "deviation"),
    [
        ("y = RandomNormalLike<mean = 3.0, scale = 2.0>(x)", 3, 2),
        ("y = RandomUniformLike<low = 1.0, high = 4.0>(x)", 2.5, 0.75**0.5),
        ("r = RandomNormal<shape = [300, 300]>() y = Mul(r, x)", 0, 0.25),
        ("r = RandomUniform<shape = [300, 300]>() s = RandomUniform<shape = [300, 300]>() y = Sub(r, s)", 0, 6**-0.5),
        ("y = Bernoulli(x)", 0.25, 0.1875**0.5),
        ("y = Dropout(x, ratio, training)", 0.25, 0.25),
        ("c = Multinomial<sample_size = 50>(x) y = Cast<to = 1>(c)", 149.5, 86.6),
    ],
)
def test_a_random_operator_gets_the_same_noise_in_each_run(workspace, nodes, mean, deviation):
    text = f"g (float[n,300] x) => (y) <float ratio = {{0.5}}, bool training = {{1}}> {{ {nodes} }}"
    feed = {"x": np.full((300, 300), 0.25, np.float32)}
    first, second = (run(workspace, parse(text), [feed], "disable")[0]["y"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), rel=0.02, abs=0.01)


def test_noise_hides_no_difference(workspace):
    noisy = X + "{ r = RandomNormalLike(x) y = Add(x, r) }"
    assert verdict(workspace, noisy, noisy.replace("Add(x, r)", "Sum(r, x)")).passed
    assert verdict(workspace, noisy, noisy.replace("Add", "Sub")).passed is False
