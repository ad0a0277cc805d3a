"""Quantized builds, judged by the simulator where it matters."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import console, onnxfit
from halves import data, on_npu
from models import parse, saved
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions
from proving import weighted

CASES = Path(__file__).parent.parent / "build_cases"
CPU_ONLY = ("ep=qnn", "--no-on-device", "--data", "data.npz", "-o", "out.onnx")
AUTO_FOR_SIZE = ("quantize=auto", "build.objective=size")


def transformer():
    """Two layers in opset 17, with every norm, GELU and mask written out."""
    shapes, lines = {"table": (300, 32)}, ["h0 = Gather(table, ids) d = Sub(one, keep) mask = Mul(d, lowest)"]
    for n in range(2):
        shapes |= {f"{name}{n}": (32, 32) for name in ("wq", "wk", "wv")} | {f"g{n}": (32,), f"b{n}": (32,)}
        shapes |= {f"up{n}": (32, 160), f"down{n}": (160, 32)}
        layer = """u# = ReduceMean<axes=[-1]>(h#) c# = Sub(h#, u#) p# = Pow(c#, two) m# = ReduceMean<axes=[-1]>(p#)
            e# = Add(m#, eps) r# = Sqrt(e#) n# = Div(c#, r#) z# = Mul(n#, g#) x# = Add(z#, b#)
            q# = MatMul(x#, wq#) k# = MatMul(x#, wk#) v# = MatMul(x#, wv#) t# = Transpose<perm=[0,2,1]>(k#)
            s# = MatMul(q#, t#) l# = Mul(s#, small) a# = Add(l#, mask) w# = Softmax(a#) o# = MatMul(w#, v#)
            j# = Add(h#, o#) f# = MatMul(j#, up#) fd# = Div(f#, root) fe# = Erf(fd#) fa# = Add(fe#, one)
            fm# = Mul(f#, fa#) fg# = Mul(fm#, half) y# = MatMul(fg#, down#)"""
        lines.append(f"{layer} h{n + 1} = Add(j#, y#)".replace("#", str(n)))
    text = f"""g (int64[1,8] ids, float[1,1,8] keep) => (float[1,8,32] h2)
    <float one = {{1}}, float two = {{2}}, float half = {{0.5}}, float root = {{1.4142135}}, float eps = {{1e-5}},
     float small = {{0.1}}, float lowest = {{-3.4028234e38}}> {{ {" ".join(lines)} }}"""
    random = np.random.default_rng(0)
    keep = np.arange(8) < random.integers(2, 9, (12, 1, 1, 1))
    np.savez("data.npz", ids=random.integers(300, size=(12, 1, 8)), keep=np.float32(keep))
    return saved(weighted(parse(text), shapes))


def classifier():
    text = """g (float[1,3,12,12] x) => (float[1,10] logits) {
        c = Conv<pads=[1,1,1,1]>(x, k, b) r = Relu(c) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv(p, l, e) s = Sigmoid(d) g = GlobalAveragePool(s) f = Flatten(g) logits = Gemm<transB=1>(f, w, a) }"""
    data(count=12, shape=(1, 3, 12, 12))
    shapes = {"k": (16, 3, 3, 3), "b": (16,), "l": (32, 16, 3, 3), "e": (32,), "w": (10, 32), "a": (10,)}
    return saved(weighted(parse(text, 13), shapes))


def schemes(job):
    return {block["name"]: block["scheme"] for block in job["quantization"]["blocks"]}


def stored_types(path):
    return {onnx.TensorProto.DataType.Name(t.data_type) for t in onnx.load(path).graph.initializer if len(t.dims) > 1}


def test_a_transformer_is_whole_and_right_on_the_npu_and_is_rebuilt_without_its_data():
    words = ["build", transformer(), "ep=qnn", "quantize=w8a16", "--data", "data.npz", "-o", "out.onnx"]
    job = onnxfit(*words).job
    found, device = job["quantization"], job["verification"]["device"]
    assert job["exit_code"] == 0 and job["analysis"][0]["lint"]["passed"] and not found["left_float"]
    assert (found["calibrated_on"], found["held_back"], device["samples"]) == (9, 3, 3)
    assert found["snr_db"] == device["snr_db"] == pytest.approx(job["verification"]["snr_db"], abs=2)
    assert all(block["snr_db"] > found["snr_db"] for block in found["blocks"])
    partitions, on_cpu, snr_db = on_npu("model.onnx", "out.onnx", "data.npz")
    assert partitions == 1 and snr_db > 28 and all(op_type.endswith("uantizeLinear") for _, op_type in on_cpu)
    before, after = (onnx.load(name).graph for name in ("model.onnx", "out.onnx"))
    assert (before.input, before.output) == (after.input, after.output)
    assert {"Erf", "Pow"}.isdisjoint(node.op_type for node in after.node)
    assert "offload_graph_io_quantization=0" in console(*words).stdout

    Path("data.npz").unlink()
    assert onnxfit("rebuild", "out.onnx.lock.json", "-o", "again.onnx", "cache.dir=empty").status == 0
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


@pytest.mark.parametrize(("scheme", "weights", "least"), [("w8a8", {"INT8"}, 25), ("w4a16", {"INT4", "INT8"}, 15)])
def test_a_classifier_with_biases_is_right_on_the_npu(scheme, weights, least):
    words = ["build", classifier(), "ep=qnn", "--quantize", scheme, "--data", "data.npz", "-o", "out.onnx"]
    job = onnxfit(*words, f"verify.min_snr_db={least}").job
    assert job["exit_code"] == 0 and job["verification"]["device"]["passed"]
    assert job["quantization"]["top1_agreement"] == 1 and stored_types("out.onnx") == weights


@pytest.mark.slow
def test_auto_gives_up_size_for_accuracy_and_measures_nothing_twice():
    def built(least, *more):
        return onnxfit("build", "model.onnx", *AUTO_FOR_SIZE, *CPU_ONLY, f"verify.min_snr_db={least}", *more)

    transformer()
    first, *others = results = [built(least) for least in (5, 28, 55)]
    sizes = [each.job["output"]["bytes"] for each in results]
    assert sizes == sorted(set(sizes)) and "calibrate" in first.ran
    assert "w4a16" in schemes(first.job).values() and "float" in schemes(others[-1].job).values()
    for result, least in zip(others, (28, 55), strict=True):
        assert result.status == 0 and result.job["quantization"]["snr_db"] >= least
        assert {"ranges", "calibrate"}.isdisjoint(result.ran)
        assert result.ran.count("emit") <= result.ran.count("plan")  # Whole plans, and no block's cost again.
    built(28)
    (plain := SessionOptions()).graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    samples, sessions = np.load("data.npz"), [InferenceSession(name, plain) for name in ("model.onnx", "out.onnx")]
    for ids, keep in zip(samples["ids"], samples["keep"], strict=True):
        right, rounded = (each.run(None, {"ids": ids, "keep": keep})[0] for each in sessions)
        assert 20 * np.log10(np.linalg.norm(right) / np.linalg.norm(right - rounded)) >= 28 + 2

    block = [*schemes(first.job)][-1]
    assert schemes(built(5, f"+quantize.blocks.{block}=float").job)[block] == "float"
    assert "FLOAT16" in stored_types("out.onnx")
    unverified = onnxfit("build", "model.onnx", "quantize=w8a16", *CPU_ONLY, "--no-verify").job["quantization"]
    assert {each["snr_db"] for each in unverified["blocks"]} == {None}
    assert onnxfit("verify", "out.onnx", "ep=qnn", "--on-device", "--data", "data.npz").status == 0


def test_below_the_bar_nothing_is_written_and_the_worst_block_is_named():
    result = onnxfit("build", transformer(), "quantize=w4a16", *CPU_ONLY, "verify.min_snr_db=40")
    worst = min(result.job["quantization"]["blocks"], key=lambda block: block["snr_db"])["name"]
    assert result.status == 1 and not Path("out.onnx").exists()
    assert f"most is lost in {worst} (" in result.job["error"] and "quantize=auto" in result.job["error"]


def test_scores_beside_boxes_are_judged_apart():
    random = np.random.default_rng(0)
    np.savez("data.npz", **{n: random.standard_normal((16, 1, k, 8), np.float32) for n, k in (("b", 4), ("c", 2))})
    words = ["build", CASES / "quantize_boxes_and_scores_in_one_output.onnxtxt", *CPU_ONLY]
    narrow = onnxfit(*words, "quantize=w8a8")
    whole, scores = narrow.job["verification"]["outputs"]
    assert narrow.status == 1 and whole["snr_db"] > 25 and scores["name"] == "y[:, 4:6]" and scores["snr_db"] <= 0
    assert set(schemes(onnxfit(*words, *AUTO_FOR_SIZE).job).values()) == {"w8a16"}


@pytest.mark.parametrize("is_one_all_masked", [False, True])
def test_the_lowest_float_as_a_mask_costs_nothing(is_one_all_masked):
    keep = np.float32(np.arange(4) < 1 + np.arange(16).reshape(16, 1, 1, 1) % 3)
    keep[[0, 3]] *= not is_one_all_masked
    data(count=16, shape=(1, 4, 8), keep=keep)
    words = ["build", CASES / "quantize_lowest_float_mask.onnxtxt", "ep=qnn", "--data", "data.npz", "quantize=w8a16"]
    assert onnxfit(*words).job["verification"]["device"]["snr_db"] > 28


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Attention(x, x, x, keep)",
        "bias = Where(keep, zero, never) y = Attention(x, x, x, bias)",
        """bias = Where(keep, zero, never) t = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, t) a = Add(s, bias)
        p = Softmax(a) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, x)""",
    ],
)
def test_an_infinite_mask_costs_nothing_and_a_row_that_it_fills_gives_zeros(nodes):
    data(count=12, shape=(1, 1, 6, 8), keep=np.broadcast_to(np.tri(6, k=-1, dtype=bool), (12, 6, 6)))
    text = "g (float[1,1,6,8] x, bool[6,6] keep) => (float[1,1,6,8] y) <float zero = {0}, float never = {-inf}>"
    job = onnxfit(
        "build", saved(f"{text} {{ {nodes} }}", opset=23), "ep=qnn", "--data", "data.npz", "quantize=w8a16"
    ).job
    assert job["verification"]["device"]["snr_db"] > 28 and job["analysis"][0]["lint"]["passed"]


def test_ranges_that_leave_outliers_out_share_one_more_pass():
    values = np.random.default_rng(0).standard_normal((8, 1, 64, 1024), np.float32)
    values[0, 0, 0, 0] = 40
    np.savez("data.npz", x=values)
    model = saved("g (float[1,64,1024] x) => (float[1,64,1024] y) { y = Neg(x) }", opset=21)
    result = onnxfit("build", model, "quantize=w8a8", *CPU_ONLY[:-2], "-m", "quantize.ranges=minmax,percentile,mse")
    widest, clipped, least_error = (job["quantization"]["snr_db"] for job in result.jobs)
    assert clipped > widest + 8 and least_error > widest + 0.1
    assert (result.ran.count("ranges"), result.ran.count("histograms")) == (1, 1)


def test_a_loud_channel_is_moved_into_the_weights():
    values = np.random.default_rng(0).standard_normal((8, 1, 16, 64), np.float32)
    values[..., 5] *= 100
    np.savez("data.npz", x=values)
    model = weighted(parse("g (float[1,16,64] x) => (float[1,16,64] y) { y = MatMul(x, w) }"), {"w": (64, 64)})
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    weight[5] /= 100
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight, "w"))
    step = np.abs(weight).max(0) / 127
    error = values @ (np.round(weight / step) * step - weight)
    plain = 10 * np.log10(np.square(values @ weight).sum() / np.square(error).sum())
    assert onnxfit("build", saved(model), "quantize=w8a16", *CPU_ONLY).job["quantization"]["snr_db"] > plain + 12


@pytest.mark.parametrize(("scheme", "share"), [("w8a16", 0.3), ("float", 0.55)])
def test_a_shared_weight_stays_shared(scheme, share):
    data(count=4, shape=(1, 4, 256))
    text = "g (float[1,4,256] x) => (float[1,4,256] y) { a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, w) }"
    words = ["build", saved(weighted(parse(text), {"w": (256, 256)})), "quantize=w8a16", *CPU_ONLY]
    by_hand = [f"+quantize.blocks.{block}={scheme}" for block in schemes(onnxfit(*words).job)]
    assert onnxfit(*words, *by_hand).job["output"]["bytes"] < share * 4 * 256 * 256


def test_a_node_with_no_quantized_form_stays_float_and_on_the_npu():
    data(count=8, shape=(1, 2, 2, 4, 4))
    model = saved(
        "g (float[1,2,2,4,4] x) => (float[1,2,2,4,4] y) { a = Add(x, x) g = Gelu(a) y = Add(g, x) }", opset=21
    )
    job = onnxfit("build", model, "ep=qnn", "quantize=w8a16", "--data", "data.npz", "--compile").job
    assert job["quantization"]["left_float"] == {"Gelu": 1} and job["verification"]["device"]["passed"]
    assert (job["analysis"][0]["partitions"], job["analysis"][0]["lint"]["passed"]) == (1, True)


def test_the_quantizers_at_the_edges_follow_the_provider_option():
    onnxfit("build", classifier(), "quantize=w8a8", *CPU_ONLY)
    option = "+ep.options.offload_graph_io_quantization=0"
    plain, told = (onnxfit("analyze", "out.onnx", "ep=qnn", "--compile", *more).analysis for more in ([], [option]))
    assert [cause["fix"] for cause in plain["causes"]] == [[option]] * 2 and told["lint"]["passed"]
    assert not plain["disagreements"] and not told["disagreements"]


def test_the_cpu_is_given_its_integer_kernels():
    job = onnxfit("build", classifier(), "ep=cpu", "quantize=w8a8", "--data", "data.npz").job
    assert job["exit_code"] == 0 and job["quantization"]["snr_db"] > 20 and not job["quantization"]["provider_options"]
    assert stored_types(job["output"]["path"]) == {"UINT8"}  # Without VNNI, products with int8 saturate.


def test_dynamic_quantization_is_named_with_the_way_out():
    text = """g (float[4,4] x) => (int32[4,4] y) { q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, q, z, z) }"""
    printed = console("analyze", saved(text), "ep=qnn").stdout
    assert "quantized dynamically" in printed and "quantize=auto" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["quantize=w8a16"], "seeded noise is no calibration"),
        (["quantize=w8a16", "--data", "data.npz", "data.limit=1"], "at least 2 samples"),
        (["quantize=w8a16", "--data", "data.npz", "+quantize.blocks.heads=float"], "did you mean head"),
        (["quantize=w8a16", "--data", "data.npz", "--disable-upgrade-opset"], "needs opset 21"),
        (["quantize=auto", "+quantize.blocks.head=w2"], "a block is w8a16"),
        (["quantize=w8a61"], "did you mean w8a16"),
        (["quantize=auto", "quantize.percentile=101"], "from 50 to 100"),
    ],
)
def test_what_cannot_be_quantized_is_bad_input(words, message):
    result = console("build", classifier(), "ep=qnn", *words, "-o", "out.onnx")
    assert result.status == 2 and message in result.stderr and not Path("out.onnx").exists()


def test_a_quantized_model_is_not_quantized_again_and_a_damaged_lock_is_refused():
    onnxfit("build", classifier(), "quantize=w8a8", *CPU_ONLY)
    again = onnxfit("build", "out.onnx", "quantize=w8a8", *CPU_ONLY[:-2])
    assert again.status == 2 and "quantized already" in again.job["error"]

    lock = json.loads((path := Path("out.onnx.lock.json")).read_text())
    path.write_text(json.dumps(lock | {"quantization": lock["quantization"] | {"plan": {"head": "w1"}}}))
    assert lock["lock_version"] == 3 and "'w1' is no scheme" in console("rebuild", path).stderr
    path.write_text(json.dumps(lock | {"lock_version": 0}))
    assert "there is no lock_version 0" in console("rebuild", path).stderr


def test_a_vendors_table_decides_for_a_provider_that_was_not_measured():
    words = ["build", classifier(), "quantize=w8a8", "--data", "data.npz", "-o", "out.onnx"]
    assert onnxfit(*words, "ep=tensorrt").status == 0 and stored_types("out.onnx") == {"INT8"}
    zeros = {node.input[2] for node in onnx.load("out.onnx").graph.node if node.op_type == "QuantizeLinear"}
    assert {t.raw_data for t in onnx.load("out.onnx").graph.initializer if t.name in zeros} == {b"\0"}
    assert "no float node that coreml/npu" in onnxfit(*words, "ep=coreml").job["error"]


def test_a_stream_with_a_few_huge_values_stays_float_and_a_tied_head_is_quantized():
    """At this size the compiler fails on a float RMSNorm that is quantized at once."""
    text = """g (int64[1,64] ids, float[1,64,1] loud) => (float[1,64,300] y) {
        e = Gather(table, ids) s = Mul(loud, channel) h = Add(e, s) n = RMSNormalization(h, g) b = Add(n, g)
        u = MatMul(b, up) k = Add(h, u) m = RMSNormalization(k, g) t = Transpose(table) y = MatMul(m, t) }"""
    model = weighted(parse(text, 23), {"table": (300, 256), "up": (256, 256), "g": (256,)})
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(256, dtype=np.float32)[0] * 20_000, "channel"))
    ids = np.random.default_rng(0).integers(300, size=(8, 1, 64))
    np.savez("data.npz", ids=ids, loud=np.eye(64, 1) * np.linspace(0.9, 1, 8).reshape(8, 1, 1, 1))
    job = onnxfit("build", saved(model), "ep=qnn", "quantize=w8a16", "--data", "data.npz", "-o", "out.onnx").job
    assert job["exit_code"] == 0 and job["analysis"][0]["partitions"] == 1 and job["quantization"]["snr_db"] > 30
    assert job["quantization"]["left_float"] == {"Mul": 1, "Add": 2, "RMSNormalization": 2}
    assert job["output"]["bytes"] < 0.7 * Path("model.onnx").stat().st_size
