"""Builds that one SNR judges wrongly, and data that stands badly for the task. The CPU judges what is written."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import simulator
from command import console, onnxfit
from models import parse, saved

BUILD = ("build", "model.onnx", "ep=qnn", "--no-on-device", "--data", "data.npz", "-o", "out.onnx")


def normal(*shape, gain=1.0, seed=0):
    return np.float32(gain * np.random.default_rng([seed, *shape]).standard_normal(shape))


def model_with(text, **weights):
    model = parse(text, 21)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return saved(model)


def two_layers(output, width, gain, offset):
    text = f"""g (float[1,16] x) => (float[1,{width}] {output}) {{
        h = MatMul(x, up) a = Relu(h) o = MatMul(a, down) {output} = Add(o, b) }}"""
    np.savez("data.npz", x=normal(96, 1, 16))
    weights = {"up": normal(16, 32, gain=0.25), "down": normal(32, width, gain=gain)}
    return model_with(text, **weights, b=np.full(width, offset, np.float32))


def both_on(**inputs):
    """The first output of the float model and of the built one, for each of these samples."""
    feeds = [dict(zip(inputs, each, strict=True)) for each in zip(*inputs.values(), strict=True)]
    return (np.array([simulator.on_cpu(name, each)[0] for each in feeds]) for name in ("model.onnx", "out.onnx"))


def snr_db(expected, actual):
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(expected - actual))


def test_a_float_output_that_half_precision_flattens_is_refused():
    result = onnxfit("build", two_layers("y", 8, 0.25, 10_000), "ep=qnn")
    assert result.status == 1 and "output 'y' reaches" in result.job["error"]
    assert result.job["verification"]["device"]["snr_db"] > 70


def test_auto_is_no_larger_than_a_fixed_scheme_that_barely_passes():
    two_layers("logits", 512, 1.0, 0)  # So wide that its weights outweigh its nodes.
    fixed = onnxfit(*BUILD, "quantize=w4a16", "build.objective=size", "verify.limit=1").job
    (figure,) = fixed["verification"]["metrics"]
    auto = onnxfit(*BUILD, "quantize=auto", "build.objective=size", f"verify.limit={figure['value'] * 1.1}").job
    assert auto["exit_code"] == 0 and auto["output"]["digest"] == fixed["output"]["digest"]

    short_of_margin = f"verify.limit={figure['value'] * 1.55}"
    checked = onnxfit(*BUILD[:3], *BUILD[4:], "quantize=auto", "build.objective=size", short_of_margin)
    assert checked.job["output"]["digest"] == fixed["output"]["digest"]
    assert checked.ran.count("device_outputs") == 1  # Not also for the plan that this one replaces.


def test_a_failed_model_is_written_only_on_request_and_the_blame_adds_up():
    two_layers("y", 8, 0.25, 1013)
    assert onnxfit(*BUILD, "quantize=w8a8").status == 1 and not Path("out.onnx").exists()
    result = onnxfit(*BUILD, "quantize=w8a8", "--keep-failed")
    (figure,), blocks = result.job["verification"]["metrics"], result.job["quantization"]["blocks"]
    assert (
        result.status == 1
        and Path("out.onnx").exists()
        and f"({figure['worst_sample']} is the worst of 24)" in result.job["error"]
    )
    assert 0.5 < sum(each["noise"] for each in blocks) / figure["noise"] < 2
    assert onnxfit(*BUILD, "quantize=w8a8", "verify.min_snr_db=20").status == 0
    assert onnxfit(*BUILD, "quantize=w8a8", "verify.min_snr_db=20", "--metric", "auto").status == 1


def test_auto_keeps_the_classes_of_logits_with_an_offset():
    two_layers("logits", 10, 0.06, -100)
    result = console(*BUILD, "quantize=auto")
    expected, actual = both_on(x=normal(100, 1, 16, seed=1))
    assert result.status == 0 and np.mean(expected.argmax(-1) == actual.argmax(-1)) >= 0.97
    assert "classes for logits, since its name says so" in result.stdout


def test_the_users_metric_is_part_of_the_key_and_no_rebuild_runs_it():
    two_layers("y", 8, 0.25, 0)
    source = """def loss(expected, actual, labels):
        return {} * max(abs(old["y"] - new["y"]).max() for old, new in zip(expected, actual))"""
    Path("mine.py").write_text(source.format(0.01))
    words = (*BUILD, "quantize=w8a8", "--metric", "mine.py:loss")
    (figure,) = onnxfit(*words).job["verification"]["metrics"]
    assert figure["name"] == "custom" and 0 < figure["value"] < figure["limit"]
    Path("mine.py").write_text(source.format(100))
    assert "has a loss of" in onnxfit(*words).job["error"]

    Path("mine.py").write_text("raise SystemExit('it was run')")
    assert json.loads(Path("out.onnx.lock.json").read_text())["config"]["verify"]["metric"] == "mine.py:loss"
    assert onnxfit("rebuild", "out.onnx.lock.json", "-o", "again.onnx").status == 0
    assert onnxfit(*words).status == 2


def test_data_that_is_sorted_by_class_calibrates_both():
    two_layers("y", 10, 0.25, 0)
    np.savez("data.npz", x=normal(300, 1, 16) + 6 * (np.arange(300) >= 150).reshape(300, 1, 1))
    assert onnxfit(*BUILD, "quantize=w8a16").status == 0
    assert snr_db(*both_on(x=normal(16, 1, 16, seed=1) + 6)) > 25


STREAMING = """g (float[1,8,4] x, float[1,8,6] cache) => (float[1,8,4] y, float[1,8,6] new_cache)
    <int64[1] from = {-6}, int64[1] to = {99}, int64[1] time = {2}> {
    a = Conv(x, first) r = Relu(a) all = Concat<axis=2>(cache, r) new_cache = Slice(all, from, to, time)
    y = Conv<group=8>(all, taps) }"""


def test_a_state_that_the_data_leaves_at_zero_is_fed_back():
    first = normal(8, 8, 1, gain=0.35)
    model_with(STREAMING, first=first, taps=normal(8, 1, 7, gain=0.4))
    np.savez("data.npz", x=normal(16, 1, 8, 4), cache=np.zeros((16, 1, 8, 6)))
    assert "fed back from the output 'new_cache'" in onnxfit(*BUILD, "quantize=w8a16").job["notes"][0]
    later = np.maximum(first[:, :, 0] @ normal(4, 1, 8, 6), 0)
    assert snr_db(*both_on(x=normal(4, 1, 8, 4), cache=later)) > 30


def test_a_mask_that_is_always_1_gets_padding_and_any_other_constant_input_is_refused():
    text = """g (float[1,8,8] x, float[1,8] mask) => (float[1,8,8] y) <float one = {1}, float low = {-10000}> {
        hidden = Sub(one, mask) bias = Mul(hidden, low) s = Add(x, bias) p = Softmax(s) y = MatMul(p, x) }"""
    model_with(text)
    np.savez("data.npz", x=normal(16, 1, 8, 8), mask=np.ones((16, 1, 8)))
    assert onnxfit(*BUILD, "quantize=w8a16").status == 0
    assert snr_db(*both_on(x=normal(4, 1, 8, 8), mask=np.tile(np.float32(np.arange(8) < 3), (4, 1, 1)))) > 30

    model_with("g (float[1,8] x, float[1,8] gain) => (float[1,8] y) { y = Mul(x, gain) }")
    np.savez("data.npz", x=normal(16, 1, 8), gain=np.full((16, 1, 8), 2))
    result = onnxfit(*BUILD, "quantize=w8a16")
    assert result.status == 2 and "'gain' is the same in every sample" in result.job["error"]
    assert onnxfit(*BUILD, "quantize=w8a16", "+values.gain=2").status == 0


def test_an_output_that_seeded_inputs_leave_idle_proves_nothing():
    text = "g (float[1,1,40,40] x) => (float[1,1,40,40] y) <float far = {12}> { s = Sub(x, far) y = Sigmoid(s) }"
    result = onnxfit("build", saved(text), "ep=qnn")
    assert result.status == 0 and "needs real ones from --data" in result.job["verification"]["device_skipped"]
    assert onnxfit("build", "model.onnx", "ep=qnn", "--on-device").status == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--metric", "clases"], "did you mean classes"),
        (["--metric", "text"], "needs a decoder.cache_length"),
        (["--metric", "absent.py:loss"], "absent.py: no such file"),
        (["data.labels=answer"], "has no such array"),
        (["data.columns=text"], "names the columns of a table"),
        (["verify.max_drop=1"], "needs labels"),
    ],
)
def test_a_metric_or_labels_that_cannot_be_had_are_bad_input(words, message):
    two_layers("y", 8, 0.25, 0)
    result = console(*BUILD, "quantize=w8a16", *words)
    assert result.status == 2 and message in result.stderr and not Path("out.onnx").exists()
