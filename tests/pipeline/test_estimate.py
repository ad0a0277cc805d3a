"""The estimated time, and builds that aim for it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import console, onnxfit
from decoders import grouped
from encoders import classifier, encoder
from halves import data
from models import saved

from onnxfit.conf.backends import BACKENDS
from onnxfit.stages.estimate import fits

ANALYZE = ("analyze", "model.onnx", "ep=qnn", "--estimate")
BUILD = ("build", "model.onnx", "ep=qnn", "--no-on-device", "-o", "out.onnx")
SPLIT = "g (float[1,64,64] x) => (float[1,64,64] y) { a = MatMul(x, x) e = Erf(a) y = MatMul(e, e) }"


def by_qualcomm(model):
    script = Path(__file__).parents[1] / "npu_time.py"
    subprocess.run([sys.executable, script, model, "time.json"], capture_output=True, check=True)
    return json.loads(Path("time.json").read_text())


def sentences(tokens, count=8):
    random = np.random.default_rng(0)
    is_padding = np.arange(tokens) >= random.integers(2, tokens, (count, 1, 1, 1, 1))
    np.savez("data.npz", ids=random.integers(300, size=(count, 1, tokens)), mask=np.float32(is_padding) * -100)
    return "data.npz"


def test_each_chip_has_a_fit():
    assert fits.of_provider("qnn").keys() == {chip.name for chip in BACKENDS["qnn"].chips}


def test_it_is_the_compilers_own_estimate_scaled_for_each_chip():
    saved(classifier(128))
    assert onnxfit("analyze", "model.onnx", "ep=qnn", "--compile").job["estimate"] is None
    estimate, fit = onnxfit(*ANALYZE).job["estimate"], fits.of_provider("qnn")["x_elite"]
    (raw,) = by_qualcomm("model.onnx")
    assert estimate["compiler"]["ms"] == raw and estimate["ms"] == pytest.approx(
        fit.float_slope * raw + fit.overhead_ms
    )
    assert estimate["low_ms"] < estimate["ms"] < estimate["high_ms"] and estimate["compiler"]["bytes_read"] > 0
    assert sum(each["ms"] for each in estimate["blocks"]) == pytest.approx(fit.float_slope * raw)

    newer = onnxfit(*ANALYZE, "ep.chip=x2_elite")
    assert "estimate" not in newer.ran and newer.job["estimate"]["ms"] < estimate["ms"]
    assert "an estimated" in console(*ANALYZE).stdout.splitlines()[0]


def test_with_nodes_on_the_cpu_it_is_a_lower_bound_that_counts_each_partition_once():
    saved(SPLIT)
    estimate, listed = onnxfit(*ANALYZE).job["estimate"], by_qualcomm("model.onnx")
    assert (estimate["compiler"]["partitions"], estimate["compiler"]["cpu_nodes"], estimate["high_ms"]) == (2, 1, None)
    assert estimate["compiler"]["ms"] == pytest.approx(listed[0] + listed[-1])
    assert " or more" in console(*ANALYZE).stdout and "nodes on the CPU" in estimate["caveats"][0]


def test_where_there_can_be_none_it_says_why():
    saved(classifier())
    refused = console("analyze", "model.onnx", "ep=cpu", "--estimate")
    assert refused.status == 2 and "no time can be estimated for cpu/cpu" in refused.stderr
    job = onnxfit(*ANALYZE, "ep.chip=qcs6490").job
    assert job["estimate"] is None and "leaves its float nodes to the CPU" in job["notes"][0]
    assert "estimate" not in onnxfit(*BUILD, "--no-estimate").ran


def test_a_table_that_is_counted_whole_is_named_and_int32_ids_avoid_it():
    saved(encoder(1, rows=40_000, width=64))
    wide, narrow = (onnxfit(*ANALYZE, *more).job["estimate"] for more in ([], ["io.ids=int32"]))
    assert wide["table_ms"] == pytest.approx(wide["ms"] - narrow["ms"], rel=0.2) and wide["table_ms"] > 0.03
    assert narrow["table_ms"] == 0 and "io.ids=int32" in console(*ANALYZE).stdout


def test_a_baseline_fails_a_model_that_became_slower():
    saved(classifier(64))
    assert onnxfit(*ANALYZE, "--output", "baseline.json").status == 0
    assert onnxfit(*ANALYZE, "--baseline", "baseline.json").status == 0
    saved(classifier(256))
    slower = onnxfit(*ANALYZE, "--baseline", "baseline.json")
    assert slower.status == 1 and "the estimated time went from" in slower.job["gate"]["findings"][0]
    assert onnxfit(*ANALYZE, "--baseline", "baseline.json", "gate.max_slowdown=1000").status == 0


def test_a_rewrite_is_kept_only_if_it_saves_time():
    saved(encoder(4, tokens=128, width=128, heads=4))
    job = onnxfit(*BUILD).job
    estimate = job["estimate"]
    assert estimate["speedups"] and estimate["ms"] < estimate["before_ms"]
    assert by_qualcomm("out.onnx") == [estimate["compiler"]["ms"]] and job["verification"]["passed"]
    assert onnxfit("rebuild", "out.onnx.lock.json", "-o", "again.onnx").status == 0
    assert onnxfit(*BUILD, "build.objective=size").job["output"]["capabilities"] == ["constant-folding"]
    saved(encoder(1))
    assert onnxfit(*BUILD).job["output"]["capabilities"] == ["constant-folding"]


@pytest.mark.slow
def test_auto_is_faster_than_float_or_stays_float_and_a_sweep_ranks_by_time():
    saved(classifier(48, width=256))
    words = [*BUILD[:-2], "--data", data(count=8, shape=(1, 3, 48, 48))]
    quick = onnxfit(*words, "quantize=auto").job["estimate"]
    assert quick["compiler"]["quantized_share"] > 0 and quick["ms"] < quick["before_ms"]
    assert "Half precision is the fastest" in console(*words, "quantize=auto", "verify.min_snr_db=74").stdout

    jobs = onnxfit(*words, "--multirun", "quantize=none,w8a16,w8a8", "verify.min_snr_db=5", "--csv", "ranks.csv").jobs
    times = [float(line.rpartition(",")[2]) for line in Path("ranks.csv").read_text().splitlines()[1:]]
    assert times == sorted(each["estimate"]["ms"] for each in jobs) and len(set(times)) == 3


@pytest.mark.slow
def test_another_objective_calibrates_nothing_again():
    saved(encoder(2))
    words = [*BUILD, "--data", sentences(8), "quantize=auto", "--no-estimate"]
    for_speed, for_size = onnxfit(*words), onnxfit(*words, "build.objective=size")
    assert for_size.job["output"]["capabilities"] == for_speed.job["output"]["capabilities"]
    assert for_size.status == 0 and {"rewrite", "ranges", "calibrate"}.isdisjoint(for_size.ran)


@pytest.mark.parametrize("chip", ["x_elite", pytest.param("qcs6490", marks=pytest.mark.slow)])
def test_a_quantized_encoder_has_no_pass_that_it_can_do_without(chip):
    saved(encoder(4))
    words = [*BUILD[:3], "--data", sentences(8), "quantize=w8a16", "+quantize.blocks.layer_3=w8a8_mixed"]
    job = onnxfit(*words, f"ep.chip={chip}", "--compile", "-o", "out.onnx").job
    assert job["exit_code"] == 0 and job["analysis"][0]["lint"]["passed"] and job["verification"]["device"]["passed"]
    graph = onnx.load("out.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    stored_as = {node.output[0]: types[node.input[2]] for node in graph.node if node.op_type == "DequantizeLinear"}

    def types_read(op_type, place):
        return [stored_as[node.input[place]] for node in graph.node if node.op_type == op_type]

    assert set(types_read("LayerNormalization", 2)) == {onnx.TensorProto.INT32}
    assert types_read("Relu", 0) == [*[onnx.TensorProto.UINT16] * 3, onnx.TensorProto.UINT8]
    assert len(types_read("Gemm", 2)) == 16 and not types_read("Max", 0)


def test_contexts_and_the_printed_lines_have_the_fast_options_unless_the_user_sets_them():
    saved(classifier())
    job = onnxfit(*BUILD, "--context", "+ep.options.htp_performance_mode=balanced").job
    assert "'htp_graph_finalization_optimization_mode': '3'" in job["usage"] and "'balanced'" in job["usage"]
    assert "htp_graph_finalization_optimization_mode" in Path("out.onnx.lock.json").read_text()


def test_a_simulator_is_never_timed():
    saved(classifier())
    assert onnxfit(*BUILD, "--time").job["latency"]["on"] == "the CPU"


@pytest.mark.skipif("OPENVINO_PYTHON" not in os.environ, reason="OpenVINO needs an environment of its own")
def test_a_real_provider_is():
    words = ["build", saved(classifier()), "ep=openvino", f"ep.python={os.environ['OPENVINO_PYTHON']}", "--time"]
    result = onnxfit(*words)
    assert (result.job["latency"]["on"], result.job["latency"]["runs"]) == ("openvino/cpu", 20)
    assert "latency" not in result.ran


def test_a_zoo_shows_it_in_the_terminal_and_on_its_page():
    Path("zoo").mkdir()
    saved(classifier(), "zoo/whole.onnx")
    saved(SPLIT, "zoo/split.onnx")
    table = console("analyze", "zoo", *ANALYZE[2:], "--html", "zoo.html").stdout.partition("───")[2]
    assert table.count("an estimated") == 2 and table.count("or more") == 1
    assert "ms or more</td>" in Path("zoo.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_each_model_of_a_decoder_is_held_to_its_own_baseline():
    words = ["build", grouped(), "ep=qnn", "decoder.cache_length=64", "decoder.prefill=32", "--no-verify"]
    Path("baseline.json").write_text(onnxfit(*words).stdout)
    job = onnxfit(*words, "--baseline", "baseline.json", "gate.max_slowdown=0").job
    assert job["exit_code"] == 0 and len({each["estimate"]["ms"] for each in job["by_component"].values()}) == 2
