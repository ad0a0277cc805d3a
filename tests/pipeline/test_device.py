"""The device check, on Qualcomm's simulator."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from command import console, onnxfit
from halves import RMS, data, on_npu, scaled
from models import saved

LINEAR = "a = MatMul(h, up) y = Tanh(a)"


def test_a_build_reports_what_an_independent_run_finds():
    words = ["build", saved(scaled(LINEAR, 1)), "ep=qnn", "--data", data(), "-o", "out.onnx"]
    found = onnxfit(*words).job["verification"]
    device, (output,) = found["device"], found["device"]["outputs"]
    assert (device["passed"], device["backend"], device["samples"]) == (True, "simulator", 3)
    assert device["snr_db"] == pytest.approx(on_npu("model.onnx", "out.onnx", "data.npz")[2], abs=0.1)
    assert output["name"] == "y" and 0.9999 < output["cosine"] < 1 and found["outputs"][0]["snr_db"] > 120
    headline = console(*words).stdout.splitlines()[0]
    assert f"no fallback; outputs match on the CPU; {device['metrics'][0]['value']:.1f} dB on the simulator" in headline

    result = onnxfit(*words[:-1], "strict.onnx", "verify.min_snr_db=90")
    assert result.status == 1 and "verify.min_snr_db is 90" in result.job["error"] and not Path("strict.onnx").exists()
    assert "device_outputs" not in result.ran


def test_a_build_that_only_the_device_finds_wrong_writes_nothing():
    words = ["build", saved(scaled(RMS, 2000)), "ep=qnn", "analyze.ranges=false"]
    result = onnxfit(*words)
    assert result.status == 1 and result.job["verification"]["passed"] and not result.job["files"]
    assert result.job["verification"]["device"]["first_divergence"] == "square"
    assert console(*words).stdout.startswith("Wrong on the device")


def test_the_first_wrong_node_of_many_is_found_and_saved_with_its_inputs():
    def chain(name, first, last):
        names = [first, *(f"{name}{number}" for number in range(40)), last]
        return " ".join(f"{after} = Neg({before})" for before, after in pairwise(names))

    nodes = f"{chain('a', 'h', 'k')} {RMS.replace('(h,', '(k,').replace('y =', 'z =')} {chain('c', 'z', 'y')}"
    result = onnxfit("verify", saved(scaled(nodes, 2000)), "--on-device", "ep=qnn", "--save-node")
    assert result.status == 1 and result.job["verification"]["device"]["first_divergence"] == "square"
    node, inputs = result.job["files"]
    assert on_npu(node, node, inputs)[2] < 20


def test_a_quantizer_that_rounds_otherwise_is_not_blamed_for_a_later_node():
    model = """g (float[1,256,4] x) => (float[1,256,4] y) <float s = {0.02}, uint8 z = {126}, float big = {2000}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) t = Tanh(d) r = QuantizeLinear(t, s, z)
        a = DequantizeLinear(r, s, z) h = Mul(a, big) [square] p = Mul(h, h) y = Sqrt(p) }"""
    result = onnxfit("verify", saved(model), "--on-device", "ep=qnn", "+ep.options.offload_graph_io_quantization=0")
    assert result.status == 1 and result.job["verification"]["device"]["first_divergence"] == "square"


def test_integers_are_judged_by_their_agreement():
    text = """g (float[64,2] x) => (int64[64] y) <float offset = {{{}}}>
        {{ s = Add(x, offset) y = ArgMax<axis=1, keepdims=0>(s) }}"""
    (output,) = onnxfit("verify", saved(text.format(0)), "ep=qnn").job["verification"]["device"]["outputs"]
    assert (output["agreement"], output["snr_db"]) == (1, None)
    result = onnxfit("verify", saved(text.format(9000)), "ep=qnn")
    assert result.status == 1 and "verify.min_agreement" in result.job["error"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["ep=qnn", "--no-on-device"], "turned off"),
        (["ep=qnn", "verify.device_limit_gb=0"], "too large"),
        (["ep=cuda"], "not installed"),
    ],
)
def test_a_device_that_was_not_tried_is_said_to_be_so(words, why):
    found = onnxfit("build", saved(scaled(LINEAR, 1)), *words).job["verification"]
    assert found["passed"] and found["device"] is None and why in found["device_skipped"]
    assert "not tried on the device" in console("build", "model.onnx", *words).stdout.splitlines()[0]


def test_a_device_that_is_asked_for_must_be_there():
    result = onnxfit("build", saved(scaled(LINEAR, 1)), "ep=cuda", "--on-device")
    assert result.status == 3 and "not installed" in result.job["error"] and not result.job["files"]


def test_a_sweep_tries_only_its_best_point():
    model = saved(scaled("a = MatMul(h, up) i = Identity(a) n = Neg(w) y = Mul(i, n)", 1))
    result = onnxfit("build", model, "ep=qnn", "--multirun", "optim.constant_folding=false,true")
    assert [job["verification"]["device"] is None for job in result.jobs] == [True, False]
    assert result.ran.count("device_outputs") == 1


@pytest.mark.skipif("OPENVINO_PYTHON" not in os.environ, reason="OpenVINO needs an environment of its own")
def test_openvino_runs_it_in_its_own_environment():
    result = onnxfit("build", saved(scaled(LINEAR, 1)), "ep=openvino", f"ep.python={os.environ['OPENVINO_PYTHON']}")
    device = result.job["verification"]["device"]
    assert (device["passed"], device["backend"]) == (True, "hardware") and device["snr_db"] > 35


def test_a_sample_whose_output_is_next_to_nothing_does_not_count():
    model, ones = saved("g (float[4] x) => (float[4] y) { y = Relu(x) }"), np.ones(4, np.float32)
    np.savez("some.npz", x=[ones / 3, ones * 1e-9])
    np.savez("all.npz", x=ones * 1e-9)
    assert [onnxfit("verify", model, "ep=qnn", "--data", name).status for name in ("some.npz", "all.npz")] == [0, 1]


@pytest.mark.parametrize("op_type", ["RandomNormalLike", "RandomUniformLike"])
def test_a_random_model_is_checked_with_the_same_noise_on_both_sides(op_type):
    model = saved(scaled(f"r = {op_type}(h) y = Add(h, r)", 1))
    result = onnxfit("build", model, "ep=qnn", "--on-device", "--context")
    assert result.status == 0 and result.job["verification"]["device"]["snr_db"] > 50


def test_a_check_that_was_asked_for_and_cannot_be_made_is_a_finding():
    model = saved("g (double[4] x) => (double[4] y) { y = Sqrt(x) }")
    assert onnxfit("build", model, "ep=qnn").status == 0
    result = onnxfit("build", model, "ep=qnn", "--on-device", "-o", "out.onnx")
    assert result.status == 1 and "takes none of its nodes" in result.job["error"] and not Path("out.onnx").exists()


def test_a_model_that_came_quantized_is_held_to_the_usual_limit():
    text = """g (float[64,64] x) => (float[64,64] y) <float s = {%s}, uint8 z = {128}> {
        t = Tanh(x) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z) }"""
    result = onnxfit("verify", saved(text % 0.02), saved(text % 0.5, "coarse.onnx"), "verify.atol=0.9")
    assert result.status == 1 and "verify.min_snr_db is 20" in result.job["verification"]["reason"]
    assert result.job["verification"]["snr_db"] == pytest.approx(10, abs=1)


def test_the_printed_lines_do_not_run_on_the_cpu_if_the_npu_cannot_start():
    usage = onnxfit("build", saved(scaled(LINEAR, 1)), "ep=qnn", "--no-verify").job["usage"]
    broken = usage.replace("plugin.get_qnn_htp_path()", "'absent'")
    working, failing = (subprocess.run([sys.executable, "-c", each], capture_output=True) for each in (usage, broken))
    assert working.returncode == 0 and b"fallback to CPU EP has been explicitly disabled" in failing.stderr
