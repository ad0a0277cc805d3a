"""A decoder becomes two models of fixed shapes."""

import json
import runpy
from itertools import islice
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest
from command import console, onnxfit
from decoders import PLACES, greedy, grouped, plain, prompts
from models import EXAMPLE, saved

generate = runpy.run_path(str(EXAMPLE.with_name("generate.py")))["generate"]
FIXED = ("ep=qnn", "decoder.cache_length=48", "decoder.prefill=8", "-o", "out.onnx")
FORMS = [
    *(pytest.param(plain, [places], id=places) for places in PLACES),
    pytest.param(grouped, [], id="packed"),
    pytest.param(grouped, ["do_rotary = 1, rotary_interleaved = 1, softcap = 2.0, scale = 0.4", False], id="apart"),
]


@pytest.mark.parametrize(("make", "how"), FORMS)
@pytest.mark.slow
def test_the_example_generates_the_originals_tokens(make, how):
    job = onnxfit("build", model := make(*how), *FIXED, "--no-on-device").job
    found = job["decoder"]
    assert (job["error"], found["prefill"], found["decode"]) == (None, "out.prefill.onnx", "out.decode.onnx")
    assert [(each["partitions"], each["lint"]["passed"]) for each in found["steps"]] == [(1, True)] * 2
    assert (found["generation"]["prompt_lengths"], found["generation"]["same"]) == ([4, 13, 17], 96)
    assert job["components"] == {name: each["output"]["path"] for name, each in job["by_component"].items()}
    sessions = [ort.InferenceSession(job["components"][name]) for name in ("prefill", "decode")]
    for prompt in ([7], [*range(8)], [*range(3, 20)]):
        assert [*islice(generate(*sessions, prompt), 32)] == greedy(model, prompt, 32)
    assert [*generate(*sessions, [*range(46)])] == greedy(model, range(46), 3)


def test_the_interface_and_the_device_check():
    found = onnxfit("build", grouped(), *FIXED, "--html", "page.html").job["decoder"]
    for step in found["steps"]:
        session, size = ort.InferenceSession(found[step["name"]]), step["tokens"]
        assert {each.name: each.shape for each in (*session.get_inputs(), *session.get_outputs())} == {
            **{"input_ids": [1, size], "attention_mask": [1, 48], "position_ids": [1, size], "logits": [1, size, 50]},
            **{f"past_key_values.0.{kind}": [1, 2, 48 - size, 16] for kind in ("key", "value")},
            **{f"present.0.{kind}": [1, 2, size, 16] for kind in ("key", "value")},
        }
        assert step["device_snr_db"] > 40 and step["device_next_tokens"] == 1
    assert "all 96 tokens are the original" in Path("page.html").read_text()


def test_positions_are_looked_up_since_half_precision_cannot_hold_their_angles():
    onnxfit("build", plain(), *FIXED, "--no-verify")
    assert "Cos" not in {node.op_type for node in onnx.load("out.decode.onnx").graph.node}


@pytest.mark.slow
def test_a_past_is_known_by_its_flow():
    model = onnx.load(plain())
    text = onnx.printer.to_text(model).replace("past_key_values.0.", "before ").replace("present.0.", "after ")
    assert onnxfit("build", saved(text), *FIXED, "--no-on-device").job["decoder"]["generation"]["same"] == 96


@pytest.mark.parametrize("make", [plain, grouped])
@pytest.mark.slow
def test_analyze_suggests_it_and_the_command_works_as_printed(make):
    (line,) = [each for each in console("analyze", make(), "ep=qnn").stdout.splitlines() if "onnxfit build" in each]
    assert "decoder.cache_length=512" in line
    assert onnxfit(*line.split()[1:], "--no-verify", "decoder.cache_length=60", "decoder.prefill=4").status == 0


@pytest.mark.slow
def test_one_plan_quantizes_both_and_the_lock_rebuilds_them():
    words = ("quantize=auto", "build.objective=size", "--data", prompts(), "--context")
    job = onnxfit("build", grouped(), *FIXED, *words).job
    assert job["error"] is None and job["decoder"]["generation"]["snr_db"] > 20
    assert all(each["partitions"] == 1 and not each["context"]["unchecked"] for each in job["decoder"]["steps"])
    lock = json.loads(Path("out.onnx.lock.json").read_text())
    plans = {name: component["quantization"]["plan"] for name, component in lock["components"].items()}
    assert plans["decode"].items() <= plans["prefill"].items()
    assert console("rebuild", "out.onnx.lock.json", "-o", "again/out.onnx", "cache.dir=other").status == 0
    assert {Path(file).name: Path(file).read_bytes() for file in job["files"][:-1]} == {
        path.name: path.read_bytes() for path in Path("again").iterdir()
    }


@pytest.mark.slow
def test_four_bits_keep_the_embedding_on_the_device():
    words = ("quantize=w4a16", "--data", prompts(), "verify.min_snr_db=5", "--compile")
    steps = onnxfit("build", grouped(), *FIXED, *words).job["decoder"]["steps"]
    graph = onnx.load("out.decode.onnx").graph
    scales = {node.input[1] for node in graph.node if node.op_type == "DequantizeLinear"}
    weights = [each for each in graph.initializer if each.name not in scales]
    assert not [each.name for each in weights if each.data_type == onnx.TensorProto.FLOAT and len(each.dims) > 1]
    assert [(each["partitions"], each["lint"]["passed"]) for each in steps] == [(1, True)] * 2


@pytest.mark.parametrize("make", [plain, grouped])
@pytest.mark.slow
def test_a_cache_of_bytes_stays_bytes_up_to_its_product(make):
    job = onnxfit(
        "build", model := make(), *FIXED, "quantize=w8a16", "decoder.cache_dtype=uint8", "--data", prompts()
    ).job
    assert job["error"] is None and all(each["lint"]["passed"] for each in job["decoder"]["steps"])
    assert all(each["device_snr_db"] > 20 for each in job["decoder"]["steps"])
    sessions = [ort.InferenceSession(job["components"][name]) for name in ("prefill", "decode")]
    caches = [each for each in (*sessions[1].get_inputs(), *sessions[1].get_outputs()) if len(each.shape) == 4]
    assert [each.type for each in caches] == ["tensor(uint8)"] * 4
    assert [*islice(generate(*sessions, [*range(3, 20)]), 4)] == greedy(model, range(3, 20), 4)
    graph = onnx.shape_inference.infer_shapes(onnx.load("out.decode.onnx")).graph
    wide = [
        each.type.tensor_type for each in graph.value_info if each.type.tensor_type.elem_type == onnx.TensorProto.UINT16
    ]
    assert not [each for each in wide if {48, 16} <= {dim.dim_value for dim in each.shape.dim}]
    assert console("rebuild", "out.onnx.lock.json", "-o", "again/out.onnx", "cache.dir=other").status == 0


@pytest.mark.slow
def test_both_models_get_the_same_4_bit_weights_and_the_lock_rebuilds_them():
    assert (
        onnxfit(
            "build", grouped(), *FIXED, "quantize=w4a16", "--data", prompts(), "verify.min_snr_db=5", "--no-on-device"
        ).status
        == 0
    )
    prefill, decode = (
        {
            each.raw_data
            for each in onnx.load(f"out.{name}.onnx").graph.initializer
            if each.data_type == onnx.TensorProto.INT4
        }
        for name in ("prefill", "decode")
    )
    assert prefill and prefill == decode
    assert console("rebuild", "out.onnx.lock.json", "-o", "again/out.onnx", "cache.dir=other").status == 0


@pytest.mark.slow
def test_shared_weights_are_one_binary_that_is_not_checked():
    job = onnxfit("build", grouped(), *FIXED, "--context", "save.share_weights=true").job
    assert len([*Path().glob("*.bin")]) == 1 and "ep.share_ep_contexts" in job["usage"]
    for step in job["decoder"]["steps"]:
        assert "shared" in step["context"]["unchecked"] and step["device_snr_db"] > 40


def test_a_model_that_counts_slots_in_an_unknown_way_is_not_written():
    text = onnx.printer.to_text(onnx.load(plain("counted table")))
    text = text.replace("places = Gather (table, slots)", "twice = Div (slots, two) places = Gather (table, twice)")
    result = console("build", saved(text.replace("int64 zero", "int64 two = {2}, int64 zero")), *FIXED)
    assert result.status == 1 and "does not generate as the original does" in result.stderr
    assert not [*Path().glob("out*")]


@pytest.mark.parametrize(
    ("make", "words", "cause"),
    [
        (lambda: EXAMPLE, [], "export it with its past"),
        (plain, ["decoder.prefill=48"], "must be less than decoder.cache_length"),
        (plain, ["decoder.cache_length=100000000"], "the limit is 32,768"),
        (lambda: plain("counted table"), ["decoder.cache_length=65"], "has only 64 positions"),
        (lambda: plain("sliced table"), ["decoder.cache_length=100"], "has only 64 positions"),
        (grouped, ["decoder.cache_length=65"], "has only 64 positions"),
        (plain, ["decoder.cache_dtype=uint8"], "it needs decoder.cache_length and quantize"),
        (plain, ["+shapes.p=4"], "leave its sequence lengths unpinned"),
        (plain, ["save.share_weights=true"], "it needs --context"),
        (lambda: grouped("smooth_softmax = 1"), [], "a bias, a sink or a norm"),
    ],
)
def test_what_cannot_be_done_is_refused(make, words, cause):
    result = console("build", make(), *FIXED, *words)
    assert result.status == 2 and cause in result.stderr and not [*Path().glob("out*")]


def test_fixed_shapes_are_no_cure_for_grouped_attention():
    model = EXAMPLE.parent.parent / "tests/build_cases/group_query_attention_fixed_cache.onnxtxt"
    analysis = onnxfit("analyze", model, "ep=qnn", "+shapes.past=8", "--run-unknown-op").analysis
    assert not analysis["lint"]["passed"] and not analysis["optimization_config"]
