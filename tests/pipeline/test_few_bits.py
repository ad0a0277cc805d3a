"""Builds that need more than nearest rounding, and models that do not arrive in plain float32."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import console, onnxfit
from halves import data, on_npu
from models import parse, saved
from proving import mobile, weighted

DATA = ("ep=qnn", "--data", "data.npz", "-o", "out.onnx")
QUICK = (*DATA, "--no-on-device", "--no-estimate")
BLOCK_OPTION = "enable_block_quant_weight_optimization"


def perceptron():
    text = """g (float[1,16,64] x) => (float[1,16,32] y) {
        m = MatMul(x, a) s = Add(m, b) r = Relu(s) n = MatMul(r, c) t = Tanh(n) y = MatMul(t, d) }"""
    latent = np.random.default_rng(0).standard_normal((24, 1, 16, 6))
    np.savez("data.npz", x=np.float32(latent @ np.random.default_rng(1).normal(0, 0.1, (6, 64))))
    return saved(weighted(parse(text, 21), {"a": (64, 96), "b": (96,), "c": (96, 64), "d": (64, 32)}))


def mobile_with_data(loudest=16):
    data(count=12, shape=(1, 3, 32, 32))
    return mobile(loudest)


def activation_types(path):
    graph = onnx.load(path).graph
    types = {each.name: onnx.TensorProto.DataType.Name(each.data_type) for each in graph.initializer}
    return {types[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"}


def test_4_bits_are_solved_in_blocks_and_rebuilt_from_the_data_or_the_cache():
    result = onnxfit("build", perceptron(), "quantize=w4a16", *DATA)
    job = result.job
    quantization, device = job["quantization"], job["verification"]["device"]
    assert result.status == 0 and job["analysis"][0]["lint"]["passed"] and BLOCK_OPTION in job["usage"]
    assert job["verification"]["snr_db"] > 22 and device["snr_db"] == pytest.approx(
        job["verification"]["snr_db"], abs=0.3
    )
    assert quantization["solved_layers"] == 3 and next(iter(quantization["weight_bytes"])) == "int4"
    assert on_npu("model.onnx", "out.onnx", "data.npz")[2] > 22  # Without the option, it is only slower.

    def rebuilt(*words):
        Path("again.onnx").unlink(missing_ok=True)
        result = console("rebuild", "out.onnx.lock.json", "-o", "again.onnx", *words)
        assert Path("again.onnx").exists() == (result.status == 0)
        return result.stderr if result.status else Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()

    assert rebuilt("cache.dir=first") is True
    shutil.move("data.npz", "moved.npz")
    assert rebuilt() is True
    assert "no longer at data.npz; give that with --data" in rebuilt("cache.dir=second")
    assert rebuilt("cache.dir=second", "--data", "moved.npz") is True
    assert "the data differs from the lock's" in rebuilt("--data", data("other.npz", 24, (1, 16, 64)))


@pytest.mark.slow
def test_a_lock_runs_no_loader_of_its_own():
    Path("load.py").write_text(
        "import numpy as np\ndef samples():\n    open('ran', 'w')\n    yield from np.load('data.npz')['x']\n"
    )
    words = ["ep=qnn", "quantize=w4a16", "data.loader=load.py:samples", "--no-on-device", "--no-estimate"]
    assert onnxfit("build", perceptron(), *words, "-o", "out.onnx").status == 0
    Path("ran").unlink()
    again = ("rebuild", "out.onnx.lock.json", "-o", "again.onnx", "cache.dir=empty")
    assert console(*again).status == 2 and not Path("ran").exists()
    assert console(*again, "data.loader=load.py:samples").status == 0


@pytest.mark.slow
def test_a_search_solves_each_layer_once_for_each_scheme():
    words = ["build", perceptron(), "quantize=auto", "build.objective=size", *QUICK]
    first = onnxfit(*words)
    assert first.status == 0 and "w4a16" in {each["scheme"] for each in first.job["quantization"]["blocks"]}
    tasks = onnxfit(*words, "quantize.margin_db=1").document["tasks"]
    assert {each["cached"] for each in tasks if each["stage"] in ("moments", "solve", "sensitivity")} == {True}


def test_8_bits_are_equalized_and_the_lock_rebuilds_them():
    job = onnxfit("build", mobile_with_data(), "quantize=w8a8", *DATA).job
    assert job["exit_code"] == 0 and job["analysis"][0]["lint"]["passed"] and job["verification"]["device"]["passed"]
    assert job["quantization"]["equalized_spans"] and activation_types("out.onnx") == {"UINT8"}
    assert onnxfit("rebuild", "out.onnx.lock.json", "-o", "again.onnx", "cache.dir=empty").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(("loudest", "is_needed"), [(16, False), (2**14, True)])
def test_a_search_for_size_equalizes_only_if_16_bits_fail_without(loudest, is_needed):
    """The chip takes no floats, in which a model this tiny would be smallest."""
    words = ("quantize=auto", "build.objective=size", "--chip", "qcs6490")
    result = onnxfit("build", mobile_with_data(loudest), *words, *QUICK)
    assert result.status == 0 and "effects" not in result.ran
    assert (result.job["quantization"]["equalized_spans"] > 0) == is_needed


@pytest.mark.slow
def test_a_search_that_cannot_use_8_bits_does_not_pay_for_their_equalization():
    words = ("build", mobile_with_data(), "quantize=auto", *DATA, "--no-on-device", "verify.min_snr_db=60")
    result = onnxfit(*words)
    estimate = result.job["estimate"]
    assert result.status == 0 and "equalize" in result.ran
    assert result.job["quantization"]["equalized_spans"] == 0 and estimate["ms"] <= estimate["before_ms"] * 1.002


@pytest.mark.slow
def test_16_bits_are_equalized_only_if_the_model_fails_without():
    even, uneven = (onnxfit("build", mobile_with_data(each), "quantize=w8a16", *QUICK).job for each in (16, 2**14))
    assert [(job["exit_code"], job["quantization"]["equalized_spans"] > 0) for job in (even, uneven)] == [
        (0, False),
        (0, True),
    ]


@pytest.mark.slow
def test_a_loose_limit_turns_no_method_off_and_nothing_is_widened_in_vain():
    def built(*words):
        return onnxfit("build", mobile_with_data(), "quantize=w8a8", *QUICK, "--keep-failed", *words).job

    loose, hopeless = built("verify.min_snr_db=0"), built("verify.min_snr_db=60")
    assert loose["verification"]["snr_db"] > 22 and loose["quantization"]["equalized_spans"]
    assert hopeless["exit_code"] == 1 and activation_types("out.onnx") == {"UINT8"}
    assert loose["quantization"]["wide_tensors"] == hopeless["quantization"]["wide_tensors"] == []


@pytest.mark.slow
def test_a_sum_that_8_bits_cannot_hold_gets_16_if_the_model_then_passes():
    text = """g (float[1,64,64] x) => (float[1,64,64] y) {
        m = MatMul(x, a) r = Relu(m) s = MatMul(r, b) loud = Add(s, offset) n = Sub(loud, offset) y = MatMul(n, c) }"""
    model = weighted(parse(text, 21), dict.fromkeys("abc", (64, 64)))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(np.arange(64) == 0) * 3000, "offset"))
    data(count=16, shape=(1, 64, 64))
    job = onnxfit("build", saved(model), "quantize=w8a8", *QUICK, "optim.fuse_linear_bias=false").job
    assert job["exit_code"] == 0 and job["quantization"]["wide_tensors"] == ["loud"]
    assert job["quantization"]["widened"] == {"Add": 1, "Sub": 1}


@pytest.mark.slow
def test_a_hard_swish_is_whole_on_a_chip_with_no_floats():
    job = onnxfit("build", mobile_with_data(), "quantize=w8a16", "--chip", "qcs6490", *QUICK, "--compile").job
    assert job["exit_code"] == 0 and (job["analysis"][0]["partitions"], job["analysis"][0]["lint"]["passed"]) == (
        1,
        True,
    )


@pytest.mark.parametrize("edge", ["float16", "float"])
def test_a_float16_model_is_quantized_and_keeps_its_interface(edge):
    text = f"""g ({edge}[1,128] x) => ({edge}[1,64] y) {{
        h = Cast<to=10>(x) a = MatMul(h, v) r = Relu(a) m = MatMul(r, w) y = CastLike(m, x) }}"""
    model = weighted(parse(text), {"v": (128, 256), "w": (256, 64)})
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float16(onnx.numpy_helper.to_array(tensor)), tensor.name))
    np.savez(
        "data.npz", x=np.random.default_rng(0).standard_normal((12, 1, 128)).astype("f4" if edge == "float" else edge)
    )
    job = onnxfit("build", saved(model), "quantize=w8a16", *DATA).job
    assert (
        job["exit_code"] == 0 and job["analysis"][0]["lint"]["passed"] and job["verification"]["device"]["snr_db"] > 35
    )
    assert job["quantization"]["weight_bytes"] == {"int8": 128 * 256 + 256 * 64}
    after = onnx.load("out.onnx").graph
    assert (after.input, after.output) == (model.graph.input, model.graph.output)


def recurrent(trips):
    text = f"""g (float[1,64] x) => (float[1,64] y) <int64 trips = {{{trips}}}, bool go = {{1}}> {{ first = Tanh(x)
        y = Loop(trips, go, first) <body = step (int64 i, bool c, float[1,64] h) => (bool d, float[1,64] n) {{
            d = Identity(c) m = MatMul(h, w) n = Tanh(m) }}> }}"""
    model = parse(text)
    weight = np.float32(np.random.default_rng(0).normal(0, 0.1, (64, 64)))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    data(count=12, shape=(1, 64))
    return saved(model)


def test_the_weights_of_a_short_loop_are_quantized_and_those_of_a_long_one_are_not_called_so():
    job = onnxfit("build", recurrent(3), "quantize=w8a16", *QUICK).job
    assert job["analysis"][0]["lint"]["passed"] and job["quantization"]["weight_bytes"] == {"int8": 64 * 64}
    result = console("build", recurrent(100), "quantize=w8a16", *QUICK)
    assert result.status == 2 and "none of its weights can be quantized" in result.stderr


@pytest.mark.slow
def test_blocked_weights_fall_back_and_end_whole_with_16_bits_on_request():
    text = """g (float[1,4,128] x) => (float[1,4,64] y) {
        r = Tanh(x) w = DequantizeLinear<axis=0, block_size=32>(q, s) m = MatMul(r, w) y = Tanh(m) }"""
    model, random = parse(text, 21), np.random.default_rng(0)
    integers = random.integers(-8, 8, 128 * 64).tolist()
    model.graph.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [128, 64], integers))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(random.uniform(0.01, 0.03, (4, 64))), "s"))
    data(count=12, shape=(1, 4, 128))
    nodes = onnxfit("analyze", saved(model), "ep=qnn").analysis["nodes"]
    assert [(each["op_type"], each["level"]) for each in nodes if each["level"] != "SUPPORTED"] == [
        ("DequantizeLinear", "PARTIAL")
    ]
    for words in ([], ["quantize=w4a16"]):
        job = onnxfit("build", "model.onnx", *DATA, *words).job
        assert job["analysis"][0]["lint"]["passed"] and job["verification"]["device"]["snr_db"] > 40
    assert activation_types("out.onnx") == {"UINT16"} and job["quantization"]["weight_bytes"] == {"uint4": 128 * 32}
    assert BLOCK_OPTION not in json.dumps(job)  # It would round the model's own scales.
