"""The models in tests/npu_cases get what their RIGHT lines say, by the simulator's word."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import simulator
from command import console, onnxfit
from models import parse, saved
from proving import weighted
from rewriting import assert_same, feeds, op_types, outputs

from onnxfit.conf.capabilities import PRESETS

CASES = Path(__file__).parent.parent / "npu_cases"
WHOLE, FALLS_BACK, WRONG = "SUPPORTED", "PARTIAL", "UNSUPPORTED"
# What `analyze` says, and a capability with which `build` makes it whole and right.
EXPECTED = {
    "attention_fully_masked_row": (FALLS_BACK, "additive-attention-mask"),
    "avgpool_ceil_between_convs": (WRONG, "split-pools"),
    "gather_from_int64_input": (FALLS_BACK, "lower-integer-operators"),
    "if_on_a_weight": (FALLS_BACK, "expand-erf"),
    "int64_negation": (FALLS_BACK, "lower-integer-operators"),
    "integer_reciprocal_product": (WRONG, "avoid-false-fusions"),
    "is_inf": (FALLS_BACK, "expand-elementwise"),
    "log_of_large_sum": (FALLS_BACK, "expand-reductions"),
    "masked_assignment": (FALLS_BACK, "masked-scatter-to-where"),
    "maxpool_3d": (FALLS_BACK, "split-pools"),
    "pad_edge_2d_before_conv": (WRONG, "simplify-pad"),
    "pad_edge_with_axes": (FALLS_BACK, "simplify-pad"),
    "pad_negative_amounts": (FALLS_BACK, "simplify-pad"),
    "pixel_unshuffle_batch2_before_relu": (WHOLE, "constant-folding"),
    "pixel_unshuffle_fixed_batch": (FALLS_BACK, "lower-tensor-rank"),
    "qdq_gelu_spelled_out": (FALLS_BACK, "fuse-quantized-gelu"),
    "qdq_layernorm_signed_scale": (FALLS_BACK, "unsigned-norm-scale"),
    "reduce_sum_noop_flag": (WHOLE, "constant-folding"),
    "resize_linear_fractional_scale": (WRONG, "resample-by-axis"),
    "resize_nearest_all_defaults": (WRONG, "resample-by-axis"),
    "resize_nearest_default_rounding": (FALLS_BACK, "resample-by-axis"),
    "resize_opset11": (WHOLE, "constant-folding"),
    "same_type_cast_before_reciprocal_product": (WRONG, "avoid-false-fusions"),
    "scatternd_negative_index_at_run_time": (WRONG, "count-indices-from-start"),
    "sinh_near_zero": (FALLS_BACK, "expand-elementwise"),
    "tensor_scatter_kv_cache": (FALLS_BACK, "scatter-to-where"),
}
INPUTS = {
    "attention_fully_masked_row": {"m": np.tri(4, k=-1, dtype=bool)[None, None]},
    "integer_reciprocal_product": {"d": np.int32([[1, -1, 2, -2], [3, 1, -1, 7]])},
    "is_inf": {"x": np.float32([np.inf, -np.inf, 0, 6e4])},
    "log_of_large_sum": {"x": np.full(512, 255, np.float32)},
    "scatternd_negative_index_at_run_time": {"at": np.int64([[-1]])},
    "sinh_near_zero": {"x": np.float32([1e-3, -0.1, 0.5, 0.9])},
    "tensor_scatter_kv_cache": {"at": np.int64([5])},
}


def path(name):
    return CASES / f"{name}.onnxtxt"


def level(analysis):
    return max((node["level"] for node in analysis["nodes"]), key=[WHOLE, FALLS_BACK, WRONG].index)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_verdict_is_true_and_a_build_is_whole_and_right(name):
    (said, cure), before = EXPECTED[name], parse(path(name).read_text())
    job = onnxfit("build", path(name), "ep=qnn", "--no-on-device", "-o", "out.onnx").job
    assert job["exit_code"] == 0 and level(job["before"]) == said and cure in job["output"]["capabilities"]
    inputs = feeds(before) | INPUTS.get(name, {})
    expected, steps = outputs(before, inputs), {"qdq_gelu_spelled_out": 300}.get(name, int("qdq" in name))
    # In this order, since some wrong results are what an earlier run left in memory.
    assert (simulator.outcome(before.SerializeToString(), inputs, expected, steps) == "right") == (said == WHOLE)
    assert simulator.outcome("out.onnx", inputs, expected, steps) == "right"
    assert level(job["analysis"][0]) == WHOLE


def test_an_empty_input_is_no_pass_and_a_build_drops_it():
    before = parse((case := path("empty_past_before_another_input")).read_text())
    assert onnxfit("analyze", case, "ep=qnn").status == 1
    assert onnxfit("build", case, "ep=qnn", "-o", "out.onnx").status == 0
    assert simulator.outcome("out.onnx", feeds(before), outputs(before, feeds(before))) == "right"


def test_a_wrong_result_fails_the_build_unless_it_is_cured():
    name = "uint8_matmul_oblong_scales_on_axis0"
    (cause,) = onnxfit("analyze", path(name), "ep=qnn").analysis["causes"]
    assert (cause["kind"], cause["level"]) == ("wrong_result", WRONG) and "gives other values" in cause["reason"]
    words = ["build", path(name), "ep=qnn", "--no-verify", "-o", "out.onnx"]
    assert onnxfit(*words, "--disable-avoid-compiler-faults").status == 1
    assert not Path("out.onnx").exists()

    assert onnxfit(*words).status == 0
    inputs = feeds(model := parse(path(name).read_text()))
    assert simulator.outcome("out.onnx", inputs, outputs(model, inputs), steps=1) == "right"


def test_scales_on_another_axis_fall_back():
    nodes = onnxfit("analyze", path("uint8_conv_scales_on_axis1"), "ep=qnn").analysis["nodes"]
    assert [node["level"] for node in nodes] == [FALLS_BACK] * 4


def test_the_advice_for_a_signed_scale_is_an_unsigned_one():
    (cause,) = onnxfit("analyze", path("qdq_layernorm_signed_scale"), "ep=qnn").analysis["causes"]
    assert "uint8" in cause["target"] and "float" not in cause["target"]


def test_64_bit_integers_are_moved_with_a_warning_and_not_if_the_data_is_large():
    assert "32 bits" in console("build", path("int64_negation"), "ep=qnn").stdout
    np.savez("large.npz", x=np.int64([2**33 + 5, 1, 2, 3]))
    job = onnxfit("build", path("int64_negation"), "ep=qnn", "--data", "large.npz", "-o", "out.onnx").job
    assert job["exit_code"] == 0 and op_types(onnx.load("out.onnx")) == ["Neg"]


@pytest.mark.parametrize("words", [["--no-verify"], ["--no-verify", "analyze.ranges=false"]])
def test_a_rewrite_that_multiplies_by_zeros_is_dropped_if_an_infinity_reaches_it(words):
    text = """g (float[1,2,5,5] x) => (float[1,2,7,7] y) <float[2,2,2,2] w = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}>
        { r = Relu(x) l = %s(r) y = ConvTranspose<dilations = [2, 2]>(l, w) }"""
    finite, infinite = (onnxfit("build", saved(text % each), "ep=qnn", *words).job for each in ("Sqrt", "Log"))
    assert "simplify-convtranspose" in finite["output"]["capabilities"]
    assert "Dropped simplify-convtranspose: it assumes finite inputs, and l holds an infinity" in infinite["notes"]


def test_no_rewrite_gives_a_type_that_has_no_kernel():
    words = ("optimize", path("masked_assignment_int16"), "--enable-masked-scatter-to-where", "--no-verify")
    assert onnxfit(*words, "-o", "out.onnx").status == 0
    assert_same(parse(path("masked_assignment_int16").read_text()), onnx.load("out.onnx"))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", ["shape_after_ceil_pool", "shape_after_inexact_scale", "unbind"])
def test_shapes_are_those_that_onnx_runtime_computes(name, preset):
    assert onnxfit("optimize", path(name), f"optim={preset}", "--no-verify", "-o", "out.onnx").status == 0
    inputs = feeds(before := parse(path(name).read_text()))
    np.testing.assert_equal(outputs(onnx.load("out.onnx"), inputs), outputs(before, inputs))


def test_a_name_that_is_used_for_two_sizes():
    assert onnxfit("optimize", path("dimension_name_reused"), "+shapes.n=2", "-o", "out.onnx").status == 0
    (result,) = (after := onnx.load("out.onnx")).graph.output
    assert outputs(after, feeds(after))[0].shape == (4, 4) and result.type.tensor_type.shape.dim[0].dim_value != 2


@pytest.mark.parametrize("target", ["reshapegemm", "conv2d3d"])
def test_an_empty_batch_still_runs(target):
    words = ("optimize", path("linear_on_empty_batch"), f"--enable-matmuladd-{target}", "-o", "out.onnx")
    assert onnxfit(*words).status == 0
    assert outputs(onnx.load("out.onnx"), {"x": np.zeros((1, 0, 2), np.float32)})[0].shape == (1, 0, 2)


@pytest.mark.parametrize("ep", ["qnn", "cpu"])
def test_an_infinite_scale_is_no_pass(ep):
    model = parse("""<ir_version: 10, opset_import: ["" : 21]>
        g (uint8[1,4] x) => (uint8[1,4] y) <float s = {0.03}, uint8 z = {128}> {
            a = DequantizeLinear(x, s, z) b = Tanh(a) y = QuantizeLinear(b, s, z) }""")
    onnx.save(model, "finite.onnx")
    model.graph.initializer[0].float_data[0] = np.inf
    onnx.save(model, "infinite.onnx")
    assert onnxfit("analyze", "finite.onnx", f"ep={ep}").status == 0
    (cause,) = onnxfit("analyze", "infinite.onnx", f"ep={ep}").job["analysis"][0]["causes"]
    assert (cause["level"], cause["current"]) == (WRONG, "A quantizer whose scale is not finite")


@pytest.mark.parametrize(("rows", "compiles"), [(8, True), (64, False)])
def test_only_the_compiler_knows_of_a_float_rms_norm_before_a_quantizer(rows, compiles):
    text = f"""g (float[1,{rows},576] x) => (float[1,{rows},576] y) <float s = {{0.001}}, uint16 z = {{30000}}> {{
        t = Tanh(x) [norm] n = RMSNormalization(t, w) q = QuantizeLinear(n, s, z) d = DequantizeLinear(q, s, z)
        p = QuantizeLinear(x, s, z) e = DequantizeLinear(p, s, z)
        a = Add(d, e) r = QuantizeLinear(a, s, z) y = DequantizeLinear(r, s, z) }}"""
    words = ("analyze", saved(weighted(parse(text, 23), {"w": (576,)})), "ep=qnn", "--no-information")
    words += ("+ep.options.offload_graph_io_quantization=0",)
    assert onnxfit(*words, "--run-unknown-op").levels["norm"] == "UNKNOWN"
    assert onnxfit(*words, "--compile").status == (not compiles)
